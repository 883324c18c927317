"""The segmenter against the simulator's truth, in scenes where ground filters fail."""

import dataclasses

import numpy as np
import pytest

import ransac_perception as rp
from ransac_perception.simulation.camera_simulator import BODY_FROM_OPTICAL
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room
from support.ground_scenes import (
    LIDARS,
    RAMP,
    get_codes,
    make_box_scenes,
    make_lidar,
    make_lying_person,
    make_pinhole_rays,
    score_boxes,
)

ROOF = LIDARS["64 beams at 1.8 m"]
DOME = LIDARS["128 beams at 1 m"]
YARD = World([Box(6, 2, (4, 2, 1.5)), Box(-5, -4, (1, 1, 1)), Box(0, 12, (30, 0.3, 3))])
every_lidar = pytest.mark.parametrize("sensor", LIDARS.values(), ids=LIDARS)


def mask_within_range(scan, metres):
    return np.hypot(*scan.world_points.T[:2]) < metres


def assert_labels_correct(scan, result, max_range=20, min_recall=0.97):
    """Near ground is found, and nothing that is clearly above it is lost."""
    near = mask_within_range(scan, max_range)
    assert result.ground[scan.ground & near].mean() > min_recall
    assert result.obstacles[~scan.ground & (scan.height > 0.2) & near].all()


@every_lidar
@pytest.mark.parametrize("ramp", [False, True], ids=["flat", "ramp"])
def test_15_cm_box_is_an_obstacle_and_the_ramp_is_ground(sensor, ramp):
    box_recall, ground_recall = score_boxes(sensor, make_box_scenes(ramp, count=6, seed=5))
    assert box_recall == 1
    assert ground_recall > 0.98


HARD_BOXES = {  # the sensor, the ramp, and the scene's number
    "two level tops in the blind circle": ("16 beams at 0.8 m", False, 95),
    "in line with the ramp's first ring": ("16 beams at 0.8 m", True, 86),
    "level with the ramp beside it": ("16 beams at 0.8 m", True, 164),
    "level with the ramp behind it": ("depth camera at 0.5 m", True, 81),
}


@pytest.mark.parametrize(("sensor", "ramp", "number"), HARD_BOXES.values(), ids=HARD_BOXES)
def test_box_coplanar_with_other_returns_is_an_obstacle(sensor, ramp, number):
    *_, world = make_box_scenes(ramp, number + 1, seed=77)
    assert score_boxes(LIDARS[sensor], [world] * 3, step=0.11)[0] == 1


@every_lidar
def test_height_and_noise_are_estimated_from_the_first_scan(sensor):
    scan = sensor.simulate_scan(YARD)
    result = rp.GroundSegmenter().segment(scan.points)
    assert result.ok
    assert result.sensor_height == pytest.approx(sensor.base_from_lidar[2, 3], abs=0.01)
    assert result.tilt_deg < 0.2
    assert (
        np.percentile(np.abs(result.height - scan.height)[mask_within_range(scan, 20)], 99) < 0.06
    )
    assert_labels_correct(scan, result)


@pytest.mark.parametrize("sigma", [0.005, 0.02, 0.04])
def test_band_covers_the_noise(sigma):
    points = ROOF.simulate_scan(World()).points
    points[:, 2] = np.random.default_rng(0).normal(-1.8, sigma, len(points))
    result = rp.GroundSegmenter().segment(points)
    assert result.noise == pytest.approx(sigma, rel=0.3)
    assert result.ground.mean() > 0.985


@pytest.mark.parametrize("shift", [-20, -1, 1.8, 5])
def test_the_origin_may_be_at_any_height(shift):
    scan = ROOF.simulate_scan(YARD)
    assert_labels_correct(scan, rp.GroundSegmenter().segment(scan.points + np.array([0, 0, shift])))


ROTATIONS = {
    "upside down": make_pose_deg(roll=180),
    "tilted": make_pose_deg(roll=10, pitch=40, yaw=70),
    "optical": BODY_FROM_OPTICAL,
}


@pytest.mark.parametrize("rotation", ROTATIONS.values(), ids=ROTATIONS)
def test_any_mounting_gives_the_upright_labels_or_reports_no_ground(rotation):
    points = ROOF.simulate_scan(World(YARD.boxes[:2])).points
    upright = rp.GroundSegmenter().segment(points).labels
    rotated = points @ rotation[:3, :3]
    assert (rp.GroundSegmenter().segment(rotated, rotation).labels == upright).mean() > 0.999
    assert (rp.GroundSegmenter(up=rotation[2, :3]).segment(rotated).labels == upright).mean() > 0.99
    unmounted = rp.GroundSegmenter().segment(rotated)
    assert get_codes(unmounted) == ["no_ground"]
    assert unmounted.obstacles.all()


