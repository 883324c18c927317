"""What `VisualSlam` reports."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ransac_perception.odometry.result import Odometry


class Loop(NamedTuple):
    """A verified revisit. `first_stamp` is the keyframe's, which may be from a saved map."""

    first_stamp: float
    second_stamp: float
    first_from_second: np.ndarray  # 4x4, between the base frames at the two stamps
    inlier_fraction: float
    inliers: int


class LoopCandidate(NamedTuple):
    """A keyframe that a frame was compared with."""

    first_stamp: float
    second_stamp: float
    inlier_fraction: float  # of the descriptor matches, in PnP RANSAC
    inliers: int
    rejection: str  # empty if it was accepted


@dataclasses.dataclass
class SlamResult(Odometry):
    """The odometry's result, whose `pose` never jumps, and the pose in the map, which can."""

    map_pose: np.ndarray | None = None  # 4x4 map_from_base; None while not localised
    loop_candidates: list[LoopCandidate] = dataclasses.field(default_factory=list)
