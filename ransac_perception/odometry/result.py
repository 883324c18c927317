"""The result of odometry for one frame."""

import dataclasses
import enum

import numpy as np

from ransac_perception.diagnostics.findings import Finding, Level


class State(str, enum.Enum):
    """What the pose of a frame is based on."""

    STARTING = "starting"
    TRACKING = "tracking"
    STILL = "still"
    ROTATING_ONLY = "rotating only"
    WEAK_GEOMETRY = "weak geometry"
    DEAD_RECKONING = "dead reckoning"
    LOST = "lost"

    def __str__(self) -> str:
        return self.value


@dataclasses.dataclass
class Odometry:
    """One frame's pose and health. Six-vectors are ordered as in ROS: x, y, z, then rotations."""

    stamp: float
    state: State
    pose: np.ndarray | None = None  # 4x4 odom_from_base
    scaled: bool = False  # if not, lengths are in the odometer's own units, with no lever arm
    pose_covariance: np.ndarray | None = None  # 6x6, about the odom frame's axes
    twist: np.ndarray | None = None  # in the base frame; None if unknown or across a gap
    twist_covariance: np.ndarray | None = None
    findings: list[Finding] = dataclasses.field(default_factory=list)
    inlier_fraction: float = 0.0
    inliers: int = 0
    trials: int = 0
    trials_needed: int = 0
    stop: str = "confident"
    # The inlier landmarks, (M, 3) in the odom frame.
    points: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 3)))
    # The features that were tested against the pose, (K, 2), and which are inliers.
    pixels: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 2)))
    inlier_mask: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, bool))
    values: dict[str, float] = dataclasses.field(default_factory=dict)  # spread, breaks, ...

    @property
    def ok(self) -> bool:
        """Whether there is a pose and no reason to distrust it."""
        return self.pose is not None and all(f.level == Level.OK for f in self.findings)
