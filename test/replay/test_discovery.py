"""Bags with the topic names of real drivers, and tiny messages."""

from types import SimpleNamespace

import numpy as np
import pytest

from ransac_perception.bags.bag_reader import open_bag
from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.errors import InputError
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.imu import make_imu
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.replay.node_selection import ReplayPlan
from ransac_perception.replay.options import NodeAssignment, ReplayOptions
from ransac_perception.simulation.world import make_pose_deg


def make_image(topic, frame, encoding="mono8"):
    header = builders.make_header(1, frame)
    if "/compressed" in topic:
        message = SimpleNamespace(header=header, format=encoding, data=np.ones(4, np.uint8))
        return [(topic, serialization.COMPRESSED_IMAGE, 1, message)]
    return [
        (
            topic,
            serialization.IMAGE,
            1,
            builders.make_image(header, np.zeros((4, 8), np.uint8), encoding),
        )
    ]


def make_info(topic, frame, baseline=0.0, focal=8.0):
    message = builders.make_camera_info(
        builders.make_header(1, frame), (8, 4), np.diag([focal, focal, 1]), baseline=baseline
    )
    return [(topic, serialization.CAMERA_INFO, 1, message)]


def make_camera(topic, frame, encoding="mono8", **calibration):
    namespace = topic.split("/compressed")[0].rpartition("/")[0]
    return make_image(topic, frame, encoding) + make_info(
        f"{namespace}/camera_info", frame, **calibration
    )


def make_points(topic, frame="lidar", size=10, fields="x y z"):
    columns = {name: np.ones(size, np.float32) for name in fields.split()}
    return [(topic, serialization.CLOUD, 1, make_cloud(builders.make_header(1, frame), columns))]


def make_tf(parent, child, topic="/tf_static", **pose):
    return [
        (
            topic,
            serialization.TF,
            5,
            builders.make_tf_message(5, {(parent, child): make_pose_deg(**pose)}),
        )
    ]


def make_plan(tmp_path, messages, *remaps, **options):
    remaps = tuple(NodeAssignment(*remap) for remap in remaps)
    with open_bag(write_bag(tmp_path / f"bag{len(list(tmp_path.iterdir()))}", messages)) as bag:
        return ReplayPlan(bag, ReplayOptions(remaps=remaps, **options))


def describe_nodes(plan):
    return {
        node.name: " ".join(
            [node.mode, *(t for p, t in node.ports.items() if "info" not in p)]
        ).strip()
        for node in plan.nodes
    }


