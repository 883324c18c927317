"""Images to poses on a simulated street, with the faults that cameras have in the field."""

import copy
import dataclasses
import functools
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import ransac_perception as rp
from benchmark.odometry import run_as_features, run_sequence
from ransac_perception.geometry import trajectory_metrics
from ransac_perception.geometry.se3 import se3_exp
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL, SimulatedCamera
from ransac_perception.simulation.motion_sensors import ImuSimulator
from ransac_perception.simulation.world import World, make_pose_deg, make_room
from support import camera_sequences

CAMERA = SimulatedCamera(384, 216, 250.0)
FRAMES = 24


@functools.cache
def simulate_drive():
    return camera_sequences.simulate_sequence(FRAMES, CAMERA)


def corrupt_input(sequence, change):
    """`change(index, image)` is applied to both cameras' images."""
    frames = [
        {key: change(i, image) for key, image in f.items()} for i, f in enumerate(sequence.frames)
    ]
    return dataclasses.replace(sequence, frames=frames)


def add_noise(image, seed, sigma=1.0):
    noise = np.random.default_rng(seed).normal(0.5, sigma, image.shape)
    return np.clip(image + noise, 0, 255).astype(np.uint8)


def compute_drift(results, sequence):
    """The last pose's error, as a fraction of the path."""
    poses = np.array([results[0].pose, results[-1].pose])
    error = trajectory_metrics.compute_end_point_error(poses, sequence.truth[[0, -1]])
    return error / trajectory_metrics.compute_path_length(sequence.truth)


def get_fault_codes(result):
    return {finding.code for finding in result.findings if finding.level}


def test_stereo_is_accurate_and_ok_directly_and_in_features_mode():
    for results in (run_sequence(simulate_drive()), run_as_features(simulate_drive())):
        assert compute_drift(results, simulate_drive()) < 0.005
        assert all(result.ok for result in results[1:])


def test_the_same_input_gives_the_same_poses_after_a_reset():
    sequence = simulate_drive().reorder_frames(range(6))
    odometer = rp.VisualOdometer(sequence.camera.K, **sequence.rig)
    runs = []
    for _ in range(2):
        runs.append(
            [odometer.track(i / 10, **frame).pose for i, frame in enumerate(sequence.frames)]
        )
        odometer.reset()
    np.testing.assert_array_equal(*runs)


def test_mono_path_is_correct_up_to_scale_and_marked_unscaled():
    results = run_sequence(simulate_drive().convert_to_mono())
    poses = np.array([result.pose for result in results[5:]])
    error = trajectory_metrics.compute_ate(poses, simulate_drive().truth[5:], with_scale=True)
    assert error < 0.01 * trajectory_metrics.compute_path_length(simulate_drive().truth)
    assert not results[-1].scaled


@pytest.mark.parametrize(
    "lens",
    [
        {"distortion": (-0.28, 0.07, 1e-3, -1e-3, 0.0)},
        {"distortion": (0.5, -0.1, 0.0, 0.0, 0.02, 0.8, -0.05, 0.01)},
        {"distortion": (-0.02, 0.01, 0.0, 0.0), "fisheye": True, "focal": 150.0},
    ],
    ids=["plumb_bob", "rational", "equidistant"],
)
@pytest.mark.parametrize("mode", ["stereo", "rgbd"])
def test_every_lens_model_works_on_raw_images(lens, mode):
    sequence = camera_sequences.simulate_sequence(8, dataclasses.replace(CAMERA, **lens), mode)
    for results in (run_sequence(sequence), run_as_features(sequence)):
        assert compute_drift(results, sequence) < 0.015
        assert results[-1].ok


def test_unrectified_stereo_gives_the_base_its_own_axes_under_any_mounting():
    mounting = make_pose_deg(0.2, -0.1, 1.0, roll=180, pitch=10, yaw=50) @ BODY_FROM_OPTICAL
    right_from_left = se3_exp(np.array([-0.15, 0.01, 0.02, 0.02, -0.05, 0.03]))
    left = dataclasses.replace(CAMERA, base_from_camera=mounting)
    right = SimulatedCamera(
        384, 216, 265.0, mounting @ np.linalg.inv(right_from_left), (-0.1, 0, 0, 0, 0), seed=1
    )
    odometer = rp.VisualOdometer(
        left.K,
        right=rp.Camera(right.K, right.distortion),
        right_from_left=right_from_left,
        base_from_camera=mounting,
    )
    world = World(make_room(8, 6, 3), texel=0.01)
    for i in range(8):
        truth = make_pose_deg(x=0.08 * i, yaw=2.0 * i)
        images = [eye.render_frame(world, truth, i).image for eye in (left, right)]
        result = odometer.track(i / 10, images[0], right=images[1])
    np.testing.assert_allclose(result.pose, truth, atol=0.01)
    assert result.ok


