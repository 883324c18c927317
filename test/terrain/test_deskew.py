"""Deskewing, the drivers' time fields, and the detection of clouds that are already deskewed."""

import dataclasses

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.geometry.se3 import se3_exp
from ransac_perception.messages.builders import make_header
from ransac_perception.messages.cloud_deskewer import CloudDeskewer
from ransac_perception.messages.point_cloud import CloudView, make_cloud
from ransac_perception.messages.point_times import PointTimes, read_point_times
from ransac_perception.simulation.world import World, make_pose_deg, make_room
from support import terrain_drives as drives

TWIST = np.array([2.0, 0.3, 0.1, 0.2, -0.1, 1.57])


def make_poses(stamps, twist=TWIST):
    return np.array([make_pose_deg(5, -3, 1, yaw=40) @ se3_exp(t * twist) for t in stamps])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("clock_origin", [0.0, 1.7e9])
def test_points_match_the_exact_transform(seed, clock_origin):
    rng = np.random.default_rng(seed)
    points, times = rng.uniform(-20, 20, (333, 4)), rng.uniform(0, 0.1, 333)
    times = np.sort(times) if seed % 2 else times
    stamps = np.sort(rng.uniform(0.02, 0.08, 2 + 50 * seed))  # both ends are extrapolated
    stamps = np.linspace(stamps[0], stamps[-1] + 0.01, len(stamps))
    stamp = rng.uniform(0, 0.1)
    transforms = np.linalg.inv(make_poses([stamp])[0]) @ make_poses(times)
    expected = np.einsum("nij,nj->ni", transforms[:, :3, :3], points[:, :3]) + transforms[:, :3, 3]
    stamps, poses = (stamps + clock_origin), make_poses(stamps + clock_origin - clock_origin)
    result = rp.deskew_points(points, times + clock_origin, stamps, poses, stamp + clock_origin)
    assert np.abs(result - expected).max() < 1e-3


def test_poses_are_followed_through_a_change_of_direction():
    poses = [make_pose_deg(x) for x in (0, 1, 0)]
    times = np.linspace(0, 0.1, 101)
    result = rp.deskew_points(np.ones((101, 3)), times, [0, 0.05, 0.1], poses, 0)
    assert np.allclose(result[:, 0], 2 - np.abs(times - 0.05) / 0.05, atol=1e-4)


def test_times_may_count_from_the_stamp():
    points, times, stamps = np.ones((5, 3)), np.linspace(-0.1, 0, 5), np.array([99.9, 100.0])
    arguments = stamps, make_poses(stamps - 100), 100.0
    relative, absolute = (rp.deskew_points(points, t, *arguments) for t in (times, times + 100))
    assert np.allclose(relative, absolute, atol=1e-5)


def test_missing_returns_and_unknown_times_are_unchanged():
    points = np.array([[0, 0, 0], [np.nan, 1, 1], [np.inf, 0, 0], [1, 2, 3], [4, 5, 6]])
    times = np.array([0, 100.05, 100.05, np.nan, 100.1])
    result = rp.deskew_points(points, times, [100, 100.1], make_poses([0, 0.1]), 100)
    assert np.array_equal(result[:4], points[:4], equal_nan=True)
    assert np.linalg.norm(result[4] - points[4]) > 0.5
    assert rp.deskew_points([], [], [0, 1], make_poses([0, 1]), 0).shape == (0, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": [0.0]}, "times must have shape"),
        ({"times": [0, 1e8]}, "must be in seconds"),
        ({"stamp": 7.0}, "do not cover"),
        ({"stamp": np.nan}, "stamp must be finite"),
        ({"pose_stamps": [0.1, 0.0]}, "strictly increasing"),
        ({"pose_stamps": [0.0], "poses": [np.eye(4)]}, "K >= 2"),
        ({"poses": [np.eye(4), 2 * np.eye(4)]}, "rigid"),
    ],
)
def test_invalid_arguments_are_named(changes, message):
    arguments = {"points": np.ones((2, 3)), "times": [0, 0.1], "pose_stamps": [0, 0.1]}
    with pytest.raises(rp.InputError, match=message):
        rp.deskew_points(**arguments | {"poses": [np.eye(4)] * 2, "stamp": 0.0} | changes)


