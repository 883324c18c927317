"""Build a map from keyframes, and keep the odometry localised in it."""

import math
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.jit import get_monotonic_time
from ransac_perception.relocalization.extraction import (
    FrameFeatures,
    FrameImages,
    extract_features,
    triangulate_depths,
)
from ransac_perception.relocalization.keyframe_database import (
    MAX_KEYFRAME_POINTS,
    MAX_KEYFRAMES,
    Keyframe,
    KeyframeDatabase,
)
from ransac_perception.relocalization.loop_detection import Candidate, LoopSearch
from ransac_perception.relocalization.optimization import optimize_graph
from ransac_perception.relocalization.pose_graph import (
    MAP_COMPONENT,
    MAX_NODES,
    NO_INDEX,
    PoseGraph,
    transform_covariance,
)
from ransac_perception.relocalization.result import Loop, LoopCandidate
from ransac_perception.relocalization.segment import (
    Anchor,
    OdometryFrame,
    Segment,
    Trajectory,
    compute_offsets,
    compute_view_distance,
)
from ransac_perception.relocalization.verification import compute_median

_INITIAL_DEPTH_M = 2.0
_MIN_KEYFRAME_POINTS = 50
# Distances are in view units: see `compute_view_change`.
_MIN_TRIANGULATION_DISTANCE = 0.5
_LARGE_CORRECTION = 0.5  # is distributed over the graph at once
_MAX_UNMATCHED_NEIGHBORS = 3  # versions of one view, for changes of lighting or furniture
_MAX_LOOPS_PER_KEYFRAME = 2  # further revisits localise the camera without adding to the graph
_MIN_DEFERRED_LOOPS = 20
_DEFERRED_LOOPS_PER_NODE = 0.1  # keeps the optimiser's amortised cost per query constant
_MIN_VARIANCE = 1e-9  # keeps an edge's covariance positive definite when the camera has not moved


class MapSnapshot(NamedTuple):
    """The map at one time. The database is append-only, so it is shared and not copied."""

    graph: PoseGraph
    database: KeyframeDatabase


