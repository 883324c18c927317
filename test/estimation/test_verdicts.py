"""Data that do not determine a model are never `ok`; difficult data are accurate or not `ok`."""

import cv2
import numpy as np
import pytest

import ransac_perception as rp
from support import estimator_scenes
from support.estimator_scenes import (
    MODELS,
    K,
    compute_rotation_error_deg,
    make_generators,
    project_points,
)

NOISE_OPTIONS = [{"sigma": 0.5}, {"threshold": 3.0}, {}]
TWO_VIEW_MAKERS = [estimator_scenes.make_essential_scene, estimator_scenes.make_fundamental_scene]


def draw_noise_options(rng):
    return {"max_trials": 500, **NOISE_OPTIONS[rng.integers(len(NOISE_OPTIONS))]}


def cluster_rows(rng, array):
    """Three quarters of the rows clustered around a few of them, as on patches of texture."""
    centers = array[rng.integers(rng.integers(1, 5), size=len(array))]
    clustered = centers + rng.normal(
        0, rng.uniform(0.1, 0.2) * array.std(axis=0).mean(), array.shape
    )
    return np.where(rng.random((len(array), 1)) < 0.75, clustered, array)


OUTLIER_DISTRIBUTIONS = {
    "uniform": lambda rng, array: array,
    "gaussian": lambda rng, array: rng.normal(
        array.mean(axis=0), array.std(axis=0).min(), array.shape
    ),
    "repeated": lambda rng, array: np.tile(array[: len(array) // 6], (6, 1)),
    "rounded": lambda rng, array: np.rint(array),
}


@pytest.mark.parametrize("kind", OUTLIER_DISTRIBUTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_outlier_only_input_is_never_ok(name, kind):
    for rng in make_generators(200):
        scene = MODELS[name](rng, int(rng.choice([12, 24, 60, 300, 1500])), 0.0)
        rows = [OUTLIER_DISTRIBUTIONS[kind](rng, array) for array in scene.data[:2]]
        assert not scene.estimate(*rows, *scene.data[2:], **draw_noise_options(rng)).ok


@pytest.mark.parametrize(
    "name",
    ["rigid", "similarity_2d", "affine", "homography", "fundamental", "essential", "absolute_pose"],
)
def test_clustered_or_many_to_one_outliers_are_never_ok(name):
    for rng in make_generators(200):
        scene = MODELS[name](rng, int(rng.choice([40, 300, 1500])), 0.0)
        first, second, *rest = scene.data
        assert not scene.estimate(
            cluster_rows(rng, first), cluster_rows(rng, second), *rest, **draw_noise_options(rng)
        ).ok
        shared = first if name == "absolute_pose" else second
        shared[: len(shared) // 3] = shared[0]
        assert not scene.fit(**draw_noise_options(rng)).ok


def make_collinear_arguments(rng, name):
    """Arguments whose inliers come from one line in 3D."""
    count, sigma, inlier_ratio = (
        rng.choice([15, 100, 800]),
        rng.choice([0.0, 0.5]),
        rng.choice([0.6, 1.0]),
    )
    ends = estimator_scenes.make_two_views(rng, 2).points
    ends[:, 0] = -2.0, 2.0
    points = ends[0] + rng.random((count, 1)) * (ends[1] - ends[0])
    rotation, translation = estimator_scenes.make_random_pose(rng)
    moved = points @ rotation.T + translation

    def add_noise(array):
        noisy = array + rng.normal(0, sigma, array.shape)
        outliers = rng.uniform(array.mean(axis=0) - 300, array.mean(axis=0) + 300, array.shape)
        return np.where(rng.random((count, 1)) < inlier_ratio**0.5, noisy, outliers)

    return {
        "line": lambda: (add_noise(np.zeros((count, 2))),),
        "line_3d": lambda: (add_noise(np.zeros((count, 3))),),
        "similarity_2d": lambda: (add_noise(np.zeros((count, 2))), add_noise(np.zeros((count, 2)))),
        "sphere": lambda: (add_noise(100 * points),),
        "cylinder": lambda: (add_noise(100 * points),),
        "similarity_3d": lambda: (add_noise(100 * points), add_noise(100 * moved)),
        "circle": lambda: (add_noise(project_points(points)),),
        "plane": lambda: (add_noise(100 * points),),
        "rigid": lambda: (add_noise(100 * points), add_noise(100 * moved)),
        "absolute_pose": lambda: (add_noise(project_points(moved)), points, K),
        "essential": lambda: (
            add_noise(project_points(points)),
            add_noise(project_points(moved)),
            K,
        ),
    }.get(name, lambda: (add_noise(project_points(points)), add_noise(project_points(moved))))()


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"regression", "vanishing_point"}))
def test_collinear_points_are_never_ok(name):
    """For a sample size of 2, the points coincide instead."""
    estimate = MODELS[name](np.random.default_rng(0), 1, 1.0).estimate
    for rng in make_generators(300):
        assert not estimate(*make_collinear_arguments(rng, name), **draw_noise_options(rng)).ok


@pytest.mark.parametrize("name", MODELS)
def test_constant_or_non_finite_input_gives_a_verdict(name):
    scene = MODELS[name](np.random.default_rng(0), 50, 1.0)
    for value, verdict in ((0.0, "degenerate"), (7.5, "degenerate"), (np.nan, "too_few_points")):
        rows = [np.full_like(array, value) for array in scene.data[:2]]
        assert scene.estimate(*rows, *scene.data[2:], max_trials=200).verdict == (
            "too_few_points" if name == "vanishing_point" else verdict  # segments of length 0
        )


@pytest.mark.parametrize("noise", [{"threshold": 1.5}, {}])
@pytest.mark.parametrize("count", [500, 50_000])
def test_missing_returns_at_the_origin_do_not_hide_the_plane(count, noise):
    scene = MODELS["plane"](np.random.default_rng(0), count, 0.7)
    scene.data[0][: 2 * count // 3] = 0.0
    result = scene.fit(**noise)
    assert result.ok and scene.compute_error(result.model) < 0.2


def make_random_scene(rng, make_scene, **layout):
    count, inlier_ratio = int(rng.choice([30, 200, 1500])), rng.choice([0.6, 0.9, 1.0])
    return make_scene(rng, count, inlier_ratio, rng.choice([0.0, 0.3, 0.5]), **layout)


def test_pure_rotation_has_no_parallax_but_gives_the_rotation():
    ambiguous_count = 0
    for rng in make_generators(400):
        scene = make_random_scene(rng, estimator_scenes.make_essential_scene, translation=(0, 0, 0))
        result = scene.fit(**draw_noise_options(rng))
        if result.verdict == "ambiguous":  # 30 matches can give too low a noise estimate
            ambiguous_count += 1
            continue
        assert (result.verdict, result.model.scene) == ("no_parallax", "rotation")
        assert compute_rotation_error_deg(result.model.R, scene.truth[0]) < 0.15
        assert result.inliers[scene.is_inlier].mean() > 0.7
    assert ambiguous_count <= 1


def test_stationary_camera_has_no_parallax():
    pixels = np.random.default_rng(0).uniform(0, 700, (100, 2))
    result = rp.estimate_relative_pose(pixels, pixels, K, sigma=0.5)
    assert result.verdict == "no_parallax" and np.allclose(result.model.R, np.eye(3))


@pytest.mark.parametrize("layout", [{"translation": (0, 0, 0)}, {"plane_ratio": 1.0}])
def test_a_homography_does_not_determine_a_fundamental_matrix(layout):
    for rng in make_generators(300):
        assert (
            not make_random_scene(rng, estimator_scenes.make_fundamental_scene, **layout)
            .fit(**draw_noise_options(rng))
            .ok
        )


def test_planar_scene_is_accurate_or_ambiguous():
    verdicts = []
    for rng in make_generators(300):
        scene = make_random_scene(rng, estimator_scenes.make_essential_scene, plane_ratio=1.0)
        result = scene.fit(**draw_noise_options(rng))
        # Among 30 matches, one chance inlier can bias the pose more.
        assert not result.ok or scene.compute_error(result.model) < (
            3.5 if len(scene.is_inlier) > 30 else 10.0
        )
        verdicts.append(result.verdict)
    assert verdicts.count("ok") > 50 and verdicts.count("ambiguous") > 50


def test_low_parallax_patch_is_accurate_or_not_ok():
    """The depth-reversed scene fits with the opposite heading."""
    errors = []
    for rng in make_generators(600):
        pixels = rng.uniform((400, 250), (800, 470), (100, 2))
        projected = (
            estimator_scenes.to_homogeneous(pixels)
            @ np.linalg.inv(K).T
            * rng.uniform(6, 9, (100, 1))
        )
        rotation, translation = estimator_scenes.make_random_pose(rng)
        moved = project_points(projected @ rotation.T + rng.uniform(0.1, 1.0) * translation)
        moved[:40] += rng.normal(0, 15, (40, 2))
        noisy = (each + rng.normal(0, 0.7, each.shape) for each in (pixels, moved))
        result = rp.estimate_relative_pose(*noisy, K, sigma=0.7)
        if result.ok:
            errors.append(
                estimator_scenes.compute_pose_error_deg(result.model, (rotation, translation))
            )
    assert len(errors) > 100 and max(errors) < 20.0


def test_ambiguous_planar_scene_follows_prior():
    for rng in make_generators(50):
        scene = estimator_scenes.make_essential_scene(rng, 300, 0.8, plane_ratio=1.0)
        assert scene.compute_error(scene.fit(sigma=0.5, prior=scene.truth).model) < 5.0


@pytest.mark.parametrize("make_scene", TWO_VIEW_MAKERS)
@pytest.mark.parametrize("plane_ratio", [0.8, 0.95])
def test_points_off_dominant_plane_determine_model(make_scene, plane_ratio):
    scenes = [make_scene(rng, 1000, 0.6, plane_ratio=plane_ratio) for rng in make_generators(100)]
    results = [(scene, scene.fit(sigma=0.5)) for scene in scenes]
    assert all(scene.compute_error(r.model) < 1.5 for scene, r in results if r.ok)
    assert sum(scene.compute_error(r.model) < 1.5 for scene, r in results) >= 98
    assert sum(r.ok for _, r in results) >= 90


@pytest.mark.parametrize("make_scene", TWO_VIEW_MAKERS)
@pytest.mark.parametrize("translation", [(0, 0, -1), (0, 0, 0.3), (1, 0, 0), (0.15, 0, 0)])
def test_forward_and_sideways_motion(make_scene, translation):
    scenes = [make_scene(rng, 500, 0.6, translation=translation) for rng in make_generators(100)]
    results = [(scene, scene.fit(sigma=0.5)) for scene in scenes]
    assert sum(r.ok for _, r in results) >= 95
    assert all(scene.compute_error(r.model) < 4.0 for scene, r in results if r.ok)


def test_rectified_stereo_with_integer_pixels():
    rng = np.random.default_rng(0)
    left = rng.integers(0, 700, (200, 2))
    right = left - np.outer(rng.integers(5, 60, 200), [1, 0])
    result = rp.estimate_relative_pose(left, right, K)
    assert result.ok and np.allclose(result.model.t, [-1, 0, 0], atol=1e-6)
    assert rp.estimate_fundamental(left, right).ok


@pytest.mark.parametrize(
    ("distance", "expected_verdict"), [(0.6, "ok"), (3.0, None), (8.0, "ambiguous")]
)
def test_planar_target_is_accurate_or_not_ok(distance, expected_verdict):
    verdicts = []
    for rng in make_generators(200):
        target = np.column_stack([rng.uniform(-0.15, 0.15, (20, 2)), np.zeros(20)])
        tilt = rng.uniform(0.3, 0.7)
        rotation = np.array(
            [[1, 0, 0], [0, np.cos(tilt), -np.sin(tilt)], [0, np.sin(tilt), np.cos(tilt)]]
        )
        pixels = project_points(target @ rotation.T + [0, 0, distance]) + rng.normal(
            0, 0.5, (20, 2)
        )
        result = rp.estimate_absolute_pose(pixels, target, K, sigma=0.5)
        assert not result.ok or compute_rotation_error_deg(result.model.R, rotation) < 12.0
        verdicts.append(result.verdict)
    assert expected_verdict is None or verdicts.count(expected_verdict) > 150


@pytest.mark.parametrize("noise", [{"threshold": 1.5}, {}])
@pytest.mark.parametrize(("patch_px", "min_ok_count"), [(50, 0), (150, 70)])
def test_chance_inliers_do_not_make_a_patch_ok(patch_px, min_ok_count, noise):
    scenes = [
        estimator_scenes.make_patch_scene(rng, patch_px, 100, 100) for rng in make_generators(100)
    ]
    errors = [
        scene.compute_error(result.model) for scene in scenes if (result := scene.fit(**noise)).ok
    ]
    assert len(errors) >= min_ok_count and max(errors, default=0.0) < 15.0


@pytest.mark.parametrize(("count", "inlier_ratio"), [(16, 0.7), (30, 0.4)])
def test_pose_from_few_inliers_is_accurate_or_not_ok(count, inlier_ratio):
    scenes = [MODELS["essential"](rng, count, inlier_ratio) for rng in make_generators(150)]
    errors = [scene.compute_error(result.model) for scene in scenes if (result := scene.fit()).ok]
    assert len(errors) > 100 and np.mean(np.array(errors) > 10.0) < 0.01


@pytest.mark.parametrize("noise", [{"threshold": 2.0}, {}])
def test_distant_3d_outliers_do_not_hide_a_compact_object(noise):
    for rng in make_generators(10):
        points, rotation = (
            rng.uniform(-0.5, 0.5, (1000, 3)),
            estimator_scenes.make_random_rotation(rng, 1.0),
        )
        pixels = project_points(points @ rotation.T + [0, 0, 3]) + rng.normal(0, 0.5, (1000, 2))
        points[300:], pixels[300:] = (
            rng.uniform(-500, 500, (700, 3)),
            rng.uniform(0, (1280, 720), (700, 2)),
        )
        result = rp.estimate_absolute_pose(pixels, points, K, **noise)
        assert result.ok and compute_rotation_error_deg(result.model.R, rotation) < 0.2
        assert result.model.t == pytest.approx([0, 0, 3], abs=0.01)


@pytest.mark.parametrize("noise", [{"sigma": 0.5}, {"threshold": 2.0}, {}])
def test_four_marker_corners_give_the_pose(noise):
    corners, ok_count = 0.075 * np.array([[-1, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]]), 0
    for rng in make_generators(100):
        azimuth = rng.uniform(0, 2 * np.pi)
        rotation = cv2.Rodrigues(
            rng.uniform(0.4, 1.0) * np.array([np.cos(azimuth), np.sin(azimuth), 0])
        )[0]
        pixels = project_points(corners @ rotation.T + [0, 0, 1]) + rng.normal(0, 0.5, (4, 2))
        result = rp.estimate_absolute_pose(pixels, corners, K, **noise)
        assert compute_rotation_error_deg(result.model.R, rotation) < 5.0
        ok_count += result.ok
    assert ok_count >= 80


@pytest.mark.parametrize("noise", [{"threshold": 2.5}, {}])
def test_rigid_motion_is_found_at_two_percent_inliers(noise):
    for rng in make_generators(10):
        scene = MODELS["rigid"](rng, 1000, 0.02)
        result = scene.fit(**noise)
        assert result.ok and scene.compute_error(result.model) < 1.0


@pytest.mark.parametrize("estimate", [rp.estimate_sphere, rp.estimate_cylinder])
def test_coplanar_points_do_not_determine_a_curved_surface(estimate):
    for rng in make_generators(20):
        circle = MODELS["circle"](rng, 300, 1.0).data[0]
        ring = np.column_stack([circle, rng.normal(0, 0.5, 300)])
        assert not estimate(ring).ok and not estimate(MODELS["plane"](rng, 300, 0.8).data[0]).ok


def test_segments_on_one_line_do_not_determine_a_vanishing_point():
    for rng in make_generators(20):
        starts = rng.uniform(0, 1000, (100, 1)) * [1.0, 0.5]
        segments = np.hstack([starts, starts + np.array([80, 40])]) + rng.normal(0, 0.5, (100, 4))
        assert not rp.estimate_vanishing_point(segments).ok
