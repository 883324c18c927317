"""A non-blocking tf buffer, in which static edges persist when time jumps backward."""

from typing import NamedTuple

import numpy as np

from ransac_perception.errors import MessageError
from ransac_perception.geometry.se3 import invert_pose
from ransac_perception.messages.builders import (
    Message,
    get_child_frame_id,
    get_frame_id,
    get_stamp,
    read_pose_vector,
)
from ransac_perception.motion.pose_buffer import PoseBuffer

MAX_FRAMES = 10_000


class TfLookup(NamedTuple):
    pose: np.ndarray
    lag: int  # the largest distance, in ns, from the stamp to the samples of a moving edge


class _Edge(NamedTuple):
    parent: str
    history: PoseBuffer
    static: bool


class TfBuffer:
    def __init__(self) -> None:
        self._edges: dict[str, _Edge] = {}
        # Lookups that use static edges only, by (target, source).
        self._static_lookups: dict[tuple[str, str], TfLookup] = {}

    def add(self, message: Message, static: bool) -> None:
        """Store a TFMessage. An invalid transform raises after the valid ones are stored."""
        error_text = ""
        for stamped in message.transforms:
            parent, child = get_frame_id(stamped), get_child_frame_id(stamped)
            try:
                self._add_transform(parent, child, stamped, static)
            except MessageError as error:
                error_text = f"{parent} -> {child}: {error}"
        if error_text:
            raise MessageError(error_text)

    def clear(self) -> None:
        self._edges.clear()
        self._static_lookups.clear()

    def has_sensor_transforms(self, base_frame: str) -> bool:
        """Whether tf holds any edge other than those from `base_frame` up to its root."""
        return not self._edges.keys() <= set(self._list_ancestors(base_frame))

    def get_parent(self, frame: str) -> str | None:
        return edge.parent if (edge := self._edges.get(frame)) else None

    def get_static_root(self, frame: str) -> str:
        """The highest ancestor that is connected to `frame` by static edges only."""
        ancestors = self._list_ancestors(frame)
        return next((f for f in ancestors[:-1] if not self._edges[f].static), ancestors[-1])

    def lookup_transform(self, target: str, source: str, stamp: int) -> TfLookup | None:
        """`target_from_source` at `stamp`, or None if the frames are not connected."""
        if cached := self._static_lookups.get((target, source)):
            return TfLookup(cached.pose.copy(), 0)
        source_path, target_path = self._list_ancestors(source), self._list_ancestors(target)
        common = next((frame for frame in source_path if frame in target_path), None)
        if common is None:
            return None
        del source_path[source_path.index(common) :], target_path[target_path.index(common) :]
        from_source = self._compose_edges(source_path, stamp)
        from_target = self._compose_edges(target_path, stamp)
        pose = invert_pose(from_target.pose) @ from_source.pose
        if source != target and all(self._edges[f].static for f in source_path + target_path):
            self._static_lookups[target, source] = TfLookup(pose.copy(), 0)
        return TfLookup(pose, max(from_source.lag, from_target.lag))

    def _add_transform(self, parent: str, child: str, stamped: Message, static: bool) -> None:
        values = read_pose_vector(stamped.transform.translation, stamped.transform.rotation)
        edge = self._edges.get(child)
        if edge is None and len(self._edges) >= MAX_FRAMES:
            raise MessageError(f"tf has more than {MAX_FRAMES} frames")
        if edge is None or static or edge.static or edge.parent != parent:
            edge = self._edges[child] = _Edge(parent, PoseBuffer(), static)
            self._static_lookups.clear()
        edge.history.add(get_stamp(stamped), values)

    def _list_ancestors(self, frame: str) -> list[str]:
        """`frame`, its parent, and so on up to the root or to a cycle."""
        ancestors = [frame]
        while (edge := self._edges.get(ancestors[-1])) and edge.parent not in ancestors:
            ancestors.append(edge.parent)
        return ancestors

    def _compose_edges(self, frames: list[str], stamp: int) -> TfLookup:
        pose, lag = np.eye(4), 0
        for frame in frames:
            history = self._edges[frame].history
            pose = history.interpolate_pose(stamp) @ pose
            if not history.is_constant():
                lag = max(lag, history.compute_lag(stamp))
        return TfLookup(pose, lag)
