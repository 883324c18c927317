"""The base class of pipelines: buffering, synchronisation, tf, the time budget and health.

A host (a node or replay) calls `warm_up` once, `push_message` for each message, and
`process_next_frame` until it returns None. `now` is the host's clock in seconds: monotonic in a
node, and the bag's time in replay. Other threads may only call `monitor.take_window` and read
`counts`, `config` and `budget`.
"""

import abc
import dataclasses
import logging
import math
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

from ransac_perception.diagnostics.codes import frame as codes
from ransac_perception.diagnostics.health import Health, HealthMonitor
from ransac_perception.errors import InputError, MessageError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message, get_stamp
from ransac_perception.messages.synchronizer import (
    MAX_QUEUE_LENGTH,
    MessageSet,
    Synchronizer,
    SyncTolerance,
)
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.parameters.declarations import Config, declare_parameter
from ransac_perception.pipelines.extrinsics import Extrinsics, ExtrinsicsResolver
from ransac_perception.pipelines.frame_result import (
    HEALTH_OUTPUTS,
    FrameResult,
    InputPort,
    OutputPort,
)
from ransac_perception.pipelines.time_budget import AUTOMATIC_DEADLINE, TimeBudget
from ransac_perception.pipelines.warmup import WarmUpTask, run_warm_up_tasks

TF_INPUTS = {
    "/tf": InputPort((serialization.TF,), False),
    "/tf_static": InputPort((serialization.TF,), False),
}
_MAX_STAMP_NS = 2**31 * NANOSECONDS_PER_SECOND - 1  # a header's seconds are an int32
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PipelineConfig(Config):
    deadline_ms: float = declare_parameter(
        AUTOMATIC_DEADLINE,
        "Time budget of a complete frame. 0 is off. -1 is 80 % of the period between input stamps "
        "(at least 10 ms) in a live node, and off in replay.",
        -1.0,
        60_000.0,
    )
    warning_share: float = declare_parameter(
        0.7, "Warn when the inlier fraction falls below this fraction of its baseline.", 0.0, 1.0
    )


@dataclasses.dataclass(frozen=True)
class MountedConfig(PipelineConfig):
    base_frame: str = declare_parameter("base_link", "The robot's base: x forward, z up.")
    mounting: tuple[float, ...] = declare_parameter(
        (0.0,) * 6,
        "The sensor in base_frame as x, y, z (m), roll, pitch, yaw (rad); for a camera, of its "
        "body (x forward, z up). All zeros: take it from tf.",
        -1000.0,
        1000.0,
    )
    tf_wait_ms: float = declare_parameter(
        200.0, "How long a frame may wait for its transform.", 0.0, 2000.0
    )


Settings = TypeVar("Settings", bound=PipelineConfig)


