"""Ground segmentation by region-wise plane RANSAC, for any lidar or depth camera."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.codes import ground as codes
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.estimation.ransac_state import STOP_REASONS
from ransac_perception.geometry.point_blocks import flatten_points
from ransac_perception.ground import diagnostics
from ransac_perception.ground.airborne_returns import remove_airborne_returns
from ransac_perception.ground.config import GroundConfig
from ransac_perception.ground.elevation_map import ElevationMap
from ransac_perception.ground.gravity_alignment import LevelFrame, get_level_frame
from ransac_perception.ground.grid import NOWHERE, SECTORS
from ransac_perception.ground.labeling import DROP, OBSTACLE
from ransac_perception.ground.region_fitting import allocate_planes
from ransac_perception.ground.result import Segmentation
from ransac_perception.ground.scan import Scan, Workspace
from ransac_perception.ground.scan_state import make_options
from ransac_perception.jit.clock import compute_deadline
from ransac_perception.locking import InstanceLock, synchronized
from ransac_perception.validation import validate_cloud

MAX_POINTS = 50_000_000
_MAX_CORRUPT_FRACTION = 0.15  # random bytes give about 0.75
_MOUNTING_TOLERANCE = 0.05  # of a rotation matrix's entries; a greater change moves the view


class GroundSegmenter:
    """Splits the scans of one sensor into ground, obstacles and drops.

    >>> segmenter = GroundSegmenter(preset="indoor")
    >>> obstacles = points[segmenter.segment(points).obstacles]

    The keywords override the fields of `config`, which may be replaced between scans.
    """

    def __init__(
        self,
        config: GroundConfig | None = None,
        *,
        preset: str | None = None,
        step_height: float | None = None,
        drop_height: float | None = None,
        max_slope_deg: float | None = None,
        grass_height: float | None = None,
        base_height: float | None = None,
        single_plane: bool | None = None,
        up: Sequence[float] | np.ndarray | None = None,
        body_box: Sequence[float] | np.ndarray | None = None,
        max_trials: int | None = None,
        confidence: float | None = None,
        seed: int | None = None,
        map_size: float | None = None,
        map_resolution: float | None = None,
        min_range: float | None = None,
        max_range: float | None = None,
        max_obstacle_height: float | None = None,
    ) -> None:
        keywords = {name: value for name, value in locals().items() if value is not None}
        changes = {name: keywords[name] for name in keywords.keys() - {"self", "config"}}
        self.config = (config or GroundConfig()).apply_changes(changes)
        self._lock, self._workspace = InstanceLock(), Workspace()
        self.reset()

    @synchronized
    def reset(self) -> None:
        """Discard the priors and the baselines from earlier scans."""
        self._planes = allocate_planes()
        self._ground_streaks = np.zeros(SECTORS, np.int32)
        self._streak_frame: LevelFrame | None = None
        self._height_monitor = diagnostics.SensorHeightMonitor()
        self._tilt_monitor = diagnostics.TiltMonitor()
        self.elevation_map: ElevationMap | None = None

    @synchronized
    def segment(
        self,
        points: ArrayLike,
        base_from_sensor: ArrayLike | None = None,
        *,
        odom_from_base: ArrayLike | None = None,
        stamp: float | None = None,
        deadline_ms: float | None = None,
    ) -> Segmentation:
        """Label (N, 3 or more) points in metres.

        `base_from_sensor` is the 4x4 mounting; without it or the parameter `up`, z is up.
        With the 4x4 `odom_from_base` at `stamp` (seconds), the scan is added to `elevation_map`.
        """
        config, deadline = self.config, compute_deadline(deadline_ms)
        frame = get_level_frame(config, base_from_sensor)
        cloud = validate_cloud("points", points, MAX_POINTS)
        if odom_from_base is None:
            return self._segment_scan(cloud, config, frame, deadline)
        self.elevation_map = self.elevation_map or ElevationMap()
        deadline -= self.elevation_map.update_seconds
        result = self._segment_scan(cloud, config, frame, deadline)
        result.findings += self.elevation_map.integrate_scan(
            points, result, config, base_from_sensor, odom_from_base, stamp
        )
        return result

    def _segment_scan(
        self, cloud: np.ndarray, config: GroundConfig, frame: LevelFrame, deadline: float
    ) -> Segmentation:
        options = make_options(config, frame.base[2], frame.has_ray_origin, frame.sensor_tilt)
        scan = Scan(cloud, frame, options, self._workspace)
        has_ground = scan.fit_planes(self._planes, deadline)
        findings = self._check_floor(scan, has_ground, config, frame)
        if findings and findings[0].level == Level.ERROR:
            return self._make_groundless_result(scan, findings, config, frame)
        streaks = self._get_ground_streaks(frame)
        marks = scan.label_points(self._planes, streaks)
        if (cleaned := scan.remove_dense_reflections()) and cleaned.fit_planes(
            self._planes, deadline
        ):
            scan, marks = cleaned, cleaned.label_points(self._planes, streaks)
        if count := scan.remove_airborne_returns():
            findings.append(codes.AIRBORNE_RETURNS.make_finding(point_count=count))
        report = scan.report
        floor = report.floor_a, report.floor_b, report.floor_c
        findings += diagnostics.check_search(report) + diagnostics.check_visibility(report)
        if frame.is_from_mounting:
            findings += self._tilt_monitor.check_floor(floor, report.slope_tolerance)
        return Segmentation(
            scan.labels,
            scan.heights,
            report.trials,
            report.trials_needed,
            STOP_REASONS[report.stop],
            findings,
            frame,
            floor,
            marks,
            noise=report.noise,
            noise_growth=report.noise_growth,
            inliers=report.inlier_count,
            inlier_fraction=report.inlier_count / max(report.candidate_count, 1),
            coverage=report.coverage,
        )

    def _make_groundless_result(
        self, scan: Scan, findings: list[Finding], config: GroundConfig, frame: LevelFrame
    ) -> Segmentation:
        """Every valid point is an obstacle, or a drop if tf shows that it is under the floor."""
        report, labels = scan.report, (scan.subcells != NOWHERE) * OBSTACLE
        heights, stop = np.full(len(labels), np.nan, np.float32), STOP_REASONS[report.stop]
        findings = diagnostics.check_search(report) + findings
        result = Segmentation(
            labels, heights, report.trials, report.trials_needed, stop, findings, frame
        )
        if findings[-1].code == codes.FLOOR_NOT_VISIBLE.code:
            floor_z, pose = frame.base[2] + self._height_monitor.baseline, frame.level_from_cloud
            is_drop = (scan.heights < floor_z - config.limits.drop_height) & (labels == OBSTACLE)
            marks = scan.cloud[is_drop, :3] @ pose[:3, :3].T + pose[:3, 3]
            # The edge is somewhere before the rays pass the floor's level: mark it halfway there.
            marks[:, :2] *= 0.5 * (floor_z / marks[:, 2:] if floor_z < 0 else 1.0)
            marks[:, 2] = floor_z
            labels[is_drop], result._marks = DROP, marks
        return result

    def _check_floor(
        self,
        scan: Scan,
        has_ground: bool,
        config: GroundConfig,
        frame: LevelFrame,
    ) -> list[Finding]:
        """A finding at level ERROR means that the seed plane, if there is one, is not the floor."""
        report = scan.report
        if report.corrupt_fraction > _MAX_CORRUPT_FRACTION:
            return [codes.CORRUPT_CLOUD.make_finding(fraction=report.corrupt_fraction)]
        if not has_ground:
            return [(codes.NO_GROUND if scan.subcells.any() else codes.NO_POINTS).make_finding()]
        if report.is_planar:
            return [codes.PLANAR_SCAN.make_finding()]
        return self._height_monitor.check_floor(report, frame, config)

    def _get_ground_streaks(self, frame: LevelFrame) -> np.ndarray:
        """They restart when the sensor is turned, as on a pan-tilt unit."""
        previous = self._streak_frame
        if previous is not frame and (
            previous is None
            or np.abs(previous.level_from_cloud - frame.level_from_cloud)[:3, :3].max()
            > _MOUNTING_TOLERANCE
        ):
            self._streak_frame, self._ground_streaks[:] = frame, 0
        return self._ground_streaks


def warm_up() -> None:
    """Load or compile the kernels."""
    floor = np.mgrid[-3:3:0.2, -3:3:0.2, -1:0].reshape(3, -1).T
    segmenter = GroundSegmenter()
    labels = segmenter.segment(floor, odom_from_base=np.eye(4)).labels
    cast(ElevationMap, segmenter.elevation_map).get_summary()
    remove_airborne_returns(*flatten_points(floor), np.zeros(len(floor), np.uint32), labels, 1.0)
