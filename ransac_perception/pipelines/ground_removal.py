"""The pipeline of the `ground_removal` node: from clouds to ground, obstacles and a map."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import terrain as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.diagnostics.health import Health
from ransac_perception.errors import ParameterError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.ground import segmenter
from ransac_perception.ground.config import GroundConfig
from ransac_perception.ground.elevation_map import ElevationMap, resolve_mounting
from ransac_perception.ground.result import Segmentation
from ransac_perception.jit.clock import compute_remaining_ms
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.messages.synchronizer import MessageSet
from ransac_perception.parameters.declarations import declare_parameter, validate_topic_name
from ransac_perception.pipelines import ground_outputs
from ransac_perception.pipelines.base import TF_INPUTS, MountedConfig, Pipeline
from ransac_perception.pipelines.extra_clouds import (
    MAX_EXTRA_TOPICS,
    SYNC_TOLERANCE_S,
    ExtraCloudSource,
    SensorScan,
)
from ransac_perception.pipelines.extrinsics import Extrinsics
from ransac_perception.pipelines.frame_result import FrameResult, InputPort, OutputPort
from ransac_perception.pipelines.sweep_motion import (
    MAX_ODOMETRY_LAG_S,
    CorrectedSweep,
    OdometryEdge,
    SweepCorrector,
)

_OPTICAL_UP = (0.0, -1.0, 0.0)
_BODY_FROM_OPTICAL = make_pose_from_euler((0, 0, 0, -np.pi / 2, 0, -np.pi / 2))
_MAP_OUTPUTS = frozenset({"~/occupancy", "~/elevation"})
_MIN_VOXEL_SIZE_M = 0.001


@dataclasses.dataclass(frozen=True)
class GroundRemovalConfig(GroundConfig, MountedConfig):
    odom_frame: str = declare_parameter(
        "odom", "The continuous frame of any odometry in tf, for deskewing and the map."
    )
    deskew: bool = declare_parameter(
        True,
        "Compensate the motion during a sweep, if the cloud has per-point times, tf has the pose, "
        "and the driver has not done so.",
    )
    voxel_size: float = declare_parameter(
        0.0, "Thin ~/obstacles to one point in each cube of this side, in metres. 0 is off.", 0, 10
    )
    extra_points: tuple[str, ...] = declare_parameter(
        tuple[str, ...](),
        "The cloud topics of further sensors to merge. Each needs its mounting in tf.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.voxel_size < _MIN_VOXEL_SIZE_M:
            raise ParameterError(
                f"voxel_size must be 0 or at least {_MIN_VOXEL_SIZE_M}, not {self.voxel_size:g}"
            )
        if len(self.extra_points) > MAX_EXTRA_TOPICS:
            raise ParameterError(f"extra_points may list at most {MAX_EXTRA_TOPICS} topics")
        for topic in self.extra_points:
            validate_topic_name("extra_points", topic)
            if topic == "points" or topic in TF_INPUTS:
                raise ParameterError(f"extra_points must not list the input {topic!r}")


class LabelledScan(NamedTuple):
    """The result of one frame."""

    points: np.ndarray  # (N, 3), deskewed, in the primary cloud's frame
    segmentation: Segmentation
    elevation_map: ElevationMap | None = None  # the next frame modifies it


class GroundRemoval(Pipeline[GroundRemovalConfig]):
    name = "ground_removal"
    config_type = GroundRemovalConfig
    own_outputs: ClassVar[dict[str, OutputPort]] = {
        "~/ground": OutputPort(serialization.CLOUD, heavy=True),
        "~/obstacles": OutputPort(serialization.CLOUD, heavy=True),
        "~/labelled": OutputPort(serialization.CLOUD, heavy=True, on_request=True),
        "~/drops": OutputPort(serialization.CLOUD),
        "~/plane": OutputPort(serialization.POSE),
        "~/scan": OutputPort(serialization.LASER_SCAN, on_request=True),
        "~/occupancy": OutputPort(serialization.OCCUPANCY_GRID, on_request=True),
        "~/elevation": OutputPort(serialization.CLOUD, heavy=True, on_request=True),
    }

    def __init__(
        self, config: GroundRemovalConfig, *, live: bool = False, node_name: str = ""
    ) -> None:
        super().__init__(config, live=live, node_name=node_name)
        self._segmenter = segmenter.GroundSegmenter(config)
        self.reset()

    def get_input_ports(self) -> dict[str, InputPort]:
        extra = dict.fromkeys(self.config.extra_points, InputPort((serialization.CLOUD,), False))
        return {"points": InputPort((serialization.CLOUD,))} | TF_INPUTS | extra

    def get_warm_up_tasks(self) -> list[Callable[[], None]]:
        return [segmenter.warm_up, ground_outputs.warm_up]

    def reset(self) -> None:
        self._segmenter.reset()
        self._corrector = SweepCorrector()
        self._extras = {topic: ExtraCloudSource(topic) for topic in self.config.extra_points}

    def configure(self, config: GroundRemovalConfig) -> None:
        if (config.odom_frame, config.base_frame) != self._get_odometry_edge()[1:]:
            self._segmenter.elevation_map = None
        super().configure(config)
        self._extras = {
            topic: self._extras.get(topic) or ExtraCloudSource(topic)
            for topic in config.extra_points
        }

    def buffer_message(self, port: str, message: Message, now: float) -> None:
        if port in self._extras:
            self._extras[port].add_message(message)
        else:
            super().buffer_message(port, message, now)

    def is_ready(self, frame: MessageSet, now: float) -> bool:
        waited_s, timeout_s = now - frame.arrival, self.config.tf_wait_ms / 1e3
        if waited_s < SYNC_TOLERANCE_S and any(
            source.is_message_pending(frame.stamp) for source in self._extras.values()
        ):
            return False
        lag_s = self._corrector.get_pending_lag(
            frame.messages["points"],
            self._get_odometry_edge(),
            self.config.deskew,
            self._is_map_used(),
        )
        # Odometry that cannot catch up within the timeout does not delay the frame.
        return waited_s >= timeout_s or not 0 < lag_s <= timeout_s + MAX_ODOMETRY_LAG_S

    def process_frame(
        self, frame: MessageSet, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        cloud, config = CloudView(frame.messages["points"]), self.config
        is_optical = "optical" in frame.frame_id  # REP 103's name for z forward, y down
        given_mounting = mounting.base_from_sensor
        if is_optical and any(config.mounting):  # the parameter describes a camera's body
            given_mounting = given_mounting @ _BODY_FROM_OPTICAL
        base_from_sensor = resolve_mounting(given_mounting, config.up)
        if is_optical and given_mounting is None and not any(config.up):
            config, base_from_sensor = (
                dataclasses.replace(config, up=_OPTICAL_UP),
                _BODY_FROM_OPTICAL,
            )
        is_mounting_known = self._is_mounting_known(frame)
        sweep = self._corrector.correct_sweep(
            cloud,
            base_from_sensor if is_mounting_known else None,
            self._get_odometry_edge(),
            config.deskew,
        )
        if not self._is_map_used():
            self._segmenter.elevation_map = None  # it would be outdated by its next use
        map_pose = sweep.odom_from_base if self._is_map_used() else None
        self._segmenter.config = config
        result = self._segmenter.segment(
            sweep.points,
            given_mounting,
            odom_from_base=map_pose,
            stamp=frame.stamp / NANOSECONDS_PER_SECOND,
            deadline_ms=compute_remaining_ms(deadline) / (1 + len(self._extras)),
        )
        elevation_map = None if map_pose is None else self._segmenter.elevation_map
        health = self._make_health(result, sweep)
        health.findings += self._check_odometry(frame, sweep, is_mounting_known)
        scans = [SensorScan(cloud, sweep.points, result, base_from_sensor)]
        scans += self._process_extra_clouds(frame, sweep, elevation_map, deadline, health)
        options = ground_outputs.OutputOptions(
            config,
            config.voxel_size,
            config.base_frame,
            config.odom_frame,
            self.sync.period.seconds,
        )
        outputs = ground_outputs.make_output_builders(scans, elevation_map, options)
        return FrameResult(health, outputs, LabelledScan(sweep.points, result, elevation_map))

    def _get_odometry_edge(self) -> OdometryEdge:
        return OdometryEdge(self.transforms, self.config.odom_frame, self.config.base_frame)

    def _is_map_used(self) -> bool:
        """Replay's report always shows the map."""
        return not self.live or bool(self.requested_outputs & (_MAP_OUTPUTS | {"~/scan"}))

    def _is_mounting_known(self, frame: MessageSet) -> bool:
        """False if the mounting is an assumption, which must not be combined with a pose."""
        lookup = self.transforms.lookup_transform
        config = self.config
        return any(config.mounting) or bool(lookup(config.base_frame, frame.frame_id, frame.stamp))

    def _check_odometry(
        self, frame: MessageSet, sweep: CorrectedSweep, is_mounting_known: bool
    ) -> list[Finding]:
        """Only the outputs that depend on the pose get a finding when it is missing."""
        config, requested = self.config, self.requested_outputs
        if sweep.odom_from_base is not None or not requested & (_MAP_OUTPUTS | {"~/scan"}):
            return []
        edge = {"parent": config.odom_frame, "child": config.base_frame}
        if sweep.lag_s > 0:
            return [codes.STALE_ODOMETRY.make_finding(lag_s=sweep.lag_s, **edge)]
        missing = [] if self._get_odometry_edge().lookup_pose(frame.stamp, 0.0) else [edge]
        if not is_mounting_known:
            missing.append({"parent": config.base_frame, "child": frame.frame_id})
        edges = " and no edge ".join("{parent} -> {child}".format(**edge) for edge in missing)
        return [codes.MISSING_MAP_TF.make_finding(edge=edges)] if requested & _MAP_OUTPUTS else []

    def _process_extra_clouds(
        self,
        frame: MessageSet,
        sweep: CorrectedSweep,
        elevation_map: ElevationMap | None,
        deadline: float,
        health: Health,
    ) -> list[SensorScan]:
        config, edge, scans = self.config, self._get_odometry_edge(), []
        for index, source in enumerate(self._extras.values()):
            map_ms = 1e3 * elevation_map.update_seconds if elevation_map else 0.0
            budget_ms = compute_remaining_ms(deadline) / (len(self._extras) - index) - map_ms
            scan, is_new, findings = source.process_nearest_cloud(
                frame.stamp, sweep.odom_from_base, edge, config, config.deskew, max(budget_ms, 0.0)
            )
            health.findings += findings
            if scan is None:
                continue
            scans.append(scan)
            if is_new and elevation_map is not None:
                elevation_map.integrate_scan(
                    scan.points,
                    scan.segmentation,
                    config,
                    scan.base_from_sensor,
                    elevation_map.odom_from_base,
                    frame.stamp / NANOSECONDS_PER_SECOND,
                )
        return scans

    def _make_health(self, result: Segmentation, sweep: CorrectedSweep) -> Health:
        return Health(
            state="segmenting" if result.found_ground else "no ground",
            findings=list(result.findings),
            inlier_fraction=result.inlier_fraction,
            inliers=result.inliers,
            trials=result.trials,
            trials_needed=result.trials_needed,
            stop=result.stop,
            trial_cap=self.config.max_trials,
            values={
                "points": len(result.labels),
                "ground_coverage": result.coverage,
                "sensor_height": result.sensor_height,
                "tilt_deg": result.tilt_deg,
                "noise": result.noise,
                "deskew": sweep.deskew_state,
            },
        )
