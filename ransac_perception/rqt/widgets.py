"""Small widgets that the panel's parts share. Text from a node is never interpreted as HTML."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from python_qt_binding.QtCore import QRectF, QSizeF, Qt
from python_qt_binding.QtGui import QColor, QImage, QPainter
from python_qt_binding.QtWidgets import QLabel, QTreeWidget, QTreeWidgetItem, QWidget

LEVEL_NAMES = ("OK", "WARN", "ERROR", "STALE")
LEVEL_COLORS = ("#2e7d32", "#b26a00", "#c62828", "#757575")


def make_label(text: str = "") -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    return label


def show_level(badge: QLabel, level: int) -> None:
    if badge.text() != LEVEL_NAMES[level]:  # setting a style sheet is slow
        badge.setText(LEVEL_NAMES[level])
        badge.setAlignment(Qt.AlignmentFlag.AlignCenter)
        style = "color: white; padding: 0 4px; margin: 1px; border-radius: 3px"
        badge.setStyleSheet(f"background: {LEVEL_COLORS[level]}; {style}")


class TextTable(QTreeWidget):
    """Rows of one line each. The last column is elided, and has its full text as a tooltip."""

    def __init__(self, titles: Sequence[str]) -> None:
        super().__init__()
        self.setHeaderLabels(list(titles))
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def set_cells(
        self, row: QTreeWidgetItem, cells: Sequence[str], level_column: int, level: int
    ) -> None:
        """Fill `row`, and widen the columns to fit. They never shrink, so that they stay still."""
        for column, text in enumerate(cells):
            row.setText(column, text)
            width = self.fontMetrics().horizontalAdvance(text) + self.fontMetrics().height()
            if column < self.columnCount() - 1 and width > self.columnWidth(column):
                self.setColumnWidth(column, min(width, max(self.width() // 3, 200)))
        row.setToolTip(len(cells) - 1, f"<p>{html.escape(cells[-1])}</p>")
        row.setForeground(level_column, QColor(LEVEL_COLORS[level]))

    def fit_columns_to_titles(self) -> None:
        for column in range(self.columnCount() - 1):
            self.resizeColumnToContents(column)


class ImageView(QWidget):
    """An image scaled to fit, or else a placeholder text."""

    def __init__(self) -> None:
        super().__init__()
        self.image: QImage | None = None
        self._placeholder = ""
        self.setMinimumSize(160, 120)

    def show_image(self, bgr: np.ndarray) -> None:
        height, width, _ = bgr.shape
        pixels = bgr.tobytes()
        self.image = QImage(pixels, width, height, 3 * width, QImage.Format.Format_BGR888).copy()
        self.update()

    def show_placeholder(self, text: str) -> None:
        self.image, self._placeholder = None, text
        self.update()

    def paintEvent(self, _event: Any) -> None:
        painter, area = QPainter(self), QRectF(self.rect())
        if self.image is None:
            painter.fillRect(area, self.palette().alternateBase())
            painter.drawText(area, Qt.AlignmentFlag.AlignCenter, self._placeholder)
        else:
            size = QSizeF(self.image.size()).scaled(area.size(), Qt.AspectRatioMode.KeepAspectRatio)
            target = QRectF(0, 0, size.width(), size.height())
            target.moveCenter(area.center())
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(target, self.image)
        painter.end()
