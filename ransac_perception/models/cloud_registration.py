"""ICP between two point clouds, with correspondences that RANSAC prunes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import spatial

from ransac_perception.estimation.ransac_state import get_chi_quantile
from ransac_perception.estimation.result import Estimate
from ransac_perception.estimation.validation import DEFAULT_KEYWORDS, Loss, Score, validate_options
from ransac_perception.jit import get_monotonic_time
from ransac_perception.models.rigid import estimate_rigid
from ransac_perception.models.solvers.pose_parameterization import (
    Pose,
    convert_pose_model,
    validate_pose_prior,
)
from ransac_perception.validation import validate_cloud, validate_pose

_MAX_SOURCE_POINTS = 1500  # in the iterations; the inlier mask covers all points
_MAX_ITERATIONS = 60
_NEIGHBOR_COUNT = 12  # for a target point's covariance
_PRUNING_TRIALS = 64
_PRUNING_MEDIANS = 2.0  # the pruning threshold, in median distances between correspondences
_PRUNING_SPACINGS = 1.5  # its minimum, in radii of a target point's neighbourhood
_PRUNING_DECAY = 0.8  # for each iteration, so that a majority outside the overlap is pruned
_MIN_VARIANCE_RATIO = 1e-3  # of a neighbourhood's normal variance to its tangential one
_CONVERGED_SPACINGS = 2e-3  # a step that moves points less, in neighbourhood radii, is the last
_MIN_OVERLAP_RATIO = 0.3  # of the smaller cloud
_MIN_CONSTRAINT_RATIO = 0.004  # of the inliers, that constrain the weakest direction of motion
_MAX_ROUGHNESS_RATIO = 2.5  # of the residuals to the clouds' own noise; real scans reach 1.7
_MIN_ROUGHNESS_SPACINGS = 0.01  # interpolation error on exact surfaces
_MAX_DISPLACED_RATIO = 0.5  # of the residuals to those of points that are displaced at random
_SIGMA_PER_MEDIAN = 1.4826  # of absolute Gaussian residuals
_VERDICT_POINT_COUNT = 300


class _Correspondences(NamedTuple):
    source: np.ndarray  # at the current pose
    target: np.ndarray
    distances: np.ndarray
    radii: np.ndarray  # of the target points' neighbourhoods
    whitening: np.ndarray  # (N, 3, 3): rows along the normal, then the down-weighted tangents


class _TargetCloud:
    """A k-d tree, with the local surface of each point computed when it is first matched."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.tree = points, spatial.KDTree(points, balanced_tree=False)
        self.radii, self.whitening = np.full(len(points), np.nan), np.empty((len(points), 3, 3))

    def match_points(self, source: np.ndarray) -> _Correspondences:
        distances, indices = self.tree.query(source)
        new = np.unique(indices[np.isnan(self.radii[indices])])
        radii, neighbors = self.tree.query(self.points[new], _NEIGHBOR_COUNT)
        offsets = self.points[neighbors] - self.points[neighbors].mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
        variances += _MIN_VARIANCE_RATIO * variances[:, 2:]
        self.whitening[new] = (
            axes.transpose(0, 2, 1) * np.sqrt(variances[:, :1] / variances)[..., None]
        )
        self.radii[new] = radii[:, -1]
        return _Correspondences(
            source, self.points[indices], distances, self.radii[indices], self.whitening[indices]
        )


class _Step(NamedTuple):
    twist: np.ndarray  # translation, then rotation about the origin
    information: np.ndarray  # for a unit variance
    sigma: float  # of the residuals along the normals
    constraint_ratio: float  # the information in the weakest direction, for each correspondence


def _solve_step(matches: _Correspondences, is_inlier: np.ndarray, min_sigma: float) -> _Step:
    """One Gauss-Newton step on the Cauchy loss of the whitened residuals."""
    source, target, _, _, whitening = (field[is_inlier] for field in matches)
    residuals = (whitening @ (source - target)[..., None])[..., 0]
    jacobian = np.concatenate([whitening, np.cross(source[:, None], whitening)], axis=2)
    sigma = _SIGMA_PER_MEDIAN * float(np.median(np.abs(residuals[:, 0])))
    weights = 1.0 / (1.0 + np.square(residuals).sum(axis=1) / (3.0 * max(sigma, min_sigma)) ** 2)
    weighted = (jacobian * weights[:, None, None]).reshape(-1, 6)
    information = weighted.T @ jacobian.reshape(-1, 6)
    twist = np.linalg.lstsq(information, -weighted.T @ residuals.ravel(), rcond=1e-12)[0]
    # Noise tilts each normal by about its tangents' weight, which constrains nothing.
    normal_rows = np.column_stack(
        [whitening[:, 0], np.cross(source - source.mean(axis=0), whitening[:, 0])]
    )
    normal_rows[:, 3:] /= math.sqrt(source.var(axis=0).sum()) + 1e-300
    strengths = np.linalg.eigvalsh((normal_rows.T * weights) @ normal_rows / weights.sum())
    tilt_variance = np.mean(np.square(whitening[:, 1]).sum(axis=1)) * 2.0 / _NEIGHBOR_COUNT
    return _Step(twist, information, sigma, float(strengths[0] - tilt_variance))


