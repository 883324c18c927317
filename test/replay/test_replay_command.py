"""`ransac-perception replay` from end to end, on small simulated drives."""

import copy
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from rosbags.interfaces import QosDurability, QosReliability
from rosbags.rosbag2 import Reader

from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.cli import main
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.features import make_features_message
from ransac_perception.replay.result_files import read_summary
from ransac_perception.simulation.lidar_simulator import make_spinning_rays
from ransac_perception.simulation.message_generator import (
    GROUND_TRUTH_TOPIC,
    START_STAMP_NS,
    TOPICS,
)
from ransac_perception.simulation.street import Route
from ransac_perception.simulation.track_simulator import MOUNTING, PINHOLE, TrackSimulator
from ransac_perception.simulation.world import World, make_pose_deg
from support import bags
from support.bag_records import make_scan_records
from support.bags import FRAME_COUNT, get_records, run_replay

LIDAR = ("lidar", "tf_static")
STEREO = ("left", "right", "tf_static")


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("input") / "drive", get_records())


@pytest.fixture(scope="module")
def out(bag, tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    run_replay(bag, directory, "--reference", GROUND_TRUTH_TOPIC, "--fail-on", "warn")
    return directory


def remove_timings(rows):
    return [row | {"elapsed_ms": ""} for row in rows]


def test_every_frame_has_a_health_row_and_an_accurate_pose(out):
    run = bags.read_results(out)
    for node in "ground_removal", "visual_odometry":
        stamps = [float(row["stamp"]) for row in run.rows if row["node"] == node]
        assert stamps == pytest.approx(
            [START_STAMP_NS / 1e9 + i / 10 for i in range(FRAME_COUNT)], abs=1e-6
        )
    assert {row["level"] for row in run.rows} == {"OK"}
    truth = np.linalg.solve(
        bags.get_drive().get_pose(0), bags.get_drive().get_pose(FRAME_COUNT - 1)
    )
    assert len(run.poses) == FRAME_COUNT
    assert make_pose_from_vector(run.poses[-1, 1:]) == pytest.approx(truth, abs=0.06)
    assert run.nodes["visual_odometry"]["mode"] == "stereo"
    assert run.nodes["visual_odometry"]["reference"]["ate_m"] < 0.03


def test_output_bag_has_definitions_static_tf_and_qos(out):
    messages = bags.read_bag(out / "bag")
    for topic in "ground_removal/ground", "ground_removal/obstacles", "visual_odometry/odom", "tf":
        assert len(messages[f"/{topic}"]) == FRAME_COUNT
    assert not {"/ground_removal/labelled", "/visual_odometry/debug_image"} & messages.keys()
    assert len(messages["/tf_static"][0].transforms) == 3
    assert len(messages["/diagnostics"]) == 4
    with Reader(out / "bag") as reader:
        for connection in reader.connections:
            (qos,) = connection.ext.offered_qos_profiles
            assert qos.reliability == QosReliability.RELIABLE
            latched = qos.durability == QosDurability.TRANSIENT_LOCAL
            assert latched == (connection.topic == "/tf_static")


def test_evo_reads_the_trajectory_and_computes_the_same_ate(out, tmp_path):
    files = pytest.importorskip("evo.tools.file_interface")
    from evo.core.trajectory import PosePath3D

    estimate = files.read_tum_trajectory_file(out / "trajectory.tum")
    assert estimate.check()[0]
    truth = PosePath3D(poses_se3=[bags.get_drive().get_pose(i) for i in range(FRAME_COUNT)])
    estimate.align(truth)
    ate = np.sqrt(np.mean(np.sum((estimate.positions_xyz - truth.positions_xyz) ** 2, axis=1)))
    reported = bags.read_results(out).nodes["visual_odometry"]["reference"]["ate_m"]
    assert reported == pytest.approx(ate, abs=1e-5)


@pytest.mark.parametrize(
    "write", [bags.write_ros1_bag, lambda p, m: bags.write_ros2_bag(p, m, "SQLITE3")]
)
def test_other_bag_formats_give_identical_results(out, write, tmp_path):
    run = run_replay(write(tmp_path / "bag", get_records()), tmp_path / "out", "--no-bag")
    assert remove_timings(run.rows) == remove_timings(bags.read_results(out).rows)
    assert (tmp_path / "out/trajectory.tum").read_text() == (out / "trajectory.tum").read_text()
    assert not (tmp_path / "out/bag").exists()


def test_latched_messages_outside_the_time_range_are_used(out, tmp_path):
    latched = [
        get_records(word)[0] for word in ("tf_static", "left/camera_info", "right/camera_info")
    ]
    late = [record._replace(stamp=START_STAMP_NS + 10**10) for record in latched]
    path = write_bag(tmp_path / "bag", get_records("left/image", "right/image") + late)
    assert (
        run_replay(path, tmp_path / "out").poses.tolist() == bags.read_results(out).poses.tolist()
    )
    run = run_replay(path, tmp_path / "out", "--start", 0.3, "--duration", 0.5)
    assert [row["stamp"][-11:] for row in run.rows] == [f"0.{i}00000000" for i in range(3, 8)]
    assert run.summary["level"] == "OK"


@pytest.mark.parametrize(
    ("mode", "extra"), [("rgbd", "depth"), ("lidar", "lidar"), ("mono", "left")]
)
def test_rgbd_lidar_and_mono_modes_are_accurate(mode, extra, tmp_path):
    path = write_bag(tmp_path / "bag", get_records("left", "tf_static", "truth", extra))
    node = run_replay(path, tmp_path / "out", "--reference", GROUND_TRUTH_TOPIC).nodes[
        "visual_odometry"
    ]
    assert node["mode"] == mode
    assert node["reference"]["ate_m"] < 0.08
    unscaled = (tmp_path / "out/trajectory.tum").read_text().startswith("# unscaled")
    assert unscaled == (mode == "mono") == ("/tf" not in bags.read_bag(tmp_path / "out/bag"))


def test_feature_tracker_output_replays_in_features_mode(bag, tmp_path):
    run_replay(bag, tmp_path / "tracked", "--only", "feature_tracker")
    clouds = bags.read_bag(tmp_path / "tracked/bag")["/features"]
    features = [
        ("/features", serialization.CLOUD, builders.get_stamp(cloud), cloud) for cloud in clouds
    ]
    path = write_bag(tmp_path / "bag", features + get_records("camera_info", "tf_static", "truth"))
    run = run_replay(path, tmp_path / "out", "--reference", GROUND_TRUTH_TOPIC)
    assert list(run.nodes) == ["visual_odometry"]
    assert run.nodes["visual_odometry"]["reference"]["ate_m"] < 0.03


def test_static_tf_at_time_zero_does_not_set_the_start(tmp_path):
    static, *scans = get_records(*LIDAR)
    path = write_bag(tmp_path / "bag", [static._replace(stamp=0), *scans])
    run = run_replay(path, tmp_path / "out", "--start", 0.5)
    assert [(row["level"], row["reason"]) for row in run.rows] == [("OK", "")] * (FRAME_COUNT - 5)


@pytest.mark.parametrize("topic", ["/tf", "/robot/tf"])
def test_mounting_on_dynamic_tf_topic_is_used(topic, tmp_path):
    edge = {("base_link", "lidar"): bags.get_drive().lidar.base_from_lidar}
    scans = get_records("lidar")
    moving = [
        (topic, serialization.TF, s.stamp + 10**7, builders.make_tf_message(s.stamp, edge))
        for s in scans
    ]
    run = run_replay(write_bag(tmp_path / "bag", scans + moving), tmp_path / "out")
    assert [(row["level"], row["reason"]) for row in run.rows] == [("OK", "")] * FRAME_COUNT


def test_robots_with_equal_frame_names_use_their_own_tf(tmp_path):
    messages = []
    for robot, roll in ("a", 0), ("b", 180):
        lidar = dataclasses.replace(
            bags.get_drive().lidar,
            base_from_lidar=make_pose_deg(z=1.8, roll=roll),
            rays=make_spinning_rays(32, -25, 25, 360),
        )
        drive = dataclasses.replace(bags.get_drive(), frames=2, camera=None, lidar=lidar)
        messages += [r._replace(topic=f"/{robot}{r.topic}") for r in drive.generate_messages()]
    run = run_replay(write_bag(tmp_path / "bag", messages), tmp_path / "out", "--all-sensors")
    assert [(row["level"], row["reason"]) for row in run.rows] == [("OK", "")] * 4


def test_empty_and_degenerate_scans_get_rows_and_thumbnails(tmp_path):
    clouds = [np.empty((0, 3)), np.full((50, 3), np.nan), np.ones((1, 3)), np.full((99, 3), 1e30)]
    for index, points in enumerate(clouds):
        path = write_bag(tmp_path / str(index), make_scan_records([points.astype(np.float32)], 2))
        run = run_replay(path, tmp_path / "out")
        assert [row["level"] != "OK" for row in run.rows] == [True, True]
        assert "data:image/png" in (tmp_path / "out/report.html").read_text().split("<script")[0]


def test_light_and_include_select_outputs(bag, tmp_path):
    run_replay(bag, tmp_path, "--light", "--include", "labelled", "--include", "debug_image")
    topics = bags.read_bag(tmp_path / "bag").keys()
    assert {"/ground_removal/labelled", "/visual_odometry/debug_image"} <= topics
    assert "/ground_removal/ground" not in topics


def test_two_lidars_get_separate_parameters(tmp_path):
    rear = [record._replace(topic="/rear") for record in get_records("lidar")]
    path = write_bag(tmp_path / "bag", get_records(*LIDAR) + rear)
    remaps = [f"--remap=ground_removal.points={TOPICS['points']}"]
    remaps += ["--remap=rear/ground_removal.points=rear"]
    run = run_replay(
        path, tmp_path / "out", *remaps, "--set", "rear/ground_removal.warning_share=0"
    )
    assert [node["parameters"]["warning_share"] for node in run.nodes.values()] == [0.7, 0.0]
    assert len(bags.read_bag(tmp_path / "out/bag")["/rear/ground_removal/ground"]) == FRAME_COUNT


def test_second_camera_writes_own_trajectory_and_no_tf(tmp_path):
    second = copy.deepcopy(get_records("left", "depth"))
    for record in second:
        record.message.header.frame_id = "rear_optical"
    second = [r._replace(topic=r.topic.replace("/camera", "/rear")) for r in second]
    path = write_bag(tmp_path / "bag", get_records(*STEREO) + second)
    for _ in range(2):  # the second run must recognise these files as results
        run = run_replay(path, tmp_path / "out", "--all-sensors")
    assert [node["mode"] for node in run.nodes.values()] == ["stereo", "rgbd"]
    assert [len(np.loadtxt(file)) for file in (tmp_path / "out").glob("*.tum")] == [FRAME_COUNT] * 2
    assert len(bags.read_bag(tmp_path / "out/bag")["/tf"]) == FRAME_COUNT


def test_bad_message_is_one_error_row_and_triggers_fail_on(tmp_path):
    messages = get_records(*LIDAR)
    messages[5] = messages[5]._replace(message=b"\0\1\0\0 not a cloud")
    path = bags.write_ros2_bag(tmp_path / "bag", messages)
    assert run_replay(path, tmp_path / "out").summary["level"] == "ERROR"
    run = run_replay(path, tmp_path / "out", "--fail-on", "error", exit_code=3)
    assert [row["level"] for row in run.rows] == ["OK"] * 4 + ["ERROR"] + ["OK"] * (FRAME_COUNT - 5)
    assert run.nodes["ground_removal"]["bad_messages"] == 1


def test_truncated_recording_is_replayed_with_a_warning(tmp_path, capsys):
    (file,) = write_bag(tmp_path / "bag", get_records(*LIDAR)).glob("*.mcap")
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 5 // 8])
    run = run_replay(file.parent, tmp_path / "out")
    assert len(run.rows) == FRAME_COUNT * 5 // 8
    assert run.summary["level"] == "WARN"
    assert "cut short" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("--set ground_removal.max_trails=3", "max_trials"),
        ("--set ground.max_trials=3", "ground_removal"),
        ("--set visual_odometry.mode=features", "allow only stereo"),
        ("--sweep visual_odometry.max_trials=10,-1", "max_trials"),
        ("--include labeled", "did you mean 'labelled'"),
        ("--params missing.yaml", "missing.yaml"),
        ("--reference /ground_trut", GROUND_TRUTH_TOPIC),
        ("--start 60", "past the end"),
    ],
)
def test_invalid_option_prints_one_line_and_writes_nothing(
    bag, arguments, expected_error, tmp_path, capsys
):
    assert main(["replay", str(bag), "-o", str(tmp_path / "out"), *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_error in line
    assert not (tmp_path / "out").exists()


def collect_key_types(value):
    """The keys of a summary, and the types under them."""
    if isinstance(value, dict):
        free_form_keys = ("parameters", "states", "causes", "topics")
        return {
            f"{k}.{p}"
            for k, v in value.items()
            for p in collect_key_types({} if k in free_form_keys else v)
        }
    return {"number" if type(value) in (int, float) else type(value).__name__}


def test_first_release_summary_is_readable_and_its_keys_remain(out):
    stored = read_summary(Path(__file__).parent / "format_1")
    assert collect_key_types(stored) <= collect_key_types(
        json.loads((out / "summary.json").read_text())
    )


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("ouster_ros1_encoding.mcap", 0, "ground_removal: 2 frames"),
        ("raspicam_ros1.bag", 0, "visual_odometry: 1 frame"),
        ("unaligned_cloud.cdr", 1, "is not an MCAP"),
        ("talker_mcap", 1, "/topic (10 x std_msgs/msg/String)"),
        ("talker_sqlite3", 1, "/topic (10 x std_msgs/msg/String)"),
        ("wbag_mcap", 1, "/AAA (804 x"),
        ("wbag_sqlite3", 1, "/AAA (804 x"),
    ],
)
def test_real_bags_give_a_result_or_an_error_message(data, name, code, words, tmp_path, capsys):
    assert main(["replay", str(data / "bags" / name), "-o", str(tmp_path)]) == code
    assert words in "".join(capsys.readouterr())