class Pipeline(abc.ABC, Generic[Settings]):
    name: ClassVar[str]
    config_type: ClassVar[type[PipelineConfig]]
    own_outputs: ClassVar[dict[str, OutputPort]]

    def __init__(self, config: Settings, *, live: bool = False, node_name: str = "") -> None:
        """A live pipeline skips frames rather than fall behind, and budgets by the input rate."""
        self.config = config
        self.live = live
        self.node_name = node_name or self.name
        self.hardware_id = "none"
        self.topics: dict[str, str] = {}  # the resolved topic of each port, set by the host
        self.outputs = self.own_outputs | HEALTH_OUTPUTS
        self.requested_outputs = frozenset[str]()  # those with a consumer, set by the host
        self.counts = {"frames": 0, "skipped": 0, "bad_messages": 0, "internal_errors": 0}
        self.monitor = HealthMonitor()
        self.budget = TimeBudget(live)
        self.transforms = TfBuffer()
        self.sync = Synchronizer(self.get_primary_port())
        self._extrinsics = ExtrinsicsResolver(self.transforms)
        self._error_results: deque[FrameResult] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._last_stamp = 0
        self._logged_error_origins: set[tuple[object, ...]] = set()

    @abc.abstractmethod
    def get_input_ports(self) -> dict[str, InputPort]:
        """The ports for the current config. Each message of the first (primary) one is a frame."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Discard the state that was estimated from earlier frames."""

    @abc.abstractmethod
    def process_frame(
        self, frame: MessageSet, mounting: Extrinsics, deadline: float
    ) -> FrameResult:
        """Process one frame by `deadline` (monotonic seconds). May raise `InputError`."""

    def get_warm_up_tasks(self) -> list[WarmUpTask]:
        """Module-level functions that load every kernel of the current config, slowest first.

        On a cold cache they run in parallel processes, so they should share few kernels.
        """
        return []

    def warm_up(self) -> None:
        """Load or compile every kernel that a frame can need."""
        run_warm_up_tasks(self.get_warm_up_tasks())

    def run_idle_work(self) -> bool:
        """Do about 1 ms of deferred work while no frame is ready. Returns whether more remains."""
        return False

    def close(self) -> None:
        """A node calls this when the user stops it, with SIGINT or a lifecycle shutdown."""

    def get_services(self) -> dict[str, Callable[[], str | None]]:
        """The handlers of a node's `std_srvs/Trigger` services, which run between frames.

        A handler returns the response's message, or raises `InputError` to fail the request.
        """
        return {"~/reset": self.reset}

    def get_secondary_ports(self) -> dict[str, SyncTolerance]:
        """The ports whose messages are synchronised with those of the primary port."""
        return {}

    def buffer_message(self, port: str, message: Message, now: float) -> None:
        """Buffer a message. Extend this for ports that are not part of a frame."""
        if port in TF_INPUTS:
            self.transforms.add(message, static=port == "/tf_static")
        else:
            self.sync.add(port, message, now)

    def is_ready(self, frame: MessageSet, now: float) -> bool:
        """False while the frame should wait for more messages."""
        return self.sync.match_secondary_messages(frame, self.get_secondary_ports(), now)

    def configure(self, config: Settings) -> None:
        """Replace the config between frames. `get_input_ports()` may change with it."""
        self.config = config
        if self.get_primary_port() != self.sync.primary_port:
            self.sync = Synchronizer(self.get_primary_port())

    def get_primary_port(self) -> str:
        return next(iter(self.get_input_ports()))

    def push_message(self, port: str, message: Message, now: float) -> None:
        """Buffer a message. An error is not raised but reported by `process_next_frame`."""
        try:
            if port == self.sync.primary_port:
                self.budget.add_frame(_read_frame_stamp(message), now)
            self.buffer_message(port, message, now)
        except Exception as error:
            self.reject_message(port, error)

    def reject_message(self, port: str, error: Exception) -> None:
        """Count and report an error in decoding an input or in building an output."""
        self.report_error(f"a message on {port}", error)

    def report_error(self, subject: str, error: Exception) -> None:
        """Queue a result that reports `error`, which occurred while processing `subject`."""
        self._error_results.append(self._make_error_result(subject, error))

    def has_waiting_frames(self) -> bool:
        """If true, poll `process_next_frame` even if nothing arrives: a wait may time out."""
        return bool(self.sync.frames)

    def process_next_frame(self, now: float) -> FrameResult | None:
        """Process one frame if one is ready. At the end of the input pass `math.inf`."""
        if self._error_results:
            return self._finalize_result(self._error_results.popleft())
        try:
            ready = self._pop_ready_frame(now)
        except Exception as error:
            self.counts["skipped"] += len(self.sync.frames)
            self.sync.frames.clear()  # or the frame that raised would block the queue
            return self._finalize_result(self._make_error_result("a frame", error))
        if ready is None:
            return None
        frame, extrinsics = ready
        self._last_stamp, self.hardware_id = frame.stamp, frame.frame_id or "none"
        self.counts["frames"] += 1
        start = time.monotonic()
        deadline = start + self.budget.get_processing_seconds(self.config.deadline_ms)
        try:
            result = self.process_frame(frame, extrinsics, deadline)
        except Exception as error:  # one frame must not terminate the host
            result = self._make_error_result("a frame", error)
        elapsed_s = time.monotonic() - start
        self.budget.record_processing(elapsed_s)
        result.frame = frame
        result.health.elapsed_ms = 1e3 * elapsed_s
        result.health.findings += extrinsics.findings
        return self._finalize_result(result)

    def _pop_ready_frame(self, now: float) -> tuple[MessageSet, Extrinsics] | None:
        frames = self.sync.frames
        ready = []
        for index, frame in enumerate(frames):
            # Frames beyond the queue's length time out at once.
            frame_now = now if len(frames) - index <= MAX_QUEUE_LENGTH else math.inf
            if not self.is_ready(frame, frame_now):
                break
            if (extrinsics := self._resolve_extrinsics(frame, frame_now)) is None:
                break
            ready.append((frame, extrinsics))
        if not ready:
            return None
        selected = 0
        if not self.budget.can_process_backlog(len(ready) - 1):
            # Prefer the frame with the most messages, then the newest.
            selected = max(range(len(ready)), key=lambda i: (len(ready[i][0].messages), i))
        self.counts["skipped"] += selected
        for _ in range(selected + 1):
            frames.popleft()
        return ready[selected]

    def _resolve_extrinsics(self, frame: MessageSet, now: float) -> Extrinsics | None:
        config = self.config
        if not isinstance(config, MountedConfig):
            return Extrinsics(None)
        if any(config.mounting):
            return Extrinsics(make_pose_from_euler(config.mounting))
        timeout_s = config.tf_wait_ms / 1e3
        return self._extrinsics.resolve_extrinsics(frame, config.base_frame, timeout_s, now)

    def _make_error_result(self, subject: str, error: Exception) -> FrameResult:
        if isinstance(error, InputError):
            self.counts["bad_messages"] += 1
            finding = codes.BAD_MESSAGE.make_finding(subject=subject, cause=error)
            return FrameResult(Health("bad message", [finding]))
        self.counts["internal_errors"] += 1
        stack = traceback.walk_tb(error.__traceback__)
        origin = (type(error), *((frame.f_code.co_filename, line) for frame, line in stack))
        if origin not in self._logged_error_origins:
            self._logged_error_origins.add(origin)
            _LOGGER.error("%s failed on %s", self.node_name, subject, exc_info=error)
        summary = "".join(traceback.format_exception_only(error)).strip().partition("\n")[0]
        finding = codes.INTERNAL_ERROR.make_finding(subject=subject, error=f"({summary})")
        return FrameResult(Health("internal error", [finding]))

    def _finalize_result(self, result: FrameResult) -> FrameResult:
        health = result.health
        health.stamp = self._last_stamp
        health.budget_ms = 1e3 * self.budget.get_frame_seconds(self.config.deadline_ms)
        health.values |= self.counts
        self.monitor.evaluate_frame(health, self.config.warning_share)
        result.add_health_outputs(self.node_name, self.hardware_id)
        return result


def _read_frame_stamp(message: Message) -> int:
    stamp = get_stamp(message)
    if stamp > _MAX_STAMP_NS:
        raise MessageError(f"its stamp of {stamp} ns does not fit in an output's header")
    return stamp
