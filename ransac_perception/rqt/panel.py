"""The panel's widget: a row for each node, the selected node's detail, and recent events."""

import math
import time

from python_qt_binding.QtCore import QSize, Qt, QTimer
from python_qt_binding.QtWidgets import QSplitter, QTreeWidgetItem, QVBoxLayout, QWidget
from rclpy.node import Node

from ransac_perception.diagnostics.findings import Level
from ransac_perception.rqt.diagnostics_subscriber import (
    STALE,
    STALE_TEXT,
    DiagnosticsSubscriber,
    MonitoredNode,
    StatusChange,
)
from ransac_perception.rqt.node_client import NodeClient
from ransac_perception.rqt.node_detail import NodeDetail
from ransac_perception.rqt.plot import INLIER_FRACTION, Sparkline
from ransac_perception.rqt.widgets import (
    LEVEL_NAMES,
    TextTable,
    make_label,
    show_level,
)

_NODE_COLUMNS = ("Level", "Node", "State", "Inlier fraction, 20 s", "Now", "Hz", "ms", "Findings")
_BADGE_COLUMN = 0
_NAME_COLUMN = 1
_SPARKLINE_COLUMN = 3
_REFRESH_PERIOD_MS = 200
_MAX_EVENT_ROWS = 200
_MAX_VISIBLE_NODES = 8


class HealthPanel(QWidget):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.setObjectName("RansacHealth")
        self.setWindowTitle("RANSAC Health")
        self._node = node
        self._subscriber = DiagnosticsSubscriber(node)
        self._client: NodeClient | None = None
        self.rows: dict[str, QTreeWidgetItem] = {}
        self.node_table = TextTable(_NODE_COLUMNS)
        self.node_table.fit_columns_to_titles()
        self.node_table.setColumnWidth(_BADGE_COLUMN, 4 * self.fontMetrics().height())
        self.node_table.itemSelectionChanged.connect(self._refresh_detail)
        self.detail = NodeDetail()
        self.detail.reset_button.clicked.connect(self._request_reset)
        self.events = TextTable(["Time", "Node", "Level", "Event"])
        self.events.fit_columns_to_titles()
        self._placeholder = make_label("Waiting for a ransac_perception node on /diagnostics")
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._splitter = QSplitter(Qt.Orientation.Vertical)
        self._splitter.addWidget(self.detail)
        self._splitter.addWidget(self.events)
        self._splitter.setSizes([800, 200])
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.addWidget(self._placeholder)
        layout.addWidget(self.node_table)
        layout.addWidget(self._splitter, 1)
        self.node_table.hide()
        self._splitter.hide()
        self._timer = QTimer(self)
        self._timer.timeout.connect(self.refresh_widgets)
        self._timer.start(_REFRESH_PERIOD_MS)

    def refresh_widgets(self) -> None:
        for change in self._subscriber.process_statuses():
            self._add_event(change)
        for index, (name, node) in enumerate(sorted(self._subscriber.nodes.items())):
            if name not in self.rows:
                self._add_row(index, name)
            self._fill_row(name, node)
        if self.rows and not self.node_table.selectedItems():
            worst = max(self.rows, key=lambda name: self._subscriber.nodes[name].latest.level)
            self.node_table.setCurrentItem(self.rows[worst])
        self._refresh_detail()

    def close_connections(self) -> None:
        self._timer.stop()
        self._subscriber.close()
        if self._client:
            self._client.close()

    def _add_row(self, index: int, name: str) -> None:
        table, row_height = self.node_table, round(1.45 * self.fontMetrics().height())
        row = self.rows[name] = QTreeWidgetItem()
        row.setSizeHint(_BADGE_COLUMN, QSize(0, row_height))
        table.insertTopLevelItem(index, row)
        table.setItemWidget(row, _BADGE_COLUMN, make_label())
        table.setItemWidget(row, _SPARKLINE_COLUMN, Sparkline(INLIER_FRACTION))
        rows_height = min(len(self.rows), _MAX_VISIBLE_NODES) * row_height
        table.setFixedHeight(
            table.header().sizeHint().height() + rows_height + 2 * table.frameWidth()
        )
        self._placeholder.hide()
        table.show()
        self._splitter.show()

    def _fill_row(self, name: str, node: MonitoredNode) -> None:
        row, level, status = self.rows[name], node.level, node.latest
        frames = node.list_recent_frames()
        newest = frames[-1] if frames and frames[-1].time > status.time else status
        numbers = {
            ".2f": newest.get_number("inlier_fraction"),
            ".0f": status.get_number("rate_hz"),
            ".1f": newest.get_number("elapsed_ms") or math.nan,
        }
        cells = [
            format(v, spec) if math.isfinite(v) and level != STALE else ""
            for spec, v in numbers.items()
        ]
        codes = (finding.code.replace("_", " ") for finding in status.findings if finding.level)
        text = STALE_TEXT if level == STALE else ", ".join(codes)
        state = "" if level == STALE else str(status.values["state"])
        self.node_table.set_cells(row, ["", name, state, "", *cells, text], _BADGE_COLUMN, level)
        show_level(self.node_table.itemWidget(row, _BADGE_COLUMN), level)
        self.node_table.itemWidget(row, _SPARKLINE_COLUMN).show_frames(frames)

    def _refresh_detail(self) -> None:
        for row in self.node_table.selectedItems():
            name = row.text(_NAME_COLUMN)
            if self._client is None or self._client.name != name:
                if self._client:
                    self._client.close()
                self._client = NodeClient(self._node, name)
                self.detail.image_view.show_placeholder("")
            self.detail.show_node(self._subscriber.nodes[name], self._client)
            if (error := self._client.pop_reset_error()) is not None:
                level, text = (
                    (Level.ERROR, f"reset failed: {error}") if error else (Level.OK, "reset")
                )
                self._add_event(StatusChange(time.strftime("%H:%M:%S"), name, level, text))

    def _request_reset(self) -> None:
        if self._client:
            self._client.request_reset()

    def _add_event(self, change: StatusChange) -> None:
        row = QTreeWidgetItem()
        self.events.insertTopLevelItem(0, row)
        cells = [change.clock_time, change.node, LEVEL_NAMES[change.level], change.text]
        self.events.set_cells(row, cells, 2, change.level)
        self.events.takeTopLevelItem(_MAX_EVENT_ROWS)
