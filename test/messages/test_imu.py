import numpy as np
import pytest

from ransac_perception.messages import builders, serialization
from ransac_perception.messages.imu import ImuCollector, make_imu

ZERO = 0, 0, 0


def compute_rate(seconds):
    return np.stack([seconds, 2 * seconds, -seconds], axis=-1)


def compute_force(seconds):
    return np.stack([3 * seconds, seconds, 9.8 + seconds], axis=-1)


def make_messages(port, rate_hz, latency_s=0.0, has_rate=True, has_force=True):
    """(arrival, port, message) for one second."""
    for seconds in 1 + np.arange(rate_hz) / rate_hz:
        header = builders.make_header(round(1e9 * seconds), "imu_link")
        rate, force = compute_rate(seconds), compute_force(seconds)
        message = make_imu(header, rate if has_rate else ZERO, force if has_force else ZERO)
        yield seconds + latency_s, port, message


def collect_samples(*streams):
    """Deliver the messages in order of arrival, and take the samples at 30 Hz."""
    collector, batches, next_frame = ImuCollector(), [], 1.0
    for arrival, port, message in sorted((m for s in streams for m in s), key=lambda m: m[0]):
        data = serialization.serialize_message(message, serialization.IMU)
        collector.add_message(port, serialization.deserialize_message(data, serialization.IMU))
        if arrival > next_frame:
            batches.append(collector.take_samples())
            next_frame += 1 / 30
    batches.append(collector.take_samples())
    return [np.concatenate(column) for column in zip(*filter(None, batches), strict=True)]


def assert_samples_are_exact(samples, min_count):
    stamps, rates, forces = samples
    assert len(np.unique(stamps)) >= min_count
    np.testing.assert_allclose(rates, compute_rate(stamps), atol=1e-6)
    np.testing.assert_allclose(forces, compute_force(stamps), atol=1e-6)


def test_combined_messages_pass_through():
    assert_samples_are_exact(collect_samples(make_messages("imu", 200)), 200)


@pytest.mark.parametrize("accelerometer_hz", [63, 250])
@pytest.mark.parametrize("latency_s", [-0.04, 0.0, 0.04])
def test_split_topics_are_merged_at_the_gyroscope_stamps(accelerometer_hz, latency_s):
    gyroscope = make_messages("imu/gyro", 200, has_force=False)
    accelerometer = make_messages("imu/accel", accelerometer_hz, latency_s, has_rate=False)
    samples = collect_samples(gyroscope, accelerometer)
    assert_samples_are_exact(samples, 196)
    assert (np.diff(samples[0]) > 0).all()


def test_split_topics_are_ignored_beside_a_combined_topic():
    gyroscope = make_messages("imu/gyro", 200, 0.001, has_force=False)
    accelerometer = make_messages("imu/accel", 63, 0.001, has_rate=False)
    samples = collect_samples(make_messages("imu", 200), gyroscope, accelerometer)
    assert_samples_are_exact(samples, 200)
    assert len(samples[0]) == 200


def test_acceleration_is_not_interpolated_across_a_dropout():
    accelerometer = [m for m in make_messages("imu/accel", 100) if not 1.3 < m[0] < 1.6]
    stamps = collect_samples(make_messages("imu/gyro", 200), accelerometer)[0]
    assert not ((stamps > 1.31) & (stamps < 1.59)).any()
    assert (stamps > 1.6).sum() > 70
