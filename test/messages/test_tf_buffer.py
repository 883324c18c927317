import numpy as np
import pytest

from ransac_perception.errors import MessageError
from ransac_perception.geometry.se3 import (
    compute_quaternion,
    make_pose_from_euler,
    make_pose_from_vector,
)
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.tf_buffer import TfBuffer


def add_edges(buffer, edges, stamp=0, static=True):
    data = serialization.serialize_message(builders.make_tf_message(stamp, edges), serialization.TF)
    buffer.add(serialization.deserialize_message(data, serialization.TF), static)


def make_yaw_pose(angle):
    return make_pose_from_euler((angle, 0, 0, 0, 0, angle))


def test_quaternions_round_trip():
    rng = np.random.default_rng(0)
    for angles in [*rng.uniform(-4, 4, (200, 3)), *np.pi * np.eye(3)]:
        pose = make_pose_from_euler((0, 0, 0, *angles))
        np.testing.assert_allclose(
            make_pose_from_vector(np.array([0, 0, 0, *compute_quaternion(pose)])), pose, atol=1e-12
        )


def test_euler_angles_follow_the_urdf_convention():
    optical = make_pose_from_euler((1, 2, 3, -np.pi / 2, 0, -np.pi / 2))
    expected = [[0, 0, 1, 1], [-1, 0, 0, 2], [0, -1, 0, 3]]
    np.testing.assert_allclose(optical[:3], expected, atol=1e-12)


def test_lookup_passes_through_the_common_ancestor():
    a, b, c = map(make_pose_from_euler, np.random.default_rng(1).uniform(-2, 2, (3, 6)))
    buffer = TfBuffer()
    add_edges(buffer, {("/root", "base"): a, ("root", "/mast"): b, ("mast", "lidar"): c})
    lookup = buffer.lookup_transform("base", "lidar", 10**18)
    np.testing.assert_allclose(lookup.pose, np.linalg.inv(a) @ b @ c, atol=1e-12)
    assert lookup.lag == 0
    assert buffer.lookup_transform("base", "camera", 0) is None


def test_moving_edge_is_interpolated_after_time_jumps_backward():
    buffer = TfBuffer()
    add_edges(buffer, {("head", "lidar"): np.eye(4)})
    for first in (3.1, 0.0):
        for index in range(3):
            add_edges(
                buffer,
                {("base", "head"): make_yaw_pose(first + 0.1 * index)},
                100 * index,
                static=False,
            )
        lookup = buffer.lookup_transform("base", "lidar", 50)
        np.testing.assert_allclose(lookup.pose, make_yaw_pose(first + 0.05), atol=1e-6)
        assert (lookup.lag, buffer.lookup_transform("base", "lidar", 230).lag) == (0, 30)


def test_lookup_terminates_on_a_cycle():
    buffer = TfBuffer()
    add_edges(buffer, {("a", "b"): np.eye(4), ("b", "a"): np.eye(4), ("c", "c"): np.eye(4)})
    assert buffer.lookup_transform("c", "a", 0) is None


def test_invalid_transform_is_named_and_valid_ones_are_stored():
    buffer = TfBuffer()
    with pytest.raises(MessageError, match="base -> bad"):
        add_edges(buffer, {("base", "bad"): np.full((4, 4), np.nan), ("base", "good"): np.eye(4)})
    assert buffer.lookup_transform("base", "good", 0)


def test_cached_static_lookup_follows_a_changed_edge():
    buffer = TfBuffer()
    for angle, static in ((0.1, True), (0.2, True), (0.3, False), (0.4, False)):
        add_edges(buffer, {("base", "lidar"): make_yaw_pose(angle)}, static=static)
        for _ in range(2):
            pose = buffer.lookup_transform("base", "lidar", 0).pose
            np.testing.assert_allclose(pose, make_yaw_pose(angle), atol=1e-12)
            pose[:] = 0
