"""Measure the rate of the primary input, and detect that it has fallen."""

import math
from collections import deque
from typing import NamedTuple

from ransac_perception.ros.input_watchdog import compute_input_timeout

_WINDOW_S = 3.0
_MIN_WINDOW_FRAMES = 10
_MAX_WINDOW_FRAMES = 2000
_MIN_MEASUREMENT_S = 1.0  # longer than a batch of messages that all carry one arrival time
_MIN_RATE_FRACTION = 0.85  # of the baseline


class _RateSample(NamedTuple):
    stamp_s: float
    arrival_s: float
    frame_count: int  # cumulative


class InputRateMonitor:
    """Counts frames over a window, since a median period does not change when some are dropped.

    The drop is measured on the stamps, which transport delays and playback speed do not affect.
    Its baseline is the highest sustained rate, so a lasting fault never becomes the baseline.
    """

    def __init__(self) -> None:
        self.arrival_rate_hz = math.nan
        self.stamp_rate_hz = math.nan
        self.baseline_hz = 0.0
        self.last_stamp_s = math.nan
        self.last_arrival_s = math.nan
        self._window: deque[_RateSample] = deque(maxlen=_MAX_WINDOW_FRAMES)

    @property
    def has_dropped(self) -> bool:
        return self.stamp_rate_hz < _MIN_RATE_FRACTION * self.baseline_hz

    def reset_baseline(self) -> None:
        self.baseline_hz = 0.0
        self._window.clear()

    def estimate_missing_frames(self, stamp_s: float, period_s: float) -> int:
        """The number of frames that fit between the last stamp and `stamp_s`."""
        gap_s = stamp_s - self.last_stamp_s
        return round(gap_s / period_s) - 1 if period_s < gap_s < 10 * _WINDOW_S else 0

    def add_frame(
        self, stamp_s: float, arrival_s: float, missing_count: int, period_s: float
    ) -> None:
        """`missing_count` frames were published just before this one, but never reached us."""
        window = self._window
        max_gap_s = compute_input_timeout((missing_count + 1) * period_s)
        if not 0 <= stamp_s - self.last_stamp_s <= max_gap_s:
            window.clear()  # time jumped, or the input had stopped
        self.last_stamp_s, self.last_arrival_s = stamp_s, arrival_s
        previous_count = window[-1].frame_count if window else 0
        window.append(_RateSample(stamp_s, arrival_s, previous_count + missing_count + 1))
        while len(window) > _MIN_WINDOW_FRAMES and arrival_s - window[1].arrival_s >= _WINDOW_S:
            window.popleft()
        first, interval_count = window[0], window[-1].frame_count - window[0].frame_count
        arrival_span_s, stamp_span_s = arrival_s - first.arrival_s, stamp_s - first.stamp_s
        is_measurable = arrival_span_s >= _MIN_MEASUREMENT_S
        self.arrival_rate_hz = interval_count / arrival_span_s if is_measurable else 1 / period_s
        if arrival_span_s >= _WINDOW_S and len(window) >= _MIN_WINDOW_FRAMES and stamp_span_s > 0:
            self.stamp_rate_hz = interval_count / stamp_span_s
            # The median period keeps a driver's burst of buffered frames out of the baseline.
            self.baseline_hz = max(self.baseline_hz, min(self.stamp_rate_hz, 1 / period_s))
