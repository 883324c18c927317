"""Track the ground outward through each sector, along the regions' planes.

The planes predict the next cell from the last ground cell. A cell that continues the prediction is
ground and corrects it. After a step, only a plateau or a lower plane is ground again, and the first
cell on it is still measured from the previous level, so that the edge is an obstacle or a drop.
"""

from typing import NamedTuple

from ransac_perception.ground.binning import EMPTY
from ransac_perception.ground.grid import (
    FIRST_ROW,
    ROW_RANGE,
    SECTOR_COS,
    SECTOR_SIN,
    SECTORS,
    get_index,
)
from ransac_perception.ground.noise_model import get_noise
from ransac_perception.ground.numeric_types import f32, u64
from ransac_perception.ground.region_fitting import MAX_KERB_STEPS
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.surface_cells import (
    GROUND_CELL,
    OTHER_CELL,
    PLATEAU_CELL,
    RAISED_CELL,
    Surface,
    get_far_weight,
)
from ransac_perception.jit import helper, inline

_MAX_RISE_STEPS = 0.5  # a greater innovation is a step
_MAX_NEAR_CLIMB_STEPS = 0.2  # the upward correction in one cell, so that none climbs an obstacle
_MAX_NEAR_TOP_STEPS = 0.85  # a cell with a higher point corrects only downward
_MAX_SPREAD_STEPS = 1.2  # from the level to the top of a smooth cell
_MIN_EDGE_STEPS = f32(0.8)
_MIN_SPLIT_EDGE_STEPS = f32(1.1)
_MIN_FOOT_STEPS = f32(4)  # a cell with a taller structure may show only its underside
_KERB_GROWTH = 0.015  # how far the ground may lie above its plane, for each metre of range
_DEPTH_GROWTH = 0.01  # the same below it
_GAP_GROWTH = 0.012  # the tolerance for each metre without returns, outside the near field
_MAX_GAP_M = f32(3)
_OCCLUDED_SLOPE = f32(0.03)  # how far the ground may bend behind an obstacle
_FAR_SLOPE = 0.009  # the same between far rings
_DROP_GAP_GROWTH = 0.02
_MAX_DROP_RANGE_M = f32(15)  # farther out, a lower level that has a plane is no drop
_ROUGH_GAIN = f32(0.4)
_FOOT_GAIN = f32(0.15)


class RowLimits(NamedTuple):
    """The tolerances at one range, in metres."""

    max_rise: float
    max_climb: float
    max_top: float
    max_spread: float
    max_kerb: float
    max_depth: float
    gain: float  # noisy cells correct the prediction less, so that the planes average them
    far_weight: float


@inline
def _compute_limits(row: int, options: ScanOptions, report: ScanReport) -> RowLimits:
    step, distance = options.step_height, ROW_RANGE[row]
    noise, far_weight = get_noise(row, report), get_far_weight(row)
    return RowLimits(
        max_rise=f32(max(_MAX_RISE_STEPS * step, 2.5 * noise)),
        max_climb=f32(max(_MAX_NEAR_CLIMB_STEPS * step, noise) + far_weight * step),
        max_top=f32((_MAX_NEAR_TOP_STEPS + 5 * far_weight) * step + 2 * noise),
        max_spread=f32(_MAX_SPREAD_STEPS * step + 2 * noise + 0.002 * distance * far_weight),
        max_kerb=f32(MAX_KERB_STEPS * step + _KERB_GROWTH * distance),
        max_depth=f32(options.drop_height + _DEPTH_GROWTH * distance),
        gain=f32(min(max(1.1 - noise / (0.3 * step), 0.1), 1.0)),
        far_weight=far_weight,
    )