COLOUR = make_camera("/camera/color/image_raw", "color", "rgb8")
DEPTH = make_camera("/camera/depth/image_rect_raw", "infra1", "16UC1", focal=5.0)
ALIGNED = make_camera("/camera/aligned_depth_to_color/image_raw", "color", "16UC1")
INFRA = make_camera("/camera/infra1/image_rect_raw", "infra1", focal=5.0)
INFRA += make_camera("/camera/infra2/image_rect_raw", "infra1", baseline=0.05, focal=5.0)
EUROC = make_camera("/cam0/image_raw", "cam0") + make_camera("/cam1/image_raw", "cam1")
SURROUND = make_camera("/cam_front_left/image", "a") + make_camera("/cam_front_right/image", "b")
RIGS = {
    "stereo /camera/infra1/image_rect_raw /camera/infra2/image_rect_raw": DEPTH + INFRA,
    "rgbd /camera/color/image_raw /camera/aligned_depth_to_color/image_raw": COLOUR
    + DEPTH
    + ALIGNED
    + INFRA,
    "mono /camera/color/image_raw": COLOUR + DEPTH,
    "stereo /zed/left/image_rect_color /zed/right/image_rect_color": [
        *make_camera("/zed/left_raw/image_raw_color", "l", "bgra8"),
        *make_camera("/zed/right_raw/image_raw_color", "r", "bgra8", baseline=0.12),
        *make_camera("/zed/left/image_rect_color", "l", "bgra8"),
        *make_camera("/zed/right/image_rect_color", "r", "bgra8", baseline=0.12),
        *make_camera("/zed/rgb/image_rect_color", "l", "bgra8"),
        *make_camera("/zed/depth/depth_registered", "l", "32FC1"),
    ],
    "rgbd /oak/rgb/image_raw /oak/stereo/image_raw": [
        *make_camera("/oak/rgb/image_raw", "rgb", "bgr8"),
        *make_camera("/oak/stereo/image_raw", "rgb", "16UC1"),
    ],
    "rgbd /rgb/image/compressed /depth/image/compressedDepth": [
        *make_camera("/rgb/image/compressed", "rgb", "jpeg"),
        *make_image("/depth/image/compressedDepth", "depth", "16UC1; compressedDepth png"),
    ],
    "rgbd /depth_camera/image_raw /depth_camera/depth/image_raw": [
        *make_camera("/depth_camera/image_raw", "c", "rgb8"),
        *make_camera("/depth_camera/depth/image_raw", "c", "32FC1"),
    ],
    "mono /front_depth/color/image": [
        *make_camera("/front_depth/color/image", "c", "rgb8"),
        *make_camera("/front_depth/depth/image", "c", "mono8"),
    ],
    "stereo /cam2/left/image /cam2/right/image": [
        *make_camera("/a/image", "a"),
        *make_camera("/cam2/left/image", "l"),
        *make_camera("/cam2/right/image", "r", baseline=0.1),
        *make_camera("/cam3/right/image", "other", baseline=0.1),
    ],
    "stereo /image /right/image": make_camera("/image", "l")
    + make_camera("/right/image", "r", baseline=0.1),
    "stereo /left_image /right_image": [
        *make_image("/left_image", "c") + make_info("/left_info", "c"),
        *make_image("/right_image", "c") + make_info("/right_info", "c"),
    ],
    "stereo /cam0/image_raw /cam1/image_raw": EUROC + make_tf("cam0", "cam1", x=0.11, pitch=1),
    "mono /cam0/image_raw": EUROC + make_tf("cam0", "cam1", x=0.3, pitch=90),
    "mono /cam_front_left/image": SURROUND + make_tf("a", "b", x=1.0, pitch=110),
    "features /features": make_points("/features", "c", fields="id u v")
    + make_info("/camera_info", "c"),
    "features /matches": make_points("/matches", "c", fields="u0 v0 u1 v1 x y z")
    + make_info("/c/info", "c"),
}


@pytest.mark.parametrize("expected", RIGS)
def test_common_cameras_get_expected_mode_and_topics(expected, tmp_path):
    plan = make_plan(tmp_path, RIGS[expected])
    assert describe_nodes(plan) == {"visual_odometry": expected}
    ports = plan.nodes[0].ports
    assert ports["camera_info"] != ports.get("right/camera_info")


@pytest.mark.parametrize(
    ("topic", "mode"), [("/tf_static", "lidar"), ("/r1/tf", "lidar"), ("/x", "mono")]
)
def test_lidar_mode_requires_a_transform_to_the_camera(topic, mode, tmp_path):
    plan = make_plan(tmp_path, COLOUR + make_points("/points") + make_tf("color", "lidar", topic))
    assert [node.mode for node in plan.nodes] == ["", mode]


def test_raw_scan_is_preferred_and_lidar_images_are_not_a_camera(tmp_path):
    messages = [
        *make_points("/camera/depth/color/points", "infra1", 900),
        *make_points("/ground_removal/obstacles", size=800),
        *make_points("/cloud_map", "map", 700),
        *make_points("/ouster/points", size=0),
        *make_points("/ouster/points", size=100),
        *make_points("/rear/points", "rear", 50),
        *make_image("/ouster/signal_image", "lidar", "mono16"),
    ]
    plan = make_plan(tmp_path, messages)
    assert describe_nodes(plan) == {"ground_removal": "/ouster/points"}
    assert any("/rear/points" in note for note in plan.notes)
    all_nodes = describe_nodes(make_plan(tmp_path, messages, all_sensors=True))
    assert list(all_nodes.values()) == ["/ouster/points", "/rear/points", messages[0][0]]


