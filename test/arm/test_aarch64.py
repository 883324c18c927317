"""Results on an emulated Cortex-A72 agree with native ones. `make test-arm` runs this."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ransac_perception.geometry.se3 import invert_pose
from support import estimator_scenes
from support.live import DRIVE

PREFIX = os.environ.get("AARCH64_PREFIX")
pytestmark = [pytest.mark.skipif(not PREFIX, reason="run make test-arm"), pytest.mark.timeout(0)]
ROOT = Path(__file__).resolve().parents[2]
FRAME_COUNT = 20
ESTIMATORS = [
    f"estimate_{model}"
    for model in (
        *("line", "circle", "plane", "rigid"),
        *("homography", "fundamental", "relative_pose", "absolute_pose"),
    )
]


def make_estimator_inputs(rng):
    """The arguments of each estimator, with a third of the rows as outliers."""

    def corrupt_rows(rows, sigma):
        rows = rows + rng.normal(0, sigma, rows.shape)
        rows[::3] = rng.uniform(rows.min(axis=0), rows.max(axis=0) + 1, rows[::3].shape)
        return rows

    k, project = estimator_scenes.K, estimator_scenes.project_points
    points = rng.uniform((-3, -2, 5), (3, 2, 12), (600, 3))
    rotation, translation = estimator_scenes.make_random_rotation(rng, 0.1), (0.8, 0.1, 0.2)
    moved, on_plane = points @ rotation.T + translation, points * (1, 1, 0) + (0, 0, 7)
    x0, x1 = project(points), corrupt_rows(project(moved), 0.5)
    arguments = [
        (corrupt_rows(points[:, :1] * (1, 2), 0.01),),
        (corrupt_rows(np.column_stack([np.cos(points[:, 0]), np.sin(points[:, 0])]), 0.01),),
        (corrupt_rows(on_plane, 0.01),),
        (points, corrupt_rows(moved, 0.01)),
        (project(on_plane), corrupt_rows(project(on_plane @ rotation.T + translation), 0.5)),
        (x0, x1),
        (x0, x1, k),
        (x1, points, k),
    ]
    return dict(zip(ESTIMATORS, arguments, strict=True))


def run_on_both_architectures(directory, function, *arguments):
    """The native and the emulated result of a function in run_calls.py."""
    input_path, output_path = directory / "input", directory / "output"
    input_path.write_bytes(pickle.dumps(arguments))

    def run_function(python, expected_machine, **environment):
        command = [*python, ROOT / "test/arm/run_calls.py", function, input_path, output_path]
        subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(ROOT)} | environment, check=True
        )
        machine, result = pickle.loads(output_path.read_bytes())
        assert machine == expected_machine
        return result

    sysroot = f"{PREFIX}/aarch64-conda-linux-gnu/sysroot"
    qemu = ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", sysroot, f"{PREFIX}/bin/python"]
    cpu = {"NUMBA_CPU_NAME": "cortex-a72", "NUMBA_CPU_FEATURES": "+neon,+fp-armv8,+crc"}
    return run_function([sys.executable], "x86_64"), run_function(qemu, "aarch64", **cpu)


def test_estimates_agree(tmp_path):
    inputs = make_estimator_inputs(np.random.default_rng(0))
    native, emulated = run_on_both_architectures(tmp_path, "run_estimators", inputs)
    for name in ESTIMATORS:
        (native_ok, native_inliers, native_sigma), (ok, inliers, sigma) = (
            native[name],
            emulated[name],
        )
        assert native_ok and ok, name
        assert np.mean(np.equal(inliers, native_inliers)) >= 0.99, name
        assert sigma == pytest.approx(native_sigma, rel=0.02), name


def test_ground_labels_agree(tmp_path):
    poses = map(DRIVE.get_pose, range(FRAME_COUNT))
    scans = [DRIVE.lidar.simulate_scan(DRIVE.world, pose).points for pose in poses]
    results = run_on_both_architectures(
        tmp_path, "segment_scans", scans, DRIVE.lidar.base_from_lidar
    )
    native, emulated = map(np.concatenate, results)
    assert len(np.unique(native)) > 1
    assert np.mean(native == emulated) >= 0.999


def test_odometry_agrees_and_follows_the_ground_truth(tmp_path):
    left = DRIVE.camera
    cameras = left, left.make_right_camera(DRIVE.baseline)
    poses = [DRIVE.get_pose(index) for index in range(FRAME_COUNT)]
    frames = [
        (index / DRIVE.rate, *(camera.render_frame(DRIVE.world, pose).image for camera in cameras))
        for index, pose in enumerate(poses)
    ]
    options = {
        "camera": left.K,
        "baseline": DRIVE.baseline,
        "base_from_camera": left.base_from_camera,
    }
    native, emulated = map(
        np.array, run_on_both_architectures(tmp_path, "track_frames", frames, options)
    )
    np.testing.assert_allclose(emulated, native, atol=0.01)
    truth = (invert_pose(poses[0]) @ poses[-1])[:3, 3]
    assert np.linalg.norm(emulated[-1, :3, 3] - truth) < 0.01 * np.linalg.norm(truth)
