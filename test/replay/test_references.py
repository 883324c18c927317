"""Reference trajectories from files, topics and tf, and the errors against them."""

import numpy as np
import pytest

from ransac_perception.bags.bag_reader import open_bag
from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.errors import InputError
from ransac_perception.messages import builders, serialization
from ransac_perception.replay.ground_truth import Reference, ReferenceLoader, evaluate_trajectory
from ransac_perception.replay.recorded_tf import RecordedTf
from ransac_perception.replay.trajectory_files import read_pose_file
from ransac_perception.simulation.message_generator import TOPICS
from ransac_perception.simulation.world import make_pose_deg
from support import bags

DRIVE = bags.get_drive()
STAMPS = [DRIVE.get_stamp(frame) for frame in range(bags.FRAME_COUNT)]
POSES = np.array([DRIVE.get_pose(frame) for frame in range(bags.FRAME_COUNT)])


def make_circle(times):
    return np.column_stack([times, 30 * np.cos(times / 10), 30 * np.sin(times / 10), 0 * times])


def load_reference(directory, source, records=()):
    path = write_bag(directory / "bag", [*bags.get_records("tf_static", "left"), *records])
    with open_bag(path) as bag:
        tf = RecordedTf(bag, bag.start)
        loader = ReferenceLoader(bag, tf, "base_link", TOPICS["image"], "left_optical")
        return loader.load_reference(str(source)).rows


def test_reference_in_another_frame_and_at_another_rate():
    estimate, transform = make_circle(np.arange(0.0, 30, 0.1)), make_pose_deg(5, 6, 7, 10, 20, 30)
    rows = make_circle(np.arange(10.003, 50, 0.02))
    rows[:, 1:] = rows[:, 1:] @ transform[:3, :3].T + transform[:3, 3]
    reference = Reference("", rows)
    metrics, errors, positions = evaluate_trajectory(estimate, reference, with_scale=False)
    assert metrics["poses"] == 199 and metrics["ate_m"] < 1e-4
    assert np.isnan(errors[:101]).all()
    assert positions[101:] == pytest.approx(estimate[101:, 1:], abs=1e-3)

    estimate[:, 1:] *= 1.02
    drift = evaluate_trajectory(estimate, reference, False).metrics["drift_percent"]
    assert drift == pytest.approx(2, abs=0.1)
    assert evaluate_trajectory(estimate, reference, True).metrics["scale"] == pytest.approx(
        1 / 1.02
    )
    with pytest.raises(InputError, match=r"covers 10\.003"):
        evaluate_trajectory(estimate[:50], reference, False)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# stamp x y z\r\n\r\n1600000000.5\t1.5 2 3  0 0 0 1 # start\r\n",
        "t,x,y,z,qx,qy,qz,qw\n1600000000.5, 1.5, 2, 3, 0, 0, 0, 1",
        "#timestamp [ns], p_x\n1600000000500000000,1.5,2,3,1,0,0,0,9,9,9",
        "t;x;y;z;qx;qy;qz;qw\n1600000000.5;1.5;2;3;0;0;0;1",
        "2024 survey;;\n;;\nt;x;y;z;qx;qy;qz;qw;\n1600000000,5;1,5;2;3;0;0;0;1;\n;;",
        "1600000000,5 1,5 2,0 3,0 0,1 0 0 1",
        '"1600000000,5","1,5","2","3","0","0","0","1"',
        ",qx,qy,qz,qw,X (m),Y (m),Z (m),Time (s)\n7,0,0,0,1,1.5,2,3,1600000000.5",
        "time,x,y,z,note\n1600000000.5,1.5,2,3,first gate",
        "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], v_RS_R_x [m s^-1]\n"
        "1600000000500000000,1.5,2,3,9",
    ],
)
def test_reference_file_dialects_give_the_same_row(text, tmp_path):
    (tmp_path / "truth").write_text(text)
    assert read_pose_file(tmp_path / "truth").values.tolist() == [[1600000000.5, 1.5, 2, 3]]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("1 2 3 4 5 6 7 8 9 10 11 12", "has 12 columns"),
        ("1 2 3 4 0 0 0 1\n2 2 3 4 0 0 1", "line 2: expected 8 numbers"),
        ("1;2;3;4;0;0;0;1\n2.5;1,234;3;4;0;0;0;1", "line 2: expected 8 numbers"),
        ("t,x,y,z\nn/a,1,2,3", "line 2: expected 4 numbers"),
        ("stamp x y z", "no row of numbers"),
    ],
)
def test_ambiguous_reference_file_is_rejected(text, expected_error, tmp_path):
    (tmp_path / "truth").write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_pose_file(tmp_path / "truth")


@pytest.mark.parametrize("base_from_body", [np.eye(4), DRIVE.camera.base_from_camera])
def test_kitti_poses_of_the_base_or_the_camera_give_the_base(base_from_body, tmp_path):
    np.savetxt(tmp_path / "00.txt", (POSES @ base_from_body)[:, :3].reshape(-1, 12))
    rows = load_reference(tmp_path, tmp_path / "00.txt")
    assert rows[:, 0] == pytest.approx(np.divide(STAMPS, 1e9), abs=1e-6)
    assert rows[:, 1:] == pytest.approx(POSES[:, :3, 3], abs=1e-9)


def test_kitti_poses_must_match_the_frame_count(tmp_path):
    np.savetxt(tmp_path / "00.txt", POSES[1:, :3].reshape(-1, 12))
    with pytest.raises(InputError, match="11 KITTI poses and the input has 12 frames"):
        load_reference(tmp_path, tmp_path / "00.txt")


def make_tf_records(make_edges):
    return [
        ("/tf", serialization.TF, stamp, builders.make_tf_message(stamp, make_edges(pose)))
        for stamp, pose in zip(STAMPS, POSES, strict=True)
    ]


def test_tf_reference_composes_the_chain_from_the_root(tmp_path):
    def make_edges(pose):
        odom_from_base = make_pose_deg(x=0.9 * pose[0, 3], yaw=3)
        map_from_odom = pose @ np.linalg.inv(odom_from_base)
        return {("odom", "base_link"): odom_from_base, ("map", "odom"): map_from_odom}

    rows = load_reference(tmp_path, "/tf", make_tf_records(make_edges))
    assert rows[:, 1:] == pytest.approx(POSES[:, :3, 3], abs=1e-9)


def test_tf_reference_takes_named_frames(tmp_path):
    records = make_tf_records(lambda pose: {("mocap", "marker"): pose})
    (tmp_path / "a").mkdir()
    with pytest.raises(InputError, match=r"/tf:PARENT\.CHILD"):
        load_reference(tmp_path / "a", "/tf", records)
    rows = load_reference(tmp_path, "/tf:mocap.marker", records)
    assert rows[:, 1:] == pytest.approx(POSES[:, :3, 3], abs=1e-9)
