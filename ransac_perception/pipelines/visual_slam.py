"""The `visual_odometry` node's pipeline: the odometry, and with `loop_closure` also a map."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ransac_perception.diagnostics.codes import relocalization as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError, ParameterError
from ransac_perception.geometry.camera import Camera
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import Message
from ransac_perception.messages.loop_messages import make_candidate_statuses, make_loop_markers
from ransac_perception.odometry.result import Odometry
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.parameters.declarations import declare_parameter
from ransac_perception.pipelines.frame_result import FrameResult, OutputPort
from ransac_perception.pipelines.visual_odometry import VisualOdometry, VisualOdometryConfig
from ransac_perception.relocalization.localizer import Localizer
from ransac_perception.relocalization.map_file import check_map_file, read_map
from ransac_perception.relocalization.result import Loop, SlamResult
from ransac_perception.relocalization.visual_slam import FEATURES_REFUSAL, VisualSlam
from ransac_perception.relocalization.warmup import warm_up_graph, warm_up_recognition

MAP_OUTPUTS = {
    "~/map_pose": OutputPort(serialization.POSE),
    "~/loops": OutputPort(serialization.MARKER_ARRAY, latched=True),
    "~/loop_candidates": OutputPort(serialization.DIAGNOSTICS),
}
_MAX_MARKER_LOOPS = 50  # the latest ones; serialising more would take over a millisecond
_MAX_ODOM_TF_LAG_NS = 200_000_000


@dataclasses.dataclass(frozen=True)
class VisualSlamConfig(VisualOdometryConfig):
    loop_closure: bool = declare_parameter(
        False, "Build a map, close loops, relocalise, and publish map_frame -> odom_frame."
    )
    map_frame: str = declare_parameter("map", "The frame of ~/map_pose.")
    map_file: str = declare_parameter(
        "",
        "The map to localise in, if the file exists, and the path that ~/save_map writes. Setting "
        "it implies loop_closure.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.uses_map and self.mode == "features":
            raise ParameterError(FEATURES_REFUSAL)
        if self.uses_map and self.map_frame in ("", self.odom_frame, self.base_frame):
            raise ParameterError("map_frame must be set, and differ from odom_frame and base_frame")
        if self.has_saved_map:
            check_map_file(self.map_path)
        elif not os.access(self.map_path.parent, os.X_OK) and self.map_file:
            raise ParameterError(f"the directory of map_file {self.map_file!r} is not accessible")

    @property
    def uses_map(self) -> bool:
        return self.loop_closure or bool(self.map_file)

    @property
    def map_path(self) -> Path:
        return Path(os.path.expanduser(self.map_file))  # noqa: PTH111 (Path's raises for "~unknown")

    @property
    def has_saved_map(self) -> bool:
        return bool(self.map_file) and os.access(self.map_path, os.F_OK)


class VisualSlamPipeline(VisualOdometry):
    """The map outlives the odometer, which a reset or a new calibration replaces."""

    config_type = VisualSlamConfig
    config: VisualSlamConfig

    def __init__(
        self, config: VisualSlamConfig, *, live: bool = False, node_name: str = ""
    ) -> None:
        super().__init__(config, live=live, node_name=node_name)
        self._localizer: Localizer | None = None
        self._is_map_unsaved = False  # map_file names a file that does not exist yet
        self._candidate_inlier_fraction = math.nan
        self._marker_state: tuple[object, ...] = ()
        self._update_outputs()

    def get_warm_up_tasks(self) -> list[Callable[[], None]]:
        map_tasks = [warm_up_recognition, warm_up_graph] if self.config.uses_map else []
        return [*super().get_warm_up_tasks(), *map_tasks]

    def warm_up(self) -> None:
        super().warm_up()
        if self.config.uses_map:
            self._load_localizer()

    def get_services(self) -> dict[str, Callable[[], str | None]]:
        return super().get_services() | {"~/save_map": self._save_map_file}

    def configure(self, config: VisualOdometryConfig) -> None:
        previous = self.config
        super().configure(config)
        has_new_path = self.config.map_path != previous.map_path
        loads_map = has_new_path and self.config.has_saved_map
        if loads_map:
            self._save_unsaved_map(previous)
            self._localizer = None
        elif has_new_path:
            self._is_map_unsaved = bool(self.config.map_file)
        if loads_map or self.config.uses_map != previous.uses_map:
            self._built_for = None
        self._update_outputs()

    def close(self) -> None:
        super().close()
        self._save_unsaved_map(self.config)

    def run_idle_work(self) -> bool:
        return self._localizer is not None and self._localizer.run_idle_work()

    def make_odometer(self, camera: Camera, **keywords: Any) -> VisualOdometer:
        if not self.config.uses_map:
            return super().make_odometer(camera, **keywords)
        slam = VisualSlam(camera, **keywords)
        slam.localizer = self._load_localizer()
        slam.localizer.end_segment()
        return slam

    def get_optimized_trajectory(self) -> tuple[np.ndarray, np.ndarray] | None:
        """As `VisualSlam`'s; None if there is no map."""
        return self._load_localizer().compute_trajectory() if self._has_keyframes() else None

    def get_loops(self) -> list[Loop]:
        return [] if self._localizer is None else self._localizer.get_loops()

    def save_map(self, path: str | os.PathLike[str]) -> None:
        self._load_localizer().save_map(path)

    def _make_frame_result(
        self, stamp: int, result: Odometry, findings: list[Finding]
    ) -> FrameResult:
        frame_result = super()._make_frame_result(stamp, result, findings)
        if isinstance(result, SlamResult):
            self._add_map_health(frame_result)
            self._add_map_outputs(frame_result, stamp)
            self._add_map_transform(frame_result, stamp)
        return frame_result

    def _has_keyframes(self) -> bool:
        return self._localizer is not None and len(self._localizer.mapper.database) > 0

    def _update_outputs(self) -> None:
        others = {port: output for port, output in self.outputs.items() if port not in MAP_OUTPUTS}
        self.outputs = others | (MAP_OUTPUTS if self.config.uses_map else {})

    def _load_localizer(self) -> Localizer:
        if self._localizer is None:
            exists = self.config.has_saved_map
            self._localizer = Localizer(
                read_map(self.config.map_path) if exists else None, self.live
            )
            self._is_map_unsaved = bool(self.config.map_file) and not exists
        return self._localizer

    def _save_map_file(self) -> str:
        if not self.config.map_file:
            raise InputError("set map_file to the path that the map is to be saved to")
        self.save_map(self.config.map_path)
        self._is_map_unsaved = False
        return f"saved the map to {self.config.map_path.resolve()}"

    def _save_unsaved_map(self, config: VisualSlamConfig) -> None:
        """Save a new map before it is discarded, but never replace a file unasked."""
        if self.live and config.map_file and not config.has_saved_map and self._has_keyframes():
            self.save_map(config.map_path)

    def _add_map_health(self, frame_result: FrameResult) -> None:
        result, health = frame_result.result, frame_result.health
        if result.loop_candidates:
            best = max(result.loop_candidates, key=lambda candidate: candidate.inliers)
            self._candidate_inlier_fraction = best.inlier_fraction
        health.values["loop_closure"] = "not localized" if result.map_pose is None else "localized"
        health.values["loop_inlier_fraction"] = self._candidate_inlier_fraction
        if self._is_map_unsaved:
            health.findings.append(codes.NEW_MAP.make_finding(path=self.config.map_file))

    def _add_map_outputs(self, frame_result: FrameResult, stamp: int) -> None:
        result, outputs = frame_result.result, frame_result.outputs
        header, mapper = (
            builders.make_header(stamp, self.config.map_frame),
            self._load_localizer().mapper,
        )
        if result.map_pose is not None:
            outputs["~/map_pose"] = lambda: builders.make_pose_stamped(header, result.map_pose)
        if result.loop_candidates:
            outputs["~/loop_candidates"] = lambda: make_candidate_statuses(
                stamp, f"{self.node_name}: loop candidate", self.hardware_id, result.loop_candidates
            )
        marker_state = len(mapper.loops), mapper.graph  # each optimisation replaces the graph
        if marker_state != self._marker_state:
            self._marker_state = marker_state
            outputs["~/loops"] = lambda: make_loop_markers(
                header, mapper.compute_loop_endpoints(_MAX_MARKER_LOOPS)
            )

    def _add_map_transform(self, frame_result: FrameResult, stamp: int) -> None:
        config, result = self.config, frame_result.result
        if (parent := self.transforms.get_parent(config.odom_frame)) is not None:
            finding = codes.MAP_TF_TAKEN.make_finding(parent=parent, child=config.odom_frame)
            frame_result.health.findings.append(finding)
            return
        odom_from_base, make_odom_message = result.pose, frame_result.outputs.get("/tf")
        if make_odom_message is None:  # the odom frame is a filter's, and differs from `result`'s
            lookup = self.transforms.lookup_transform(config.odom_frame, config.base_frame, stamp)
            odom_from_base = lookup.pose if lookup and lookup.lag <= _MAX_ODOM_TF_LAG_NS else None
        if result.map_pose is None or odom_from_base is None:
            return
        map_from_odom = result.map_pose @ np.linalg.inv(odom_from_base)

        def make_message() -> Message:
            message = self._edge.make_message(
                stamp, config.map_frame, config.odom_frame, map_from_odom
            )
            if make_odom_message is not None:
                message.transforms[:0] = make_odom_message().transforms
            return message

        frame_result.outputs["/tf"] = make_message