def test_a_slower_lidar_gives_metres():
    sequence = camera_sequences.simulate_sequence(10, CAMERA, "rgbd")
    v, u = np.mgrid[2:216:4, :384].reshape(2, -1)
    rays = sequence.camera.unproject_pixels(np.column_stack([u, v]))
    frames = [
        {"image": frame["image"], "points": None if i % 2 else rays * frame["depth"][v, u, None]}
        for i, frame in enumerate(sequence.frames)
    ]
    results = run_sequence(dataclasses.replace(sequence, mode="lidar", frames=frames))
    assert compute_drift(results, sequence) < 0.015
    assert results[-1].scaled


def test_dropped_right_images_and_exposure_changes_are_tolerated():
    sequence = corrupt_input(
        simulate_drive(), lambda i, image: (image * (1.0, 0.45, 0.8)[i % 3]).astype(np.uint8)
    )
    for frame in sequence.frames[3::4]:
        del frame["right"]
    results = run_sequence(sequence)
    assert compute_drift(results, sequence) < 0.007
    assert all(result.ok for result in results[1:])


def test_a_mask_hides_the_robots_own_body():
    body = simulate_drive().frames[0]["image"][::-1].copy()
    mask = np.zeros(body.shape, np.uint8)
    mask[:, :150] = 1
    sequence = corrupt_input(simulate_drive(), lambda _, image: np.where(mask, image, body))
    assert compute_drift(run_sequence(sequence, mask=mask), sequence) < 0.03


def test_swapped_cameras_are_reported_in_every_frame():
    frames = [
        {"image": frame["right"], "right": frame["image"]} for frame in simulate_drive().frames
    ]
    for result in run_sequence(dataclasses.replace(simulate_drive(), frames=frames)):
        assert "swapped" in get_fault_codes(result)


def test_repeated_image_is_frozen_without_twist_and_tracking_resumes():
    order = [*range(8), 7, 7, *range(10, FRAMES)]
    results = run_sequence(
        dataclasses.replace(simulate_drive(), frames=[simulate_drive().frames[i] for i in order])
    )
    assert [i for i, result in enumerate(results) if "frozen" in get_fault_codes(result)] == [8, 9]
    assert results[9].twist is None
    assert results[-1].ok
    assert compute_drift(results, simulate_drive()) < 0.01


def test_a_covered_lens_gives_no_pose_and_resumes_with_no_jump():
    dark = [
        {key: add_noise(np.full((216, 384), 8), i, 2) for key in ("image", "right")}
        for i in range(20)
    ]
    frames = [*simulate_drive().frames[:6], *dark, *simulate_drive().frames[16:]]
    results = run_sequence(
        dataclasses.replace(simulate_drive(), stamps=np.arange(len(frames)) / 10, frames=frames)
    )
    assert all(
        result.pose is None and "blind" in get_fault_codes(result) for result in results[6:26]
    )
    resumed = next(result for result in results[26:28] if result.pose is not None)
    np.testing.assert_allclose(resumed.pose, results[5].pose, atol=1e-6)
    assert resumed.twist is None
    assert results[-1].ok
    assert results[-1].values["breaks"] == 1


def test_one_black_frame_is_bridged_by_finding_the_landmarks_again():
    results = run_sequence(corrupt_input(simulate_drive(), lambda i, image: image * (i != 12)))
    assert results[12].pose is None
    assert results[-1].values["breaks"] == 0
    assert compute_drift(results, simulate_drive()) < 0.007


def test_stationary_pose_does_not_drift():
    sequence = dataclasses.replace(
        simulate_drive().reorder_frames([0] * 200), stamps=np.arange(200) * 0.1
    )
    results = run_sequence(corrupt_input(sequence, lambda i, image: add_noise(image, i, 2.0)))
    metres, degrees = trajectory_metrics.compute_relative_errors(
        np.array([results[0].pose, results[-1].pose]), sequence.truth[:2], 1
    )
    assert metres < 0.005
    assert degrees < 0.1
    assert results[-1].state == "still"
    assert results[-1].ok


