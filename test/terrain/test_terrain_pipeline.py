"""The map's outputs, the limits and further sensors, from messages to messages."""

import math

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.point_cloud import CloudView, make_cloud
from ransac_perception.pipelines.ground_removal import GroundRemoval, GroundRemovalConfig
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room
from support import terrain_drives as drives

START_NS = 1_700_000_000 * 10**9
LIDAR, CAMERA = drives.SENSORS["32 beams"], drives.SENSORS["depth camera"]
MAP_OUTPUTS = frozenset({"~/scan", "~/occupancy", "~/elevation"})
STANDING = [np.eye(4)] * 2


class PipelineHost:
    """Feeds simulated sweeps to a live pipeline whose lidar is mounted by tf."""

    def __init__(self, requested=MAP_OUTPUTS, sensor=LIDAR, **parameters):
        self.pipeline = GroundRemoval(GroundRemovalConfig(deadline_ms=0, **parameters), live=True)
        self.pipeline.requested_outputs = frozenset(requested)
        self.push_mounting("lidar", sensor.mounting)

    def push_mounting(self, frame, pose):
        message = builders.make_tf_message(0, {("base_link", frame): pose})
        self.pipeline.push_message("/tf_static", message, 0.0)

    def push_odometry(self, time, pose):
        edges = {("odom", "base_link"): pose}
        message = builders.make_tf_message(START_NS + round(time * 1e9), edges)
        self.pipeline.push_message("/tf", message, time)

    def push_cloud(self, sweep, port="points", frame="lidar"):
        columns = dict(zip("xyz", sweep.points.T, strict=True))
        header = builders.make_header(START_NS + round(sweep.stamp * 1e9), frame)
        self.message = make_cloud(header, columns | {"t": (1e9 * sweep.times).astype("u4")})
        self.pipeline.push_message(port, self.message, sweep.stamp)

    def process_sweep(self, sweep, has_odometry=True):
        for offset, pose in zip((0, 0.1) * has_odometry, sweep.odometry, strict=False):
            self.push_odometry(sweep.stamp + offset, pose)
        self.push_cloud(sweep)
        self.result = self.pipeline.process_next_frame(math.inf)
        return self.result

    def receive_output(self, port):
        name = self.pipeline.outputs[port].type
        data = serialization.serialize_message(self.result.outputs[port](), name)
        return serialization.deserialize_message(bytes(data), name)

    def get_range(self, bearing_deg):
        scan = self.receive_output("~/scan")
        index = round((math.radians(bearing_deg) - scan.angle_min) / scan.angle_increment)
        return scan.ranges[index % len(scan.ranges)]

    def get_occupancy(self, sweep, x, y, radius=1):
        """The largest value within `radius` cells of a position in the world."""
        grid = self.receive_output("~/occupancy")
        corner = grid.info.origin.position
        position = (sweep.odom_from_world @ [x, y, 0, 1])[:2] - [corner.x, corner.y]
        column, row = (position // grid.info.resolution).astype(int)
        cells = grid.data.reshape(grid.info.height, grid.info.width)
        return cells[row - radius : row + radius + 1, column - radius : column + radius + 1].max()


def list_codes(result):
    return [finding.code for finding in result.health.findings]


def simulate_standing(boxes, sensor=LIDAR, profile=((0, 0),)):
    return next(drives.simulate_drive(sensor, World(boxes, profile), STANDING))


def test_outputs_keep_a_box_inside_the_blind_circle():
    host, world = PipelineHost(), World([Box(0, 0, (0.4, 0.4, 0.15))])
    for sweep in drives.simulate_drive(LIDAR, world, drives.make_approach(2.0, 3.0, -0.6)):
        assert not list_codes(host.process_sweep(sweep))
    assert not host.result.result.segmentation.obstacles.any()
    assert host.get_range(0) == pytest.approx(0.6, abs=0.15)
    assert np.isposinf(host.get_range(90))
    assert [host.get_occupancy(sweep, 0, y) for y in (0, 2)] == [100, 0]
    assert host.get_occupancy(sweep, 0, 9.4, radius=0) == -1  # between two rings
    messages = [host.receive_output(port) for port in ("~/scan", "~/occupancy", "~/elevation")]
    assert [message.header.frame_id for message in messages] == ["base_link", "odom", "odom"]
    assert {builders.get_stamp(m) for m in messages} == {builders.get_stamp(host.message)}
    assert messages[1].info.width * messages[1].info.resolution >= 20
    cloud = CloudView(messages[2])
    heights = (cloud.get_xyz() - sweep.odom_from_world[:3, 3]) @ sweep.odom_from_world[:3, 2]
    is_free = cloud.get_column("state") == rp.CellState.FREE
    assert len(cloud) == (messages[1].data >= 0).sum()
    assert np.abs(heights[is_free]).max() < 0.08
    assert heights[~is_free].max() == pytest.approx(0.15, abs=0.03)
    assert (heights[is_free] ** 2 < 9 * cloud.get_column("variance")[is_free]).mean() > 0.99


@pytest.mark.parametrize(("deskew", "state"), [(True, "applied"), (False, "off")])
def test_deskewing_moves_the_scan_and_keeps_the_clouds_bytes(deskew, state):
    host, world = PipelineHost(deskew=deskew), World(make_room(12, 12, 3))
    (sweep,) = drives.simulate_drive(LIDAR, world, [np.eye(4), make_pose_deg(0.2, yaw=9)])
    result = host.process_sweep(sweep)
    assert result.health.values["deskew"] == state
    error = abs(host.get_range(150) - 6 / math.cos(math.radians(30)))
    assert error < 0.08 if deskew else error > 0.2
    records = host.message.data.reshape(len(sweep.points), -1)
    expected = records[result.result.segmentation.obstacles].tobytes()
    assert host.receive_output("~/obstacles").data.tobytes() == expected


def test_without_odometry_only_a_map_subscriber_gets_a_finding():
    sweep = simulate_standing([Box(4, 0, (1, 1, 1))])
    host = PipelineHost({"~/scan", "~/obstacles"})
    assert not list_codes(host.process_sweep(sweep, has_odometry=False))
    assert host.get_range(0) == pytest.approx(3.5, abs=0.06)
    result = PipelineHost().process_sweep(sweep, has_odometry=False)
    assert list_codes(result) == ["missing_map_tf"]
    assert "odom -> base_link" in result.health.reason
    assert "~/occupancy" not in result.outputs


def test_map_is_not_built_without_a_subscriber():
    result = PipelineHost({"~/obstacles"}).process_sweep(simulate_standing([]))
    assert result.result.elevation_map is None


def test_frame_waits_for_odometry_then_extrapolates_then_reports_it_stale():
    host = PipelineHost()
    sweeps = list(drives.simulate_drive(LIDAR, World(), drives.make_approach(2.0, 1.2, 0)))
    host.process_sweep(sweeps[0])
    host.push_cloud(sweeps[1])
    assert host.pipeline.process_next_frame(0.15) is None
    host.push_odometry(0.2, sweeps[1].odometry[1])
    assert not list_codes(host.pipeline.process_next_frame(0.16))
    extrapolated = host.process_sweep(sweeps[2], has_odometry=False)
    assert extrapolated.health.values["deskew"] == "applied"
    assert np.allclose(extrapolated.result.elevation_map.odom_from_base, sweeps[2].odometry[0])
    host.push_cloud(sweeps[5])
    stale = host.pipeline.process_next_frame(0.5)
    assert list_codes(stale) == ["stale_odometry"]
    assert "~/occupancy" not in stale.outputs


def test_scan_has_drops_and_unobserved_directions_but_no_ceiling():
    host = PipelineHost()
    host.process_sweep(simulate_standing([], LIDAR, [(3, 0), (3, -0.3)]))
    assert np.abs(host.receive_output("~/scan").ranges[340:380] - 3).max() < 0.2
    host = PipelineHost(sensor=CAMERA)
    host.process_sweep(simulate_standing([], CAMERA))
    assert np.isnan(host.get_range(180))
    sensor = drives.SENSORS["tilted Mid-360"]
    host = PipelineHost(sensor=sensor)
    sweep = simulate_standing(make_room(10, 10, 2.5), sensor)
    host.process_sweep(sweep)
    assert host.get_range(0) == pytest.approx(5, abs=0.15)
    assert host.get_occupancy(sweep, 3, 0, radius=8) == 0


def test_limits_crop_and_thin_the_obstacles():
    boxes = [Box(0, 2, (1, 0.4, 1)), Box(5, 0, (1, 3, 3)), Box(0, -9, (3, 1, 1))]
    sweep, limits = simulate_standing(boxes), {"min_range": 3, "max_range": 7, "deskew": False}
    full = PipelineHost()
    full.process_sweep(sweep)
    assert [full.get_range(b) for b in (90, 0, -90)] == pytest.approx([1.8, 4.5, 8.5], abs=0.08)
    cropped = PipelineHost(max_obstacle_height=1.0, **limits)
    thinned = PipelineHost(max_obstacle_height=1.0, voxel_size=0.25, **limits)
    voxels = []
    for host in (cropped, thinned):
        host.process_sweep(sweep)
        points = CloudView(host.receive_output("~/obstacles")).get_xyz()
        assert np.abs(points[:, 0] - 4.5).max() < 0.1
        assert -0.15 < points[:, 2].max() < 0.03
        assert [np.isfinite(host.get_range(b)) for b in (90, 0, -90)] == [False, True, False]
        assert [host.get_occupancy(sweep, *p) == 100 for p in ((4.5, 0), (0, -8.5))] == [
            True,
            False,
        ]
        voxels.append([tuple(voxel) for voxel in np.floor(points / 0.25)])
    assert sorted(set(voxels[0])) == sorted(voxels[1])


def test_extra_sensor_is_merged_from_its_own_origin():
    world = World([Box(-1.5, 0, (0.3, 0.6, 0.15))], [(-3, -0.5), (-3, 0)])
    rear = drives.Sensor(CAMERA.make_rays, make_pose_deg(-0.3, 0, 0.5, pitch=15, yaw=180), 0.003)
    host = PipelineHost(sensor=CAMERA, extra_points=["/rear/points"])
    assert "/rear/points" in host.pipeline.get_input_ports()
    front_sweep, rear_sweep = (
        next(drives.simulate_drive(s, world, STANDING)) for s in (CAMERA, rear)
    )
    assert "/rear/points, because it has no cloud" in host.process_sweep(front_sweep).health.reason
    host.push_cloud(rear_sweep, "/rear/points", "rear")
    assert "no edge base_link -> rear" in host.process_sweep(front_sweep).health.reason
    host.push_mounting("rear", rear.mounting)
    assert "extra_points_unused" not in list_codes(host.process_sweep(front_sweep))
    assert host.get_range(180) == pytest.approx(1.35, abs=0.05)
    assert host.get_range(160) == pytest.approx(3 / math.cos(math.radians(20)), abs=0.2)
    assert host.get_occupancy(front_sweep, -1.4, 0) == 100
    points = CloudView(host.receive_output("~/obstacles")).get_xyz()
    points = points @ CAMERA.mounting[:3, :3].T + CAMERA.mounting[:3, 3]
    assert (np.abs(points - [-1.5, 0, 0.1]) < [0.2, 0.35, 0.1]).all(axis=1).sum() > 100


@pytest.mark.parametrize(
    "parameters",
    [{}, {"map_size": 1, "map_resolution": 0.125}, {"map_resolution": 2.0, "voxel_size": 0.001}],
)
def test_corrupt_points_and_times_give_valid_outputs(parameters):
    host, rng = PipelineHost(**parameters), np.random.default_rng(0)
    world = World([Box(2, 1, (1, 1, 1))], [(3, 0), (3, -0.5)])
    for index, sweep in enumerate(
        drives.simulate_drive(LIDAR, world, drives.make_approach(2, 1, 0))
    ):
        corrupt = rng.random(sweep.points.shape) < 0.01
        sweep.points[corrupt] = rng.choice([np.nan, np.inf, 0, 3e38, -1e-40], corrupt.sum())
        sweep.times[rng.integers(len(sweep.times), size=index)] = 4.0
        kept = slice(0 if index == 3 else None)  # one cloud is empty
        result = host.process_sweep(
            sweep._replace(points=sweep.points[kept], times=sweep.times[kept])
        )
        assert result.health.state in ("segmenting", "no ground")
        assert not (host.receive_output("~/scan").ranges < 0).any()
        assert np.isfinite(CloudView(host.receive_output("~/elevation")).get_xyz()).all()
        assert np.isfinite(CloudView(host.receive_output("~/obstacles")).get_xyz()).all()
        assert set(host.receive_output("~/occupancy").data) <= {-1, 0, 100}


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_range": 5, "max_range": 4},
        {"map_size": 400, "map_resolution": 0.05},
        {"voxel_size": 1e-9},
        {"extra_points": ["not a topic"]},
        {"extra_points": ["points"]},
    ],
)
def test_invalid_parameters_are_named(parameters):
    with pytest.raises(rp.ParameterError, match=next(iter(parameters))):
        GroundRemovalConfig(**parameters)