class _IcpResult(NamedTuple):
    pose: np.ndarray
    step: _Step  # the last one
    threshold: float
    spacing: float  # the median neighbourhood radius of the matched target points
    trials: int
    sample_counts: np.ndarray
    stop: str


def _run_icp(
    cloud: _TargetCloud,
    source: np.ndarray,
    pose: np.ndarray,
    min_threshold: float,
    deadline: float,
    keywords: dict[str, Any],
) -> _IcpResult:
    """Match, prune and step until convergence, with a pruning threshold that decreases."""
    threshold, trials, sample_counts, stop = (
        math.inf,
        0,
        np.zeros(len(source), np.int32),
        "trial_cap",
    )
    for _ in range(_MAX_ITERATIONS):
        matches = cloud.match_points(source @ pose[:3, :3].T + pose[:3, 3])
        spacing = float(np.median(matches.radii))
        floor = min_threshold or _PRUNING_SPACINGS * spacing
        threshold = (
            _PRUNING_DECAY * threshold
            if threshold < math.inf
            else _PRUNING_MEDIANS * float(np.quantile(matches.distances, 0.75))
        )
        threshold = max(threshold, floor)
        keywords["threshold"] = threshold
        pruning = estimate_rigid(matches.source, matches.target, prior=np.eye(4), **keywords)
        trials, sample_counts = trials + pruning.trials, sample_counts + pruning.sample_counts
        is_inlier = (
            pruning.inliers
            if pruning.inliers.sum() > _NEIGHBOR_COUNT
            else matches.distances < math.inf
        )
        step = _solve_step(matches, is_inlier, 0.3 * (threshold - floor) + 1e-6 * spacing)
        update = np.eye(4)
        update[:3] = np.column_stack(
            [spatial.transform.Rotation.from_rotvec(step.twist[3:]).as_matrix(), step.twist[:3]]
        )
        pose = update @ pose
        motion = np.linalg.norm(
            matches.source @ (update[:3, :3] - np.eye(3)).T + update[:3, 3], axis=1
        ).mean()
        if threshold == floor and motion < _CONVERGED_SPACINGS * spacing:
            stop = "confident"
            break
        if get_monotonic_time() > deadline:
            stop = "deadline"
            break
        if motion > 0.05 * threshold:  # far from a minimum: keep the threshold
            threshold /= _PRUNING_DECAY
    return _IcpResult(pose, step, floor, spacing, trials, sample_counts, stop)


def _measure_roughness(tree: spatial.KDTree, points: np.ndarray) -> float:
    """The median standard deviation from a plane of the neighbourhoods of `points`."""
    neighbors = tree.data[tree.query(points, _NEIGHBOR_COUNT)[1]]
    deviations = np.linalg.svd(neighbors - neighbors.mean(axis=1, keepdims=True), compute_uv=False)
    return float(np.median(deviations[:, 2])) / math.sqrt(_NEIGHBOR_COUNT - 3)


def _do_surfaces_coincide(
    cloud: _TargetCloud, source: np.ndarray, is_inlier: np.ndarray, run: _IcpResult
) -> bool:
    """Whether the residuals are within the clouds' noise, and far smaller than by chance."""
    generator = np.random.default_rng(0)
    points = generator.choice(source[is_inlier], _VERDICT_POINT_COUNT)
    source_tree = spatial.KDTree(source, balanced_tree=False)
    noise = math.hypot(
        _measure_roughness(cloud.tree, points), _measure_roughness(source_tree, points)
    )
    displaced = cloud.match_points(points + generator.normal(0.0, run.spacing, points.shape))
    residuals = np.sum(displaced.whitening[:, 0] * (displaced.source - displaced.target), axis=1)
    limit = _MAX_ROUGHNESS_RATIO * noise + _MIN_ROUGHNESS_SPACINGS * run.spacing
    return run.step.sigma < min(
        limit, _MAX_DISPLACED_RATIO * _SIGMA_PER_MEDIAN * np.median(np.abs(residuals))
    )


