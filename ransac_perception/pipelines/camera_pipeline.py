"""The base of the camera pipelines: calibration, frame order, synchronisation and decoding."""

import abc
import dataclasses
import functools
import math
import os
from typing import Any, TypeVar

import cv2
import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health
from ransac_perception.errors import InputError, ParameterError
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_frame_id,
    get_stamp,
)
from ransac_perception.messages.camera_info import (
    Calibration,
    compute_right_from_left,
    has_rectified_size,
)
from ransac_perception.messages.features import has_right_pixels, is_marked_rectified
from ransac_perception.messages.images import GreyDecoder, decode_depth
from ransac_perception.messages.synchronizer import MessageSet, SyncTolerance
from ransac_perception.motion.timestamp_policy import StampOrder
from ransac_perception.odometry.camera_rig import Rig
from ransac_perception.odometry.frontend import depth_registration, tracker
from ransac_perception.odometry.frontend.tracker import TrackingResult
from ransac_perception.odometry.observations import Tracks
from ransac_perception.parameters.declarations import declare_parameter
from ransac_perception.pipelines.base import Pipeline, PipelineConfig
from ransac_perception.pipelines.calibration_source import (
    DEPTH_INFO_PORT,
    LEFT_INFO_PORT,
    RIGHT_INFO_PORT,
    CalibrationSource,
    Cameras,
)
from ransac_perception.pipelines.extrinsics import Extrinsics
from ransac_perception.pipelines.frame_result import FrameResult, InputPort
from ransac_perception.pipelines.rectification_detection import RectificationDetector

IMAGE_INPUT = InputPort(serialization.ANY_IMAGE)
INFO_INPUT = InputPort((serialization.CAMERA_INFO,))
_TOLERANCES = {
    "right/image": SyncTolerance(0.01, 0.25),
    "depth": SyncTolerance(0.025, 0.5),
    "points": SyncTolerance(0.05, 0.5),
}
_CALIBRATION_TIMEOUT_S = 1.0
_UNPAIRED_TIMEOUT_S = 1.0  # the landmarks keep the metric scale for this long without new depth
_MAX_REGISTERED_OFFSET = 0.005  # metres or radians between the depth frame and the image frame
_MAX_REGISTERED_INTRINSICS_ERROR = 0.01  # of the image size


