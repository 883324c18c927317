"""Deskew the clouds of one topic, unless the driver has already done so.

A driver that compensates motion keeps the time field, so only the geometry can show it. In a raw
sweep of a spinning lidar each ring has a constant elevation, and the azimuth advances at the spin
rate. If reversing the motion restores either property, the cloud was deskewed.
"""

import math

import numpy as np

from ransac_perception.messages.point_times import PointTimes, sample_returns
from ransac_perception.motion.deskew import deskew_points, interpolate_pose

_SAMPLE_SIZE = 1024
_MIN_SAMPLE_SIZE = 200
_MAX_VOTE_SUM = 3  # so a restarted driver changes the decision within as many checks
_CHECK_INTERVAL = 10  # every one of this many moving clouds is checked, and then one in this many
_MIN_POSE_CHANGE = 0.01  # metres or radians; a smaller motion gives no evidence
_MIN_ENTROPY_DIFFERENCE = 0.15  # in nats; 5 standard errors of the estimate
_ELEVATION_RESOLUTION_RAD = 1e-5
_MIN_AZIMUTH_COHERENCE = 0.95  # below it the azimuth is not linear in time, as for a Livox
_SPIN_RATE_TOLERANCE_HZ = 0.06  # a motor holds its rate to about 3 revolutions a minute


class CloudDeskewer:
    """Use one for each topic: it accumulates the evidence on that topic's driver."""

    def __init__(self) -> None:
        self._vote_sum = 0  # positive if the input is already deskewed
        self._moving_count = 0
        self.is_input_deskewed = False

    def correct_points(
        self,
        points: np.ndarray,
        times: PointTimes,
        pose_offsets_s: np.ndarray,
        poses: np.ndarray,
        target_offset_s: float = 0.0,
        *,
        period_s: float = math.inf,
        assume_deskewed: bool = False,
    ) -> np.ndarray:
        """`points` in the sensor's frame at `target_offset_s`. Offsets count from the stamp.

        `poses` are world_from_sensor, `period_s` is the topic's period, and `assume_deskewed`
        holds while there is no evidence.
        """
        is_moving = np.abs(np.subtract(poses[-1], poses[0])).max() > _MIN_POSE_CHANGE
        self._moving_count += int(is_moving)
        count = self._moving_count
        if is_moving and (count <= _CHECK_INTERVAL or count % _CHECK_INTERVAL == 0):
            vote = _detect_deskewing(points, times, pose_offsets_s, poses, period_s)
            self._vote_sum = min(max(self._vote_sum + vote, -_MAX_VOTE_SUM), _MAX_VOTE_SUM)
        self.is_input_deskewed = self._vote_sum > 0 if self._vote_sum else assume_deskewed
        if self.is_input_deskewed and not target_offset_s:
            return points
        offsets = np.zeros_like(times.offsets_s) if self.is_input_deskewed else times.offsets_s
        return deskew_points(points, offsets, pose_offsets_s, poses, target_offset_s)


def _detect_deskewing(
    points: np.ndarray,
    times: PointTimes,
    pose_offsets_s: np.ndarray,
    poses: np.ndarray,
    period_s: float,
) -> int:
    """1 if the cloud is deskewed, -1 if it is raw, and 0 if the motion does not show which."""
    indices = sample_returns(points, _SAMPLE_SIZE)
    if len(indices) < _MIN_SAMPLE_SIZE:
        return 0
    sample, offsets = points[indices], times.offsets_s[indices]
    stamp_pose = interpolate_pose(np.array(pose_offsets_s, float), np.array(poses, float), 0.0)
    reversed_poses = np.linalg.solve(poses, stamp_pose[None])
    reversed_sample = deskew_points(sample, offsets, pose_offsets_s, reversed_poses, 0.0)
    difference = _compute_elevation_entropy(sample) - _compute_elevation_entropy(reversed_sample)
    if abs(difference) > _MIN_ENTROPY_DIFFERENCE:
        return 1 if difference > 0 else -1
    input_error = _compute_spin_rate_error(sample, offsets, period_s)
    reversed_error = _compute_spin_rate_error(reversed_sample, offsets, period_s)
    if input_error > max(_SPIN_RATE_TOLERANCE_HZ, 4 * reversed_error):
        return 1
    return -1 if reversed_error > max(_SPIN_RATE_TOLERANCE_HZ, 4 * input_error) else 0


def _compute_elevation_entropy(points: np.ndarray) -> float:
    """The spacing estimate of the elevation angles' differential entropy, up to a constant."""
    elevations = np.sort(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))
    return float(np.log(elevations[2:] - elevations[:-2] + _ELEVATION_RESOLUTION_RAD).mean())


def _compute_spin_rate_error(points: np.ndarray, offsets_s: np.ndarray, period_s: float) -> float:
    """The distance in Hz of the azimuth's rate from a nominal rate; NaN if it is not constant."""
    order = np.argsort(offsets_s)
    times = offsets_s[order] - offsets_s.mean()
    azimuths = np.unwrap(np.arctan2(points[:, 1], points[:, 0])[order])
    azimuths -= azimuths.mean()
    rate = float(azimuths @ times) / max(float(times @ times), 1e-12)
    if np.cos(azimuths - rate * times).mean() < _MIN_AZIMUTH_COHERENCE:
        return math.nan
    rate_hz = abs(rate) / math.tau  # lidars are set to an integer number of revolutions a second
    return min(abs(rate_hz - round(rate_hz)), abs(rate_hz - 1 / period_s))
