"""Rotations and rigid motions. A pose is a 4x4 array; a twist is (translation, rotation)."""

import math
from collections.abc import Sequence

import numpy as np

from ransac_perception.geometry.small_matrices import (
    IDENTITY,
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    cross,
    dot,
    make_skew_matrix,
    multiply_matrices,
    normalize_vector,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline, kernel_and_helper, noinline

IDENTITY_POSE = np.eye(4)
_SMALL_ANGLE_RAD = 1e-4  # below it the series are exact to rounding and the closed forms are not


@helper
def so3_exp(rotation_vector: Vector) -> Matrix:
    """The rotation about `rotation_vector` by its norm (Rodrigues)."""
    x, y, z = rotation_vector
    angle = math.sqrt(dot(rotation_vector, rotation_vector)) + 1e-30
    a, b = math.sin(angle) / angle, 2.0 * (math.sin(0.5 * angle) / angle) ** 2
    return (
        (1.0 - b * (y * y + z * z), b * x * y - a * z, b * x * z + a * y),
        (b * x * y + a * z, 1.0 - b * (x * x + z * z), b * y * z - a * x),
        (b * x * z - a * y, b * y * z + a * x, 1.0 - b * (x * x + y * y)),
    )


@helper
def so3_log(r: Matrix) -> Vector:
    """The rotation vector of `r`."""
    axis = (r[2][1] - r[1][2], r[0][2] - r[2][0], r[1][0] - r[0][1])
    sine, cosine = 0.5 * math.sqrt(dot(axis, axis)), 0.5 * (r[0][0] + r[1][1] + r[2][2] - 1.0)
    angle = math.atan2(sine, cosine)
    if cosine > -0.99:
        return scale_vector(axis, 0.5 * angle / sine if sine > 0.0 else 0.5)
    # Near 180 degrees the antisymmetric part vanishes, so the axis comes from the symmetric one.
    if r[0][0] >= r[1][1] and r[0][0] >= r[2][2]:
        direction = (2.0 * (r[0][0] - cosine), r[0][1] + r[1][0], r[0][2] + r[2][0])
    elif r[1][1] >= r[2][2]:
        direction = (r[0][1] + r[1][0], 2.0 * (r[1][1] - cosine), r[1][2] + r[2][1])
    else:
        direction = (r[0][2] + r[2][0], r[1][2] + r[2][1], 2.0 * (r[2][2] - cosine))
    return scale_vector(
        normalize_vector(direction), angle if dot(direction, axis) >= 0.0 else -angle
    )


@helper
def get_rotation(pose: np.ndarray) -> Matrix:
    """The upper left 3x3 block of an array."""
    return (
        (pose[0, 0], pose[0, 1], pose[0, 2]),
        (pose[1, 0], pose[1, 1], pose[1, 2]),
        (pose[2, 0], pose[2, 1], pose[2, 2]),
    )


@helper
def get_translation(pose: np.ndarray) -> Vector:
    return pose[0, 3], pose[1, 3], pose[2, 3]


@helper
def make_pose(rotation: Matrix, translation: Vector) -> np.ndarray:
    pose = np.zeros((4, 4))
    for row in range(3):
        pose[row, 0], pose[row, 1], pose[row, 2] = rotation[row]
        pose[row, 3] = translation[row]
    pose[3, 3] = 1.0
    return pose


@helper
def invert_pose(pose: np.ndarray) -> np.ndarray:
    inverse_rotation = transpose_matrix(get_rotation(pose))
    return make_pose(
        inverse_rotation,
        scale_vector(transform_vector(inverse_rotation, get_translation(pose)), -1.0),
    )


@kernel_and_helper
def se3_exp(twist: np.ndarray) -> np.ndarray:
    """The pose reached by following `twist` for unit time."""
    translation, rotation_vector = (twist[0], twist[1], twist[2]), (twist[3], twist[4], twist[5])
    angle = max(math.sqrt(dot(rotation_vector, rotation_vector)), _SMALL_ANGLE_RAD)
    first, second = _compute_jacobian_coefficients(angle)
    return make_pose(
        so3_exp(rotation_vector), _apply_left_jacobian(translation, rotation_vector, first, second)
    )


@kernel_and_helper
def se3_log(pose: np.ndarray) -> np.ndarray:
    """The twist that `se3_exp` maps to `pose`."""
    rotation_vector = so3_log(get_rotation(pose))
    angle = max(math.sqrt(dot(rotation_vector, rotation_vector)), _SMALL_ANGLE_RAD)
    second = (1.0 - 0.5 * angle / math.tan(0.5 * angle)) / angle**2
    translation = _apply_left_jacobian(get_translation(pose), rotation_vector, -0.5, second)
    twist = np.empty(6)
    twist[0], twist[1], twist[2] = translation
    twist[3], twist[4], twist[5] = rotation_vector
    return twist


@helper
def compute_so3_right_jacobian(rotation_vector: Vector) -> Matrix:
    """J such that so3_exp(v + d) = so3_exp(v) so3_exp(J d) to first order in d."""
    angle = max(math.sqrt(dot(rotation_vector, rotation_vector)), _SMALL_ANGLE_RAD)
    first, second = _compute_jacobian_coefficients(angle)
    skew = make_skew_matrix(rotation_vector)
    linear_part = add_weighted(IDENTITY, 1.0, skew, -first)
    return add_weighted(linear_part, 1.0, multiply_matrices(skew, skew), second)


@inline
def _compute_jacobian_coefficients(angle: float) -> tuple[float, float]:
    """The factors of [v]x and [v]x^2 in the left Jacobian of SO(3), for |v| = `angle`."""
    return 2.0 * (math.sin(0.5 * angle) / angle) ** 2, (angle - math.sin(angle)) / angle**3


@helper
def _apply_left_jacobian(
    translation: Vector, rotation_vector: Vector, first: float, second: float
) -> Vector:
    cross_product = cross(rotation_vector, translation)
    return add_vectors(
        translation,
        add_vectors(
            scale_vector(cross_product, first),
            scale_vector(cross(rotation_vector, cross_product), second),
        ),
    )


@kernel_and_helper
def compute_relative_pose(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ inv(b)`: for two camera_from_world poses, a_from_b."""
    rotation = multiply_matrices(get_rotation(a), transpose_matrix(get_rotation(b)))
    return make_pose(
        rotation,
        subtract_vectors(get_translation(a), transform_vector(rotation, get_translation(b))),
    )


@kernel_and_helper
def compose_poses(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, re-orthonormalised by one Newton step so that rounding does not accumulate."""
    rotation = multiply_matrices(get_rotation(a), get_rotation(b))
    cubed = multiply_matrices(multiply_matrices(rotation, transpose_matrix(rotation)), rotation)
    translation = add_vectors(
        transform_vector(get_rotation(a), get_translation(b)), get_translation(a)
    )
    return make_pose(add_weighted(rotation, 1.5, cubed, -0.5), translation)


@helper
def compute_adjoint(pose: np.ndarray) -> np.ndarray:
    """The 6x6 adjoint, which maps a twist from the source frame of `pose` to its target frame."""
    adjoint = np.empty((6, 6))
    coupling = multiply_matrices(make_skew_matrix(get_translation(pose)), get_rotation(pose))
    for i in range(3):
        adjoint[i, 3], adjoint[i, 4], adjoint[i, 5] = coupling[i]
        for j in range(3):
            adjoint[i, j] = adjoint[i + 3, j + 3] = pose[i, j]
            adjoint[i + 3, j] = 0.0
    return adjoint


@noinline
def store_block(array: np.ndarray, row: int, column: int, block: Matrix, factor: float) -> None:
    """Write `factor * block` to the 3x3 block of a Jacobian that starts at `row` and `column`."""
    for i in range(3):
        for j in range(3):
            array[row + i, column + j] = factor * block[i][j]


def make_pose_from_arrays(rotation: np.ndarray, translation: np.ndarray | float) -> np.ndarray:
    pose = IDENTITY_POSE.copy()
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def compute_translation_norm(pose: np.ndarray) -> float:
    return math.hypot(pose[0, 3], pose[1, 3], pose[2, 3])


def scale_translation(pose: np.ndarray, factor: float) -> np.ndarray:
    """`pose` with its translation multiplied by `factor`."""
    return pose if factor == 1.0 else make_pose_from_arrays(pose[:3, :3], factor * pose[:3, 3])


def compute_quaternion(pose: np.ndarray) -> tuple[float, float, float, float]:
    """The rotation of a 3x3 or 4x4 matrix as (x, y, z, w), with w >= 0 (Shepperd's method)."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = pose[:3, :3].tolist()
    multiples = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    x, y, z, w = multiples[max(range(4), key=lambda i: multiples[i][i])]
    norm = math.copysign(math.hypot(x, y, z, w), w)
    return x / norm, y / norm, z / norm, w / norm


def make_pose_from_vector(values: np.ndarray) -> np.ndarray:
    """The 4x4 pose of (x, y, z, qx, qy, qz, qw)."""
    x, y, z, w = (values[3:] / np.linalg.norm(values[3:])).tolist()
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), values[0]],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), values[1]],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), values[2]],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def make_pose_from_euler(xyz_rpy: Sequence[float]) -> np.ndarray:
    """The 4x4 pose of x, y, z, roll, pitch and yaw (radians), as in a URDF."""
    pose = np.eye(4)
    for axis, angle in enumerate(xyz_rpy[3:]):
        axis_rotation = np.zeros(7)
        axis_rotation[3 + axis], axis_rotation[6] = math.sin(angle / 2), math.cos(angle / 2)
        pose = make_pose_from_vector(axis_rotation) @ pose
    pose[:3, 3] = xyz_rpy[:3]
    return pose


def make_rotation_from_z(x: float, y: float, z: float) -> np.ndarray:
    """The 4x4 pose of the smallest rotation that maps +z to the direction (x, y, z)."""
    length = math.hypot(x, y, z)
    x, y, z = x / length, y / length, z / length
    if z < -1 + 1e-9:
        return np.diag([1.0, -1.0, -1.0, 1.0])
    k = 1 / (1 + z)
    rows = (1 - k * x * x, -k * x * y, x, 0), (-k * x * y, 1 - k * y * y, y, 0), (-x, -y, z, 0)
    return np.array([*rows, (0, 0, 0, 1)])
