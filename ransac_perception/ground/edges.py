"""Locate the upper edge of a drop or a void, which the rays only bound in each sector."""

from typing import Annotated

import numpy as np

from ransac_perception.ground.grid import SECTOR_COS, SECTOR_SIN, SECTORS, SectorValues
from ransac_perception.ground.records import make_record_type
from ransac_perception.jit import inline, noinline
from ransac_perception.jit.stack_arrays import allocate_integers

# The values of `Edges.kind`.
NO_EDGE = 0
DROP_EDGE = 1
VOID_EDGE = 2  # nothing returns from beyond it
UNOBSERVED = 3  # the sector shows neither ground nor a drop, so an edge may cross it

MAX_INTERPOLATED_RANGE_M = 10.0  # farther out, the error of a sector's width exceeds the gain
_MAX_HULL_SIZE = SECTORS + 1
_MAX_CHORD_SECTORS = 60  # a straight edge spans less than half of the circle
_BLIND_EDGE_FRACTION = 0.75  # of `upper`, where no ground return bounds the edge


class Edges:
    """The nearest edge in each sector."""

    kind: Annotated[np.ndarray, np.int32, SECTORS]
    lower: SectorValues  # the range of the last ground return; 0 if there is none
    upper: SectorValues  # the range at which a ray is known to have passed the edge
    distance: SectorValues  # the estimate; 0 if there is none
    z: SectorValues


EDGES_TYPE = make_record_type(Edges)


@noinline
def interpolate_edges(edges: Edges) -> None:
    """Join the last ground returns by their convex hull, within the bounds of each sector.

    Rings cross a straight edge at points of the hull, so it is exact between the rings too.
    """
    start = 0
    for sector in range(SECTORS):
        lower, upper = edges.lower[sector], edges.upper[sector]
        edges.distance[sector] = lower if lower > 0 else _BLIND_EDGE_FRACTION * upper
        if edges.kind[sector] in (NO_EDGE, UNOBSERVED):
            edges.distance[sector] = 0
        if edges.kind[start] != NO_EDGE and (
            edges.kind[sector] == NO_EDGE or lower > edges.lower[start]
        ):
            start = sector
    hull, size = allocate_integers(_MAX_HULL_SIZE), 0
    for index in range(start, start + SECTORS + 2):
        sector = index % SECTORS
        if edges.kind[sector] == NO_EDGE or index > start + SECTORS:
            for vertex in range(1, size):
                _fill_chord(edges, hull[vertex - 1], hull[vertex])
            size = 0
        elif 0 < edges.lower[sector] < MAX_INTERPOLATED_RANGE_M:
            while size >= 2 and index - hull[size - 2] < _MAX_CHORD_SECTORS:
                middle = hull[size - 1] % SECTORS
                if _intersect_chord(edges, hull[size - 2], index, middle) < edges.lower[middle]:
                    break
                size -= 1
            hull[size], size = index, size + 1


@inline
def _intersect_chord(edges: Edges, first: int, last: int, sector: int) -> float:
    """The range in `sector` of the line through the last ground returns of two others."""
    first, last = first % SECTORS, last % SECTORS
    x0, y0 = edges.lower[first] * SECTOR_COS[first], edges.lower[first] * SECTOR_SIN[first]
    x1, y1 = edges.lower[last] * SECTOR_COS[last], edges.lower[last] * SECTOR_SIN[last]
    return (x0 * y1 - y0 * x1) / (SECTOR_COS[sector] * (y1 - y0) - SECTOR_SIN[sector] * (x1 - x0))


@noinline
def _fill_chord(edges: Edges, first: int, last: int) -> None:
    for index in range(first + 1, last if last - first < _MAX_CHORD_SECTORS else first):
        sector = index % SECTORS
        distance = min(_intersect_chord(edges, first, last, sector), edges.upper[sector])
        edges.distance[sector] = max(distance, edges.lower[sector])
        if edges.kind[sector] == UNOBSERVED:
            edges.kind[sector] = edges.kind[first % SECTORS]
            edges.z[sector] = edges.z[first % SECTORS]
