"""Label every point by its height above the surface."""

import enum
from typing import Annotated

import numpy as np

from ransac_perception.ground.binning import (
    STREAMS,
    Cells,
    compute_sample_weight,
    get_sampled_point,
    get_stream_length,
    make_key,
)
from ransac_perception.ground.elevation_surface import estimate_surface
from ransac_perception.ground.grid import (
    CELLS,
    END_ROW,
    FIRST_ROW,
    NOWHERE,
    ROW_DEPTH,
    ROW_RANGE,
    ROW_START,
    SECTORS,
    SUBCELLS,
    Image,
    IntegerImage,
    get_index,
)
from ransac_perception.ground.ground_band import compute_bands
from ransac_perception.ground.numeric_types import f32, i32, u8, u32, u64
from ransac_perception.ground.records import make_record_type
from ransac_perception.ground.scan_state import ScanReport
from ransac_perception.ground.surface_cells import NEAR_FIELD_M, Surface
from ransac_perception.jit import helper, inline, kernel, simd_float32


class Label(enum.IntEnum):
    INVALID = 0  # a missing return, a reflection, a raindrop or the robot's own body
    GROUND = 1
    OBSTACLE = 2
    DROP = 3


INVALID, GROUND, OBSTACLE, DROP = map(u8, Label)
_FOOT_BAND_M = 0.03  # the band at the foot of a wall, a wheel or a leg
_COVER_BANDS = f32(1.6)  # a point that is this many bands high stands on its subcell
_BLOCK_SIZE = 256
# So that a point costs one look-up, a subcell's band is stored in the fraction of its ground
# height, counted in these steps of 2 mm. A fraction of zero marks a covered subcell.
_STEPS_PER_M = 512
_FRACTION_OFFSET = f32(0.01)  # so that rounding cannot turn a fraction of 0 into almost 1
_SUBCELL_COUNT = CELLS * SUBCELLS
_RADIAL_OFFSETS, _LATERAL_OFFSETS = ((np.indices((4, 4)).reshape(2, -1) - 1.5) / 4).astype(f32)


class Lookup:
    """The tables that give each point its label."""

    band: Image  # the height up to which points are ground
    cover_key: IntegerImage  # a point higher than this stands on the ground
    cover_height_key: IntegerImage  # the same, relative to the ground
    above_count: IntegerImage  # of the sampled points
    packed_z: Annotated[np.ndarray, np.float32, _SUBCELL_COUNT]
    # 1 for each subcell on which something stands, and then for each with a ground return.
    flags: Annotated[np.ndarray, np.uint8, 2 * _SUBCELL_COUNT]


LOOKUP_TYPE = make_record_type(Lookup)


@inline
def has_ground_return(lookup: Lookup, subrow: int, sector: int) -> bool:
    """Whether the sample has a ground point in a sector's subrow."""
    cell, flags = get_index(u64(subrow) >> u64(2), sector), lookup.flags
    start = u64(_SUBCELL_COUNT) + cell * u64(SUBCELLS) + u64(4) * (u64(subrow) & u64(3))
    return (
        flags[start] | flags[start + u64(1)] | flags[start + u64(2)] | flags[start + u64(3)]
    ) > 0


@kernel
def label_points(
    sample: np.ndarray,
    cell_records: np.ndarray,
    surfaces: np.ndarray,
    lookups: np.ndarray,
    planes: np.ndarray,
    subcells: np.ndarray,
    labels: np.ndarray,
    heights: np.ndarray,
    option_records: np.ndarray,
    reports: np.ndarray,
) -> None:
    """Fill `labels`, and turn the z in `heights` into heights above the ground.

    The start of `sample` is overwritten with the indices of the points labelled as drops.
    """
    cells, surface, lookup = cell_records[0], surfaces[0], lookups[0]
    options, report = option_records[0], reports[0]
    # A row that the sample missed may still hold points, if it was thinned.
    while (
        compute_sample_weight(f32(0.99) * ROW_START[report.end_row], report.thinning) > 1
        and report.end_row < END_ROW
    ):
        report.end_row += 1
    estimate_surface(cells, planes, surface, options, report)
    compute_bands(surface, lookup.band, options, report)
    _flag_subcells(sample, surface, lookup, report)
    max_band = f32(8 * max(options.step_height, 0.1))  # the band of a fraction of 1
    _fill_lookup(cells, surface, lookup, max_band, report)
    _measure_near_field(surface, lookup, report)
    step = f32(options.step_height)
    foot_band = min(f32(max(_FOOT_BAND_M, 2 * report.noise)), f32(0.8) * step)
    limits = max_band, foot_band, step, f32(0.93 * options.drop_height)
    block, count = np.empty(_BLOCK_SIZE, f32), 0
    for start in range(0, len(labels), _BLOCK_SIZE):
        first, stop = u64(start), u64(min(start + _BLOCK_SIZE, len(labels)))
        for i in range(stop - first):
            block[i] = lookup.packed_z[subcells[first + i]]
        if _classify_points(block, first, stop, limits, heights, labels, report):
            for i in range(first, stop):
                sample[count] = i
                count += labels[i] == DROP
    report.below_count = count


