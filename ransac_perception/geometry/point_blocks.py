"""Read a strided float32 cloud in blocks of x, y and z rows, over which loops vectorise."""

from typing import Any

import numpy as np

from ransac_perception.jit import helper, inline

BLOCK_LENGTH = 256
Row = tuple[float, float, float, float]

_f32: Any = np.float32
_u64: Any = np.uint64


def flatten_points(points: np.ndarray) -> tuple[np.ndarray, int]:
    """Read-only float32 values of (N, 3 or more) `points`, and the stride between two points."""
    row_bytes, column_bytes = points.strides
    is_float32 = points.dtype == np.float32 and points.flags.aligned
    if not (is_float32 and column_bytes == 4 and row_bytes > 0 and len(points)):
        with np.errstate(over="ignore", invalid="ignore"):
            points = points[:, :3].astype(np.float32, order="C")
    if points.flags.c_contiguous:
        values, stride = points.reshape(-1), points.shape[1]
    else:
        stride = row_bytes // 4
        values = np.lib.stride_tricks.as_strided(points, ((len(points) - 1) * stride + 3,), (4,))
    values.flags.writeable = False  # as in a message; a writable array is another kernel signature
    return values, stride


@helper
def load_block(values: np.ndarray, stride: int, start: int, count: int, block: np.ndarray) -> None:
    """Copy `count` points from index `start` into the first three rows of `block`."""
    if stride == 3:  # a constant stride lets the copy vectorise
        _copy_points(values, 3, start, count, block)
    elif stride == 4:
        _copy_points(values, 4, start, count, block)
    else:
        _copy_points(values, stride, start, count, block)


@inline
def _copy_points(
    values: np.ndarray, stride: int, start: int, count: int, block: np.ndarray
) -> None:
    for i in range(count):
        index = (start + i) * _u64(stride)
        block[0, i] = values[index]
        block[1, i] = values[index + _u64(1)]
        block[2, i] = values[index + _u64(2)]


@inline
def get_matrix_row(matrix: np.ndarray, i: int) -> Row:
    return _f32(matrix[i, 0]), _f32(matrix[i, 1]), _f32(matrix[i, 2]), _f32(matrix[i, 3])


@inline
def apply_matrix_row(row: Row, x: float, y: float, z: float) -> float:
    """One coordinate of the affine transform of the point (x, y, z)."""
    return row[0] * x + row[1] * y + row[2] * z + row[3]
