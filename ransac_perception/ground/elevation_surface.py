"""Estimate the ground's height in every cell, from the regions' planes and the cells' levels."""

import numpy as np

from ransac_perception.ground.binning import EMPTY, Cells, get_key_z
from ransac_perception.ground.grid import (
    FIRST_ROW,
    ROW_DEPTH,
    ROW_RANGE,
    SECTOR_ANGLE,
    SECTOR_COS,
    SECTOR_SIN,
    SECTORS,
    SQUARE_STRIDE,
    get_index,
    get_offsets,
)
from ransac_perception.ground.noise_model import get_noise
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.ground.plateaus import MAX_LINK_ROWS, find_plateaus
from ransac_perception.ground.region_fitting import (
    REGION_END_ROW,
    REGION_FIRST_ROW,
    REGION_FIRST_SECTOR,
    REGION_SECTORS,
    REGIONS,
)
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.surface_cells import GROUND_CELL, OTHER_CELL, Surface, get_far_weight
from ransac_perception.ground.surface_tracking import track_ground
from ransac_perception.jit import helper, inline

_MAX_NEAR_OFFSET_STEPS = 0.6  # of a cell's level above its lowest point; far cells may have 1
_MAX_LOW_SPREAD_STEPS = 3.0  # in a taller cell the level is that of the lowest point
_MAX_BUMP_STEPS = 0.15  # above the lateral median
_MIN_CUT_DEPTH_M = f32(0.1)
_MIN_STRUCTURE_HEIGHT_M = f32(0.2)
_GROUND_TOP_TOLERANCE_M = f32(0.08)


@helper
def estimate_surface(
    cells: Cells, planes: np.ndarray, surface: Surface, options: ScanOptions, report: ScanReport
) -> None:
    _rasterize_planes(cells, planes, surface, report.end_row)
    _measure_levels(cells, surface, options, report)
    if not options.single_plane:
        track_ground(surface, options, report)
        if find_plateaus(cells, surface, options, report):
            track_ground(surface, options, report)
        _interpolate_gaps(surface, report.end_row)
        _remove_bumps(surface, options, report)


@helper
def _rasterize_planes(cells: Cells, planes: np.ndarray, surface: Surface, end_row: int) -> None:
    """Of two planes, each holds on its side of their crease, but never above a cell's points."""
    # For each sector of a ring: the first plane, and how the second differs from it.
    offsets, slopes, lateral_slopes = surface.state_0, surface.state_1, surface.state_2
    offset_gaps, slope_gaps, lateral_gaps = surface.state_3, surface.state_4, surface.state_5
    signs = surface.state_6  # 1 if the second plane holds where it is the higher one, or else -1
    for region in range(REGIONS):
        first = planes[2 * region]
        second = planes[2 * region + 1] if planes[2 * region + 1].is_used else first
        a, b, c = f32(second.a - first.a), f32(second.b - first.b), f32(second.c - first.c)
        sign = f32(1 if a * second.x + b * second.y + c > 0 else -1)
        end_sector = REGION_FIRST_SECTOR[region] + REGION_SECTORS[region]
        for sector in range(u64(REGION_FIRST_SECTOR[region]), u64(end_sector)):
            cos, sin = SECTOR_COS[sector], SECTOR_SIN[sector]
            offsets[sector], offset_gaps[sector], signs[sector] = first.c, c, sign
            slopes[sector], slope_gaps[sector] = first.a * cos + first.b * sin, a * cos + b * sin
            lateral_slopes[sector] = first.b * cos - first.a * sin
            lateral_gaps[sector] = b * cos - a * sin
        if end_sector < SECTORS:
            continue
        for row in range(REGION_FIRST_ROW[region], min(REGION_END_ROW[region], end_row)):
            distance, width = ROW_RANGE[row], ROW_RANGE[row] * f32(SECTOR_ANGLE)
            for sector in range(u64(SECTORS)):
                cell, side = get_index(row, sector), signs[sector]
                z = offsets[sector] + slopes[sector] * distance
                gap = offset_gaps[sector] + slope_gaps[sector] * distance
                side = f32(-1) if cells.z[cell] < z + f32(0.5) * gap else side
                weight = f32(1) if side * gap > f32(0) else f32(0)
                surface.plane_z[cell] = z + weight * gap
                surface.radial_slope[cell] = slopes[sector] + weight * slope_gaps[sector]
                lateral_slope = lateral_slopes[sector] + weight * lateral_gaps[sector]
                surface.lateral_rise[cell] = lateral_slope * width


