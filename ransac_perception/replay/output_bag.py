"""Write the messages that the nodes would have published to a bag."""

from pathlib import Path

from ransac_perception.bags.mcap_writer import BagWriter
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.pipelines.frame_result import FrameResult, make_status_message
from ransac_perception.replay.node_selection import ReplayNode, ReplayPlan
from ransac_perception.replay.options import ReplayOptions
from ransac_perception.replay.recorded_tf import DYNAMIC_TF, STATIC_TF

_STATUS_PERIOD_NS = NANOSECONDS_PER_SECOND


class OutputBag:
    def __init__(self, directory: Path, plan: ReplayPlan, options: ReplayOptions) -> None:
        tf_publisher = next((node for node in plan.nodes if node.is_odometer), None)
        self._topics = {
            node.name: _select_topics(node, options, with_tf=node is tf_publisher)
            for node in plan.nodes
        }
        for node in plan.nodes:
            node.pipeline.requested_outputs = frozenset(self._topics[node.name])
        self._next_status_times = dict.fromkeys(self._topics, plan.start + _STATUS_PERIOD_NS)
        self._writer = BagWriter(directory)
        if (static := plan.tf.make_static_message(plan.nodes[0].primary_topic)).transforms:
            self._writer.write(STATIC_TF, serialization.TF, plan.start, static)

    def write_outputs(self, node: ReplayNode, result: FrameResult, time: int) -> None:
        for port, topic in self._topics[node.name].items():
            if port in result.outputs:
                output = node.pipeline.outputs[port]
                try:
                    message = result.outputs[port]()
                    self._writer.write(topic, output.type, time, message, latched=output.latched)
                except OSError:
                    raise
                except Exception as error:  # reported like an error in a live node's output
                    node.pipeline.reject_message(port, error)
        if time >= self._next_status_times[node.name]:
            self.write_status(node, time)

    def write_status(self, node: ReplayNode, time: int) -> None:
        """Write the /diagnostics status that a live node publishes once a second."""
        self._next_status_times[node.name] = time + _STATUS_PERIOD_NS
        if window := node.pipeline.monitor.take_window():
            status = make_status_message(window, f"/{node.name}: health", node.pipeline.hardware_id)
            self._writer.write("/diagnostics", serialization.DIAGNOSTICS, time, status)

    def close(self) -> None:
        self._writer.close()


def _select_topics(node: ReplayNode, options: ReplayOptions, with_tf: bool) -> dict[str, str]:
    """The topic of each output port that is written. Only one odometer may publish tf."""
    topics: dict[str, str] = {}
    for port, output in node.pipeline.outputs.items():
        is_default = not output.on_request and not (output.heavy and options.bag_content == "light")
        if port == DYNAMIC_TF:
            topics |= {port: port} if with_tf else {}
        elif is_default or port.removeprefix("~/") in options.extra_outputs:
            namespace = node.name if port.startswith("~/") else node.name.rpartition("/")[0]
            topics[port] = "/" + f"{namespace}/{port.removeprefix('~/')}".lstrip("/")
    return topics
