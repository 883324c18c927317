"""The tracker alone, on a textured plane whose image motion is known exactly."""

import cv2
import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.jit import get_monotonic_time
from support.planar_views import (
    K,
    compute_errors,
    get_codes,
    make_motion,
    make_texture,
    make_tracker,
    render_view,
)


@pytest.mark.parametrize(
    ("motion", "exposure"),
    [
        (make_motion(3.3, -1.6), {}),
        (make_motion(3.3, -1.6), {"gain": 0.3, "bias": 40}),
        (make_motion(95, -40), {}),
        (make_motion(-10, 5, degrees=10), {}),
        (make_motion(zoom=1.15), {}),
    ],
    ids=["shift", "exposure", "jump", "roll", "zoom"],
)
def test_unpredicted_motion_is_tracked_with_subpixel_accuracy(motion, exposure):
    tracker = make_tracker()
    first = tracker.track(render_view(make_motion()))
    error = compute_errors(first, tracker.track(render_view(motion, **exposure)), motion)
    assert len(error) > 0.55 * len(first.tracks.ids)
    assert np.median(error) < 0.15
    assert np.mean(error < 1.0) > 0.97


def test_long_tracks_do_not_drift():
    tracker = make_tracker()
    first = tracker.track(render_view(make_motion()))
    for phase in np.linspace(0, 4 * np.pi, 80)[1:]:
        motion = make_motion(
            25 * np.sin(phase), 9 * np.sin(2 * phase), 12 * np.sin(phase), 1 + 0.1 * np.sin(phase)
        )
        last = tracker.track(render_view(motion))
    error = compute_errors(first, last, motion)
    assert len(error) > 0.6 * len(first.tracks.ids)
    assert np.median(error) < 0.05


def test_features_spread_over_the_image_and_avoid_the_mask():
    mask = np.ones((32, 48), np.uint8)
    mask[16:, :24] = 0
    tracker = make_tracker(mask=mask)
    tracker.track(render_view(make_motion()))
    pixels = tracker.track(render_view(make_motion(-8, 8))).tracks.pixels
    counts = np.histogram2d(*pixels.T, bins=2, range=[(0, 480), (0, 320)])[0].ravel()
    assert counts[1] == 0
    assert counts[[0, 2, 3]].min() > 0.25 * len(pixels)


def test_disparity_is_measured_on_a_slanted_surface():
    slanted = np.array([[0.97, -0.2, -4.0], [0, 1, 0]])
    tracks = (
        make_tracker(0.2)
        .track(render_view(make_motion()), right=render_view(slanted, gain=0.7))
        .tracks
    )
    error = np.abs(tracks.u_right - (tracks.pixels @ slanted[0, :2] + slanted[0, 2]))
    assert np.mean(error < 0.5) > 0.75
    assert np.nanmedian(error) < 0.1
    assert np.mean(error > 1.0) < 0.02


@pytest.mark.parametrize(
    ("right", "code", "gives_depth"),
    [
        (lambda: render_view(make_motion(20)), "swapped", False),
        (lambda: render_view(make_motion(1.8)), "swapped", False),
        (lambda: render_view(make_motion()), "same_image", False),
        (lambda: render_view(make_motion(-20, 1.6)), "vertical_disparity", True),
        (lambda: render_view(make_motion(-20, 14)), "vertical_disparity", False),
        (lambda: render_view(make_motion(), gain=0.0, bias=9), "stereo_unmatched", False),
    ],
)
def test_stereo_fault_is_reported_with_its_code(right, code, gives_depth):
    tracked = make_tracker(0.2).track(render_view(make_motion()), right=right())
    assert get_codes(tracked) == {code}
    assert np.isfinite(tracked.tracks.u_right).any() == gives_depth


def test_a_frozen_right_camera_gives_no_depth():
    tracker, right = make_tracker(0.2), render_view(make_motion(-20))
    tracker.track(render_view(make_motion()), right=right)
    tracked = tracker.track(render_view(make_motion(2)), right=right)
    assert "right camera is frozen" in tracked.findings[0].text
    assert np.isnan(tracked.tracks.u_right).all()


@pytest.mark.parametrize(
    ("grey", "expected_text"), [(3, "dark"), (110, "covered"), (254, "overexposed")]
)
def test_blank_image_is_reported_as_blind_with_its_cause_and_not_as_frozen(grey, expected_text):
    tracker, blank = make_tracker(), render_view(make_motion(), gain=0.0, bias=grey)
    tracker.track(render_view(make_motion()))
    for _ in range(2):
        tracked = tracker.track(blank)
        assert get_codes(tracked) == {"blind"}
        assert expected_text in tracked.findings[0].text
    assert not tracker.track(render_view(make_motion(5))).findings


@pytest.mark.parametrize(
    ("degrade", "code"),
    [
        (lambda image: cv2.GaussianBlur(image, (0, 0), 3.0), "blurred"),
        (lambda image: cv2.blur(image, (17, 1)), "blurred"),
        (lambda image: np.where(np.arange(480) < 400, np.uint8(90), image), "few_features"),
    ],
)
def test_degraded_image_is_reported_until_it_recovers(degrade, code):
    tracker = make_tracker()
    images = [render_view(make_motion(2 * frame)) for frame in range(10)]
    tracked = [
        tracker.track(degrade(image) if 5 <= i < 8 else image) for i, image in enumerate(images)
    ]
    assert [get_codes(tracked[i]) for i in (4, 6, 7, 9)] == [set(), {code}, {code}, set()]


