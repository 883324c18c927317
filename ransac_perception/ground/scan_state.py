"""The options of one scan, and what the kernels report about it."""

import functools
import math

import numpy as np

from ransac_perception.ground.config import GroundConfig
from ransac_perception.ground.records import make_record_type


class ScanOptions:
    """Lengths are in metres, in the level frame."""

    step_height: float
    drop_height: float
    max_slope: float  # as a tangent
    grass_height: float
    single_plane: bool
    confidence: float
    max_trials: int
    seed: np.uint64
    base_z: float  # NaN unless the mounting gives it
    has_ray_origin: bool  # the mounting says that the rays start at the level frame's origin
    sensor_tilt: float  # in radians; it lowers the upper limit of the field of view


class ScanReport:
    deadline: float
    random_state: np.uint64

    thinning: float  # see `binning.compute_sample_weight`
    sample_size: int
    return_count: float  # estimated from probes
    corrupt_fraction: float  # of the probes: those with impossible coordinates
    max_range: float  # of the sampled points
    end_row: int  # one past the last row of the grid that holds a point

    trials: int
    trials_needed: int
    stop: int
    unfitted_count: int  # the searches that the trial cap or the deadline prevented

    is_planar: bool  # the cloud is a 2D scan
    floor_a: float  # the seed plane z = a x + b y + c, and the centroid of its inliers
    floor_b: float
    floor_c: float
    floor_x: float
    floor_y: float
    floor_range: float  # of its nearest inlier
    floor_azimuth_fraction: float  # of the directions: those with inliers of the seed plane
    slope_tolerance: float  # the error that uneven ground may cause in the seed plane's slope
    noise: float  # the standard deviation of the ground's heights near the sensor
    noise_growth: float  # the same for each metre of range, as a depth camera has it

    inlier_count: int
    candidate_count: int
    coverage: float
    below_count: int  # the points that are more than drop_height under the surface
    mirrored_count: int  # the drops whose rays pass under observed ground
    void_sector: int  # the middle of the widest void
    void_count: int  # its width in sectors; 0 if there is none
    void_range: float
    blocked_sector: int  # likewise, for sectors that have lost all returns
    blocked_count: int
    sparse_cell_count: int  # near cells that hold few returns above the ground


OPTIONS_TYPE = make_record_type(ScanOptions)
REPORT_TYPE = make_record_type(ScanReport)


@functools.lru_cache(maxsize=16)
def make_options(
    config: GroundConfig, base_z: float, has_ray_origin: bool, sensor_tilt: float
) -> np.ndarray:
    """A `ScanOptions` record. It is shared, so it must not be changed."""
    limits = config.limits
    values = limits._asdict() | {
        "max_slope": math.tan(math.radians(limits.max_slope_deg)),
        "base_z": base_z,
        "has_ray_origin": has_ray_origin,
        "sensor_tilt": sensor_tilt,
    }
    options = np.zeros(1, OPTIONS_TYPE)
    for name in ScanOptions.__annotations__:
        options[name] = values[name] if name in values else getattr(config, name)
    return options
