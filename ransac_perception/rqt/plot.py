"""Strip charts of one metric against its limit."""

import itertools
import math
import time
from typing import Any, NamedTuple

from python_qt_binding.QtCore import QPointF, QRectF, Qt
from python_qt_binding.QtGui import QColor, QPainter, QPen, QPolygonF
from python_qt_binding.QtWidgets import QWidget

from ransac_perception.rqt.diagnostics_subscriber import HISTORY_S, HealthSample
from ransac_perception.rqt.widgets import LEVEL_COLORS

_LINE_COLOR = "#1f77b4"
_LIMIT_COLOR = LEVEL_COLORS[2]
_MAX_GAP_S = 1.5  # frames that are farther apart are not connected
_SHADE_ALPHA = 55


class PlottedMetric(NamedTuple):
    title: str
    key: str
    limit_title: str
    limit_key: str
    is_fraction: bool = False  # otherwise the axis is logarithmic, as values are far below limits


INLIER_FRACTION = PlottedMetric(
    "Inlier fraction", "inlier_fraction", "warning level", "warning_fraction", is_fraction=True
)
TRIALS = PlottedMetric("Trials", "trials", "cap", "trial_cap")
ELAPSED_TIME = PlottedMetric("Time, ms", "elapsed_ms", "budget", "budget_ms")


def format_number(value: float) -> str:
    if not math.isfinite(value):
        return "\N{EN DASH}"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


class Sparkline(QWidget):
    """The last `HISTORY_S` seconds of a metric, without axes. Frames that are not OK are shaded."""

    def __init__(self, metric: PlottedMetric) -> None:
        super().__init__()
        self._metric = metric
        self._frames: list[HealthSample] = []
        self._maximum = 1.0

    def show_frames(self, frames: list[HealthSample]) -> None:
        self._frames = frames
        if not self._metric.is_fraction:
            keys = self._metric.key, self._metric.limit_key
            values = filter(math.isfinite, (frame.get_number(k) for frame in frames for k in keys))
            self._maximum = 10.0 ** (math.floor(math.log10(max([1.0, *values]))) + 1)
        self.update()

    def paintEvent(self, _event: Any) -> None:
        painter, area = QPainter(self), QRectF(self.rect()).adjusted(1, 2, -6, -2)
        painter.fillRect(area, self.palette().alternateBase())
        self._draw_frames(painter, area)
        painter.end()

    def _draw_frames(self, painter: QPainter, area: QRectF) -> None:
        painter.setClipRect(area.adjusted(0, -1, 0, 1))
        for level, group in itertools.groupby(self._frames, lambda frame: frame.level):
            if level:
                frames, color = list(group), QColor(LEVEL_COLORS[level])
                left, right = _compute_x(area, frames[0]), _compute_x(area, frames[-1])
                color.setAlpha(_SHADE_ALPHA)
                painter.fillRect(
                    QRectF(left - 1, area.top(), right - left + 2, area.height()), color
                )
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(_LIMIT_COLOR), 1, Qt.PenStyle.DashLine))
        self._draw_curve(painter, area, self._metric.limit_key)
        painter.setPen(QPen(QColor(_LINE_COLOR), 1))  # wider lines are slow to draw
        self._draw_curve(painter, area, self._metric.key)

    def _compute_y(self, area: QRectF, value: float) -> float:
        if not self._metric.is_fraction:
            value = math.log1p(max(value, 0)) / math.log1p(self._maximum)
        return float(area.bottom() - area.height() * value)

    def _draw_curve(self, painter: QPainter, area: QRectF, key: str) -> None:
        segments: list[list[QPointF]] = []
        previous_time = -math.inf
        for frame in self._frames:
            value = frame.get_number(key)
            if not math.isfinite(value):
                previous_time = -math.inf
                continue
            if frame.time - previous_time > _MAX_GAP_S:
                segments.append([])
            segments[-1].append(QPointF(_compute_x(area, frame), self._compute_y(area, value)))
            previous_time = frame.time
        for segment in segments:
            if len(segment) > 1:
                painter.drawPolyline(QPolygonF(segment))
            else:
                painter.drawEllipse(segment[0], 1.0, 1.0)


class StripChart(Sparkline):
    """A sparkline with a caption and axes."""

    def __init__(self, metric: PlottedMetric) -> None:
        super().__init__(metric)
        self.setMinimumSize(150, 5 * self.fontMetrics().height())

    def format_caption(self) -> str:
        metric = self._metric
        value, limit = (
            self._frames[-1].get_number(key) if self._frames else math.nan
            for key in (metric.key, metric.limit_key)
        )
        suffix = f" ({metric.limit_title} {format_number(limit)})" if math.isfinite(limit) else ""
        return f"{metric.title}: {format_number(value)}{suffix}"

    def paintEvent(self, _event: Any) -> None:
        line_height, flag = self.fontMetrics().height(), Qt.AlignmentFlag
        area = QRectF(self.rect()).adjusted(
            2.4 * line_height, 1.5 * line_height, -4, -1.2 * line_height
        )
        painter = QPainter(self)
        painter.fillRect(area, self.palette().base())
        caption = self.fontMetrics().elidedText(
            self.format_caption(), Qt.TextElideMode.ElideRight, int(area.width())
        )
        painter.drawText(QPointF(area.left(), line_height), caption)
        footer = QRectF(area.left(), area.bottom() + 2, area.width(), line_height)
        painter.drawText(footer, flag.AlignLeft, f"-{HISTORY_S:g} s")
        painter.drawText(footer, flag.AlignRight, "now")
        ticks = self.select_ticks(area)
        for tick, y in ticks.items():
            label = QRectF(0, y - line_height / 2, area.left() - 4, line_height)
            painter.drawText(
                label, flag.AlignRight, f"{tick / 1e3:g}k" if tick >= 1e3 else f"{tick:g}"
            )
        painter.setPen(self.palette().mid().color())
        painter.drawRect(area)
        for y in ticks.values():
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
        self._draw_frames(painter, area)
        painter.end()

    def select_ticks(self, area: QRectF) -> dict[float, float]:
        """The y coordinate of each tick, without those whose labels would overlap."""
        powers = range(round(math.log10(self._maximum)), 0, -1)
        values = [1.0, 0.5] if self._metric.is_fraction else [10.0**power for power in powers]
        ticks = {0.0: float(area.bottom())}
        for value in values:
            y = self._compute_y(area, value)
            if all(abs(y - other) >= self.fontMetrics().height() for other in ticks.values()):
                ticks[value] = y
        return ticks


def _compute_x(area: QRectF, frame: HealthSample) -> float:
    return float(area.right() - area.width() * (time.monotonic() - frame.time) / HISTORY_S)