def test_a_missed_deadline_reduces_the_feature_count_and_is_reported():
    tracker = make_tracker()
    for frame in range(3):
        unlimited = tracker.track(render_view(make_motion(frame)))
    limited = tracker.track(render_view(make_motion(3)), deadline=get_monotonic_time())
    assert 40 < len(limited.tracks.ids) < len(unlimited.tracks.ids) / 2
    assert get_codes(limited) == {"features_cut"}
    assert np.ptp(limited.tracks.pixels, axis=0).min() > 250
    recovered = tracker.track(render_view(make_motion(4)))
    assert len(recovered.tracks.ids) > 0.9 * len(unlimited.tracks.ids)


def test_ids_are_never_reused_when_their_slots_are():
    tracker, used_ids = make_tracker(max_features=1500), set()
    for frame in range(12):
        ids = tracker.track(render_view(make_motion(frame))).tracks.ids
        assert used_ids.isdisjoint(ids)
        used_ids.update(ids)
        tracker.remove_tracks(ids)
    assert len(used_ids) > len(tracker._features.ids)


@pytest.mark.parametrize("stride", [1, 2])
def test_depth_is_read_on_surfaces_and_withheld_at_edges_and_holes(stride):
    v, u = np.mgrid[:320:stride, :480:stride]
    depth = np.where(u // 40 % 2, 2.0, 4.0)
    depth[v < 90] = np.array([0.0, np.nan, np.inf, 1e4])[u[v < 90] // 120]
    tracks = make_tracker().track(render_view(make_motion()), depth=depth).tracks
    u, v = tracks.pixels.T
    known = np.isfinite(tracks.depth)
    assert not known[v < 88].any()
    assert known[v > 96].mean() > 0.8
    np.testing.assert_allclose(tracks.depth[known], np.where((u + 0.5) // 40 % 2, 2.0, 4.0)[known])


def test_depth_in_millimetres_is_reported():
    assert get_codes(
        make_tracker().track(render_view(make_motion()), depth=np.full((320, 480), 1500.0))
    ) == {"no_depth"}


@pytest.mark.parametrize("beam_degrees", [0.4, 2.0])
def test_lidar_depth_is_interpolated_between_beams_but_not_across_edges(beam_degrees):
    def compute_depth(x, y):
        return np.where(x > 0.2, 20.0, 5 / (1 - 0.8 * y))

    y, x = np.mgrid[-0.5 : 0.5 : np.radians(beam_degrees), -0.7:0.7:0.004].reshape(2, -1)
    points = np.column_stack([x, y, np.ones_like(x)]) * compute_depth(x, y)[:, None]
    points = np.vstack([points, -points, [[0, 0, 0], [np.nan] * 3, [np.inf] * 3]])
    tracks = make_tracker().track(render_view(make_motion()), points=points).tracks
    truth = compute_depth(*((tracks.pixels - K[:2, 2]) / 400).T)
    assert np.isfinite(tracks.depth).mean() > 0.9
    assert np.nanmax(np.abs(tracks.depth / truth - 1)) < 0.005


@pytest.mark.parametrize("size", [(48, 48), (49, 301), (1000, 51)])
def test_odd_sizes_and_layouts_are_tracked(size):
    tracker = make_tracker()
    for x in (0, 2):
        colour = (
            np.clip(make_texture(), 0, 255)
            .astype(np.uint8)[x : x + size[1], : size[0], None]
            .repeat(3, 2)
        )
        colour.flags.writeable = False
        tracked = tracker.track(colour[:, ::-1])
    assert tracked.found_fraction > 0.8


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"image": np.zeros((320, 480))}, "uint8"),
        ({"image": np.zeros((20, 480), np.uint8)}, "each side"),
        ({"image": np.zeros((160, 240), np.uint8)}, "is for 480x320"),
        ({"right": np.zeros((320, 480), np.uint8)}, "needs baseline"),
        ({"depth": np.zeros((320, 480), np.uint16)}, "metres"),
        ({"depth": np.zeros((320, 600))}, "registered"),
        ({"points": np.zeros((5, 2))}, "points must"),
    ],
)
def test_bad_input_raises_a_specific_error_and_keeps_the_tracks(arguments, expected_text):
    tracker = make_tracker()
    tracker.track(render_view(make_motion()))
    with pytest.raises(ValueError, match=expected_text):
        tracker.track(**{"image": render_view(make_motion(1))} | arguments)
    assert tracker.track(render_view(make_motion(1))).found_fraction > 0.95


@pytest.mark.parametrize("distortion", [(), (-0.1,)])
def test_large_images_are_tracked_binned_and_reported_in_raw_pixels(distortion):
    def render_large_view(motion):
        return cv2.resize(render_view(motion), None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)[
            :-1, :-1
        ]

    rig = rp.Rig(rp.Camera(K * [[5], [5], [1]], distortion), baseline=None if distortion else 0.2)
    tracker, right = (
        rp.FeatureTracker(rig),
        None if distortion else render_large_view(make_motion(-10)),
    )
    first = tracker.track(render_large_view(make_motion()), right=right)
    frames = first, tracker.track(render_large_view(make_motion(4, 2)))
    first, last = (each._replace(tracks=rig.to_raw(each.tracks)) for each in frames)
    assert rig.binning == 2
    assert np.median(compute_errors(first, last, make_motion(20, 10))) < 0.5
    assert first.tracks.pixels[:, 0].max() > 2000
    if right is not None:
        disparity = first.tracks.pixels[:, 0] - first.tracks.u_right
        assert np.nanmedian(disparity) == pytest.approx(50, abs=0.1)


def test_unrelated_images_are_reported_as_features_lost():
    tracker = make_tracker()
    tracker.track(render_view(make_motion()))
    for flip in (0, 1, -1):
        assert get_codes(tracker.track(cv2.flip(render_view(make_motion(40)), flip))) == {
            "features_lost"
        }
