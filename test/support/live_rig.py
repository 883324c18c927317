"""Run nodes as separate processes and communicate with them over DDS, for tests and benchmarks."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import rclpy
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter, parameter_value_to_python

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import get_stamp
from ransac_perception.ros import qos
from ransac_perception.ros.subscriptions import import_message_class

ROOT = Path(__file__).resolve().parents[2]
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_TIMEOUT_S = 90.0
_POLL_PERIOD_S = 0.1
_CLONE_NEWNS = 0x20000  # from sched.h
_CLONE_NEWNET = 0x40000000


@functools.cache
def prepare_environment() -> None:
    """Compile the nodes' kernels, and configure DDS for this process and its children."""
    script = (
        "from ransac_perception.pipelines import registry, warmup\n"
        "warmup.run_warm_up_tasks(registry.list_warm_up_tasks())"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    os.environ.update(dict.fromkeys(PROFILE_VARIABLES, str(ROOT / "config/fastdds.xml")))
    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
    _isolate_network()


def _isolate_network() -> None:
    """Restrict DDS to loopback and to a domain of its own."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":  # later distros deprecate this variable
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
    os.environ.pop("ROS_STATIC_PEERS", None)
    os.environ.pop("ROS_DISCOVERY_SERVER", None)
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS | _CLONE_NEWNET) == 0:  # requires root
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)


class HealthStatus(NamedTuple):
    """A message of /diagnostics or of ~/health."""

    name: str
    stamp: int
    level: Level
    text: str
    values: dict[str, str]

    @classmethod
    def from_message(cls, message: Any) -> "HealthStatus":
        status = message.status[0]
        values = {pair.key: pair.value for pair in status.values}
        level = Level(ord(status.level))
        return cls(status.name, get_stamp(message), level, status.message, values)

    @property
    def codes(self) -> list[str]:
        return self.values["codes"].split()


class ChildProcess:
    """A process in its own process group, with its output captured in a file."""

    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._directory.name, "log")
        with self._log_path.open("w") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                env={**environment, "ROS_LOG_DIR": self._directory.name},
                cwd=self._directory.name,
                stdout=log,
                stderr=subprocess.STDOUT,
                preexec_fn=os.setpgrp,  # a new session would lose the caller's nice level
            )

    @property
    def log(self) -> str:
        return self._log_path.read_text()

    def wait_for_exit(self) -> int:
        return self.popen.wait(_TIMEOUT_S)

    def send_interrupt(self) -> int:
        """Send SIGINT to the process group, and return the exit status."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGINT)
        try:
            return self.wait_for_exit()
        except subprocess.TimeoutExpired:
            os.killpg(self.popen.pid, signal.SIGKILL)
            raise


class LiveRig(contextlib.ExitStack):
    """The nodes' peer in the ROS graph. It spins only in `spin_for` and while it waits."""

    def __init__(
        self, executables: Path | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        """Without a directory of installed `executables`, the nodes run from this checkout."""
        super().__init__()
        prepare_environment()
        self.environment = dict(environment or os.environ | _make_checkout_environment())
        self.environment["ROS_HOME"] = self.enter_context(tempfile.TemporaryDirectory())
        self._executables = executables
        self._processes: list[ChildProcess] = []
        self._publishers: dict[str, Any] = {}
        context = rclpy.Context()
        context.init(args=[], initialize_logging=False)
        self.callback(context.shutdown)
        self.node = rclpy.create_node("rig", context=context, start_parameter_services=False)
        self.callback(self.node.destroy_node)
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)
        self.callback(self._executor.shutdown)
        self.statuses = self.record_statuses("/diagnostics")

    def start_process(
        self, command: Sequence[object], environment: Mapping[str, str] = {}
    ) -> ChildProcess:
        process = ChildProcess(command, self.environment | dict(environment))
        self._processes.append(process)
        self.callback(process.send_interrupt)
        return process

    def kill_process(self, process: ChildProcess) -> None:
        """Send SIGKILL, which later waits do not treat as a failure."""
        self._processes.remove(process)
        process.popen.kill()
        process.wait_for_exit()

    def start_node(
        self,
        name: str,
        *arguments: object,
        remaps: Mapping[str, str] = {},
        environment: Mapping[str, str] = {},
        faults: Mapping[str, object] = {},
        **parameters: object,
    ) -> ChildProcess:
        """`faults` are the keywords of `support.faulty_node.inject_faults`."""
        command: list[object] = [sys.executable, ROOT / "test/support/faulty_node.py", name, faults]
        if self._executables and not faults:
            command = [self._executables / name]
        command += ["--ros-args", *arguments]
        for flag, rules in (("-r", remaps), ("-p", parameters)):
            command += [word for key, value in rules.items() for word in (flag, f"{key}:={value}")]
        return self.start_process(command, environment)

    def create_subscription(
        self,
        topic: str,
        type_name: str,
        callback: Callable[[Any], Any],
        raw: bool = False,
        **policies: Any,
    ) -> None:
        message_class, profile = import_message_class(type_name), qos.make_profile(100, **policies)
        self.node.create_subscription(message_class, topic, callback, profile, raw=raw)

    def record_topic(
        self,
        topic: str,
        type_name: str,
        convert: Callable[[Any], Any] = lambda message: message,
        **options: Any,
    ) -> list[Any]:
        """A list to which `convert(message)` is appended for each message on `topic`."""
        received: list[Any] = []
        self.create_subscription(
            topic, type_name, lambda message: received.append(convert(message)), **options
        )
        return received

    def record_statuses(self, topic: str) -> list[HealthStatus]:
        return self.record_topic(topic, serialization.DIAGNOSTICS, HealthStatus.from_message)

    def create_publisher(self, topic: str, type_name: str, **policies: Any) -> Any:
        if topic.endswith("/tf_static"):
            policies["durability"] = "transient_local"
        self._publishers[topic] = self.node.create_publisher(
            import_message_class(type_name), topic, qos.make_profile(**policies)
        )
        return self._publishers[topic]

    def wait_for_subscribers(self, topic_types: Mapping[str, str]) -> None:
        """Create a publisher for each topic that has none, and wait until all are matched."""
        publishers = [self._get_publisher(*item) for item in topic_types.items()]
        self.wait_until(lambda: all(publisher.get_subscription_count() for publisher in publishers))

    def publish_message(self, topic: str, type_name: str, message: Any) -> None:
        """Publish a message, or its serialised bytes."""
        if not isinstance(message, bytes):
            message = bytes(serialization.serialize_message(message, type_name))
        self._get_publisher(topic, type_name).publish(message)

    def publish_records(self, records: Iterable[Any]) -> None:
        for record in records:
            self.publish_message(record.topic, record.type, record.message)

    def spin_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (remaining_s := end - time.monotonic()) > 0:
            self._executor.spin_once(remaining_s)

    def wait_until(
        self, condition: Callable[[], Any], on_poll: Callable[[], Any] = lambda: None
    ) -> Any:
        """Spin until `condition` returns a true value, and return it. Calls `on_poll` at 10 Hz."""
        deadline, next_poll = time.monotonic() + _TIMEOUT_S, 0.0
        while not (result := condition()):
            now = time.monotonic()
            if now > deadline or any(process.popen.poll() for process in self._processes):
                logs = "".join(process.log for process in self._processes)
                raise TimeoutError(f"last status: {self.statuses[-1:]}\n{logs}")
            if now >= next_poll:
                on_poll()
                next_poll = now + _POLL_PERIOD_S
            self._executor.spin_once(0.02)
        return result

    def wait_for_status(
        self,
        expected: str | Callable[[HealthStatus], Any],
        on_poll: Callable[[], Any] = lambda: None,
    ) -> HealthStatus:
        """The next status on /diagnostics that contains the text, or satisfies the predicate."""
        matches = expected if callable(expected) else lambda status: expected in status.text
        start = len(self.statuses)
        return self.wait_until(lambda: next(filter(matches, self.statuses[start:]), None), on_poll)

    def wait_for_code(self, code: str, on_poll: Callable[[], Any] = lambda: None) -> HealthStatus:
        """The next status on /diagnostics that has a finding with this code."""
        return self.wait_for_status(lambda status: code in status.codes, on_poll)

    def call_service(
        self,
        service: str,
        service_type: Any,
        on_poll: Callable[[], Any] = lambda: None,
        **fields: Any,
    ) -> Any:
        client = self.node.create_client(service_type, service)
        self.wait_until(client.service_is_ready, on_poll)
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done, on_poll)
        self.node.destroy_client(client)
        return future.result()

    def set_parameter(self, node: str, name: str, value: Any) -> Any:
        """Returns the SetParametersResult."""
        request = [Parameter(name, value=value).to_parameter_msg()]
        response = self.call_service(f"{node}/set_parameters", SetParameters, parameters=request)
        return response.results[0]

    def get_parameter(self, node: str, name: str, on_poll: Callable[[], Any] = lambda: None) -> Any:
        response = self.call_service(f"{node}/get_parameters", GetParameters, on_poll, names=[name])
        return parameter_value_to_python(response.values[0])

    def _get_publisher(self, topic: str, type_name: str) -> Any:
        return self._publishers.get(topic) or self.create_publisher(topic, type_name)


def _make_checkout_environment() -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
