"""`VisualSlam` in rendered scenes, against ground truth."""

import copy
import functools
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from ransac_perception.errors import InputError, ParameterError
from ransac_perception.geometry.trajectory_metrics import compute_ate
from ransac_perception.odometry.observations import Tracks
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.relocalization import mapper
from ransac_perception.relocalization.visual_slam import VisualSlam
from ransac_perception.simulation.motion_sensors import ImuSimulator
from ransac_perception.simulation.world import make_pose_deg
from support.mapping_scenes import (
    CAMERA,
    FRAME_PERIOD_S,
    ROOM_LAP_FRAMES,
    compute_pose_error,
    get_room_pose,
    make_slam,
    render_room_frame,
)

MAX_DISTANCE_M = 0.1
MAX_ANGLE_DEG = 1.5
LOOP_FRAMES = range(ROOM_LAP_FRAMES + 16)
COVERED_FRAME = {"image": np.full((240, 320), 12, np.uint8), "depth": np.zeros((240, 320), "f4")}


def track_frames(slam, indices, first_stamp=0.0, mode="rgbd", **keywords):
    """Track the room's frames at `indices`, one frame period apart."""
    return [
        slam.track(
            round(first_stamp + count * FRAME_PERIOD_S, 6),
            **render_room_frame(index % ROOM_LAP_FRAMES, mode),
            **keywords,
        )
        for count, index in enumerate(indices)
    ]


def assert_pose_near(pose, expected):
    error = compute_pose_error(pose, expected)
    assert error.distance < MAX_DISTANCE_M
    assert error.angle < MAX_ANGLE_DEG


def assert_loops_correct(loops):
    assert loops
    for loop in loops:
        first, second = (get_room_pose(stamp / FRAME_PERIOD_S) for stamp in loop[:2])
        assert_pose_near(loop.first_from_second, np.linalg.solve(first, second))


def get_codes(result):
    return {finding.code for finding in result.findings}


@functools.cache
def run_loop():
    slam = make_slam()
    return slam, track_frames(slam, LOOP_FRAMES)


@pytest.fixture
def mapped():
    return run_loop.__wrapped__()[0]


@pytest.fixture(scope="module")
def map_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "room.map"
    run_loop()[0].save_map(path)
    return path


@pytest.mark.parametrize("mode", ["stereo", "rgbd", "lidar", "mono"])
def test_loop_is_closed_in_each_mode(mode):
    slam = make_slam(mode)
    results = [
        slam.track(
            index * FRAME_PERIOD_S,
            **render_room_frame(index % ROOM_LAP_FRAMES, mode),
            prior=get_room_pose(index) if mode == "mono" else None,
        )
        for index in LOOP_FRAMES
    ]
    assert_loops_correct(slam.loops)
    assert slam.loops[0].second_stamp - slam.loops[0].first_stamp > 6.0
    assert_pose_near(results[-1].map_pose, get_room_pose(LOOP_FRAMES[-1]))
    assert any(
        not c.rejection and c.inlier_fraction > 0.5 for r in results for c in r.loop_candidates
    )


def test_odometry_is_that_of_a_visual_odometer():
    odometer = VisualOdometer(CAMERA.K, "rgbd", base_from_camera=CAMERA.base_from_camera)
    for expected, result in zip(track_frames(odometer, LOOP_FRAMES), run_loop()[1], strict=True):
        assert np.array_equal(result.pose, expected.pose)
        assert result.ok == expected.ok


def test_loop_removes_drift_from_the_whole_trajectory():
    slam, truth, poses = make_slam(), np.array([get_room_pose(i) for i in LOOP_FRAMES]), []
    for index in LOOP_FRAMES:
        frame = render_room_frame(index % ROOM_LAP_FRAMES)
        depth_scale = 1.08 if 20 <= index < 60 else 1.0
        poses.append(
            slam.track(index * FRAME_PERIOD_S, frame["image"], depth=depth_scale * frame["depth"])
        )
    stamps, optimized = slam.get_optimized_trajectory()
    assert stamps.tolist() == [result.stamp for result in poses]
    odometry_error = compute_pose_error(poses[-1].pose, truth[-1]).distance
    assert compute_pose_error(optimized[-1], truth[-1]).distance < 0.25 * odometry_error
    assert compute_pose_error(poses[-1].map_pose, truth[-1]).distance < 0.25 * odometry_error
    assert compute_ate(optimized, truth) < compute_ate(np.array([r.pose for r in poses]), truth)


def test_new_map_frame_is_the_first_pose_of_the_base():
    results = track_frames(make_slam(start=make_pose_deg(5, 6, yaw=70)), range(10))
    assert results[0].map_pose == pytest.approx(np.eye(4), abs=1e-9)
    assert_pose_near(results[-1].map_pose, get_room_pose(9))


