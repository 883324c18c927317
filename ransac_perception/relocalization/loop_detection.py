"""Find the one keyframe that a frame shows, or the reason why no match can be trusted."""

import dataclasses
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.se3 import se3_exp, se3_log
from ransac_perception.relocalization.extraction import FrameFeatures
from ransac_perception.relocalization.keyframe_database import KeyframeDatabase
from ransac_perception.relocalization.pose_graph import (
    MAP_COMPONENT,
    NO_INDEX,
    PoseGraph,
    transform_covariance,
)
from ransac_perception.relocalization.segment import (
    Bridge,
    Confirmation,
    OdometryFrame,
    Segment,
    compute_offsets,
    compute_view_change,
    compute_view_distance,
    measure_keyframes,
)
from ransac_perception.relocalization.verification import Verification, verify_keyframe

# Distances are in view units: see `compute_view_change`.
_MIN_REVISIT_TRAVEL = 2.5  # the odometry itself ties a frame to the keyframes just behind it
_MAX_REVISIT_DISTANCE_RATIO = 0.5  # of the distance to a keyframe to the travel since
_MIN_LOOP_TRAVEL = 6.0  # shorter revisits constrain the graph, but are not reported as loops
_NEIGHBOR_DISTANCE = 1.5  # a keyframe this near the predicted pose is tried before the index
_MIN_KEYFRAME_SPACING = 0.4  # under the shortest distance between queries
_REVISIT_RADIUS = 0.9  # a matched view this near a keyframe adds no other
_SMALL_CORRECTION = 0.5  # within the error of one match, so it needs no other evidence
_DISTINCT_POSE_DISTANCE = 0.75  # two true matches of blurred real images differ by less
_SAME_LOCATION_DISTANCE = 3.0  # candidates this near a better one are tried last
_GATE_CHI_SQUARED = 22.5  # the 99.9 % quantile for 6 degrees of freedom
_GATE_COVARIANCE_FACTOR = 3.0  # drift has a bias, which a sum of step covariances omits
_MAX_DRIFT_FRACTION = 0.05  # of the distance travelled
_RANKED_CANDIDATES = 12
_RECENT_KEYFRAMES = 3  # a surface in these was seen moments ago, so it is no look-alike
_MAX_RUN_NODES = 200  # to either side; bounds the time of a search along a straight run
_MAX_RUN_ANGLE_RAD = np.radians(25.0)  # a larger change of heading ends a straight run
_CONFIRMING_MATCHES = 3
_CONFIRMING_STRONG_MATCHES = 2
_MAX_CONFIRMATION_MISSES = 1

AMBIGUOUS = "another location looks the same"
CONTRADICTS_ODOMETRY = "contradicts the odometry"
PLANAR = "only one plane matches"
UNCONFIRMED = "awaiting confirmation"
_ALIASING_REJECTIONS = AMBIGUOUS, CONTRADICTS_ODOMETRY


class SearchLimits(NamedTuple):
    min_score: float
    max_candidates: int
    max_failures: int


_LOOP_LIMITS = SearchLimits(min_score=0.7, max_candidates=4, max_failures=1)
_RELOCALIZATION_LIMITS = SearchLimits(min_score=0.0, max_candidates=6, max_failures=3)


@dataclasses.dataclass
class Candidate:
    """A keyframe that was compared with the frame."""

    keyframe: int
    node: int
    component: int
    verification: Verification
    rejection: str
    map_from_camera: np.ndarray  # fused with the odometry's prediction, if there is one
    covariance: np.ndarray  # of `map_from_camera` relative to `node`, in the camera frame
    correction: float = np.inf  # the distance from the prediction


