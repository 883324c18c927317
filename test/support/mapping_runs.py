"""Run `VisualSlam` on real sequences, and measure it against their ground truth."""

import time
from typing import NamedTuple

import numpy as np

from ransac_perception.geometry.trajectory_metrics import compute_ate
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.relocalization.visual_slam import VisualSlam
from support.mapping_scenes import PoseError, compute_pose_error

COLD_START_FRAMES = 5
MIN_OVERLAP = 0.6  # the fraction of a frame's points that one of the map's frames must have in view
MIN_VIEW_COSINE = np.cos(np.radians(30))  # between the two cameras' rays to a point in view
MAX_RANGE_RATIO = 1.5


class MappingRun(NamedTuple):
    odometry_ate: float
    optimized_ate: float
    loop_errors: list[PoseError]
    keyframe_count: int
    localized_fraction: float
    odometry_ms: float  # CPU time per frame
    slam_ms: float


class ColdStart(NamedTuple):
    has_overlap: bool
    error: PoseError | None  # None if it did not localise


def make_for_sequence(sequence, odometer_type=VisualSlam, **keywords):
    """The base is the left camera, as in the ground truth."""
    return odometer_type(
        sequence.camera, sequence.mode, base_from_camera=np.eye(4), **sequence.rig, **keywords
    )


def run_mapping(sequence, frames=None, with_imu=False):
    """Track with and without loop closure, frame by frame in turn so that load affects both."""
    mounting = {"base_from_imu": sequence.camera_from_imu} if with_imu else {}
    odometers = [
        make_for_sequence(sequence, kind, **mounting) for kind in (VisualOdometer, VisualSlam)
    ]
    imu_rows = slice(0, 0)
    slam, seconds, poses, localized_count = odometers[1], np.zeros(2), {}, 0
    for index, (stamp, frame) in enumerate(
        zip(sequence.stamps, frames or sequence.frames, strict=True)
    ):
        results = {}
        if with_imu:
            imu_rows = slice(imu_rows.stop, sequence.imu.stamps.searchsorted(stamp + 0.02))
            for odometer in odometers:
                odometer.add_imu(*sequence.imu.select_rows(imu_rows))
        for which in (index % 2, 1 - index % 2):  # the second finds the images in the CPU's cache
            start = time.process_time()
            results[which] = odometers[which].track(stamp, **frame)
            seconds[which] += time.process_time() - start
        if results[0].pose is not None:
            poses[stamp] = np.linalg.solve(odometers[0].odom_shift, results[0].pose)
        localized_count += results[1].map_pose is not None
    truth = dict(zip(sequence.stamps, sequence.truth, strict=True))
    stamps, optimized = slam.get_optimized_trajectory()
    expected = np.array([truth[stamp] for stamp in stamps])
    loop_errors = [
        compute_pose_error(
            loop.first_from_second,
            np.linalg.solve(truth[loop.first_stamp], truth[loop.second_stamp]),
        )
        for loop in slam.loops
    ]
    return MappingRun(
        compute_ate(np.array([poses[stamp] for stamp in stamps]), expected),
        compute_ate(optimized, expected),
        loop_errors,
        results[1].values["keyframes"],
        localized_count / len(truth),
        *(1e3 * seconds / len(truth)),
    )


def save_sequence_map(sequence, indices, path):
    """Map the frames at `indices`, and return those that had a pose in the map frame."""
    slam = make_for_sequence(sequence)
    results = {
        index: slam.track(sequence.stamps[index], **sequence.frames[index]) for index in indices
    }
    slam.save_map(path)
    return [index for index, result in results.items() if result.map_pose is not None]


def start_in_map(sequence, indices, path):
    """The first of `indices` that gets a map pose, and that pose; or None."""
    slam = make_for_sequence(sequence, map_file=path)
    for index in indices:
        result = slam.track(sequence.stamps[index], **sequence.frames[index])
        if result.map_pose is not None:
            return index, result.map_pose
    return None


def run_cold_starts(
    sequence, map_indices, start_indices, path, frame_count=COLD_START_FRAMES, stride=1
):
    """Map `map_indices`; then start at every `stride`-th of `start_indices`."""
    map_indices = save_sequence_map(sequence, map_indices, path)
    starts = []
    for first in range(0, len(start_indices) - frame_count + 1, stride):
        indices, error = start_indices[first : first + frame_count], None
        if localization := start_in_map(sequence, indices, path):
            index, pose = localization
            expected = np.linalg.solve(sequence.truth[map_indices[0]], sequence.truth[index])
            error = compute_pose_error(pose, expected)
        starts.append(
            ColdStart(compute_overlap(sequence, indices[0], map_indices) >= MIN_OVERLAP, error)
        )
    return starts


def compute_overlap(sequence, index, map_indices):
    """The largest fraction of frame `index`'s points that one of `map_indices` also views."""
    frame = sequence.frames[index]
    odometer = make_for_sequence(sequence, VisualOdometer)
    odometer.track(0.0, **frame)
    tracks, pinhole = odometer.tracked.tracks, odometer.rig.make_pinhole(frame["image"].shape[::-1])
    depths = tracks.depth
    if depths is None:
        depths = pinhole.fx * pinhole.baseline / (tracks.pixels[:, 0] - tracks.u_right)
    center, focal = (pinhole.cx, pinhole.cy), (pinhole.fx, pinhole.fy)
    rays = np.column_stack([(tracks.pixels - center) / focal, np.ones(len(depths))])
    points = (rays * depths[:, None])[depths > 0]
    poses = np.linalg.inv(sequence.truth[list(map_indices)]) @ sequence.truth[index]
    in_map_frames = points @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
    pixels = in_map_frames[..., :2] / np.maximum(in_map_frames[..., 2:], 1e-9) * focal + center
    is_inside = ((pixels >= 0) & (pixels < frame["image"].shape[::-1])).all(axis=2)
    map_rays = in_map_frames @ poses[:, :3, :3]  # along the axes of frame `index`
    ranges, map_ranges = np.linalg.norm(points, axis=1), np.linalg.norm(map_rays, axis=2)
    is_similar = ((map_rays * points).sum(axis=2) > MIN_VIEW_COSINE * ranges * map_ranges) & (
        np.abs(np.log(map_ranges / ranges)) < np.log(MAX_RANGE_RATIO)
    )
    return float((is_inside & is_similar).mean(axis=1).max())