def _prepare_cloud(name: str, cloud: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The x, y and z of all rows, and the indices of the distinct finite ones."""
    points = np.ascontiguousarray(validate_cloud(name, cloud)[:, :3], np.float64)
    finite = np.flatnonzero((np.abs(points) < 1e100).all(axis=1))
    keys = points[finite].view(np.uint64) @ np.array([3**39, 5**27, 7**22], np.uint64)
    return points, finite[np.unique(keys, return_index=True)[1]]


def register_clouds(
    source: ArrayLike,
    target: ArrayLike,
    initial: Any = None,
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
    """The motion that maps the (N, 3 or more) cloud `source` onto `target`, by ICP.

    It is a local method that starts from `initial` or `prior`, by default the identity.
    `threshold` bounds the distance of a final correspondence, `max_trials` and the other keywords
    apply to each pruning search, and `quality` and `weights` have one entry for each source row.
    """
    keywords = {name: value for name, value in locals().items() if name in DEFAULT_KEYWORDS}
    (source, source_rows), (target, target_rows) = (
        _prepare_cloud("source", source),
        _prepare_cloud("target", target),
    )
    call = validate_options(len(source), keywords)
    deadline, start = get_monotonic_time() + call.timeout_s, prior if initial is None else initial
    pose = np.eye(4)
    if start is not None:
        pose[:3] = np.column_stack(convert_pose_model(validate_pose_prior(start)))
        pose = validate_pose("initial", pose)
    inliers, sample_counts = np.zeros(len(source), bool), np.zeros(len(source), np.int32)
    if min(len(source_rows), len(target_rows)) <= _NEIGHBOR_COUNT:
        return Estimate(
            None,
            inliers,
            0.0,
            math.nan,
            math.nan,
            0,
            0,
            "trial_cap",
            "too_few_points",
            None,
            sample_counts,
        )
    rows = np.random.default_rng(call.seed).permutation(source_rows)[:_MAX_SOURCE_POINTS]
    keywords |= {
        name: np.asarray(keywords[name])[rows]
        for name in ("quality", "weights")
        if keywords[name] is not None
    }
    keywords |= {
        "sigma": None,
        "deadline_ms": None,
        "max_trials": min(call.max_trials, _PRUNING_TRIALS),
    }
    center = np.median(target[target_rows[:1000]], axis=0)
    cloud, pose[:3, 3] = _TargetCloud(target[target_rows] - center), pose[:3, 3] - center
    limit = call.threshold or get_chi_quantile(3) * 2.0**0.5 * call.sigma
    run = _run_icp(cloud, source[rows], pose, limit, deadline, keywords)
    sample_counts[rows], rotation, translation = (
        run.sample_counts,
        run.pose[:3, :3],
        run.pose[:3, 3],
    )
    finite = np.flatnonzero((np.abs(source) < 1e100).all(axis=1))
    distances = cloud.tree.query(
        source[finite] @ rotation.T + translation, distance_upper_bound=run.threshold
    )[0]
    inliers[finite] = distances < run.threshold
    overlap = np.count_nonzero(inliers[source_rows]) / min(len(source_rows), len(target_rows))
    verdict = "ok" if run.step.constraint_ratio > _MIN_CONSTRAINT_RATIO else "degenerate"
    aligned = source[source_rows] @ rotation.T + translation
    if overlap < _MIN_OVERLAP_RATIO or not _do_surfaces_coincide(
        cloud, aligned, inliers[source_rows], run
    ):
        verdict = "no_support"
    by_twist = np.eye(6)
    by_twist[:3, 3:] = np.cross(translation, np.eye(3))
    covariance = run.step.sigma**2 * by_twist @ np.linalg.pinv(run.step.information) @ by_twist.T
    return Estimate(
        model=Pose(rotation.copy(), translation + center),
        inliers=inliers,
        inlier_fraction=float(inliers.mean()),
        sigma=call.sigma or run.step.sigma / 2.0**0.5,
        threshold=run.threshold,
        trials=run.trials,
        trials_needed=run.trials,
        stop=run.stop,
        verdict=verdict,
        covariance=covariance,
        sample_counts=sample_counts,
    )
