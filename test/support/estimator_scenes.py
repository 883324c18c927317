"""Seeded problems with known solutions for every model, shared by the benchmark and the tests."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

import ransac_perception as rp

IMAGE_SIZE_PX = np.array([1280.0, 720.0])
K = np.array([[800.0, 0.0, 640.0], [0.0, 800.0, 360.0], [0.0, 0.0, 1.0]])


@dataclasses.dataclass
class EstimatorScene:
    estimate: Callable[..., Any]
    data: tuple[np.ndarray, ...]  # the positional arguments of `estimate`
    is_inlier: np.ndarray
    truth: Any  # in the form of a prior
    compute_error: Callable[[Any], float]  # of a model

    def fit(self, **options: Any) -> Any:
        return self.estimate(*self.data, **options)


def make_generators(count):
    return map(np.random.default_rng, range(count))


def project_points(points, camera=K):
    pixels = points @ camera.T
    return pixels[:, :2] / pixels[:, 2:]


def to_homogeneous(pixels):
    return np.column_stack([pixels, np.ones(len(pixels))])


def compute_rotation_error_deg(rotation, other):
    return np.degrees(2 * np.arcsin(min(np.linalg.norm(rotation - other) / 8**0.5, 1.0)))


def compute_pose_error_deg(model, truth):
    """The larger of the rotation and heading errors; for an essential matrix, of its best pose."""
    if isinstance(model, np.ndarray):
        *rotations, heading = cv2.decomposeEssentialMat(model[:3])
        poses = [(rotation, sign * heading) for rotation in rotations for sign in (1, -1)]
        return min(compute_pose_error_deg(pose, truth) for pose in poses)
    actual, expected = (np.ravel(t) / np.linalg.norm(t) for t in (model[1], truth[1]))
    heading_error = np.degrees(2 * np.arcsin(min(np.linalg.norm(actual - expected) / 2, 1.0)))
    return max(compute_rotation_error_deg(model[0], truth[0]), heading_error)


def compute_mean_distance(a, b):
    return float(np.linalg.norm(a - b, axis=1).mean())


def compute_transfer_error_px(homography, x0, x1):
    return compute_mean_distance(project_points(to_homogeneous(x0), homography), x1)


def compute_sampson_errors_px(fundamental, x0, x1):
    lines1, lines0 = to_homogeneous(x0) @ fundamental.T, to_homogeneous(x1) @ fundamental
    gradients = np.linalg.norm(np.hstack([lines0[:, :2], lines1[:, :2]]), axis=1)
    return np.abs(np.sum(to_homogeneous(x1) * lines1, axis=1)) / gradients


def add_noise_and_outliers(rng, exact, inlier_ratio, sigma, low=-200, high=200):
    """`exact` with Gaussian noise and uniform outliers, and the inlier mask."""
    is_inlier = rng.permutation(len(exact)) < round(inlier_ratio * len(exact))
    noisy = exact + rng.normal(0, sigma, exact.shape)
    return np.where(is_inlier[:, None], noisy, rng.uniform(low, high, exact.shape)), is_inlier


def make_random_rotation(rng, sigma_rad):
    return cv2.Rodrigues(rng.normal(0, sigma_rad, 3))[0]


def make_random_pose(rng):
    """A relative pose with a small rotation and a unit translation."""
    rotation, direction = make_random_rotation(rng, 0.1), rng.normal(size=3)
    return rotation, direction / np.linalg.norm(direction)


def unproject_pixels(pixels, depths):
    return to_homogeneous(pixels) @ np.linalg.inv(K).T * np.reshape(depths, (-1, 1))


@dataclasses.dataclass
class TwoViews:
    x0: np.ndarray
    x1: np.ndarray
    points: np.ndarray  # in the first camera's frame
    pose: tuple[np.ndarray, np.ndarray]
    homography: np.ndarray  # of the plane


def make_two_views(rng, count, plane_ratio=0.0, translation=None):
    """Exact matches, of which `plane_ratio` are on one plane."""
    rotation, direction = make_random_pose(rng)
    translation = direction if translation is None else np.array(translation, float)
    rays = unproject_pixels(rng.uniform(0, IMAGE_SIZE_PX, (count, 2)), 1.0)
    plane = np.append(rng.uniform(-0.4, 0.4, 2), 1.0) / 7.0
    depth = np.where(rng.random(count) < plane_ratio, 1 / (rays @ plane), rng.uniform(4, 12, count))
    points = rays * depth[:, None]
    homography = K @ (rotation + np.outer(translation, plane)) @ np.linalg.inv(K)
    x0, x1 = project_points(points), project_points(points @ rotation.T + translation)
    return TwoViews(x0, x1, points, (rotation, translation), homography)


def _make_noisy_matches(rng, x0, x1, inlier_ratio, sigma):
    noisy, is_inlier = add_noise_and_outliers(rng, x1, inlier_ratio, sigma, 0, IMAGE_SIZE_PX)
    return (x0 + rng.normal(0, sigma, x0.shape), noisy), is_inlier


def make_essential_scene(rng, count, inlier_ratio, sigma=0.5, **layout):
    views = make_two_views(rng, count, **layout)
    data, is_inlier = _make_noisy_matches(rng, views.x0, views.x1, inlier_ratio, sigma)
    compute_error = functools.partial(compute_pose_error_deg, truth=views.pose)
    return EstimatorScene(
        rp.estimate_relative_pose, (*data, K), is_inlier, views.pose, compute_error
    )


def make_patch_scene(rng, patch_px, inlier_count, outlier_count):
    """A relative pose whose inliers are in one square of the first image."""
    pixels = (
        rng.uniform((200, 150), (1080, 570)) + rng.uniform(-0.5, 0.5, (inlier_count, 2)) * patch_px
    )
    points, pose = unproject_pixels(pixels, rng.uniform(4, 12, inlier_count)), make_random_pose(rng)
    data = [
        np.vstack(
            [x + rng.normal(0, 0.5, x.shape), rng.uniform(0, IMAGE_SIZE_PX, (outlier_count, 2))]
        )
        for x in (pixels, project_points(points @ pose[0].T + pose[1]))
    ]
    is_inlier, compute_error = (
        np.arange(len(data[0])) < inlier_count,
        functools.partial(compute_pose_error_deg, truth=pose),
    )
    return EstimatorScene(rp.estimate_relative_pose, (*data, K), is_inlier, pose, compute_error)


def make_fundamental_scene(rng, count, inlier_ratio, sigma=0.5, **layout):
    views = make_two_views(rng, count, **layout)
    data, is_inlier = _make_noisy_matches(rng, views.x0, views.x1, inlier_ratio, sigma)
    truth = np.linalg.inv(K).T @ np.cross(views.pose[1], views.pose[0].T).T @ np.linalg.inv(K)

    def compute_error_px(model):
        return compute_sampson_errors_px(model, views.x0, views.x1).mean()

    return EstimatorScene(rp.estimate_fundamental, data, is_inlier, truth, compute_error_px)


def make_homography_scene(rng, count, inlier_ratio, sigma=0.5):
    views = make_two_views(rng, count, plane_ratio=1.0)
    data, is_inlier = _make_noisy_matches(rng, views.x0, views.x1, inlier_ratio, sigma)
    compute_error = functools.partial(compute_transfer_error_px, x0=views.x0, x1=views.x1)
    return EstimatorScene(rp.estimate_homography, data, is_inlier, views.homography, compute_error)


def make_affine_scene(rng, count, inlier_ratio, sigma=0.5):
    x0 = rng.uniform(0, IMAGE_SIZE_PX, (count, 2))
    truth = np.eye(2, 3) + rng.normal(0, (0.08, 0.08, 30), (2, 3))
    x1 = to_homogeneous(x0) @ truth.T
    data, is_inlier = _make_noisy_matches(rng, x0, x1, inlier_ratio, sigma)

    def compute_error_px(model):
        return compute_mean_distance(to_homogeneous(x0) @ model.T, x1)

    return EstimatorScene(rp.estimate_affine, data, is_inlier, truth, compute_error_px)


def make_absolute_pose_scene(rng, count, inlier_ratio, sigma=0.5, **layout):
    views = make_two_views(rng, count, **layout)
    rotation, translation = make_random_rotation(rng, 1.0), rng.normal(0, 3, 3)
    pixels, is_inlier = add_noise_and_outliers(rng, views.x0, inlier_ratio, sigma, 0, IMAGE_SIZE_PX)

    def compute_error_mm(model):
        return 1e3 * np.linalg.norm(model[0].T @ np.ravel(model[1]) - rotation.T @ translation)

    data, truth = (pixels, (views.points - translation) @ rotation, K), (rotation, translation)
    return EstimatorScene(rp.estimate_absolute_pose, data, is_inlier, truth, compute_error_mm)


def make_rigid_scene(rng, count, inlier_ratio, sigma=0.5):
    a, rotation = rng.uniform(-200, 200, (count, 3)), make_random_rotation(rng, 1.0)
    translation = rng.normal(0, 30, 3)
    b = a @ rotation.T + translation
    noisy, is_inlier = add_noise_and_outliers(rng, b, inlier_ratio, sigma)

    def compute_error(model):
        return compute_mean_distance(a @ model[0].T + np.ravel(model[1]), b)

    data = a + rng.normal(0, sigma, a.shape), noisy
    return EstimatorScene(
        rp.estimate_rigid, data, is_inlier, (rotation, translation), compute_error
    )


def make_similarity_scene(size, rng, count, inlier_ratio, sigma=0.5):
    """The noise of `a` is scaled, so that it is `sigma` in the units of `b`."""
    scale, translation = rng.uniform(0.5, 2.0), rng.normal(0, 30, size)
    rotation = make_random_rotation(rng, (0, 0, 1) if size == 2 else 1.0)[:size, :size]
    a = rng.uniform(-200, 200, (count, size)) / scale
    b = scale * a @ rotation.T + translation
    noisy, is_inlier = add_noise_and_outliers(rng, b, inlier_ratio, sigma)

    def compute_error(model):
        return compute_mean_distance(model[0] * a @ model[1].T + model[2], b)

    data, truth = (a + rng.normal(0, sigma / scale, a.shape), noisy), (scale, rotation, translation)
    return EstimatorScene(rp.estimate_similarity, data, is_inlier, truth, compute_error)


def make_hyperplane_scene(size, rng, count, inlier_ratio, sigma=0.5):
    normal, offset = np.linalg.qr(rng.normal(size=(size, 1)))[0][:, 0], rng.normal(0, 20)
    exact = rng.uniform(-200, 200, (count, size))
    exact -= np.outer(exact @ normal + offset, normal)
    points, is_inlier = add_noise_and_outliers(rng, exact, inlier_ratio, sigma)

    def compute_error(model):
        return np.abs(exact @ model[0] + model[1]).mean()

    estimate = rp.estimate_line if size == 2 else rp.estimate_plane
    return EstimatorScene(estimate, (points,), is_inlier, (normal, offset), compute_error)


def make_hypersphere_scene(size, rng, count, inlier_ratio, sigma=0.5):
    center, radius = rng.normal(0, 20, size), rng.uniform(80, 160)
    directions = rng.normal(size=(count, size))
    exact = center + radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    points, is_inlier = add_noise_and_outliers(rng, exact, inlier_ratio, sigma)

    def compute_error(model):
        return np.linalg.norm(model[0] - center) + abs(model[1] - radius)

    estimate = rp.estimate_circle if size == 2 else rp.estimate_sphere
    return EstimatorScene(estimate, (points,), is_inlier, (center, radius), compute_error)


def make_axis_scene(has_radius, rng, count, inlier_ratio, sigma=0.5):
    """A cylinder, or without a radius a 3D line."""
    center, basis = rng.normal(0, 20, 3), make_random_rotation(rng, 1.0)
    radius, angles = has_radius * rng.uniform(50, 120), rng.uniform(0, 2 * np.pi, count)
    local = radius * np.cos(angles), radius * np.sin(angles), rng.uniform(-200, 200, count)
    exact = center + np.column_stack(local) @ basis
    points, is_inlier = add_noise_and_outliers(rng, exact, inlier_ratio, sigma)

    def compute_error(model):
        distances = np.linalg.norm(np.cross(exact - model[0], model[1]), axis=1)
        return np.abs(distances - (model[2] if has_radius else 0.0)).mean()

    estimate = rp.estimate_cylinder if has_radius else rp.estimate_line
    truth = (center, basis[2], radius)[: 2 + has_radius]
    return EstimatorScene(estimate, (points,), is_inlier, truth, compute_error)


def make_regression_scene(rng, count, inlier_ratio, sigma=0.5, feature_count=2):
    X = rng.uniform(-200, 200, (count, feature_count))
    coefficients = rng.choice([-1, 1], feature_count) * rng.uniform(0.3, 0.9, feature_count)
    truth = coefficients / feature_count**0.5, rng.normal(0, 20)
    exact = X @ truth[0] + truth[1]
    y, is_inlier = add_noise_and_outliers(rng, exact[:, None], inlier_ratio, sigma)

    def compute_error(model):
        return np.abs(X @ model[0] + model[1] - exact).mean()

    return EstimatorScene(rp.estimate_regression, (X.copy(), y), is_inlier, truth, compute_error)


def make_vanishing_point_scene(rng, count, inlier_ratio, sigma=0.5):
    truth = K @ make_random_rotation(rng, 0.7)[2]
    midpoints, half_lengths = (
        rng.uniform(0, IMAGE_SIZE_PX, (count, 2)),
        rng.uniform(30, 120, (count, 1)),
    )

    def compute_directions(model):
        directions = model[:2] - model[2] * midpoints
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def compute_error_px(model):
        actual, expected = compute_directions(model), compute_directions(truth)
        sines = actual[:, 0] * expected[:, 1] - actual[:, 1] * expected[:, 0]
        return np.mean(np.abs(sines) * half_lengths[:, 0])

    is_inlier, angles = (
        rng.permutation(count) < round(inlier_ratio * count),
        rng.uniform(0, 2 * np.pi, count),
    )
    random_directions = np.column_stack([np.cos(angles), np.sin(angles)])
    halves = half_lengths * np.where(
        is_inlier[:, None], compute_directions(truth), random_directions
    )
    segments = np.hstack([midpoints - halves, midpoints + halves]) + rng.normal(
        0, sigma, (count, 4)
    )
    return EstimatorScene(
        rp.estimate_vanishing_point, (segments,), is_inlier, truth, compute_error_px
    )


def load_real_pair(path, rng, model=None):
    """A pair from the real data in random order, for `model` or for the one its directory has."""
    pair = dict(np.load(path))
    order, is_inlier = rng.permutation(len(pair["a" if "a" in pair else "x0"])), np.empty(0, bool)
    rows = {
        key: pair[key][order].astype(float) for key in ("x0", "x1", "X", "a", "b") if key in pair
    }
    if "R" in pair:
        pose = pair["R"], pair["t"]

        def compute_metric_error(estimate):
            """Degrees, with 2 cm of translation counted as one."""
            distance = np.linalg.norm(np.ravel(estimate[1]) - pose[1])
            return max(compute_rotation_error_deg(estimate[0], pose[0]), 50.0 * distance)

        if "a" in pair:
            return EstimatorScene(
                rp.estimate_rigid, (rows["a"], rows["b"]), is_inlier, pose, compute_metric_error
            )
        if model == "absolute_pose":
            has_depth = np.isfinite(rows["X"]).all(axis=1)
            data = rows["x1"][has_depth], rows["X"][has_depth], pair["K"]
            return EstimatorScene(
                rp.estimate_absolute_pose, data, is_inlier, pose, compute_metric_error
            )
        data, compute_error = (
            (rows["x0"], rows["x1"], pair["K"]),
            functools.partial(compute_pose_error_deg, truth=pose),
        )
        return EstimatorScene(rp.estimate_relative_pose, data, is_inlier, pose, compute_error)
    x0, x1 = (
        pair[f"check{view}"] if "check0" in pair else pair[f"x{view}"][pair["label"] > 0]
        for view in "01"
    )
    is_planar = path.parent.name != "fundamental"
    measure = compute_transfer_error_px if is_planar else compute_sampson_errors_px
    estimate = rp.estimate_homography if is_planar else rp.estimate_fundamental
    return EstimatorScene(
        estimate, (rows["x0"], rows["x1"]), is_inlier, None, lambda m: np.mean(measure(m, x0, x1))
    )


MODELS = {
    "line": functools.partial(make_hyperplane_scene, 2),
    "line_3d": functools.partial(make_axis_scene, False),
    "plane": functools.partial(make_hyperplane_scene, 3),
    "circle": functools.partial(make_hypersphere_scene, 2),
    "sphere": functools.partial(make_hypersphere_scene, 3),
    "cylinder": functools.partial(make_axis_scene, True),
    "regression": make_regression_scene,
    "vanishing_point": make_vanishing_point_scene,
    "similarity_2d": functools.partial(make_similarity_scene, 2),
    "similarity_3d": functools.partial(make_similarity_scene, 3),
    "affine": make_affine_scene,
    "rigid": make_rigid_scene,
    "homography": make_homography_scene,
    "fundamental": make_fundamental_scene,
    "essential": make_essential_scene,
    "absolute_pose": make_absolute_pose_scene,
}
