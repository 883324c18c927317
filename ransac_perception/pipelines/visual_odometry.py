"""The pipeline of the `visual_odometry` node: camera, IMU and wheel messages to poses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ransac_perception.diagnostics.codes import camera as camera_codes
from ransac_perception.diagnostics.codes import motion_inputs as codes
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health, compute_min_inlier_fraction, get_max_level
from ransac_perception.geometry.camera import Camera
from ransac_perception.geometry.se3 import invert_pose
from ransac_perception.jit.clock import compute_remaining_ms
from ransac_perception.messages import builders
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_frame_id,
    get_stamp,
)
from ransac_perception.messages.cloud_deskewer import CloudDeskewer
from ransac_perception.messages.features import read_features
from ransac_perception.messages.synchronizer import MessageSet
from ransac_perception.motion.timestamp_policy import StampOrder
from ransac_perception.odometry.backend import estimator, smoother
from ransac_perception.odometry.camera_rig import check_intrinsics
from ransac_perception.odometry.observations import Tracks
from ransac_perception.odometry.result import Odometry
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.pipelines.calibration_source import Cameras
from ransac_perception.pipelines.camera_pipeline import (
    CameraPipeline,
)
from ransac_perception.pipelines.extrinsics import Extrinsics
from ransac_perception.pipelines.frame_result import FrameResult, InputPort
from ransac_perception.pipelines.lidar_depth import transform_cloud
from ransac_perception.pipelines.motion_inputs import MOTION_INPUTS, MotionInputs
from ransac_perception.pipelines.odometry_config import (
    FRONT_END_WARM_UPS,
    INPUTS,
    SET_POSE_PORT,
    VisualOdometryConfig,
)
from ransac_perception.pipelines.odometry_outputs import OUTPUTS, PoseOutputs, make_debug_image
from ransac_perception.pipelines.pose_origin import PoseAssignment, PoseOrigin
from ransac_perception.pipelines.sensor_extrinsics import (
    CameraMounting,
    FloorScaleMonitor,
    resolve_camera_mounting,
)
from ransac_perception.pipelines.tf_ownership import OdomTfArbiter

_PNP_SAMPLE_SIZE = 3
_MOUNTING_TOLERANCE = 1e-6


class VisualOdometry(CameraPipeline[VisualOdometryConfig]):
    name = "visual_odometry"
    config_type = VisualOdometryConfig
    own_outputs = OUTPUTS

    def __init__(
        self, config: VisualOdometryConfig, *, live: bool = False, node_name: str = ""
    ) -> None:
        super().__init__(config, live=live, node_name=node_name)
        self._motion = MotionInputs(self.transforms)
        self._edge = OdomTfArbiter(self.transforms)
        self._deskewer = CloudDeskewer()
        self._clear_state()

    def _clear_state(self) -> None:
        self._odometer: VisualOdometer | None = None
        self._built_for: Cameras | None = None  # None forces a new odometer at the current pose
        self._mounting: CameraMounting | None = None
        self._floor_monitor = FloorScaleMonitor()
        self._origin = self._make_origin()
        self._pose_outputs = PoseOutputs()
        self._twist: np.ndarray | None = None
        self._break_count = 0.0  # of the earlier odometers
        self._current_break_count = 0.0
        self._dead_reckoned_stamp = 0

    def _make_origin(self) -> PoseOrigin:
        file_key = self.node_name if self.live else None
        return PoseOrigin(self.transforms, self.config.odom_frame, self.config.base_frame, file_key)

    def get_input_ports(self) -> dict[str, InputPort]:
        return INPUTS[self.config.mode]

    def get_warm_up_tasks(self) -> list[Callable[[], None]]:
        return [estimator.warm_up, smoother.warm_up, FRONT_END_WARM_UPS[self.config.mode]]

    def reset(self) -> None:
        """Start again from the origin, or from the other odometry that defines the odom frame."""
        self._origin.delete_file()
        self._clear_state()

    def close(self) -> None:
        self._origin.delete_file()

    def configure(self, config: VisualOdometryConfig) -> None:
        previous, checkpoint = self.config, self._origin.checkpoint
        super().configure(config)
        if (config.odom_frame, config.base_frame) != (previous.odom_frame, previous.base_frame):
            self._origin.delete_file()
            self._origin = self._make_origin()
        if config.mode != previous.mode:  # resubscribing takes too long to extrapolate
            self._built_for, checkpoint = None, checkpoint and checkpoint._replace(twist=None)
        self._origin.checkpoint = checkpoint
        if self._odometer is not None:
            self._odometer.config = config
            if config.mask != previous.mask:
                self._odometer.tracker.set_mask(config.mask_image)

    def make_odometer(self, camera: Camera, **keywords: Any) -> VisualOdometer:
        """The factory of the odometer, which a subclass can replace."""
        return VisualOdometer(camera, **keywords)

    def buffer_message(self, port: str, message: Message, now: float) -> None:
        if port in MOTION_INPUTS:
            self._motion.add_message(port, message)
            self._queue_dead_reckoning(port, now)
        elif port == SET_POSE_PORT:
            self._origin.request_pose(message)
        elif port == "/tf":
            super().buffer_message(port, self._edge.remove_echoes(message), now)
        else:
            super().buffer_message(port, message, now)
            if port == self.sync.primary_port:
                self._motion.record_image(get_stamp(message), now)

    def _queue_dead_reckoning(self, port: str, now: float) -> None:
        """While images have stopped, queue a frame without messages for each of their periods."""
        if self._motion.is_overdue(now) and self._mounting is not None:
            stamp = self._motion.take_tick(port, now, self.sync.period.seconds)
            if stamp is not None:
                self.sync.frames.append(MessageSet(stamp, self._mounting.frame_id, {}, now, 0))

    def is_ready(self, frame: MessageSet, now: float) -> bool:
        if not frame.messages:
            return True
        may_wait = now - frame.arrival < self.config.tf_wait_ms / 1e3
        # The first frame waits for the other publishers of the odom frame.
        is_first = not self.counts["frames"] and frame is self.sync.frames[0]
        should_wait = may_wait and (
            is_first or self._motion.wheels.is_expecting_message(frame.stamp)
        )
        return super().is_ready(frame, now) and not should_wait

    def process_frame(
        self, frame: MessageSet, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        if not frame.messages:
            self._dead_reckoned_stamp = frame.stamp
            return self.skip_frame(frame, "no images", codes.IMAGES_STOPPED.make_finding())
        if frame.order is StampOrder.IN_ORDER and 0 < frame.stamp <= self._dead_reckoned_stamp:
            frame.order = StampOrder.LATE
        elif frame.order is not StampOrder.LATE:
            self._dead_reckoned_stamp = 0
        return super().process_frame(frame, mounting, deadline)

    def skip_frame(self, frame: MessageSet, state: str, finding: Finding) -> FrameResult:
        """Dead-reckon the frame, if the IMU or the wheels can."""
        if self._odometer is None or self._mounting is None:
            return super().skip_frame(frame, state, finding)
        findings = [finding]
        mounting = self._mounting._replace(stamp=frame.stamp)
        result = self._estimate_pose(self._odometer.propagate, self._odometer, mounting, findings)
        if result.pose is None:
            return FrameResult(Health(state, [finding, *result.findings]))
        return self._make_frame_result(frame.stamp, result, findings)

    def track(
        self, frame: MessageSet, cameras: Cameras, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        camera_mounting, finding = resolve_camera_mounting(frame, mounting, self.config)
        findings, camera = [finding] if finding else [], cameras.left.camera
        if features := frame.messages.get("features"):
            if camera.size and (finding := check_intrinsics(camera, camera.size)):
                return self.skip_frame(frame, "not calibrated", finding)
            keywords: dict[str, Any] = {"features": read_features(features)}
        else:
            keywords = self.decode_images(frame, cameras)
        if cloud := frame.messages.get("points"):
            keywords["points"] = self._transform_cloud(cloud, cameras, camera_mounting, findings)
        odometer = self._prepare_odometer(cameras, camera_mounting, findings)
        method: Callable[..., Odometry] = odometer.track_features if features else odometer.track
        keywords["deadline_ms"] = compute_remaining_ms(deadline)
        result = self._estimate_pose(method, odometer, camera_mounting, findings, **keywords)
        is_scale_suspect = get_max_level(self.calibration_findings) > Level.OK
        findings += self.calibration_findings
        if not features and (tracked := odometer.tracked) is not None:
            if finding := self.check_tracking(frame, odometer.rig, tracked):
                findings.append(finding)
                is_scale_suspect |= not tracked.is_depth_verified
        elif isinstance(keywords["features"], Tracks):
            self.add_rectification_evidence(keywords["features"])
        if finding := self._floor_monitor.check_landmarks(result, camera_mounting):
            findings.append(finding)
            is_scale_suspect = True
        if is_scale_suspect:  # a filter would fuse the twist
            result.twist = result.twist_covariance = None
        frame_result = self._make_frame_result(frame.stamp, result, findings)
        header = builders.make_header(frame.stamp, frame.frame_id)
        frame_result.outputs["~/debug_image"] = lambda: make_debug_image(
            header, keywords.get("image"), camera, result
        )
        return frame_result

    def _prepare_odometer(
        self, cameras: Cameras, mounting: CameraMounting, findings: list[Finding]
    ) -> VisualOdometer:
        """The current odometer, or for a new calibration or mode one that continues its pose."""
        config, odometer, self._mounting = self.config, self._odometer, mounting
        base_from_camera = mounting.base_from_optical @ cameras.left.image_from_optical.T
        if odometer is not None and cameras is self._built_for:
            if np.abs(odometer.base_from_camera - base_from_camera).max() > _MOUNTING_TOLERANCE:
                odometer.base_from_camera = base_from_camera
            return odometer
        odometer = self.make_odometer(
            cameras.left.camera,
            mode=config.mode,
            base_from_camera=base_from_camera,
            mask=config.mask_image,
            config=config,
            **cameras.stereo,
        )
        cause = "the calibration changed" if self._built_for else "a parameter changed"
        prior = self._motion.wheels.compute_base_pose(mounting.stamp, config.base_frame)
        wheel_pose = prior.reported if prior else None
        if resumed := self._origin.resume_pose(mounting.stamp, wheel_pose, cause):
            odometer.set_pose(*resumed[0])
            findings.append(resumed[1])
            self._break_count += self._current_break_count + 1
        self._odometer, self._built_for = odometer, cameras
        return odometer

    def _estimate_pose(
        self,
        method: Callable[..., Odometry],
        odometer: VisualOdometer,
        mounting: CameraMounting,
        findings: list[Finding],
        **keywords: Any,
    ) -> Odometry:
        """Call `method` of `odometer` with the motion inputs, and apply changes of the origin."""
        config, wheels, stamp = self.config, self._motion.wheels, mounting.stamp
        if request := self._origin.take_request():
            odometer.set_pose(*request)
            self._pose_outputs = PoseOutputs()
        imu_finding = self._motion.feed_imu(odometer, mounting, config.imu_mounting)
        findings += filter(None, (imu_finding, wheels.check_coverage(stamp)))
        prior = wheels.compute_base_pose(stamp, config.base_frame)
        wheel_pose = prior.reported if prior else None
        result = method(
            stamp / NANOSECONDS_PER_SECOND,
            prior=prior.continuous if prior else None,
            prior_covariance=wheels.compute_covariance() if prior else None,
            **keywords,
        )
        if result.pose is not None and result.scaled:
            pose = self._origin.find_external_pose(stamp, wheels.frame_id, wheel_pose)
            if pose is not None:
                self._move_result(odometer, result, PoseAssignment(pose, result.pose_covariance))
        self._origin.record_result(stamp, result, wheel_pose)
        self._twist = result.twist if result.scaled else None
        self._current_break_count = result.values.get("breaks", 0)
        return result

    def _move_result(
        self, odometer: VisualOdometer, result: Odometry, assignment: PoseAssignment
    ) -> None:
        assert result.pose is not None
        odometer.set_pose(*assignment)
        correction = odometer.pose @ invert_pose(result.pose)
        result.pose = odometer.pose
        result.points = result.points @ correction[:3, :3].T + correction[:3, 3]
        self._pose_outputs = PoseOutputs()

    def _transform_cloud(
        self, cloud: Message, cameras: Cameras, mounting: CameraMounting, findings: list[Finding]
    ) -> np.ndarray:
        config, lidar_frame = self.config, get_frame_id(cloud)
        pose = mounting.lookup_sensor_pose(self.transforms, lidar_frame, config.lidar_mounting)
        if pose is None:
            names = {"frame": mounting.frame_id, "lidar_frame": lidar_frame}
            findings.append(camera_codes.MISSING_LIDAR_TF.make_finding(**names))
        image_from_base = cameras.left.image_from_optical @ invert_pose(mounting.base_from_optical)
        return transform_cloud(
            cloud,
            mounting.stamp,
            image_from_base,
            np.eye(4) if pose is None else pose,
            self._twist,
            self._deskewer if config.deskew else None,
        )

    def _make_frame_result(
        self, stamp: int, result: Odometry, findings: list[Finding]
    ) -> FrameResult:
        config, pose = self.config, result.pose
        frames = config.odom_frame, config.base_frame
        outputs = self._pose_outputs.make_outputs(result, stamp, *frames)
        if config.publish_tf and (conflict := self._edge.check_conflict(*frames)):
            findings.append(conflict)
        elif config.publish_tf and pose is not None and result.scaled:
            outputs["/tf"] = lambda: self._edge.make_message(stamp, *frames, pose)
        breaks = self._break_count + self._current_break_count
        health = Health(
            state=str(result.state),
            findings=result.findings + findings,
            inlier_fraction=result.inlier_fraction,
            inliers=result.inliers,
            trials=result.trials,
            trials_needed=result.trials_needed,
            stop=str(result.stop),
            trial_cap=config.max_trials,
            cap_fraction=compute_min_inlier_fraction(
                config.max_trials, _PNP_SAMPLE_SIZE, config.confidence
            ),
            values={"imu_used": 0.0, "wheels_used": 0.0, **result.values, "breaks": int(breaks)},
        )
        return FrameResult(health, outputs, result)
