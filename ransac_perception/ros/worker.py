"""The thread that owns a pipeline: it takes messages, processes frames and publishes outputs."""

import gc
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from rclpy.node import Node

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, get_stamp
from ransac_perception.pipelines.base import Pipeline
from ransac_perception.pipelines.frame_result import FrameResult
from ransac_perception.ros import compat
from ransac_perception.ros.input_rate import InputRateMonitor
from ransac_perception.ros.input_watchdog import compute_input_timeout
from ransac_perception.ros.publishers import OkPublisher, OutputPublisher
from ransac_perception.ros.subscriptions import (
    InputSubscription,
    ReceivedMessage,
    is_type_installed,
)
from ransac_perception.ros.tf_namespace import TfNamespaceSelector

_GRAPH_POLL_PERIOD_S = 0.1
_FULL_GRAPH_POLL_PERIOD_S = 1.0
_SAMPLE_POLL_PERIOD_S = 0.02  # so that few samples remain to be decoded when a frame arrives
_WAITING_FRAME_POLL_PERIOD_S = 0.01


class Worker(threading.Thread):
    """Other threads may set `config`, call the public methods and read the public attributes."""

    def __init__(
        self, node: Node, pipeline: Pipeline[Any], tf_namespace: str, on_warm: Callable[[], None]
    ) -> None:
        super().__init__(name="pipeline", daemon=True)
        self.pipeline = pipeline
        self.config = self._applied_config = pipeline.config
        self.is_warm = False
        self.is_active = False
        self.inputs: dict[str, InputSubscription] = {}
        self.input_rate = InputRateMonitor()
        self.latencies_s: deque[float] = deque(maxlen=2000)  # from arrival to publication
        self.tf_namespace = TfNamespaceSelector(node, tf_namespace)
        self.ok = OkPublisher(node)
        self.error: Exception | None = None
        self._node = node
        self._on_warm = on_warm
        self._outputs: dict[str, OutputPublisher] = {}
        self._requests: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._wake_up = node.create_guard_condition(None, compat.ExecutorExclusionGroup())
        self._should_stop = False
        self._next_graph_poll_s = self._next_full_graph_poll_s = 0.0
        self._update_endpoints()

    def set_active(self, is_active: bool) -> None:
        self.is_active = is_active
        self._wake_up.trigger()

    def submit_request(self, request: Callable[[], object]) -> None:
        """Have the worker call `request` between two frames."""
        self._requests.put(request)
        self._wake_up.trigger()

    def request_stop(self) -> None:
        self._should_stop = True
        self._wake_up.trigger()

    def reset_baselines(self) -> None:
        """Discard the baselines of the input rate and the inlier fraction. Submit as a request."""
        self.input_rate.reset_baseline()
        self.pipeline.monitor.reset_baseline()

    def run(self) -> None:
        try:
            gc.freeze()  # a full collection of the libraries' objects would stall a frame
            gc.enable()
            self._warm_up()
            self._poll_graph()  # selects the tf namespace before any frame is processed
            self._on_warm()
            while not self._should_stop:
                self._run_iteration()
        except Exception as error:  # the main thread raises it, so that launch can respawn the node
            self.error = error

    def _warm_up(self) -> None:
        self.is_warm = False
        pipeline = self.pipeline
        pipeline.warm_up()
        input_types = [name for port in pipeline.get_input_ports().values() for name in port.types]
        for name in input_types + [output.type for output in pipeline.outputs.values()]:
            serialization.load_typestore().get_msgdef(name)  # generates the type's codec
        gc.collect()
        gc.freeze()
        self.is_warm = True

    def _run_iteration(self) -> None:
        start = time.monotonic()
        received = [
            message for source in self.inputs.values() for message in source.take_messages()
        ]
        # After the take, so that a message that follows a parameter change sees that change.
        self._apply_pending_requests()
        self._push_messages([message for message in received if message.port in self.inputs])
        if self.pipeline.has_waiting_frames():
            requested = (port for port, output in self._outputs.items() if output.is_needed())
            self.pipeline.requested_outputs = frozenset(requested)
        now = time.monotonic()
        result = self.pipeline.process_next_frame(now) if self.inputs else None
        if result is not None:
            self._publish_result(result, receiving_s=now - start)
        self._poll_graph()
        if result is None and not self._run_idle_work():
            self._wait_for_work()

    def _run_idle_work(self) -> bool:
        try:
            return self.pipeline.run_idle_work()
        except Exception as error:
            self.pipeline.report_error("a background task", error)
            return False

    def _apply_pending_requests(self) -> None:
        while not self._requests.empty():
            self._requests.get()()
        config, pipeline = self.config, self.pipeline
        is_reconfigured = config is not self._applied_config
        if is_reconfigured:
            self._applied_config, loaded_tasks = config, pipeline.get_warm_up_tasks()
            try:
                pipeline.configure(config)
            except Exception as error:
                pipeline.report_error("a parameter change", error)
            if not set(pipeline.get_warm_up_tasks()) <= set(loaded_tasks):
                self._warm_up()
        if is_reconfigured or self.is_active != bool(self.inputs):
            self._update_endpoints()

    def _update_endpoints(self) -> None:
        """Create and destroy subscriptions and publishers to match the pipeline's declarations."""
        node, pipeline, get_topic = self._node, self.pipeline, self.tf_namespace.get_topic
        input_ports = pipeline.get_input_ports() if self.is_active else {}
        inputs = {}
        for port, source in self.inputs.items():
            if (source.declaration, source.unresolved_topic) == (
                input_ports.get(port),
                get_topic(port),
            ):
                inputs[port] = source
            else:
                source.subscription.destroy()
        if pipeline.get_primary_port() not in inputs:
            self.input_rate = InputRateMonitor()
            self.reset_baselines()
            self.ok.set_valid_for(0.0)
        self.inputs = {
            port: inputs.get(port) or InputSubscription(node, port, declaration, get_topic(port))
            for port, declaration in input_ports.items()
            if is_type_installed(declaration.types[0])
        }
        pipeline.topics |= {port: source.topic for port, source in self.inputs.items()}
        for port, output in list(self._outputs.items()):
            if port not in pipeline.outputs or output.unresolved_topic != get_topic(port):
                self._outputs.pop(port).destroy()
        for port, declaration in pipeline.outputs.items():
            if port not in self._outputs and is_type_installed(declaration.type):
                self._outputs[port] = OutputPublisher(node, get_topic(port), declaration)

    def _poll_graph(self) -> None:
        now = time.monotonic()
        if now < self._next_graph_poll_s:
            return
        self._next_graph_poll_s = now + _GRAPH_POLL_PERIOD_S
        is_full_poll = now >= self._next_full_graph_poll_s or not self.pipeline.counts["frames"]
        if is_full_poll:
            self._next_full_graph_poll_s = now + _FULL_GRAPH_POLL_PERIOD_S
        for source in self.inputs.values():
            source.match_publishers(force=is_full_poll)
        input_topic = self._node.resolve_topic_name(self.pipeline.get_primary_port())
        if self.tf_namespace.detect_namespace(input_topic, search_graph=is_full_poll):
            self.pipeline.transforms.clear()
            self._update_endpoints()

    def _wait_for_work(self) -> None:
        sources = list(self.inputs.values())
        if self.pipeline.has_waiting_frames():
            timeout_s = _WAITING_FRAME_POLL_PERIOD_S
        else:
            now = time.monotonic()
            has_samples = any(
                source.is_sample_stream and now - source.last_receipt_s < 2 * _GRAPH_POLL_PERIOD_S
                for source in sources
            )
            timeout_s = _SAMPLE_POLL_PERIOD_S if has_samples else _GRAPH_POLL_PERIOD_S
            sources = [source for source in sources if not source.is_sample_stream]
        subscriptions = [source.subscription for source in sources]
        compat.wait_for_messages(self._node, subscriptions, self._wake_up, timeout_s)

    def _push_messages(self, messages: list[ReceivedMessage]) -> None:
        frames = []
        for received in sorted(messages, key=attrgetter("arrival_s")):
            try:
                message = serialization.deserialize_message(received.data, received.type)
            except Exception as error:  # one message must not terminate the node
                self.pipeline.reject_message(received.port, error)
                continue
            self.pipeline.push_message(received.port, message, received.arrival_s)
            if received.port == self.pipeline.sync.primary_port:
                frames.append((received, get_stamp(message) / NANOSECONDS_PER_SECOND))
        for received, stamp_s in frames:  # afterwards, when the whole batch determines the period
            self._update_input_rate(received, stamp_s)

    def _update_input_rate(self, received: ReceivedMessage, stamp_s: float) -> None:
        period_s, missing_count = self.pipeline.budget.period_s, received.missing_count
        if missing_count is None:
            missing_count = self.input_rate.estimate_missing_frames(stamp_s, period_s)
            self.inputs[received.port].overflow_count += missing_count
        self.input_rate.add_frame(stamp_s, received.arrival_s, missing_count, period_s)

    def _publish_result(self, result: FrameResult, receiving_s: float) -> None:
        start = time.monotonic()
        arrival_s = start if result.frame is None else result.frame.arrival
        is_usable = result.health.level < Level.ERROR
        if not is_usable:
            self.ok.set_valid_for(0.0)  # before the outputs that it refers to
        for port, make_message in result.outputs.items():
            if port in self._outputs and self._outputs[port].is_needed():
                # ~/health is last, so its latency covers all of the other outputs.
                result.health.values["latency_ms"] = 1e3 * (time.monotonic() - arrival_s)
                try:
                    self._outputs[port].publish_message(make_message())
                except Exception as error:
                    if result.frame is not None:  # reporting a failed report would never end
                        self.pipeline.reject_message(port, error)
        if result.frame is not None:
            end = time.monotonic()
            self.pipeline.budget.record_transport(receiving_s + end - start)
            self.latencies_s.append(end - arrival_s)
        if is_usable:
            primary = self.inputs[self.pipeline.sync.primary_port]
            self.ok.set_valid_for(compute_input_timeout(primary.period.seconds))
