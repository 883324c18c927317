"""The pipeline of the `feature_tracker` node: images to the `features` cloud.

Its tracker is guided by a visual map, which predicts the features, rejects wrong tracks and
reacquires landmarks. So its tracks equal those that `visual_odometry` computes from images.
"""

import dataclasses
from collections.abc import Callable

from ransac_perception.diagnostics.findings import Level
from ransac_perception.diagnostics.health import Health, get_max_level
from ransac_perception.jit.clock import compute_remaining_ms
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message
from ransac_perception.messages.features import make_features_message
from ransac_perception.messages.synchronizer import MessageSet
from ransac_perception.odometry.backend import estimator
from ransac_perception.odometry.camera_rig import Rig
from ransac_perception.odometry.config import TrackerConfig
from ransac_perception.odometry.guided_tracker import GuidedTracker
from ransac_perception.pipelines.base import TF_INPUTS
from ransac_perception.pipelines.calibration_source import Cameras
from ransac_perception.pipelines.camera_pipeline import (
    IMAGE_INPUT,
    INFO_INPUT,
    CameraConfig,
    CameraPipeline,
    warm_up_rgbd,
    warm_up_stereo,
)
from ransac_perception.pipelines.extrinsics import Extrinsics
from ransac_perception.pipelines.frame_result import FrameResult, InputPort, OutputPort

_INPUTS = {
    "image": IMAGE_INPUT,
    "camera_info": INFO_INPUT,
    "right/image": IMAGE_INPUT._replace(required=False),
    "right/camera_info": INFO_INPUT._replace(required=False),
    "depth": IMAGE_INPUT._replace(required=False),
    "depth/camera_info": INFO_INPUT._replace(required=False),
} | TF_INPUTS
_OUTPUTS = {"features": OutputPort(serialization.CLOUD)}
_FIRST_SECONDARY_TIMEOUT_S = 0.2


@dataclasses.dataclass(frozen=True)
class FeatureTrackingConfig(CameraConfig, TrackerConfig):
    pass


class FeatureTracking(CameraPipeline[FeatureTrackingConfig]):
    name = "feature_tracker"
    config_type = FeatureTrackingConfig
    own_outputs = _OUTPUTS

    def __init__(
        self, config: FeatureTrackingConfig, *, live: bool = False, node_name: str = ""
    ) -> None:
        super().__init__(config, live=live, node_name=node_name)
        self._tracker: GuidedTracker | None = None
        self._built_for: Cameras | None = None
        self._id_offset = self._next_id = 0

    def get_input_ports(self) -> dict[str, InputPort]:
        return _INPUTS

    def get_warm_up_tasks(self) -> list[Callable[[], None]]:
        return [estimator.warm_up, warm_up_stereo, warm_up_rgbd]

    def reset(self) -> None:
        self._tracker = None

    def configure(self, config: FeatureTrackingConfig) -> None:
        if self._tracker is not None:
            self._tracker.config = config
            if config.mask != self.config.mask:
                self._tracker.tracker.set_mask(config.mask_image)
        super().configure(config)

    def get_secondary_port(self) -> str | None:
        """The first of the optional image ports that has received a message."""
        ports = (p for p in ("right/image", "depth") if self.sync.get_latest_stamp(p) is not None)
        return next(ports, None)

    def is_ready(self, frame: MessageSet, now: float) -> bool:
        is_undecided = not self.counts["frames"] and self.get_secondary_port() is None
        if is_undecided and now - frame.arrival < _FIRST_SECONDARY_TIMEOUT_S:
            return False
        return super().is_ready(frame, now)

    def track(
        self, frame: MessageSet, cameras: Cameras, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        if self._tracker is None or cameras is not self._built_for:
            rig = Rig(cameras.left.camera, **cameras.stereo)
            self._tracker = GuidedTracker(rig, self.config, self.config.mask_image)
            self._built_for = cameras
            self._id_offset = self._next_id  # a subscriber identifies an old id with the old point
        rig, is_rectified = self._tracker.rig, self.is_rectified
        tracked = self._tracker.track(
            frame.stamp / NANOSECONDS_PER_SECOND,
            **self.decode_images(frame, cameras),
            deadline_ms=compute_remaining_ms(deadline),
        )
        ids = tracked.tracks.ids + self._id_offset
        self._next_id = max(self._next_id, int(ids.max(initial=-1)) + 1)
        depth_finding = self.check_tracking(frame, rig, tracked)

        def make_message() -> Message:
            tracks = rig.to_raw(tracked.tracks)._replace(ids=ids)
            header = builders.make_header(frame.stamp, frame.frame_id)
            return make_features_message(header, tracks, is_rectified)

        findings = [*tracked.findings, *self.calibration_findings, *filter(None, [depth_finding])]
        health = Health(
            "tracking" if len(ids) else "lost", findings, tracked.found_fraction, len(ids)
        )
        # The message cannot carry a finding, so a subscriber would trust these tracks.
        is_misleading = tracked.frozen or tracked.is_depth_suspect
        is_misleading |= len(ids) > 0 and get_max_level(findings) == Level.ERROR
        return FrameResult(health, {} if is_misleading else {"features": make_message}, tracked)
