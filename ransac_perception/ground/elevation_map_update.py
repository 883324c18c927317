"""The compiled update of the elevation map by one labelled scan."""

import numpy as np

from ransac_perception.geometry.se3 import compose_poses, invert_pose
from ransac_perception.geometry.small_matrices import cross
from ransac_perception.ground.elevation_map_alignment import estimate_floor_offset
from ransac_perception.ground.elevation_map_binning import LabelledPoints, ScanCells, bin_points
from ransac_perception.ground.elevation_map_cells import (
    MapCells,
    MapGrid,
    ScanContext,
    erase_entering_cells,
)
from ransac_perception.ground.elevation_map_clearing import clear_cells
from ransac_perception.ground.elevation_map_floor import fuse_floor, reject_lower_levels
from ransac_perception.ground.elevation_map_marking import mark_drops, mark_obstacles
from ransac_perception.ground.elevation_map_rays import Rays
from ransac_perception.jit import helper, kernel


@kernel
def update_map(
    points: LabelledPoints,
    drop_marks: np.ndarray,
    base_from_floor: np.ndarray,
    base_from_sensor: np.ndarray,
    grid_from_sensor: np.ndarray,
    origin_lift: float,
    offset_plane: np.ndarray,
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    scan: ScanCells,
    rays: Rays,
) -> None:
    """Align one scan with the map, and fuse it. `offset_plane` accumulates the alignments."""
    erase_entering_cells(cells, grid, context.row_shift, context.column_shift)
    offset_plane[2] += offset_plane[0] * context.column_shift + offset_plane[1] * context.row_shift
    _subtract_plane(grid_from_sensor, (offset_plane[0], offset_plane[1], offset_plane[2]))
    offset = estimate_floor_offset(points, grid_from_sensor, cells, grid, context)
    _subtract_plane(grid_from_sensor, offset)
    for axis in range(3):
        offset_plane[axis] += offset[axis]
    origin_z = grid_from_sensor[2, 3] + origin_lift
    ray_count = bin_points(points, grid_from_sensor, origin_z, cells, grid, context, scan, rays)
    sensor_from_floor = compose_poses(invert_pose(base_from_sensor), base_from_floor)
    support_plane = _compute_support_plane(grid_from_sensor, sensor_from_floor)
    reject_lower_levels(cells, grid, context, support_plane, scan)
    fuse_floor(cells, context, scan)
    mark_obstacles(cells, grid, context, scan)
    mark_drops(drop_marks, grid_from_sensor, cells, grid, context, scan)
    clear_cells(cells, grid, context, scan, rays, ray_count, origin_z)


@helper
def _subtract_plane(grid_from_sensor: np.ndarray, plane: tuple[float, float, float]) -> None:
    for column in range(4):
        x, y = grid_from_sensor[0, column], grid_from_sensor[1, column]
        grid_from_sensor[2, column] -= plane[0] * x + plane[1] * y
    grid_from_sensor[2, 3] -= plane[2]


@helper
def _compute_support_plane(
    grid_from_sensor: np.ndarray, sensor_from_floor: np.ndarray
) -> np.ndarray:
    """The a, b and c of the floor under the robot, z = a x + b y + c in grid coordinates."""
    pose = np.zeros((3, 4))
    for row in range(3):
        for column in range(4):
            for k in range(4):
                pose[row, column] += grid_from_sensor[row, k] * sensor_from_floor[k, column]
    x, y, z = cross((pose[0, 0], pose[1, 0], pose[2, 0]), (pose[0, 1], pose[1, 1], pose[2, 1]))
    plane = np.empty(3)
    plane[0], plane[1] = -x / z, -y / z
    plane[2] = pose[2, 3] - plane[0] * pose[0, 3] - plane[1] * pose[1, 3]
    return plane