def test_real_scan_is_within_2_cm_of_its_reference(data):
    assert drives.compute_deskew_error(dict(np.load(data / "lidar/skewed_newer_0.npz"))) < 0.02


# (field, dtype, units a second, the origin of its values, whether the stamp ends the sweep)
DRIVERS = {
    "Velodyne": ("time", "f4", 1, "stamp", True),
    "Velodyne with timestamp_first_packet": ("time", "f4", 1, "stamp", False),
    "Ouster": ("t", "u4", 1e9, "stamp", False),
    "Hesai": ("timestamp", "f8", 1, "epoch", False),
    "Hesai on its own clock": ("timestamp", "f8", 1, "other", False),
    "Livox": ("timestamp", "f8", 1e9, "epoch", False),
    "Livox converted from CustomMsg": ("offset_time", "u4", 1e9, "stamp", False),
    "RoboSense with the last point's stamp": ("timestamp", "f8", 1, "epoch", True),
    "Nebula": ("time_stamp", "u4", 1e9, "stamp", False),
    "Nebula aw_points_ex": ("time_stamp", "f8", 1, "epoch", False),
}


@pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
@pytest.mark.parametrize(
    ("stamp_s", "sweep_s"), [(1.7e9, 0.1), (1.7e9, 0.01), (0.1, 0.1), (5, 0.2)]
)
def test_time_field_of_each_driver_gives_seconds_from_the_stamp(driver, stamp_s, sweep_s):
    name, dtype, scale, origin, is_stamp_last = driver
    rng = np.random.default_rng(0)
    expected = rng.uniform(0, sweep_s, 5000) - sweep_s * is_stamp_last
    values = (expected + {"stamp": 0, "epoch": stamp_s, "other": 1.5e9}[origin]) * scale
    points, is_missing = rng.uniform(1, 9, (3, 5000)).astype("f4"), rng.random(5000) < 0.3
    points[:, is_missing] = values[is_missing] = 0
    columns = dict(zip("xyz", points, strict=True)) | {name: values.astype(dtype)}
    times = read_point_times(CloudView(make_cloud(make_header(round(stamp_s * 1e9)), columns)))
    assert np.abs(times.offsets_s - expected)[~is_missing].max() < 0.015 * sweep_s
    assert times.last_s - times.first_s == pytest.approx(sweep_s, rel=0.02)


@pytest.mark.parametrize("values", [np.zeros(99), np.full(99, np.nan), np.arange(99) * 1e15])
def test_time_field_that_spans_no_sweep_is_ignored(values):
    columns = dict.fromkeys("xyz", np.ones(99, "f4")) | {"time": values}
    assert read_point_times(CloudView(make_cloud(make_header(10**9), columns))) is None


@pytest.mark.parametrize("name", ["16 beams", "32 beams"])
@pytest.mark.parametrize(("speed", "yaw_rate"), [(2, 0), (0, 1.57), (0, -0.8), (1, 1), (12, 0.1)])
def test_raw_cloud_is_deskewed_once_and_a_deskewed_one_never(name, speed, yaw_rate):
    sensor = dataclasses.replace(drives.SENSORS[name], slice_count=64)
    poses = [np.eye(4), se3_exp(0.1 * np.array([speed, 0, 0, 0, 0, yaw_rate]))]
    (sweep,) = drives.simulate_drive(sensor, World(make_room(20, 14, 3)), poses)
    times = PointTimes(sweep.times.astype("f4"), 0.0, 0.1)
    motion = np.array([0, 0.1]), sweep.odometry @ sensor.mounting
    once = CloudDeskewer().correct_points(sweep.points, times, *motion, assume_deskewed=True)
    assert np.array_equal(once, rp.deskew_points(sweep.points, times.offsets_s, *motion, 0))
    assert CloudDeskewer().correct_points(once, times, *motion) is once


def test_real_reference_is_recognised_as_deskewed(data):
    scan = dict(np.load(data / "lidar/skewed_newer_0.npz"))
    for key, expected in (("points", False), ("reference", True)):
        deskewer, times = CloudDeskewer(), PointTimes(scan["time"], 0.0, 0.1)
        motion = drives.fit_reference_poses(scan)
        deskewer.correct_points(scan[key], times, *motion, assume_deskewed=not expected)
        assert deskewer.is_input_deskewed == expected
