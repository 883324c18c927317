"""The segmenter's contract: unusual input, limits, state, and the real scans."""

import copy
import inspect
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.ground import scan, segmenter
from ransac_perception.parameters.declarations import get_declarations
from ransac_perception.simulation.world import Box, World
from support.ground_scenes import LIDARS, compute_f1, make_box_scenes, make_degradations

SCAN = LIDARS["64 beams at 1.8 m"].simulate_scan(
    World([Box(6, 2, (4, 2, 1.5))], [(-30, 2), (-8, 0), (9, 0), (30, 3)])
)
POINTS = SCAN.points


def compute_labels(points, **parameters):
    return rp.GroundSegmenter(**parameters).segment(points).labels


def test_any_array_like_gives_the_same_labels_without_compiling_again():
    segmenter.warm_up()
    kernels = scan.bin_scan, scan.fit_planes, scan.label_points, scan.locate_drops
    expected, wide = compute_labels(POINTS), np.pad(POINTS, ((0, 0), (1, 4)))
    frozen = np.frombuffer(POINTS.tobytes(), np.float32).reshape(-1, 3)
    for points in (
        POINTS.astype(">f8"),
        np.asfortranarray(POINTS),
        wide[:, 1:],
        wide[:, 1:5].copy(),
        frozen,
        POINTS.tolist(),
    ):
        assert np.array_equal(compute_labels(points), expected)
    assert [len(kernel.signatures) for kernel in kernels] == [1] * 4
    assert POINTS.flags.writeable


def test_the_order_of_the_points_does_not_matter():
    order = np.random.default_rng(0).permutation(len(POINTS))
    assert np.array_equal(compute_labels(POINTS[order]), compute_labels(POINTS)[order])
    assert np.array_equal(compute_labels(POINTS[::-1]), compute_labels(POINTS)[::-1])


@pytest.mark.parametrize("missing", [0.0, np.nan, np.inf, -np.inf, 1e30])
def test_missing_returns_are_left_out_before_the_transform(missing):
    mounting = np.eye(4)
    mounting[:3, 3] = 30, 1, 1.8  # far enough for the translation to be applied
    gaps = np.random.default_rng(0).random(len(POINTS)) < 0.2
    points = np.where(gaps[:, None], missing, POINTS)
    result, without = (rp.GroundSegmenter().segment(p, mounting) for p in (points, POINTS[~gaps]))
    assert (result.labels[gaps] == rp.Label.INVALID).all()
    assert np.isnan(result.height[gaps]).all()
    assert np.array_equal(result.labels[~gaps], without.labels)
    assert result.inlier_fraction == without.inlier_fraction > 0.9


@pytest.mark.parametrize(
    ("points", "error"),
    [(np.zeros((5, 2)), ValueError), (np.zeros(3), ValueError), ([["a"] * 3], TypeError)],
)
def test_misuse_names_the_argument(points, error):
    with pytest.raises(error, match="points"):
        compute_labels(points)


@pytest.mark.parametrize(
    "arguments",
    [
        {"base_from_sensor": np.eye(3)},
        {"base_from_sensor": np.zeros((4, 4))},
        {"base_from_sensor": np.full((4, 4), np.nan)},
        {"deadline_ms": -1},
    ],
)
def test_bad_options_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        rp.GroundSegmenter().segment(POINTS, **arguments)


@pytest.mark.parametrize(
    "arguments", [{"step_height": 0}, {"max_slope_deg": -0.5}, {"body_box": (1, 0, 0, 0, 1, 1)}]
)
def test_bad_parameters_are_named(arguments):
    with pytest.raises(rp.ParameterError, match=next(iter(arguments))):
        rp.GroundSegmenter(**arguments)


def test_random_clouds_give_consistent_results():
    rng, shared = np.random.default_rng(0), rp.GroundSegmenter()
    for _ in range(200):
        points = rng.normal(size=(int(10 ** rng.uniform(0, 4)), 3)) * 10 ** rng.uniform(-3, 4, 3)
        points[:, 2] -= rng.choice([0, 1])
        result = shared.segment(points.round(rng.choice([0, 9])))
        assert set(result.labels) <= {0, 1, 2, 3}
        assert len(result.drop_marks) == result.drops.sum()
        assert np.isfinite(result.height[result.ground]).all()
        assert 0 <= result.inlier_fraction <= 1
    assert shared.segment(POINTS).ground[SCAN.ground].mean() > 0.97


@pytest.mark.parametrize(
    ("stop", "parameters", "options"),
    [("trial_cap", {"max_trials": 60}, {}), ("deadline", {}, {"deadline_ms": 0})],
)
def test_early_stop_is_reported_and_keeps_obstacles(stop, parameters, options):
    full = rp.GroundSegmenter().segment(POINTS)
    result = rp.GroundSegmenter(**parameters).segment(POINTS, **options)
    assert (full.stop, result.stop) == ("confident", stop)
    assert [finding.code for finding in result.findings] == [stop]
    assert result.trials <= parameters.get("max_trials", full.trials - 1)
    assert result.trials < result.trials_needed
    assert result.obstacles[SCAN.height > 0.3].all()
    assert result.ground[SCAN.ground & (np.abs(POINTS[:, 0]) < 7)].mean() > 0.99