def test_revisits_stop_growing_the_map(mapped):
    sizes = []
    for lap in range(1, 5):
        first = len(LOOP_FRAMES) + (lap - 1) * ROOM_LAP_FRAMES
        indices = range(first, first + ROOM_LAP_FRAMES)
        for index, result in zip(
            indices, track_frames(mapped, indices, first * FRAME_PERIOD_S), strict=True
        ):
            assert_pose_near(result.map_pose, get_room_pose(index))
        sizes.append((result.values["keyframes"], len(mapped.localizer.mapper.graph.nodes)))
    keyframe_count = run_loop()[1][-1].values["keyframes"]
    assert sizes[-1][0] <= keyframe_count + 1
    assert sizes[-1][1] <= 3 * sizes[-1][0]
    assert_loops_correct(mapped.loops)


@pytest.mark.parametrize(
    ("covered_frames", "has_stationary_wheels"), [(30, False), (30, True), (0, False), (3, True)]
)
def test_map_pose_is_withheld_and_recovers_after_the_robot_is_carried(
    mapped, covered_frames, has_stationary_wheels
):
    def make_keywords(count):
        return {"prior": get_room_pose(count)} if has_stationary_wheels else {}

    stamp = len(LOOP_FRAMES) * FRAME_PERIOD_S
    for _ in range(covered_frames):
        assert mapped.track(stamp, **COVERED_FRAME, **make_keywords(0)).map_pose is None
        stamp += FRAME_PERIOD_S
    indices = range(50, 56)
    results = [
        track_frames(mapped, [index], stamp + count * FRAME_PERIOD_S, **make_keywords(count))[0]
        for count, index in enumerate(indices)
    ]
    assert results[-1].map_pose is not None
    for index, result in zip(indices, results, strict=True):
        if result.map_pose is not None:
            assert_pose_near(result.map_pose, get_room_pose(index))


@pytest.mark.parametrize(("last_covered", "is_localized"), [(16, True), (34, False)])
def test_wheels_carry_the_map_pose_into_unmapped_views_only_across_a_short_gap(
    last_covered, is_localized
):
    slam = make_slam()
    for index in range(40):
        frame = COVERED_FRAME if 10 <= index <= last_covered else render_room_frame(index)
        result = slam.track(index * FRAME_PERIOD_S, **frame, prior=get_room_pose(index))
    assert result.values["breaks"] == 1
    assert (result.map_pose is not None) == is_localized
    assert_pose_near(slam.get_optimized_trajectory()[1][-1], get_room_pose(39))


@pytest.mark.parametrize("first_imu_stamp", [-0.5, 0.5])
def test_jumps_of_the_odom_frame_leave_the_map_unchanged(first_imu_stamp):
    """The base is tilted, so the IMU levels the odom frame; later `set_pose` moves it to UTM."""
    tilt = make_pose_deg(roll=8, pitch=-12)
    slam = VisualSlam(
        CAMERA.K, "rgbd", base_from_camera=np.linalg.solve(tilt, CAMERA.base_from_camera)
    )

    def get_tilted_pose(seconds):
        return get_room_pose(seconds / FRAME_PERIOD_S) @ tilt

    slam.add_imu(*ImuSimulator().simulate_samples(get_tilted_pose, first_imu_stamp, 10.0))
    for index in LOOP_FRAMES:
        if index == 50:
            slam.set_pose(make_pose_deg(5e5, 5e6, yaw=30) @ slam.pose)
        (result,) = track_frames(slam, [index], index * FRAME_PERIOD_S)
        assert_pose_near(result.map_pose, np.linalg.solve(tilt, get_room_pose(index) @ tilt))
    assert slam.loops


def test_signatures_are_those_of_a_visual_odometer():
    for name in ("__init__", "track", "track_features", "propagate"):
        parameters = dict(inspect.signature(getattr(VisualSlam, name)).parameters)
        parameters.pop("map_file", None)
        assert parameters == inspect.signature(getattr(VisualOdometer, name)).parameters


def test_views_mapped_after_a_loss_join_the_map_at_the_first_known_view():
    slam, indices = make_slam(), [*range(15), *range(40, ROOM_LAP_FRAMES + 5)]
    track_frames(slam, indices[:15])
    for index in range(15, 40):
        slam.track(index * FRAME_PERIOD_S, **COVERED_FRAME)
    results = track_frames(slam, indices[15:], 40 * FRAME_PERIOD_S)
    assert results[10].map_pose is None
    assert "not_localized" in get_codes(results[10])
    assert_pose_near(results[-1].map_pose, get_room_pose(indices[-1]))
    for stamp, pose in zip(*slam.get_optimized_trajectory(), strict=True):
        assert_pose_near(pose, get_room_pose(stamp / FRAME_PERIOD_S))


