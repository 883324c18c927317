"""Inputs that invite a plausible but wrong result: the labels are right, or a finding says why."""

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room
from support import ground_objects
from support.ground_faults import (
    OTHER_SENSORS,
    SENSORS,
    add_grass,
    is_lane_blocked,
    make_depth_camera,
    make_mid360,
    make_spinning_lidar,
    score_descents,
    score_empty_slopes,
    score_low_objects,
    segment_scan,
    transform_points,
)
from support.ground_scenes import get_codes, make_lying_person

ALL_SENSORS = SENSORS | OTHER_SENSORS
LIDARS = {name: sensor for name, sensor in ALL_SENSORS.items() if "camera" not in name}
CAMERA = SENSORS["depth camera at 1 m, pitched 20"]
ROOF_LIDAR = make_spinning_lidar(64, 1.8, noise=0.02)
YARD = World([Box(7, 3, (4, 2, 1.5)), Box(-5, -4, (1, 1, 1)), Box(0, 12, (30, 0.3, 3))])
every_sensor = pytest.mark.parametrize("sensor", ALL_SENSORS.values(), ids=ALL_SENSORS)
common_sensors = pytest.mark.parametrize("sensor", SENSORS.values(), ids=SENSORS)
every_lidar = pytest.mark.parametrize("sensor", LIDARS.values(), ids=LIDARS)


def make_step(edge, depth):
    return World(profile=[(edge, 0), (edge, -depth)])


def get_nearest_mark(marks):
    """The x of the nearest mark in the lane ahead."""
    return marks[np.abs(marks[:, 1]) < 0.6, 0].min()


@every_sensor
def test_descents_of_18_cm_are_marked_at_the_edge(sensor):
    marked = score_descents(sensor, 10, seed=1)
    assert len(marked) >= 4
    assert all(marked)


@pytest.mark.parametrize(("drop_height", "is_drop"), [(-1, False), (0.08, True)])
def test_drop_height_sets_the_smallest_drop(drop_height, is_drop):
    sensor = SENSORS["32 beams at 0.6 m"]
    result = segment_scan(sensor, sensor.simulate_scan(make_step(3, 0.12)), drop_height=drop_height)
    assert result.drops.any() == is_drop


@every_lidar
@pytest.mark.parametrize("surface", ["road", "slope"])
def test_low_objects_are_detected(sensor, surface):
    assert all(score_low_objects(sensor, surface, 4, seed=1))


def test_low_objects_on_a_lawn_are_detected():
    """One whose only ring is at 8 cm is within the band above 6 cm of grass."""
    detected = [score_low_objects(sensor, "lawn", 6, seed=1) for sensor in LIDARS.values()]
    assert np.concatenate(detected).mean() > 0.96


@pytest.mark.parametrize("distance", [12, 18, 25, 32])
def test_pallets_and_lying_people_are_detected_at_range(distance):
    rng = np.random.default_rng(0)
    boxes = [Box(0, distance, (1.2, 0.8, 0.144)), *make_lying_person(distance, 0, rng)]
    scan = make_spinning_lidar(128, 1.8, columns=2048).simulate_scan(World(boxes))
    obstacles = rp.GroundSegmenter().segment(scan.points).obstacles
    masks = [(scan.height > 0.09) & mask for mask in (scan.box == 0, scan.box > 0)]
    assert all(obstacles[mask].any() for mask in masks if mask.sum() >= 3)
    assert not obstacles[scan.ground].mean() > 0.001


@every_lidar
def test_single_rings_on_objects_between_10_and_20_m_are_obstacles(sensor):
    rng, detected = np.random.default_rng(4), []
    for time in range(10):
        centres = rng.uniform(10, 20, 3) * np.exp(1j * np.linspace(-0.4, 0.4, 3))
        boxes = [
            Box(c.real, c.imag, (1.2, 0.8, rng.uniform(0.12, 0.4)), 40 * time) for c in centres
        ]
        scan = sensor.simulate_scan(World(boxes), time=time)
        obstacles = segment_scan(sensor, scan).obstacles
        masks = [(scan.box == box) & (scan.height > 0.1) for box in range(3)]
        detected += [obstacles[mask].any() for mask in masks if mask.sum() >= 3]
    assert np.mean(detected) > 0.95


