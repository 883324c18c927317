"""Transform a lidar cloud into the camera's frame at the image's stamp."""

import numpy as np

from ransac_perception.geometry.se3 import se3_exp
from ransac_perception.messages import point_cloud
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message, get_stamp
from ransac_perception.messages.cloud_deskewer import CloudDeskewer
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.messages.point_times import read_point_times
from ransac_perception.motion import deskew
from ransac_perception.odometry.frontend import tracker

_POSE_OFFSETS_S = np.array([-0.1, 0.1])  # the span of a sweep on either side of its stamp


def transform_cloud(
    message: Message,
    stamp: int,
    camera_from_base: np.ndarray,
    base_from_lidar: np.ndarray,
    twist: np.ndarray | None,
    deskewer: CloudDeskewer | None,
) -> np.ndarray:
    """The returns in front of the camera, in its frame at `stamp`. `twist` is the base's."""
    cloud = CloudView(message)
    points = cloud.get_xyz()
    delay_s = (get_stamp(message) - stamp) / NANOSECONDS_PER_SECOND
    if twist is not None and deskewer and (times := read_point_times(cloud, points)):
        poses = np.array([se3_exp(offset * twist) @ base_from_lidar for offset in _POSE_OFFSETS_S])
        points = deskewer.correct_points(points, times, _POSE_OFFSETS_S, poses, -delay_s)
    elif twist is not None and delay_s:
        base_from_lidar = se3_exp(delay_s * twist) @ base_from_lidar
    pose = (camera_from_base @ base_from_lidar).astype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        distances = points @ pose[2, :3]
        is_kept = (distances > -pose[2, 3]) & (distances != 0)  # a missing return is zero or NaN
        return points.compress(is_kept, axis=0) @ pose[:3, :3].T + pose[:3, 3]


def warm_up_lidar() -> None:
    tracker.warm_up("lidar")
    point_cloud.warm_up()
    deskew.warm_up()
