"""The time that a frame may take, and whether processing keeps up with the input."""

import math
from collections import deque

from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.messages.synchronizer import PeriodEstimator

AUTOMATIC_DEADLINE = -1.0
_PERIOD_FRACTION = 0.8
_MIN_AUTOMATIC_BUDGET_S = 0.01  # below this, skipping frames is better than degrading all of them
_SAFETY_FACTOR = 0.9
_SMOOTHING_WEIGHT = 0.25
_MAX_BACKLOG_S = 0.25  # bounds the latency where stamps advance faster than the wall clock
_ARRIVAL_WINDOW_LENGTH = 64  # several queue depths, since arrival times can come in batches


class TimeBudget:
    def __init__(self, live: bool) -> None:
        self._live = live
        self._stamp_period = PeriodEstimator()
        self._arrivals_s: deque[float] = deque(maxlen=_ARRIVAL_WINDOW_LENGTH)
        self._processing_s = 0.0
        self._transport_s = 0.0
        self.period_s = math.inf

    def add_frame(self, stamp: int, arrival_s: float) -> None:
        """Update `period_s` from the stamps, or from arrival times if stamps do not advance.

        Some middlewares report the time at which a message was taken as its arrival time.
        """
        self._stamp_period.add_event(stamp / NANOSECONDS_PER_SECOND)
        self._arrivals_s.append(arrival_s)
        self.period_s = self._stamp_period.seconds
        if math.isinf(self.period_s) and arrival_s > self._arrivals_s[0]:
            self.period_s = (arrival_s - self._arrivals_s[0]) / (len(self._arrivals_s) - 1)

    def get_frame_seconds(self, deadline_ms: float) -> float:
        """The budget of a complete frame; infinite when there is none."""
        if deadline_ms > 0:
            return deadline_ms / 1e3
        if deadline_ms == 0 or not self._live:
            return math.inf
        return max(_PERIOD_FRACTION * self.period_s, _MIN_AUTOMATIC_BUDGET_S)

    def get_processing_seconds(self, deadline_ms: float) -> float:
        """The frame's budget minus the time to receive and publish, but at least half of it."""
        frame_s = self.get_frame_seconds(deadline_ms)
        return max(_SAFETY_FACTOR * frame_s - self._transport_s, frame_s / 2)

    def record_processing(self, seconds: float) -> None:
        self._processing_s += _SMOOTHING_WEIGHT * (seconds - self._processing_s)

    def record_transport(self, seconds: float) -> None:
        """Record the time that the host took to receive a frame and publish its outputs."""
        self._transport_s += _SMOOTHING_WEIGHT * (seconds - self._transport_s)

    def can_process_backlog(self, frame_count: int) -> bool:
        """Whether `frame_count` older frames can be processed before the next one is due."""
        cost_s = frame_count * (self._processing_s + self._transport_s)
        return not self._live or cost_s < min(self.period_s, _MAX_BACKLOG_S)
