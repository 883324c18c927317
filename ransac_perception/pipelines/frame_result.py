"""The declarations of a pipeline's ports, and its result for one frame."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from ransac_perception.diagnostics.health import Health
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import Message


class InputPort(NamedTuple):
    types: tuple[str, ...]  # a topic may have any one of these; the first is the default
    required: bool = True


class OutputPort(NamedTuple):
    type: str
    heavy: bool = False  # about the size of the input
    on_request: bool = False  # replay writes it only with --include
    latched: bool = False  # published with transient-local durability


HEALTH_OUTPUTS = {
    "~/inlier_fraction": OutputPort(serialization.FLOAT32),
    "~/trials": OutputPort(serialization.FLOAT32),
    "~/elapsed_ms": OutputPort(serialization.FLOAT32),
    "~/health": OutputPort(serialization.DIAGNOSTICS),
}


@dataclasses.dataclass
class FrameResult:
    """One frame's result. Each output is a function, so that unused outputs are never built.

    Outputs and `result` may share buffers with the pipeline: use them before the next frame.
    """

    health: Health
    outputs: dict[str, Callable[[], Message]] = dataclasses.field(default_factory=dict)
    result: Any = None  # the algorithm's own result; None if the frame was not processed
    frame: Any = None  # the `MessageSet`; None if this reports a rejected message

    def add_health_outputs(self, node_name: str, hardware_id: str) -> None:
        health = self.health
        self.outputs |= {
            "~/inlier_fraction": lambda: builders.make_float32(health.inlier_fraction),
            "~/trials": lambda: builders.make_float32(health.trials),
            "~/elapsed_ms": lambda: builders.make_float32(health.elapsed_ms),
            "~/health": lambda: make_status_message(health, f"{node_name}: frame", hardware_id),
        }


def make_status_message(health: Health, name: str, hardware_id: str) -> Message:
    """`health` as a DiagnosticArray: for one frame, or for a monitor's window."""
    text = health.reason or health.state
    return builders.make_diagnostic_array(
        health.stamp, name, hardware_id, health.level, text, health.get_measurements()
    )
