"""An unbroken stretch of odometry, and how it is attached to the pose graph."""

import array
import dataclasses
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ransac_perception.jit import helper, kernel, kernel_and_helper
from ransac_perception.relocalization.extraction import FrameFeatures
from ransac_perception.relocalization.pose_graph import MAP_COMPONENT, NO_INDEX, PoseGraph

# A change of viewpoint is measured in units at which most keypoints still match.
_VIEW_UNIT_DEPTH_FRACTION = 0.2
_VIEW_UNIT_RAD = math.radians(15.0)
MAX_TRAJECTORY_FRAMES = 1_000_000
_MAX_SPAN_FRAMES = 10_000
_ROW_LENGTH = 17  # a stamp and a 4x4 pose


@helper
def compute_view_change(distance: float, angle: float, depth: float) -> float:
    """A translation (m) and a rotation (rad) in view units, for a scene at `depth` metres."""
    return max(distance / (_VIEW_UNIT_DEPTH_FRACTION * depth), angle / _VIEW_UNIT_RAD)


@kernel_and_helper
def compute_offsets(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The distance and the angle between two poses."""
    squared_distance, trace = 0.0, 0.0
    for row in range(3):
        squared_distance += (first[row, 3] - second[row, 3]) ** 2
        for column in range(3):
            trace += first[row, column] * second[row, column]
    return math.sqrt(squared_distance), math.acos(min(max(0.5 * trace - 0.5, -1.0), 1.0))


@helper
def compute_view_distance(first: np.ndarray, second: np.ndarray, depth: float) -> float:
    """`compute_offsets` in view units."""
    distance, angle = compute_offsets(first, second)
    return compute_view_change(distance, angle, depth)


@kernel
def measure_keyframes(
    nodes: np.ndarray,
    pose: np.ndarray,
    component: int,
    segment: int,
    distance: float,
    angle: float,
    depth: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each keyframe: its node, its view distance from `pose`, and the travel since it.

    The distance is infinite outside `component`, and the travel outside `segment`, in which the
    camera has covered `distance` and `angle`.
    """
    indices, count = np.empty(len(nodes), np.int64), 0
    distances, travel = np.full(len(nodes), math.inf), np.full(len(nodes), math.inf)
    for index, node in enumerate(nodes):
        if node["keyframe"] == NO_INDEX:
            continue
        if node["component"] == component:
            distances[count] = compute_view_distance(node["pose"], pose, depth)
        if node["segment"] == segment:
            travel[count] = compute_view_change(
                distance - node["distance"], angle - node["angle"], depth
            )
        indices[count], count = index, count + 1
    return indices[:count], distances[:count], travel[:count]


class OdometryFrame(NamedTuple):
    stamp: float
    odom_from_camera: np.ndarray
    base_from_camera: np.ndarray
    # The sum of all steps' covariances so far, as twists in the odom frame. The difference between
    # two frames' sums is the covariance of their relative pose.
    drift: np.ndarray


@dataclasses.dataclass
class Anchor:
    """The odom frame relative to a node, so that it follows the node in an optimisation."""

    node: int  # with NO_INDEX, the reference is the map frame
    node_from_odom: np.ndarray
    drift: np.ndarray  # the value of `OdometryFrame.drift` at which the anchor is exact

    def compute_map_from_odom(self, graph: PoseGraph) -> np.ndarray:
        if self.node == NO_INDEX:
            return self.node_from_odom
        return graph.nodes["pose"][self.node] @ self.node_from_odom


@dataclasses.dataclass
class Confirmation:
    """Consecutive matches that agree on a correction which has not been applied yet."""

    component: int
    map_from_odom: np.ndarray
    count: int = 1
    misses: int = 0


class Bridge(NamedTuple):
    """The attachment of the previous segment, which dead reckoning may carry across the break."""

    anchor: Anchor
    last_node: Anchor | None
    is_short: bool


@dataclasses.dataclass
class Segment:
    index: int
    anchor: Anchor
    is_map_origin: bool  # it defines the map frame, so it is localised without a match
    last_node: Anchor | None = None
    bridge: Bridge | None = None  # until the segment has an anchor
    last_query: OdometryFrame | None = None
    reference_view: tuple[OdometryFrame, FrameFeatures] | None = None  # for triangulation
    confirmation: Confirmation | None = None
    is_revisiting: bool = False  # the last query matched a keyframe
    adds_keyframes: bool = True
    distance: float = 0.0
    angle: float = 0.0

    def get_component(self, graph: PoseGraph) -> int:
        if self.anchor.node != NO_INDEX:
            return int(graph.nodes["component"][self.anchor.node])
        return MAP_COMPONENT if self.is_map_origin else NO_INDEX

    def make_bridge(self, is_short: bool) -> Bridge | None:
        if self.anchor.node != NO_INDEX:
            return Bridge(self.anchor, self.last_node, is_short)
        return self.bridge and self.bridge._replace(is_short=is_short and self.bridge.is_short)

    def set_anchor(self, anchor: Anchor) -> None:
        self.bridge = None
        if self.anchor.node == NO_INDEX:  # in place, so that it applies to the earlier frames too
            vars(self.anchor).update(vars(anchor))
        else:
            self.anchor = anchor


class Trajectory:
    """The latest `MAX_TRAJECTORY_FRAMES` odometry poses, each with the anchor of its time."""

    def __init__(self) -> None:
        self._spans: deque[tuple[Anchor, array.array[float]]] = deque()
        self._frame_count = 0

    def add_pose(self, stamp: float, odom_from_base: np.ndarray, anchor: Anchor) -> None:
        spans = self._spans
        if (
            not spans
            or spans[-1][0] is not anchor
            or len(spans[-1][1]) >= _MAX_SPAN_FRAMES * _ROW_LENGTH
        ):
            spans.append((anchor, array.array("d")))
        spans[-1][1].append(stamp)
        spans[-1][1].frombytes(odom_from_base.tobytes())
        self._frame_count += 1
        if self._frame_count > MAX_TRAJECTORY_FRAMES:
            self._frame_count -= len(spans.popleft()[1]) // _ROW_LENGTH

    def compute_map_poses(self, graph: PoseGraph) -> tuple[np.ndarray, np.ndarray]:
        """The stamps (N,) and map_from_base (N, 4, 4)."""
        stamps, poses = [np.empty(0)], [np.empty((0, 4, 4))]
        for anchor, values in self._spans:
            rows = np.array(values).reshape(-1, _ROW_LENGTH)
            stamps.append(rows[:, 0])
            poses.append(anchor.compute_map_from_odom(graph) @ rows[:, 1:].reshape(-1, 4, 4))
        return np.concatenate(stamps), np.concatenate(poses)
