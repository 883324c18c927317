"""Feed a bag's messages to the nodes' pipelines, as live nodes would receive them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace

from ransac_perception.bags.bag_reader import Bag, BagEntry
from ransac_perception.errors import MessageError
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, get_child_frame_id
from ransac_perception.pipelines.frame_result import FrameResult
from ransac_perception.replay.node_selection import ReplayNode, ReplayPlan
from ransac_perception.replay.recorded_tf import DYNAMIC_TF, STATIC_TF

_STARTUP_NS = NANOSECONDS_PER_SECOND  # by which a camera has usually sent its first frame
# Takes a result, and whether it is that of an input frame rather than of another bad message.
ResultHandler = Callable[[ReplayNode, FrameResult, bool], None]


class Player:
    """`time` is the log time of the latest message."""

    def __init__(self, bag: Bag, plan: ReplayPlan, handle_result: ResultHandler) -> None:
        self._bag, self._plan, self._handle_result = bag, plan, handle_result
        self.time = plan.start
        self._subscribers: dict[str, list[tuple[ReplayNode, str]]] = defaultdict(list)
        self._decoding_ms: dict[str, float] = defaultdict(float)
        # Odometers come first, so that the other nodes have the pose at a frame's stamp.
        self._nodes = sorted(plan.nodes, key=lambda node: not node.is_odometer)
        for node in self._nodes:
            for port, topic in plan.list_subscriptions(node):
                self._subscribers[topic].append((node, port))
        self._replaced_frames = {node.name: plan.find_replaced_frame(node) for node in plan.nodes}
        self._pose_publisher = next((node for node in plan.nodes if node.is_odometer), None)
        self._pose_subscribers = [
            node
            for node in plan.nodes
            if hasattr(node.pipeline.config, "odom_frame")
            and not (node.is_odometer or plan.has_recorded_pose(node))
        ]

    @property
    def seconds(self) -> float:
        return self._bag.compute_elapsed_seconds(self.time)

    def play_messages(self) -> Iterator[None]:
        """Process the bag, yielding after each message."""
        for node in self._nodes:
            self._push_latched_messages(node)
        for entry in self._bag.read_entries(self._subscribers, self._plan.start, self._plan.stop):
            self.time = entry.time
            self._push_entry(entry)
            yield
        for node in self._nodes:
            self._process_frames(node, math.inf)

    def _push_latched_messages(self, node: ReplayNode) -> None:
        """Push static tf and CameraInfo, which can be anywhere in the bag."""
        static = self._plan.tf.make_static_message(node.primary_topic)
        node.pipeline.push_message(STATIC_TF, static, self.seconds)
        for port, topic in node.ports.items():
            if port.endswith("camera_info") and (
                info := self._bag.get_latched_message(topic, self.time)
            ):
                node.pipeline.push_message(port, info, self.seconds)
        self._process_frames(node, self.seconds)

    def _push_entry(self, entry: BagEntry) -> None:
        subscribers, now = self._subscribers[entry.channel.topic], self.seconds
        start = time.monotonic()
        try:
            message = entry.decode_message()
        except MessageError as error:
            for node, port in subscribers:
                node.pipeline.reject_message(port, error)
                self._process_frames(node, now, port == node.pipeline.sync.primary_port)
            return
        decoding_ms = 1e3 * (time.monotonic() - start)
        for node, port in subscribers:
            self._decoding_ms[node.name] += decoding_ms
            if port == DYNAMIC_TF:  # a second parent of the base would be reported as a conflict
                frame = self._replaced_frames[node.name]
                edges = [edge for edge in message.transforms if get_child_frame_id(edge) != frame]
                node.pipeline.push_message(port, SimpleNamespace(transforms=edges), now)
            else:
                node.pipeline.push_message(port, message, now)
            if not self._is_pose_pending(node):
                self._process_frames(node, now)

    def _is_pose_pending(self, node: ReplayNode) -> bool:
        """Whether `node` should wait for the odometer, which is starting or waits for an input."""
        if self._pose_publisher is None or node not in self._pose_subscribers:
            return False
        odometer = self._pose_publisher.pipeline
        is_starting = not odometer.counts["frames"] and self.time < self._plan.start + _STARTUP_NS
        return is_starting or odometer.has_waiting_frames()

    def _process_frames(self, node: ReplayNode, now: float, has_bad_frame: bool = False) -> None:
        subscribers = self._pose_subscribers if node is self._pose_publisher else []
        has_result = False
        while result := node.pipeline.process_next_frame(now):
            if result.frame is None and has_bad_frame:
                result.health.stamp = self.time  # its header cannot be read
            is_frame = result.frame is not None or has_bad_frame
            if is_frame:
                result.health.elapsed_ms += self._decoding_ms.pop(node.name, 0.0)
            self._handle_result(node, result, is_frame)
            has_result = True
            for subscriber in subscribers if DYNAMIC_TF in result.outputs else ():
                subscriber.pipeline.push_message(
                    DYNAMIC_TF, result.outputs[DYNAMIC_TF](), self.seconds
                )
        for subscriber in subscribers if has_result else ():
            self._process_frames(subscriber, self.seconds)