def test_stereo_tracks_with_40_percent_outliers_are_accurate(tmp_path):
    route, simulator = Route((30, 0), (40, 60)), TrackSimulator(outlier_fraction=0.4)
    fx, fy, cx, cy = PINHOLE[:4]
    calibration = (
        (PINHOLE.width, PINHOLE.height),
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        (),
    )
    header = builders.make_header(START_STAMP_NS, "camera")
    messages = [
        (
            "/camera_info",
            serialization.CAMERA_INFO,
            START_STAMP_NS,
            builders.make_camera_info(header, *calibration),
        ),
        (
            "/right/camera_info",
            serialization.CAMERA_INFO,
            START_STAMP_NS,
            builders.make_camera_info(header, *calibration, PINHOLE.baseline),
        ),
        (
            "/tf_static",
            serialization.TF,
            START_STAMP_NS,
            builders.make_tf_message(START_STAMP_NS, {("base_link", "camera"): MOUNTING}),
        ),
    ]
    for frame in range(101):
        stamp, truth = START_STAMP_NS + frame * 10**8, route.get_pose(World(), 0.7 * frame)
        features = make_features_message(
            builders.make_header(stamp, "camera"), simulator.observe_tracks(truth, frame / 10)
        )
        messages.append(("/features", serialization.CLOUD, stamp, features))
        messages.append(
            (
                GROUND_TRUTH_TOPIC,
                serialization.POSE,
                stamp,
                builders.make_pose_stamped(builders.make_header(stamp), truth),
            )
        )
    run = run_replay(
        write_bag(tmp_path / "bag", messages), tmp_path / "out", "--reference", GROUND_TRUTH_TOPIC
    )
    errors = run.nodes["visual_odometry"]["reference"]
    assert errors["poses"] == 101 and errors["path_m"] == pytest.approx(70, abs=0.1)
    assert errors["ate_m"] < 0.1


