"""Derive a monotonic time from stamps that may jitter, repeat, be zero, go backwards or loop."""

import math
import statistics
from collections import deque
from typing import NamedTuple

_NOMINAL_PERIOD_S = 0.1  # until two stamps have been received
_MIN_INTERVAL_S = 1e-4
_REPEAT_PERIODS = 0.05  # a shorter interval is a repeated stamp
_GAP_PERIODS = 1.5
_MIN_TIMEOUT_S = 0.5
_TIMEOUT_PERIODS = 3.5
_MAX_FIT_FRAMES = 200  # the memory of the line that is fitted to the stamps
_MIN_FIT_FRAMES = 6  # before this, an interval under `_EARLY_GAP_PERIODS` counts as one period
_EARLY_GAP_PERIODS = 1.9
_MIN_DEVIATION_PERIODS = 0.005  # a smaller deviation from the line is ignored
_FIRST_INTERVAL_SIGMA_RATIO = 0.1  # two stamps cannot show whether they jitter
_REGRESSION_DECAY = 0.99  # for each frame
_INITIAL_FLOW_VARIANCE = 0.1**2  # of the logarithm of the ratio of consecutive flows
_MAX_LOG_RATIO = 0.7  # of consecutive flows; larger changes are clipped


class FrameTime(NamedTuple):
    time: float  # strictly increasing: a frame with an invalid stamp is one period after the last
    stamp: float  # the same instant on the sensors' clock, with jitter removed
    interval: float | None  # since the last frame, if both stamps are valid
    interval_sigma: float = 0.0
    follows_gap: bool = False
    has_jumped_back: bool = False


class _LineFit(NamedTuple):
    """A least-squares line through the stamps against their frame numbers, at the newest frame."""

    deviation: float = 0.0  # the stamp minus the line
    period: float = _NOMINAL_PERIOD_S
    frame_count: int = 1
    period_count: int = 1  # between the newest two frames

    def add_interval(self, interval: float) -> "_LineFit":
        periods = (self.deviation + interval) / self.period
        if self.frame_count < _MIN_FIT_FRAMES and periods < _EARLY_GAP_PERIODS:
            periods = 1.0
        period_count = max(round(periods), 1)
        if self.frame_count == 1 or periods < 0.4 or period_count > 100:
            return _LineFit(0.0, interval, 2)
        count = min(self.frame_count + 1, _MAX_FIT_FRAMES)
        innovation = self.deviation + interval - period_count * self.period
        gain = 2.0 / (count * (count + 1))
        period = self.period + 3.0 * gain * innovation / period_count
        return _LineFit((1.0 - gain * (2 * count - 1)) * innovation, period, count, period_count)