def test_previous_scan_saves_trials_until_reset():
    shared = rp.GroundSegmenter()
    first, second = shared.segment(POINTS), shared.segment(POINTS)
    assert second.trials < first.trials
    shared.reset()
    again = shared.segment(POINTS)
    assert again.trials == first.trials
    assert np.array_equal(again.labels, first.labels)


def test_unrelated_scans_in_a_row_do_not_disturb_each_other():
    shared = rp.GroundSegmenter()
    for sensor, world in zip(LIDARS.values(), make_box_scenes(True, len(LIDARS)), strict=True):
        points = sensor.simulate_scan(world).points
        assert (shared.segment(points).labels == compute_labels(points)).mean() > 0.99


def test_signature_lists_every_parameter():
    keywords = set(inspect.signature(rp.GroundSegmenter).parameters) - {"config"}
    assert keywords == set(get_declarations(rp.GroundConfig))
    assert rp.GroundSegmenter(rp.GroundConfig(seed=3), preset="indoor").config == rp.GroundConfig(
        seed=3, preset="indoor"
    )


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_copy_continues_identically(make_copy):
    original = rp.GroundSegmenter()
    original.segment(POINTS)
    duplicate = make_copy(original)
    for points in (POINTS, POINTS * (-1, 1, 1)):
        expected, result = original.segment(points), duplicate.segment(points)
        assert np.array_equal(result.height, expected.height)
        assert np.array_equal(result.labels, expected.labels)
        assert result.trials == expected.trials


def test_process_pool_gives_the_same_labels():
    expected = compute_labels(POINTS)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (result,) = pool.map(rp.GroundSegmenter().segment, [POINTS])
    assert np.array_equal(result.labels, expected)


def test_two_threads_get_correct_results_that_later_calls_leave_intact():
    shared, scans = rp.GroundSegmenter(), [POINTS, POINTS[::3] * (-1, 1, 1)]
    expected = [compute_labels(points) for points in scans]
    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(shared.segment, scans * 20))
    for result, labels in zip(results, expected * 20, strict=True):
        assert (result.labels == labels).mean() > 0.99
        assert np.abs(result.height[result.ground]).mean() < 0.03


def test_two_million_points_take_a_few_bytes_each():
    copies = 2_000_000 // len(POINTS) + 1
    points = np.tile(POINTS, (copies, 1))
    points += np.random.default_rng(0).standard_normal(points.shape, np.float32) / 100
    compute_labels(POINTS)
    tracemalloc.start()
    labels = compute_labels(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * len(points)
    assert (labels == rp.Label.GROUND)[np.tile(SCAN.ground, copies)].mean() > 0.97


def load_real_scans(data, prefix):
    return [dict(np.load(path)) for path in sorted(data.glob(f"lidar/{prefix}*.npz"))]


# Patchwork++'s F1 on the same scans, plus a margin.
@pytest.mark.parametrize(
    ("source", "min_f1"),
    [("kitti", 97.6), ("nuscenes", 95.3), ("pandaset", 94.0), ("rellis", 94.9)],
)
def test_real_scans(data, source, min_f1):
    shared, scans = rp.GroundSegmenter(), load_real_scans(data, source)
    results = [shared.segment(scan["points"]) for scan in scans]
    pairs = list(zip(results, scans, strict=True))
    assert all(result.ok for result in results)
    assert np.mean([compute_f1(result.ground, scan["ground"]) for result, scan in pairs]) > min_f1
    if source == "kitti":
        assert np.mean([result.ground[scan["object"] > 0].mean() for result, scan in pairs]) < 0.032


@pytest.mark.parametrize("degraded", make_degradations().values(), ids=make_degradations())
def test_degraded_real_scans(data, degraded):
    shared, scans = rp.GroundSegmenter(), map(degraded, load_real_scans(data, "kitti*_0"))
    assert (
        np.mean([compute_f1(shared.segment(s["points"]).ground, s["ground"]) for s in scans]) > 96.5
    )


@pytest.mark.parametrize("name", ["tilted37", "tilted45"])
def test_real_tilted_scans_need_their_mounting(data, name):
    points = load_real_scans(data, name)[0]["points"]
    assert not rp.GroundSegmenter().segment(points).found_ground
    result = rp.GroundSegmenter(up=rp.estimate_plane(points, threshold=0.05).model.normal).segment(
        points
    )
    assert result.ok
    assert result.ground.mean() > 0.5


@pytest.mark.parametrize(("name", "height"), [("indoor_room", 1.26), ("indoor_vlp32", 0.31)])
def test_real_rooms(data, name, height):
    points = load_real_scans(data, name)[0]["points"]
    result = rp.GroundSegmenter().segment(points)
    assert result.ok
    assert result.sensor_height == pytest.approx(height, abs=0.03)
    assert result.obstacles[points[:, 2] > 0.4 - height].mean() > 0.999
