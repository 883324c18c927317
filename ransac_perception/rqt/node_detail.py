"""The selected node's findings, sensor states, plots and inlier image."""

import math

from python_qt_binding.QtCore import Qt
from python_qt_binding.QtGui import QPalette
from python_qt_binding.QtWidgets import (
    QCheckBox,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from ransac_perception.rqt.diagnostics_subscriber import (
    STALE,
    STALE_TEXT,
    HealthSample,
    MonitoredNode,
)
from ransac_perception.rqt.node_client import NodeClient
from ransac_perception.rqt.plot import ELAPSED_TIME, INLIER_FRACTION, TRIALS, StripChart
from ransac_perception.rqt.widgets import ImageView, make_label, show_level

# By title: the health keys of whether a sensor is fused, and of its innovation.
_SENSOR_KEYS = {
    "IMU": ("imu_used", "imu_innovation"),
    "Wheels": ("wheels_used", "wheel_innovation"),
}
_LOOP_TITLE = "Loop closure"
_COUNTS = {"frames": "frames", "skipped": "skipped", "lost": "lost", "bad_messages": "bad"}
_VISIBLE_LINE_COUNT = 4


class FindingList(QScrollArea):
    """A row for each finding. Long texts wrap, since the remedy is at their end."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[QLabel, QLabel]] = []  # level and text
        content = QWidget()
        self._grid = QGridLayout(content)
        self._grid.setContentsMargins(4, 2, 4, 2)
        self._grid.setVerticalSpacing(3)
        self._grid.setColumnStretch(1, 1)
        self._grid.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setBackgroundRole(QPalette.ColorRole.Base)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFixedHeight(_VISIBLE_LINE_COUNT * (self.fontMetrics().height() + 4))

    def show_findings(self, node: MonitoredNode) -> None:
        findings = [(int(finding.level), finding.text) for finding in node.latest.findings]
        findings = [(STALE, STALE_TEXT)] if node.level == STALE else findings or [(0, "no finding")]
        while len(self.rows) < len(findings):
            self._add_row()
        for index, labels in enumerate(self.rows):
            for label in labels:
                label.setVisible(index < len(findings))
        for (badge, label), (level, text) in zip(self.rows, findings, strict=False):
            show_level(badge, level)
            label.setText(text)

    def _add_row(self) -> None:
        badge, label = make_label(), make_label()
        label.setWordWrap(True)
        label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._grid.addWidget(badge, len(self.rows), 0, Qt.AlignmentFlag.AlignTop)
        self._grid.addWidget(label, len(self.rows), 1)
        self.rows.append((badge, label))


class NodeDetail(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.title, self.counts = make_label(), make_label()
        self.title.setStyleSheet("font-weight: bold")
        self.counts.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.states = {title: make_label() for title in (*_SENSOR_KEYS, _LOOP_TITLE)}
        self.image_switch = QCheckBox("Live image")
        self.image_switch.setChecked(True)
        self.image_switch.setToolTip("The node renders and sends it only while it is shown")
        self.reset_button = QPushButton("Reset node")
        self.reset_button.setToolTip("Discard the node's state. Odometry restarts at its origin")
        self.findings = FindingList()
        self.plots = [StripChart(metric) for metric in (INLIER_FRACTION, TRIALS, ELAPSED_TIME)]
        self.image_view = ImageView()
        self._build_layout()

    def _build_layout(self) -> None:
        heading, states, grid = QHBoxLayout(), QHBoxLayout(), QGridLayout()
        for widget in self.title, self.counts, self.image_switch, self.reset_button:
            heading.addWidget(widget, int(widget is self.counts))
        for label in self.states.values():
            label.setStyleSheet(
                "border: 1px solid palette(mid); border-radius: 3px; padding: 2px 6px"
            )
            states.addWidget(label)
        states.addStretch()
        grid.addWidget(self.plots[0], 0, 0, 1, 2)
        grid.addWidget(self.plots[1], 1, 0)
        grid.addWidget(self.plots[2], 1, 1)
        grid.addWidget(self.image_view, 0, 2, 2, 1)
        for column, stretch in enumerate((3, 3, 5)):
            grid.setColumnStretch(column, stretch)
        for row, stretch in enumerate((3, 2)):
            grid.setRowStretch(row, stretch)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.addLayout(heading)
        layout.addLayout(states)
        layout.addWidget(self.findings)
        layout.addLayout(grid, 1)

    def show_node(self, node: MonitoredNode, client: NodeClient) -> None:
        status, frames = node.latest, node.list_recent_frames()
        self.title.setText(client.name)
        counts = ((status.get_number(key), noun) for key, noun in _COUNTS.items())
        self.counts.setText(", ".join(f"{n:.0f} {noun}" for n, noun in counts if math.isfinite(n)))
        self.reset_button.setEnabled(client.can_reset())
        # A skipped frame has no sensor states.
        self._show_states(next((f for f in reversed(frames) if "imu_used" in f.values), status))
        self.findings.show_findings(node)
        for plot in self.plots:
            plot.show_frames(frames)
        self._show_image(client, is_stale=node.level == STALE or not frames)

    def _show_states(self, sample: HealthSample) -> None:
        texts = {title: _format_sensor_state(sample, *keys) for title, keys in _SENSOR_KEYS.items()}
        is_odometer, loop_count = any(texts.values()), sample.get_number("loops")
        texts[_LOOP_TITLE] = str(sample.values.get("loop_closure", "off" if is_odometer else ""))
        if math.isfinite(loop_count):
            texts[_LOOP_TITLE] += f", loops: {loop_count:.0f}"
        for title, text in texts.items():
            self.states[title].setText(f"{title}: {text}")
            self.states[title].setVisible(bool(text))

    def _show_image(self, client: NodeClient, is_stale: bool) -> None:
        client.update_subscription(self.image_switch.isChecked() and self.isVisible())
        if not self.image_switch.isChecked():
            self.image_view.show_placeholder("The live image is off")
        elif (image := client.pop_image()) is not None:
            self.image_view.show_image(image)
        elif not client.is_subscribed:
            self.image_view.show_placeholder("This node publishes no inlier image")
        elif is_stale or self.image_view.image is None:
            self.image_view.show_placeholder("Waiting for a frame")


def _format_sensor_state(sample: HealthSample, used_key: str, innovation_key: str) -> str:
    """Empty for a node that cannot use this sensor."""
    if used_key not in sample.values:
        return ""
    state = "in use" if sample.get_number(used_key) > 0 else "not in use"
    innovation = sample.get_number(innovation_key)
    return f"{state}, innovation {innovation:.1f}" if math.isfinite(innovation) else state
