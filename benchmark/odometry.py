"""Visual odometry on the real sequences, beside the OpenCV baseline.

Poses are the live ones, with the default config. ATE is the RMS after rigid alignment, with scale
for mono and for kitti01 (where every peer comes out long). Time is the mean CPU time of
`VisualOdometer.track`, keyframes included, on images already in memory; the two odometers take
turns, and the median of three runs counts. ORB-SLAM3's figures were measured apart: live poses,
loop closing off. A frame is clean if it has a pose and no warning; start-up is left out.
Without the real data, only the simulated drive is run.
"""

import functools

import cv2
import numpy as np

from benchmark.common import print_table, time_interleaved
from benchmark.opencv_odometry import OpenCvOdometer
from ransac_perception.geometry import trajectory_metrics
from ransac_perception.messages.builders import make_header
from ransac_perception.messages.features import make_features_message, read_features
from ransac_perception.odometry.visual_odometer import VisualOdometer, warm_up
from support import camera_sequences
from support.data import DATA_DIRECTORY

ORB_SLAM3_ATE = {
    "kitti06_stereo": 0.043,
    "kitti01_stereo": 0.042,
    "tum_rpy_rgbd": 0.049,
    "kitchen_rgbd": 0.030,
}
OTHERS = "kitti00_mono", "kitti02_lidar", "euroc_still_stereo"
load = functools.cache(camera_sequences.load_sequence)


def _make_odometer(sequence, mode, **parameters):
    options = {"base_from_camera": np.eye(4)} | sequence.rig | parameters
    return VisualOdometer(sequence.camera, mode, **options)


def run_sequence(sequence, **parameters):
    """Our results for every frame, by default as poses of the optical frame."""
    odometer = _make_odometer(sequence, sequence.mode, **parameters)
    pairs = zip(sequence.stamps, sequence.frames, strict=True)
    return [odometer.track(stamp, **frame) for stamp, frame in pairs]


def run_as_features(sequence):
    """The same as `feature_tracker` into features mode, through the features message."""
    tracker, odometer = _make_odometer(sequence, None), _make_odometer(sequence, "features")
    results = []
    for stamp, frame in zip(sequence.stamps, sequence.frames, strict=True):
        tracker.track(stamp, **frame)
        message = make_features_message(make_header(0), tracker.rig.to_raw(tracker.tracked.tracks))
        results.append(odometer.track_features(stamp, read_features(message)))
    return results


def run_baseline(sequence):
    odometer = OpenCvOdometer(sequence.camera, **sequence.rig)
    return np.array([odometer.track(**frame) for frame in sequence.frames])


def select_posed_frames(results, sequence):
    """The available poses, and their truth."""
    known = [i for i, result in enumerate(results) if result.pose is not None]
    return np.array([results[i].pose for i in known]), sequence.truth[known]


def compute_sequence_ate(poses, truth, sequence):
    with_scale = sequence.mode == "mono" or sequence.name == "kitti01_stereo"
    return trajectory_metrics.compute_ate(poses, truth, with_scale=with_scale)


def compute_result_ate(results, sequence):
    return compute_sequence_ate(*select_posed_frames(results, sequence), sequence)


def compute_rotation_error(poses, truth):
    """RMS degrees over ten frames."""
    return float(
        np.sqrt(np.mean(trajectory_metrics.compute_relative_errors(poses, truth, 10)[1] ** 2))
    )


def compute_clean_fraction(results):
    first = next(i for i, result in enumerate(results) if result.state != "starting")
    return float(np.mean([result.ok for result in results[first:]]))


def _compare_with_baseline(sequence):
    calls = {"ours": lambda: run_sequence(sequence), "theirs": lambda: run_baseline(sequence)}
    ours, theirs = (ms / len(sequence.frames) for ms in time_interleaved(calls, 3).values())
    results, baseline = run_sequence(sequence), run_baseline(sequence)
    errors = (
        compute_result_ate(results, sequence),
        compute_sequence_ate(baseline, sequence.truth, sequence),
    )
    orb_slam3 = ORB_SLAM3_ATE.get(sequence.name, "")
    return (
        sequence.name,
        *errors,
        orb_slam3,
        ours,
        theirs,
        theirs / ours,
        compute_clean_fraction(results),
    )


def _measure_other_metrics():
    tum, mono, lidar, still = map(load, ("tum_rpy_rgbd", *OTHERS))
    theirs = f"baseline {compute_rotation_error(run_baseline(tum), tum.truth):.2f}, ORB-SLAM3 1.81"
    yield (
        tum.name,
        "rotation over 10 frames, deg",
        compute_rotation_error(*select_posed_frames(run_sequence(tum), tum)),
        theirs,
    )
    fraction = compute_result_ate(
        run_sequence(mono), mono
    ) / trajectory_metrics.compute_path_length(mono.truth)
    yield mono.name, "ATE, % of the path", 100 * fraction, ""
    poses, truth = select_posed_frames(run_sequence(lidar), lidar)
    fraction = trajectory_metrics.compute_end_point_error(
        poses, truth
    ) / trajectory_metrics.compute_path_length(truth)
    yield lidar.name, "end point, % of the path", 100 * fraction, ""
    poses, _ = select_posed_frames(run_sequence(still), still)
    yield (
        still.name,
        "farthest from the start, mm",
        1e3 * np.linalg.norm(poses[:, :3, 3], axis=1).max(),
        "",
    )


def _measure_variations(sequence):
    variants = (
        sequence.take_every_second_frame(),
        sequence.halve_resolution(),
        sequence.convert_to_mono(),
    )
    errors = [compute_result_ate(run_sequence(variant), variant) for variant in variants]
    return sequence.name, compute_result_ate(run_as_features(sequence), sequence), *errors


def main():
    cv2.setNumThreads(1)
    warm_up()
    real = [load(name) for name in ORB_SLAM3_ATE] if DATA_DIRECTORY.is_dir() else []
    header = ["Sequence", "ATE, m", "Baseline's", "ORB-SLAM3's", "ms a frame", "Baseline's"]
    rows = map(_compare_with_baseline, [*real, camera_sequences.simulate_sequence(30)])
    print_table("Visual odometry", [*header, "Speed-up", "Clean frames"], rows)
    if real:
        print_table(
            "Other figures", ["Sequence", "Figure", "Ours", "Peers"], _measure_other_metrics()
        )
        header = ["Sequence", "Tracker into features mode", "Every second frame"]
        print_table(
            "ATE of variations, m",
            [*header, "Half size", "As mono"],
            map(_measure_variations, real),
        )


if __name__ == "__main__":
    main()
