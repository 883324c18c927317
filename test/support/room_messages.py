"""The room drive as (arrival in seconds, port, message) events of a camera, an IMU and wheels."""

import numpy as np

from ransac_perception.geometry.se3 import make_pose_from_euler, se3_log
from ransac_perception.messages import builders
from ransac_perception.messages.imu import make_imu
from ransac_perception.simulation.motion_sensors import ImuSimulator
from support import room_drive as room

IMU_MOUNTING = 0.1, 0.05, 0.3, np.pi / 2, 0.0, np.pi / 2
DURATION_S = room.FRAME_COUNT / room.RATE_HZ


def to_stamp(seconds):
    return 1_700_000_000 * builders.NANOSECONDS_PER_SECOND + round(1e9 * seconds)


def compute_true_pose(seconds):
    return room.compute_pose(seconds * room.RATE_HZ)


def make_static_tf(has_imu=True):
    edges = {("base_link", "camera_optical"): room.CAMERA.base_from_camera}
    if has_imu:
        edges["base_link", "imu_link"] = make_pose_from_euler(IMU_MOUNTING)
    return builders.make_tf_message(0, edges)


def make_camera_events(dark=(), missing=()):
    """`dark` and `missing` are frame indices."""
    events = []
    for index, (image, depth) in enumerate(room.render_frames()):
        seconds = index / room.RATE_HZ
        header = builders.make_header(to_stamp(seconds), "camera_optical")
        messages = {
            "camera_info": builders.make_camera_info(header, image.shape[::-1], room.CAMERA.K),
            "depth": builders.make_image(header, depth, "32FC1"),
            "image": builders.make_image(header, image * 0 if index in dark else image, "mono8"),
        }
        if index not in missing:
            events += [(seconds + 0.01, *item) for item in messages.items()]
    return events


def make_imu_events(
    is_split=False,
    acceleration_unit=1.0,
    batch_s=1e-6,
    latency_s=0.0,
    dropout_s=(0, 0),
    late_fraction=0.0,
):
    simulator = ImuSimulator(base_from_imu=make_pose_from_euler(IMU_MOUNTING))
    samples = simulator.simulate_samples(compute_true_pose, -0.1, DURATION_S)
    rng, events, zero = np.random.default_rng(0), [], np.zeros(3)
    for index, (seconds, rate, force) in enumerate(zip(*samples, strict=True)):
        if dropout_s[0] < seconds < dropout_s[1]:
            continue
        header = builders.make_header(to_stamp(seconds), "imu_link")
        arrival = np.ceil(seconds / batch_s) * batch_s + latency_s
        arrival += 0.03 * (rng.random() < late_fraction)
        if not is_split:
            events.append((arrival, "imu", make_imu(header, rate, force / acceleration_unit)))
            continue
        events.append((arrival, "imu/gyro", make_imu(header, rate, zero)))
        if index % 3 == 0:
            events.append((arrival + 0.004, "imu/accel", make_imu(header, zero, force)))
    return events


def make_wheel_events(is_twist_only=False, reset_s=np.inf, offset_s=0.0):
    """Exact odometry at 50 Hz, with zero covariances."""
    events, zeros = [], np.zeros((6, 6))
    for seconds in np.arange(-0.1, DURATION_S, 0.02):
        pose = compute_true_pose(seconds)
        twist = se3_log(np.linalg.solve(pose, compute_true_pose(seconds + 1e-4))) / 1e-4
        if seconds >= reset_s:
            pose = np.linalg.solve(compute_true_pose(reset_s), pose)
        header = builders.make_header(to_stamp(seconds + offset_s), "wheels")
        pose = np.eye(4) if is_twist_only else pose
        message = builders.make_odometry(header, "base_link", pose, zeros, twist, zeros)
        events.append((seconds + 0.002, "prior/odom", message))
    return events
