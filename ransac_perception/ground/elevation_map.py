"""An elevation map that follows the robot and keeps what has left the sensors' view."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.codes.terrain import MAP_RESET
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError
from ransac_perception.geometry.point_blocks import flatten_points
from ransac_perception.geometry.se3 import make_rotation_from_z
from ransac_perception.ground.elevation_map_binning import LabelledPoints, ScanCells
from ransac_perception.ground.elevation_map_cells import (
    CellState,
    CellSummary,
    MapCells,
    MapGrid,
    ScanContext,
    summarize_cells,
)
from ransac_perception.ground.elevation_map_rays import Rays
from ransac_perception.ground.elevation_map_update import update_map
from ransac_perception.ground.obstacle_limits import (
    compute_heights,
    compute_range_mask,
    get_sensor_height,
)
from ransac_perception.ground.result import Segmentation
from ransac_perception.ground.terrain_config import TerrainConfig
from ransac_perception.locking import InstanceLock, synchronized
from ransac_perception.motion.pose_jump import PoseJumpDetector
from ransac_perception.validation import validate_cloud, validate_matrix, validate_pose

MAX_POSITION_M = 1e8  # ten times the largest UTM coordinate
_VARIANCE_PER_METRE_M2 = 1e-4  # the growth of a height's variance with travel
_MIN_NOISE_M = 0.01
_MAX_NOISE_M = 0.04
_STATIONARY_RADIUS_M = 0.01
_MIN_SENSOR_HEIGHT_M = 0.1  # a lower origin is a base frame's, and not where the rays start
_ASSUMED_SENSOR_HEIGHT_M = 1.8  # too high rather than too low: such rays clear less
_MAX_SUPPORT_AGE_M = 5.0  # longer than the blind zone that precedes an edge
_MAX_OFFSET_M = 0.5  # of the offset plane at the window's corners, before it is applied
_OCCUPANCY_VALUES = np.array([-1, 0, 100, 100], np.int8)  # by `CellState`


class ElevationMap:
    """A grid in the odometry frame. Its arrays are indexed by y and then x, from `origin`.

    `GroundSegmenter.segment` creates and updates one when it is given `odom_from_base`.
    """

    def __init__(self) -> None:
        self._lock = InstanceLock()
        self._rays = Rays.allocate()
        self.update_seconds = 0.0  # the recent duration of `integrate_scan`
        self.odom_from_base = np.eye(4)
        self._jump_detector = PoseJumpDetector()
        self._scan_index = self._stationary_since = self._first_scan_at_stamp = 0
        self._summary: CellSummary | None = None
        config = TerrainConfig()
        self._allocate(config.map_side_cells, config.map_resolution)

    @property
    def resolution(self) -> float:
        """The side of a cell in metres."""
        return self._resolution

    @property
    def origin(self) -> tuple[float, float]:
        """The x and y of the outer corner of cell [0, 0]."""
        return self._corner[0] * self._resolution, self._corner[1] * self._resolution

    @property
    def state(self) -> np.ndarray:
        """A `CellState` for each cell."""
        return self.get_summary().state

    @property
    def height(self) -> np.ndarray:
        """The z of the floor, of an obstacle's top or of a drop's edge; NaN if unknown."""
        return self.get_summary().height

    @property
    def variance(self) -> np.ndarray:
        """Of `height`, in square metres."""
        return self.get_summary().variance

    @property
    def occupancy(self) -> np.ndarray:
        """As in `nav_msgs/OccupancyGrid`: -1 unknown, 0 free, 100 an obstacle or a drop."""
        return _OCCUPANCY_VALUES.take(self.state)

    @synchronized
    def get_states(self, positions: ArrayLike) -> np.ndarray:
        """The `CellState` at each of the (N, 2 or more) `positions`; unknown outside the map."""
        indices = (np.asarray(positions, float)[..., :2] - self.origin) / self._resolution
        is_inside = ((indices >= 0) & (indices < self._side)).all(axis=-1)
        cells = np.where(is_inside[..., None], indices, 0).astype(np.intp)
        return np.where(is_inside, self.state[cells[..., 1], cells[..., 0]], CellState.UNKNOWN)

    @synchronized
    def get_cell_points(self, mask: np.ndarray) -> np.ndarray:
        """The (N, 3) centres and heights of the cells in a bool `mask`."""
        indices = np.flatnonzero(mask)
        rows, columns = np.divmod(indices, self._side)
        x = (columns + (self._corner[0] + 0.5)) * self._resolution
        y = (rows + (self._corner[1] + 0.5)) * self._resolution
        return np.stack([x, y, self.height.take(indices)], axis=1)

    @synchronized
    def get_summary(self) -> CellSummary:
        """The arrays as of the last scan. Later scans do not modify them."""
        if self._summary is None:
            shape = self._side, self._side
            dtypes = np.uint8, np.float32, np.float32, np.bool_
            self._summary = CellSummary(*(np.empty(shape, dtype) for dtype in dtypes))
            summarize_cells(
                self._cells,
                self._make_grid(),
                self._offset_plane,
                self._first_scan_at_stamp,
                _MAX_NOISE_M**2,
                self._summary,
            )
        return self._summary

    @synchronized
    def integrate_scan(
        self,
        points: ArrayLike,
        segmentation: Segmentation,
        config: Any,
        base_from_sensor: ArrayLike | None,
        odom_from_base: ArrayLike,
        stamp: float | None = None,
    ) -> list[Finding]:
        """Add `points` and their `segmentation`, which was made with the `GroundConfig` `config`.

        Scans of several sensors can share one map, if they are given in the order of `stamp`.
        """
        start_time = time.monotonic()
        cloud, pose = validate_cloud("points", points), _validate_odometry(odom_from_base, stamp)
        if len(cloud) != len(segmentation.labels):
            raise InputError(
                f"points has {len(cloud)} rows, but segmentation has {len(segmentation.labels)}"
            )
        mounting = resolve_mounting(base_from_sensor, config.up)
        step = self._jump_detector.add_pose(pose, stamp)
        if step.is_jump or (config.map_side_cells, config.map_resolution) != self._geometry:
            self._allocate(config.map_side_cells, config.map_resolution)
        self._scan_index += 1
        if step.duration:
            self._first_scan_at_stamp = self._scan_index
        self._update_cells(cloud, segmentation, config, mounting, pose, step.distance)
        self._apply_offset_plane()
        self._summary = None
        # Bounded growth, because the first call includes loading the kernels.
        elapsed = min(time.monotonic() - start_time, 2 * self.update_seconds + 1e-3)
        self.update_seconds += 0.25 * (elapsed - self.update_seconds)
        if not step.is_jump or step.duration < 0:  # a bag that loops is no fault
            return []
        values = {"distance": step.distance, "angle_deg": math.degrees(step.angle)}
        return [MAP_RESET.make_finding(duration=step.duration, **values)]

    @property
    def _geometry(self) -> tuple[int, float]:
        return self._side, self._resolution

    def _allocate(self, side: int, resolution: float) -> None:
        self._side, self._resolution = side, resolution
        self._cells, self._scan = MapCells.allocate(side), ScanCells.allocate(side)
        self._corner = -side // 2, -side // 2  # in cells from the odometry frame's origin
        # Stored heights plus this plane, a x + b y + c in grid coordinates, are odometry heights.
        self._offset_plane = np.zeros(3)
        self._viewpoint = [math.inf] * 3
        self._base_from_floor = np.eye(4)
        self._support_age_m = math.inf  # the travel since `_base_from_floor` was measured

    def _make_grid(self) -> MapGrid:
        column_offset, row_offset = (index % self._side for index in self._corner)
        return MapGrid(self._side, self._resolution, row_offset, column_offset)

    def _follow_robot(self, pose: np.ndarray, mounting: np.ndarray) -> tuple[int, int]:
        """Centre the window on the base. Returns its shift in rows and columns."""
        self.odom_from_base = pose
        position = (pose[:2, 3] / self._resolution).tolist()
        x, y = (math.floor(value + 0.5) - self._side // 2 for value in position)
        shift = y - self._corner[1], x - self._corner[0]
        self._corner = x, y
        if self._first_scan_at_stamp == self._scan_index:
            viewpoint = (pose[:3] @ mounting[:, 3]).tolist()
            if math.dist(viewpoint, self._viewpoint) > _STATIONARY_RADIUS_M:
                self._viewpoint, self._stationary_since = viewpoint, self._scan_index
        return shift

    def _update_cells(
        self,
        cloud: np.ndarray,
        segmentation: Segmentation,
        config: Any,
        mounting: np.ndarray,
        pose: np.ndarray,
        distance: float,
    ) -> None:
        row_shift, column_shift = self._follow_robot(pose, mounting)
        grid_from_sensor = pose[:3] @ mounting
        grid_from_sensor[:2, 3] -= self.origin
        grid_from_sensor[:2] /= self._resolution
        sensor_height = get_sensor_height(segmentation, mounting)
        origin_lift = _ASSUMED_SENSOR_HEIGHT_M if sensor_height < _MIN_SENSOR_HEIGHT_M else 0.0
        noise = min(max(_MIN_NOISE_M, segmentation.noise), _MAX_NOISE_M)
        context = ScanContext(
            scan_index=self._scan_index,
            stationary_since=self._stationary_since,
            row_shift=row_shift,
            column_shift=column_shift,
            origin_x=float(grid_from_sensor[0, 3]),
            origin_y=float(grid_from_sensor[1, 3]),
            origin_height=float(sensor_height + origin_lift),
            min_range=config.min_range,
            max_range=config.max_range or math.inf,
            clearance=config.get_overhead_clearance(sensor_height),
            max_slope=math.tan(math.radians(config.limits.max_slope_deg)),
            drop_height=config.limits.drop_height,
            measurement_variance=noise**2,
            process_variance=_VARIANCE_PER_METRE_M2 * distance,
        )
        heights = compute_heights(cloud, segmentation, mounting)
        marks = np.array(segmentation.drop_marks, np.float32, order="C")
        update_map(
            LabelledPoints(*flatten_points(cloud), segmentation.labels, heights),
            marks[compute_range_mask(marks, config)],
            self._update_support(segmentation, mounting, config, distance),
            mounting,
            grid_from_sensor,
            origin_lift,
            self._offset_plane,
            self._cells,
            self._make_grid(),
            context,
            self._scan,
            self._rays,
        )

    def _update_support(
        self, segmentation: Segmentation, mounting: np.ndarray, config: Any, distance: float
    ) -> np.ndarray:
        """The pose of the floor under the robot, in the base frame.

        At an edge a scan may show only the lower level, but the robot is still on the upper one.
        """
        self._support_age_m += distance
        if (plane := segmentation.plane) is not None:
            base_from_floor = mounting @ plane
            descent = self._base_from_floor[2, 3] - base_from_floor[2, 3]
            if descent < config.limits.step_height or self._support_age_m > _MAX_SUPPORT_AGE_M:
                self._base_from_floor, self._support_age_m = base_from_floor, 0.0
        return self._base_from_floor

    def _apply_offset_plane(self) -> None:
        """Move a large offset into the stored heights, so that their slopes stay true."""
        a, b, c = self._offset_plane.tolist()
        half = self._side / 2
        if abs(c + (a + b) * half) + (abs(a) + abs(b)) * half > _MAX_OFFSET_M:
            x, y = ((np.arange(self._side) - i) % self._side + 0.5 for i in self._corner)
            offsets = (a * x + c + b * y[:, None]).astype(np.float32).ravel()
            for heights in (self._cells.floor_z, self._cells.bottom_z, self._cells.top_z):
                heights[..., :-1] += offsets
            self._offset_plane[:] = 0.0


def resolve_mounting(base_from_sensor: ArrayLike | None, up: tuple[float, ...]) -> np.ndarray:
    """`base_from_sensor`, or else the sensor at the base's origin with `up` along z."""
    if base_from_sensor is not None:
        return validate_matrix("base_from_sensor", base_from_sensor, 4)
    return make_rotation_from_z(*up).T.copy() if any(up) else np.eye(4)


def _validate_odometry(odom_from_base: ArrayLike, stamp: float | None) -> np.ndarray:
    pose = validate_pose("odom_from_base", odom_from_base)
    if math.hypot(*pose[:3, 3]) > MAX_POSITION_M:
        raise InputError(f"odom_from_base is farther than {MAX_POSITION_M:g} m from the origin")
    if stamp is not None and not math.isfinite(stamp):
        raise InputError(f"stamp must be finite, not {stamp}")
    return pose
