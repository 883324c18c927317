"""A camera's pose from pixels and their 3D points (PnP)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.degeneracy import classify_estimate
from ransac_perception.estimation.hypothesis_comparison import ComparisonOptions, compare_hypotheses
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_homogeneous,
    load_point3,
)
from ransac_perception.estimation.normalization import (
    ORIGIN,
    Normalization,
    compute_normalization,
    denormalize_position,
    normalize_points,
    set_units,
)
from ransac_perception.estimation.point_set import EstimatorCall, prepare_points
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE, Ransac
from ransac_perception.estimation.refinement import SYSTEM_SIZE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_model, refine_final_model, store_inliers
from ransac_perception.estimation.sampling import INLIER_SUBSET_SIZE, copy_inliers
from ransac_perception.estimation.threshold_schedule import finish_schedule
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.camera import Camera
from ransac_perception.geometry.linalg import (
    compute_symmetric_eigenvalues,
    compute_symmetric_eigenvector,
)
from ransac_perception.geometry.small_matrices import (
    IDENTITY,
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_outer_product,
    dot,
    load_vector,
    make_diagonal_matrix,
    make_skew_matrix,
    multiply_matrices,
    normalize_vector,
    scale_vector,
    subtract_vectors,
    transform_vector,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, kernel, noinline
from ransac_perception.jit.simd_float64 import Lanes, sqrt, where
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_record
from ransac_perception.models.solvers.p3p import solve_p3p
from ransac_perception.models.solvers.pose_parameterization import (
    Intrinsics,
    Pose,
    apply_rotation_step,
    calibrate_pixels,
    compute_pose_covariance,
    convert_pose_model,
    denormalize_translation,
    extract_rotation,
    make_pose_model,
    normalize_translation,
    validate_pose_prior,
    validate_view,
)
from ransac_perception.validation import validate_rows

_MAX_PLANAR_THICKNESS_RATIO = 0.3  # to a target's width, up to which it has a mirror pose
_MAX_MARKER_POINTS = 6  # with so few, the points' spread says nothing about that of outliers
_IMAGE_SPREAD_RATIO = 1.33  # to sqrt(cx cy): the spread of outliers that are uniform in the image
_MIN_INLIER_SCALE = 0.1  # of the 3D inliers in normalised units; below it they are renormalised
_MIRROR_COMPARISON = ComparisonOptions(
    min_distance=0.05, min_cutoff_thresholds=0.0, margin_sigmas=3.0
)


class AbsolutePoseProblem(NamedTuple):
    """A point is (x, y) on the plane z = 1, then (X, Y, Z). The model is R row by row, then t."""

    aspect: float  # the square root of fx / fy

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=5, sample_size=3, degrees_of_freedom=6, residual_dimension=2
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        return solve_p3p(samples, solutions)

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        rotated = transform_vector(unflatten_matrix(model), load_point3(points, 2, start))
        x, y, z = add_vectors(rotated, model[9:])
        pixel, inverse = load_homogeneous(points, 0, start), 1.0 / z
        error_x = (x * inverse - pixel[0]) * self.aspect
        error_y = (y * inverse - pixel[1]) * (1.0 / self.aspect)
        return where(z > 0.0, error_x * error_x + error_y * error_y, math.inf)

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        """A step rotates the points about their centre, and translates in units of its distance."""
        p, q, r = rotated = transform_vector(unflatten_matrix(model), load_point3(points, 2, start))
        x, y, z = add_vectors(rotated, model[9:])
        pixel, inverse, unit = (
            load_homogeneous(points, 0, start),
            1.0 / z,
            _get_translation_unit(model),
        )
        u, v, a, b = x * inverse, y * inverse, inverse * self.aspect, inverse * (1.0 / self.aspect)
        error_x, error_y = (u - pixel[0]) * self.aspect, (v - pixel[1]) * (1.0 / self.aspect)
        return (
            (-a * u * q, a * (r + u * p), -a * q, a * unit, 0.0, -a * unit * u, error_x),
            (-b * (r + v * q), b * v * p, b * p, 0.0, b * unit, -b * unit * v, error_y),
        )

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        translation = scale_vector(load_vector(step, 3), _get_translation_unit(model))
        return make_pose_model(
            apply_rotation_step(model, step), add_vectors(model[9:], translation)
        )

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@inline
def _get_translation_unit(model: Model) -> float:
    return sqrt(1.0 + dot(model[9:], model[9:]))


@noinline
def _compute_inlier_moments(points: np.ndarray, ransac: Ransac) -> tuple[Vector, Matrix]:
    """The mean and the covariance of a subset of the 3D inliers."""
    subset = allocate_floats(5, INLIER_SUBSET_SIZE)
    count = copy_inliers(points, ransac, subset)
    mean, scatter = (0.0, 0.0, 0.0), make_diagonal_matrix(0.0)
    for column in range(count):
        point = subset[2, column], subset[3, column], subset[4, column]
        mean = add_vectors(mean, scale_vector(point, 1.0 / count))
        scatter = add_weighted(scatter, 1.0, compute_outer_product(point, point), 1.0 / count)
    return mean, add_weighted(scatter, 1.0, compute_outer_product(mean, mean), -1.0)


@noinline
def _compute_mirror_pose(model: Model, mean: Vector, scatter: Matrix) -> Model:
    """The pose with the inliers' plane tilted the opposite way, or `model` if they are not flat."""
    thickness, _, width = compute_symmetric_eigenvalues(scatter)
    center = add_vectors(transform_vector(unflatten_matrix(model), mean), model[9:])
    limit = _MAX_PLANAR_THICKNESS_RATIO**2
    if not thickness < limit * width < limit * dot(center, center):
        return model
    reflection = _make_reflection(compute_symmetric_eigenvector(scatter, thickness))
    rotation = multiply_matrices(unflatten_matrix(model), reflection)
    rotation = multiply_matrices(_make_reflection(normalize_vector(center)), rotation)
    return make_pose_model(rotation, subtract_vectors(center, transform_vector(rotation, mean)))