def test_remaps_and_mode_constrain_discovery(tmp_path):
    messages = COLOUR + DEPTH + ALIGNED + INFRA
    rgbd = {"visual_odometry": f"rgbd {COLOUR[0][0]} {ALIGNED[0][0]}"}
    assert (
        describe_nodes(make_plan(tmp_path, messages, ("visual_odometry", "image", COLOUR[0][0])))
        == rgbd
    )
    mono = (NodeAssignment("visual_odometry", "mode", "mono"),)
    assert make_plan(tmp_path, messages, overrides=mono).nodes[0].mode == "mono"
    two = [(f"{ns}/visual_odometry", "image", c[0][0]) for ns, c in (("a", COLOUR), ("b", INFRA))]
    assert [node.mode for node in make_plan(tmp_path, messages, *two).nodes] == ["rgbd", "stereo"]
    tracker = make_plan(tmp_path, messages, only=("feature_tracker",))
    assert ALIGNED[0][0] in describe_nodes(tracker)["feature_tracker"]


@pytest.mark.parametrize(
    ("remap", "expected_error"),
    [
        (("ground_removal", "points", "/point"), "did you mean '/points'"),
        (("ground_removal", "cloud", "/points"), "unknown port 'cloud'"),
        (("visual_odometry", "image", "/points"), "takes sensor_msgs/msg/Image"),
        (("visual_odometry", "image", "/image"), "remap its other ports"),
    ],
)
def test_invalid_remap_error_names_the_cause(remap, expected_error, tmp_path):
    with pytest.raises(InputError, match=expected_error):
        make_plan(tmp_path, make_points("/points") + make_image("/image", "c"), remap)


def test_unaligned_depth_with_tf_is_preferred_to_the_infrared_pair(tmp_path):
    messages = COLOUR + DEPTH + INFRA + make_tf("color", "infra1", x=0.015)
    (node,) = make_plan(tmp_path, messages).nodes
    assert (node.mode, node.ports["image"]) == ("rgbd", COLOUR[0][0])
    assert (node.ports["depth"], node.ports["depth/camera_info"]) == (DEPTH[0][0], DEPTH[1][0])


@pytest.mark.parametrize(
    ("topics", "expected"),
    [
        ("/imu/data", "/imu/data"),
        ("/a/imu /camera/imu", "/camera/imu"),
        ("/a/imu /mounted", "/mounted"),
        (
            "/a/imu /camera/accel/sample /camera/gyro/sample",
            "/camera/gyro/sample /camera/accel/sample",
        ),
        ("/camera/accel/sample /camera/gyro/sample /camera/imu", "/camera/imu"),
        ("/camera/gyro/sample", ""),
    ],
)
def test_imu_of_the_camera_is_selected(topics, expected, tmp_path):
    samples = [
        (
            topic,
            serialization.IMU,
            1,
            make_imu(builders.make_header(1, topic), [0] * 3, [0, 0, 9.8]),
        )
        for topic in topics.split()
    ]
    (node,) = make_plan(tmp_path, COLOUR + samples + make_tf("color", "mounted")).nodes
    assert [topic for port, topic in node.ports.items() if "imu" in port] == expected.split()


def test_empty_remap_disables_an_optional_input(tmp_path):
    sample = make_imu(builders.make_header(1, "color"), [0] * 3, [0, 0, 9.8])
    messages = COLOUR + [(topic, serialization.IMU, 1, sample) for topic in ("/gyro", "/accel")]
    (node,) = make_plan(tmp_path, messages, ("visual_odometry", "imu", "")).nodes
    assert list(node.ports) == ["image", "camera_info"]
    with pytest.raises(InputError, match="unknown optional port 'image'"):
        make_plan(tmp_path, messages, ("visual_odometry", "image", ""))
