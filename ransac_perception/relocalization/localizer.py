"""Follow the odometry's results, decide which frames query the map, and give the map pose."""

import math
import os
from collections.abc import Callable

import numpy as np

from ransac_perception.diagnostics.codes import relocalization as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.locking import InstanceLock, synchronized
from ransac_perception.odometry.result import Odometry
from ransac_perception.relocalization.extraction import FrameImages
from ransac_perception.relocalization.map_file import write_map
from ransac_perception.relocalization.mapper import Mapper, MapSnapshot
from ransac_perception.relocalization.odometry_chain import OdometryChain, Step
from ransac_perception.relocalization.optimization import optimize_graph
from ransac_perception.relocalization.result import Loop, SlamResult
from ransac_perception.relocalization.segment import OdometryFrame, Segment, compute_view_distance

# Queries are one view unit apart; or this far, to confirm a loop or if the camera moves slowly.
_SHORT_QUERY_DISTANCE = 0.5
_SLOW_MOTION_FRAMES = 8
_EAGER_FRAMES = 10  # query every one of this many frames after the map pose becomes unknown
_RETRY_INTERVAL_S = 0.25
_MAX_RETRY_FRAMES = 15  # for stamps that do not advance
_LOST_KEYFRAME_INTERVAL_S = 0.5
_SLICE_RESERVE_S = 0.002  # no slice starts later than this before the frame's deadline
_MAX_DEFERRED_FRAMES = 5  # an older query also uses the frames' spare time
_MAX_QUERY_FRAMES = 30  # an older query is reported as a backlog


