"""The tracker's state under pickle, deepcopy and concurrent calls."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.planar_views import make_motion, make_tracker, render_view

DEPTH = np.full((320, 480), 2.0)


def track_frame(tracker, index):
    image = render_view(make_motion(9 * index, 2 * index))
    if tracker.rig.right is None:
        return tracker.track(image, depth=DEPTH + 0.001 * index)
    return tracker.track(image, right=render_view(make_motion(9 * index - 20, 2 * index)))


@pytest.mark.parametrize("baseline", [None, 0.2])
@pytest.mark.parametrize("copy_tracker", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_copy_continues_identically(baseline, copy_tracker):
    original = make_tracker(baseline)
    for index in range(3):
        track_frame(original, index)
    duplicate = copy_tracker(original)
    for index in range(3, 12):
        expected, actual = track_frame(original, index), track_frame(duplicate, index)
        assert expected.found_fraction > 0.9
        np.testing.assert_equal(tuple(actual), tuple(expected))
        for tracker in (original, duplicate):
            tracker.remove_tracks(expected.tracks.ids[:5])


def test_concurrent_calls_give_correct_tracks():
    tracker, shifts = make_tracker(), np.arange(40) % 4 * 3.0
    images = [render_view(make_motion(shift), seed=index) for index, shift in enumerate(shifts)]
    reference = tracker.track(render_view(make_motion(), seed=99)).tracks
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(tracker.track, images))
    for shift, (tracks, *_) in zip(shifts, results, strict=True):
        _, first, second = np.intersect1d(reference.ids, tracks.ids, return_indices=True)
        errors = np.abs(tracks.pixels[second] - reference.pixels[first] - (shift, 0))
        assert len(errors) > 150
        assert np.percentile(errors, 95) < 0.2


def test_new_mask_keeps_the_tracks_outside_it():
    tracker = make_tracker()
    before = track_frame(tracker, 0).tracks
    tracker.set_mask(np.array([[1, 0]]))
    after = track_frame(tracker, 1)
    assert after.tracks.pixels[:, 0].max() < 240
    assert np.isin(before.ids[before.pixels[:, 0] < 200], after.tracks.ids).mean() > 0.9
    assert not after.findings
