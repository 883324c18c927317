"""The timestamp policy of every input stream: its period, late samples and jumps back in time."""

import enum
import math
import statistics
from collections import deque

_PERIOD_SAMPLE_COUNT = 15
_JUMP_PERIODS = 2.5  # reordering in transport displaces a message by one or two periods
_MIN_JUMP_S = 0.25  # batches of a high-rate stream are displaced by many periods
_MAX_JUMP_S = 1.0


class PeriodEstimator:
    """The median interval between events, which is robust to bursts and dropouts."""

    def __init__(self) -> None:
        self._previous = math.nan
        self._intervals: deque[float] = deque(maxlen=_PERIOD_SAMPLE_COUNT)

    @property
    def seconds(self) -> float:
        """Infinite until there have been two events."""
        return statistics.median(self._intervals) if self._intervals else math.inf

    def add_event(self, seconds: float) -> None:
        if seconds > self._previous:
            self._intervals.append(seconds - self._previous)
        self._previous = seconds


class StampOrder(enum.Enum):
    IN_ORDER = enum.auto()  # not older than any earlier stamp, or zero (unstamped)
    LATE = enum.auto()  # older than an earlier stamp, which remains valid
    JUMPED_BACK = enum.auto()  # the clock restarted, as when a bag loops: earlier stamps are void


class StampClassifier:
    """An old stamp is late, but the second of two consecutive far older stamps is a clock jump."""

    def __init__(self) -> None:
        self.period = PeriodEstimator()
        self._newest_stamp = 0
        self._was_far_behind = False

    def classify_stamp(self, stamp: int) -> StampOrder:
        """Register the stream's next `stamp`, in nanoseconds."""
        self.period.add_event(1e-9 * stamp)
        if stamp >= self._newest_stamp:
            self._newest_stamp, self._was_far_behind = stamp, False
            return StampOrder.IN_ORDER
        if stamp == 0:
            return StampOrder.IN_ORDER
        jump_s = min(max(_JUMP_PERIODS * self.period.seconds, _MIN_JUMP_S), _MAX_JUMP_S)
        is_far_behind = 1e-9 * (self._newest_stamp - stamp) > jump_s
        if is_far_behind and self._was_far_behind:
            self._newest_stamp, self._was_far_behind = stamp, False
            return StampOrder.JUMPED_BACK
        self._was_far_behind = is_far_behind
        return StampOrder.LATE
