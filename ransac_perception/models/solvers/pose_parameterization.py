"""The functions that the pose models share. Their model is R row by row, then t."""

import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.errors import InputError
from ransac_perception.estimation.model_interface import Model
from ransac_perception.estimation.normalization import (
    Normalization,
    denormalize_position,
    normalize_position,
)
from ransac_perception.estimation.ransac_state import Ransac
from ransac_perception.estimation.validation import validate_prior
from ransac_perception.geometry.camera import Camera
from ransac_perception.geometry.se3 import so3_exp
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    flatten_matrix,
    load_vector,
    make_orthonormal_basis,
    multiply_matrices,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, noinline
from ransac_perception.jit.simd_float64 import WIDTH, load_lanes, store_lanes
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.validation import validate_finite

NO_POSE = (math.nan,) * 12
Intrinsics = tuple[float, ...]  # K row by row


class Pose(NamedTuple):
    """Maps a point X to `R @ X + t`."""

    R: np.ndarray
    t: np.ndarray


def validate_pose_prior(prior: Any) -> Model:
    """The entries of a prior, given as a model, a tuple (R, t) or a 4x4 matrix."""
    if prior is None:
        return NO_POSE
    if isinstance(prior, np.ndarray) and prior.shape in ((3, 4), (4, 4)):
        prior = prior[:3, :3], prior[:3, 3]
    return validate_prior(prior, R=(3, 3), t=(3,))


def validate_view(name: str, camera: Any, pixels: np.ndarray) -> tuple[np.ndarray, Intrinsics]:
    """The undistorted `pixels` and the intrinsics, for a matrix K or a `Camera`."""
    if isinstance(camera, Camera):
        if not camera.is_pinhole:
            pixels = camera.unproject_pixels(pixels) @ camera.K[:2].T
        camera = camera.K
    k = validate_finite(name, camera, (3, 3))
    if k[0] <= 0.0 or k[4] <= 0.0 or k[3] or k[6] or k[7] or k[8] != 1.0:
        raise InputError(f"{name} must be [[fx, s, cx], [0, fy, cy], [0, 0, 1]] with fx, fy > 0")
    return pixels, k


@noinline
def calibrate_pixels(points: np.ndarray, row: int, k: Intrinsics) -> None:
    """Convert the pixels whose x is in `row` to points on the plane z = 1."""
    inverse_fx, inverse_fy = 1.0 / k[0], 1.0 / k[4]
    for start in range(0, points.shape[1], WIDTH):
        y = (load_lanes(points, row + 1, start) - k[5]) * inverse_fy
        x = (load_lanes(points, row, start) - k[2] - k[1] * y) * inverse_fx
        store_lanes(points, row, start, (x, y))


@inline
def make_pose_model(rotation: Matrix, translation: Vector) -> Model:
    return flatten_matrix(rotation) + translation


@helper
def extract_rotation(model: Model) -> Matrix:
    """The rotation of a prior, made exactly orthonormal."""
    return make_orthonormal_basis(model[0:3], model[3:6])


@helper
def normalize_translation(model: Model, source: Normalization, target: Normalization) -> Model:
    """`model` with t converted from the input's coordinates to the normalised ones."""
    matrix = unflatten_matrix(model)
    center = add_vectors(transform_vector(matrix, source.center[:3]), model[9:])
    return make_pose_model(matrix, normalize_position(center, target))


@helper
def denormalize_translation(model: Model, source: Normalization, target: Normalization) -> Model:
    """The inverse of `normalize_translation`."""
    matrix, center = unflatten_matrix(model), denormalize_position(model[9:], target)
    return make_pose_model(
        matrix, subtract_vectors(center, transform_vector(matrix, source.center[:3]))
    )


@helper
def apply_rotation_step(model: Model, step: np.ndarray) -> Matrix:
    """The model's rotation, left-multiplied by the exponential of `step[:3]`."""
    return multiply_matrices(so3_exp(load_vector(step, 0)), unflatten_matrix(model))


@helper
def align_vector_pairs(a: Vector, b: Vector, target_a: Vector, target_b: Vector) -> Matrix:
    """The rotation that maps `a` along `target_a`, and `b` into the plane of the targets."""
    target_basis = transpose_matrix(make_orthonormal_basis(target_a, target_b))
    return multiply_matrices(target_basis, make_orthonormal_basis(a, b))


@noinline
def compute_pose_covariance(
    step_covariance: np.ndarray, ransac: Ransac, by_rotation: Matrix, by_translation: Matrix
) -> np.ndarray:
    """The covariance of (t, rotation), given the derivatives of t by the two parts of a step."""
    jacobian, product, covariance = allocate_floats(6, 6), allocate_floats(6), np.empty((6, 6))
    for row in range(3):
        for column in range(3):
            jacobian[row, column], jacobian[3 + row, column] = (
                by_rotation[row][column],
                row == column,
            )
            jacobian[row, 3 + column], jacobian[3 + row, 3 + column] = (
                by_translation[row][column],
                0,
            )
    size = ransac.dataset.degrees_of_freedom
    for row in range(6):
        for b in range(size):
            product[b] = 0.0
            for a in range(size):
                product[b] += jacobian[row, a] * step_covariance[a, b]
        for column in range(row + 1):
            value = 0.0
            for b in range(size):
                value += product[b] * jacobian[column, b]
            covariance[row, column] = covariance[column, row] = value
    return covariance


def convert_pose_model(model: Model) -> Pose:
    rows = np.array(model).reshape(4, 3)
    return Pose(rows[:3], rows[3])
