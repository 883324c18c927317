"""Odometry with an IMU and wheels, on the long real sequences and on rendered ones.

Poses are the live ones, with the default config; IMU samples are added up to each frame's stamp.
Drift is KITTI's metric. ATE is after rigid alignment, over the frames that have a metric pose.
Time is the mean CPU time of a frame. `--kitti05 DIR` adds full-size KITTI 05, from a directory
with left/, right/ and the files of external/kitti05. `--full` renders the inertial runs whole and
at full size, which takes some minutes; by default it is their first 40 s at half size.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np

from benchmark.common import print_table
from ransac_perception.geometry import trajectory_metrics
from ransac_perception.odometry.visual_odometer import VisualOdometer, warm_up
from support import camera_sequences, inertial_sequences
from support.data import DATA_DIRECTORY
from support.track_runs import OdometryRun

_HEADER = ["Sequence", "Sensors", "ATE, m", "Scale", "Drift, %", "End error, m"]


def run_with_sensors(sequence, sensors=(), **parameters):
    """An `OdometryRun` of the base. `sensors` may contain "imu" and "wheels"."""
    mounting = np.eye(4) if sequence.base_from_camera is None else sequence.base_from_camera
    odometer = VisualOdometer(
        sequence.camera,
        sequence.mode,
        base_from_camera=mounting,
        base_from_imu=mounting @ sequence.camera_from_imu,
        **sequence.rig | parameters,
    )
    track = odometer.track_features if sequence.mode == "features" else odometer.track
    results, milliseconds, first = [], [], 0
    for index, (stamp, frame) in enumerate(zip(sequence.stamps, sequence.frames, strict=True)):
        start, last = time.process_time(), sequence.imu.stamps.searchsorted(stamp + 0.01)
        if "imu" in sensors:
            odometer.add_imu(*sequence.imu.select_rows(slice(first, last)))
        prior, first = sequence.wheel_poses[index] if "wheels" in sensors else None, last
        results.append(track(stamp, **frame, prior=prior))
        milliseconds.append(1e3 * (time.process_time() - start))
    return OdometryRun(results, sequence.truth @ np.linalg.inv(mounting), milliseconds)


def select_metric_poses(run):
    """The poses that are in metres, and their truth."""
    rows = [i for i, result in enumerate(run.results) if result.pose is not None and result.scaled]
    return np.array([run.results[i].pose for i in rows]), run.truth[rows]


def _measure_sequence(sequence, sensors):
    run = run_with_sensors(sequence, sensors)
    poses, truth = select_metric_poses(run)
    return (
        f"{sequence.name}, {sequence.mode}",
        " and ".join(sensors),
        trajectory_metrics.compute_ate(poses, truth),
        1 / trajectory_metrics.align_trajectory(poses, truth, with_scale=True).scale,
        100 * trajectory_metrics.compute_kitti_drift(poses, truth),
        trajectory_metrics.compute_end_point_error(poses, truth),
        100 * run.coverage,
        100 * float(np.mean([not result.ok for result in run.results])),
        float(np.mean(run.milliseconds)),
    )


def _list_cases(options):
    inertial, wheeled = [(), ("imu",)], [(), ("wheels",), ("wheels", "imu")]
    yield inertial_sequences.render_corridor_loop(), wheeled
    if options.kitti05:
        yield camera_sequences.load_directory(options.kitti05, "stereo"), inertial
    if not DATA_DIRECTORY.is_dir():
        return
    yield camera_sequences.load_sequence("kitti05_loop_stereo_imu"), inertial
    yield inertial_sequences.load_tracks(DATA_DIRECTORY / "tracks/kitti07_tracks_imu"), inertial
    yield camera_sequences.load_sequence("corridor21_rgbd_wheel_imu"), wheeled
    for directory in sorted((DATA_DIRECTORY / "inertial").iterdir()):
        sequence = inertial_sequences.render_inertial_run(
            directory, *(() if options.full else (800, 2))
        )
        yield sequence, inertial
        yield sequence.convert_to_mono(), [("imu",)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kitti05", type=Path)
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    warm_up()
    rows = (
        _measure_sequence(sequence, sensors)
        for sequence, sensor_sets in _list_cases(options)
        for sensors in sensor_sets
    )
    header = [*_HEADER, "Twist coverage, %", "Frames with a warning, %", "ms a frame"]
    print_table("Odometry with an IMU and wheels", header, rows)


if __name__ == "__main__":
    main()