@dataclasses.dataclass(frozen=True)
class CameraConfig(PipelineConfig):
    images: str = declare_parameter(
        "auto",
        "Whether the images are raw or rectified. auto: rectified if the topic's name has 'rect', "
        "until the images show otherwise.",
        choices=("auto", "raw", "rectified"),
    )
    depth_scale: float = declare_parameter(
        0.001, "Metres for each unit of integer depth.", 1e-6, 1.0
    )
    mask: str = declare_parameter(
        "", "An image file that is black where features must not be detected; or empty."
    )
    sync_tolerance_ms: float = declare_parameter(
        0.0,
        "The maximum difference between the stamps of one frame, up to half a period. 0: 10 ms for "
        "a right image, 25 ms for depth and 50 ms for a lidar.",
        0.0,
        1000.0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mask_image  # noqa: B018 (reading it validates the file)

    @functools.cached_property
    def mask_image(self) -> np.ndarray | None:
        if not self.mask:
            return None
        exists = os.path.isfile(self.mask)  # noqa: PTH113 (Path.is_file raises for a long name)
        image = cv2.imread(self.mask, cv2.IMREAD_GRAYSCALE) if exists else None
        if image is None or not image.any():
            raise ParameterError(
                f"mask must be a readable image file that is not all black, not {self.mask!r}"
            )
        return image


Settings = TypeVar("Settings", bound=CameraConfig)


class CameraPipeline(Pipeline[Settings]):
    def __init__(self, config: Settings, *, live: bool = False, node_name: str = "") -> None:
        super().__init__(config, live=live, node_name=node_name)
        self.is_rectified = False  # of the frame in progress
        self.calibration_findings: list[Finding] = []
        self._calibrations = CalibrationSource(self.transforms)
        self._rectification = RectificationDetector()
        self._first_arrival = math.inf
        self._grey_decoder = GreyDecoder()
        self._unpaired_count: float = math.inf
        self._is_depth_registered = False  # by this pipeline, in the frame in progress

    @abc.abstractmethod
    def track(
        self, frame: MessageSet, cameras: Cameras, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        """Process a frame that is calibrated, in order and synchronised."""

    def skip_frame(self, frame: MessageSet, state: str, finding: Finding) -> FrameResult:
        """The result of a frame whose images cannot be used."""
        return FrameResult(Health(state, [finding]))

    def get_secondary_port(self) -> str | None:
        """The port that provides the images' depth."""
        return next((port for port in self.get_input_ports() if port in _TOLERANCES), None)

    def get_secondary_ports(self) -> dict[str, SyncTolerance]:
        port, tolerance_ms = self.get_secondary_port(), self.config.sync_tolerance_ms
        if port is None:
            return {}
        return {port: SyncTolerance(tolerance_ms / 1e3, 0.5) if tolerance_ms else _TOLERANCES[port]}

    def configure(self, config: Settings) -> None:
        ports = self.get_input_ports()
        super().configure(config)
        if self.get_input_ports() != ports:
            self._calibrations.clear_cameras()

    def buffer_message(self, port: str, message: Message, now: float) -> None:
        if port.endswith("camera_info"):
            self._calibrations.add_info(port, message, now)
        else:
            super().buffer_message(port, message, now)

    def is_ready(self, frame: MessageSet, now: float) -> bool:
        self._first_arrival = min(self._first_arrival, frame.arrival)
        if not super().is_ready(frame, now):
            return False
        try:
            left = self._get_cameras(frame).left
        except InputError:
            return now - self._first_arrival > _CALIBRATION_TIMEOUT_S
        if "features" in frame.messages:  # trackers put any frame in their header, such as "world"
            frame.frame_id = left.frame_id or frame.frame_id
        frame.frame_id = frame.frame_id or left.frame_id
        return True

    def process_frame(
        self, frame: MessageSet, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        if frame.order is StampOrder.LATE:
            return FrameResult(Health("out of order", [codes.OUT_OF_ORDER.make_finding()]))
        self.calibration_findings = self._calibrations.advance_frame(frame.arrival)
        try:
            self._test_stereo_rectification(frame)
            cameras = self._get_cameras(frame)
        except InputError as error:
            finding = codes.INVALID_CALIBRATION.make_finding(cause=error)
            return self.skip_frame(frame, "not calibrated", finding)
        pairing = self._check_pairing(frame)
        if pairing and pairing.level == Level.ERROR:
            return self.skip_frame(frame, "unpaired", pairing)
        result = self.track(frame, cameras, mounting, deadline)
        result.health.findings += filter(None, (pairing, self._describe_rectification(frame)))
        return result

    def decode_images(self, frame: MessageSet, cameras: Cameras) -> dict[str, Any]:
        """The frame's images, as the keywords of a tracker's or an odometer's `track`."""
        messages = frame.messages
        keywords: dict[str, Any] = {"image": self._grey_decoder(messages["image"])}
        if right := messages.get("right/image"):
            keywords["right"] = self._grey_decoder(right)
            keywords["secondary_delay"] = (get_stamp(right) - frame.stamp) / NANOSECONDS_PER_SECOND
        if "depth" in messages:
            depth = decode_depth(messages["depth"], self.config.depth_scale)
            size = keywords["image"].shape[::-1]
            keywords["depth"] = self._register_depth(frame, cameras.left, size, depth)
        return keywords

    def check_tracking(
        self, frame: MessageSet, rig: Rig, tracked: TrackingResult
    ) -> Finding | None:
        """Test the rectification with the tracks. A finding if depth is in another frame."""
        if self._is_testing_rectification():
            self.add_rectification_evidence(rig.to_raw(tracked.tracks))
        depth_frame = get_frame_id(frame.messages["depth"]) if "depth" in frame.messages else ""
        if depth_frame in ("", frame.frame_id):
            return None
        names = {"depth_frame": depth_frame, "frame": frame.frame_id}
        tf = self.transforms.lookup_transform(frame.frame_id, depth_frame, frame.stamp)
        if tf is None:
            is_undecided = not (tracked.is_depth_verified or tracked.is_depth_suspect)
            return codes.DEPTH_FRAME_UNKNOWN.make_finding(**names) if is_undecided else None
        if self._is_depth_registered or np.linalg.norm(tf.pose[:3, 3]) < _MAX_REGISTERED_OFFSET:
            return None
        return codes.DEPTH_FRAME_OFFSET.make_finding(**names)

    def add_rectification_evidence(self, tracks: Tracks) -> None:
        """Use `tracks`, in the image's own pixels, as evidence on whether it is rectified."""
        if self._is_testing_rectification():
            cameras = {k: self._get_calibration(LEFT_INFO_PORT, k).camera for k in (False, True)}
            self._rectification.add_tracks(cameras, tracks)

    def _get_cameras(self, frame: MessageSet) -> Cameras:
        detected = self._rectification.is_rectified if self.config.images == "auto" else None
        self.is_rectified = self._is_declared_rectified(frame) if detected is None else detected
        left = self._get_calibration(LEFT_INFO_PORT, self.is_rectified)
        features, right = frame.messages.get("features"), None
        if has_right_pixels(features) if features else self.get_secondary_port() == "right/image":
            right = self._get_calibration(RIGHT_INFO_PORT, self.is_rectified)
        return self._calibrations.get_cameras(left, right, frame.stamp)

    def _get_calibration(self, port: str, is_rectified: bool) -> Calibration:
        return self._calibrations.get_calibration(port, is_rectified, self.topics.get(port, ""))

    def _is_declared_rectified(self, frame: MessageSet) -> bool:
        """By the `images` parameter, the features message, the topic's name or CameraInfo."""
        if self.config.images != "auto":
            return self.config.images == "rectified"
        if (features := frame.messages.get("features")) and is_marked_rectified(features):
            return True
        topic = self.topics.get(self.get_primary_port(), "")
        info = self._calibrations.get_info(LEFT_INFO_PORT)
        has_rectified_name = "rect" in topic.replace("unrect", "").replace("direct", "")
        return has_rectified_name or (info is not None and has_rectified_size(info))

    def _is_testing_rectification(self) -> bool:
        if not (self.config.images == "auto" and self._rectification.is_testing):
            return False
        try:
            return not self._get_calibration(LEFT_INFO_PORT, False).camera.is_pinhole
        except InputError:  # the driver of rectified images may give an unknown lens model
            return False

    def _test_stereo_rectification(self, frame: MessageSet) -> None:
        if "right/image" not in frame.messages or not self._is_testing_rectification():
            return
        rigs = {}
        for is_rectified in (False, True):
            left, right = (
                self._get_calibration(port, is_rectified)
                for port in (LEFT_INFO_PORT, RIGHT_INFO_PORT)
            )
            tf = self.transforms.lookup_transform(right.frame_id, left.frame_id, frame.stamp)
            pose, _ = compute_right_from_left(left, right, tf.pose if tf else None)
            rigs[is_rectified] = Rig(left.camera, right=right.camera, right_from_left=pose)
        images = (self._grey_decoder(frame.messages[port]) for port in ("image", "right/image"))
        self._rectification.add_stereo_pair(rigs, *images)

    def _describe_rectification(self, frame: MessageSet) -> Finding | None:
        if self._rectification.is_rectified is None:
            return None
        if self.is_rectified == self._is_declared_rectified(frame):
            return None
        return codes.RECTIFICATION.make_finding(kind="rectified" if self.is_rectified else "raw")

    def _register_depth(
        self, frame: MessageSet, image: Calibration, size: tuple[int, int], depth: np.ndarray
    ) -> np.ndarray:
        """`depth` in the image's camera, if its CameraInfo or tf shows that it is in another."""
        self._is_depth_registered = False
        info = self._calibrations.get_info(DEPTH_INFO_PORT)
        depth_frame = get_frame_id(frame.messages["depth"])
        if info is None or not info.k[0] > 0 or get_frame_id(info) != depth_frame:
            return depth
        tf = self.transforms.lookup_transform(frame.frame_id, depth_frame, frame.stamp)
        depth_camera = self._get_calibration(DEPTH_INFO_PORT, True).camera
        pose = tf.pose if tf else np.eye(4)  # the field of view matters more than the offset
        if depth_camera.size not in (None, depth.shape[::-1]):
            return depth
        depth_intrinsics = depth_camera.K[:2] / np.array(depth.shape[::-1])[:, None]
        intrinsics_error = np.abs(depth_intrinsics - image.camera.K[:2] / np.c_[list(size)]).max()
        is_same_pose = np.abs(pose - np.eye(4)).max() < _MAX_REGISTERED_OFFSET
        if is_same_pose and intrinsics_error < _MAX_REGISTERED_INTRINSICS_ERROR:
            return depth
        self._is_depth_registered, pose = True, image.image_from_optical @ pose
        return depth_registration.register_depth(depth, depth_camera, image.camera, size, pose)

    def _check_pairing(self, frame: MessageSet) -> Finding | None:
        port = self.get_secondary_port()
        if port is None or port in frame.messages:
            self._unpaired_count = 0
            return None
        self._unpaired_count += 1
        topic, latest_stamp = self.topics.get(port, port), self.sync.get_latest_stamp(port)
        if self._unpaired_count <= max(1.0, _UNPAIRED_TIMEOUT_S / self.sync.period.seconds):
            # Depth and lidar often have a lower rate than the camera; a right image does not.
            is_stereo = port == "right/image"
            finding_type = codes.RIGHT_IMAGE_DROPPED if is_stereo else codes.DEPTH_DROPPED
            return finding_type.make_finding(topic=topic)
        if latest_stamp is None:
            return codes.SECONDARY_MISSING.make_finding(topic=topic, port=port)
        offset_ms = 1e3 * (latest_stamp - frame.stamp) / NANOSECONDS_PER_SECOND
        return codes.UNPAIRED.make_finding(topic=topic, offset_ms=offset_ms)


def warm_up_stereo() -> None:
    tracker.warm_up("stereo")


def warm_up_rgbd() -> None:
    tracker.warm_up("rgbd")
    depth_registration.warm_up()
