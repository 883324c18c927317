"""Tell pavements from low obstacles by the size of their connected components."""

from ransac_perception.ground.binning import EMPTY, Cells
from ransac_perception.ground.grid import FIRST_ROW, ROW_RANGE, SECTORS
from ransac_perception.ground.noise_model import get_noise
from ransac_perception.ground.numeric_types import f32, i64, u64
from ransac_perception.ground.plane_fitting import compute_extents
from ransac_perception.ground.scan_state import ScanOptions, ScanReport
from ransac_perception.ground.surface_cells import (
    PLATEAU_CELL,
    RAISED_CELL,
    VISITED_CELL,
    Surface,
    get_far_weight,
)
from ransac_perception.jit import helper, inline

MAX_LINK_ROWS = 4  # linked cells may be this many rows apart, as rings are
_LINK_STEPS = 0.45  # the height difference of linked cells
_LINK_GROWTH = f32(0.003)  # for each metre of range
_MIN_CELLS = 4
_MIN_NEAR_LENGTH_M = 0.85  # RMS, so 2.9 m in all; a lying person has 0.55
_MIN_FAR_LENGTH_M = 0.65
_MIN_WIDTH_M = 0.1  # RMS; one ring on a low wall is narrower


@helper
def find_plateaus(cells: Cells, surface: Surface, options: ScanOptions, report: ScanReport) -> bool:
    """Mark the large components of raised cells as plateaus, and return whether any exists."""
    is_found = False
    for start in range(u64(FIRST_ROW * SECTORS), u64(report.end_row * SECTORS)):
        if surface.role[start] != RAISED_CELL:
            continue
        surface.queue[0], surface.role[start] = start, VISITED_CELL
        index, count, row = 0, 1, i64(start) // SECTORS
        tolerance = f32(_LINK_STEPS * options.step_height + get_noise(row, report))
        while index < count:
            count = _enqueue_neighbours(surface, u64(surface.queue[index]), tolerance, count)
            index += 1
        if count >= _MIN_CELLS and _is_large(cells, surface, count, get_far_weight(row)):
            is_found = True
            for index in range(count):
                surface.role[surface.queue[index]] = PLATEAU_CELL
    return is_found


@inline
def _enqueue_neighbours(surface: Surface, cell: int, tolerance: float, count: int) -> int:
    """Append the raised cells that are level with `cell`, and return the queue's length."""
    row = i64(cell) // SECTORS
    tolerance += _LINK_GROWTH * ROW_RANGE[u64(row)]
    for direction in range(-1, 2):
        for sectors in range(-1, 2):
            rows, other = direction, u64(i64(cell) + direction * SECTORS + sectors)
            while sectors == 0 < abs(rows) < MAX_LINK_ROWS and surface.level[other] == EMPTY:
                rows += direction
                other = u64(i64(cell) + rows * SECTORS)
            if surface.role[other] == RAISED_CELL:
                run = ROW_RANGE[u64(row + rows)] - ROW_RANGE[u64(row)]
                rise = surface.radial_slope[cell] * run + surface.lateral_rise[cell] * f32(sectors)
                if abs(surface.level[other] - surface.level[cell] - rise) < tolerance:
                    surface.queue[u64(count)], surface.role[other] = other, VISITED_CELL
                    count += 1
    return count


@inline
def _is_large(cells: Cells, surface: Surface, count: int, far_weight: float) -> bool:
    """Whether the first `count` cells of the queue cover more than a low obstacle."""
    sum_x = sum_y = xx = xy = yy = 0.0
    for index in range(count):
        x, y = float(cells.x[surface.queue[index]]), float(cells.y[surface.queue[index]])
        sum_x, sum_y, xx, xy, yy = sum_x + x, sum_y + y, xx + x * x, xy + x * y, yy + y * y
    length, width = compute_extents(
        count, xx - sum_x**2 / count, xy - sum_x * sum_y / count, yy - sum_y**2 / count
    )
    min_length = _MIN_NEAR_LENGTH_M + far_weight * (_MIN_FAR_LENGTH_M - _MIN_NEAR_LENGTH_M)
    return length > min_length and width > _MIN_WIDTH_M
