"""A sequence of the TUM RGB-D benchmark."""

import functools
import re
from pathlib import Path

import cv2
import numpy as np
import yaml

from ransac_perception.bags.datasets.dataset import (
    BASE_FROM_OPTICAL,
    Dataset,
    MessageStream,
    make_camera_streams,
    make_tf_stream,
    parse_seconds,
    read_table,
)
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import Message

_FRAME = "camera_optical"
_DEPTH_UNITS_PER_METRE = 5000
# fx, fy, cx, cy and the plumb-bob coefficients that the benchmark publishes for each camera.
_CALIBRATIONS = {
    "1": (517.3, 516.5, 318.6, 255.3, 0.2624, -0.9531, -0.0054, 0.0026, 1.1633),
    "2": (520.9, 521.0, 325.1, 249.7, 0.2312, -0.7849, -0.0033, -0.0001, 0.9172),
    "3": (535.4, 539.2, 320.1, 247.6),
}
_DEFAULT_CALIBRATION = (525.0, 525.0, 319.5, 239.5)  # of the Kinect driver
_CALIBRATED_WIDTH_PX = 640


def load_sequence(directory: Path) -> Dataset | None:
    """The sequence, with `base_link` at the camera. None if `directory` has another layout."""
    if not (directory / "rgb.txt").is_file():
        return None
    images, ground_truth = _read_file_list(directory / "rgb.txt"), directory / "groundtruth.txt"
    dataset = Dataset([], ground_truth if ground_truth.is_file() else None)
    make_info = functools.partial(_make_info, directory, dataset.faults)
    dataset.streams = [
        make_tf_stream(min(images), {_FRAME: BASE_FROM_OPTICAL}),
        *make_camera_streams("/camera/rgb/image_color", _FRAME, images, make_info),
    ]
    if (directory / "depth.txt").is_file():
        depths = list(_read_file_list(directory / "depth.txt").items())
        stamps = [stamp for stamp, _ in depths]
        dataset.streams.append(
            MessageStream(
                "/camera/depth/image",
                serialization.IMAGE,
                stamps,
                lambda i: _load_depth(*depths[i]),
            )
        )
    return dataset


def _read_file_list(path: Path) -> dict[int, Path]:
    return {parse_seconds(row[0]): path.parent / row[1] for row in read_table(path)}


def _make_info(
    directory: Path, faults: list[str], header: Message, size: tuple[int, int]
) -> Message:
    """The sequences hold no calibration: the camera's number is in their name and in rgb.txt."""
    if (path := directory / "camera_info.yaml").is_file():
        fields = yaml.safe_load(path.read_bytes())
        intrinsics = np.reshape(fields["camera_matrix"]["data"], (3, 3))
        distortion, model = fields["distortion_coefficients"]["data"], fields["distortion_model"]
        return builders.make_camera_info(header, size, intrinsics, distortion, 0.0, model)
    text = (directory / "rgb.txt").read_text(encoding="utf-8-sig") + directory.resolve().name
    match = re.search(r"(?:freiburg|\bfr)([123])", text)
    if not match or size[0] != _CALIBRATED_WIDTH_PX:
        faults.append(
            "the camera is not the 640-pixel freiburg1, 2 or 3, so its calibration is a guess: "
            f"save its ROS calibration file as {path}"
        )
    fx, fy, cx, cy, *distortion = _CALIBRATIONS[match[1]] if match else _DEFAULT_CALIBRATION
    intrinsics = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    intrinsics[:2] *= size[0] / _CALIBRATED_WIDTH_PX
    return builders.make_camera_info(header, size, intrinsics, distortion)


def _load_depth(stamp: int, path: Path) -> Message:
    """Depth in metres, so that the `depth_scale` of a parameter file cannot change it."""
    samples = cv2.imread(str(path), cv2.IMREAD_UNCHANGED) if path.is_file() else None
    if samples is None or samples.dtype != np.uint16 or samples.ndim != 2:
        raise ValueError(f"{path} is missing, or is not a 16-bit depth image")
    metres = np.divide(samples, _DEPTH_UNITS_PER_METRE, dtype=np.float32)
    return builders.make_image(builders.make_header(stamp, _FRAME), metres, "32FC1")
