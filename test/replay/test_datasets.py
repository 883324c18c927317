"""Dataset directories as the input of `replay`."""

from types import SimpleNamespace

import numpy as np
import pypcd4
import pytest
import yaml

from ransac_perception.bags.bag_reader import open_bag
from ransac_perception.cli import main
from ransac_perception.errors import MessageError
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.simulation.motion_sensors import ImuSimulator
from support import bags, camera_sequences, datasets

FRAME_COUNT = 8
FIELDS = ("x", "y", "z", "intensity")
POINTS = np.random.default_rng(0).uniform(-20, 20, (100, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def sequence():
    """The first frames of the test drive, with right images and depth."""
    drive = bags.get_drive()
    streams = {"image": "left/image", "right": "right/image", "depth": "depth"}
    frames = [{} for _ in range(FRAME_COUNT)]
    for key, word in streams.items():
        for frame, record in zip(frames, bags.get_records(word), strict=False):
            pixels = record.message.data.view(np.float32 if key == "depth" else np.uint8)
            frame[key] = pixels.reshape(record.message.height, -1)
    poses = np.array([drive.get_pose(index) for index in range(FRAME_COUNT)])
    return SimpleNamespace(
        frames=frames,
        stamps=np.arange(FRAME_COUNT) / 10,
        truth=poses @ drive.camera.base_from_camera,
        camera=SimpleNamespace(K=drive.camera.K, distortion=()),
        rig={"baseline": drive.baseline},
    )


def assert_is_accurate(run, mode, max_ate_m, level="OK"):
    node = run.nodes["visual_odometry"]
    assert (node["mode"], run.summary["level"]) == (mode, level), run.summary
    assert node["reference"]["poses"] == node["frames"] == len(run.poses)
    assert node["reference"]["ate_m"] < max_ate_m


def test_kitti_sequence_runs_both_nodes_against_its_poses(sequence, tmp_path):
    drive, clouds = bags.get_drive(), (CloudView(r.message) for r in bags.get_records("lidar"))
    scans = [np.column_stack([c.get_xyz(), c.get_column("intensity")]) for c in clouds]
    camera_from_lidar = np.linalg.solve(drive.camera.base_from_camera, drive.lidar.base_from_lidar)
    directory = datasets.write_kitti(tmp_path, sequence, scans[:FRAME_COUNT], camera_from_lidar)
    run = bags.run_replay(directory, tmp_path / "out")
    assert_is_accurate(run, "stereo", 0.02)
    assert run.nodes["ground_removal"]["levels"]["OK"] == FRAME_COUNT
    assert run.poses[:, 0] == pytest.approx(sequence.stamps)
    run = bags.run_replay(directory, tmp_path / "out", "--set", "visual_odometry.mode=lidar")
    assert_is_accurate(run, "lidar", 0.08)


def test_kitti_excerpt_uses_the_rows_of_its_file_names(sequence, tmp_path):
    directory = datasets.write_kitti(tmp_path, sequence)
    for path in directory.glob("image_*/00000[01].png"):
        path.unlink()
    run = bags.run_replay(directory, tmp_path / "out")
    assert_is_accurate(run, "stereo", 0.02)
    assert run.poses[0, 0] == pytest.approx(0.2)


def test_tum_sequence_needs_a_known_or_given_calibration(sequence, tmp_path):
    directory = datasets.write_tum(tmp_path / "walk", sequence)
    assert "camera_info.yaml" in bags.run_replay(directory, tmp_path / "a").summary["problems"][0]
    calibration = {
        "camera_matrix": {"data": sequence.camera.K.ravel().tolist()},
        "distortion_model": "plumb_bob",
        "distortion_coefficients": {"data": [0] * 5},
    }
    (directory / "camera_info.yaml").write_text(yaml.safe_dump(calibration))
    assert_is_accurate(bags.run_replay(directory, tmp_path / "b"), "rgbd", 0.03)


def test_euroc_sequence_runs_in_stereo_mode_with_its_imu(sequence, tmp_path):
    drive = bags.get_drive()
    base_from_imu = drive.camera.base_from_camera @ np.linalg.inv(datasets.EUROC_BODY_FROM_CAMERA)
    samples = ImuSimulator(base_from_imu=base_from_imu).simulate_samples(drive.compute_pose, 0, 1)
    directory = datasets.write_euroc(tmp_path / "MH_01", sequence, np.column_stack(samples))
    run = bags.run_replay(directory, tmp_path / "out")
    assert run.nodes["visual_odometry"]["topics"]["imu"] == "/imu0"
    assert_is_accurate(run, "stereo", 0.02)
    assert run.poses[-1, 1] == pytest.approx(4.2, abs=0.1)


def test_missing_image_is_one_bad_frame(sequence, tmp_path):
    directory = datasets.write_euroc(tmp_path / "MH_01", sequence)
    sorted(directory.glob("mav0/cam0/data/*"))[4].unlink()
    run = bags.run_replay(directory / "mav0", tmp_path / "out")
    assert [row["codes"] == "bad_message" for row in run.rows] == [i == 4 for i in range(8)]


@pytest.mark.parametrize(
    ("name", "write", "max_ate_m"),
    [("kitti06_stereo", datasets.write_kitti, 0.05), ("tum_rpy_rgbd", datasets.write_tum, 0.02)],
)
def test_real_sequences_are_accurate(data, name, write, max_ate_m, tmp_path):
    directory = write(tmp_path / "rgbd_dataset_freiburg1_rpy", camera_sequences.load_sequence(name))
    run = bags.run_replay(directory, tmp_path / "out", "--no-bag")
    assert not run.summary["problems"]
    assert run.nodes["visual_odometry"]["reference"]["ate_m"] < max_ate_m


def write_ply(path, points, encoding):
    properties = "".join(f"property float {name}\n" for name in FIELDS)
    header = f"ply\nformat {encoding} 1.0\nelement vertex {len(points)}\n{properties}end_header\n"
    with path.open("wb") as file:
        file.write(header.encode())
        if encoding == "ascii":
            np.savetxt(file, points)
        else:
            file.write(points.astype(">f4" if "big" in encoding else "<f4").tobytes())


def write_scan(path, encoding):
    if path.suffix == ".ply":
        write_ply(path, POINTS, encoding)
    elif path.suffix == ".pcd":
        pypcd4.PointCloud.from_xyzi_points(POINTS).save(path, pypcd4.Encoding(encoding))
    else:
        rings = [np.arange(len(POINTS), dtype=np.float32) % 32] * (encoding == "nuscenes")
        np.column_stack([POINTS, *rings]).tofile(path)


SCAN_FORMATS = [
    *((".bin", encoding) for encoding in ("kitti", "nuscenes")),
    *((".pcd", encoding) for encoding in ("ascii", "binary", "binary_compressed")),
    *((".ply", encoding) for encoding in ("ascii", "binary_little_endian", "binary_big_endian")),
]


@pytest.mark.parametrize(("suffix", "encoding"), SCAN_FORMATS)
def test_scan_formats_give_the_same_points_and_reject_truncation(suffix, encoding, tmp_path):
    for name in "scan_9", "scan_10":
        write_scan(tmp_path / f"{name}{suffix}", encoding)
    truncated = tmp_path / f"scan_10{suffix}"
    truncated.write_bytes(truncated.read_bytes()[:-203])
    with open_bag(tmp_path) as bag:
        first, second = bag.read_entries(bag.topics)
        cloud = CloudView(first.decode_message())
        assert cloud.get_xyz() == pytest.approx(POINTS[:, :3], abs=1e-5)
        assert cloud.get_column("intensity") == pytest.approx(POINTS[:, 3], abs=1e-5)
        with pytest.raises(MessageError, match="scan_10"):
            second.decode_message()


@pytest.mark.parametrize("name", ["1600000000.{}50.bin", "lidar_1600000000{}50000.bin"])
def test_scan_names_give_the_stamps(name, tmp_path):
    (tmp_path / "scans").mkdir()
    for index, record in enumerate(bags.get_records("lidar")[:3]):
        record.message.data.tofile(tmp_path / "scans" / name.format(index))
    run = bags.run_replay(tmp_path / "scans", tmp_path / "out")
    assert [(row["stamp"], row["level"]) for row in run.rows] == [
        (f"1600000000.{index}50000000", "OK") for index in range(3)
    ]


def test_invalid_dataset_error_names_the_cause(sequence, tmp_path, capsys):
    directory = datasets.write_kitti(tmp_path / "dataset", sequence)
    (directory / "calib.txt").write_text("P0: 1 2 3")
    for path in tmp_path / "dataset", directory:
        assert main(["replay", str(path), "-o", str(tmp_path / "out")]) == 1
    root_error, calibration_error = capsys.readouterr().err.splitlines()
    assert root_error.endswith("sequences/07") and "not a valid KITTI" in calibration_error
