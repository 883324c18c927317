"""Build the messages of the terrain map: LaserScan, OccupancyGrid and the elevation cloud."""

import math
from types import SimpleNamespace

import numpy as np

from ransac_perception.geometry.se3 import make_pose_from_arrays
from ransac_perception.ground.elevation_map import ElevationMap
from ransac_perception.ground.elevation_map_cells import CellState
from ransac_perception.messages.builders import Message, make_pose_stamped
from ransac_perception.messages.point_cloud import make_cloud


def make_laser_scan(
    header: Message, ranges: np.ndarray, range_max: float, period_s: float
) -> Message:
    """`ranges` cover a full turn from -pi, and all hold at the header's stamp."""
    increment = math.tau / len(ranges)
    return SimpleNamespace(
        header=header,
        angle_min=-math.pi,
        angle_max=math.pi - increment,
        angle_increment=increment,
        time_increment=0.0,
        scan_time=period_s if math.isfinite(period_s) else 0.0,
        range_min=0.0,
        range_max=range_max,
        ranges=ranges,
        intensities=np.empty(0, np.float32),
    )


def make_occupancy_grid(header: Message, elevation_map: ElevationMap) -> Message:
    """The grid lies at the base's height, so that RViz draws it under the robot."""
    occupancy = elevation_map.occupancy
    corner = np.array([*elevation_map.origin, elevation_map.odom_from_base[2, 3]])
    info = SimpleNamespace(
        map_load_time=header.stamp,
        resolution=elevation_map.resolution,
        width=occupancy.shape[1],
        height=occupancy.shape[0],
        origin=make_pose_stamped(header, make_pose_from_arrays(np.eye(3), corner)).pose,
    )
    return SimpleNamespace(header=header, info=info, data=occupancy.ravel())


def make_elevation_cloud(header: Message, elevation_map: ElevationMap) -> Message:
    """One point for each cell that is not unknown, with its `variance` and `state`."""
    is_known = elevation_map.state != CellState.UNKNOWN.value
    x, y, z = elevation_map.get_cell_points(is_known).astype(np.float32).T
    variance, state = elevation_map.variance[is_known], elevation_map.state[is_known]
    return make_cloud(header, {"x": x, "y": y, "z": z, "variance": variance, "state": state})