class LoopSearch:
    """One frame's search. The graph must not change until `find_match` has returned."""

    def __init__(
        self,
        graph: PoseGraph,
        database: KeyframeDatabase,
        segment: Segment,
        frame: OdometryFrame,
        depth: float,
    ) -> None:
        self._graph, self._database, self._segment, self._frame = graph, database, segment, frame
        self._depth = depth
        self._component = segment.get_component(graph)
        self._map_from_odom = segment.anchor.compute_map_from_odom(graph)
        self.prediction = self._map_from_odom @ frame.odom_from_camera
        expected_component = self._component
        if segment.bridge is not None:
            expected_component = int(graph.nodes["component"][segment.bridge.anchor.node])
        # These arrays are indexed by keyframe.
        self._nodes, self._distances, self._travel = self._measure_keyframes(
            self.prediction, expected_component
        )
        self._is_eligible = (self._travel >= _MIN_REVISIT_TRAVEL) & (
            self._distances <= _MAX_REVISIT_DISTANCE_RATIO * self._travel
        )
        self.candidates: list[Candidate] = []

    def find_match(self, features: FrameFeatures) -> Generator[None, None, Candidate | None]:
        """The accepted candidate. `candidates` then holds all that were tried."""
        if self._is_eligible.any():
            yield from self._verify_candidates(features)
        return self._confirm_match(self._select_match())

    def is_loop(self, match: Candidate) -> bool:
        """Whether the camera has been away from the matched keyframe."""
        return bool(self._travel[match.keyframe] >= _MIN_LOOP_TRAVEL)

    def get_agreeing_candidates(self, match: Candidate) -> list[Candidate]:
        """`match`, and then the other accepted candidates of its component."""
        others = [c for c in self.candidates if c is not match and c.component == match.component]
        return [match, *(candidate for candidate in others if not candidate.rejection)]

    def supports_bridge(self, bridge: Bridge) -> bool:
        """Whether a keyframe confirms the dead reckoning, or nothing contradicts a short one.

        Wheels alone cannot rule out that the robot was carried while it was blind.
        """
        verified = [
            candidate for candidate in self.candidates if not candidate.verification.rejection
        ]
        return (bridge.is_short and not verified) or any(
            self._distances[candidate.keyframe] < np.inf
            and self._compute_distance(candidate.map_from_camera, self.prediction) < 1.0
            for candidate in verified
        )

    def has_aliasing(self) -> bool:
        return any(c.rejection in _ALIASING_REJECTIONS for c in self.candidates)

    def has_conflict(self) -> bool:
        """Whether the view differs from the map at the predicted pose, and matches it elsewhere."""
        return any(
            c.verification.rejection and self._distances[c.keyframe] < 1.0 for c in self.candidates
        ) and any(c.rejection == CONTRADICTS_ODOMETRY for c in self.candidates)

    def count_keyframes_nearby(self, match: Candidate | None) -> tuple[int, int]:
        """How many keyframes near the camera are known to show this view, and how many are not."""
        if match is not None:
            _, distances, _ = self._measure_keyframes(match.map_from_camera, match.component)
            return int(np.count_nonzero(distances < _REVISIT_RADIUS)), 0
        is_known = ~self._is_eligible & (self._distances < _MIN_KEYFRAME_SPACING)
        is_unmatched = self._is_eligible & (self._distances < _REVISIT_RADIUS)
        return int(np.count_nonzero(is_known)), int(np.count_nonzero(is_unmatched))

    def _measure_keyframes(
        self, pose: np.ndarray, component: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        segment = self._segment
        return measure_keyframes(
            self._graph.nodes,
            pose,
            component,
            segment.index,
            segment.distance,
            segment.angle,
            self._depth,
        )

    def _verify_candidates(self, features: FrameFeatures) -> Generator[None, None, None]:
        is_localized = self._component == MAP_COMPONENT
        distances = np.where(self._is_eligible, self._distances, np.inf)
        nearest = int(distances.argmin())
        if distances[nearest] < _NEIGHBOR_DISTANCE:
            candidate = yield from self._verify_keyframe(nearest, features)
            if (
                is_localized
                and not candidate.rejection
                and candidate.correction < _SMALL_CORRECTION
            ):
                return
        limits = _LOOP_LIMITS if is_localized else _RELOCALIZATION_LIMITS
        scores = yield from self._database.compute_scores(features.descriptors)
        failures = 0
        for keyframe in self._rank_keyframes(scores, limits.min_score)[: limits.max_candidates]:
            candidate = yield from self._verify_keyframe(keyframe, features)
            failures += bool(candidate.verification.rejection)
            # After a match, every other location must be tried, since it may look the same.
            if failures >= limits.max_failures and all(c.rejection for c in self.candidates):
                return

    def _rank_keyframes(self, scores: np.ndarray, min_score: float) -> list[int]:
        """Untried keyframes by score, but with each location's best before the others."""
        is_ranked = self._is_eligible & (scores >= min_score)
        is_ranked[[candidate.keyframe for candidate in self.candidates]] = False
        ranked = np.flatnonzero(is_ranked)
        ranked = ranked[np.argsort(-scores[ranked], kind="stable")[:_RANKED_CANDIDATES]]
        poses = dict(
            zip(ranked.tolist(), self._graph.nodes["pose"][self._nodes[ranked]], strict=True)
        )
        distinct: list[int] = []
        repeated: list[int] = []
        for keyframe, pose in poses.items():
            distances = (self._compute_distance(pose, poses[other]) for other in distinct)
            is_repeated = any(distance < _SAME_LOCATION_DISTANCE for distance in distances)
            (repeated if is_repeated else distinct).append(keyframe)
        # The best location gets a second try at once, as its best keyframe may overlap too little.
        return distinct[:1] + repeated[:1] + distinct[1:] + repeated[1:]

    def _verify_keyframe(
        self, keyframe: int, features: FrameFeatures
    ) -> Generator[None, None, Candidate]:
        node = int(self._nodes[keyframe])
        record = self._graph.nodes[node]
        yield
        result = yield from verify_keyframe(features, self._database.get_keyframe(keyframe))
        pose = record["pose"] @ result.keyframe_from_camera
        candidate = Candidate(
            keyframe,
            node,
            int(record["component"]),
            result,
            result.rejection,
            pose,
            result.covariance,
        )
        if not result.rejection and candidate.component == self._component:
            yield
            self._fuse_with_odometry(candidate)
        is_recent = (
            record["segment"] != NO_INDEX and keyframe >= len(self._nodes) - _RECENT_KEYFRAMES
        )
        if (
            result.is_planar
            and not result.rejection
            and not is_recent
            and candidate.correction > _SMALL_CORRECTION
        ):
            candidate.rejection = PLANAR
        self.candidates.append(candidate)
        return candidate

    def _fuse_with_odometry(self, candidate: Candidate) -> None:
        """Gate `candidate` by the drift that is possible since its keyframe; then fuse the two."""
        anchor, camera_from_map = self._segment.anchor, np.linalg.inv(self.prediction)
        drift = transform_covariance(self._map_from_odom, self._frame.drift - anchor.drift)
        candidate.correction = self._compute_distance(candidate.map_from_camera, self.prediction)
        if self._segment.is_revisiting and candidate.correction < _SMALL_CORRECTION:
            # Neighbouring keyframes agree about as well as one match, which saves a graph search.
            drift = transform_covariance(camera_from_map, drift) + candidate.covariance
        else:
            drift += self._graph.compute_path_covariance(anchor.node, candidate.node)
            drift = transform_covariance(camera_from_map, drift)
        innovation = se3_log(camera_from_map @ candidate.map_from_camera)
        gate = _GATE_COVARIANCE_FACTOR * drift + candidate.covariance
        if candidate.correction > _SMALL_CORRECTION and (
            innovation @ np.linalg.solve(gate, innovation) > _GATE_CHI_SQUARED
            or self._exceeds_max_drift(candidate)
        ):
            candidate.rejection = CONTRADICTS_ODOMETRY
            return
        gain = np.linalg.solve(drift + candidate.covariance, drift).T
        candidate.map_from_camera = self.prediction @ se3_exp(gain @ innovation)
        covariance = gain @ candidate.covariance
        candidate.covariance = 0.5 * (covariance + covariance.T)

    def _exceeds_max_drift(self, candidate: Candidate) -> bool:
        """A bound that holds however large the odometry's covariance is."""
        record, segment = self._graph.nodes[candidate.node], self._segment
        offset, _ = compute_offsets(candidate.map_from_camera, self.prediction)
        excess = offset - _MAX_DRIFT_FRACTION * (segment.distance - record["distance"])
        is_large = compute_view_change(excess, 0.0, self._depth) > _SMALL_CORRECTION
        return bool(record["segment"] == segment.index and is_large)

    def _select_match(self) -> Candidate | None:
        """The best verified candidate of the oldest component, unless it is ambiguous."""
        is_aliased = self._graph.nodes["is_aliased"]
        verified = [candidate for candidate in self.candidates if not candidate.rejection]
        best = min(verified, key=lambda c: (c.component, -c.verification.inliers), default=None)
        if best is not None:
            alternatives = [c for c in verified if c.component == best.component]
            spread = max(
                self._compute_distance(c.map_from_camera, best.map_from_camera)
                for c in alternatives
            )
            is_unsupported = best.correction > 1.0 and any(
                self._is_aliased(c.node) for c in alternatives
            )
            if spread > _DISTINCT_POSE_DISTANCE or is_unsupported:
                for candidate in verified:
                    candidate.rejection = AMBIGUOUS
                best = None
        if self.has_aliasing():
            is_aliased[
                [c.node for c in self.candidates if c.rejection in ("", *_ALIASING_REJECTIONS)]
            ] = True
        return best

    def _is_aliased(self, node: int) -> bool:
        """Whether `node`, or another part of the straight run that it is on, has a look-alike.

        If half of an aisle is known to be repeated elsewhere, its other half probably is too.
        """
        nodes, flagged_count = self._graph.nodes, 0
        for run in (nodes[node::-1][:_MAX_RUN_NODES], nodes[node:][:_MAX_RUN_NODES]):
            traces = np.einsum("nij,ij->n", run["pose"][:, :3, :3], nodes["pose"][node, :3, :3])
            is_on_run = np.logical_and.accumulate(traces > 1.0 + 2.0 * np.cos(_MAX_RUN_ANGLE_RAD))
            flagged_count += int(np.count_nonzero(run["is_aliased"] & is_on_run))
        return flagged_count >= 2  # `node` itself counts twice

    def _confirm_match(self, match: Candidate | None) -> Candidate | None:
        """`match`, once enough consecutive queries have agreed with it."""
        segment, odom_from_camera = self._segment, self._frame.odom_from_camera
        previous = segment.confirmation
        if match is None:
            if previous is not None:
                previous.misses += 1
                segment.confirmation = (
                    previous if previous.misses <= _MAX_CONFIRMATION_MISSES else None
                )
            return None
        count = 1
        if previous is not None and previous.component == match.component:
            expected = previous.map_from_odom @ odom_from_camera
            if self._compute_distance(match.map_from_camera, expected) < _SMALL_CORRECTION:
                count += previous.count
        if count >= self._get_required_matches(match):
            segment.confirmation = None
            return match
        map_from_odom = match.map_from_camera @ np.linalg.inv(odom_from_camera)
        segment.confirmation = Confirmation(match.component, map_from_odom, count)
        for candidate in self.candidates:
            candidate.rejection = candidate.rejection or UNCONFIRMED
        return None

    def _get_required_matches(self, match: Candidate) -> int:
        is_expected = self._segment.is_revisiting or not self.is_loop(match)
        if is_expected and match.correction < _SMALL_CORRECTION:
            return 1
        if not match.verification.is_strong and len(self.get_agreeing_candidates(match)) < 2:
            return _CONFIRMING_MATCHES
        # A frame without an anchor has no map to damage, and may have no successor to confirm it.
        return 1 if self._component == NO_INDEX else _CONFIRMING_STRONG_MATCHES

    def _compute_distance(self, first: np.ndarray, second: np.ndarray) -> float:
        return compute_view_distance(first, second, self._depth)
