"""Write a `CameraSequence` in the layouts of the KITTI odometry, TUM RGB-D and EuRoC datasets."""

import cv2
import numpy as np
import yaml

from ransac_perception.geometry.se3 import compute_quaternion, make_pose_from_euler

_EUROC_START_NS = 1403636579 * 10**9
EUROC_BODY_FROM_CAMERA = make_pose_from_euler((-0.02, -0.06, 0.01, 0.0, 0.02, np.pi / 2))


def _write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels)


def _format_numbers(values, separator=" "):
    return separator.join(f"{value:.9e}" for value in np.ravel(values))


def write_kitti(root, sequence, scans=(), camera_from_lidar=None):
    """Write sequence 07 under `root`, and return its directory."""
    directory, intrinsics = root / "sequences/07", sequence.camera.K
    for index, frame in enumerate(sequence.frames):
        for camera, key in enumerate(key for key in ("image", "right") if key in frame):
            _write_image(directory / f"image_{camera}/{index:06d}.png", frame[key])
    offsets = [0.0, -intrinsics[0, 0] * (sequence.rig or {}).get("baseline", 0.0)] * 2
    matrices = {f"P{i}": np.column_stack([intrinsics, [x, 0, 0]]) for i, x in enumerate(offsets)}
    for index, points in enumerate(scans):
        (directory / "velodyne").mkdir(exist_ok=True)
        points.astype(np.float32).tofile(directory / f"velodyne/{index:06d}.bin")
        matrices["Tr"] = camera_from_lidar[:3]
    lines = (f"{name}: {_format_numbers(matrix)}\n" for name, matrix in matrices.items())
    (directory / "calib.txt").write_text("".join(lines))
    np.savetxt(directory / "times.txt", np.subtract(sequence.stamps, sequence.stamps[0]), "%e")
    (root / "poses").mkdir()
    poses = np.linalg.inv(sequence.truth[0]) @ sequence.truth
    np.savetxt(root / "poses/07.txt", poses[:, :3].reshape(-1, 12), "%e")
    return directory


def write_tum(directory, sequence):
    lists = {"rgb": "# color images\n", "depth": "# depth maps\n", "groundtruth": "# timestamp\n"}
    for seconds, frame, pose in zip(sequence.stamps, sequence.frames, sequence.truth, strict=True):
        stamp, depth = 1305031102.0 + seconds, np.nan_to_num(frame["depth"], posinf=0)
        samples = np.where(depth < 13, np.round(5000 * depth), 0).astype(np.uint16)
        for key, pixels, delay in ("rgb", frame["image"], 0.0), ("depth", samples, 0.008):
            name = f"{key}/{stamp + delay:.6f}.png"
            _write_image(directory / name, pixels)
            lists[key] += f"{stamp + delay:.6f} {name}\n"
        values = _format_numbers([*pose[:3, 3], *compute_quaternion(pose)])
        lists["groundtruth"] += f"{stamp:.6f} {values}\n"
    for key, text in lists.items():
        (directory / f"{key}.txt").write_text(text)
    return directory


def write_euroc(directory, sequence, imu_rows=()):
    """`imu_rows` are (seconds, angular velocity, acceleration) in the body frame."""
    stamps = [_EUROC_START_NS + round(1e9 * seconds) for seconds in sequence.stamps]
    rig = sequence.rig
    right_from_left = rig.get("right_from_left")
    if right_from_left is None:
        right_from_left = make_pose_from_euler((-rig["baseline"], 0, 0, 0, 0, 0))
    sensors = [
        ("cam0", "image", sequence.camera, np.eye(4)),
        ("cam1", "right", rig.get("right", sequence.camera), np.linalg.inv(right_from_left)),
    ]
    for name, key, camera, left_from_camera in sensors:
        sensor = directory / "mav0" / name
        for stamp, frame in zip(stamps, sequence.frames, strict=True):
            _write_image(sensor / f"data/{stamp}.png", frame[key])
        rows = "".join(f"{stamp},{stamp}.png\r\n" for stamp in stamps)
        (sensor / "data.csv").write_text("#timestamp [ns],filename\r\n" + rows)
        calibration = {
            "T_BS": {"data": (EUROC_BODY_FROM_CAMERA @ left_from_camera).ravel().tolist()},
            "intrinsics": camera.K[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
            "distortion_model": "radial-tangential",
            "distortion_coefficients": [*map(float, camera.distortion), 0.0, 0.0, 0.0, 0.0][:4],
        }
        (sensor / "sensor.yaml").write_text("%YAML:1.0\n" + yaml.safe_dump(calibration))
    if len(imu_rows):
        sensor = directory / "mav0/imu0"
        sensor.mkdir()
        (sensor / "sensor.yaml").write_text(
            yaml.safe_dump({"T_BS": {"data": np.eye(4).ravel().tolist()}})
        )
        lines = (
            f"{_EUROC_START_NS + round(1e9 * row[0])},{_format_numbers(row[1:], ',')}\n"
            for row in imu_rows
        )
        (sensor / "data.csv").write_text(
            "#timestamp [ns],w_RS_S_x [rad s^-1],...\n" + "".join(lines)
        )
    path = directory / "mav0/state_groundtruth_estimate0/data.csv"
    path.parent.mkdir()
    with path.open("w") as file:
        file.write("#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], ...\n")
        poses = sequence.truth @ np.linalg.inv(EUROC_BODY_FROM_CAMERA)
        for stamp, pose in zip(stamps, poses, strict=True):
            values = [*pose[:3, 3], *np.roll(compute_quaternion(pose), 1), *np.zeros(9)]
            file.write(f"{stamp},{_format_numbers(values, ',')}\n")
    return directory
