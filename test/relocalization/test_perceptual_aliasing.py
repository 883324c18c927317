"""Identical aisles give no loop and no map pose, while a true revisit among them still closes."""

import functools

import numpy as np
import pytest

from ransac_perception.relocalization.loop_detection import AMBIGUOUS, CONTRADICTS_ODOMETRY
from support.mapping_scenes import (
    FRAME_PERIOD_S,
    compute_pose_error,
    make_slam,
    make_warehouse,
    make_warehouse_poses,
    render_frame,
)

MAX_DISTANCE_M = 0.3  # the aisles are 5 m apart, and the bays 2.5 m
POSES = make_warehouse_poses([1, 1, -1, -1])  # aisles 0, 1 and 2, then 1 and 0 again
FIRST_VISIT_FRAMES = len(make_warehouse_poses([1, 1]))


@functools.cache
def render_warehouse_frame(index, has_identical_bays):
    return render_frame(make_warehouse(has_identical_bays), POSES[index], index)


def track_frames(slam, indices, has_identical_bays):
    return [
        slam.track(index * FRAME_PERIOD_S, **render_warehouse_frame(index, has_identical_bays))
        for index in indices
    ]


def get_rejections(results):
    return {candidate.rejection for result in results for candidate in result.loop_candidates}


@pytest.mark.parametrize("has_identical_bays", [False, True])
def test_identical_aisles_give_no_false_loop_or_relocalization(has_identical_bays, tmp_path):
    slam, path = make_slam(), tmp_path / "warehouse.map"
    results = track_frames(slam, range(FIRST_VISIT_FRAMES), has_identical_bays)
    assert slam.loops == []
    assert CONTRADICTS_ODOMETRY in get_rejections(results)
    slam.save_map(path)

    results += track_frames(slam, range(FIRST_VISIT_FRAMES, len(POSES)), has_identical_bays)
    assert slam.loops
    for loop in slam.loops:
        first, second = (POSES[round(stamp / FRAME_PERIOD_S)] for stamp in loop[:2])
        expected = np.linalg.solve(first, second)
        assert compute_pose_error(loop.first_from_second, expected).distance < MAX_DISTANCE_M
    for result, pose in zip(results, POSES, strict=True):
        assert compute_pose_error(result.map_pose, pose).distance < MAX_DISTANCE_M

    rejections = set()
    for first in range(2, FIRST_VISIT_FRAMES - 12, 12):
        indices = range(first, first + 12)
        results = track_frames(make_slam(map_file=path), indices, has_identical_bays)
        rejections |= get_rejections(results)
        for index, result in zip(indices, results, strict=True):
            if result.map_pose is not None:
                assert compute_pose_error(result.map_pose, POSES[index]).distance < MAX_DISTANCE_M
    assert AMBIGUOUS in rejections


@pytest.mark.parametrize(
    ("first_covered", "is_mapped"),
    [(FIRST_VISIT_FRAMES - 30, False), (FIRST_VISIT_FRAMES + 42, True)],
)
def test_blind_interval_in_an_identical_aisle_ends_in_that_aisle_or_unlocalized(
    first_covered, is_mapped
):
    """Where the aisle has been mapped, the wheels tell which one it is."""
    slam = make_slam()
    for index in range(first_covered + 26):
        frame = render_warehouse_frame(index, False)
        if first_covered <= index < first_covered + 14:
            frame = {key: np.zeros_like(array) for key, array in frame.items()}
        result = slam.track(index * FRAME_PERIOD_S, **frame, prior=POSES[index])
        if result.map_pose is not None:
            assert compute_pose_error(result.map_pose, POSES[index]).distance < MAX_DISTANCE_M
    assert result.map_pose is not None or not is_mapped
