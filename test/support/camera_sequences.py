"""Camera sequences, real or simulated, held in memory, and variations on them."""

import dataclasses
import json
from pathlib import Path

import cv2
import numpy as np

from ransac_perception.geometry.camera import Camera, bin_intrinsics
from ransac_perception.geometry.se3 import se3_exp
from ransac_perception.odometry.visual_odometer import MODES
from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.motion_sensors import ImuSamples
from ransac_perception.simulation.street import Route, make_street
from support.data import DATA_DIRECTORY


@dataclasses.dataclass(frozen=True)
class CameraSequence:
    """Frames with their truth. `rig` and each frame are keywords of `VisualOdometer`'s calls."""

    name: str
    mode: str
    camera: Camera
    rig: dict  # baseline, or right and right_from_left
    stamps: np.ndarray
    frames: list[dict]  # image, and right, depth (metres) or points (optical frame)
    truth: np.ndarray  # (N, 4, 4): world from the left optical frame
    imu: ImuSamples | None = None
    camera_from_imu: np.ndarray | None = None
    wheel_poses: np.ndarray | None = None  # (N, 4, 4): odom_from_base
    base_from_camera: np.ndarray | None = None

    def reorder_frames(self, order) -> "CameraSequence":
        """The frames in another order, each step taking as long as it did when recorded."""
        order = np.asarray(order)
        steps = np.abs(np.diff(self.stamps[order], prepend=self.stamps[order[0]]))
        frames = [self.frames[i] for i in order]
        return dataclasses.replace(
            self, stamps=np.cumsum(steps), frames=frames, truth=self.truth[order]
        )

    def take_every_second_frame(self) -> "CameraSequence":
        return self.reorder_frames(range(0, len(self.frames), 2))

    def make_round_trips(self, times: int) -> "CameraSequence":
        last = len(self.frames) - 1
        return self.reorder_frames([*range(last), *range(last, 0, -1)] * times + [0])

    def convert_to_mono(self) -> "CameraSequence":
        frames = [{"image": frame["image"]} for frame in self.frames]
        return dataclasses.replace(self, mode="mono", rig={}, frames=frames)

    def halve_resolution(self) -> "CameraSequence":
        """At half the width and height."""

        def halve_stream(key, value):
            if key == "points":
                return value
            even = value[: len(value) // 2 * 2, : value.shape[1] // 2 * 2]
            method = cv2.INTER_NEAREST if key == "depth" else cv2.INTER_AREA
            return cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=method)

        def halve_camera(camera):
            return Camera(bin_intrinsics(camera.K, 2), camera.distortion, camera.model)

        frames = [{key: halve_stream(key, value) for key, value in f.items()} for f in self.frames]
        rig = {
            key: halve_camera(value) if key == "right" else value for key, value in self.rig.items()
        }
        return dataclasses.replace(self, camera=halve_camera(self.camera), rig=rig, frames=frames)


def load_sequence(name: str, data: Path = DATA_DIRECTORY) -> CameraSequence:
    """Read `data`/camera/`name`."""
    mode = next(word for word in name.split("_") if word in MODES)
    return load_directory(data / "camera" / name, mode)


def load_directory(directory: Path, mode: str) -> CameraSequence:
    """Read a sequence. If it has no images, its frames are empty."""
    info = json.loads((directory / "info.json").read_text())

    def read_grey(path):
        return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)

    def read_depth(path):
        units = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        return np.where(units == 65535, 0, units / info["depth_units_per_metre"]).astype(np.float32)

    def read_points(path):
        scan = np.load(path) if path.suffix == ".npy" else np.fromfile(path, "f4").reshape(-1, 4)
        pose = np.array(info["camera_from_lidar"])
        return (scan[:, :3] @ pose[:3, :3].T + pose[:3, 3]).astype(np.float32)

    readers = {"image": ("left", read_grey), "right": ("right", read_grey)}
    readers |= {"depth": ("depth", read_depth), "points": ("lidar", read_points)}
    streams = {
        key: [read(path) for path in sorted((directory / part).iterdir())]
        for key, (part, read) in readers.items()
        if (directory / part).is_dir()
    }
    frames = [dict(zip(streams, each, strict=True)) for each in zip(*streams.values(), strict=True)]
    stamps = np.loadtxt(directory / "times.txt")
    frames, model = frames or [{} for _ in stamps], info.get("model", "plumb_bob")
    rig = {"baseline": info["baseline"]} if "baseline" in info else {}
    if "right_K" in info:
        right = Camera(info["right_K"], info["right_D"], model)
        rig = {"right": right, "right_from_left": np.array(info["right_from_left"])}
    truth = np.tile(np.eye(4), (len(frames), 1, 1))
    truth[:, :3] = np.loadtxt(directory / "poses.txt").reshape(-1, 3, 4)
    camera, sensors = Camera(info["K"], info["D"], model), {}
    if (directory / "imu.txt").exists():
        rows = np.loadtxt(directory / "imu.txt")
        sensors["imu"] = ImuSamples(rows[:, 0], rows[:, 1:4], rows[:, 4:])
        sensors["camera_from_imu"] = np.array(info["camera_from_imu"])
    if (directory / "wheel.txt").exists():
        rows = np.loadtxt(directory / "wheel.txt")
        sensors["wheel_poses"] = _integrate_wheels(rows, info["track_width"], stamps)
        sensors["base_from_camera"] = np.array(info["base_from_camera"])
    return CameraSequence(directory.name, mode, camera, rig, stamps, frames, truth, **sensors)


def _integrate_wheels(rows, track_width, stamps):
    """A differential drive's poses at `stamps`, from rows of time, left and right distance."""
    left, right = (np.diff(np.interp(stamps, rows[:, 0], rows[:, side])) for side in (1, 2))
    poses = [np.eye(4)]
    for distance, yaw in zip((left + right) / 2, (right - left) / track_width, strict=True):
        poses.append(poses[-1] @ se3_exp(np.array([distance, 0, 0, 0, 0, yaw])))
    return np.array(poses)


def simulate_sequence(
    count: int, left_camera: SimulatedCamera | None = None, mode: str = "stereo"
) -> CameraSequence:
    """A drive into a bend at 6 m/s and 10 Hz, in `mode` stereo or rgbd."""
    left_camera, route, baseline = (
        left_camera or SimulatedCamera(),
        Route((6, 0), (24, 65), (40, 0)),
        0.4,
    )
    world, stamps, right_camera = (
        make_street(route),
        np.arange(count) / 10,
        left_camera.make_right_camera(baseline),
    )
    poses, frames = np.array([route.get_pose(world, 6 * stamp) for stamp in stamps]), []
    for stamp, pose in zip(stamps, poses, strict=True):
        image, depth = left_camera.render_frame(world, pose, stamp)
        if mode == "stereo":
            frames.append(
                {"image": image, "right": right_camera.render_frame(world, pose, stamp).image}
            )
        else:
            frames.append({"image": image, "depth": depth})
    camera = Camera(
        left_camera.K, left_camera.distortion, "equidistant" if left_camera.fisheye else "plumb_bob"
    )
    rig = {"baseline": baseline} if mode == "stereo" else {}
    return CameraSequence(
        "simulated", mode, camera, rig, stamps, frames, poses @ left_camera.base_from_camera
    )
