"""The relative pose of two calibrated views, from the essential matrix or a homography."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.estimation.degeneracy import classify_estimate, compute_max_standard_error
from ransac_perception.estimation.hypothesis_comparison import ComparisonOptions, compare_hypotheses
from ransac_perception.estimation.inner_search import configure_inner_search, search_inliers
from ransac_perception.estimation.leverage import trim_high_leverage_points
from ransac_perception.estimation.model_interface import Model
from ransac_perception.estimation.normalization import compute_normalization, set_units
from ransac_perception.estimation.point_set import EstimatorCall, prepare_points
from ransac_perception.estimation.ransac import compute_msac_score
from ransac_perception.estimation.ransac_state import (
    AMBIGUOUS,
    NO_PARALLAX,
    OK,
    RANSAC_DTYPE,
    Ransac,
)
from ransac_perception.estimation.refinement import SYSTEM_SIZE
from ransac_perception.estimation.result import Estimate, make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_model, refine_final_model, store_inliers
from ransac_perception.estimation.sampling import INLIER_SUBSET_SIZE, copy_inliers
from ransac_perception.estimation.validation import Loss, Score, validate_options
from ransac_perception.geometry.camera import Camera
from ransac_perception.geometry.small_matrices import (
    IDENTITY,
    Matrix,
    compute_frobenius_product,
    dot,
    flatten_matrix,
    make_diagonal_matrix,
    normalize_vector,
    transpose_matrix,
    unflatten_matrix,
)
from ransac_perception.jit import helper, kernel
from ransac_perception.jit.stack_arrays import allocate_floats, allocate_record
from ransac_perception.models.solvers.dominant_plane import (
    DOMINANT_PLANE_RATIO,
    find_dominant_plane,
    has_parallax,
)
from ransac_perception.models.solvers.essential import (
    EssentialProblem,
    compute_tangent_basis,
    make_essential_matrix,
)
from ransac_perception.models.solvers.homography_decomposition import (
    compute_bearing_correlation,
    compute_nearest_rotation,
    decompose_homography,
)
from ransac_perception.models.solvers.pose_parameterization import (
    NO_POSE,
    Intrinsics,
    calibrate_pixels,
    compute_pose_covariance,
    extract_rotation,
    make_pose_model,
    validate_pose_prior,
    validate_view,
)
from ransac_perception.validation import validate_rows

_MIN_PLANE_RATIO = 0.2  # of the inliers; with such a plane, its second motion can fit the rest too
# Below this standard error, or that of fewer inliers with as much parallax, no other heading fits.
_PRECISE_STANDARD_ERROR_RAD = math.radians(0.5)
_PRECISE_INLIER_COUNT = 48
_MAX_STANDARD_ERROR_RAD = math.radians(4.0)  # above it, the heading is ambiguous
# In a small patch the views are nearly affine, where depth relief and rotation trade off.
_MIN_PERSPECTIVE_SIGMAS = 30.0
_HEADING_TRIALS = 32
_PLANAR_COMPARISON = ComparisonOptions(
    min_distance=0.05, min_cutoff_thresholds=0.0, margin_sigmas=3.0
)
_HEADING_COMPARISON = ComparisonOptions(
    min_distance=0.05, min_cutoff_thresholds=0.0, margin_sigmas=1.5
)
_SCENES = ("general", "planar", "rotation")
_GENERAL, _PLANAR, _ROTATION = range(3)


class RelativePose(NamedTuple):
    """`X1 = R @ X0 + t`, where t has unit length and `E = [t]x R`."""

    R: np.ndarray
    t: np.ndarray
    E: np.ndarray
    scene: str  # "planar" if a homography explains most inliers; "rotation" if R alone does


@helper
def _select_scene_model(
    problem: EssentialProblem,
    points: np.ndarray,
    ransac: Ransac,
    model: Model,
    expected_rotation: Matrix,
    system: np.ndarray,
) -> tuple[int, Model, Matrix]:
    """Compare the pose with a homography's two: (scene, pose, the best pure rotation)."""
    plane, plane_ratio = find_dominant_plane(points, ransac)
    if plane_ratio < _MIN_PLANE_RATIO:
        return _GENERAL, model, IDENTITY
    correlation = compute_bearing_correlation(points, ransac, plane)
    rotation = compute_nearest_rotation(correlation)
    if plane_ratio > DOMINANT_PLANE_RATIO:
        is_translating = has_parallax(points, ransac, flatten_matrix(rotation))
        compute_msac_score(problem, points, ransac, model, False)
        if not is_translating:
            ransac.report.verdict = NO_PARALLAX
            return _ROTATION, model, rotation
    for sign in (1.0, -1.0):
        other = decompose_homography(plane, correlation, sign)
        model, other = compare_hypotheses(
            problem, points, ransac, model, other, _PLANAR_COMPARISON, system
        )
        if ransac.report.verdict == AMBIGUOUS:  # select the rotation nearer the expected one
            similarity = compute_frobenius_product(unflatten_matrix(model), expected_rotation)
            if compute_frobenius_product(unflatten_matrix(other), expected_rotation) > similarity:
                model = refine_final_model(problem, points, ransac, other, system)
            break
    return _PLANAR if plane_ratio > DOMINANT_PLANE_RATIO else _GENERAL, model, rotation