@pytest.mark.parametrize("time", range(4))
def test_depth_camera_noise_hides_no_box_and_makes_no_phantom(time):
    scan = CAMERA.simulate_scan(World([Box(3, 0.9, (0.4, 0.4, 0.2))]), time=time)
    result = segment_scan(CAMERA, scan)
    assert result.ok
    assert result.obstacles[(scan.box == 0) & (scan.height > 0.18)].mean() > 0.8
    assert result.ground[scan.ground].mean() > 0.99


@pytest.mark.parametrize("grass_height", [0.05, 0.12])
def test_lying_person_on_a_lawn_is_an_obstacle(grass_height):
    rng = np.random.default_rng(0)
    scan = ROOF_LIDAR.simulate_scan(World(make_lying_person(7, 0, rng)))
    add_grass(scan, ROOF_LIDAR.base_from_lidar, grass_height, rng)
    assert segment_scan(ROOF_LIDAR, scan).obstacles[scan.height > 0.19].mean() > 0.95


@common_sensors
@pytest.mark.parametrize(("slope_deg", "preset"), [(-10, "road"), (12, "road"), (5, "indoor")])
def test_empty_slopes_leave_the_lane_free(sensor, slope_deg, preset):
    assert not any(score_empty_slopes(sensor, slope_deg, 4, seed=1, preset=preset))


@pytest.mark.parametrize(("height", "pitch"), [(1.0, 35), (0.4, -20)], ids=["top", "underside"])
def test_table_that_fills_the_view_is_not_the_floor(height, pitch):
    camera = make_depth_camera(height, pitch, 0.05, max_range=4)
    scan = camera.simulate_scan(World([Box(3, 0, (5.8, 9, 0.04), lift=0.72)]))
    segmenter = rp.GroundSegmenter()
    for _ in range(60):
        result = segmenter.segment(scan.points[scan.box == 0], camera.base_from_lidar)
        assert result.obstacles.all()
        assert get_codes(result) in (["floor_not_visible"], ["no_ground"])


@pytest.mark.parametrize(("depth", "approach_count"), [(1.2, 0), (1.2, 12), (0.25, 12)])
@pytest.mark.parametrize("axle_height", [0, 0.3])
def test_lower_level_that_fills_the_view_stays_a_drop(depth, approach_count, axle_height):
    world, segmenter = make_step(6, depth), rp.GroundSegmenter()
    mounting = make_pose_deg(z=-axle_height) @ CAMERA.base_from_lidar
    approach, at_edge = (CAMERA.simulate_scan(world, make_pose_deg(x)).points for x in (0, 5.6))
    assert all(segmenter.segment(approach, mounting).ok for _ in range(approach_count))
    for _ in range(60):
        result = segmenter.segment(at_edge[::7], mounting)
        assert get_codes(result) == ["floor_not_visible"]
        assert result.obstacles.all()
    assert result.drops.mean() > 0.9
    assert get_nearest_mark(transform_points(mounting, result.drop_marks)) < 0.6
    assert segmenter.segment(approach, mounting).ok


def test_height_warning_lasts_without_tf():
    camera, world, segmenter = (
        make_depth_camera(0.5, 0, 0.05),
        make_step(5, 1),
        rp.GroundSegmenter(up=(0, -1, 0)),
    )
    approach, at_edge = (
        camera.simulate_scan(world, make_pose_deg(x)).points[::7] for x in (0, 4.6)
    )
    assert all(segmenter.segment(approach).ok for _ in range(12))
    assert all(get_codes(segmenter.segment(at_edge)) == ["height_changed"] for _ in range(200))
    assert segmenter.segment(approach).ok