class FrameClock:
    """Irregular stamps are either jitter on a regular exposure, or the true exposure times.

    The image flow tells them apart: it is proportional to the true interval.
    """

    def __init__(self) -> None:
        self._last_stamp: float | None = None  # the last one that was not zero or NaN
        self._was_invalid = self._starts_at_zero = False
        self._last = FrameTime(0.0, 0.0, None)
        self._intervals: deque[float] = deque(maxlen=9)
        self._fit = _LineFit()
        self._correction = 0.0  # subtracted from the last stamp
        self._log_interval = 0.0  # of the last interval, per period
        self._previous_logs: tuple[float, float] | None = None  # of an interval and its flow
        # Sums for the regression of changes of log flow (y) on changes of log interval (x).
        self._xx = self._xy = self._sample_count = 0.0
        self._yy = _INITIAL_FLOW_VARIANCE
        self.period = _NOMINAL_PERIOD_S
        self.timeout = _MIN_TIMEOUT_S  # for this long, constant velocity is a valid prediction

    def convert_stamp(self, stamp: float) -> FrameTime:
        """The time of a frame at `stamp`, if it is the next one."""
        last, elapsed = self._last, self._compute_elapsed(stamp)
        if self._was_invalid or not elapsed > self._min_interval:
            has_jumped_back = elapsed < -self.timeout
            is_usable = has_jumped_back or self._last_stamp is None or elapsed > self._min_interval
            stamp = stamp if is_usable and math.isfinite(stamp) else last.stamp + self.period
            return FrameTime(last.time + self.period, stamp, None, 0.0, False, has_jumped_back)
        fit = self._fit.add_interval(elapsed)
        correction, sigma = 0.0, 0.0
        irregularity = abs(elapsed - fit.period_count * fit.period)
        if max(abs(fit.deviation), irregularity) > _MIN_DEVIATION_PERIODS * fit.period:
            jitter_fraction, fraction_sigma = self._estimate_jitter_fraction()
            correction = jitter_fraction * fit.deviation
            line_sigma = 2.0 * jitter_fraction / fit.frame_count
            sigma = irregularity * math.hypot(fraction_sigma, line_sigma)
            if fit.frame_count < _MIN_FIT_FRAMES:
                sigma = max(sigma, 0.5 * irregularity, abs(fit.deviation))
        interval = max(elapsed - correction + self._correction, 0.3 * elapsed)
        if not self._intervals:
            sigma = _FIRST_INTERVAL_SIGMA_RATIO * interval
        sigma = min(sigma, interval)
        follows_gap = bool(self._intervals) and interval > _GAP_PERIODS * self.period
        return FrameTime(last.time + interval, stamp - correction, interval, sigma, follows_gap)

    def add_stamp(self, stamp: float) -> FrameTime:
        """Advance to the frame at `stamp`."""
        frame_time, elapsed = self.convert_stamp(stamp), self._compute_elapsed(stamp)
        is_first = self._last_stamp is None
        self._starts_at_zero |= is_first and stamp == 0.0
        self._was_invalid = not (
            is_first or frame_time.has_jumped_back or elapsed > self._min_interval
        )
        if frame_time.interval is None:
            self._fit, self._correction = _LineFit(), 0.0
        else:
            self._fit, self._correction = self._fit.add_interval(elapsed), stamp - frame_time.stamp
            self._log_interval = math.log(elapsed / self._fit.period_count)
        if math.isfinite(stamp if is_first else elapsed):
            self._last_stamp = stamp
        if elapsed > _MIN_INTERVAL_S:
            self._intervals.append(frame_time.interval or elapsed)
            self.period = statistics.median_low(self._intervals)
            self.timeout = max(_MIN_TIMEOUT_S, _TIMEOUT_PERIODS * self.period)
        self._last = frame_time
        return frame_time

    def add_flow(self, flow: float | None) -> None:
        """The image flow over the newest interval; None if it is unknown or within the noise."""
        previous, self._previous_logs = self._previous_logs, None
        if flow is None or self._last.interval is None:
            return
        self._previous_logs = self._log_interval, math.log(flow / self._fit.period_count)
        if previous is not None:
            x, y = self._previous_logs[0] - previous[0], self._previous_logs[1] - previous[1]
            y = min(max(y, -_MAX_LOG_RATIO), _MAX_LOG_RATIO)
            self._xx = _REGRESSION_DECAY * self._xx + x * x
            self._xy = _REGRESSION_DECAY * self._xy + x * y
            self._yy = _REGRESSION_DECAY * self._yy + y * y
            self._sample_count = _REGRESSION_DECAY * self._sample_count + 1.0

    def _estimate_jitter_fraction(self) -> tuple[float, float]:
        """The probability that a deviation is jitter, and the standard deviation of that."""
        jitter_error, true_error = self._yy, self._yy - 2.0 * self._xy + self._xx
        log_odds = 0.25 * self._sample_count * math.log((true_error + 1e-9) / (jitter_error + 1e-9))
        probability = 0.5 + 0.5 * math.tanh(0.5 * log_odds)
        return probability, math.sqrt(probability * (1.0 - probability))

    @property
    def _min_interval(self) -> float:
        return _REPEAT_PERIODS * self.period if len(self._intervals) > 2 else _MIN_INTERVAL_S

    def _compute_elapsed(self, stamp: float) -> float:
        """Seconds since the last stamp, or NaN. Zero is valid only if the first stamp was 0."""
        is_looping = self._starts_at_zero and (self._last_stamp or 0.0) > self.timeout
        is_blank = (stamp == 0.0 and not is_looping) or not math.isfinite(stamp)
        return math.nan if self._last_stamp is None or is_blank else stamp - self._last_stamp
