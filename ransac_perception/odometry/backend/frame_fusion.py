"""Turn each frame's visual result into a node of the smoother, and that node into a result."""

import math

import numpy as np

from ransac_perception.diagnostics.codes import odometry as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.geometry.se3 import (
    compose_poses,
    compute_relative_pose,
    compute_translation_norm,
    invert_pose,
)
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.diagnostics import PoseValidator, make_failure_finding
from ransac_perception.odometry.backend.initialization import EstimationMethod
from ransac_perception.odometry.backend.metric_scale import ScaleEstimator
from ransac_perception.odometry.backend.motion_prediction import MotionSample, unproject_points
from ransac_perception.odometry.backend.motion_segmentation import PoseCorrection
from ransac_perception.odometry.backend.pose_output import PoseOutput
from ransac_perception.odometry.backend.pose_tracker import PoseEstimate
from ransac_perception.odometry.backend.sensor_fusion import (
    FusionOutcome,
    SensorFusion,
)
from ransac_perception.odometry.backend.smoother import (
    HELD_SIGMA,
    UNKNOWN_SPEED_SIGMA_M_S,
    get_sigma,
    reset_marginal,
)
from ransac_perception.odometry.backend.smoother_state import Node
from ransac_perception.odometry.backend.state_propagation import (
    TRANSLATION_FACTORS,
    FrameState,
    StatePropagator,
)
from ransac_perception.odometry.backend.timestamps import FrameTime
from ransac_perception.odometry.backend.visual_estimator import (
    VisualEstimator,
    VisualResult,
)
from ransac_perception.odometry.backend.visual_measurement import compute_turnover, make_measurement
from ransac_perception.odometry.backend.wheel_fusion import WheelReading
from ransac_perception.odometry.observations import Pinhole
from ransac_perception.odometry.result import Odometry, State

_UNMEASURED_RATE_SIGMAS = np.repeat([10.0, 0.5], 3)  # m/s and rad/s, across a loss of tracking
_MAX_DEAD_RECKONING_SIGMA_M_S = 3.0  # of the velocity; beyond it the IMU alone gives no pose
_MAX_OBSERVED_SIGMA_M_S = 0.3  # beyond it, translation counts as unobserved
_TIME_TOLERANCE_S = 1e-6