def test_base_height_accepts_a_high_base_frame():
    points, mounting = ROOF_LIDAR.simulate_scan(YARD).points, make_pose_deg(z=0.85)
    unconfigured = rp.GroundSegmenter().segment(points, mounting)
    assert get_codes(unconfigured) == ["floor_height_mismatch"]
    assert unconfigured.found_ground
    assert rp.GroundSegmenter(base_height=0.95).segment(points, mounting).ok


def test_gradual_change_of_the_body_height_is_accepted():
    segmenter, mounting = rp.GroundSegmenter(), make_depth_camera(0.1, 10).base_from_lidar
    for height in [0.2] * 12 + list(np.linspace(0.2, 0.6, 12)):
        points = make_depth_camera(height, 10, 0.05).simulate_scan(World()).points
        assert segmenter.segment(points[::7], mounting).ok


def test_ground_that_returns_nothing_is_reported_and_vehicles_stay_obstacles():
    cars = [Box(x, y, (4.2, 1.8, 1.4)) for x in (-22, -15, 10, 16, 23) for y in (-4, 4)]
    scan = ROOF_LIDAR.simulate_scan(World(cars))
    is_kept = ~scan.ground | (np.hypot(*scan.points.T[:2]) < 6)
    result = rp.GroundSegmenter().segment(scan.points[is_kept])
    assert get_codes(result) == ["missing_ground"]
    assert result.obstacles[scan.height[is_kept] > 0.3].all()


@pytest.mark.parametrize("missing", [0.0, np.nan])
def test_sector_that_loses_its_returns_is_reported_until_they_return(missing):
    points, segmenter = ROOF_LIDAR.simulate_scan(YARD).points[::3], rp.GroundSegmenter()
    assert all(segmenter.segment(points).ok for _ in range(12))
    blocked = np.where(points[:, :1] > 0, missing, points)
    assert all(get_codes(segmenter.segment(blocked)) == ["blocked_sector"] for _ in range(100))
    assert segmenter.segment(points).ok


@pytest.mark.parametrize(
    "sensor", [*SENSORS.values(), ROOF_LIDAR], ids=[*SENSORS, "64 beams at 1.8 m"]
)
def test_quay_edge_without_returns_beyond_it_is_reported_and_marked(sensor):
    scan = sensor.simulate_scan(make_step(1.9, 500))
    result = segment_scan(sensor, scan)
    assert get_codes(result) == ["missing_ground"]
    marks = transform_points(sensor.base_from_lidar, result.drop_marks)
    assert get_nearest_mark(marks) == pytest.approx(1.9, abs=0.35)
    assert len(marks) == result.drops.sum()


FRAMES = {
    "base_link": make_pose_deg(),
    "base_link on an axle": make_pose_deg(z=0.3),
    "odom": make_pose_deg(-8, 5, yaw=60),
    "imu_link": make_pose_deg(-0.3, 0.1, 0.35, yaw=90),
}


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("sensor", [ROOF_LIDAR, SENSORS["16 beams at 0.6 m"]], ids=["64", "16"])
def test_edge_is_marked_whatever_frame_the_cloud_is_in(sensor, frame):
    scan, floor_from_cloud = sensor.simulate_scan(make_step(4.4, 1.2)), FRAMES[frame]
    points = transform_points(np.linalg.inv(floor_from_cloud) @ sensor.base_from_lidar, scan.points)
    mounting = np.eye(4) if "base_link" in frame else floor_from_cloud
    marks = rp.GroundSegmenter().segment(points, mounting).drop_marks
    marks = transform_points(floor_from_cloud, marks)
    assert get_nearest_mark(marks) == pytest.approx(4.4, abs=0.4)
    assert np.abs(marks[:, 2]).max() < 0.1


