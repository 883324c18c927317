"""The elevation map in simulated drives, and its rules on single cases."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.ground.elevation_map_image import render_map_image
from ransac_perception.simulation.world import Box, World, make_pose_deg
from support import terrain_drives as drives
from support.terrain_drives import OCCUPIED, SENSORS

LIDAR = SENSORS["32 beams"]
BOX = Box(0, 0, (0.4, 0.4, 0.15))
SCAN = next(drives.simulate_drive(LIDAR, World([Box(4, 0, (1, 1, 1))]), [np.eye(4)] * 2)).points
FLOOR = next(drives.simulate_drive(LIDAR, World(), [np.eye(4)] * 2)).points
for_each_sensor = pytest.mark.parametrize("sensor", SENSORS.values(), ids=SENSORS)


def count_occupied_cells(sweep, elevation_map, x, y, radius):
    cells = drives.get_world_cells(sweep, elevation_map, OCCUPIED)
    return int((np.hypot(cells[:, 0] - x, cells[:, 1] - y) < radius).sum())


def segment_at(segmenter, points, stamp, **pose):
    odom_from_base = make_pose_deg(**pose)
    return segmenter.segment(points, LIDAR.mounting, odom_from_base=odom_from_base, stamp=stamp)


@for_each_sensor
def test_low_box_is_occupied_inside_the_blind_circle(sensor):
    assert drives.is_box_retained(sensor, seed=0)


@for_each_sensor
def test_descending_kerb_is_occupied_inside_the_blind_circle(sensor):
    assert drives.is_kerb_retained(sensor, seed=0, depth=0.15)


@for_each_sensor
@pytest.mark.parametrize("depth", [1.2, 45.0], ids=["with returns", "without returns"])
def test_free_cells_end_at_a_dock_edge(sensor, depth):
    # Half a cell's diagonal, the drift over 10 m, and the range noise.
    assert -0.2 < drives.measure_dock_overshoot(sensor, seed=0, depth=depth) < 0.25


def test_slope_is_mapped_with_planar_odometry():
    world = World([Box(4, 1.5, (0.5, 0.5, 0.2))], [(0, 0), (30, 30 * math.tan(math.radians(8)))])
    poses = [world.get_standing_pose(x, 0, wheelbase=0.6) for x in np.arange(-3, 4.2, 0.2)]
    segmenter = rp.GroundSegmenter()
    for sweep in drives.simulate_drive(LIDAR, world, poses):
        segment_at(segmenter, sweep.points, sweep.stamp, x=sweep.world_from_base[0, 3])
    lane = np.mgrid[-2:6:0.1, -0.8:0.8:0.1].reshape(2, -1).T
    states = segmenter.elevation_map.get_states(lane)
    assert (states == rp.CellState.FREE).mean() > 0.9
    assert not np.isin(states, OCCUPIED).any()
    assert segmenter.elevation_map.get_states([3.9, 1.4]) == rp.CellState.OBSTACLE


def test_remembered_floor_becomes_a_drop_when_a_hatch_opens():
    segmenter, hatch = (
        rp.GroundSegmenter(),
        World([], [(2.5, 0), (2.5, -0.4), (4.5, -0.4), (4.5, 0)]),
    )
    for index, world in enumerate([World(), hatch]):
        (sweep,) = drives.simulate_drive(LIDAR, world, [np.eye(4)] * 2)
        segment_at(segmenter, sweep.points, 0.1 * index)
        states = segmenter.elevation_map.get_states([(x, 0) for x in np.arange(2.65, 3.1, 0.1)])
        assert (rp.CellState.FREE in states, rp.CellState.DROP in states) == (
            not index,
            bool(index),
        )


@for_each_sensor
def test_departed_pedestrian_is_cleared_within_a_second(sensor):
    assert drives.measure_clearing_delay(sensor, seed=6, speed=0.0) < 1.0
    assert drives.measure_clearing_delay(sensor, seed=2, speed=2.0) < 1.0


@for_each_sensor
def test_drivable_cells_are_not_occupied(sensor):
    occupied_count, known_count = drives.count_drivable_cells(sensor, seed=1)
    assert known_count > 20_000
    assert occupied_count < 0.001 * known_count


@pytest.mark.parametrize("speed", [0.15, 2.0])
def test_rays_over_a_low_box_do_not_clear_it(speed):
    sensor, poses = SENSORS["16 beams"], drives.make_approach(speed, 0.9, -1.6)
    counts = [
        count_occupied_cells(*step, 0, 0, 0.4)
        for step in drives.map_drive(sensor, World([BOX]), poses)
    ]
    assert counts[-1] >= 0.8 * max(counts) > 3


def test_low_box_remains_after_a_person_has_stepped_over_it():
    person = Box(0, 0, (0.5, 0.5, 1.7), path=lambda time: (0, 0 if 1.0 < time < 1.5 else 9, 0))
    poses = drives.make_approach(2.0, 1.8, -1.2) + [make_pose_deg(-1.2)] * 14
    *_, (sweep, elevation_map) = drives.map_drive(LIDAR, World([BOX, person]), poses)
    cells = drives.get_world_cells(sweep, elevation_map, OCCUPIED)
    assert len(cells[np.hypot(*cells.T[:2]) < 0.3]) > 8
    assert cells[np.hypot(*cells.T[:2]) < 0.5, 2].max() < 0.25


def test_floor_under_a_table_does_not_clear_it():
    table = Box(0, 0, (0.8, 1.2, 0.04), lift=0.7)
    steps = drives.map_drive(SENSORS["16 beams"], World([table]), drives.make_approach(2, 4, -0.6))
    counts = [count_occupied_cells(*step, 0, 0, 0.8) for step in steps]
    assert counts[-1] >= 0.8 * max(counts) > 8


@pytest.mark.parametrize("drift", [{"z": 0.03}, {"pitch": 0.3}, {"roll": -0.3, "z": -0.02}])
def test_drift_in_height_and_tilt_neither_clears_nor_bends_the_map(drift):
    segmenter, world = rp.GroundSegmenter(), World([BOX])
    for index, sweep in enumerate(
        drives.simulate_drive(LIDAR, world, drives.make_approach(2, 5, -0.6))
    ):
        error = make_pose_deg(**{name: index * value for name, value in drift.items()})
        pose = sweep.world_from_base @ error
        segmenter.segment(sweep.points, LIDAR.mounting, odom_from_base=pose, stamp=sweep.stamp)
    elevation_map = segmenter.elevation_map
    floor = elevation_map.get_cell_points(elevation_map.state == rp.CellState.FREE)
    assert np.percentile(np.abs((floor - pose[:3, 3]) @ pose[:3, 2]), 99) < 0.04
    assert (elevation_map.get_states([[-0.15, 0], [0, 0]]) == rp.CellState.OBSTACLE).all()


@pytest.mark.parametrize(
    ("stamp", "pose", "codes"),
    [(0.3, {"x": 1.0}, ["map_reset"]), (0.3, {"yaw": 30}, ["map_reset"]), (0.0, {}, [])],
    ids=["translation", "rotation", "bag loop"],
)
def test_map_restarts_after_a_jump(stamp, pose, codes):
    segmenter = rp.GroundSegmenter()
    for index in range(3):
        segment_at(segmenter, SCAN, 0.1 * index)
    assert (segmenter.elevation_map.occupancy == 100).any()
    result = segment_at(segmenter, FLOOR[FLOOR[:, 0] < 0], stamp, **pose)
    assert [finding.code for finding in result.findings if finding.code == "map_reset"] == codes
    assert not (segmenter.elevation_map.occupancy == 100).any()


@pytest.mark.parametrize("period", [0.02, 0.1, 0.5])
@pytest.mark.parametrize("speeds", [[30, 30, 31, 29], [0, 2, -2, 0]])
def test_fast_or_abrupt_motion_is_no_jump(period, speeds):
    segmenter = rp.GroundSegmenter()
    for index, x in enumerate(np.cumsum([0, *speeds]) * period):
        assert segment_at(segmenter, FLOOR, index * period, x=x).ok


def test_labels_do_not_depend_on_the_poses():
    plain, mapping, rng = rp.GroundSegmenter(), rp.GroundSegmenter(), np.random.default_rng(0)
    for index in range(4):
        pose = dict(zip(("x", "z", "pitch"), rng.normal(0, 0.1, 3), strict=True))
        expected = plain.segment(SCAN, LIDAR.mounting).labels
        assert np.array_equal(segment_at(mapping, SCAN, 0.1 * index, **pose).labels, expected)


@pytest.mark.parametrize(("x", "y"), [(3.3, 0), (-4.1, 5.2), (0, -7.7), (40, 0)])
def test_window_keeps_positions_and_erases_what_it_leaves(x, y):
    segmenter, far = rp.GroundSegmenter(), 5e6
    segment_at(segmenter, SCAN, 0.0, x=far, y=-far)
    elevation_map = segmenter.elevation_map
    before = elevation_map.get_cell_points(elevation_map.occupancy == 100)
    segment_at(segmenter, SCAN[:0], 10.0, x=far + x, y=y - far)
    is_inside = (np.abs(before[:, :2] - [far + x, y - far]) < 10).all(axis=1)
    after = elevation_map.get_cell_points(elevation_map.occupancy == 100)
    assert np.abs(before[:, 0] - far - 3.5).max() < 0.2
    assert np.allclose(after, before[is_inside], rtol=0, atol=1e-3)
    assert is_inside.any() == (x != 40)


def test_copies_continue_identically_and_threads_do_not_interfere():
    segmenter = rp.GroundSegmenter(map_size=12, map_resolution=0.2)
    segment_at(segmenter, SCAN, 0.0)
    copies = [segmenter, copy.deepcopy(segmenter), pickle.loads(pickle.dumps(segmenter))]
    for each in copies[1:]:
        for _ in range(4):
            segment_at(each, FLOOR, 0.1, x=0.2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: segment_at(segmenter, FLOOR, 0.1, x=0.2), range(4)))
    assert segmenter.elevation_map.state.shape == (60, 60)
    for each in copies[1:]:
        assert np.array_equal(each.elevation_map.height, segmenter.elevation_map.height, True)
    segmenter.reset()
    assert segmenter.elevation_map is None


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"odom_from_base": np.eye(3)}, "odom_from_base"),
        ({"odom_from_base": 2 * np.eye(4)}, "odom_from_base"),
        ({"odom_from_base": make_pose_deg(1e30)}, "odom_from_base"),
        ({"odom_from_base": np.eye(4), "stamp": math.nan}, "stamp"),
    ],
)
def test_invalid_pose_or_stamp_is_named(arguments, name):
    with pytest.raises(rp.InputError, match=name):
        rp.GroundSegmenter().segment(SCAN, **arguments)


def test_image_shows_an_obstacle_ahead_above_the_centre():
    segmenter = rp.GroundSegmenter()
    segment_at(segmenter, SCAN, 0.0)
    rows, columns = np.nonzero(render_map_image(segmenter.elevation_map)[:400, :, 2] == 240)
    assert (np.median(rows), np.median(columns)) == pytest.approx((130, 200), abs=3)
