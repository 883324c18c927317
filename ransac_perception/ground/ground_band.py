"""The height above the surface up to which each cell's points are ground.

The band is short of the step height, so that errors favour the obstacle. It covers the sensor's
noise. It widens where the whole neighbourhood is rough, but only far away or for `grass_height`.
"""

import math

import numpy as np

from ransac_perception.ground.grid import (
    FIRST_ROW,
    ROW_RANGE,
    ROW_START,
    SECTORS,
    SQUARE_STRIDE,
    get_index,
)
from ransac_perception.ground.noise_model import get_range_noise
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.surface_cells import GROUND_CELL, NEAR_FIELD_M, Surface
from ransac_perception.jit import helper, inline

_BAND_STEPS = 0.78
_MAX_NOISE_BAND_M = 0.075  # five standard deviations of a lidar's range
_CORRELATED_NOISE_SIGMAS = f32(4)  # a depth camera's errors come in patches that look like objects
_MAX_NOISE_SCALE = f32(4)
_ROUGHNESS_FACTOR = f32(2.7)  # from the neighbourhood's mean height to the band
_MAX_ROUGH_GROWTH = 0.033  # of the band on rough ground, for each metre past the near field
_MAX_ROUGHNESS_STEPS = 2.5  # limits what an obstacle adds to its own neighbourhood
_MIN_TALL_STEPS = 4.0  # a taller cell is an obstacle, and not part of the roughness
_MAX_ROUGH_GAP_M = f32(10)  # a cell that is farther from the last ground cell counts as smooth
_MIN_CELLS = f32(12)  # missing ones count as smooth, or a lone object would be its own roughness
_DISTANT_RANGE_M = 35.0  # beyond it the surface rests on too few rings for a narrow band
_DISTANT_GROWTH = 0.008


@helper
def compute_bands(
    surface: Surface, bands: np.ndarray, options: ScanOptions, report: ScanReport
) -> None:
    """Fill `bands`. This overwrites `gap`, `correction` and `scratch` of `surface`."""
    _sum_roughness(surface, bands, options, report.end_row)
    sensor_height, noise = f32(max(-report.floor_c, 0.3)), report.noise
    min_band = max(_BAND_STEPS * options.step_height, 3 * noise, min(5 * noise, _MAX_NOISE_BAND_M))
    for row in range(FIRST_ROW, report.end_row):
        distance = ROW_RANGE[row]
        # Under a steep ray, the range noise is vertical.
        band = max(
            min_band, _MAX_NOISE_BAND_M * sensor_height / math.hypot(sensor_height, distance)
        )
        smooth_band = f32(band + _DISTANT_GROWTH * max(distance - _DISTANT_RANGE_M, 0))
        growth = _MAX_ROUGH_GROWTH * max(ROW_START[row] - NEAR_FIELD_M, 0)
        max_band = f32(band + growth * (not options.single_plane) + options.grass_height)
        noise_band = _CORRELATED_NOISE_SIGMAS * get_range_noise(row, report)
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            roughness = _sum_five(surface.gap, cell, u64(SECTORS))
            roughness /= max(_sum_five(surface.correction, cell, u64(SECTORS)) + f32(2), _MIN_CELLS)
            # Noise is along the rays, so it grows with the sensor's height above the plane.
            clearance = surface.radial_slope[cell] * distance - surface.plane_z[cell]
            scale = min(max(clearance / sensor_height, f32(1)), _MAX_NOISE_SCALE)
            rough_band = min(_ROUGHNESS_FACTOR * roughness, max_band)
            bands[cell] = max(smooth_band, scale * noise_band, rough_band)


@helper
def _sum_roughness(
    surface: Surface, weights: np.ndarray, options: ScanOptions, end_row: int
) -> None:
    """Sum the low cells' heights and their number over 5 sectors, into `gap` and `correction`."""
    limit = f32(max(_MIN_TALL_STEPS * options.step_height, 2 * options.grass_height))
    max_height = f32(_MAX_ROUGHNESS_STEPS * options.step_height + options.grass_height)
    heights, first = surface.scratch, u64(FIRST_ROW * SECTORS)
    for cell in range(first, u64((end_row + 3) * SECTORS)):
        height = abs(surface.top[cell] - surface.z[cell])
        is_supported = (surface.role[cell] == GROUND_CELL) | (surface.gap[cell] < _MAX_ROUGH_GAP_M)
        heights[cell] = min(height, max_height) if (height < limit) & is_supported else f32(0)
        weights[cell] = f32(1) if height < limit else f32(0)
    for row in range(FIRST_ROW, end_row + 2):
        stride = SQUARE_STRIDE[row]
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            surface.gap[cell] = _sum_five(heights, cell, stride)
            surface.correction[cell] = _sum_five(weights, cell, stride)


@inline
def _sum_five(values: np.ndarray, cell: int, stride: int) -> float:
    inner = values[cell - stride] + values[cell] + values[cell + stride]
    return inner + values[cell - stride - stride] + values[cell + stride + stride]
