"""Odometry against exact truth: drift over 1 km, wrong tracks, and the covariance's calibration.

Simulated tracks have 0.3 px of noise in each image, and a twentieth of them end in each frame.
The drive is a winding kilometre at 10 m/s and 10 Hz; every ten seconds a vehicle holds 10 to 30 %
of the features for four. Drift is the end point's error over the path, with no alignment. Scale
drift compares the last 50 m with the first. Memory is the growth of the process over a second
kilometre. Coverage is the fraction of frames whose true twist lies in the reported 95 % region.
On the real sequences the reference's own jitter and misalignment count against it.
Time is the back end's CPU time. `--rendered` drives the kilometre on images, for some minutes.
"""

import sys

import numpy as np
import psutil

from benchmark import odometry
from benchmark.common import print_table
from ransac_perception.geometry.trajectory_metrics import compute_ate
from ransac_perception.odometry.backend.estimator import TrackOdometer
from ransac_perception.odometry.visual_odometer import VisualOdometer, warm_up
from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.street import make_street, make_winding_route
from ransac_perception.simulation.track_simulator import (
    MOUNTING,
    PINHOLE,
    DynamicObject,
    TrackSimulator,
)
from support.camera_sequences import simulate_sequence
from support.data import DATA_DIRECTORY
from support.track_runs import PERIOD_S, OdometryRun, make_trajectory, run_odometer

_DRIVE_HEADER = ["Input", "Drift, %", "Scale drift, %", "Coverage, %", "Clean frames, %"]


def _make_traffic(truth):
    """Vehicles that lead, overtake or come the other way, along the road at that position."""
    rng = np.random.default_rng(0)
    return [
        DynamicObject(
            rng.uniform(0.1, 0.3),
            tuple(rng.choice([-9.0, 7.0, 13.0]) * truth[first + 20, :3, 0]),
            rng.uniform(8.0, 20.0),
            first * PERIOD_S,
            (first + 40) * PERIOD_S,
        )
        for first in range(30, len(truth) - 40, 100)
    ]


def _compute_drive_metrics(odometry_run):
    scaled, clean = (
        odometry_run.results[-1].scaled,
        100 * odometry.compute_clean_fraction(odometry_run.results),
    )
    drift, coverage = (
        (100 * odometry_run.drift, 100 * odometry_run.coverage) if scaled else ("", "")
    )
    return drift, 100 * odometry_run.compute_scale_drift(), coverage, clean


def _measure_kilometre_drives():
    truth = make_trajectory(1001)
    cases = {
        "stereo": ("stereo", {}),
        "depth": ("depth", {}),
        "mono": ("mono", {}),
        "mono, camera_height": ("mono", {"camera_height": MOUNTING[2, 3]}),
        "mono, wheels": ("mono", {"priors": truth}),
    }
    for name, (sensor, options) in cases.items():
        odometry_run = run_odometer(
            truth, TrackSimulator(sensor, dynamic_objects=_make_traffic(truth)), **options
        )
        times = np.mean(odometry_run.milliseconds), np.percentile(odometry_run.milliseconds, 99)
        yield name, *_compute_drive_metrics(odometry_run), *map(float, times)


def _measure_memory_growth():
    truth, sizes = make_trajectory(2001), []
    simulator = TrackSimulator(dynamic_objects=_make_traffic(truth))
    odometer = TrackOdometer(PINHOLE, None, MOUNTING)
    for index, pose in enumerate(truth):
        odometer.track(index * PERIOD_S, simulator.observe_tracks(pose, index * PERIOD_S))
        if index in (1000, 2000):
            sizes.append(psutil.Process().memory_info().rss)
    return (sizes[1] - sizes[0]) / 1e6


def _measure_outlier_runs():
    runs = [
        run_odometer(make_trajectory(71), TrackSimulator(outlier_fraction=0.4, seed=seed))
        for seed in range(10)
    ]
    return max(compute_ate(*odometry_run.posed) for odometry_run in runs), min(
        len(odometry_run.posed[0]) for odometry_run in runs
    )


def _measure_simulated_coverage():
    cases = {
        "stereo": {},
        "stereo, 1 px": {"sigma": 1.0},
        "stereo, 80 tracks": {"count": 80},
        "stereo, 40 % wrong": {"outlier_fraction": 0.4},
        "depth with 1 % noise": {"sensor": "depth"},
    }
    for name, options in cases.items():
        yield name, 100 * run_odometer(make_trajectory(500), TrackSimulator(**options)).coverage
    yield (
        "stereo at 0.5 m/s",
        100 * run_odometer(make_trajectory(500, 0.05), TrackSimulator()).coverage,
    )


def _measure_image_coverage(sequence):
    return sequence.name, 100 * OdometryRun(
        odometry.run_sequence(sequence), sequence.truth
    ).coverage


def run_rendered_drive():
    """The kilometre through a street with traffic, as 640 x 360 images."""
    route, eye, baseline = make_winding_route(1001), SimulatedCamera(), 0.4
    world, other, mounting = (
        make_street(route, traffic=3),
        eye.make_right_camera(baseline),
        eye.base_from_camera,
    )
    odometers = {
        "stereo": VisualOdometer(eye.K, "stereo", baseline=baseline, base_from_camera=mounting),
        "mono": VisualOdometer(eye.K, "mono", base_from_camera=mounting),
        "mono, camera_height": VisualOdometer(
            eye.K, "mono", base_from_camera=mounting, camera_height=mounting[2, 3]
        ),
    }
    truth = np.array([route.get_pose(world, metres) for metres in range(1001)])
    runs = {name: OdometryRun([], np.linalg.inv(truth[0]) @ truth) for name in odometers}
    for index, pose in enumerate(truth):
        left, right = (
            each.render_frame(world, pose, index * PERIOD_S).image for each in (eye, other)
        )
        for name, odometer in odometers.items():
            partner = right if name == "stereo" else None
            runs[name].results.append(odometer.track(index * PERIOD_S, left, right=partner))
    rows = [(name, *_compute_drive_metrics(odometry_run)) for name, odometry_run in runs.items()]
    print_table("1 km with traffic, rendered images", _DRIVE_HEADER, rows)


def main():
    warm_up()
    header = [*_DRIVE_HEADER, "ms a frame", "p99"]
    print_table("1 km with traffic, 350 simulated tracks", header, _measure_kilometre_drives())
    worst, posed = _measure_outlier_runs()
    rows = [
        ("Memory growth over a second km, MB", _measure_memory_growth()),
        ("70 m with 40 % wrong in each frame: worst ATE of ten seeds, m", worst),
        ("The same: fewest of the 71 frames with a pose", posed),
    ]
    print_table("Simulated stereo tracks", ["Figure", "Value"], rows)
    real = map(odometry.load, odometry.ORB_SLAM3_ATE if DATA_DIRECTORY.is_dir() else ())
    rows = [
        *_measure_simulated_coverage(),
        *map(_measure_image_coverage, [simulate_sequence(100), *real]),
    ]
    header = ["Input", "Coverage, %"]
    print_table("Coverage of the twist's 95 % region", header, rows)


if __name__ == "__main__":
    run_rendered_drive() if "--rendered" in sys.argv else main()
