"""From the mounting and the config to the level frame: z up, with its origin at the sensor."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import make_rotation_from_z
from ransac_perception.ground.config import GroundConfig
from ransac_perception.ground.plane_fitting import Plane

# A cloud's origin is that of a world frame if it is this far from the base, or at its height and
# more than `_MAX_LOW_SENSOR_OFFSET_M` beside it.
_MAX_SENSOR_OFFSET_M = 15.0
_MAX_LOW_SENSOR_OFFSET_M = 1.0
_MIN_SENSOR_HEIGHT_M = 0.1


class LevelFrame(NamedTuple):
    """The grid is centred on its origin: the sensor if that is known, or else the base."""

    level_from_cloud: np.ndarray  # 4x4
    body_from_cloud: np.ndarray  # 3x4: maps the robot's body to the cube from -1 to 1, or is 0
    base: tuple[float, float, float]  # the base's origin; z is NaN if the mounting omits it
    is_from_mounting: bool  # up is the base's, so the floor should be level
    has_ray_origin: bool  # the mounting puts the sensor at the origin
    sensor_tilt: float  # radians between the sensor's axis of view and the horizontal

    def transform_to_cloud(self, points: np.ndarray) -> np.ndarray:
        return (points - self.level_from_cloud[:3, 3]) @ self.level_from_cloud[:3, :3]

    def compute_ground_pose(self, plane: Plane) -> np.ndarray:
        """The pose on `plane` under the base, in the cloud's frame."""
        (a, b, c), (x, y, _) = plane, self.base
        pose = make_rotation_from_z(-a, -b, 1.0)
        pose[:3, 3] = x, y, a * x + b * y + c
        return np.linalg.solve(self.level_from_cloud, pose)


def get_level_frame(config: GroundConfig, base_from_sensor: ArrayLike | None) -> LevelFrame:
    if base_from_sensor is None:
        return _make_level_frame(config.up, config.body_box, None)
    mounting = np.asarray(base_from_sensor, np.float64)
    if mounting.shape != (4, 4):
        raise InputError(f"base_from_sensor must be a 4x4 pose, not of shape {mounting.shape}")
    return _make_level_frame(config.up, config.body_box, mounting.tobytes())


@functools.lru_cache(maxsize=16)  # a mounting rarely changes
def _make_level_frame(
    up: tuple[float, ...], box: tuple[float, ...], pose: bytes | None
) -> LevelFrame:
    mounting = np.eye(4) if pose is None else np.frombuffer(pose).reshape(4, 4).copy()
    rotation = mounting[:3, :3]
    if not (
        np.isfinite(mounting).all() and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)
    ):
        raise InputError("base_from_sensor must be a finite, rigid pose")
    body = _make_body_transform(box, mounting)
    x, y, z = mounting[:3, 3].tolist()
    if any(up) or not (x or y or z):  # a bare rotation says nothing about heights
        transform = make_rotation_from_z(*up).T.copy() if any(up) else mounting
        base, is_from_mounting = (0.0, 0.0, math.nan), pose is not None and not any(up)
        return LevelFrame(transform, body, base, is_from_mounting, False, _compute_tilt(transform))
    is_low = abs(z) < _MIN_SENSOR_HEIGHT_M
    if math.hypot(x, y, z) > (_MAX_LOW_SENSOR_OFFSET_M if is_low else _MAX_SENSOR_OFFSET_M):
        return LevelFrame(mounting, body, (0.0, 0.0, 0.0), True, False, 0.0)
    mounting[:3, 3] = 0.0
    return LevelFrame(mounting, body, (-x, -y, -z), True, not is_low, _compute_tilt(mounting))


def _compute_tilt(level_from_cloud: np.ndarray) -> float:
    """For an optical frame (y down) the depression of z; otherwise the tilt of the xy plane."""
    x, y, z = level_from_cloud[2, :3].clip(-1, 1)
    is_optical = abs(x) < 0.3 and y < -0.2 and z < 0.2
    return math.asin(max(-z, 0.0)) if is_optical else math.acos(abs(z))


def _make_body_transform(box: tuple[float, ...], base_from_sensor: np.ndarray) -> np.ndarray:
    if not all(low < high for low, high in zip(box[:3], box[3:], strict=True)):
        return np.zeros((3, 4))
    low, high = np.array(box[:3]), np.array(box[3:])
    centred = base_from_sensor[:3].copy()
    centred[:, 3] -= (low + high) / 2
    return centred / ((high - low) / 2)[:, None]