@helper
def track_ground(surface: Surface, options: ScanOptions, report: ScanReport) -> None:
    """Fill `z`, `role`, `gap` and `correction`. Cells with the role of a plateau are accepted."""
    # Of each sector's last ground cell: z, range, the plane's slope and the offset from the plane.
    zs, ranges, slopes, offsets = surface.state_0, surface.state_1, surface.state_2, surface.state_3
    obstacle_heights = surface.state_4  # the greatest since that cell
    steps = surface.state_5  # the step up to that cell, if it was too low for an edge
    step, drop = f32(options.step_height), f32(0.9 * options.drop_height)
    a, b, c = f32(report.floor_a), f32(report.floor_b), f32(report.floor_c)
    for sector in range(u64(SECTORS)):
        zs[sector], slopes[sector] = c, a * SECTOR_COS[sector] + b * SECTOR_SIN[sector]
        ranges[sector] = offsets[sector] = steps[sector] = obstacle_heights[sector] = 0
    for row in range(FIRST_ROW, report.end_row):
        distance, limits = ROW_RANGE[row], _compute_limits(row, options, report)
        gap_growth, far_slope = (
            f32(_GAP_GROWTH) * limits.far_weight,
            f32(_FAR_SLOPE) * limits.far_weight,
        )
        drop_growth = f32(_DROP_GAP_GROWTH) * limits.far_weight
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            level, top, plane_z = surface.level[cell], surface.top[cell], surface.plane_z[cell]
            last_z, last_range, last_slope = zs[sector], ranges[sector], slopes[sector]
            last_offset, obstacle_height = offsets[sector], obstacle_heights[sector]
            last_step = steps[sector]
            slope, gap = surface.radial_slope[cell], distance - last_range
            is_plateau, is_occluded = surface.role[cell] == PLATEAU_CELL, obstacle_height > step

            # A crease may lie anywhere in the gap, so either slope may apply.
            low, high = last_z + min(slope, last_slope) * gap, last_z + max(slope, last_slope) * gap
            tolerance = gap * (_OCCLUDED_SLOPE if is_occluded else far_slope)
            predicted = min(max(plane_z + last_offset, low - tolerance), high + tolerance)

            innovation, is_smooth = level - predicted, top - level < limits.max_spread
            continues = (
                (innovation < limits.max_rise + gap_growth * min(gap, _MAX_GAP_M))
                & (level > min(low, predicted) - (drop if is_smooth else f32(0.7) * step))
                & (level > plane_z - limits.max_depth)
                & (level < plane_z + limits.max_kerb)
            )
            is_on_plane = is_smooth & (abs(level - plane_z) < limits.max_rise)
            is_ground = continues | (is_on_plane & (innovation < 0)) | is_plateau
            is_raised = (innovation > 0) & (
                is_on_plane | is_smooth & (innovation < limits.max_kerb)
            )

            is_foot = (top - level > _MIN_FOOT_STEPS * step) & (innovation > 0)
            rough_gain = _FOOT_GAIN if is_foot else _ROUGH_GAIN * limits.gain
            correction = (limits.gain if is_smooth else rough_gain) * innovation
            max_climb = limits.max_climb if top - predicted < limits.max_top else f32(0)
            z = level if is_plateau else plane_z + limits.gain * (level - plane_z)
            z = predicted + min(correction, max_climb) if continues else z

            # A ring halfway up a kerb's face splits its rise in two. The kerb needs no edge if
            # an earlier cell shows it as an obstacle.
            is_split = (last_step > 0) & (innovation + last_step > _MIN_SPLIT_EDGE_STEPS * step)
            is_split &= (level < EMPTY) & (innovation > f32(0.3) * step)
            is_kerb = is_split | ((innovation > _MIN_EDGE_STEPS * step) & (not continues))
            is_kerb &= obstacle_height < f32(0.7) * (innovation + last_step)
            is_drop = (level < low - drop - drop_growth * gap) & (last_range < _MAX_DROP_RANGE_M)
            is_edge = is_kerb | (is_drop & (not continues) & (not is_occluded))

            reference = predicted - last_step if is_split else predicted
            surface.z[cell] = z if is_ground & (not is_edge) else reference
            surface.role[cell] = (
                GROUND_CELL if is_ground else RAISED_CELL if is_raised else OTHER_CELL
            )
            surface.gap[cell] = gap
            surface.correction[cell] = (z - predicted) / gap if continues else f32(0)
            is_unmarked = (
                (not continues) & (not is_edge) & (obstacle_height < f32(0.7) * innovation)
            )
            new_step = max(innovation, f32(0)) if is_unmarked else f32(0)
            steps[sector] = new_step * (f32(1) - limits.far_weight) if is_ground else last_step
            zs[sector] = z if is_ground else last_z
            ranges[sector] = distance if is_ground else last_range
            slopes[sector] = slope if is_ground else last_slope
            offsets[sector] = z - plane_z if is_ground else last_offset
            obstacle_heights[sector] = (
                top - z if is_ground else max(obstacle_height, top - predicted)
            )
