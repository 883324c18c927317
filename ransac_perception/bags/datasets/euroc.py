"""A sequence in the ASL format of the EuRoC MAV dataset: `mav0`, or the directory that holds it."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ransac_perception.bags.datasets.dataset import (
    BASE_FROM_OPTICAL,
    Dataset,
    MessageStream,
    make_camera_streams,
    make_tf_stream,
    read_table,
)
from ransac_perception.errors import InputError
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import Message
from ransac_perception.messages.imu import make_imu

_DISTORTION_MODELS = {"radial-tangential": "plumb_bob", "radtan": "plumb_bob"}
_GROUND_TRUTH_SENSORS = ("state_groundtruth_estimate0", "mocap0")


def load_sequence(directory: Path) -> Dataset | None:
    """The sequence; `base_link` is at the body's origin and looks along cam0's optical axis.

    None if `directory` has another layout.
    """
    root = directory / "mav0" if (directory / "mav0").is_dir() else directory
    cameras = sorted(path.parent for path in root.glob("cam[0-9]/data.csv"))
    if not cameras:
        return None
    streams = [stream for camera in cameras for stream in _make_camera_streams(camera)]
    body_from_frames = {camera.name: _read_extrinsics(camera) for camera in cameras}
    if (root / "imu0/data.csv").is_file() and (imu := _make_imu_stream(root / "imu0")).stamps:
        streams.append(imu)
        body_from_frames["imu0"] = _read_extrinsics(root / "imu0")
    base_from_body = BASE_FROM_OPTICAL.copy()
    base_from_body[:3, :3] = base_from_body[:3, :3] @ body_from_frames[cameras[0].name][:3, :3].T
    base_from_frames = {name: base_from_body @ pose for name, pose in body_from_frames.items()}
    first_stamp = min(stream.stamps[0] for stream in streams)
    paths = (root / sensor / "data.csv" for sensor in _GROUND_TRUTH_SENSORS)
    ground_truth = next((path for path in paths if path.is_file()), None)
    return Dataset([make_tf_stream(first_stamp, base_from_frames), *streams], ground_truth)


def _read_calibration(sensor: Path) -> dict[str, Any]:
    path = sensor / "sensor.yaml"
    if not path.is_file():
        raise InputError(f"the calibration file {path} is missing")
    # Copies made for OpenCV start with a directive that is not YAML.
    return dict(yaml.safe_load(path.read_bytes().removeprefix(b"%YAML:1.0")))


def _read_extrinsics(sensor: Path) -> np.ndarray:
    return np.array(_read_calibration(sensor)["T_BS"]["data"], np.float64).reshape(4, 4)


def _make_camera_streams(camera: Path) -> list[MessageStream]:
    calibration = _read_calibration(camera)
    fx, fy, cx, cy = calibration["intrinsics"]
    model = calibration["distortion_model"]
    make_info = functools.partial(
        builders.make_camera_info,
        intrinsics=np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        distortion=calibration["distortion_coefficients"],
        model=_DISTORTION_MODELS.get(model, model),
    )
    images = {int(row[0]): camera / "data" / row[1] for row in read_table(camera / "data.csv")}
    return make_camera_streams(f"/{camera.name}/image_raw", camera.name, images, make_info)


def _make_imu_stream(sensor: Path) -> MessageStream:
    rows = read_table(sensor / "data.csv")
    stamps, samples = [int(row[0]) for row in rows], np.array([row[1:7] for row in rows], float)

    def load_sample(index: int) -> Message:
        header = builders.make_header(stamps[index], sensor.name)
        return make_imu(header, samples[index, :3].tolist(), samples[index, 3:].tolist())

    return MessageStream(f"/{sensor.name}", serialization.IMU, stamps, load_sample)