def test_a_cloud_in_a_world_frame_is_centred_on_the_robot():
    scan, world_from_base = ROOF.simulate_scan(YARD), make_pose_deg(400, -250, 30, yaw=50)
    points = scan.world_points @ world_from_base[:3, :3].T + world_from_base[:3, 3]
    result = rp.GroundSegmenter().segment(points, np.linalg.inv(world_from_base))
    assert_labels_correct(scan, result)
    assert np.allclose(result.plane, world_from_base, atol=0.02)


@every_lidar
def test_a_corridor_is_healthy_though_walls_hold_most_points(sensor):
    scan = sensor.simulate_scan(World(make_room(40, 1.8, 2.4)))
    result = rp.GroundSegmenter().segment(scan.points)
    assert result.ok
    assert result.inlier_fraction > 0.9
    assert_labels_correct(scan, result, min_recall=0.93)


@pytest.mark.parametrize("height", [0.3, 1.0, 1.5])
@pytest.mark.parametrize(
    "rays",
    [make_spinning_rays(16, -15, 15), make_spinning_rays(64, -45, 45, 512), make_pinhole_rays()],
)
def test_table_tops_and_the_ceiling_are_never_ground(rays, height):
    centres = [(x, y) for x in (-5, -2.5, 2.5, 5) for y in (-4, -1.5, 1.5, 4)]
    tables = [Box(x, y, (1.6, 0.9, 0.04), lift=0.72) for x, y in centres]
    scan = make_lidar(rays, height).simulate_scan(World(make_room(16, 14, 2.5) + tables))
    result = rp.GroundSegmenter().segment(scan.points)
    assert result.sensor_height == pytest.approx(height, abs=0.02)
    assert_labels_correct(scan, result, min_recall=0.95)


def test_robot_roof_is_not_ground_and_body_box_invalidates_it():
    scan = make_lidar(make_spinning_rays(64, -45, 10), 1.8).simulate_scan(
        World([Box(0, 0, (2.6, 1.6, 1.4))])
    )
    assert_labels_correct(scan, rp.GroundSegmenter().segment(scan.points))
    segmenter = rp.GroundSegmenter(body_box=(-1.4, -0.9, 0.1, 1.4, 0.9, 1.5))
    labels = segmenter.segment(scan.points, make_pose_deg(z=1.8)).labels
    assert np.array_equal(labels == rp.Label.INVALID, scan.box == 0)


def test_with_no_ground_in_view_everything_is_an_obstacle():
    indoors = DOME.simulate_scan(World(make_room(6, 5, 2.4)))
    rng = np.random.default_rng(0)
    wall = rng.uniform((4, -5, -1), (4.02, 5, 2), (5000, 3))
    clutter = [rng.uniform(-1, 1, (n, 3)) * (r, r, 3) for n in (2000, 130_000) for r in (5, 40)]
    segmenter = rp.GroundSegmenter()
    for points in (indoors.points[indoors.height > 0.3], wall, *clutter):
        assert segmenter.segment(indoors.points).ok  # which must not help the next scan
        result = segmenter.segment(points)
        assert get_codes(result) == ["no_ground"]
        assert result.obstacles.all()
        assert result.plane is None


@pytest.mark.parametrize("sensor", [ROOF, DOME], ids=["64", "128"])
@pytest.mark.parametrize(
    ("kerb", "step", "is_obstacle"),
    [
        (0.06, 0.1, False),
        (0.15, 0.1, True),
        (0.15, 0.22, False),
        (0.08, 0.05, True),
        (0.3, 0.2, True),
    ],
)
def test_kerb_is_an_obstacle_only_above_step_height(sensor, kerb, step, is_obstacle):
    scan = sensor.simulate_scan(World([Box(0, 15, (100, 20, kerb), ground=True)]))
    result = rp.GroundSegmenter(step_height=step).segment(scan.points)
    x, y, _ = scan.world_points.T
    marked = np.histogram(x[result.obstacles & (np.abs(y - 5) < 0.7)], np.arange(-4, 5))[0]
    assert marked.all() if is_obstacle else not marked.any()
    assert result.ground[y < 4.8].mean() > 0.995


@pytest.mark.parametrize("distance", [6.0, 6.5, 7.0])
def test_a_low_wall_that_one_beam_hits_is_no_slope(distance):
    scan = LIDARS["16 beams at 0.3 m"].simulate_scan(
        World([Box(distance + 0.15, 0, (0.3, 40, 0.35))])
    )
    ahead = (scan.box == 0) & (np.abs(scan.points[:, 1]) < 3)
    assert rp.GroundSegmenter().segment(scan.points).obstacles[ahead].all()


