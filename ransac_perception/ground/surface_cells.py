"""The images that describe the ground's surface. Heights refer to a cell's centre."""

from typing import Annotated

import numpy as np

from ransac_perception.ground.grid import CELLS, ROW_RANGE, Image, SectorValues
from ransac_perception.ground.numeric_types import f32
from ransac_perception.ground.records import make_record_type
from ransac_perception.jit import inline

# The values of `Surface.role`.
OTHER_CELL = f32(0)
GROUND_CELL = f32(1)
RAISED_CELL = f32(2)  # smooth, and at most a kerb above the ground
VISITED_CELL = f32(3)
PLATEAU_CELL = f32(4)  # part of a raised surface that is too large for an obstacle

NEAR_FIELD_M = 10.0
_FAR_START_M = f32(9.5)
_FAR_TRANSITION_M = f32(3)


class Surface:
    z: Image  # of the ground
    plane_z: Image
    radial_slope: Image  # of the plane, for each metre of range
    lateral_rise: Image  # of the plane, for each sector
    level: Image  # of the lowest surface in the cell; `EMPTY` if there is none
    top: Image  # of the highest point; -`EMPTY` if there is none
    role: Image
    gap: Image  # the range since the last ground cell
    correction: Image  # of the prediction, for each metre of `gap`
    scratch: Image
    queue: Annotated[np.ndarray, np.int32, CELLS]
    # Scratch memory: the state that a pass over the rows carries for each sector.
    state_0: SectorValues
    state_1: SectorValues
    state_2: SectorValues
    state_3: SectorValues
    state_4: SectorValues
    state_5: SectorValues
    state_6: SectorValues


SURFACE_TYPE = make_record_type(Surface)


@inline
def get_far_weight(row: int) -> float:
    """0 in the near field, where the ground must be smooth and planar, and 1 outside it."""
    return min(max((ROW_RANGE[row] - _FAR_START_M) / _FAR_TRANSITION_M, f32(0)), f32(1))
