"""The lifecycle node that hosts any pipeline.

The executor's thread serves parameters, services and diagnostics. The worker processes the frames.
"""

import logging
import os
import signal
import traceback
from collections.abc import Callable
from typing import Any

import rclpy
from rcl_interfaces.msg import SetParametersResult
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from rclpy.task import Future
from rclpy.time_source import CLOCK_TOPIC
from std_srvs.srv import Trigger

from ransac_perception.errors import InputError
from ransac_perception.parameters.parameter_file import ParameterSection
from ransac_perception.pipelines.registry import get_pipeline_type
from ransac_perception.ros import compat, parameters
from ransac_perception.ros.arguments import split_arguments
from ransac_perception.ros.diagnostics_publisher import DiagnosticsPublisher
from ransac_perception.ros.worker import Worker

_SPIN_TIMEOUT_S = 0.1  # bounds the delay of a signal, and of ~/ok turning false
_LAST_FRAME_TIMEOUT_S = 2.0


class _RosLogHandler(logging.Handler):
    """Forwards the pipeline's tracebacks to the node's logger, and so to /rosout."""

    def __init__(self, node: LifecycleNode) -> None:
        super().__init__(logging.ERROR)
        self._node = node

    def emit(self, record: logging.LogRecord) -> None:
        self._node.get_logger().error(self.format(record))


class PipelineNode(LifecycleNode):
    _clock_subscription: Any = None

    def __init__(self, name: str, sections: list[ParameterSection]) -> None:
        super().__init__(name)
        compat.reject_invalid_transitions(self)
        logging.getLogger("ransac_perception").addHandler(_RosLogHandler(self))
        pipeline_type = get_pipeline_type(name)
        config, node_config = parameters.declare_parameters(
            self, pipeline_type.config_type, sections
        )
        pipeline = pipeline_type(config, live=True, node_name=self.get_fully_qualified_name())
        on_warm = self.create_guard_condition(self._autostart_node).trigger
        self.worker = Worker(self, pipeline, node_config.tf_namespace, on_warm)
        for service, handler in pipeline.get_services().items():
            self._create_trigger_service(service, handler)
        self._diagnostics = DiagnosticsPublisher(self, self.worker)
        # A steady clock, because simulated time does not advance when /clock is absent.
        self.create_timer(1.0, self._publish_status, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._should_autostart = node_config.autostart
        self.worker.start()

    def create_subscription(
        self, msg_type: Any, topic: str, *arguments: Any, **options: Any
    ) -> Any:
        """Keep rclpy's /clock subscription out of the executor: only the status needs the time."""
        if topic != CLOCK_TOPIC:
            return super().create_subscription(msg_type, topic, *arguments, **options)
        options["callback_group"] = compat.ExecutorExclusionGroup()
        self._clock_subscription = super().create_subscription(
            msg_type, topic, *arguments, **options
        )
        return self._clock_subscription

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._should_autostart = False  # a lifecycle manager may have acted during the warm-up
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.worker.set_active(True)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.worker.set_active(False)
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.worker.submit_request(self.worker.pipeline.reset)
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._should_autostart = False
        self.worker.set_active(False)
        self.worker.submit_request(self.worker.pipeline.close)
        return TransitionCallbackReturn.SUCCESS

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        """The parameter services call this. A callback would see neither typos nor 1 for 1.0."""
        try:
            config, typed = parameters.apply_request(self, self.worker.config, parameter_list)
            result = super().set_parameters_atomically(typed)
        except Exception as error:  # no value may terminate the node
            return SetParametersResult(successful=False, reason=str(error))
        if result.successful:
            self.worker.config = config
        return result

    def _autostart_node(self) -> None:
        if self._should_autostart:
            self.trigger_configure()
            self.trigger_activate()

    def _publish_status(self) -> None:
        if self.get_clock().ros_time_is_active:
            compat.poll_subscription(self._clock_subscription)
        self._diagnostics.publish_status()

    def _create_trigger_service(self, service: str, handler: Callable[[], str | None]) -> None:
        def run_handler(future: Future) -> None:
            try:
                response = Trigger.Response(success=True, message=handler() or "")
            except Exception as error:
                response = Trigger.Response(success=False, message=str(error))
                if not isinstance(error, InputError):
                    self.get_logger().error(f"{service} failed\n{traceback.format_exc()}")
            future.set_result(response)

        async def respond(_request: Any, _response: Any) -> Any:
            if service == "~/reset":
                self.worker.submit_request(self.worker.reset_baselines)
            future = Future(executor=self.executor)
            self.worker.submit_request(lambda: run_handler(future))
            return await future

        # Reentrant, so that diagnostics and parameters are served while the request is pending.
        self.create_service(Trigger, service, respond, callback_group=ReentrantCallbackGroup())


def spin_node(name: str, argv: list[str], received_signals: list[int]) -> None:
    """Run the node called `name` until a signal is appended to `received_signals`."""
    arguments, sections = split_arguments(argv)
    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(str(error).splitlines()[0]) from error
    try:
        _spin_until_signal(PipelineNode(name, sections), received_signals)
    finally:
        rclpy.shutdown()


def _spin_until_signal(node: PipelineNode, received_signals: list[int]) -> None:
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    worker = node.worker
    while worker.is_alive() and not received_signals:
        executor.spin_once(_SPIN_TIMEOUT_S)
        worker.ok.publish_if_due()
    worker.request_stop()
    worker.join(_LAST_FRAME_TIMEOUT_S)
    worker.ok.publish_final_value()
    if worker.is_alive():  # it is compiling, which can neither be stopped nor outlive Python
        os._exit(0)
    if signal.SIGINT in received_signals:
        worker.pipeline.close()
    executor.shutdown()
    node.destroy_node()
    if worker.error is not None:
        raise worker.error
