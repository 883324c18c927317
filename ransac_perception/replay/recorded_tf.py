"""A bag's tf, loaded before the run. Static edges apply at any position in the bag."""

import contextlib
import functools
from types import SimpleNamespace

from ransac_perception.bags.bag_reader import Bag
from ransac_perception.errors import MessageError
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message, get_child_frame_id
from ransac_perception.messages.tf_buffer import TfBuffer

STATIC_TF = "/tf_static"
DYNAMIC_TF = "/tf"
_LOOKAHEAD_NS = 2 * NANOSECONDS_PER_SECOND


class RecordedTf:
    """`buffer` holds the static edges, and the dynamic ones of `_LOOKAHEAD_NS` from `start`."""

    def __init__(self, bag: Bag, start: int) -> None:
        self._bag, self._start = bag, start
        self._get_static_edges = functools.cache(self._read_static_edges)
        self.buffer = TfBuffer()
        for entry in bag.read_entries(self.select_topics(DYNAMIC_TF), start, start + _LOOKAHEAD_NS):
            with contextlib.suppress(MessageError):  # the pipelines report bad messages
                self.buffer.add(entry.decode_message(), static=False)
        with contextlib.suppress(MessageError):
            self.buffer.add(self.make_static_message(), static=True)

    def are_connected(self, first_frame: str, second_frame: str) -> bool:
        return self.buffer.lookup_transform(first_frame, second_frame, self._start) is not None

    def select_topics(self, port: str, sensor_topic: str = "") -> list[str]:
        """The tf topics for `port`: those in the namespace of `sensor_topic`, or else all."""
        topics = [t.name for t in self._bag.get_topics_of_type(serialization.TF)]
        topics = [topic for topic in topics if topic.endswith(port)]
        own = [topic for topic in topics if sensor_topic.startswith(topic.removesuffix(port[1:]))]
        return own or topics

    def make_static_message(self, sensor_topic: str = "") -> Message:
        """One TFMessage with all static edges."""
        topics = self.select_topics(STATIC_TF, sensor_topic)
        return SimpleNamespace(transforms=[e for t in topics for e in self._get_static_edges(t)])

    def _read_static_edges(self, topic: str) -> list[Message]:
        """Each edge's last value up to the start, or else its first value."""
        edges: dict[str, Message] = {}
        for time, message in self._bag.read_messages(topic):
            for edge in message.transforms:
                child = get_child_frame_id(edge)
                if time <= self._start or child not in edges:
                    edges[child] = edge
        return list(edges.values())