@pytest.mark.parametrize("first", range(3, ROOM_LAP_FRAMES, 13))
def test_cold_start_localizes_within_five_frames_beside_the_mapped_path(map_file, first):
    slam = make_slam("stereo", map_file=map_file)
    for index in range(first, first + 5):
        frame = render_room_frame(index, "stereo", radius=1.1)
        darker = {key: (0.6 * image).astype(np.uint8) for key, image in frame.items()}
        result = slam.track(100 + index * FRAME_PERIOD_S, **darker)
    assert_pose_near(result.map_pose, get_room_pose(index, radius=1.1))
    assert_pose_near(slam.get_optimized_trajectory()[1][0], get_room_pose(first, radius=1.1))


def test_cold_start_in_another_room_never_localizes(map_file):
    slam = make_slam(map_file=map_file)
    for index in range(40):
        result = slam.track(index * FRAME_PERIOD_S, **render_room_frame(index, seed=1))
        assert result.map_pose is None
        assert not result.ok


def test_picture_of_a_mapped_view_does_not_localize(map_file):
    view, other = render_room_frame(20), render_room_frame(20, seed=1)
    poster = {key: array.copy() for key, array in other.items()}
    for key in poster:
        poster[key][60:190, 90:230] = view[key][60:190, 90:230]
    half_scale_copy = view | {"depth": 0.5 * view["depth"]}
    for frame, reason in ((poster, "cover too little"), (half_scale_copy, "depth differs")):
        result = make_slam(map_file=map_file).track(0.0, **frame)
        assert result.map_pose is None
        assert any(reason in candidate.rejection for candidate in result.loop_candidates)


def test_camera_rolled_by_a_right_angle_localizes(map_file):
    frame = {
        key: cv2.rotate(a, cv2.ROTATE_90_CLOCKWISE) for key, a in render_room_frame(30).items()
    }
    intrinsics = CAMERA.K.copy()
    intrinsics[:2, 2] = CAMERA.K[1::-1, 2]
    slam = VisualSlam(
        intrinsics,
        "rgbd",
        map_file=map_file,
        base_from_camera=CAMERA.base_from_camera @ make_pose_deg(yaw=-90),
    )
    assert_pose_near(slam.track(0.0, **frame).map_pose, get_room_pose(30))


def test_reset_keeps_the_map_and_relocalizes(mapped):
    mapped.reset()
    result = track_frames(mapped, range(40, 43))[-1]
    assert_pose_near(result.pose, get_room_pose(2))
    assert_pose_near(result.map_pose, get_room_pose(42))


def test_full_map_is_reported_and_still_localizes(monkeypatch):
    monkeypatch.setattr(mapper, "MAX_KEYFRAMES", 5)
    slam = make_slam()
    track_frames(slam, range(30))
    slam.reset()
    result = track_frames(slam, range(5, 8))[-1]
    assert result.values["keyframes"] == 5
    assert "map_full" in get_codes(result)
    assert_pose_near(result.map_pose, get_room_pose(7))


def test_modes_without_images_or_scale_refuse_loop_closure_by_name():
    with pytest.raises(ParameterError, match=r"loop_closure.*features"):
        make_slam("features")
    with pytest.raises(InputError, match="loop_closure"):
        make_slam(None).track_features(0.0, Tracks(np.arange(3), np.zeros((3, 2))))
    result = track_frames(make_slam("mono"), range(8), mode="mono")[-1]
    assert result.map_pose is None
    assert any("loop_closure" in finding.text for finding in result.findings)


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_continues_identically_and_reading_results_changes_nothing(make_copy):
    slam = make_slam()
    track_frames(slam, range(70))
    slam = make_copy(slam)
    for index in LOOP_FRAMES[70:]:
        (result,) = track_frames(slam, [index], index * FRAME_PERIOD_S)
        slam.get_optimized_trajectory()
        assert np.array_equal(result.map_pose, run_loop()[1][index].map_pose)


def test_map_can_be_saved_from_another_thread_while_tracking(tmp_path):
    slam, path = make_slam(), tmp_path / "room.map"
    track_frames(slam, [0])
    with ThreadPoolExecutor(1) as executor:
        tracking = executor.submit(track_frames, slam, LOOP_FRAMES[1:], FRAME_PERIOD_S)
        for _ in range(10):
            slam.save_map(path)
            make_slam(map_file=path)
        assert np.array_equal(tracking.result()[-1].map_pose, run_loop()[1][-1].map_pose)


def test_query_that_a_deadline_defers_does_not_read_the_callers_reused_buffers():
    slam, buffers = make_slam(), copy.deepcopy(render_room_frame(0))
    assert slam.track(0.0, **buffers, deadline_ms=0).values["keyframes"] == 0
    for array in buffers.values():
        array[:] = 0
    slam.reset()
    while slam.localizer.run_idle_work():
        pass
    assert_pose_near(track_frames(slam, [2])[0].map_pose, get_room_pose(2))
