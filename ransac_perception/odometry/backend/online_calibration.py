"""Estimate the camera's residual calibration errors, which the bundle adjustment solves for.

They are a rolling shutter's readout time for one focal length of rows, and two terms of radial
distortion. A stereo pair adds the focal length's error, and a polynomial offset of the disparity.
A tenth of a pixel of disparity is half a percent of scale in a street, and a rolling shutter
shears a fast rotation by many pixels.
"""

import numpy as np

from ransac_perception.odometry.backend.landmark_store import CALIBRATION_SIZE, MapState
from ransac_perception.odometry.backend.noise_estimation import compute_pose_variance
from ransac_perception.odometry.observations import Pinhole

# Prior standard deviations, for a noise of one pixel.
_READOUT_SIGMA_S = 0.05
_RADIAL_SIGMA = 0.02
_FOCAL_SIGMA_RATIO = 0.01
_DISPARITY_SIGMA_PX = 3.0  # at the left and right edge
_MONOCULAR_PARAMETER_COUNT = 3
# The polynomial has no term in y alone: on a road, that is indistinguishable from the scale.
_DEGREES = np.array([0, 1, 2, 3, 4, 2, 2])
_DECAY = 0.998  # for each keyframe
_INITIAL_KEYFRAMES = 8  # each of these is solved
_INTERVAL_KEYFRAMES = 3
_MIN_CHI_SQUARED = 2.0  # for each parameter, before any correction is applied


class OnlineCalibration:
    """An information filter over the windows' solutions."""

    def __init__(self, map_state: MapState, pinhole: Pinhole) -> None:
        edge = 0.5 * pinhole.width / pinhole.fx
        disparities = _DISPARITY_SIGMA_PX / edge**_DEGREES / (pinhole.fx * pinhole.baseline or 1.0)
        sigmas = np.r_[_READOUT_SIGMA_S, [_RADIAL_SIGMA] * 2, _FOCAL_SIGMA_RATIO, disparities]
        map_state["calibration_information"] = self._prior = np.diag(sigmas**-2.0)
        map_state["calibration_covariance"] = np.diag(sigmas**2.0)
        map_state["baseline"] = pinhole.baseline
        self._keyframe_count, self._is_significant = 0, False
        is_stereo = pinhole.baseline > 0.0
        self.parameter_count = CALIBRATION_SIZE if is_stereo else _MONOCULAR_PARAMETER_COUNT

    def count_keyframe(self) -> bool:
        """Returns whether the calibration is to be solved at this keyframe."""
        self._keyframe_count += 1
        return self._keyframe_count % self._interval == 0

    def fuse_solution(self, map_state: MapState) -> None:
        """Fuse the window's solution into the prior."""
        decay = _DECAY**self._interval
        # Windows overlap, so each is weighted by the fraction of its frames that are new.
        weight = decay * min(self._interval / (map_state["size"] - 1), 1.0)
        added = weight * np.linalg.inv(map_state["calibration_covariance"])
        information, vector = map_state["calibration_information"], map_state["calibration_vector"]
        information[:] = (decay - weight) * information + added + (1 - decay) * self._prior
        vector[:] = (decay - weight) * vector + added @ map_state["calibration"]
        calibration = np.linalg.solve(information, vector)
        # Each change displaces the landmarks that are out of view, so noise must not cause one.
        variance = compute_pose_variance(map_state["sigma"])
        self._is_significant |= (
            calibration @ vector > _MIN_CHI_SQUARED * self.parameter_count * variance
        )
        map_state["calibration"] = calibration * self._is_significant

    @property
    def _interval(self) -> int:
        return 1 if self._keyframe_count <= _INITIAL_KEYFRAMES else _INTERVAL_KEYFRAMES
