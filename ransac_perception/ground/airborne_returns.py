"""Detect rain, snow and dust by their isolated returns near the sensor, and remove those.

A single isolated return may be a wire or a twig, so none is removed unless many surround the
sensor. A return with a neighbour is always kept, which protects poles and wires.
"""

import math

import numpy as np

from ransac_perception.ground.grid import (
    CELLS,
    ROW_RANGE,
    SECTOR_ANGLE,
    SECTORS,
    get_cell,
)
from ransac_perception.ground.labeling import INVALID, OBSTACLE
from ransac_perception.ground.numeric_types import i64
from ransac_perception.ground.surface_cells import NEAR_FIELD_M
from ransac_perception.jit import helper, kernel

_FIELD_OF_VIEW_SR = 3.0  # of a typical lidar, to derive the spacing of its rays
_RADIUS_SPACINGS = 4.5  # covers the gap between the beams of a 16-beam lidar
_RANGE_NOISE_M = 0.03
_MIN_RETURN_FRACTION = 0.001
_MIN_RETURN_COUNT = 20
_MIN_SECTOR_FRACTION = 0.4  # of the sectors with points; precipitation is in every direction
_MAX_COMPARISONS = 1000  # a return with this many others in the adjacent cells is kept


def may_have_airborne_returns(sparse_cell_count: int, return_count: float) -> bool:
    """A quick test on the sample, so that clear weather costs no search."""
    return sparse_cell_count >= min(max(return_count / 1000, 6), 22)


@kernel
def remove_airborne_returns(
    values: np.ndarray, stride: int, subcells: np.ndarray, labels: np.ndarray, return_count: float
) -> int:
    """Make the isolated obstacle points invalid if they show precipitation; return their count."""
    heads, links = np.full(CELLS, -1, np.int32), np.empty(len(labels), np.int32)
    near, isolated = np.empty(len(labels), np.int32), np.zeros(SECTORS, np.int32)
    is_observed, near_count = np.zeros(SECTORS, np.bool_), 0
    for i in range(len(labels)):
        cell = get_cell(subcells[i])
        is_observed[cell % SECTORS] |= labels[i] != INVALID
        if labels[i] == OBSTACLE and ROW_RANGE[cell // SECTORS] < NEAR_FIELD_M + 1:
            links[i], heads[cell] = heads[cell], i
            near[near_count] = i
            near_count += ROW_RANGE[cell // SECTORS] < NEAR_FIELD_M
    angle = min(_RADIUS_SPACINGS * math.sqrt(_FIELD_OF_VIEW_SR / max(return_count, 1.0)), 0.3)
    count = 0
    for k in range(near_count):
        i = near[k]
        cell = i64(get_cell(subcells[i]))
        if _is_isolated(values, stride, heads, links, i, cell, angle):
            near[count], count = i, count + 1
            isolated[cell % SECTORS] += 1
    is_widespread = (isolated > 0).sum() > _MIN_SECTOR_FRACTION * is_observed.sum()
    if not is_widespread or count < max(_MIN_RETURN_COUNT, _MIN_RETURN_FRACTION * return_count):
        return 0
    for k in range(count):
        labels[near[k]] = INVALID
    return count


@helper
def _is_isolated(
    values: np.ndarray,
    stride: int,
    heads: np.ndarray,
    links: np.ndarray,
    index: int,
    cell: int,
    angle: float,
) -> bool:
    """Whether no other listed point is within `angle` times the range. `links` chains a cell."""
    x, y, z = values[index * stride], values[index * stride + 1], values[index * stride + 2]
    distance = ROW_RANGE[cell // SECTORS]
    radius = (
        angle * max(distance, min(math.sqrt(x * x + y * y + z * z), 3 * distance)) + _RANGE_NOISE_M
    )
    sectors, comparisons = min(int(radius / (distance * SECTOR_ANGLE)) + 1, 8), 0
    for step in range(3 * (2 * sectors + 1)):  # the point's own cell first
        lateral, radial = step // 3, (step + 1) % 3 - 1
        other = heads[cell + radial * SECTORS + (lateral + 1) // 2 * (1 - lateral % 2 * 2)]
        if step == 0 and links[index] >= 0:  # the adjacent ray is the likeliest neighbour
            other = links[index]
            if _compute_squared_distance(values, other * stride, x, y, z) < radius**2:
                return False
            other = heads[cell]
        while other >= 0:
            comparisons += 1
            is_near = _compute_squared_distance(values, other * stride, x, y, z) < radius**2
            if (is_near and other != index) or comparisons > _MAX_COMPARISONS:
                return False
            other = links[other]
    return True


@helper
def _compute_squared_distance(
    values: np.ndarray, start: int, x: float, y: float, z: float
) -> float:
    return (values[start] - x) ** 2 + (values[start + 1] - y) ** 2 + (values[start + 2] - z) ** 2
