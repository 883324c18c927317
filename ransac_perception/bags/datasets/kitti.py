"""A sequence of the KITTI odometry benchmark or of SemanticKITTI, such as `sequences/00`."""

import functools
from pathlib import Path

import numpy as np

from ransac_perception.bags.datasets.dataset import (
    BASE_FROM_OPTICAL,
    Dataset,
    list_files,
    make_camera_streams,
    make_tf_stream,
    parse_seconds,
    read_table,
)
from ransac_perception.bags.datasets.scans import make_scan_stream
from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import make_pose_from_arrays
from ransac_perception.messages import builders

_CAMERA_NAMESPACES = ("/camera/left", "/camera/right", "/color_camera/left", "/color_camera/right")
_NOMINAL_CAMERA_HEIGHT_M = 1.65  # of KITTI's own car
_LANE_HALF_SIZE_M = (8.0, 1.5)  # the road before and behind the car
_ROAD_QUANTILE = 0.25  # of the heights in the lane, which other vehicles raise
_IMAGE_SUFFIXES = (".png", ".jpg")


def load_sequence(directory: Path) -> Dataset | None:
    """The sequence, with `base_link` at or below camera 0; None for another layout."""
    images = [list_files(directory / f"image_{index}", _IMAGE_SUFFIXES) for index in range(4)]
    scans = list_files(directory / "velodyne", [".bin"])
    if not any(images) and not scans:
        return None
    for name in ("calib.txt", "times.txt") if any(images) else ():
        if not (directory / name).is_file():
            raise InputError(f"{directory} has no {name}, which is in KITTI's calibration archive")
    if not (directory / "times.txt").is_file() or not any(images):
        return _load_scans_only(directory, scans)
    stamps = _read_stamps(directory)
    calibration = {row[0].rstrip(":"): row[1:] for row in read_table(directory / "calib.txt")}
    dataset = Dataset([], _find_poses(directory), "camera_0", stamps)
    base_from_frames = {"camera_0": BASE_FROM_OPTICAL}
    for index, paths in enumerate(images):
        if not paths:
            continue
        frame, (intrinsics, position) = f"camera_{index}", _split_projection(calibration, index)
        base_from_frames[frame] = BASE_FROM_OPTICAL @ make_pose_from_arrays(np.eye(3), position)
        baseline = position[0] - _split_projection(calibration, index - index % 2)[1][0]
        dataset.streams += make_camera_streams(
            f"{_CAMERA_NAMESPACES[index]}/image_rect",
            frame,
            _assign_stamps(paths, stamps),
            functools.partial(builders.make_camera_info, intrinsics=intrinsics, baseline=baseline),
        )
    if scans and "Tr" in calibration:
        camera_from_lidar = np.vstack([_parse_matrix(calibration["Tr"]), [0, 0, 0, 1]])
        base_from_frames["velodyne"] = BASE_FROM_OPTICAL @ camera_from_lidar
        # Ground removal expects the floor at z = 0, and no file gives the camera's height.
        height = _estimate_camera_height(scans[0], base_from_frames["velodyne"])
        offset = make_pose_from_arrays(np.eye(3), np.array([0.0, 0.0, height]))
        base_from_frames = {frame: offset @ pose for frame, pose in base_from_frames.items()}
    elif scans:
        dataset.notes.append("calib.txt has no Tr: use the one in KITTI's calibration archive")
    if scans:
        dataset.streams.append(make_scan_stream("velodyne", _assign_stamps(scans, stamps)))
    first_stamp = min(stream.stamps[0] for stream in dataset.streams)
    dataset.streams.insert(0, make_tf_stream(first_stamp, base_from_frames))
    return dataset


def _estimate_camera_height(scan: Path, body_from_lidar: np.ndarray) -> float:
    values = np.fromfile(scan, "<f4")
    points = values[: len(values) // 4 * 4].reshape(-1, 4)[:, :3]
    points = points @ body_from_lidar[:3, :3].T + body_from_lidar[:3, 3]
    is_in_lane = (np.abs(points[:, :2]) < _LANE_HALF_SIZE_M).all(axis=1)
    heights = points[is_in_lane & (points[:, 2] < -_NOMINAL_CAMERA_HEIGHT_M / 2), 2]
    if not len(heights):
        return _NOMINAL_CAMERA_HEIGHT_M
    return -float(np.quantile(heights, _ROAD_QUANTILE))


def _load_scans_only(directory: Path, scans: list[Path]) -> Dataset:
    if (directory / "times.txt").is_file():
        stamps = _read_stamps(directory)
    else:  # the laser archive alone; the scanner spins at 10 Hz
        stamps = [index * builders.NANOSECONDS_PER_SECOND // 10 for index in range(len(scans))]
    return Dataset([make_scan_stream("velodyne", _assign_stamps(scans, stamps))])


def _read_stamps(directory: Path) -> list[int]:
    return [parse_seconds(row[0]) for row in read_table(directory / "times.txt")]


def _parse_matrix(fields: list[str]) -> np.ndarray:
    return np.array(fields, np.float64).reshape(3, 4)


def _split_projection(
    calibration: dict[str, list[str]], index: int
) -> tuple[np.ndarray, np.ndarray]:
    """A camera's intrinsic matrix, and its position in the frame of camera 0."""
    projection = _parse_matrix(calibration[f"P{index}"])
    return projection[:, :3], -np.linalg.solve(projection[:, :3], projection[:, 3])


def _assign_stamps(paths: list[Path], stamps: list[int]) -> dict[int, Path]:
    """A file's name is its row in `times.txt`, unless that was cut to the same excerpt."""
    rows = list(range(len(paths))) if len(paths) == len(stamps) else [int(p.stem) for p in paths]
    if rows[-1] >= len(stamps):
        raise InputError(f"times.txt has {len(stamps)} rows, and none for {paths[-1]}")
    return {stamps[row]: path for row, path in zip(rows, paths, strict=True)}


def _find_poses(directory: Path) -> Path | None:
    # Not resolved first: the sequences are often symbolic links, and the poses are not.
    candidates = [directory / "poses.txt", directory / f"{directory.absolute().name}.txt"]
    for path in directory.absolute(), directory.resolve():
        candidates += [parent / "poses" / f"{path.name}.txt" for parent in path.parents[:2]]
    return next((path for path in candidates if path.is_file()), None)
