"""The result of segmenting one scan."""

import dataclasses
import math

import numpy as np

from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.ground.gravity_alignment import LevelFrame
from ransac_perception.ground.labeling import Label
from ransac_perception.ground.plane_fitting import Plane


@dataclasses.dataclass
class Segmentation:
    """Positions are in the frame of the input. Values are NaN or None if no ground was found."""

    labels: np.ndarray  # uint8, a `Label` for each point
    height: np.ndarray  # float32 metres above the local ground; NaN also for missing returns
    trials: int
    trials_needed: int
    stop: str  # "confident", "trial_cap" or "deadline"
    findings: list[Finding]
    _frame: LevelFrame
    _floor: Plane = (math.nan, math.nan, math.nan)  # in the level frame, as are the marks
    _marks: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 3)))
    noise: float = math.nan  # of the near ground's heights, as a standard deviation in metres
    noise_growth: float = math.nan  # the same for each metre of range, as in a depth camera
    inliers: int = 0
    # Of the points near the ground's level with nothing on them, the fraction that is ground.
    inlier_fraction: float = 0.0
    coverage: float = 0.0  # of the area observed in the near field, the fraction that is ground

    @property
    def ground(self) -> np.ndarray:
        return self.labels == Label.GROUND.value

    @property
    def obstacles(self) -> np.ndarray:
        """The points that the robot must avoid, drops included."""
        return self.labels >= Label.OBSTACLE.value

    @property
    def drops(self) -> np.ndarray:
        return self.labels == Label.DROP.value

    @property
    def drop_marks(self) -> np.ndarray:
        """For each drop, a position on the upper edge above it."""
        return self._frame.transform_to_cloud(self._marks)

    @property
    def plane(self) -> np.ndarray | None:
        """The 4x4 pose of the ground under the robot. Its z axis is the normal."""
        return self._frame.compute_ground_pose(self._floor) if self.found_ground else None

    @property
    def sensor_height(self) -> float:
        a, b, c = self._floor
        return -c / math.hypot(1, a, b)

    @property
    def tilt_deg(self) -> float:
        """The angle between up and the normal of the ground under the robot."""
        return math.degrees(math.atan(math.hypot(*self._floor[:2])))

    @property
    def found_ground(self) -> bool:
        return not math.isnan(self._floor[2])

    @property
    def ok(self) -> bool:
        return all(finding.level == Level.OK for finding in self.findings)