@helper
def _flag_subcells(
    sample: np.ndarray, surface: Surface, lookup: Lookup, report: ScanReport
) -> None:
    """From the sample, flag the covered subcells and those with ground returns."""
    flags, length = lookup.flags, get_stream_length(report.sample_size)
    for index in range(2 * _SUBCELL_COUNT):
        flags[index] = 0
    for cell in range(CELLS):
        lookup.above_count[cell] = 0
    for row in range(FIRST_ROW, report.end_row):
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            rise = abs(surface.radial_slope[cell]) * ROW_DEPTH[row] + abs(
                surface.lateral_rise[cell]
            )
            cover_height = _COVER_BANDS * lookup.band[cell] + f32(0.375) * rise
            lookup.cover_key[cell] = make_key(surface.z[cell] + cover_height)
            lookup.cover_height_key[cell] = make_key(cover_height)
    for index in range(length):
        for stream in range(u64(STREAMS)):
            cell, key = get_sampled_point(sample, stream * length + index)
            above, cover = i32(key - lookup.cover_key[cell]), u32(lookup.cover_height_key[cell])
            subcell = u64(cell * u64(SUBCELLS) + u64(key & 15))
            is_ground = u32(~above) < u32(2 * cover)
            target = subcell + u64(_SUBCELL_COUNT) * u64(is_ground)
            flags[target * u64(is_ground | (u32(above) < u32(7 * cover)))] = 1
            lookup.above_count[cell] += i32(above >= 0)


@helper
def _fill_lookup(
    cells: Cells, surface: Surface, lookup: Lookup, max_band: float, report: ScanReport
) -> None:
    radial = simd_float32.load_lanes(_RADIAL_OFFSETS, (0,)) * _STEPS_PER_M
    lateral = simd_float32.load_lanes(_LATERAL_OFFSETS, (0,)) * _STEPS_PER_M
    for row in range(FIRST_ROW, report.end_row):
        row_radial = radial * ROW_DEPTH[row]
        is_thinned = compute_sample_weight(f32(0.99) * ROW_START[row], report.thinning) > 1
        for sector in range(u64(SECTORS)):
            cell = get_index(row, sector)
            if not (is_thinned or cells.count[cell]):
                continue
            first = (cell * u64(SUBCELLS),)
            steps = simd_float32.floor(
                row_radial * surface.radial_slope[cell]
                + lateral * surface.lateral_rise[cell]
                + surface.z[cell] * f32(_STEPS_PER_M)
            )
            fraction = min(lookup.band[cell] / max_band, f32(0.97))
            band = (
                1.0 - simd_float32.load_lanes(lookup.flags, first)
            ) * fraction + _FRACTION_OFFSET
            simd_float32.store_lanes(lookup.packed_z, first, (steps + band) * (1 / _STEPS_PER_M))
    lookup.packed_z[NOWHERE] = np.nan


@helper
def _classify_points(
    packed_z: np.ndarray,
    first: int,
    stop: int,
    limits: tuple[float, float, float, float],
    heights: np.ndarray,
    labels: np.ndarray,
    report: ScanReport,
) -> bool:
    """Label a block of points, count its inliers, and return whether it has drops.

    Candidates for inliers are near the ground's level, with nothing standing on them.
    """
    max_band, foot_band, step, drop = limits
    inlier_count = candidate_count = drop_count = f32(0)
    for k in range(stop - first):
        i, steps = first + k, packed_z[k] * f32(_STEPS_PER_M)
        height = heights[i] = heights[i] - packed_z[k]
        band = (steps - np.floor(steps) - _FRACTION_OFFSET) * max_band
        is_open = band > f32(0.5) * _FRACTION_OFFSET * max_band
        is_ground = height < (band if is_open else foot_band)
        is_drop = height < -max(band, drop)
        label = DROP if is_drop else GROUND if is_ground else OBSTACLE
        labels[i] = label if height == height else INVALID
        is_counted = is_open & (not is_drop)
        inlier_count += f32(1) if is_counted & is_ground else f32(0)
        candidate_count += f32(1) if is_counted & (height < band + f32(2) * step) else f32(0)
        drop_count += f32(1) if is_drop else f32(0)
    report.inlier_count += int(inlier_count)
    report.candidate_count += int(candidate_count)
    return drop_count > 0


@helper
def _measure_near_field(surface: Surface, lookup: Lookup, report: ScanReport) -> None:
    """The fraction of the observed area that is ground, and the cells with few returns above it."""
    observed_area = ground_area = 0.0
    for row in range(FIRST_ROW, report.end_row):
        if ROW_RANGE[row] > NEAR_FIELD_M:
            break
        observed_count = ground_count = sparse_count = f32(0)
        for sector in range(u64(SECTORS)):
            cell, counts = get_index(row, sector), lookup.above_count
            height, band = surface.level[cell] - surface.z[cell], lookup.band[cell]
            has_ground = (height < band) & (surface.top[cell] - surface.z[cell] > -band)
            observed_count += f32(1) if height < f32(1) else f32(0)
            ground_count += f32(1) if has_ground else f32(0)
            neighbours = max(counts[cell - u64(1)], counts[cell + u64(1)])
            sparse_count += f32(1) if (counts[cell] == 1) & (neighbours == 0) else f32(0)
        cell_area = min(ROW_RANGE[row] / ROW_DEPTH[row], 10.0)  # relative to a square cell's
        observed_area += cell_area * observed_count
        ground_area += cell_area * ground_count
        report.sparse_cell_count += int(sparse_count)
    report.coverage = ground_area / observed_area if observed_area else np.nan