def make_stairs(start, rise):
    return [(start + 0.28 * i, rise * (i + j)) for i in range(10) for j in (0, 1)]


@pytest.mark.parametrize("sensor", [ROOF, DOME, LIDARS["depth camera at 0.5 m"]])
@pytest.mark.parametrize(
    "profile", [make_stairs(5, 0.17), [(5, 0), (8, 2.1)]], ids=["stairs", "bank"]
)
def test_stairs_up_and_steep_banks_are_obstacles(sensor, profile):
    scan = sensor.simulate_scan(World(profile=profile))
    result = rp.GroundSegmenter().segment(scan.points)
    near = mask_within_range(scan, 10)
    assert result.obstacles[near & (scan.world_points[:, 2] > 0.3)].mean() > 0.99
    assert result.ground[near & (scan.world_points[:, 0] < 4.8)].mean() > 0.99


DROPS = {
    "ditch": (ROOF, [(5, 0), (5, -0.8), (7, -0.8), (7, 0)]),
    "stairs down": (DOME, make_stairs(1.4, -0.17)),
    "dock": (ROOF, [(2, 0), (2, -1.2)]),
    "low dock": (ROOF, [(6, 0), (6, -0.4)]),
    "dock, 16 beams": (LIDARS["16 beams at 0.8 m"], [(4, 0), (4, -1.2)]),
    "dock, camera": (make_lidar(make_pinhole_rays(), 0.5), [(1.8, 0), (1.8, -1.0)]),
}


@pytest.mark.parametrize(("sensor", "profile"), DROPS.values(), ids=DROPS)
def test_surface_under_the_robot_is_ground_and_drops_are_marked(sensor, profile):
    scan = sensor.simulate_scan(World(profile=profile))
    result = rp.GroundSegmenter().segment(scan.points)
    (x, _, z), near, edge = scan.world_points.T, mask_within_range(scan, 12), profile[0][0]
    assert result.sensor_height == pytest.approx(sensor.base_from_lidar[2, 3], abs=0.02)
    assert result.ground[near & (x < edge - 0.3)].mean() > 0.99
    assert result.drops[near & (z < -0.3)].mean() > 0.95
    assert result.obstacles[result.drops].all()
    marks = result.drop_marks[near[result.drops]]
    assert np.percentile(np.abs(marks[:, 2] + result.sensor_height), 95) < 0.1
    assert np.percentile(marks[:, 0], 2) > edge - 0.3


@pytest.mark.parametrize("start", [0.9, 1.0, 1.1])
def test_the_first_stair_down_is_a_drop_too(start):
    scan = DOME.simulate_scan(World(profile=make_stairs(start, -0.18)))
    first = mask_within_range(scan, 5) & (np.abs(scan.world_points[:, 2] + 0.18) < 0.01)
    assert rp.GroundSegmenter().segment(scan.points).drops[first].mean() > 0.9


@every_lidar
@pytest.mark.parametrize("along_ray", [False, True])
def test_reflections_under_the_road_change_no_labels_and_are_no_obstacles(sensor, along_ray):
    scan, rng = sensor.simulate_scan(YARD), np.random.default_rng(0)
    mirrored = scan.ground & (rng.random(len(scan.points)) < 0.02)
    points, depth = scan.points.copy(), rng.uniform(0.3, 1.5, mirrored.sum())
    if along_ray:
        points[mirrored] *= (1 - depth / points[mirrored, 2])[:, None]
    else:
        points[mirrored, 2] -= depth
    clean, result = (rp.GroundSegmenter().segment(p) for p in (scan.points, points))
    assert abs(result.sensor_height - clean.sensor_height) < 0.01
    assert result.obstacles[mirrored].mean() < 0.02
    assert (result.labels == clean.labels)[~mirrored].mean() > 0.995


def test_single_plane_mode_keeps_one_plane():
    scan = ROOF.simulate_scan(World(YARD.boxes, [(9, 0), (19, 10 * RAMP)]))
    result = rp.GroundSegmenter(single_plane=True).segment(scan.points)
    z = scan.world_points[:, 2]
    assert result.ground[scan.ground & (z < 0.01)].mean() > 0.99
    assert result.obstacles[(z > 0.2) & mask_within_range(scan, 20)].all()


def test_presets_and_the_slope_limit():
    slope = np.tan(np.radians(25))
    scan = DOME.simulate_scan(World([Box(-3, 0, (0.5, 0.5, 0.07))], [(3, 0), (13, 10 * slope)]))
    hill = (scan.world_points[:, 2] > 0.5) & mask_within_range(scan, 10)
    lid = (scan.box == 0) & (scan.height > 0.06)
    indoor, road, off_road = (
        rp.GroundSegmenter(preset=name).segment(scan.points).ground
        for name in ("indoor", "road", "off_road")
    )
    assert [indoor[lid].mean(), off_road[lid].mean()] == [0, 1]
    assert road[hill].mean() < 0.05
    assert off_road[hill].mean() > 0.95


