"""The entry point that rqt loads; see resource/plugin.xml."""

from typing import Any

from rqt_gui_py.plugin import Plugin

from ransac_perception.rqt.panel import HealthPanel


class RansacHealth(Plugin):
    def __init__(self, context: Any) -> None:
        super().__init__(context)
        self.setObjectName("RansacHealth")
        self._panel = HealthPanel(context.node)
        context.add_widget(self._panel)

    def shutdown_plugin(self) -> None:
        self._panel.close_connections()