def mirror_rays(sensor, world, scan, is_mirrored):
    """Replace the chosen ground returns by the mirror images that a glossy floor shows."""
    upside_down = np.diag([1.0, 1, -1, 1]) @ sensor.base_from_lidar
    boxes_only = World(
        [Box(**vars(box) | {"lift": box.lift + 100}) for box in world.boxes], [(0, -100)]
    )
    rays = sensor.rays[scan.ray[is_mirrored]]
    ranges = boxes_only.cast_rays(rays, upside_down, 0.0, 0.003).distance
    scan.points[is_mirrored] = rays * ranges[:, None]


@pytest.mark.parametrize("name", ["depth camera at 0.35 m, level", *SENSORS])
def test_glossy_floor_is_no_drop(name):
    sensor, world = ALL_SENSORS[name], World(make_room(12, 9, 2.5))
    scan = sensor.simulate_scan(world)
    is_mirrored = scan.ground & (np.random.default_rng(0).random(len(scan.ground)) < 0.3)
    mirror_rays(sensor, world, scan, is_mirrored)
    result = segment_scan(sensor, scan, preset="indoor")
    assert result.drops[is_mirrored].mean() < 0.02
    assert not is_lane_blocked(result, scan.points, sensor.base_from_lidar, length=4.5)
    assert result.ground[scan.ground & ~is_mirrored].mean() > 0.95


def test_puddle_that_mirrors_a_wall_is_no_drop():
    world = World([Box(14, 0, (0.3, 30, 6))])
    scan = ROOF_LIDAR.simulate_scan(world)
    is_puddle = scan.ground & (np.hypot(scan.world_points[:, 0] - 7, scan.world_points[:, 1]) < 2)
    mirror_rays(ROOF_LIDAR, world, scan, is_puddle)
    assert segment_scan(ROOF_LIDAR, scan).drops[is_puddle].mean() < 0.02


@pytest.mark.parametrize(
    "sensor", [ROOF_LIDAR, *list(SENSORS.values())[:3]], ids=["64", "16", "32", "Mid-360"]
)
def test_rain_is_reported_and_removed_but_poles_and_wires_stay(sensor):
    thin = [Box(4, 1, (0.04, 0.04, 2)), Box(3, -2, (0.03, 2, 0.03), lift=0.4)]
    scan, rng = sensor.simulate_scan(World(thin + YARD.boxes)), np.random.default_rng(0)
    assert segment_scan(sensor, scan).ok
    ranges, rain_ranges = np.linalg.norm(scan.points, axis=1), rng.uniform(1, 8, len(scan.points))
    is_rain = (rng.random(len(ranges)) < 0.03) & (rain_ranges < 0.7 * ranges)
    scan.points[is_rain] *= (rain_ranges / ranges)[is_rain, None]
    result = segment_scan(sensor, scan)
    assert get_codes(result) == ["airborne_returns"]
    assert result.obstacles[is_rain].mean() < 0.3
    is_thin = np.isin(scan.box, (0, 1)) & (scan.height > 0.15) & ~is_rain
    assert result.obstacles[is_thin].mean() > 0.9


@pytest.mark.parametrize("kind", ["random bytes", "byte order"])
def test_corrupt_coordinates_are_an_error(kind):
    points = ROOF_LIDAR.simulate_scan(YARD).points.byteswap()
    if kind == "random bytes":
        points = np.frombuffer(np.random.default_rng(0).bytes(points.nbytes), "f4").reshape(-1, 3)
    result = rp.GroundSegmenter().segment(points)
    assert get_codes(result) == ["corrupt_cloud"]
    assert not result.ground.any()


@pytest.mark.parametrize("z", [0.0, 0.2])
def test_planar_scan_is_not_a_floor(z):
    sensor = make_spinning_lidar(16, 0.2)
    points = sensor.simulate_scan(World(make_room(9, 6, 2.5) + YARD.boxes[1:2])).points
    ring = points[np.abs(points[:, 2] / np.hypot(*points.T[:2]) - 0.0175) < 0.005]
    result = rp.GroundSegmenter().segment(ring * (1, 1, 0) + (0, 0, z))
    assert get_codes(result) in (["planar_scan"], ["no_ground"])
    assert result.obstacles.all()