class FrameFusion:
    def __init__(
        self,
        propagator: StatePropagator,
        visual: VisualEstimator,
        pinhole: Pinhole,
        expects_depth: bool,
    ) -> None:
        self._propagator, self._expects_depth = propagator, expects_depth
        self._sensors, self._scale = SensorFusion(propagator), ScaleEstimator(propagator)
        self.set_visual_estimator(visual, pinhole)
        self.output = PoseOutput(propagator)
        self._visual_frame: FrameState | None = None  # the last one that had a visual pose
        self._break_count = 0
        self._has_initial_depth = False

    def set_visual_estimator(self, visual: VisualEstimator, pinhole: Pinhole) -> None:
        self._visual, self._validator = visual, PoseValidator(pinhole, visual.pose_tracker)

    def set_pose(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        self.output.set_pose(pose, covariance)
        self._scale.origin = pose

    def predict_frame(self, frame_time: FrameTime, wheels: WheelReading | None) -> FrameState:
        propagator, tracker = self._propagator, self._visual.pose_tracker
        is_metric = wheels is not None or self._has_initial_depth
        if is_metric and not propagator.is_scaled and not self._scale.has_unscaled_motion:
            self._scale.convert_to_metres(1.0)
        propagator.is_wheel_scale_observable = tracker.has_metric_map or propagator.imu.is_validated
        is_timed = frame_time.interval is not None
        return propagator.predict_frame(frame_time.time, frame_time.stamp, wheels, is_timed)

    def process_frame(
        self,
        result: Odometry,
        visual: VisualResult | None,
        frame_time: FrameTime,
        frame: FrameState,
        sample: MotionSample,
    ) -> None:
        """Complete `result`. `frame` and `sample` are the frame's prediction."""
        was_level = self._propagator.imu.is_started
        if visual is not None and visual.estimate is not None:
            self._process_estimate(result, visual, visual.estimate, frame_time, frame, sample)
        elif visual is not None and visual.is_first:
            self._process_first_frame(result, visual, frame_time, frame)
        else:
            self._process_failure(result, visual, frame_time, frame)
        if visual is not None and visual.break_cause is not None:
            result.findings.append(codes.BREAK.make_finding(cause=visual.break_cause.value))
            self._break_count += 1
        if result.pose is not None and not result.scaled:
            result.findings.append(codes.UNSCALED.make_finding())
        if was_level and not self._propagator.imu.is_started:
            self.output.revert_levelling(result)
        result.values["breaks"] = self._break_count

    def _process_first_frame(
        self, result: Odometry, visual: VisualResult, frame_time: FrameTime, frame: FrameState
    ) -> None:
        """The first frame with features, or the first after time jumped back."""
        propagator = self._propagator
        if visual.frame.depth_count >= propagator.config.min_inliers:
            self._has_initial_depth = True
            frame = self.predict_frame(frame_time, frame.wheels)
        if self._is_dead_reckoning(propagator.smoother.newest):
            self._sensors.fuse_prediction(frame)
        else:
            propagator.hold_pose(frame, HELD_SIGMA)
        self._visual_frame = propagator.last
        self.output.publish_pose(result, frame_time, is_continuous=False)
        result.scaled, result.inlier_fraction = self._promises_metres(), math.nan
        result.pixels, result.inlier_mask = (
            visual.frame.pixels,
            np.zeros(len(visual.frame.ids), bool),
        )
        if visual.break_cause is None:
            result.findings.append(codes.STARTING.make_finding())

    def _process_failure(
        self,
        result: Odometry,
        visual: VisualResult | None,
        frame_time: FrameTime,
        frame: FrameState,
    ) -> None:
        propagator, node = self._propagator, self._propagator.smoother.newest
        is_stale = visual is not None and visual.is_stale
        if visual is not None:
            result.pixels, result.inlier_mask = (
                visual.frame.pixels,
                np.zeros(len(visual.frame.ids), bool),
            )
            if is_stale:
                result.findings.append(codes.STALE_FEATURES.make_finding())
            elif visual.is_dynamic is not None and visual.is_dynamic.mean() > 0.5:
                result.findings.append(codes.FOLLOWS_MOVER.make_finding())
        if self._is_dead_reckoning(node):
            self._sensors.fuse_prediction(frame)
            self.output.publish_pose(result, frame_time)
            self.output.publish_twist(
                result, frame_time, self._visual.pose_tracker.noise_model.is_correlated
            )
            last_time = 0.0 if self._visual_frame is None else self._visual_frame.time
            result.state, result.inlier_fraction = (
                State.DEAD_RECKONING,
                math.nan if is_stale else 0.0,
            )
            result.findings.append(
                codes.DEAD_RECKONING.make_finding(
                    seconds=frame.time - last_time, sensors=_format_sensors(node)
                )
            )
            return
        if frame.wheels is not None and propagator.last.wheels is None:
            propagator.hold_pose(frame, self._get_unmeasured_sigmas(frame))  # to start from them
        result.state = State.STARTING if self._visual_frame is None else State.LOST
        if visual is not None and not is_stale:
            result.findings.append(make_failure_finding(visual))

    def _process_estimate(
        self,
        result: Odometry,
        visual: VisualResult,
        estimate: PoseEstimate,
        frame_time: FrameTime,
        frame: FrameState,
        sample: MotionSample,
    ) -> None:
        propagator, tracker, previous = self._propagator, self._visual.pose_tracker, visual.previous
        assert previous is not None
        motion = compute_relative_pose(previous.pose, estimate.pose)
        distance, is_rotation = (
            compute_translation_norm(motion),
            estimate.method is EstimationMethod.ROTATION,
        )
        weakness = self._validator.evaluate_pose(result, visual, estimate, distance)
        is_metric = tracker.has_metric_map and not is_rotation
        if is_metric and not propagator.is_scaled:
            self._scale.convert_to_metres(1.0)
            frame = self.predict_frame(frame_time, frame.wheels)
        is_consecutive = (
            frame.time - visual.start_time < (frame_time.interval or 0.0) + _TIME_TOLERANCE_S
        )
        aligned = self._align_frame(visual, frame_time, frame)
        node, outcome = propagator.smoother.newest, None
        turnover = compute_turnover(visual, estimate)
        if not is_rotation:
            self._scale.add_factors(estimate, sample, is_metric, turnover, visual.budget)
        if aligned is None:
            self._bridge_gap(frame)
        else:
            has_imu = propagator.imu.is_started
            measurement = make_measurement(
                visual, estimate, tracker, frame_time, has_imu, bool(weakness)
            )
            outcome = self._sensors.fuse_measurement(aligned, measurement)
        self._visual_frame = propagator.last
        has_sensor_translation = bool(node["factors"] & TRANSLATION_FACTORS)
        was_scaled = propagator.is_scaled
        if not was_scaled:
            self._scale.acquire_scale(estimate, previous.sample, sample)
        if visual.correction is not None and outcome is not FusionOutcome.VISION_REJECTED:
            self._apply_correction(visual.correction)
        if propagator.is_scaled:
            tracker.metres_per_unit = math.exp(node["state"][layout.LOG_SCALE])
        elif self._promises_metres() and self._scale.has_unscaled_motion:
            result.findings.append(codes.NO_SCALE.make_finding())
            return
        is_held = outcome is FusionOutcome.STATIONARY
        is_continuous = was_scaled and has_sensor_translation and visual.correction is None
        self.output.publish_pose(result, frame_time, is_continuous, is_held)
        result.scaled = self._promises_metres()
        world_from_camera = compose_poses(self.output.pose, propagator.mounting)
        result.points = unproject_points(
            estimate.points, world_from_camera, tracker.metres_per_unit or 1.0
        )
        is_measured = outcome is not None and estimate.motion is not None and is_consecutive
        if frame_time.interval is None:
            if visual.break_cause is None:
                result.findings.append(codes.BAD_STAMP.make_finding())
        elif (
            was_scaled == propagator.is_scaled
            and visual.correction is None
            and (
                has_sensor_translation
                or (
                    is_measured
                    and not visual.break_cause
                    and frame_time.interval <= self._visual.clock.timeout
                )
            )
        ):
            self.output.publish_twist(
                result,
                frame_time,
                tracker.noise_model.is_correlated,
                None if is_held else estimate,
                motion,
            )
            if is_held:
                result.twist = np.zeros(6)
        self._report_state(result, estimate, outcome, weakness)

    def _align_frame(
        self, visual: VisualResult, frame_time: FrameTime, frame: FrameState
    ) -> FrameState | None:
        """Make the newest node span the visual motion's interval. None if that is impossible."""
        propagator, start_time, anchor = self._propagator, visual.start_time, self._visual_frame
        gap = start_time - propagator.last.time
        if abs(gap) < _TIME_TOLERANCE_S:
            is_bridged = propagator.smoother.newest["factors"] & TRANSLATION_FACTORS
            is_recent = (
                anchor is not None and frame.time - anchor.time <= self._visual.clock.timeout
            )
            return frame if not visual.break_cause or is_bridged or is_recent else None
        if anchor is not None and abs(anchor.time - start_time) < _TIME_TOLERANCE_S:
            if not propagator.can_rewind(anchor):
                return None
            propagator.last = anchor  # the visual motion replaces the dead-reckoned nodes
        elif abs(gap) < 0.3 * self._visual.clock.period and propagator.last.time < frame.time:
            return frame
        elif gap < 0.0 or frame.time - propagator.last.time > self._visual.clock.timeout:
            return None
        else:
            stamp = frame.stamp - (frame.time - start_time)
            self._sensors.fuse_prediction(propagator.predict_frame(start_time, stamp, None))
        return self.predict_frame(frame_time, frame.wheels)

    def _bridge_gap(self, frame: FrameState) -> None:
        """Solve a node whose motion the camera did not measure."""
        if self._is_dead_reckoning(self._propagator.smoother.newest):
            self._sensors.fuse_prediction(frame)
        else:
            self._propagator.hold_pose(frame, self._get_unmeasured_sigmas(frame))

    def _get_unmeasured_sigmas(self, frame: FrameState) -> np.ndarray:
        elapsed = (
            frame.time - self._propagator.last.time if self._propagator.last.node_index else 0.0
        )
        return _UNMEASURED_RATE_SIGMAS * min(elapsed, 60.0) + HELD_SIGMA

    def _is_dead_reckoning(self, node: Node) -> bool:
        """Whether the IMU or the wheels determine the motion of the predicted `node`."""
        max_sigma = _MAX_DEAD_RECKONING_SIGMA_M_S * node["interval"]
        is_predicted = node["factors"] & TRANSLATION_FACTORS
        return bool(is_predicted and get_sigma(node, layout.TRANSLATION, 3) < max_sigma)

    def _promises_metres(self) -> bool:
        propagator = self._propagator
        return propagator.is_scaled or self._expects_depth or propagator.config.camera_height > 0.0

    def _apply_correction(self, correction: PoseCorrection) -> None:
        """Remove the bias that a dynamic object has caused in the pose and the other states."""
        propagator, mounting = self._propagator, self._propagator.mounting
        start = self.output.rewind_history(correction.reference_time)
        if start is None:
            return
        node = propagator.fix_node()
        pose = start @ mounting @ invert_pose(correction.motion) @ invert_pose(mounting)
        error = np.r_[pose[:3, 3] - node["pose"][:3, 3], np.zeros(3)]
        propagator.smoother.set_pose(pose, node["pose_covariance"] + 0.25 * np.outer(error, error))
        reset_marginal(node, layout.VELOCITY, np.zeros(3), UNKNOWN_SPEED_SIGMA_M_S)
        propagator.last = propagator.last._replace(has_velocity=False)
        if propagator.wheels.has_started:
            propagator.wheels.start_fusion(node)

    def _report_state(
        self,
        result: Odometry,
        estimate: PoseEstimate,
        outcome: FusionOutcome | None,
        weakness: Finding | None,
    ) -> None:
        propagator, findings = self._propagator, result.findings
        node = propagator.smoother.newest
        result.state = State.STILL if estimate.is_stationary else State.TRACKING
        is_aided = bool(node["factors"] & TRANSLATION_FACTORS) and (
            get_sigma(node, layout.TRANSLATION, 3) < _MAX_OBSERVED_SIGMA_M_S * node["interval"]
        )
        if (
            is_aided
            and estimate.is_stationary
            and not node["factors"] & layout.ZERO_VELOCITY_FACTOR
        ):
            result.state = State.TRACKING
        if outcome is FusionOutcome.VISION_REJECTED:
            result.state = State.DEAD_RECKONING
            findings.append(
                codes.VISUAL_MOTION_REJECTED.make_finding(sensors=_format_sensors(node))
            )
            return
        if outcome is FusionOutcome.VELOCITY_JUMP:
            findings.append(codes.VELOCITY_JUMP.make_finding())
        if self._visual.segmenter.is_ambiguous:
            findings.append(codes.FOLLOWS_MOVER.make_finding())
            result.twist = result.twist_covariance = None  # or a filter would fuse it
        if estimate.method is EstimationMethod.ROTATION:
            if not is_aided:
                result.state = State.STILL if estimate.is_stationary else State.ROTATING_ONLY
                findings.append(codes.NO_PARALLAX.make_finding())
            return
        if weakness and not is_aided:
            result.state = State.WEAK_GEOMETRY
            findings.append(weakness)
        if not propagator.is_scaled:
            if estimate.map_origin is not None and self._validator.map_count > 1:
                findings.append(codes.SCALE_RESTARTED.make_finding())
        elif not is_aided and (sigma := self._scale.get_unconfirmed_sigma(node)) is not None:
            findings.append(codes.SCALE_UNCONFIRMED.make_finding(sigma=sigma))


def _format_sensors(node: Node) -> str:
    names = {"the IMU": layout.IMU_FACTORS, "prior/odom": layout.WHEEL_FACTOR}
    return " and ".join(name for name, factors in names.items() if node["factors"] & factors)
