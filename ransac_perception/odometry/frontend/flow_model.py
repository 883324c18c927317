"""The optical flow of a small camera motion (Longuet-Higgins and Prazdny, 1980).

The model only initialises the alignment, so it is linear and ignores lens distortion. Its six
coefficients are in pixels: pan, tilt and roll, then translation along x, y and z.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.stack_arrays import allocate_floats

# Normalised image coordinates, and inverse depth as a multiple of the scene's mean.
FlowPoint = tuple[float, float, float]
JacobianRow = tuple[float, float, float, float, float, float]

# A sample is a `FlowPoint`, the measured flow (u, v) and its residual.
SAMPLE_COLUMN_COUNT = 6
RESIDUAL_COLUMN = 5
_INITIAL_LOSS_SCALE_PX = 32.0
_ITERATION_COUNT = 5  # each halves the loss scale


class FlowIntrinsics(NamedTuple):
    cx: float
    cy: float
    focal_length: float
    mean_inverse_depth: float


@inline
def make_flow_point(
    intrinsics: FlowIntrinsics, x: float, y: float, inverse_depth: float
) -> FlowPoint:
    relative = inverse_depth / intrinsics.mean_inverse_depth if inverse_depth >= 0.0 else 1.0
    focal_length = intrinsics.focal_length
    return (x - intrinsics.cx) / focal_length, (y - intrinsics.cy) / focal_length, relative


@inline
def _compute_jacobian(point: FlowPoint) -> tuple[JacobianRow, JacobianRow]:
    x, y, inverse_depth = point
    u_row = 1.0 + x * x, x * y, -y, inverse_depth, 0.0, inverse_depth * x
    v_row = x * y, 1.0 + y * y, x, 0.0, inverse_depth, inverse_depth * y
    return u_row, v_row


@helper
def predict_flow(model: np.ndarray, point: FlowPoint) -> tuple[float, float]:
    (u_row, v_row), du, dv = _compute_jacobian(point), 0.0, 0.0
    for k in range(6):
        du, dv = du + u_row[k] * model[k], dv + v_row[k] * model[k]
    return du, dv


@inline
def predict_similarity(
    model: np.ndarray, point: FlowPoint, focal_length: float
) -> tuple[float, float]:
    """The scale and rotation of a patch at `point`, as the parts of a complex factor."""
    expansion = 1.5 * (model[0] * point[0] + model[1] * point[1]) + model[5] * point[2]
    return min(max(1.0 + expansion / focal_length, 0.5), 2.0), model[2] / focal_length


@inline
def _initialize_residuals(samples: np.ndarray, count: int) -> None:
    """Set each residual to the distance from the mode of the measured flows."""
    mode_index, max_density = 0, 0.0
    for i in range(count):
        density = 0.0
        for j in range(count):
            du, dv = samples[i, 3] - samples[j, 3], samples[i, 4] - samples[j, 4]
            density += 1.0 / (_INITIAL_LOSS_SCALE_PX**2 + du * du + dv * dv)
        if density > max_density:
            mode_index, max_density = i, density
    for i in range(count):
        du, dv = samples[i, 3] - samples[mode_index, 3], samples[i, 4] - samples[mode_index, 4]
        samples[i, RESIDUAL_COLUMN] = math.hypot(du, dv)


@noinline
def fit_flow_model(samples: np.ndarray, count: int, model: np.ndarray) -> None:
    """Fit `model` to `samples[:count]`, and store their residuals in pixels.

    Iteratively reweighted least squares, with a Cauchy loss whose scale falls from 32 to 2 pixels.
    """
    hessian = allocate_floats(6, 6)
    _initialize_residuals(samples, count)
    for iteration in range(_ITERATION_COUNT):
        for j in range(6):
            model[j] = 0.0
            for k in range(6):
                hessian[j, k] = 0.0
            hessian[j, j] = 1e-3 if j < 3 else 1e-2  # ambiguous flow is attributed to rotation
        for i in range(count):
            u_row, v_row = _compute_jacobian((samples[i, 0], samples[i, 1], samples[i, 2]))
            residual = samples[i, RESIDUAL_COLUMN] * (1 << iteration) / _INITIAL_LOSS_SCALE_PX
            weight = 1.0 / (1.0 + residual**2)
            for j in range(6):
                model[j] += weight * (u_row[j] * samples[i, 3] + v_row[j] * samples[i, 4])
                for k in range(j + 1):
                    hessian[j, k] += weight * (u_row[j] * u_row[k] + v_row[j] * v_row[k])
        factor_cholesky(hessian, 6)
        solve_cholesky(hessian, model, 6)
        for i in range(count):
            du, dv = predict_flow(model, (samples[i, 0], samples[i, 1], samples[i, 2]))
            samples[i, RESIDUAL_COLUMN] = math.hypot(samples[i, 3] - du, samples[i, 4] - dv)
