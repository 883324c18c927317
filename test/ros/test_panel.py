"""The RANSAC Health widget, offscreen, on the installed Qt binding."""

import pytest

pytest.importorskip("rclpy")

import importlib
import os
import sys
from importlib.util import find_spec

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import builders, serialization
from support.live import DRIVE, GROUND, ODOMETRY, POINTS, NodeSession


@pytest.fixture(scope="module")
def application():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    binding = next(filter(find_spec, ["python_qt_binding", "PyQt6", "PyQt5"]), "python_qt_binding")
    for part in ("", ".QtCore", ".QtGui", ".QtWidgets"):
        # python_qt_binding only renames a binding's modules, and the ROS wheels do not have it.
        try:
            sys.modules[f"python_qt_binding{part}"] = importlib.import_module(binding + part)
        except ImportError as error:
            pytest.skip(f"no Qt: {error}")
    return sys.modules["python_qt_binding.QtWidgets"].QApplication([])


@pytest.fixture
def panel(application, rig):
    from ransac_perception.rqt.panel import HealthPanel

    panel = HealthPanel(rig.node)
    panel.resize(1100, 750)
    panel.show()
    yield panel
    panel.close_connections()
    panel.close()


def list_rows(table):
    rows = map(table.topLevelItem, range(table.topLevelItemCount()))
    return [[row.text(column) for column in range(table.columnCount())] for row in rows]


def list_findings(panel):
    rows = panel.detail.findings.rows
    return [(badge.text(), label.text()) for badge, label in rows if label.isVisible()]


def list_levels(panel):
    return {name: panel.node_table.itemWidget(row, 0).text() for name, row in panel.rows.items()}


def count_blue_pixels(widget):
    image = widget.grab().toImage()
    colors = (image.pixelColor(x, y) for x in range(image.width()) for y in range(image.height()))
    return sum(color.blue() > color.red() + 40 for color in colors)


def wait_for_panel(rig, panel, condition, on_poll=lambda: None):
    def refresh_panel():
        on_poll()
        panel.refresh_widgets()

    return rig.wait_until(condition, refresh_panel)


def publish_status(rig, name, level, text, values):
    status = builders.make_diagnostic_array(0, name, "none", level, text, values)
    rig.publish_message("/diagnostics", serialization.DIAGNOSTICS, status)


def test_panel_discovers_a_node_and_shows_its_status_until_exit(rig, panel):
    def wait_for_level(level, on_poll=lambda: None):
        wait_for_panel(rig, panel, lambda: list_levels(panel) == {f"/{GROUND}": level}, on_poll)

    ground, detail = NodeSession(rig, GROUND), panel.detail
    wait_for_level("ERROR")
    assert f"no publisher on {POINTS}" in list_findings(panel)[0][1]
    assert not count_blue_pixels(detail.plots[0])

    ground.connect_inputs()
    wait_for_level("OK", ground.publish_current_frame)
    wait_for_panel(rig, panel, lambda: detail.image_view.image, ground.publish_current_frame)
    start = len(ground.health)
    wait_for_panel(rig, panel, lambda: len(ground.health) > start + 20, ground.publish_frame)
    assert all(count_blue_pixels(plot) for plot in detail.plots)
    assert f"(cap {ground.health[-1].values['trial_cap']})" in detail.plots[1].format_caption()

    assert ground.process.send_interrupt() == 0
    wait_for_level("STALE")
    levels = [row[2] for row in list_rows(panel.events)]
    assert levels[0] == "STALE" and {"OK", "ERROR"} <= set(levels)


def test_panel_shows_the_inlier_image_and_resets_odometry(rig, panel):
    odometry, detail = NodeSession(rig, ODOMETRY).connect_inputs(), panel.detail
    poses = rig.record_topic(f"/{ODOMETRY}/pose", serialization.POSE)

    def is_moving():
        has_moved = poses and poses[-1].pose.position.x > 1
        return has_moved and detail.image_view.image and detail.reset_button.isEnabled()

    wait_for_panel(rig, panel, is_moving, odometry.publish_frame)
    assert detail.image_view.image.width() == DRIVE.camera.width
    assert [label.text() for label in detail.states.values()] == [
        "IMU: not in use",
        "Wheels: not in use",
        "Loop closure: off",
    ]
    detail.image_switch.setChecked(False)
    wait_for_panel(rig, panel, lambda: not rig.node.count_subscribers(f"/{ODOMETRY}/debug_image"))

    detail.reset_button.click()
    wait_for_panel(rig, panel, lambda: ["OK", "reset"] in (r[2:] for r in list_rows(panel.events)))
    start = len(poses)
    rig.wait_until(
        lambda: any(not p.pose.position.x for p in poses[start:]), odometry.publish_frame
    )


def test_five_nodes_fit_with_one_line_for_each_finding(application, rig, panel):
    texts = ["<b>frame</b> is 3 m off", "the inlier fraction fell: " + "check the lens, " * 30]
    values = {"inlier_fraction": "?", "codes": "a b", "imu_used": 1, "imu_innovation": 0.84}
    names = [f"/robot/camera_{index}/visual_odometry" for index in range(5)]

    def publish_statuses():
        publish_status(rig, "battery: health", Level.WARN, "low", {})
        for name in names:
            publish_status(rig, f"{name}: health", Level.WARN, "; ".join(texts), values)

    wait_for_panel(rig, panel, lambda: len(panel.rows) >= len(names), publish_statuses)
    panel.node_table.setCurrentItem(panel.rows[names[3]])
    application.processEvents()
    detail, table = panel.detail, panel.node_table
    assert sorted(panel.rows) == names and detail.title.text() == names[3]
    assert list_findings(panel) == [("WARN", text) for text in texts]
    label = detail.findings.rows[0][1]
    assert label.textFormat() == type(label.textFormat()).PlainText
    assert detail.states["IMU"].text() == "IMU: in use, innovation 0.8"
    assert not detail.states["Wheels"].isVisible()
    assert (panel.width(), panel.height()) == (1100, 750)
    assert table.viewport().rect().contains(table.visualItemRect(panel.rows[names[-1]]))
    for widget in *detail.plots, detail.image_view, detail.reset_button, panel.events:
        assert widget.visibleRegion().boundingRect() == widget.rect()