@helper
def _compare_other_headings(
    problem: EssentialProblem, points: np.ndarray, ransac: Ransac, model: Model, system: np.ndarray
) -> Model:
    """With little parallax a distant heading can fit as well, even the opposite one."""
    subset = allocate_floats(5, INLIER_SUBSET_SIZE)
    radius = compute_normalization(subset, copy_inliers(points, ransac, subset), 0, 2).scale
    perspective = radius * radius * math.sqrt(ransac.report.inlier_count)
    if perspective < _MIN_PERSPECTIVE_SIGMAS * ransac.report.sigma:
        ransac.report.verdict = AMBIGUOUS
    for is_first_model in (True, False):
        trim_high_leverage_points(problem, points, ransac, model, system)
        error = compute_max_standard_error(ransac, system)
        if error > _MAX_STANDARD_ERROR_RAD or ransac.report.verdict == AMBIGUOUS:
            ransac.report.verdict = AMBIGUOUS
            break
        error *= math.sqrt(min(ransac.report.inlier_count / _PRECISE_INLIER_COUNT, 1.0))
        if not is_first_model or error < _PRECISE_STANDARD_ERROR_RAD:
            break
        constrained, inner = (
            EssentialProblem(problem.variances, model[9:]),
            allocate_record(RANSAC_DTYPE),
        )
        configure_inner_search(ransac, inner, ransac.options.threshold, _HEADING_TRIALS)
        inner.options.confidence = 1.0 - 1e-15  # every sample is all-inlier, so do not stop early
        other, _ = search_inliers(constrained, points, ransac, inner, NO_POSE)
        best, _ = compare_hypotheses(
            constrained, points, ransac, model, other, _HEADING_COMPARISON, system
        )
        if best[9] == model[9]:
            break
        model = refine_final_model(problem, points, ransac, best, system)
    return model


@kernel
def _fit_relative_pose(
    x0: np.ndarray,
    x1: np.ndarray,
    k0: Intrinsics,
    k1: Intrinsics,
    prior: Model,
    call: EstimatorCall,
) -> Any:
    squared_focal = k1[0] * k1[4]
    variances = squared_focal / k0[0] ** 2, squared_focal / k0[4] ** 2, k1[4] / k1[0], k1[0] / k1[4]
    problem, ransac = EssentialProblem(variances, (0.0, 0.0, 0.0)), allocate_record(RANSAC_DTYPE)
    point_set = prepare_points(problem.get_dimensions(), x0, x1, call, ransac)
    points, system = point_set.points, allocate_floats(SYSTEM_SIZE, SYSTEM_SIZE)
    image = compute_normalization(points, ransac.dataset.point_count, 2, 2)
    set_units(ransac, image, math.sqrt(squared_focal), 1.0)
    ransac.dataset.geometry_rows = 4
    calibrate_pixels(points, 0, k0)
    calibrate_pixels(points, 2, k1)
    heading = normalize_vector(prior[9:]) if dot(prior[9:], prior[9:]) != 0.0 else (0.0, 0.0, 1.0)
    model = make_pose_model(extract_rotation(prior), heading)
    model = fit_model(problem, point_set, ransac, model, system)
    expected = IDENTITY if math.isnan(prior[0]) else unflatten_matrix(prior)
    scene, model, rotation = _select_scene_model(problem, points, ransac, model, expected, system)
    if ransac.report.verdict == OK and ransac.report.score > -math.inf:
        model = _compare_other_headings(problem, points, ransac, model, system)
    store_inliers(problem, point_set, ransac, model, call)
    classify_estimate(points, ransac, system)
    by_translation = transpose_matrix(compute_tangent_basis(model[9:]))
    covariance = compute_pose_covariance(system, ransac, make_diagonal_matrix(0.0), by_translation)
    model = make_pose_model(rotation, model[9:]) if scene == _ROTATION else model
    entries = model + flatten_matrix(make_essential_matrix(model))
    return entries, scene, summarize_estimate(ransac), covariance


def estimate_relative_pose(
    x0: ArrayLike,
    x1: ArrayLike,
    K: ArrayLike | Camera,
    *,
    K1: ArrayLike | Camera | None = None,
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
) -> Estimate[RelativePose]:
    """The second view's pose from two (N, 2) arrays of pixels. `K1` is its calibration, if not K.

    The pixels are undistorted for a matrix K, and distorted for a `Camera`.
    """
    x0, k0 = validate_view("K", K, validate_rows("x0", x0, 2))
    x1 = validate_rows("x1", x1, 2, len(x0))
    x1, k1 = validate_view("K", K, x1) if K1 is None else validate_view("K1", K1, x1)
    call = validate_options(len(x0), locals())
    entries, scene, summary, covariance = _fit_relative_pose(
        x0, x1, k0, k1, validate_pose_prior(prior), call
    )
    rows = np.array(entries).reshape(7, 3)
    pose = RelativePose(rows[:3], rows[3], rows[4:], _SCENES[scene])
    return make_estimate(pose, call, summary, covariance)