class Mapper:
    """Runs one query at a time, in slices of about a millisecond."""

    def __init__(self, saved: MapSnapshot | None = None) -> None:
        self.graph, self.database = saved or (PoseGraph(), KeyframeDatabase())
        self.trajectory = Trajectory()
        self.depth = _INITIAL_DEPTH_M  # the scene's median
        self.candidates: list[LoopCandidate] = []  # since the caller last cleared it
        self.has_conflict = False
        self.loops: dict[int, Loop] = {}  # by edge
        self._segment_count = 0
        self._deferred_loop_count = 0
        self._query: Generator[None, None, None] | None = None
        self._optimization: Future[PoseGraph] | None = None
        self._may_block = True

    def __getstate__(self) -> dict[str, Any]:
        self.run_query(math.inf)  # a generator cannot be copied
        return vars(self)

    @property
    def is_busy(self) -> bool:
        return self._query is not None

    @property
    def is_optimizing(self) -> bool:
        """Whether the query is waiting for the optimiser's thread."""
        return self._optimization is not None and not self._optimization.done()

    @property
    def is_full(self) -> bool:
        return len(self.database) >= MAX_KEYFRAMES or len(self.graph.nodes) >= MAX_NODES

    def start_segment(self, previous: Segment | None) -> Segment:
        """A segment that is provisionally positioned as `previous`, if there is one."""
        map_from_odom = (
            np.eye(4) if previous is None else previous.anchor.compute_map_from_odom(self.graph)
        )
        is_map_origin = not len(self.graph.nodes)
        if is_map_origin:
            self._query = None  # or two segments would define the map frame
        self._segment_count += 1
        self.has_conflict = False
        anchor = Anchor(NO_INDEX, map_from_odom, np.zeros((6, 6)))
        return Segment(self._segment_count, anchor, is_map_origin)

    def start_query(self, segment: Segment, frame: OdometryFrame, images: FrameImages) -> None:
        if segment.last_query is not None:
            distance, angle = compute_offsets(
                segment.last_query.odom_from_camera, frame.odom_from_camera
            )
            segment.distance += distance
            segment.angle += angle
        segment.last_query = frame
        self._query = self._process_query(segment, frame, images)

    def run_query(self, deadline: float) -> None:
        """Run slices of the query until it ends or the monotonic time `deadline` has passed."""
        while self._query is not None and get_monotonic_time() < deadline:
            if not self.run_slice(may_block=deadline == math.inf):
                return

    def run_slice(self, may_block: bool = False) -> bool:
        """Run one slice of the query, and return whether another one is ready."""
        query, self._query = self._query, None  # an exception ends the query
        self._may_block = may_block
        if query is not None and next(query, NO_INDEX) is None:
            self._query = query
        return self.is_busy and (may_block or not self.is_optimizing)

    def get_map_from_odom(self, segment: Segment) -> np.ndarray | None:
        """None unless `segment` is localised in the map frame."""
        if segment.get_component(self.graph) != MAP_COMPONENT:
            return None
        return segment.anchor.compute_map_from_odom(self.graph)

    def compute_loop_endpoints(self, max_count: int) -> np.ndarray:
        """The camera positions (N, 2, 3) of the latest loops in the map frame."""
        edges, nodes = self.graph.edges[list(self.loops)[-max_count:]], self.graph.nodes
        pairs = np.column_stack([edges["first"], edges["second"]])
        return nodes["pose"][pairs[nodes["component"][pairs[:, 0]] == MAP_COMPONENT], :3, 3]

    def take_snapshot(self) -> tuple[MapSnapshot, bool]:
        """A copy of the map, and whether all of its loops have been optimised."""
        graph = PoseGraph(self.graph.nodes, self.graph.edges)
        return MapSnapshot(graph, self.database), not self._deferred_loop_count

    def _process_query(
        self, segment: Segment, frame: OdometryFrame, images: FrameImages
    ) -> Generator[None, None, None]:
        features = yield from extract_features(images)
        yield
        if images.right is None and images.depth_lookup is None:
            features = self._triangulate_features(segment, frame, features)
        depth = compute_median(features.depths, _MIN_KEYFRAME_POINTS // 2)
        self.depth = self.depth if math.isnan(depth) else depth
        search = LoopSearch(self.graph, self.database, segment, frame, self.depth)
        match = yield from search.find_match(features)
        yield
        self._report_candidates(search, frame, match)
        if match is None and segment.bridge is not None and search.supports_bridge(segment.bridge):
            segment.last_node = segment.bridge.last_node
            segment.set_anchor(segment.bridge.anchor)
        changes_component = match is not None and match.component != segment.get_component(
            self.graph
        )
        self._update_map(segment, frame, features, search, match)
        segment.is_revisiting = match is not None
        limit = max(_MIN_DEFERRED_LOOPS, _DEFERRED_LOOPS_PER_NODE * len(self.graph.nodes))
        is_large = (
            match is not None and not changes_component and match.correction > _LARGE_CORRECTION
        )
        if self._deferred_loop_count >= (1 if is_large else limit):
            yield
            yield from self._optimize_graph()

    def _triangulate_features(
        self, segment: Segment, frame: OdometryFrame, features: FrameFeatures
    ) -> FrameFeatures:
        if segment.reference_view is not None:
            previous_frame, previous_features = segment.reference_view
            previous_pose, pose = previous_frame.odom_from_camera, frame.odom_from_camera
            depths = triangulate_depths(
                features, previous_features, np.linalg.solve(previous_pose, pose)
            )
            features = features._replace(depths=depths)
            if compute_view_distance(previous_pose, pose, self.depth) < _MIN_TRIANGULATION_DISTANCE:
                return features
        segment.reference_view = frame, features
        return features

    def _report_candidates(
        self, search: LoopSearch, frame: OdometryFrame, match: Candidate | None
    ) -> None:
        stamps = self.graph.nodes["stamp"]
        self.candidates += [
            LoopCandidate(
                float(stamps[candidate.node]),
                frame.stamp,
                candidate.verification.inlier_fraction,
                candidate.verification.inliers,
                candidate.rejection,
            )
            for candidate in search.candidates
        ]
        self.has_conflict = match is None and search.has_conflict()

    def _update_map(
        self,
        segment: Segment,
        frame: OdometryFrame,
        features: FrameFeatures,
        search: LoopSearch,
        match: Candidate | None,
    ) -> None:
        matched_count, unmatched_count = search.count_keyframes_nearby(match)
        # Coarse pyramid levels come last, and are the ones that match from farther away.
        rows = np.flatnonzero(features.depths > 0.0)[-MAX_KEYFRAME_POINTS:]
        is_new_view = not matched_count and unmatched_count < _MAX_UNMATCHED_NEIGHBORS
        adds_keyframe = segment.adds_keyframes and is_new_view and len(rows) >= _MIN_KEYFRAME_POINTS
        is_anchored = segment.anchor.node != NO_INDEX
        is_localized = segment.get_component(self.graph) == MAP_COMPONENT
        adds_loop = match is not None and (
            self._has_room_for_loop(match) or (is_anchored and match.correction > _LARGE_CORRECTION)
        )
        camera_from_odom = np.linalg.inv(frame.odom_from_camera)
        if (adds_keyframe or adds_loop) and not self.is_full:
            node = self._add_node(segment, frame, search, match)
            if adds_keyframe:
                points = features.compute_rays()[rows] * features.depths[rows, None]
                keyframe = self.database.add_keyframe(Keyframe(points, features.descriptors[rows]))
                self.graph.nodes["keyframe"][node] = keyframe
            segment.last_node = Anchor(node, camera_from_odom, frame.drift)
            segment.set_anchor(segment.last_node)
        elif match is not None and (match.component == MAP_COMPONENT or not is_localized):
            node_from_camera = np.linalg.solve(
                self.graph.nodes["pose"][match.node], match.map_from_camera
            )
            drift = frame.drift - transform_covariance(frame.odom_from_camera, match.covariance)
            segment.set_anchor(Anchor(match.node, node_from_camera @ camera_from_odom, drift))

    def _has_room_for_loop(self, candidate: Candidate) -> bool:
        return bool(self.graph.nodes["loop_count"][candidate.node] < _MAX_LOOPS_PER_KEYFRAME)

    def _add_node(
        self, segment: Segment, frame: OdometryFrame, search: LoopSearch, match: Candidate | None
    ) -> int:
        graph, last_node, anchor = self.graph, segment.last_node, segment.anchor
        is_same_component = match is not None and match.component == segment.get_component(graph)
        pose = match.map_from_camera if match and is_same_component else search.prediction
        node = graph.add_node(
            pose=pose,
            base_from_camera=frame.base_from_camera,
            stamp=frame.stamp,
            keyframe=NO_INDEX,
            segment=segment.index,
            distance=segment.distance,
            angle=segment.angle,
            is_aliased=search.has_aliasing(),
        )
        if last_node is not None:
            self._add_anchor_edge(last_node, node, frame, is_loop=False)
        is_anchored_by_match = anchor.node != NO_INDEX and (
            last_node is None or anchor.node != last_node.node
        )
        if is_anchored_by_match and not is_same_component:
            self._add_anchor_edge(anchor, node, frame, is_loop=True)
        if match is not None:
            for candidate in search.get_agreeing_candidates(match):
                if candidate is match or self._has_room_for_loop(candidate):
                    self._add_loop_edge(candidate, node, search.is_loop(candidate))
        if is_same_component or (is_anchored_by_match and match is None):
            graph.nodes["pose"][node] = pose  # its first edge has moved it to the odometry's pose
        return node

    def _add_anchor_edge(
        self, anchor: Anchor, node: int, frame: OdometryFrame, is_loop: bool
    ) -> None:
        pose = frame.odom_from_camera
        covariance = transform_covariance(np.linalg.inv(pose), frame.drift - anchor.drift)
        variances, axes = np.linalg.eigh(covariance)
        covariance = (axes * np.maximum(variances, _MIN_VARIANCE)) @ axes.T
        self._deferred_loop_count += is_loop
        self.graph.add_edge(anchor.node, node, anchor.node_from_odom @ pose, covariance, is_loop)

    def _add_loop_edge(self, match: Candidate, node: int, is_reported: bool) -> None:
        result = match.verification
        edge = self.graph.add_edge(
            match.node, node, result.keyframe_from_camera, result.covariance, True
        )
        self._deferred_loop_count += 1
        if is_reported:
            first, second = self.graph.nodes[match.node], self.graph.nodes[node]
            first_from_camera = first["base_from_camera"] @ result.keyframe_from_camera
            self.loops[edge] = Loop(
                float(first["stamp"]),
                float(second["stamp"]),
                first_from_camera @ np.linalg.inv(second["base_from_camera"]),
                result.inlier_fraction,
                result.inliers,
            )

    def _optimize_graph(self) -> Generator[None, None, None]:
        """A sparse factorisation cannot be sliced, so under a deadline it gets a thread."""
        if self._may_block:
            self.graph = optimize_graph(self.graph)
        else:
            executor = ThreadPoolExecutor(1, "pose_graph")
            future = self._optimization = executor.submit(optimize_graph, self.graph)
            executor.shutdown(wait=False)
            while not (self._may_block or future.done()):
                yield
            self._optimization = None
            self.graph = future.result()
        self._deferred_loop_count = 0
        for edge in np.flatnonzero(~self.graph.edges["is_active"]).tolist():
            self.loops.pop(edge, None)
