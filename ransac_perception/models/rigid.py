"""The rigid motion between two sets of matched 3D points."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.degeneracy import classify_estimate
from ransac_perception.estimation.inner_search import configure_inner_search
from ransac_perception.estimation.model_interface import (
    Model,
    ModelDimensions,
    load_point3,
    store_solution,
)
from ransac_perception.estimation.normalization import prepare_matches
from ransac_perception.estimation.point_set import SHUFFLED_COUNT, EstimatorCall, PointSet
from ransac_perception.estimation.ransac import compute_msac_score, run_ransac
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE, TRIAL_CAP, Ransac
from ransac_perception.estimation.refinement import SYSTEM_SIZE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_model, store_inliers
from ransac_perception.estimation.sampling import copy_column, draw_index
from ransac_perception.estimation.termination import (
    UNBOUNDED_TRIALS,
    compute_trial_count,
    is_deadline_exceeded,
)
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.small_matrices import (
    Vector,
    add_vectors,
    add_weighted,
    cross,
    dot,
    load_vector,
    make_diagonal_matrix,
    make_skew_matrix,
    scale_vector,
    subtract_vectors,
    transform_vector,
    unflatten_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import (
    WIDTH,
    Lanes,
    Mask,
    broadcast_scalar,
    is_any_lane_set,
    sqrt,
    store_lanes,
)
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_record, load_column
from ransac_perception.models.solvers.pose_parameterization import (
    NO_POSE,
    Pose,
    align_vector_pairs,
    apply_rotation_step,
    compute_pose_covariance,
    convert_pose_model,
    denormalize_translation,
    extract_rotation,
    make_pose_model,
    normalize_translation,
    validate_pose_prior,
)
from ransac_perception.validation import validate_rows

Triangle = tuple[Vector, Vector, Vector]  # the centroid, and two sides from one vertex
_TRIALS_PER_ANCHOR = 48
_MAX_TRIALS_PER_ANCHOR = 16  # `max_trials` over this many matches are tried as anchors
_MAX_CONSISTENT_MATCHES = 1024  # kept for one anchor


class RigidProblem(NamedTuple):
    """A point is a, then b. The model is R row by row, then t."""

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=6, sample_size=3, degrees_of_freedom=6, residual_dimension=3
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        source, target = load_triangle(samples, 0), load_triangle(samples, 3)
        model, is_valid = align_triangles(source, target, broadcast_scalar(1.0), threshold)
        store_solution(solutions, 0, model, is_valid)
        return 1

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        rotated = transform_vector(unflatten_matrix(model), load_point3(points, 0, start))
        error = subtract_vectors(add_vectors(rotated, model[9:]), load_point3(points, 3, start))
        return dot(error, error)

    @inline
    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        x, y, z = rotated = transform_vector(unflatten_matrix(model), load_point3(points, 0, start))
        error = subtract_vectors(add_vectors(rotated, model[9:]), load_point3(points, 3, start))
        return (
            (0.0, z, -y, 1.0, 0.0, 0.0, error[0]),
            (-z, 0.0, x, 0.0, 1.0, 0.0, error[1]),
            (y, -x, 0.0, 0.0, 0.0, 1.0, error[2]),
        )

    @helper
    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        translation = add_vectors(model[9:], load_vector(step, 3))
        return make_pose_model(apply_rotation_step(model, step), translation)

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


class AnchoredRigidProblem(NamedTuple):
    """Rigid motions whose sample is `anchor` and two more matches. It is never refined."""

    anchor: tuple[float, ...]

    @inline
    def get_dimensions(self) -> ModelDimensions:
        return ModelDimensions(
            coordinate_count=6, sample_size=2, degrees_of_freedom=3, residual_dimension=3
        )

    @helper
    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        store_lanes(samples, 0, 2 * WIDTH, self.anchor)
        return RigidProblem().solve_minimal(samples, threshold, solutions)

    @inline
    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes:
        return RigidProblem().compute_squared_residuals(model, points, start)

    @helper
    def is_admissible(self, model: Model) -> bool:
        return True


@helper
def load_triangle(samples: np.ndarray, row: int) -> Triangle:
    vertex = load_point3(samples, row, 0)
    first = subtract_vectors(load_point3(samples, row, WIDTH), vertex)
    second = subtract_vectors(load_point3(samples, row, 2 * WIDTH), vertex)
    return add_vectors(vertex, scale_vector(add_vectors(first, second), 1.0 / 3.0)), first, second


@helper
def _compute_length_difference(source: Vector, target: Vector, scale: Lanes) -> Lanes:
    return abs(scale * sqrt(dot(source, source)) - sqrt(dot(target, target)))


@helper
def align_triangles(
    source: Triangle, target: Triangle, scale: Lanes, threshold: float
) -> tuple[Model, Mask]:
    """The map from `source` to `target`, and whether all three side lengths are consistent."""
    (source_center, a, b), (target_center, c, d) = source, target
    normal, tolerance = cross(a, b), 2.0 * threshold
    third_sides = subtract_vectors(a, b), subtract_vectors(c, d)
    is_valid = (
        (dot(normal, normal) > 1e-12 * dot(a, a) * dot(b, b))
        & (_compute_length_difference(a, c, scale) < tolerance)
        & (_compute_length_difference(b, d, scale) < tolerance)
        & (_compute_length_difference(third_sides[0], third_sides[1], scale) < tolerance)
    )
    rotation = align_vector_pairs(a, b, c, d)
    matrix = add_weighted(rotation, scale, rotation, 0.0)
    translation = subtract_vectors(target_center, transform_vector(matrix, source_center))
    return make_pose_model(matrix, translation), is_valid


@helper
def _copy_consistent_matches(
    points: np.ndarray, count: int, anchor: Model, tolerance: float, output: np.ndarray
) -> int:
    """Copy the matches whose distance from `anchor` is equal on both sides; return their count."""
    copied_count, differences = 0, allocate_floats(1, WIDTH)
    for start in range(0, count, WIDTH):
        source = subtract_vectors(load_point3(points, 0, start), anchor[:3])
        target = subtract_vectors(load_point3(points, 3, start), anchor[3:])
        difference = _compute_length_difference(source, target, broadcast_scalar(1.0))
        if is_any_lane_set(difference < tolerance):
            store_lanes(differences, 0, 0, difference)
            for lane in range(WIDTH):
                if differences[0, lane] < tolerance and copied_count < output.shape[1]:
                    copy_column(points, start + lane, output, copied_count)
                    copied_count += 1
    return copied_count


@helper
def _search_consistent_sets(points: np.ndarray, ransac: Ransac, threshold: float) -> Model:
    """The best model over anchors, each searched among the matches that are consistent with it.

    A rigid motion preserves distances, so an inlier anchor's set has all inliers and few outliers.
    """
    count = min(ransac.dataset.point_count, SHUFFLED_COUNT)
    subset, inner = np.empty((7, _MAX_CONSISTENT_MATCHES)), allocate_record(RANSAC_DTYPE)
    best, best_score, required = NO_POSE, 0.0, UNBOUNDED_TRIALS
    for index in range(ransac.options.max_trials // _MAX_TRIALS_PER_ANCHOR):
        if index >= required or is_deadline_exceeded(ransac):
            break
        anchor = load_column(points, index % count, NO_POSE[:6])
        draw_index(ransac, count)  # advances the generator, which the inner search copies
        configure_inner_search(ransac, inner, threshold, _TRIALS_PER_ANCHOR)
        inner.dataset.point_count = _copy_consistent_matches(
            points, count, anchor, threshold, subset
        )
        inner.report.trials = 0
        problem: Any = AnchoredRigidProblem(anchor)
        model = run_ransac(problem, subset, inner, NO_POSE)
        if inner.report.score > best_score:
            best, best_score = model, inner.report.score
            # About one inlier anchor in five yields its model within `_TRIALS_PER_ANCHOR`.
            probability = 0.2 * max(inner.report.inlier_count - 3, 0) / count
            required = compute_trial_count(probability, ransac.options.confidence)
    return best


@helper
def _fit_with_pruning(
    point_set: PointSet, ransac: Ransac, prior: Model, system: np.ndarray
) -> Model:
    """`fit_model`; if `max_trials` is too low for its confidence, again from a pruned search."""
    problem, points, given_threshold = RigidProblem(), point_set.points, ransac.options.threshold
    model = fit_model(problem, point_set, ransac, prior, system)
    is_unfinished = ransac.report.stop_reason == TRIAL_CAP or ransac.report.score == -math.inf
    if not is_unfinished or ransac.dataset.point_count <= 3:
        return model
    estimated_threshold = ransac.options.threshold
    ransac.options.threshold = given_threshold or ransac.dataset.initial_threshold
    candidate = _search_consistent_sets(points, ransac, ransac.options.threshold)
    candidate_score = compute_msac_score(problem, points, ransac, candidate, False)
    if candidate_score > compute_msac_score(problem, points, ransac, model, False):
        ransac.options.threshold = given_threshold
        return fit_model(problem, point_set, ransac, candidate, system)
    ransac.options.threshold = estimated_threshold
    return model


@kernel
def _fit_rigid(a: np.ndarray, b: np.ndarray, prior: Model, call: EstimatorCall) -> Any:
    problem, ransac = RigidProblem(), allocate_record(RANSAC_DTYPE)
    dimensions, system = problem.get_dimensions(), allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    point_set, first, second = prepare_matches(dimensions, a, b, call, ransac, True, 2.0**0.5)
    prior = normalize_translation(
        make_pose_model(extract_rotation(prior), prior[9:]), first, second
    )
    model = _fit_with_pruning(point_set, ransac, prior, system)
    store_inliers(problem, point_set, ransac, model, call)
    classify_estimate(point_set.points, ransac, system)
    by_rotation = make_skew_matrix(transform_vector(unflatten_matrix(model), first.center[:3]))
    covariance = compute_pose_covariance(
        system, ransac, by_rotation, make_diagonal_matrix(second.scale)
    )
    return denormalize_translation(model, first, second), summarize_estimate(ransac), covariance


def estimate_rigid(
    a: ArrayLike,
    b: ArrayLike,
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
    """The motion with `b = R @ a + t`, from two (N, 3) arrays that both have noise `sigma`."""
    a = validate_rows("a", a, 3)
    b = validate_rows("b", b, 3, len(a))
    call = validate_options(len(a), locals())
    model, summary, covariance = _fit_rigid(a, b, validate_pose_prior(prior), call)
    return make_estimate(convert_pose_model(model), call, summary, covariance)