def test_mode_of_a_parameter_file_that_the_bag_lacks_fails_the_run(tmp_path, capsys):
    path = write_bag(tmp_path / "bag", get_records("left", "depth", *LIDAR))
    arguments = ["--params", str(Path(__file__).parents[2] / "config/default.yaml")]
    assert main(["replay", str(path), "-o", str(tmp_path / "out"), *arguments]) == 1
    assert "--set visual_odometry.mode=rgbd" in capsys.readouterr().err
    run = run_replay(path, tmp_path / "out", *arguments, "--set", "visual_odometry.mode=rgbd")
    assert len(run.poses) == FRAME_COUNT


def test_backward_step_of_the_recorders_clock_gives_the_same_path(out, tmp_path):
    step = START_STAMP_NS + 6 * 10**8
    records = [r._replace(stamp=r.stamp - 4 * 10**8 * (r.stamp >= step)) for r in get_records()]
    path = bags.write_ros2_bag(tmp_path / "bag", records)
    run = run_replay(path, tmp_path / "out", "--reference", GROUND_TRUTH_TOPIC)
    assert run.poses.tolist() == bags.read_results(out).poses.tolist()
    assert run.nodes["visual_odometry"]["reference"]["ate_m"] < 0.03
    assert "clock stepped back by 0.40 s at 0.6 s" in run.summary["problems"][0]


def test_recorded_odometry_in_tf_does_not_conflict_with_the_replays(tmp_path):
    edges = {
        ("odom", "base_link"): make_pose_deg(x=50),
        ("base_link", "left_optical"): bags.get_drive().camera.base_from_camera,
    }
    stamps = [record.stamp for record in get_records("left/image")]
    tf = [("/tf", serialization.TF, t, builders.make_tf_message(t, edges)) for t in stamps]
    path = write_bag(tmp_path / "bag", tf + get_records("left", "right"))
    run = run_replay(path, tmp_path / "out")
    assert run.summary["level"] == "OK" and not run.poses[0, 1:4].any()
    assert len(bags.read_bag(tmp_path / "out/bag")["/tf"]) == FRAME_COUNT
