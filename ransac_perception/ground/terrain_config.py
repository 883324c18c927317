"""The settings of the elevation map and of the limits on obstacles."""

import dataclasses
import math

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.declarations import Config, declare_parameter

MIN_SIDE_CELLS = 8
MAX_SIDE_CELLS = 2000  # 250 MB, and about 30 ms a scan
_DEFAULT_CLEARANCE_M = 1.9  # under a door's lintel
_CLEARANCE_ABOVE_SENSOR_M = 0.5


@dataclasses.dataclass(frozen=True)
class TerrainConfig(Config):
    map_size: float = declare_parameter(
        20.0, "The side of the elevation map, which is centred on the robot, in metres.", 1.0, 500.0
    )
    map_resolution: float = declare_parameter(
        0.1, "The side of one cell of the elevation map, in metres.", 0.01, 2.0
    )
    min_range: float = declare_parameter(
        0.0,
        "Points nearer to their sensor than this, in metres, are omitted from ~/obstacles, ~/scan "
        "and the map. 0 is off.",
        0.0,
        1000.0,
    )
    max_range: float = declare_parameter(
        0.0, "As min_range, for points that are farther. 0 is off.", 0.0, 10_000.0
    )
    max_obstacle_height: float = declare_parameter(
        0.0,
        "As min_range, for points that are higher above the local ground. 0 is off for "
        f"~/obstacles; ~/scan and the map then omit ceilings above {_DEFAULT_CLEARANCE_M} m, or "
        f"{_CLEARANCE_ABOVE_SENSOR_M} m above the sensor if that is higher.",
        0.0,
        1000.0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.max_range <= self.min_range:
            raise ParameterError(
                f"max_range {self.max_range:g} must be 0 or exceed min_range {self.min_range:g}"
            )
        if not MIN_SIDE_CELLS <= self.map_side_cells <= MAX_SIDE_CELLS:
            raise ParameterError(
                f"map_size / map_resolution must be {MIN_SIDE_CELLS} to {MAX_SIDE_CELLS} cells, "
                f"not {self.map_side_cells}"
            )

    @property
    def map_side_cells(self) -> int:
        return math.ceil(self.map_size / self.map_resolution - 1e-6)

    def get_overhead_clearance(self, sensor_height: float) -> float:
        """The height above which a point does not block the robot. `sensor_height` may be NaN."""
        automatic = max(_DEFAULT_CLEARANCE_M, sensor_height + _CLEARANCE_ABOVE_SENSOR_M)
        return self.max_obstacle_height or automatic
