import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.estimation.validation import DEFAULT_KEYWORDS
from support import estimator_scenes
from support.estimator_scenes import K, project_points

PIXELS, POINTS = np.zeros((9, 2)), np.zeros((9, 3))


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: rp.estimate_plane(PIXELS), "points"),
        (lambda: rp.estimate_line([[1, 2], [3]]), "points"),
        (lambda: rp.estimate_circle("text"), "points"),
        (lambda: rp.estimate_line(PIXELS + 1j), "points"),
        (lambda: rp.estimate_rigid(POINTS, POINTS[1:]), "b"),
        (lambda: rp.estimate_homography(PIXELS, None), "x1"),
        (lambda: rp.estimate_fundamental(PIXELS.T, PIXELS), "x0"),
        (lambda: rp.estimate_absolute_pose(PIXELS, PIXELS, K), "X"),
        (lambda: rp.estimate_relative_pose(PIXELS, PIXELS, np.zeros((3, 3))), "K"),
        (lambda: rp.estimate_relative_pose(PIXELS, PIXELS, K, K1=K.T), "K1"),
        (lambda: rp.estimate_plane(POINTS, up=[0, 0, 0]), "up"),
        (lambda: rp.estimate_plane(np.broadcast_to(0.0, (10**9, 3))), "limit"),
        (lambda: rp.estimate_line(np.zeros((9, 4))), "points"),
        (lambda: rp.estimate_similarity(PIXELS, POINTS), "b"),
        (lambda: rp.estimate_regression(POINTS, PIXELS), "y"),
        (lambda: rp.estimate_vanishing_point(POINTS), "segments"),
        (lambda: rp.estimate_cylinder(POINTS, max_radius=0), "max_radius"),
        (lambda: rp.estimate_model(POINTS, None, len), "fit"),
        (lambda: rp.estimate_model(np.eye(9), len, lambda model, rows: rows), "residual"),
        (lambda: rp.register_clouds(PIXELS, POINTS), "source"),
        (lambda: rp.maximize_consensus(np.zeros(9999), np.zeros(9999), 1), "limit"),
        (lambda: rp.required_trials(1.5, 3), "inlier_fraction"),
        (lambda: rp.required_trials(0.5, 0), "sample_size"),
        (lambda: rp.estimate_many("plane", POINTS), "estimate"),
    ],
)
def test_invalid_argument_is_named_in_the_error(call, argument):
    with pytest.raises((ValueError, TypeError), match=rf"\b{argument}\b"):
        call()