@inline
def _project_to_centre(surface: Surface, cell: int, key: int, depth: float) -> float:
    """The z of a point, moved along the cell's plane to its centre."""
    radial, lateral = get_offsets(key)
    rise = radial * depth * surface.radial_slope[cell] + lateral * surface.lateral_rise[cell]
    return get_key_z(key) - rise


@helper
def _measure_levels(
    cells: Cells, surface: Surface, options: ScanOptions, report: ScanReport
) -> None:
    """Fill `level` and `top`, and set `z` and `role` as a single plane gives them."""
    step = f32(options.step_height)
    for row in range(FIRST_ROW, report.end_row):
        depth, noise = ROW_DEPTH[row], get_noise(row, report)
        max_spread = f32(_MAX_LOW_SPREAD_STEPS * step + 6 * noise)
        max_offset = f32(max(_MAX_NEAR_OFFSET_STEPS, get_far_weight(row)) * step + 1.5 * noise)
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            one = _project_to_centre(surface, cell, cells.low_key[cell], depth)
            other = _project_to_centre(surface, cell, cells.top_key[cell], depth)
            spread, is_occupied = abs(other - one), cells.count[cell] > 0
            offset = min(f32(0.5) * spread, max_offset) if spread < max_spread else noise
            level = surface.level[cell] = min(one, other) + offset if is_occupied else EMPTY
            surface.top[cell] = max(one, other) if is_occupied else -EMPTY
            plane_z = surface.z[cell] = surface.plane_z[cell]
            is_inlier = abs(level - plane_z) < f32(0.5) * step
            surface.role[cell], surface.gap[cell] = GROUND_CELL if is_inlier else OTHER_CELL, 0
    for cell in range(report.end_row * SECTORS, (report.end_row + MAX_LINK_ROWS + 1) * SECTORS):
        surface.role[cell], surface.level[cell], surface.top[cell] = OTHER_CELL, EMPTY, -EMPTY


@helper
def _interpolate_gaps(surface: Surface, end_row: int) -> None:
    """Spread each ground cell's correction linearly over the cells since the previous one.

    Far from the sensor the surface is uncertain, so it is lowered where it would cut an obstacle.
    """
    rates = surface.state_0
    for sector in range(u64(SECTORS)):
        rates[sector] = 0
    for row in range(end_row - 1, FIRST_ROW - 1, -1):
        min_depth = _MIN_CUT_DEPTH_M if get_far_weight(row) > 0.5 else EMPTY
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            level, top = surface.level[cell], surface.top[cell]
            is_ground = surface.role[cell] == GROUND_CELL
            weight = f32(1) if is_ground else f32(0)
            rate = rates[sector] = rates[sector] + weight * (
                surface.correction[cell] - rates[sector]
            )
            z = surface.z[cell] + (f32(1) - weight) * rate * surface.gap[cell]
            is_cut = (level < z - min_depth) & (top - level > _MIN_STRUCTURE_HEIGHT_M)
            # A top at the surface's own height is the ground, above a reflection.
            is_cut &= (abs(top - z) > _GROUND_TOP_TOLERANCE_M) & (top > z - f32(0.3))
            surface.z[cell] = level if is_cut & (not is_ground) else z


@inline
def _compute_median(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@helper
def _remove_bumps(surface: Surface, options: ScanOptions, report: ScanReport) -> None:
    """Lower each cell to about its lateral median, where a sector has climbed a low obstacle."""
    z, lowered = surface.z, surface.scratch
    for row in range(FIRST_ROW + 1, report.end_row - 1):
        stride = SQUARE_STRIDE[row]
        tolerance = f32(_MAX_BUMP_STEPS * options.step_height)
        sag = f32(0.5 * (stride * SECTOR_ANGLE) ** 2) * ROW_RANGE[row]  # of an arc on a slope
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            rise, bend = surface.lateral_rise[cell] * f32(stride), sag * surface.radial_slope[cell]
            median = _compute_median(
                z[cell - stride] + rise + bend,
                z[cell + stride] - rise + bend,
                z[cell - stride - stride] + f32(2) * rise + f32(4) * bend,
                z[cell + stride + stride] - f32(2) * rise + f32(4) * bend,
                z[cell],
            )
            lowered[cell] = min(
                z[cell], max(median + tolerance, z[cell] - f32(options.step_height))
            )
    for cell in range(u64((FIRST_ROW + 1) * SECTORS), u64((report.end_row - 1) * SECTORS)):
        z[cell] = lowered[cell]
