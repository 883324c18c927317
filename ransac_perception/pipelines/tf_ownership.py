"""Select the tf edge of the odometry, and detect another publisher of it."""

from collections import deque
from types import SimpleNamespace

import numpy as np

from ransac_perception.diagnostics.codes import motion_inputs as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.messages import builders
from ransac_perception.messages.builders import Message, get_child_frame_id, get_stamp
from ransac_perception.messages.tf_buffer import TfBuffer

_SENT_HISTORY_LENGTH = 256  # an echo returns within a few frames


class OdomTfArbiter:
    """tf allows one parent for each frame, so the edge ends at the top of the base's static chain.

    The node receives its own messages. They are kept out of `transforms`, so every edge in it has
    another publisher.
    """

    def __init__(self, transforms: TfBuffer) -> None:
        self._transforms = transforms
        self._sent: deque[tuple[object, ...]] = deque(maxlen=_SENT_HISTORY_LENGTH)
        self._sent_children: set[str] = set()

    def remove_echoes(self, message: Message) -> Message:
        """The TFMessage `message` without the transforms that this node has sent."""
        others = [
            transform
            for transform in message.transforms
            if get_child_frame_id(transform) not in self._sent_children
            or _compute_key(transform) not in self._sent
        ]
        return SimpleNamespace(transforms=others)

    def check_conflict(self, odom_frame: str, base_frame: str) -> Finding | None:
        """A finding if the edge would give a frame a second parent, or form a cycle."""
        child = self._transforms.get_static_root(base_frame)
        parent = self._transforms.get_parent(child)
        if parent is None and self._transforms.lookup_transform(odom_frame, base_frame, 0):
            parent, child = odom_frame, base_frame
        return (
            None if parent is None else codes.TF_CONFLICT.make_finding(parent=parent, child=child)
        )

    def make_message(
        self, stamp: int, odom_frame: str, base_frame: str, odom_from_base: np.ndarray
    ) -> Message:
        child, pose = self._transforms.get_static_root(base_frame), odom_from_base
        if child != base_frame and (
            tf := self._transforms.lookup_transform(base_frame, child, stamp)
        ):
            pose = pose @ tf.pose
        message = builders.make_tf_message(stamp, {(odom_frame, child): pose})
        self._sent.appendleft(_compute_key(message.transforms[0]))
        self._sent_children.add(child)
        return message


def _compute_key(stamped: Message) -> tuple[object, ...]:
    translation, rotation = stamped.transform.translation, stamped.transform.rotation
    return get_stamp(stamped), translation.x, translation.y, rotation.z, stamped.header.frame_id
