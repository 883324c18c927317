"""Load or compile the estimators ahead of their first use."""

import numpy as np

from ransac_perception.models.absolute_pose import estimate_absolute_pose
from ransac_perception.models.circle import estimate_circle
from ransac_perception.models.fundamental import estimate_fundamental
from ransac_perception.models.homography import estimate_homography
from ransac_perception.models.line import estimate_line
from ransac_perception.models.plane import estimate_plane
from ransac_perception.models.relative_pose import estimate_relative_pose
from ransac_perception.models.rigid import estimate_rigid


def warm_up() -> None:
    """Load the eight basic models. Any estimator is loaded by a call with empty arrays."""
    estimate_line([])
    estimate_circle([])
    estimate_plane([])
    estimate_rigid([], [])
    estimate_homography([], [])
    estimate_fundamental([], [])
    estimate_relative_pose([], [], np.eye(3))
    estimate_absolute_pose([], [], np.eye(3))
