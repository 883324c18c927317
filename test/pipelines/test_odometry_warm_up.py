"""After `warm_up`, no frame of any mode loads or compiles a kernel."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from ransac_perception.messages.features import make_features_message, read_features
from ransac_perception.messages.imu import make_imu
from support.odometry_messages import (
    DRIVE,
    make_frames,
    make_pipeline,
    make_wheel_message,
    remove_ports,
    run_pipeline,
)

# A new process, since this one has loaded kernels in other tests.
SCRIPT = """
import gc, pickle, sys
from numba.core.dispatcher import Dispatcher
from support.odometry_messages import make_pipeline, run_pipeline

def list_kernels():
    dispatchers = (item for item in gc.get_objects() if issubclass(type(item), Dispatcher))
    return {(item.py_func.__qualname__, str(key)) for item in dispatchers for key in item.overloads}

name, settings, frames, tf = pickle.load(sys.stdin.buffer)
pipeline = make_pipeline(name, **settings)
pipeline.warm_up()
loaded = list_kernels()
results = run_pipeline(frames, pipeline, tf)
assert results[-1].values["internal_errors"] == results[-1].values["bad_messages"] == 0
assert list_kernels() == loaded, list_kernels() - loaded
print(*{kernel for kernel, _ in loaded})
"""


@pytest.mark.parametrize(
    ("mode", "unused_kernel"),
    [
        ("stereo", "_interpolate_depth"),
        ("rgbd", "_match_along_rows"),
        ("lidar", "_sample_depth_image"),
        ("mono", "_match_along_rows"),
        ("features", "_track_features"),
        ("feature_tracker", "_interpolate_depth"),
    ],
)
def test_frames_need_no_further_kernel(mode, unused_kernel):
    frames = make_frames()
    if mode == "features":
        tracked = run_pipeline(remove_ports(frames, "depth"), make_pipeline("feature_tracker"))
        for frame, health in zip(frames, tracked, strict=True):
            frame["features"] = make_features_message(
                frame["image"].header, read_features(health.messages["features"])
            )
    for index, frame in enumerate(frames):
        frame["prior/odom"] = make_wheel_message(index)
        frame["imu"] = make_imu(frame["image"].header, (0, 0, 0), (0, 0, 9.8))
        frame["camera_info"].d = np.array([1e-3, 0, 0, 0, 0])
    frames[8]["image"].data = frames[8]["image"].data // 255
    node = (mode, {}) if mode == "feature_tracker" else ("visual_odometry", {"mode": mode})
    child = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        input=pickle.dumps((*node, frames, DRIVE.make_static_transforms().message)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    assert child.returncode == 0, child.stderr.decode()
    kernels = child.stdout.decode().split()
    assert "_map_pixels" in kernels and unused_kernel not in kernels