def test_grass_is_ground_only_with_grass_height_and_tall_objects_remain():
    scan = dataclasses.replace(ROOF, rays=make_spinning_rays(columns=2000)).simulate_scan(
        World([Box(8, 0, (1, 1, 1))])
    )
    lawn = scan.ground & (scan.points[:, 0] > 4) & mask_within_range(scan, 15)
    scan.points[lawn, 2] += np.random.default_rng(0).uniform(0, 0.25, lawn.sum())
    result = rp.GroundSegmenter(grass_height=0.25).segment(scan.points)
    assert result.ground[lawn].mean() > 0.9
    assert result.obstacles[scan.height > 0.5].all()
    assert rp.GroundSegmenter().segment(scan.points).ground[lawn].mean() < 0.8


def test_an_edge_too_near_to_see_is_reported():
    sensor, world = make_lidar(make_pinhole_rays(80, 45), 0.5), World(profile=[(5, 0), (5, -1)])
    segmenter = rp.GroundSegmenter()
    scans = (
        sensor.simulate_scan(world, make_pose_deg(x)).points for x in [*np.linspace(0, 3, 12), 4.6]
    )
    assert [get_codes(segmenter.segment(points)) for points in scans] == [[]] * 12 + [
        ["height_changed"]
    ]


@pytest.mark.parametrize(("pitch", "moved"), [(0, False), (1, False), (2, True), (4, True)])
def test_persistent_tilt_against_the_mounting_is_reported(pitch, moved):
    points = (
        SimulatedLidar(make_spinning_rays(32, columns=512), make_pose_deg(z=1.8, pitch=pitch))
        .simulate_scan(YARD)
        .points
    )
    segmenter = rp.GroundSegmenter()
    reported = [get_codes(segmenter.segment(points, make_pose_deg(z=1.8))) for _ in range(25)]
    assert reported[:10] == [[]] * 10
    assert reported[-1] == ["mount_moved"] * moved
    assert segmenter.segment(points, make_pose_deg(z=1.8, pitch=pitch)).ok


def make_rubble(x, y, width, rng):
    """Stones of up to 30 cm that cover a square."""
    centres = rng.uniform(-width / 2, width / 2, (int(25 * width**2), 2))
    sizes = rng.uniform((0.1, 0.1, 0.05), (0.3, 0.3, 0.3), (len(centres), 3))
    return [
        Box(x + u, y + v, tuple(s), yaw=90 * u) for (u, v), s in zip(centres, sizes, strict=True)
    ]


LOW_OBJECTS = {
    "rubble, 1 m": lambda x, y, rng: make_rubble(x, y, 1, rng),
    "rubble, 2 m": lambda x, y, rng: make_rubble(x, y, 2, rng),
    "pallet": lambda x, y, rng: [Box(x, y, (1.2, 0.8, 0.144), yaw=rng.uniform(0, 180))],
    "person": make_lying_person,
}


@pytest.mark.parametrize("kind", LOW_OBJECTS)
@pytest.mark.parametrize("name", [name for name in LIDARS if name[:2] in ("16", "64")])
def test_rubble_pallets_and_lying_people_are_obstacles(name, kind):
    rng, kept = np.random.default_rng(0), []
    for distance in np.linspace(2.5, 9, 8):
        centre = distance * np.exp(1j * rng.uniform(0, 6))
        scan = LIDARS[name].simulate_scan(World(LOW_OBJECTS[kind](centre.real, centre.imag, rng)))
        high = (scan.box >= 0) & (scan.height > 0.13)
        if high.sum() > 5:
            kept.append(rp.GroundSegmenter().segment(scan.points).obstacles[high].mean())
    assert min(kept) > 0.85


def test_the_foot_of_a_ramp_at_the_end_of_the_range_hides_no_box():
    *_, box_on_the_foot = make_box_scenes(ramp=True, count=3)
    assert score_boxes(LIDARS["depth camera at 0.5 m"], [box_on_the_foot] * 4, step=0.12)[0] == 1


@pytest.mark.parametrize(("preset", "degrees"), [("road", 18), ("off_road", 25)])
def test_a_slope_near_the_limit_is_ground(preset, degrees):
    scan = ROOF.simulate_scan(World([], [(5, 0), (25, 20 * np.tan(np.radians(degrees)))]))
    ground = rp.GroundSegmenter(preset=preset).segment(scan.points).ground
    assert ground[scan.points[:, 0] > 5.5].mean() > 0.98
