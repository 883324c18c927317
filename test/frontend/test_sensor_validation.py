"""Calibrations, depth conventions and stream timing that are wrong but self-consistent."""

import itertools

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.simulation.world import Box, World
from support import room_drive as room
from support.planar_views import get_codes

K = room.CAMERA.K


def run_tracker(frames, camera=K, secondary_delay=0.0):
    baseline = room.BASELINE if "right" in frames[0] else None
    tracker = rp.FeatureTracker(rp.Rig(camera, baseline=baseline))
    return [
        tracker.track(**frame, stamp=index / room.RATE_HZ, secondary_delay=secondary_delay)
        for index, frame in enumerate(frames)
    ]


def replace_depths(depths):
    pairs = zip(room.make_rgbd_frames(), depths, strict=True)
    return [frame | {"depth": depth} for frame, depth in pairs]


def get_depths(focal=room.CAMERA.focal):
    return [frame.depth for frame in room.render_frames(focal)]


@pytest.mark.parametrize("baseline", [120.0, 12.0, 0.12 / 280])
def test_baseline_in_other_units_is_refused(baseline):
    with pytest.raises(ValueError, match=r"baseline is .* metres"):
        rp.Rig(K, baseline=baseline)


@pytest.mark.parametrize(
    "intrinsics",
    [
        K * [[0.5], [0.5], [1]],
        K * [[1.5], [1.5], [1]],
        [[525, 0, 320], [0, 525, 240], [0, 0, 1]],
        [[3.6, 0, 212], [0, 3.6, 120], [0, 0, 1]],
    ],
    ids=["half", "larger", "other_aspect", "millimetres"],
)
def test_intrinsics_of_another_resolution_are_reported(intrinsics):
    (result,) = run_tracker(room.make_rgbd_frames()[:1], intrinsics)
    assert get_codes(result) == {"intrinsics_mismatch"}


@pytest.mark.parametrize(
    ("centre", "is_cropped"), [((240, 135), False), ((212, 40), False), ((424, 240), True)]
)
def test_off_centre_principal_point_of_a_cropped_image_is_accepted(centre, is_cropped):
    camera = rp.Camera([[280, 0, centre[0]], [0, 280, centre[1]], [0, 0, 1]], is_cropped=is_cropped)
    assert not run_tracker(room.make_rgbd_frames()[:1], camera)[0].findings


def test_correct_depth_is_verified():
    results = run_tracker(room.make_rgbd_frames())
    assert not room.get_warning_codes(results)
    assert results[-1].is_depth_verified


@pytest.mark.parametrize(
    ("make_depths", "code", "first_frame"),
    [
        (lambda: get_depths(focal=190.0), "unregistered_depth", 10),
        (lambda: get_depths(focal=380.0), "unregistered_depth", 10),
        (lambda: [10 / depth for depth in get_depths()], "inverse_depth", 10),
        (lambda: [40 * depth for depth in get_depths()], "depth_units", 0),
        (lambda: [depth / 20 for depth in get_depths()], "depth_units", 0),
    ],
    ids=["wider", "narrower", "disparity", "too_large", "too_small"],
)
def test_wrong_depth_is_reported_with_its_cause(make_depths, code, first_frame):
    for result in run_tracker(replace_depths(make_depths()))[first_frame:]:
        assert get_codes(result) == {code}
        assert result.is_depth_suspect and not result.is_depth_verified


def test_depth_of_earlier_frames_is_reported_when_the_motion_changes():
    results = run_tracker(replace_depths(get_depths()[:1] * 3 + get_depths()[:-3]))
    assert room.get_warning_codes(results) == {"depth_unsynchronized"}


@pytest.mark.parametrize("width", [0.8, 1.4])
def test_dynamic_object_is_no_depth_fault(width):
    box = Box(0, 0, (0.5, width, 1.8), path=lambda time: (2 + 0.05 * time, 0.5 - 0.04 * time, 0))
    world = World([*room.WORLD.boxes, box], texel=0.01)
    views = [room.CAMERA.render_frame(world, room.compute_pose(i), i) for i in range(20)]
    assert not any(result.is_depth_suspect for result in run_tracker([v._asdict() for v in views]))


def test_range_along_the_ray_is_converted_to_depth():
    rows, columns = np.mgrid[:240, :424]
    lengths = np.sqrt(1 + ((columns - K[0, 2]) ** 2 + (rows - K[1, 2]) ** 2) / K[0, 0] ** 2)
    frames = replace_depths([depth * lengths for depth in get_depths()])
    tracks = run_tracker(frames)[-1].tracks
    expected = get_depths()[-1][tuple(tracks.pixels[:, ::-1].round().astype(int).T)]
    assert np.nanpercentile(np.abs(tracks.depth / expected - 1), 90) < 0.01
    assert room.compute_end_error(room.run_odometer(frames)) < 0.08


def compute_disparity_error(results):
    """The median error in pixels, in the worst frame after the first three."""
    errors = []
    for (tracks, *_), depth in zip(results[3:], get_depths()[3:], strict=True):
        depths = depth[tuple(tracks.pixels[:, ::-1].round().astype(int).T)]
        expected = tracks.pixels[:, 0] - K[0, 0] * room.BASELINE / depths
        errors.append(np.nanmedian(np.abs(tracks.u_right - expected)))
    return max(errors)


@pytest.mark.parametrize(
    ("exposure_delay", "stamp_delay"),
    [(0.0, 0.0), (0.25, 0.25), (0.0, 0.25), (0.25, 0.0)],
    ids=["none", "stamped", "stamps_only", "unstamped"],
)
def test_small_stereo_delay_is_compensated(exposure_delay, stamp_delay):
    frames = room.make_stereo_frames(exposure_delay)
    results = run_tracker(frames, secondary_delay=stamp_delay / room.RATE_HZ)
    assert compute_disparity_error(results) < (0.45 if exposure_delay else 0.2)  # 1.8 uncompensated
    assert not room.get_warning_codes(results)


def test_pair_that_has_matched_is_not_reported_as_swapped_under_dirt():
    frames, camera = room.make_stereo_frames(), room.CAMERA
    for frame in frames[5:]:
        for key, each in (("image", camera), ("right", camera.make_right_camera(room.BASELINE))):
            frame[key] = each.apply_dirt(frame[key].astype(np.float32), 0.9).astype(np.uint8)
    codes = room.get_warning_codes(run_tracker(frames))
    assert "stereo_unmatched" in codes and codes.isdisjoint({"swapped", "stereo_unsynchronized"})


def test_right_image_of_the_previous_frame_is_reported():
    frames = room.make_stereo_frames()
    late = [frame | {"right": earlier["right"]} for earlier, frame in itertools.pairwise(frames)]
    for result in run_tracker(late)[3:]:
        assert get_codes(result) == {"stereo_unsynchronized"}
        assert np.isnan(result.tracks.u_right).all()
