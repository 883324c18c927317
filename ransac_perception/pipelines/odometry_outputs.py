"""The output messages of an odometer's result."""

import math
from collections import deque
from collections.abc import Callable

import cv2
import numpy as np

from ransac_perception.geometry.camera import Camera
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import Message
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.odometry.result import Odometry
from ransac_perception.pipelines.frame_result import OutputPort

OUTPUTS = {
    "~/odom": OutputPort(serialization.ODOMETRY),
    "~/pose": OutputPort(serialization.POSE),
    "~/path": OutputPort(serialization.PATH),
    "~/inliers": OutputPort(serialization.CLOUD),
    "~/debug_image": OutputPort(serialization.IMAGE, heavy=True, on_request=True),
    "/tf": OutputPort(serialization.TF),
}
_MAX_PATH_LENGTH = 300
_PATH_SPACING_M = 0.1
_PATH_POSES_PER_FRAME = 10  # a longer path is published less often, to bound its cost
_UNKNOWN_TWIST_COVARIANCE = 1e6 * np.eye(6)  # finite, as robot_localization needs
_INLIER_BGR = 80, 220, 0
_OUTLIER_BGR = 255, 0, 255  # magenta and green remain distinct under colour blindness


class PoseOutputs:
    """Builds the pose messages, and keeps the recent path."""

    def __init__(self) -> None:
        self._path: deque[Message] = deque(maxlen=_MAX_PATH_LENGTH)
        self._frames_since_path = 0

    def make_outputs(
        self, result: Odometry, stamp: int, odom_frame: str, base_frame: str
    ) -> dict[str, Callable[[], Message]]:
        pose = result.pose
        if pose is None:
            return {}
        if not result.scaled:
            # A frame that is not in tf, so that no consumer interprets these lengths as metres.
            header = builders.make_header(stamp, f"{odom_frame}_unscaled")
            return {"~/pose": lambda: builders.make_pose_stamped(header, pose)}
        header = builders.make_header(stamp, odom_frame)
        stamped = builders.make_pose_stamped(header, pose)
        outputs: dict[str, Callable[[], Message]] = {
            "~/odom": lambda: _make_odometry_message(result, header, base_frame),
            "~/pose": lambda: stamped,
            "~/inliers": lambda: make_cloud(
                header, dict(zip("xyz", result.points.T.astype(np.float32), strict=True))
            ),
        }
        self._extend_path(stamped)
        self._frames_since_path += 1
        if self._frames_since_path * _PATH_POSES_PER_FRAME >= len(self._path):
            self._frames_since_path = 0
            outputs["~/path"] = lambda: builders.make_path(header, list(self._path))
        return outputs

    def _extend_path(self, stamped: Message) -> None:
        """Append the newest pose. It replaces a last one that is within `_PATH_SPACING_M`."""
        if len(self._path) > 1:
            last, before = (vars(self._path[i].pose.position).values() for i in (-1, -2))
            if math.dist(last, before) < _PATH_SPACING_M:
                self._path.pop()
        self._path.append(stamped)


def _make_odometry_message(result: Odometry, header: Message, base_frame: str) -> Message:
    assert result.pose is not None and result.pose_covariance is not None
    twist, covariance = result.twist, result.twist_covariance
    if twist is None or covariance is None:
        twist, covariance = np.zeros(6), _UNKNOWN_TWIST_COVARIANCE
    return builders.make_odometry(
        header, base_frame, result.pose, result.pose_covariance, twist, covariance
    )


def make_debug_image(
    header: Message, grey: np.ndarray | None, camera: Camera, result: Odometry
) -> Message:
    """Inliers as green dots and outliers as magenta crosses, under a line with the state."""
    if grey is None:  # features mode has no image
        width, height = camera.size or (2 * camera.K[:2, 2]).astype(int)
        grey = np.zeros((height, width), np.uint8)
    image = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    is_finite = np.isfinite(result.pixels).all(axis=1)
    pixels = np.clip(result.pixels[is_finite], -1e4, 1e5).round().astype(int).tolist()
    for (u, v), inlier in zip(pixels, result.inlier_mask[is_finite], strict=True):
        if inlier:
            cv2.circle(image, (u, v), 2, _INLIER_BGR, cv2.FILLED)
        else:
            cv2.drawMarker(image, (u, v), _OUTLIER_BGR, cv2.MARKER_TILTED_CROSS, 7)
    caption = f"{result.state}: {result.inliers} inliers of {len(result.pixels)}"
    image[:24] = image[:24] // 3
    cv2.putText(image, caption, (6, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
    return builders.make_image(header, image, "bgr8")