class Localizer:
    """With `defers_work`, queries run in `run_idle_work`, after the frame's result is out."""

    def __init__(self, saved: MapSnapshot | None = None, defers_work: bool = False) -> None:
        self.mapper = Mapper(saved)
        self._defers_work = defers_work
        self._lock = InstanceLock()
        self._query_frame_count = 0  # since the last query started
        self._segment: Segment | None = None
        self._frame_segment: Segment | None = None  # the one that positions the current frame
        self._odometry = OdometryChain()
        self._query_stamp = -math.inf
        self._unlocalized_frame_count = 0

    @synchronized
    def end_segment(self) -> None:
        """Declare that the next pose is not connected to the last one."""
        self._odometry.restart()

    @synchronized
    def process_frame(
        self,
        result: Odometry,
        odom_shift: np.ndarray,
        base_from_camera: np.ndarray,
        copy_images: Callable[[], FrameImages] | None,
        deadline: float,
    ) -> SlamResult:
        """Add the map pose to `result`. `copy_images` is None if the frame cannot be a query."""
        if deadline == math.inf and not self._defers_work:
            self.mapper.run_query(deadline)  # what an earlier frame's deadline has left
        self._query_frame_count += 1
        self._frame_segment = self._follow_odometry(result, odom_shift)
        is_metric = result.pose is None or result.scaled
        if copy_images is not None and is_metric and not self.mapper.is_busy:
            self._start_query_if_due(result.stamp, base_from_camera, copy_images)
        if not self._defers_work or self._query_frame_count > _MAX_DEFERRED_FRAMES:
            self.mapper.run_query(deadline - _SLICE_RESERVE_S)
        return self._make_result(result)

    @synchronized
    def run_idle_work(self) -> bool:
        """Run one slice of the pending query, and return whether another one is ready."""
        return self.mapper.run_slice()

    @synchronized
    def get_loops(self) -> list[Loop]:
        return list(self.mapper.loops.values())

    @synchronized
    def compute_trajectory(self) -> tuple[np.ndarray, np.ndarray]:
        snapshot, is_optimal = self.mapper.take_snapshot()
        graph = snapshot.graph if is_optimal else optimize_graph(snapshot.graph)
        return self.mapper.trajectory.compute_map_poses(graph)

    def save_map(self, path: str | os.PathLike[str]) -> None:
        with self._lock.mutex:
            snapshot, is_optimal = self.mapper.take_snapshot()
        write_map(
            path,
            snapshot if is_optimal else snapshot._replace(graph=optimize_graph(snapshot.graph)),
        )

    def _start_query_if_due(
        self, stamp: float, base_from_camera: np.ndarray, copy_images: Callable[[], FrameImages]
    ) -> None:
        segment, odom_from_camera = self._frame_segment, self._odometry.pose @ base_from_camera
        elapsed = abs(stamp - self._query_stamp)
        is_retry_due = elapsed >= _RETRY_INTERVAL_S or self._query_frame_count >= _MAX_RETRY_FRAMES
        is_eager = 0 < self._unlocalized_frame_count < _EAGER_FRAMES
        if segment is None:
            # A frame that the odometry lost may still match the map, as a segment of its own.
            if not (is_retry_due or is_eager) or not len(self.mapper.database):
                return
            self._frame_segment = segment = self.mapper.start_segment(self._segment)
            segment.adds_keyframes = elapsed >= _LOST_KEYFRAME_INTERVAL_S
        elif segment.last_query is not None:
            last_pose = segment.last_query.odom_from_camera
            distance = compute_view_distance(last_pose, odom_from_camera, self.mapper.depth)
            is_confirming = segment.confirmation is not None
            is_waiting = is_confirming or self._unlocalized_frame_count or segment.anchor.node < 0
            is_slow = self._query_frame_count >= _SLOW_MOTION_FRAMES
            is_far = distance >= (_SHORT_QUERY_DISTANCE if is_confirming or is_slow else 1.0)
            if not (is_far or is_eager or (is_waiting and is_retry_due)):
                return
        frame = OdometryFrame(stamp, odom_from_camera, base_from_camera, self._odometry.drift)
        self.mapper.start_query(segment, frame, copy_images())
        self._query_frame_count, self._query_stamp = 0, stamp

    def _make_result(self, result: Odometry) -> SlamResult:
        mapper, segment = self.mapper, self._frame_segment
        map_from_odom = None if segment is None else mapper.get_map_from_odom(segment)
        map_pose = None if map_from_odom is None else map_from_odom @ self._odometry.pose
        self._unlocalized_frame_count = self._unlocalized_frame_count + 1 if map_pose is None else 0
        slam_result = SlamResult(
            **vars(result), map_pose=map_pose, loop_candidates=mapper.candidates
        )
        mapper.candidates = []
        slam_result.findings = result.findings + self._make_findings(slam_result)
        slam_result.values = result.values | {
            "keyframes": len(mapper.database),
            "loops": len(mapper.loops),
        }
        return slam_result

    def _follow_odometry(self, result: Odometry, odom_shift: np.ndarray) -> Segment | None:
        """The segment that the frame's pose belongs to; None if it has no metric, visual pose."""
        step = self._odometry.add_result(result, odom_shift, self.mapper.depth)
        if step is None:
            return None
        previous = self._segment
        if self._segment is None or step not in (Step.CONTINUOUS, Step.BLIND):
            self._segment = self.mapper.start_segment(previous)
            self._unlocalized_frame_count = min(self._unlocalized_frame_count, 1)
            if previous is not None and step is not Step.BREAK:
                self._segment.bridge = previous.make_bridge(is_short=step is Step.SHORT_BRIDGE)
        self.mapper.trajectory.add_pose(result.stamp, self._odometry.pose, self._segment.anchor)
        return None if step is Step.BLIND else self._segment

    def _make_findings(self, result: SlamResult) -> list[Finding]:
        mapper, findings = self.mapper, []
        if result.pose is not None and not result.scaled:
            findings.append(codes.MAP_NEEDS_SCALE.make_finding())
        elif result.pose is not None and result.map_pose is None:
            findings.append(codes.NOT_LOCALIZED.make_finding())
        elif mapper.has_conflict:
            findings.append(codes.MAP_CONFLICT.make_finding())
        if mapper.is_full:
            findings.append(codes.MAP_FULL.make_finding(keyframes=len(mapper.database)))
        if (
            mapper.is_busy
            and not mapper.is_optimizing
            and self._query_frame_count > _MAX_QUERY_FRAMES
        ):
            findings.append(codes.MAPPING_BACKLOG.make_finding(frames=self._query_frame_count))
        if result.loop_candidates and all(c.rejection for c in result.loop_candidates):
            best = max(result.loop_candidates, key=lambda candidate: candidate.inliers)
            if best.inliers:
                findings.append(
                    codes.LOOP_REJECTED.make_finding(
                        fraction=best.inlier_fraction, reason=best.rejection
                    )
                )
        return findings
