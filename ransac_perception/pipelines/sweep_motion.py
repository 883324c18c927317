"""The base's motion during a sweep, from tf, and the deskewing of one topic's clouds with it."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message, get_stamp
from ransac_perception.messages.cloud_deskewer import CloudDeskewer
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.messages.point_times import TIME_FIELD_NAMES, read_point_times
from ransac_perception.messages.synchronizer import PeriodEstimator
from ransac_perception.messages.tf_buffer import TfBuffer, TfLookup
from ransac_perception.motion.deskew import interpolate_pose

MAX_ODOMETRY_LAG_S = 0.12  # one period of 10 Hz odometry is extrapolated
_SAMPLE_COUNT = 5
_MIN_WINDOW_S = 0.05  # over which the velocity for an extrapolation is measured
_TYPICAL_SWEEP_S = 0.1


class OdometryEdge(NamedTuple):
    transforms: TfBuffer
    odom_frame: str
    base_frame: str

    def lookup_pose(self, stamp: int, offset_s: float) -> TfLookup | None:
        stamp += round(offset_s * NANOSECONDS_PER_SECOND)
        return self.transforms.lookup_transform(self.odom_frame, self.base_frame, stamp)


class CorrectedSweep(NamedTuple):
    points: np.ndarray  # (N, 3), in the cloud's frame at its stamp
    deskew_state: str
    odom_from_base: np.ndarray | None = None  # at the stamp; None if tf lacks it or is stale
    lag_s: float = math.nan  # from the sweep to the nearest odometry; NaN if tf lacks the edge


class SweepCorrector:
    """Use one for each topic."""

    def __init__(self) -> None:
        self._deskewer = CloudDeskewer()
        self._period = PeriodEstimator()
        self._sweep_end_s = _TYPICAL_SWEEP_S  # of the last cloud, from its stamp

    def get_pending_lag(
        self, message: Message, edge: OdometryEdge, deskew: bool, needs_pose: bool
    ) -> float:
        """The seconds of odometry that the cloud needs and tf does not hold yet."""
        deskew = deskew and any(field.name in TIME_FIELD_NAMES for field in message.fields)
        if not (deskew or needs_pose):
            return 0.0
        lookup = edge.lookup_pose(get_stamp(message), self._sweep_end_s if deskew else 0.0)
        return lookup.lag / NANOSECONDS_PER_SECOND if lookup else 0.0

    def correct_sweep(
        self,
        cloud: CloudView,
        base_from_sensor: np.ndarray | None,
        edge: OdometryEdge,
        deskew: bool,
    ) -> CorrectedSweep:
        points, stamp = cloud.get_xyz(), get_stamp(cloud)
        self._period.add_event(stamp / NANOSECONDS_PER_SECOND)
        if base_from_sensor is None or (lookup := edge.lookup_pose(stamp, 0.0)) is None:
            return CorrectedSweep(points, "no pose" if deskew else "off")
        times = read_point_times(cloud, points) if deskew else None
        state = "no point times" if deskew else "off"
        self._sweep_end_s = max(times.last_s, 0.0) if times else 0.0
        if times is None and not lookup.lag:
            return CorrectedSweep(points, state, lookup.pose, 0.0)
        first_s = min(times.first_s, 0.0) if times else 0.0
        offsets, poses, lag_s = _sample_odometry(edge, stamp, first_s, self._sweep_end_s)
        if lag_s > MAX_ODOMETRY_LAG_S:
            return CorrectedSweep(points, "no pose" if times else state, None, lag_s)
        if times is not None:
            points = self._deskewer.correct_points(
                points,
                times,
                offsets,
                poses @ base_from_sensor,
                period_s=self._period.seconds,
                # A node that transforms a cloud to the base frame usually deskews it too.
                assume_deskewed=cloud.header.frame_id.lstrip("/") == edge.base_frame,
            )
            state = "already deskewed" if self._deskewer.is_input_deskewed else "applied"
        pose = interpolate_pose(offsets, poses, 0.0) if lookup.lag else lookup.pose
        return CorrectedSweep(points, state, pose, lag_s)


def _sample_odometry(
    edge: OdometryEdge, stamp: int, first_s: float, last_s: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Offsets from `stamp`, odom_from_base at each, and the distance of the sweep from tf.

    tf clamps a lookup to its history, so the samples are shifted into the history.
    """

    def lookup_window(start_s: float, stop_s: float) -> tuple[np.ndarray, list[TfLookup]]:
        offsets = np.linspace(start_s, stop_s, _SAMPLE_COUNT)
        return offsets, [x for offset in offsets if (x := edge.lookup_pose(stamp, offset))]

    offsets, lookups = lookup_window(first_s, last_s)
    early_s, late_s = (lookups[i].lag / NANOSECONDS_PER_SECOND for i in (0, -1))
    duration_s = max(last_s - first_s, _MIN_WINDOW_S)
    if early_s or late_s:
        # Without a sweep both ends are equal, and only a later lookup tells the direction.
        later = edge.lookup_pose(stamp, last_s + 1e-3)
        is_late = later is not None and later.lag > lookups[-1].lag and late_s >= early_s
        start_s = last_s - late_s - duration_s if is_late else first_s + early_s
        offsets, lookups = lookup_window(start_s, start_s + duration_s)
    return offsets, np.array([lookup.pose for lookup in lookups]), max(early_s, late_s)
