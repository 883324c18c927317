"""Run `VisualOdometer` on simulated tracks, IMU samples and wheel poses, at any frame rate."""

import math
import time

import numpy as np

import ransac_perception as rp
from ransac_perception.simulation.world import make_pose_deg
from support.track_runs import OdometryRun

START_STAMP_S = 100.0
NO_TRACKS = rp.Tracks(np.empty(0, int), np.empty((0, 2)))


def make_line(speed):
    """A trajectory along x at a constant `speed`."""
    return lambda seconds: make_pose_deg(x=speed * seconds)


def make_slalom(speed=1.0, amplitude=0.8, frequency=0.9, surge=0.4):
    """A planar trajectory that faces along its path, and whose speed varies by `surge`."""

    def compute_pose(seconds):
        phase = seconds + surge * math.sin(1.7 * seconds) / 1.7
        slope = amplitude * frequency * math.sin(frequency * phase) / speed
        y = amplitude * (1.0 - math.cos(frequency * phase))
        return make_pose_deg(speed * phase, y, yaw=math.degrees(math.atan(slope)))

    return compute_pose


def run_fusion(
    trajectory,
    simulator,
    rate=20.0,
    duration=6.0,
    imu=None,
    wheels=None,
    edit_tracks=lambda seconds, tracks: tracks,
    edit_imu=lambda samples: samples,
    imu_latency=0.0,
    times=None,
    stamp_errors=0.0,
    **parameters,
):
    """`imu` and `wheels` are simulators. IMU samples arrive `imu_latency` after their stamps."""
    times = np.arange(round(duration * rate) + 1) / rate if times is None else times
    truth, stamps = np.array([trajectory(seconds) for seconds in times]), times + stamp_errors
    fx, fy, cx, cy, width, height, baseline = simulator.pinhole
    options = {
        "baseline": baseline if simulator.sensor == "stereo" else None,
        "base_from_camera": simulator.base_from_camera,
        "base_from_imu": imu and imu.base_from_imu,
    }
    camera = rp.Camera([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], size=(width, height))
    odometer = rp.VisualOdometer(camera, "features", **options | parameters)
    samples = imu and edit_imu(imu.simulate_samples(trajectory, -0.3, times[-1] + 0.2))
    priors = wheels.simulate_poses(truth, times) if wheels else [None] * len(times)
    results, milliseconds, first = [], [], 0
    for seconds, stamp, pose, prior in zip(times, stamps, truth, priors, strict=True):
        features = edit_tracks(seconds, simulator.observe_tracks(pose, seconds))
        start = time.process_time()
        if imu:
            last = samples.stamps.searchsorted(seconds - imu_latency + 1e-9)
            arrived, first = samples.select_rows(slice(first, last)), last
            odometer.add_imu(START_STAMP_S + arrived.stamps, *arrived[1:])
        results.append(odometer.track_features(START_STAMP_S + stamp, features, prior=prior))
        milliseconds.append(1e3 * (time.process_time() - start))
    return OdometryRun(results, truth, milliseconds, times)