@helper
def _make_reflection(normal: Vector) -> Matrix:
    return add_weighted(IDENTITY, 1.0, compute_outer_product(normal, normal), -2.0)


@noinline
def _normalize_world(points: np.ndarray, model: Model, world: Normalization) -> Model:
    """Apply `world` to the 3D points; return `model` for the new coordinates."""
    normalize_points(points, 2, 3, world)
    return normalize_translation(model, world, Normalization(ORIGIN, world.scale, False))


@kernel
def _fit_absolute_pose(
    pixels: np.ndarray, X: np.ndarray, k: Intrinsics, prior: Model, call: EstimatorCall
) -> Any:
    problem, ransac = AbsolutePoseProblem(math.sqrt(k[0] / k[4])), allocate_record(RANSAC_DTYPE)
    point_set = prepare_points(problem.get_dimensions(), pixels, X, call, ransac)
    points, count = point_set.points, ransac.dataset.point_count
    center, spread, is_integer = compute_normalization(points, count, 0, 2)
    if count <= _MAX_MARKER_POINTS:
        spread = max(spread, _IMAGE_SPREAD_RATIO * math.sqrt(abs(k[2] * k[5])))
    set_units(ransac, Normalization(center, spread, is_integer), math.sqrt(k[0] * k[4]), 1.0)
    ransac.dataset.geometry_rows = 2  # collinear or coincident 3D points are so in the image too
    calibrate_pixels(points, 0, k)
    world, system = (
        compute_normalization(points, count, 2, 3),
        allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE),
    )
    model = _normalize_world(points, make_pose_model(extract_rotation(prior), prior[9:]), world)
    model = fit_model(problem, point_set, ransac, model, system)
    if ransac.report.inlier_count >= 3:
        mean, scatter = _compute_inlier_moments(points, ransac)
        scale = math.sqrt(scatter[0][0] + scatter[1][1] + scatter[2][2])
        if 0.0 < scale < _MIN_INLIER_SCALE:  # outliers set the centre, which conditions the steps
            model = _normalize_world(points, model, Normalization(mean + ORIGIN[3:], scale, False))
            center = denormalize_position(mean, world) + ORIGIN[3:]
            world = Normalization(center, world.scale * scale, False)
            model = refine_final_model(problem, points, ransac, model, system)
            mean, scatter = _compute_inlier_moments(points, ransac)
        finish_schedule(points, ransac)
        mirror = _compute_mirror_pose(model, mean, scatter)
        model, _ = compare_hypotheses(
            problem, points, ransac, model, mirror, _MIRROR_COMPARISON, system
        )
    store_inliers(problem, point_set, ransac, model, call)
    classify_estimate(points, ransac, system)
    by_rotation = make_skew_matrix(transform_vector(unflatten_matrix(model), world.center[:3]))
    by_translation = make_diagonal_matrix(world.scale * _get_translation_unit(model))
    covariance = compute_pose_covariance(system, ransac, by_rotation, by_translation)
    model = denormalize_translation(model, world, Normalization(ORIGIN, world.scale, False))
    return model, summarize_estimate(ransac), covariance


def estimate_absolute_pose(
    x: ArrayLike,
    X: ArrayLike,
    K: ArrayLike | Camera,
    *,
    sigma: float | None = None,
    threshold: float | None = None,
    confidence: float = 0.99,
    max_trials: int = 10_000,
    deadline_ms: float | None = None,
    score: Score = "msac",
    loss: Loss = "tukey",
    local_optimisation: bool = True,
    quality: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    prior: Any = None,
    seed: int = 0,
) -> Estimate[Pose]:
    """The pose with `X_camera = R @ X + t`, from (N, 2) pixels and (N, 3) points.

    The pixels are undistorted if `K` is a matrix, and distorted if it is a `Camera`.
    """
    x, intrinsics = validate_view("K", K, validate_rows("x", x, 2))
    X = validate_rows("X", X, 3, len(x))
    call = validate_options(len(x), locals())
    model, summary, covariance = _fit_absolute_pose(
        x, X, intrinsics, validate_pose_prior(prior), call
    )
    return make_estimate(convert_pose_model(model), call, summary, covariance)
