"""The kernels of place recognition, against plain NumPy and known image warps."""

import cv2
import numpy as np
import pytest

from ransac_perception.relocalization.descriptors import blur_image, detect_keypoints
from ransac_perception.relocalization.keyframe_database import Keyframe, KeyframeDatabase
from ransac_perception.relocalization.matching import (
    compute_distances,
    measure_disparities,
    select_matches,
)
from support.mapping_scenes import render_room_frame


def make_descriptors(rng, count):
    return rng.integers(2**64, size=(count, 4), dtype=np.uint64)


def run_slices(generator):
    while True:
        try:
            next(generator)
        except StopIteration as stop:
            return stop.value


@pytest.mark.parametrize("count", [0, 1, 37])
def test_distances_are_hamming_distances(count):
    rng = np.random.default_rng(count)
    first, second = make_descriptors(rng, 5), make_descriptors(rng, count)
    expected = np.unpackbits((first[:, None] ^ second).view(np.uint8), axis=2).sum(axis=2)
    assert np.array_equal(compute_distances(first, second), expected)


@pytest.mark.parametrize("angle_deg", [0, 25, 130])
def test_keypoints_match_across_a_rotation_and_a_change_of_exposure(angle_deg):
    image, warp = render_room_frame(0)["image"], cv2.getRotationMatrix2D((160, 120), angle_deg, 1.1)
    warped = cv2.convertScaleAbs(
        cv2.warpAffine(image, warp, (320, 240), borderMode=cv2.BORDER_REPLICATE), alpha=0.6, beta=30
    )
    first, second = (detect_keypoints(blur_image(each), 200) for each in (image, warped))
    distances = compute_distances(first.descriptors, second.descriptors)
    rows, columns, _ = select_matches(distances, second.pixels, first.pixels, np.inf, 70, 0.8).T
    errors = np.linalg.norm(
        first.pixels[rows] @ warp[:, :2].T + warp[:, 2] - second.pixels[columns], axis=1
    )
    assert len(errors) > 40
    assert np.mean(errors < 1.5) > 0.8


@pytest.mark.parametrize("shape", [(24, 24), (24, 700), (64, 64)])
def test_uniform_image_has_no_keypoints(shape):
    assert not len(detect_keypoints(np.full(shape, 90, np.uint8), 100).pixels)


@pytest.mark.parametrize("disparity", [2.3, 17.5, 60.8])
def test_disparity_is_subpixel_and_a_repeating_pattern_has_none(disparity):
    left = render_room_frame(0)["image"]
    right = cv2.warpAffine(left, np.array([[1, 0, -disparity], [0, 1, 0]]), (320, 240))
    pixels = detect_keypoints(blur_image(left), 200).pixels
    pixels = pixels[pixels[:, 0] > 80]
    assert np.mean(np.abs(measure_disparities(left, right, pixels) - disparity) < 0.3) > 0.8
    pattern = np.tile(left[:, :16], 20)
    assert np.isnan(measure_disparities(pattern, np.roll(pattern, -5, axis=1), pixels)).all()


def test_index_ranks_the_keyframe_that_shares_noisy_descriptors_first():
    rng, database = np.random.default_rng(0), KeyframeDatabase()
    for count in rng.integers(50, 400, 300):
        database.add_keyframe(Keyframe(np.ones((count, 3)), make_descriptors(rng, count)))
    for index in (0, 123, 299):
        noise = np.bitwise_and.reduce([make_descriptors(rng, 40) for _ in range(3)])  # 1 bit in 8
        query = np.vstack(
            [database.get_keyframe(index).descriptors[-40:] ^ noise, make_descriptors(rng, 400)]
        )
        assert np.flatnonzero(run_slices(database.compute_scores(query))).tolist() == [index]
