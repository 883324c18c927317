"""Crop obstacles by range and height, and thin them to one point a voxel."""

import numpy as np

from ransac_perception.ground.result import Segmentation
from ransac_perception.ground.terrain_config import TerrainConfig
from ransac_perception.jit import kernel

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
_AXIS_BITS = 21  # voxel indices wrap after 2 million, which is 2 km at 1 mm


def compute_heights(
    points: np.ndarray, segmentation: Segmentation, base_from_sensor: np.ndarray
) -> np.ndarray:
    """Each point's height above the local ground, or above the base if no ground was found."""
    if segmentation.found_ground:
        return segmentation.height
    with np.errstate(over="ignore", invalid="ignore"):
        heights = points[:, :3] @ base_from_sensor[2, :3] + base_from_sensor[2, 3]
        return heights.astype(np.float32)


def get_sensor_height(segmentation: Segmentation, base_from_sensor: np.ndarray) -> float:
    """The sensor's height on the same reference as `compute_heights`."""
    return (
        segmentation.sensor_height if segmentation.found_ground else base_from_sensor[2, 3].item()
    )


def compute_range_mask(points: np.ndarray, config: TerrainConfig) -> np.ndarray:
    """Which of the (N, 3) `points`, in the sensor's frame, are within the range limits."""
    if not (config.min_range or config.max_range):
        return np.ones(len(points), bool)
    squared = np.einsum("ij,ij->i", points, points)
    return (squared >= config.min_range**2) & (squared <= (config.max_range or np.inf) ** 2)


def select_obstacles(
    points: np.ndarray,
    segmentation: Segmentation,
    base_from_sensor: np.ndarray,
    config: TerrainConfig,
) -> np.ndarray:
    """A mask of the obstacles and drops within the limits that `config` sets."""
    mask = segmentation.obstacles
    if config.min_range or config.max_range:
        mask &= compute_range_mask(points, config)
    if config.max_obstacle_height:
        heights = compute_heights(points, segmentation, base_from_sensor)
        mask &= ~(heights > config.max_obstacle_height)
    return mask


def select_voxel_points(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """A mask of the finite (N, 3) `points` that keeps the one nearest the origin in each voxel."""
    mask = np.zeros(len(points), bool)
    _select_nearest(np.array(points, np.float32, order="C"), 1.0 / voxel_size, mask)
    return mask


@kernel
def _select_nearest(points: np.ndarray, inverse_size: float, mask: np.ndarray) -> None:
    """An open-addressing hash table, which needs a tenth of the time of `np.unique`."""
    bit_count = 4
    while 1 << bit_count < 2 * len(points):
        bit_count += 1
    table = np.zeros(1 << bit_count, np.int32)  # the index of the voxel's point, plus 1
    keys, ranges = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
    for i in range(len(points)):
        key, squared_range = 0, 0.0
        for axis in range(3):
            index = int(np.floor(points[i, axis] * inverse_size)) & ((1 << _AXIS_BITS) - 1)
            key, squared_range = (key << _AXIS_BITS) | index, squared_range + points[i, axis] ** 2
        keys[i], ranges[i] = key, squared_range
        slot = np.int64((np.uint64(key) * _HASH_MULTIPLIER) >> np.uint64(64 - bit_count))
        while table[slot] and keys[table[slot] - 1] != key:
            slot = (slot + 1) & (len(table) - 1)
        kept = table[slot] - 1
        if kept < 0 or ranges[i] < ranges[kept]:
            mask[max(kept, 0)] &= kept < 0
            table[slot], mask[i] = i + 1, True