@pytest.mark.parametrize("pitch", [30, 40])
def test_pitched_sensor_without_tf_is_never_ok(pitch):
    rng = np.random.default_rng(0)
    for index in range(15):
        boxes = [Box(*rng.uniform(-6, 6, 2), tuple(rng.uniform(0.3, 1.5, 3))) for _ in range(8)]
        room = make_room(*rng.uniform(7, 20, 2), 2.6) if index % 3 else []
        scan = make_mid360(rng.uniform(0.4, 1.2), pitch, index).simulate_scan(World(boxes + room))
        result = rp.GroundSegmenter().segment(scan.points)
        assert not (result.ok and result.ground[scan.height > 0.15].any())


@pytest.mark.parametrize("height", [0.15, 0.25, 0.35])
@pytest.mark.parametrize("edge", [1.5, 3.3, 4.3, 5.8])
def test_platform_between_rings_or_in_the_blind_circle_is_no_slope(edge, height):
    sensor = SENSORS["16 beams at 0.6 m"]
    scan = sensor.simulate_scan(World([Box(edge + 10, 0, (20, 40, height), ground=True)]))
    assert is_lane_blocked(
        segment_scan(sensor, scan), scan.points, sensor.base_from_lidar, edge + 1.5
    )


@pytest.mark.parametrize("x", [2.6, 3.4, 5.2])
def test_box_beside_a_kerb_of_its_height_is_an_obstacle(x):
    boxes = [Box(x, 1.2, (0.6, 0.6, 0.15)), Box(0, 12, (60, 20, 0.15), ground=True)]
    sensor = SENSORS["16 beams at 0.6 m"]
    scan = sensor.simulate_scan(World(boxes))
    assert segment_scan(sensor, scan).obstacles[(scan.box == 0) & (scan.height > 0.1)].mean() > 0.75


def test_box_behind_a_crest_that_is_level_with_the_road_is_an_obstacle():
    world = World([Box(7, 0, (0.8, 0.8, 0.35))], [(5, 0), (15, -1.76)])
    scan = ROOF_LIDAR.simulate_scan(world)
    assert segment_scan(ROOF_LIDAR, scan).obstacles[scan.height > 0.15].mean() > 0.9


def test_real_scans_raise_no_false_alarm_but_snow_is_reported(data):
    without_floor = ("tilted", "livox")
    for name, scan in ground_objects.load_scans("").items():
        if not name.startswith(without_floor):
            expected = ["airborne_returns"] if name == "snow_wads" else []
            assert get_codes(rp.GroundSegmenter().segment(scan["points"])) == expected, name


def test_real_wet_road_keeps_its_vehicles(data):
    scan = ground_objects.load_scans("kitti07_0")["kitti07_0"]
    is_kept = (scan["ground"] != 1) | (np.hypot(*scan["points"].T[:2]) < 6)
    full = rp.GroundSegmenter().segment(scan["points"])
    result = rp.GroundSegmenter().segment(scan["points"][is_kept])
    assert get_codes(result) == ["missing_ground"]
    assert result.ground[((scan["object"] > 0) & (full.height > 0.3))[is_kept]].sum() < 100


def test_real_roads_keep_low_objects_and_have_few_phantoms(data):
    scans = list(ground_objects.load_scans("drive_kitti").values())[::2]

    def find_obstacles(points):
        return rp.GroundSegmenter().segment(points).obstacles

    for range_band, minimum in zip(ground_objects.RANGE_BANDS_M, (0.995, 0.97, 0.9), strict=True):
        detected = ground_objects.score_objects(find_obstacles, scans, range_band, 5, seed=3)
        assert np.mean(detected) >= minimum
    for scan in scans:
        result = rp.GroundSegmenter().segment(scan["points"])
        assert ground_objects.count_phantom_cells(scan, result.obstacles) <= 6
        assert not ground_objects.has_mark_on_open_road(scan, result.drop_marks)
