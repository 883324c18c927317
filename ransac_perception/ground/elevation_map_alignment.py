"""Estimate the odometry's drift in height and tilt from the floor that scan and map share."""

import numpy as np

from ransac_perception.geometry.point_blocks import apply_matrix_row, get_matrix_row
from ransac_perception.geometry.small_matrices import cross, dot
from ransac_perception.ground.elevation_map_binning import GROUND, LabelledPoints
from ransac_perception.ground.elevation_map_cells import MapCells, MapGrid, ScanContext, locate_cell
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.jit import helper

_PROBE_COUNT = 512
_MIN_SAMPLE_SIZE = 20
_CAUCHY_SCALES_M = (0.3, 0.1, 0.04, 0.02, 0.02)  # graduated, so a large step converges too
_TILT_PRIOR_M2 = 0.02  # per sample: a shared floor less than about 15 cm wide gives no tilt
_GOLDEN_RATIO = 0.6180339887498949


@helper
def estimate_floor_offset(
    points: LabelledPoints,
    grid_from_sensor: np.ndarray,
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
) -> tuple[float, float, float]:
    """The plane a x + b y + c, in grid coordinates, by which the scan lies above the map."""
    sample = np.empty((3, _PROBE_COUNT), f32)
    count = _sample_residuals(points, grid_from_sensor, cells, grid, context, sample)
    if count < _MIN_SAMPLE_SIZE:
        return 0.0, 0.0, 0.0
    plane = 0.0, 0.0, 0.0
    for scale in _CAUCHY_SCALES_M:
        plane = _refit_plane(sample, count, plane, scale)
    a, b = plane[0] * grid.resolution, plane[1] * grid.resolution
    return a, b, plane[2] - a * context.origin_x - b * context.origin_y


@helper
def _sample_residuals(
    points: LabelledPoints,
    grid_from_sensor: np.ndarray,
    cells: MapCells,
    grid: MapGrid,
    context: ScanContext,
    sample: np.ndarray,
) -> int:
    """Fill `sample` with x and y in metres from the origin, and the residual. Returns its size."""
    count = 0
    for probe in range(_PROBE_COUNT if len(points.labels) else 0):
        position = probe * _GOLDEN_RATIO
        index = int((position - int(position)) * len(points.labels))
        if points.labels[index] != GROUND:
            continue
        start = index * points.stride
        a, b, c = points.values[start], points.values[start + 1], points.values[start + 2]
        x = apply_matrix_row(get_matrix_row(grid_from_sensor, 0), a, b, c)
        y = apply_matrix_row(get_matrix_row(grid_from_sensor, 1), a, b, c)
        z = apply_matrix_row(get_matrix_row(grid_from_sensor, 2), a, b, c)
        sample[0, count] = (x - context.origin_x) * grid.resolution
        sample[1, count] = (y - context.origin_y) * grid.resolution
        sample[2, count] = z - cells.floor_z[locate_cell(grid, x, y)]
        count += not np.isnan(sample[2, count])
    return count


@helper
def _refit_plane(
    sample: np.ndarray, count: int, plane: tuple[float, float, float], scale: float
) -> tuple[float, float, float]:
    """One iteration of reweighted least squares with the Cauchy loss."""
    a, b, c, inverse_scale = f32(plane[0]), f32(plane[1]), f32(plane[2]), f32(1 / scale)
    xx = xy = yy = sum_x = sum_y = total = xz = yz = sum_z = f32(0)
    for i in range(u64(count)):
        x, y, z = sample[0, i], sample[1, i], sample[2, i]
        error = (z - a * x - b * y - c) * inverse_scale
        weight = f32(1) / (f32(1) + error * error)
        xx, xy, yy = xx + weight * x * x, xy + weight * x * y, yy + weight * y * y
        sum_x, sum_y, total = sum_x + weight * x, sum_y + weight * y, total + weight
        xz, yz, sum_z = xz + weight * x * z, yz + weight * y * z, sum_z + weight * z
    prior = _TILT_PRIOR_M2 * total
    first, second = (xx + prior, xy * 1.0, sum_x * 1.0), (xy * 1.0, yy + prior, sum_y * 1.0)
    third, target = (sum_x * 1.0, sum_y * 1.0, total * 1.0), (xz * 1.0, yz * 1.0, sum_z * 1.0)
    determinant = dot(first, cross(second, third))
    return (
        dot(target, cross(second, third)) / determinant,
        dot(target, cross(third, first)) / determinant,
        dot(target, cross(first, second)) / determinant,
    )