def test_revisited_view_reacquires_its_landmarks():
    world, eye = (
        World(make_room(8, 6, 3), texel=0.01),
        dataclasses.replace(CAMERA, base_from_camera=make_pose_deg(z=1) @ BODY_FROM_OPTICAL),
    )
    views = [
        eye.render_frame(world, make_pose_deg(yaw=7.0 * i, roll=2.0 * i), i)._asdict()
        for i in range(16)
    ]
    odometer, ids = rp.VisualOdometer(eye.K, "rgbd"), []
    for i, view in enumerate(views + views[-2::-1]):
        result = odometer.track(i / 10, **view)
        ids.append(set(odometer.tracked.tracks.ids))
    assert not ids[0] & ids[15]
    assert len(ids[0] & ids[-1]) > 0.5 * len(ids[0])
    np.testing.assert_allclose(result.pose, np.eye(4), atol=0.003)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda image, level: cv2.GaussianBlur(image, (0, 0), 0.1 + 9 * level),
        lambda image, level: cv2.blur(image, (1 + 2 * int(25 * level), 1)),
        lambda image, level: CAMERA.apply_dirt(image.astype(np.float32), level),
        lambda image, level: image * 0.005**level,
        lambda image, level: image * 12.0**level,
    ],
    ids=["defocus", "streaks", "dirt", "dusk", "glare"],
)
def test_degrading_image_warns_before_the_pose_is_wrong(degrade):
    levels = np.clip((np.arange(FRAMES) - 7) / 15, 0, 1)
    results = run_sequence(
        corrupt_input(simulate_drive(), lambda i, image: add_noise(degrade(image, levels[i]), i))
    )
    assert all(result.ok for result in results[1:8])
    assert not results[-1].ok
    for i in range(1, FRAMES):
        if results[i].ok and results[i - 1].pose is not None:
            poses = np.array([results[i - 1].pose, results[i].pose])
            assert (
                trajectory_metrics.compute_end_point_error(
                    poses, simulate_drive().truth[i - 1 : i + 1]
                )
                < 0.03
            )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rp.VisualOdometer(CAMERA.K, "stereo"), "needs baseline"),
        (lambda: rp.VisualOdometer(CAMERA.K, baseline=-0.1), "swapped"),
        (lambda: rp.VisualOdometer(CAMERA.K, "rgdb"), "did you mean 'rgbd'"),
        (lambda: rp.VisualOdometer(CAMERA.K, max_feature=50), "did you mean 'max_features'"),
        (lambda: rp.VisualOdometer(CAMERA.K, mask=np.zeros((4, 4))), "mask"),
        (
            lambda: rp.VisualOdometer(CAMERA.K, "mono").track(0, None, depth=1),
            "does not take depth",
        ),
        (lambda: rp.VisualOdometer(CAMERA.K).track(np.nan, None), "stamp"),
        (
            lambda: rp.VisualOdometer(CAMERA.K).track_features(0, rp.Tracks([1], [[1, 2]] * 2)),
            "ids",
        ),
    ],
)
def test_invalid_argument_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("seed", range(12))
def test_random_images_and_calibrations_give_findings_and_no_exception(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(48, 300, 2)
    K = [[10 ** rng.uniform(0.5, 4), 0, rng.uniform(-50, 350)], [0, 300, height / 2], [0, 0, 1]]
    camera = rp.Camera(K, rng.normal(0, 0.5, 4) * (seed % 2), ("plumb_bob", "fisheye")[seed // 6])
    mode = ("stereo", "rgbd", "lidar")[seed % 3]
    odometer = rp.VisualOdometer(camera, mode, baseline=0.1 if mode == "stereo" else None)

    def make_random_image():
        coarse = rng.integers(256, size=rng.integers(2, 90, 2), dtype=np.uint8)
        return cv2.resize(coarse, (width, height))

    for i in range(8):
        invalid_values = rng.choice(
            [0, -1, np.nan, np.inf, 1e-30, 1e30, 2, 2, 2, 2], (height, width)
        )
        extra = {
            "stereo": {"right": make_random_image()},
            "rgbd": {"depth": invalid_values},
            "lidar": {"points": invalid_values[:, :3] * rng.normal(size=(height, 3))},
        }
        result = odometer.track(i / 10, make_random_image(), **extra[mode])
        assert i == 0 or not result.ok


def test_signature_has_a_keyword_for_every_setting():
    keywords = inspect.signature(rp.VisualOdometer).parameters.keys()
    assert {field.name for field in dataclasses.fields(rp.OdometerConfig)} <= keywords
    assert rp.VisualOdometer(CAMERA.K, min_inliers=20).config.min_inliers == 20


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copy_continues_identically(clone):
    sequence = simulate_drive()
    original = rp.VisualOdometer(sequence.camera.K, **sequence.rig)
    original.add_imu(*ImuSimulator().simulate_samples(lambda time: make_pose_deg(6 * time), 0, 1))
    for index in range(4):
        original.track(index / 10, **sequence.frames[index], prior=make_pose_deg(0.6 * index))
    duplicate = clone(original)
    for index in range(4, 8):
        first, second = (
            each.track(index / 10, **sequence.frames[index], prior=make_pose_deg(0.6 * index))
            for each in (original, duplicate)
        )
        np.testing.assert_array_equal(first.pose, second.pose)
    assert first.pose[0, 3] == pytest.approx(4.2, abs=0.05) and first.values["imu_used"]


def test_two_threads_can_share_an_odometer():
    sequence = simulate_drive()
    odometer = rp.VisualOdometer(sequence.camera.K, **sequence.rig)

    def track_view(index):
        view = {key: add_noise(image, index) for key, image in sequence.frames[0].items()}
        return odometer.track(index / 10, **view)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(track_view, range(40)))
    assert max(np.abs(result.pose - np.eye(4)).max() for result in results) < 0.01
