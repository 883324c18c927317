import cv2
import numpy as np
import pytest

from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.street import Route, make_street, make_winding_route
from ransac_perception.simulation.world import Box, World, make_pose_deg, make_room


def test_lidar_points_lie_on_the_surfaces_that_they_are_labelled_with():
    world = World(
        [Box(6, 0, (0.5, 0.5, 0.15)), Box(0, 5, (8, 2, 0.1), ground=True)], [(3, 0), (13, 2)]
    )
    mounting = make_pose_deg(0.2, 0, 1.5, roll=180, pitch=10)
    scan = SimulatedLidar(make_spinning_rays(64, -10, 40), mounting, noise=0).simulate_scan(world)
    x, y, z = (scan.points @ mounting[:3, :3].T + mounting[:3, 3]).T
    height = z - np.interp(x, [3, 13], [0, 2])
    assert np.abs(height[scan.box < 0]).max() < 1e-4
    assert height[scan.box == 0].max() == pytest.approx(0.15, abs=1e-4)
    assert scan.height[scan.box == 0].max() == pytest.approx(0.15, abs=1e-4)
    assert not scan.ground[scan.box == 0].any()
    assert np.abs(scan.height[scan.ground & (y < 3.9)]).max() < 1e-4
    assert scan.riser.any()


def test_no_ray_leaves_a_closed_room_in_whatever_order():
    rays = np.random.default_rng(0).standard_normal((5000, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    for pattern in rays, make_spinning_rays(16, -80, 80):
        scan = SimulatedLidar(pattern, noise=0).simulate_scan(World(make_room(8, 4, 3)))
        assert len(scan.points) == len(pattern)
        assert np.abs(np.abs(scan.world_points - (0, 0, 1.5)) / (4, 2, 1.5)).max(axis=1) == (
            pytest.approx(1, abs=1e-5)
        )


def test_a_tracker_finds_the_true_disparity():
    route = Route((40, 0))
    world, camera = make_street(route), SimulatedCamera()
    left, right = (
        eye.render_frame(world, np.eye(4)) for eye in (camera, camera.make_right_camera(0.3))
    )
    corners = cv2.goodFeaturesToTrack(left.image, 300, 0.01, 8)
    moved, _, _ = cv2.calcOpticalFlowPyrLK(left.image, right.image, corners, None, winSize=(9, 9))
    u, v = corners[:, 0].astype(int).T
    error = (corners - moved)[:, 0, 0] - camera.focal * 0.3 / left.depth[v, u]
    assert np.nanmedian(np.abs(error)) < 0.08


def test_distorted_rays_project_back_onto_their_pixels():
    distortion = np.array([-0.28, 0.07, 0.001, -0.002, 0.0])
    camera = SimulatedCamera(160, 120, 110.0, distortion=distortion)
    pixels, _ = cv2.projectPoints(camera._rays, np.zeros(3), np.zeros(3), camera.K, distortion)
    assert np.abs(pixels.reshape(120, 160, 2) - np.mgrid[:160, :120].T).max() < 0.01


def test_traffic_moves_and_a_long_route_stays_clear():
    route = make_winding_route(1000)
    world = make_street(route, traffic=3)
    assert route.length >= 1000
    assert all(route.has_clearance(box, 3) for box in world.boxes if not box.path)
    lidar = SimulatedLidar(make_spinning_rays(16, columns=256), noise=0)
    early, late = (lidar.simulate_scan(world, route.get_pose(world, 500), time) for time in (0, 1))
    assert not np.array_equal(early.points, late.points)
