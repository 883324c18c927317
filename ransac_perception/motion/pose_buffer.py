"""A bounded, time-ordered buffer of poses, with interpolation."""

import bisect

import numpy as np

from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.motion.timestamp_policy import StampClassifier, StampOrder

_CAPACITY = 1000  # a frame may wait for one second, while poses arrive at up to 1 kHz


class PoseBuffer:
    """The recent poses of one frame, as (x, y, z, qx, qy, qz, qw) by stamp in nanoseconds."""

    def __init__(self) -> None:
        self.stamps: list[int] = []  # ascending
        self._poses: list[np.ndarray] = []
        self._classifier = StampClassifier()
        self._previous_sample = 0, np.empty(0)

    def __len__(self) -> int:
        return len(self.stamps)

    def add(self, stamp: int, values: np.ndarray) -> None:
        """Insert a pose. A late one keeps newer poses; a jump back in time discards them."""
        if self._classifier.classify_stamp(stamp) is StampOrder.JUMPED_BACK:
            # The previous sample was the first one after the jump.
            self.stamps, self._poses = [self._previous_sample[0]], [self._previous_sample[1]]
        self._previous_sample = stamp, values
        index = bisect.bisect_left(self.stamps, stamp)
        if index < len(self.stamps) and self.stamps[index] == stamp:
            self._poses[index] = values
            return
        self.stamps.insert(index, stamp)
        self._poses.insert(index, values)
        if len(self.stamps) > _CAPACITY:
            del self.stamps[0], self._poses[0]

    def compute_lag(self, stamp: int) -> int:
        """The distance of `stamp` from the buffered interval, in nanoseconds."""
        return max(stamp - self.stamps[-1], self.stamps[0] - stamp, 0)

    def compute_gap(self, stamp: int) -> int:
        """The interval between the poses on either side of `stamp`; 0 if it is not between two."""
        index = bisect.bisect_left(self.stamps, stamp)
        is_between = 0 < index < len(self.stamps) and self.stamps[index] != stamp
        return self.stamps[index] - self.stamps[index - 1] if is_between else 0

    def is_constant(self) -> bool:
        """Whether the pose never changes, as for a fixed mounting that is sent on `/tf`."""
        first, middle, last = self._poses[0], self._poses[len(self) // 2], self._poses[-1]
        return np.array_equal(first, last) and np.array_equal(middle, last)

    def interpolate_pose(self, stamp: int) -> np.ndarray:
        """The 4x4 pose at `stamp`; outside the buffered interval, the nearest one."""
        index = bisect.bisect_right(self.stamps, stamp)
        if index in (0, len(self.stamps)):
            return make_pose_from_vector(self._poses[max(index - 1, 0)])
        earlier, later = self._poses[index - 1 : index + 1]
        if earlier[3:] @ later[3:] < 0:  # q and -q are the same rotation: take the shorter arc
            later = np.concatenate([later[:3], -later[3:]])
        start, end = self.stamps[index - 1 : index + 1]
        return make_pose_from_vector(earlier + (stamp - start) / (end - start) * (later - earlier))
