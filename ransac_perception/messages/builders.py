"""Outgoing messages as plain namespaces with every ROS field, ready for `serialize_message`."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ransac_perception.errors import MessageError
from ransac_perception.geometry.se3 import compute_quaternion

Message = Any  # an rclpy message, a rosbags one or a namespace: only its fields are accessed
NANOSECONDS_PER_SECOND = 1_000_000_000


def get_stamp(message: Message) -> int:
    """A message's header stamp in nanoseconds."""
    stamp = message.header.stamp
    return int(stamp.sec) * NANOSECONDS_PER_SECOND + int(stamp.nanosec)


def get_frame_id(message: Message) -> str:
    """A message's frame, without the leading slash that ROS 1 allowed."""
    return str(message.header.frame_id).lstrip("/")


def get_child_frame_id(message: Message) -> str:
    """Like `get_frame_id`, for a transform or an odometry message."""
    return str(message.child_frame_id).lstrip("/")


def make_header(stamp: int, frame_id: str = "") -> Message:
    sec, nanosec = divmod(stamp, NANOSECONDS_PER_SECOND)
    return SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=nanosec), frame_id=frame_id)


def make_float32(value: float) -> Message:
    return SimpleNamespace(data=float(value))


def _make_vector(values: np.ndarray) -> Message:
    x, y, z = values.tolist()
    return SimpleNamespace(x=x, y=y, z=z)


def _make_pose(matrix: np.ndarray) -> Message:
    x, y, z, w = compute_quaternion(matrix)
    orientation = SimpleNamespace(x=x, y=y, z=z, w=w)
    return SimpleNamespace(position=_make_vector(matrix[:3, 3]), orientation=orientation)


def _flatten_covariance(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix, np.float64).ravel()


def make_pose_stamped(header: Message, pose: np.ndarray) -> Message:
    return SimpleNamespace(header=header, pose=_make_pose(pose))


def make_path(header: Message, poses: list[Message]) -> Message:
    return SimpleNamespace(header=header, poses=poses)


def make_odometry(
    header: Message,
    child_frame: str,
    pose: np.ndarray,
    pose_covariance: np.ndarray,
    twist: np.ndarray,
    twist_covariance: np.ndarray,
) -> Message:
    """`twist` and both covariances are ordered linear first, then angular."""
    return SimpleNamespace(
        header=header,
        child_frame_id=child_frame,
        pose=SimpleNamespace(
            pose=_make_pose(pose), covariance=_flatten_covariance(pose_covariance)
        ),
        twist=SimpleNamespace(
            twist=SimpleNamespace(linear=_make_vector(twist[:3]), angular=_make_vector(twist[3:])),
            covariance=_flatten_covariance(twist_covariance),
        ),
    )


def make_tf_message(stamp: int, edges: Mapping[tuple[str, str], np.ndarray]) -> Message:
    """A TFMessage from `(parent, child) -> parent_from_child`."""
    stamped = []
    for (parent, child), matrix in edges.items():
        pose = _make_pose(matrix)
        transform = SimpleNamespace(translation=pose.position, rotation=pose.orientation)
        stamped.append(
            SimpleNamespace(
                header=make_header(stamp, parent), child_frame_id=child, transform=transform
            )
        )
    return SimpleNamespace(transforms=stamped)


def make_image(header: Message, pixels: np.ndarray, encoding: str) -> Message:
    pixels = np.ascontiguousarray(pixels)
    return SimpleNamespace(
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=pixels.view(np.uint8).ravel(),
    )


def make_camera_info(
    header: Message,
    size: tuple[int, int],
    intrinsics: np.ndarray,
    distortion: Any = (),
    baseline: float = 0.0,
    model: str = "plumb_bob",
) -> Message:
    """`size` is (width, height). `baseline` is for the right camera of a rectified pair."""
    k = np.array(intrinsics, np.float64)
    return SimpleNamespace(
        header=header,
        width=size[0],
        height=size[1],
        distortion_model=model,
        d=np.array(distortion, np.float64),
        k=k.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([k, [-k[0, 0] * baseline, 0.0, 0.0]]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, height=0, width=0, do_rectify=False),
    )


def make_diagnostic_array(
    stamp: int, name: str, hardware_id: str, level: int, text: str, values: Mapping[str, object]
) -> Message:
    """A DiagnosticArray of one status."""
    pairs = [
        SimpleNamespace(key=key, value=f"{value:.6g}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]
    status = SimpleNamespace(
        level=int(level), name=name, message=text, hardware_id=hardware_id, values=pairs
    )
    return SimpleNamespace(header=make_header(stamp), status=[status])


def read_pose_vector(position: Any, orientation: Any) -> np.ndarray:
    """(x, y, z, qx, qy, qz, qw) from a message's point and quaternion."""
    p, q = position, orientation
    values = (p.x, p.y, p.z, q.x, q.y, q.z, q.w)
    if not all(map(math.isfinite, values)) or not 0.5 < math.hypot(*values[3:]) < 2.0:
        raise MessageError("its pose is not finite, or its quaternion is not of unit length")
    return np.array(values)
