"""Validation of the arrays that users pass in. Each error names its argument."""

import math
from typing import Any

import numpy as np

from ransac_perception.errors import InputError, InputTypeError

MAX_ROWS = 200_000_000
_FLOAT64 = np.dtype(np.float64)
_RIGIDITY_TOLERANCE = 1e-2


def validate_numeric(name: str, value: Any, max_rows: int = MAX_ROWS) -> np.ndarray:
    """`value` as an array of real numbers, in its own dtype. Masked entries become NaN."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length") from None
    if array.dtype.kind not in "fiub":
        raise InputTypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim and len(array) > max_rows:
        raise InputError(f"{name} has {len(array)} rows; the limit is {max_rows}")
    if type(value) is np.ma.MaskedArray:
        return np.ma.filled(value.astype(np.float64), np.nan)
    return array


def validate_float_array(name: str, value: Any) -> np.ndarray:
    """`value` as a writable, C-contiguous float64 array, the type that kernels are compiled for."""
    array = validate_numeric(name, value)
    is_ready = array.dtype is _FLOAT64 and array.flags.carray
    return array if is_ready else np.array(array, np.float64, order="C")


def validate_rows(name: str, value: Any, width: int, count: int | None = None) -> np.ndarray:
    """`value` as an (N, `width`) float64 array, where N must equal `count` if that is given."""
    is_ready = type(value) is np.ndarray and value.dtype is _FLOAT64 and value.flags.carray
    if is_ready and value.shape == (len(value) if count is None and value.ndim else count, width):
        return value if len(value) <= MAX_ROWS else validate_numeric(name, value)
    array = validate_float_array(name, value)
    if array.shape == (0,):
        array = array.reshape(0, width)
    elif array.shape[1:] == (1, width):  # OpenCV's layout of points
        array = array.reshape(-1, width)
    if array.ndim != 2 or array.shape[1] != width or count not in (None, len(array)):
        expected = f"({'N' if count is None else count}, {width})"
        raise InputError(f"{name} must have shape {expected}, not {array.shape}")
    return array


def validate_positions(name: str, value: Any) -> np.ndarray:
    """`value` as an (N, 2) or (N, 3) float64 array."""
    array = validate_float_array(name, value)
    if array.shape != (0,) and (array.ndim < 2 or array.shape[-1] not in (2, 3)):
        raise InputError(f"{name} must have shape (N, 2) or (N, 3), not {array.shape}")
    return validate_rows(name, array, array.shape[-1] or 2)


def validate_cloud(name: str, value: Any, max_rows: int = MAX_ROWS) -> np.ndarray:
    """`value` as an (N, 3 or more) array of x, y, z and other fields. It is not copied."""
    array = validate_numeric(name, value, max_rows)
    if array.shape == (0,):
        array = array.reshape(0, 3)
    if array.ndim != 2 or array.shape[1] < 3:
        raise InputError(f"{name} must have shape (N, 3 or more), not {array.shape}")
    return array


def validate_finite(name: str, value: Any, shape: tuple[int, ...]) -> tuple[float, ...]:
    """The entries of a small finite array. A vector may also be a row or a column."""
    is_ready = type(value) is np.ndarray and value.dtype is _FLOAT64
    array = value if is_ready else validate_float_array(name, value)
    if array.shape != shape and array.squeeze().shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    entries = tuple(array.ravel().tolist())
    if not math.isfinite(sum(entries)):
        raise InputError(f"{name} must be finite")
    return entries


def validate_matrix(name: str, value: Any, size: int) -> np.ndarray:
    """A copy of `value` as a finite `size` x `size` matrix. It may be given flattened."""
    matrix = validate_float_array(name, value)
    if matrix.shape not in ((size, size), (size * size,)) or not np.isfinite(matrix).all():
        raise InputError(f"{name} must be a finite {size}x{size} matrix")
    return matrix.reshape(size, size).copy()


def _is_exactly_rigid(rows: list[list[float]]) -> bool:
    """Whether the first two rows are orthonormal, with their cross product as the third."""
    (a, b, c, _), (d, e, f, _), (g, h, i, _), last_row = rows
    error = abs(a * a + b * b + c * c - 1.0) + abs(d * d + e * e + f * f - 1.0)
    error += abs(a * d + b * e + c * f) + abs(b * f - c * e - g)
    error += abs(c * d - a * f - h) + abs(a * e - b * d - i)
    return error < 1e-12 and last_row == [0.0, 0.0, 0.0, 1.0]


def validate_pose(name: str, value: Any) -> np.ndarray:
    """A copy of `value` as a 4x4 pose, with its rotation projected onto SO(3)."""
    pose = validate_matrix(name, value, 4)
    if _is_exactly_rigid(pose.tolist()):  # the usual case, for which an SVD is slow
        return pose
    u, singular_values, vt = np.linalg.svd(pose[:3, :3])
    deviation = np.abs([*(singular_values - 1), *(pose[3] - [0, 0, 0, 1])]).max()
    if np.linalg.det(pose[:3, :3]) < 0 or deviation > _RIGIDITY_TOLERANCE:
        raise InputError(f"{name} must be a rigid transform: a rotation and a translation")
    pose[:3, :3] = u @ vt
    return pose
