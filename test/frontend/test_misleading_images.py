"""Features that agree on a wrong motion, and clean images that must not raise a warning."""

import dataclasses

import cv2
import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room
from support import room_drive as room
from support.planar_views import CHEQUER_K, get_codes, make_motion, render_chequer_pair, render_view


def make_dots(count, sigma, amplitude, seed=0, shape=(240, 424)):
    impulses, rng = np.zeros(shape, np.float32), np.random.default_rng(seed)
    impulses[rng.integers(shape[0], size=count), rng.integers(shape[1], size=count)] = amplitude
    return 2 * np.pi * sigma**2 * cv2.GaussianBlur(impulses, (0, 0), sigma)


def add_pattern(frames, pattern):
    return [
        frame
        | {
            key: np.clip(frame[key] + pattern, 0, 255).astype(np.uint8)
            for key in frame.keys() & {"image", "right"}
        }
        for frame in frames
    ]


@pytest.mark.parametrize("make_frames", [room.make_rgbd_frames, room.make_stereo_frames])
@pytest.mark.parametrize(("count", "amplitude"), [(400, 120), (1500, 90)])
def test_projector_dots_are_filtered_out(make_frames, count, amplitude):
    results = room.run_odometer(add_pattern(make_frames(), make_dots(count, 0.8, amplitude)))
    assert room.compute_end_error(results) < 0.04
    assert "projector_dots" in get_codes(results[-1])
    assert results[-1].ok


def test_projector_dots_on_real_images_are_filtered_out(data):
    directory = data / "camera/kitchen_rgbd"
    odometer = rp.VisualOdometer([[585, 0, 320], [0, 585, 240], [0, 0, 1]], "rgbd")
    dots = make_dots(2500, 1.3, 100, shape=(480, 640))
    paths = zip(
        *(sorted((directory / name).iterdir())[:100] for name in ("left", "depth")), strict=True
    )
    for index, (image_path, depth_path) in enumerate(paths):
        image = np.clip(cv2.imread(str(image_path), 0) + dots, 0, 255).astype(np.uint8)
        depth = cv2.imread(str(depth_path), -1) % np.float32(65535) / 1000
        result = odometer.track(index / 15, image, depth=depth)
    positions = np.loadtxt(directory / "poses.txt")[[0, 99], 3::4]
    expected = np.linalg.norm(positions[1] - positions[0])
    assert np.linalg.norm(result.pose[:3, 3]) == pytest.approx(expected, abs=0.04)


def test_moving_dots_are_tracked_as_texture():
    scene = np.clip(60 + make_dots(1500, 0.8, 150), 0, 255).astype(np.uint8)
    tracker = rp.FeatureTracker(rp.Rig(room.CAMERA.K))
    results = [tracker.track(np.roll(scene, 3 * index, axis=1)) for index in range(5)]
    assert not results[-1].findings
    assert results[-1].found_fraction > 0.9


def test_fixed_pattern_that_cannot_be_filtered_is_reported():
    frames = room.make_rgbd_frames()
    for frame in frames:
        frame["image"] = frame["image"] // 8 + np.uint8(120)
    results = room.run_odometer(add_pattern(frames, make_dots(500, 2.0, -100)))
    assert all("fixed_pattern" in get_codes(result) for result in results[8:])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("square", "step"), [(0.05, 0.02), (0.05, 0.04), (0.1, 0.03)])
def test_stained_chequer_wall_gives_the_true_distance(square, step, seed):
    odometer = rp.VisualOdometer(CHEQUER_K, baseline=0.12, base_from_camera=np.eye(4))
    for index in range(12):
        left, right = render_chequer_pair(step * index, 6, square, seed)
        result = odometer.track(index / 15, left, right=right)
    np.testing.assert_allclose(result.pose[:3, 3], (11 * step, 0, 0), atol=0.01)
    assert result.ok


def test_clean_chequer_wall_is_reported_and_gives_no_depth():
    tracker = rp.FeatureTracker(rp.Rig(CHEQUER_K, baseline=0.12))
    for index in range(6):
        left, right = render_chequer_pair(0.02 * index, 0)
        result = tracker.track(left, right=right)
        assert get_codes(result) == {"periodic_texture"}
        assert np.isnan(result.tracks.u_right).all()


@pytest.mark.parametrize("make_frames", [room.make_rgbd_frames, room.make_stereo_frames])
@pytest.mark.parametrize("first_row", [170, 120])
def test_own_body_is_ignored_without_a_warning(make_frames, first_row):
    body, frames = render_view(make_motion(), seed=0)[first_row:240], make_frames()
    for frame in frames:
        for key, value in {"image": body[:, :424], "right": body[:, 56:], "depth": 0.6}.items():
            if key in frame:
                frame[key] = frame[key].copy()
                frame[key][first_row:] = value
    results = room.run_odometer(frames)
    assert room.compute_end_error(results) < 0.08
    assert not room.get_warning_codes(results[4:])
    assert "body_in_view" in get_codes(results[-1])


def test_floor_before_a_passing_object_is_not_the_body():
    wall = Box(2.5, 0, (0.2, 30, 3), path=lambda time: (2.5, 0.04 * time, 0))
    world, tracker = World([wall], texel=0.01), rp.FeatureTracker(rp.Rig(room.CAMERA.K))
    camera = dataclasses.replace(
        room.CAMERA, base_from_camera=make_pose_deg(z=-0.3) @ room.CAMERA.base_from_camera
    )
    for index in range(6):
        result = tracker.track(**camera.render_frame(world, np.eye(4), index)._asdict())
        assert not result.findings


def render_stop(noise, positions, world=None):
    camera = dataclasses.replace(room.CAMERA, noise=noise)
    world = world or World(make_room(8, 6, 3), texel=0.02)
    views = {x: camera.render_frame(world, make_pose_deg(x, x), x) for x in set(positions)}
    return [views[x]._asdict() for x in positions]


@pytest.mark.parametrize(
    ("positions", "world"),
    [([0], None), ([0, 0.05, 0.08, 0.09], None), ([0, 0.05, 0.1], World(room.FURNITURE))],
    ids=["from_start", "decelerating", "abrupt"],
)
def test_noise_free_simulator_at_rest_is_not_frozen(positions, world):
    results = room.run_odometer(render_stop(0.0, positions + positions[-1:] * 20, world))
    assert "frozen" not in room.get_warning_codes(results)
    assert results[-1].ok
    np.testing.assert_allclose(results[-1].twist, 0, atol=0.01)


@pytest.mark.parametrize("fault", ["noise", "jpeg", "depth_changes"])
def test_camera_that_is_frozen_from_the_start_is_reported(fault):
    (frame,) = render_stop(float(fault != "depth_changes"), [0])
    if fault == "jpeg":
        frame["image"] = cv2.imdecode(cv2.imencode(".jpg", frame["image"], [1, 75])[1], 0)
    tracker = rp.FeatureTracker(rp.Rig(room.CAMERA.K))
    tracker.track(**frame)
    depth = frame["depth"] + 0.01 * (fault == "depth_changes")
    assert tracker.track(frame["image"], depth=depth).frozen
