"""Detect discontinuities in a stream of poses."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import compose_poses, invert_pose, se3_log
from ransac_perception.jit import kernel

_DEFAULT_PERIOD_S = 0.1  # for poses without stamps
_TRANSLATION_TOLERANCE_M = 0.25
_ROTATION_TOLERANCE_RAD = 0.1
_MAX_ACCELERATION_M_S2 = 10.0
_MAX_ANGULAR_ACCELERATION_RAD_S2 = 20.0
_MAX_SPEED_M_S = 50.0
_MAX_ANGULAR_SPEED_RAD_S = 10.0
_STAMP_JITTER_FRACTION = 0.25


class PoseStep(NamedTuple):
    distance: float
    angle: float
    duration: float
    is_jump: bool


class PoseJumpDetector:
    """A step is a jump if neither standing still nor the previous velocity explains it."""

    def __init__(self) -> None:
        self._pose: np.ndarray | None = None
        self._stamp: float | None = None
        self._twist: np.ndarray | None = None

    def add_pose(self, pose: np.ndarray, stamp: float | None) -> PoseStep:
        """The step from the previous pose. A `stamp` that goes back is a jump too."""
        previous_pose, previous_stamp = self._pose, self._stamp
        self._pose, self._stamp = pose, stamp
        step = _compute_twist(pose if previous_pose is None else previous_pose, pose)
        if previous_pose is None:
            return PoseStep(0.0, 0.0, math.inf, False)
        has_stamps = stamp is not None and previous_stamp is not None
        duration = stamp - previous_stamp if has_stamps else _DEFAULT_PERIOD_S  # type: ignore[operator]
        distance, angle = math.hypot(*step[:3]), math.hypot(*step[3:])
        is_jump = duration < 0 or not self._is_plausible(step, duration)
        if duration:
            self._twist = step / duration if duration > 0 else None
        return PoseStep(distance, angle, duration, is_jump)

    def _is_plausible(self, step: np.ndarray, duration: float) -> bool:
        limits = (
            (slice(0, 3), _TRANSLATION_TOLERANCE_M, _MAX_SPEED_M_S, _MAX_ACCELERATION_M_S2),
            (
                slice(3, 6),
                _ROTATION_TOLERANCE_RAD,
                _MAX_ANGULAR_SPEED_RAD_S,
                _MAX_ANGULAR_ACCELERATION_RAD_S2,
            ),
        )
        for axes, tolerance, max_speed, max_acceleration in limits:
            error, limit = math.hypot(*step[axes]), max_speed * duration
            if self._twist is not None:
                expected = self._twist[axes] * duration
                jitter = _STAMP_JITTER_FRACTION * math.hypot(*expected)
                error = min(error, math.hypot(*(step[axes] - expected)) - jitter)
                limit = min(limit, max_acceleration * duration**2)
            if error > tolerance + limit:
                return False
        return True


@kernel
def _compute_twist(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return se3_log(compose_poses(invert_pose(first), second))
