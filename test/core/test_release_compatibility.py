"""What the manual of 0.1.0 showed must keep working. Never update this file for a rename."""

from pathlib import Path

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.parameters.parameter_file import read_sections, select_known_values
from ransac_perception.pipelines.registry import get_pipeline_type
from support.camera_sequences import simulate_sequence
from tools.generate import get_node_declarations

K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
SEARCH_OPTIONS = {
    "confidence": 0.99,
    "max_trials": 10_000,
    "deadline_ms": None,
    "score": "msac",
    "loss": "tukey",
    "local_optimisation": True,
    "quality": None,
    "prior": None,
    "seed": 0,
}
ESTIMATE_FIELDS = (
    "ok verdict model inliers inlier_fraction sigma threshold stop trials trials_needed covariance"
)
ODOMETRY_FIELDS = (
    "ok pose pose_covariance scaled twist twist_covariance state findings inlier_fraction inliers "
    "trials trials_needed stop points pixels inlier_mask values"
)


def list_missing_fields(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


def project_points(points):
    return (points / points[:, 2:] @ K.T)[:, :2]


def make_estimator_calls():
    """The arguments of each estimator, and the fields of its model."""
    rng = np.random.default_rng(0)
    points, translation = rng.uniform([-2, -2, 4], [2, 2, 8], (200, 3)), [0.5, 0.1, 0.0]
    x0 = project_points(points)
    x1 = project_points(points + translation) + rng.normal(0, 0.1, x0.shape)
    angles, noise = points[:, 0], rng.normal(0, 0.001, points.shape)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return {
        "line": ([points[:, :2] * [1, 0] + noise[:, :2]], "normal offset direction"),
        "circle": ([circle + noise[:, :2]], "center radius"),
        "plane": ([points * [1, 1, 0] + noise], "normal offset"),
        "rigid": ([points, points + translation + noise], "R t"),
        "homography": ([x0, x0 + 5 + 100 * noise[:, :2]], "shape"),
        "fundamental": ([x0, x1], "shape"),
        "relative_pose": ([x0, x1, K], "R t E scene"),
        "absolute_pose": ([x1, points, K], "R t"),
    }


def test_released_default_config_loads_completely():
    sections = read_sections(Path(__file__).parent / "release_0_1_0/default.yaml")
    assert len(sections) == 3
    for section in sections:
        node = section.key.rpartition("/")[2]
        values, warnings = select_known_values(section.values, get_node_declarations(node), False)
        assert (values, warnings) == (section.values, [])
        del values["autostart"]
        config = get_pipeline_type(node).config_type().apply_changes(values)
        assert all(np.array_equal(getattr(config, name), values[name]) for name in values)


@pytest.mark.parametrize("name", make_estimator_calls())
def test_released_estimator_calls_run(name):
    arguments, model_fields = make_estimator_calls()[name]
    estimate = getattr(rp, f"estimate_{name}")
    result = estimate(*arguments, **SEARCH_OPTIONS)
    assert result.ok and result.verdict == "ok" and isinstance(result, rp.Estimate)
    assert list_missing_fields(result, ESTIMATE_FIELDS) == []
    assert list_missing_fields(result.model, model_fields) == []
    assert estimate(*arguments, threshold=result.threshold, prior=result.model).ok
    assert estimate(*arguments, sigma=result.sigma, score="magsac", loss="cauchy").ok


def test_released_sequential_call_runs():
    (points,), _ = make_estimator_calls()["plane"]
    options = {"min_inliers": 50, "max_models": 2, "up": (0, 0, 1), "max_tilt_deg": 15}
    results = rp.estimate_many(rp.estimate_plane, np.vstack([points, points + 1]), **options)
    assert [result.ok for result in results] == [True, True]
    assert rp.required_trials(inlier_fraction=0.6, sample_size=5, confidence=0.99) == 57


def test_released_ground_calls_run():
    points = np.random.default_rng(0).uniform([-8, -8, -1.01], [8, 8, -0.99], (20_000, 3))
    base_from_sensor = np.eye(4)
    base_from_sensor[2, 3] = 1.0
    segmenter = rp.GroundSegmenter(preset="indoor", step_height=0.08, single_plane=False)
    for result in (
        segmenter.segment(points),
        segmenter.segment(points, base_from_sensor, deadline_ms=5000),
    ):
        assert result.ground.mean() > 0.99
        assert list_missing_fields(result, "obstacles drops drop_marks labels height plane") == []
    assert [rp.Label(value).name for value in range(4)] == ["INVALID", "GROUND", "OBSTACLE", "DROP"]


def test_released_odometry_calls_run():
    sequence = simulate_sequence(3)
    camera = rp.Camera(sequence.camera.K, (), "plumb_bob", None)
    options = {"base_from_camera": None, "mask": None, "start": np.eye(4), "max_features": 150}
    odometer = rp.VisualOdometer(
        camera, "stereo", baseline=0.4, config=rp.OdometerConfig(), **options
    )
    feature_odometer = rp.VisualOdometer(camera.K, "features", baseline=0.4)
    rig = rp.Rig(camera.K, baseline=0.4)
    tracker = rp.FeatureTracker(rig)
    for stamp, frame in zip(sequence.stamps, sequence.frames, strict=True):
        left, right = frame["image"], frame["right"]
        result = odometer.track(stamp, left, right=right, prior=None, deadline_ms=None)
        tracks = rig.to_raw(tracker.track(left, right=right).tracks)
        features = rp.Tracks(tracks.ids, tracks.pixels, u_right=tracks.u_right)
        feature_result = feature_odometer.track_features(stamp, features)
    assert list_missing_fields(result, ODOMETRY_FIELDS) == []
    assert result.state == "tracking" and {"features", "found"} <= result.values.keys()
    assert len(odometer.tracked.tracks.ids) > 100
    for each in (result, feature_result):
        assert each.ok and each.pose[0, 3] == pytest.approx(1.2, abs=0.05)