@pytest.mark.parametrize(
    "option",
    [
        *[{"sigma": 0}, {"sigma": np.nan}, {"threshold": "1"}, {"sigma": 1, "threshold": 1}],
        *[{"confidence": 1.0}, {"max_trials": 0}, {"max_trials": 2.5}, {"deadline_ms": -1}],
        *[{"score": "best"}, {"loss": None}, {"quality": [1, 2]}, {"seed": -1}, {"prior": 3}],
        *[{"prior": ([0, 0, np.nan], 1)}, {"max_tilt_deg": 200}, {"treshold": 1}],
        *[{"weights": [1, 2]}, {"weights": -np.ones(9)}, {"weights": np.zeros(9)}, {"sigma": [1]}],
    ],
)
def test_invalid_option_is_named_in_the_error(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        rp.estimate_plane(POINTS, **option)


def make_room(rng):
    """A wall of 3000 points, a floor of 1000, a shelf of 300, and clutter."""
    points = rng.uniform(0, 5, (4800, 3))
    points[:3000, 0], points[3000:4000, 2], points[4000:4300, 2] = 0.0, 0.0, 1.5
    return points + rng.normal(0, 0.005, points.shape)


def test_tilt_limit_selects_floor_over_larger_wall():
    points = make_room(np.random.default_rng(0))
    assert abs(rp.estimate_plane(points, sigma=0.005).model.normal[0]) > 0.999
    floor = rp.estimate_plane(
        points, sigma=0.005, up=[0, 0, -2], max_tilt_deg=10, prior=([1, 0, 0], 0)
    )
    assert floor.ok and np.allclose(
        [*floor.model.normal, floor.model.offset], [0, 0, -1, 0], atol=2e-3
    )


@pytest.mark.parametrize("noise", [{"threshold": 0.02}, {}])
def test_estimate_many_finds_each_plane_once(noise):
    points = make_room(np.random.default_rng(0))
    results = rp.estimate_many(rp.estimate_plane, points, **noise)
    assert [r.inliers.sum() for r in results] == pytest.approx([3000, 1000, 300], rel=0.08)
    assert sum(r.inliers.astype(int) for r in results).max() == 1
    assert len(rp.estimate_many(rp.estimate_plane, points, min_inliers=500, **noise)) == 2
    assert len(rp.estimate_many(rp.estimate_plane, points, max_models=1, **noise)) == 1


def test_estimate_many_accepts_quality_and_calibration():
    rng = np.random.default_rng(0)
    scenes = (
        estimator_scenes.make_absolute_pose_scene(rng, 400, 0.9),
        estimator_scenes.make_absolute_pose_scene(rng, 200, 0.9),
    )
    x, X = (np.vstack([scene.data[part] for scene in scenes]) for part in (0, 1))
    results = rp.estimate_many(
        rp.estimate_absolute_pose, x, X, K, sigma=0.5, quality=rng.random(600)
    )
    assert all(scene.compute_error(r.model) < 6.0 for scene, r in zip(scenes, results, strict=True))


def test_opencv_point_layout_is_accepted():
    scene = estimator_scenes.make_homography_scene(np.random.default_rng(0), 100, 0.7)
    nested = rp.estimate_homography(*(x[:, None] for x in scene.data), sigma=0.5)
    assert nested.ok and np.array_equal(nested.inliers, scene.fit(sigma=0.5).inliers)


def test_threshold_is_in_pixels_for_unequal_focal_lengths_and_two_cameras():
    rng = np.random.default_rng(0)
    other = np.array([[1500.0, 0.0, 500.0], [0.0, 600.0, 300.0], [0.0, 0.0, 1.0]])
    views = estimator_scenes.make_two_views(rng, 500)
    x0, points, (rotation, translation) = views.x0, views.points, views.pose
    x1 = project_points(points @ rotation.T + translation, other) + rng.normal(0, 0.7, (500, 2))
    absolute = rp.estimate_absolute_pose(x1, points, other, threshold=1.0)
    projected = project_points(points @ absolute.model.R.T + absolute.model.t, other)
    assert np.array_equal(absolute.inliers, np.linalg.norm(projected - x1, axis=1) < 1.0)
    relative = rp.estimate_relative_pose(x0, x1, K, K1=other, threshold=0.7)
    fundamental = np.linalg.inv(other).T @ relative.model.E @ np.linalg.inv(K)
    assert np.array_equal(
        relative.inliers, estimator_scenes.compute_sampson_errors_px(fundamental, x0, x1) < 0.7
    )
    assert estimator_scenes.compute_pose_error_deg(relative.model, (rotation, translation)) < 0.3


@pytest.mark.parametrize("page", ["python-api.md", "adding-a-model.md"])
def test_documented_code_runs_without_a_source_file(page):
    """As in a notebook or from stdin."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    namespace = {"__name__": "<stdin>"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    assert namespace["result"].ok


@pytest.mark.parametrize(
    "name", [name for name in rp.__all__ if re.match("estimate_(?!many)|register_", name)]
)
def test_signature_has_the_shared_keywords_and_defaults(name):
    parameters = inspect.signature(getattr(rp, name)).parameters
    assert {key: parameters[key].default for key in DEFAULT_KEYWORDS} == DEFAULT_KEYWORDS
    assert parameters["prior"].default is None
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


def test_node_estimators_import_no_other_model():
    code = "import sys, ransac_perception as rp; rp.estimate_plane, rp.estimate_relative_pose; "
    code += "rp.estimate_absolute_pose; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "ransac_perception.models.plane" in modules
    assert not [
        name
        for name in modules
        if re.search(r"sklearn|scipy\.spatial|python_driver|cylinder|regression", name)
    ]


@pytest.mark.parametrize(
    ("model", "distortion"),
    [("plumb_bob", (-0.2, 0.05, 1e-3, -1e-3)), ("equidistant", (0.02, -0.01, 0, 0))],
)
def test_camera_argument_undistorts_pixels(model, distortion):
    camera, views = (
        rp.Camera(K, distortion, model),
        estimator_scenes.make_two_views(np.random.default_rng(0), 200),
    )
    x0, x1 = (
        camera.project_points(views.points),
        camera.project_points(views.points @ views.pose[0].T + views.pose[1]),
    )
    for result in (
        rp.estimate_relative_pose(x0, x1, camera),
        rp.estimate_absolute_pose(x1, views.points, camera),
    ):
        assert (
            result.ok and estimator_scenes.compute_pose_error_deg(result.model, views.pose) < 1e-3
        )
