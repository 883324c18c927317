"""Each factor's Jacobian against finite differences, and preintegration against the truth."""

import numpy as np
import pytest

from ransac_perception.geometry.se3 import invert_pose, se3_exp, se3_log
from ransac_perception.motion import imu_preintegration as preintegration
from ransac_perception.odometry.backend import landmark_store
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.factors import (
    constant_velocity,
    ground_height,
    imu,
    random_walk,
    reprojection,
    visual,
    wheel,
    zero_velocity,
)
from ransac_perception.simulation.motion_sensors import ImuSimulator
from ransac_perception.simulation.world import make_pose_deg

FACTORS = [
    constant_velocity.linearize_constant_velocity,
    ground_height.linearize_ground_height,
    imu.linearize_accelerometer,
    imu.linearize_gravity,
    imu.linearize_gyroscope,
    random_walk.linearize_random_walk,
    visual.linearize_visual_motion,
    visual.linearize_visual_noise,
    wheel.linearize_wheels,
    zero_velocity.linearize_zero_velocity,
]


def differentiate(function, point, step=1e-6):
    offsets = step * np.eye(len(point))
    return np.transpose([function(point + d) - function(point - d) for d in offsets]) / (2 * step)


def make_random_node(rng, rotation):
    """A node whose measured rotations are `rotation`, as the Jacobians assume a small residual."""
    node = np.zeros(1, layout.NODE)[0]
    for record in (node, node["imu"]):
        for name in record.dtype.names:
            if record.dtype[name].base == np.float64:
                record[name] = rng.uniform(0.2, 1.0, record.dtype[name].shape)
    for name in ("visual_drift", "visual_noise"):
        node[name] = node[name] @ node[name].T + np.eye(6)
    node["base_from_camera"] = se3_exp(rng.normal(size=6))
    node["visual_motion"] = se3_exp(np.r_[rng.normal(size=3), rotation])
    node["imu"]["delta"][:3], node["wheel_scale_mask"] = rotation, 1.0
    return node


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("linearize", FACTORS, ids=lambda function: function.__name__)
def test_smoother_factor_jacobian_matches_finite_differences(linearize, seed):
    rng = np.random.default_rng(seed)
    states = rng.normal(0.0, 0.5, (2, layout.STATE_SIZE))
    node = make_random_node(rng, states[1, layout.ROTATION : layout.ROTATION + 3])

    def compute_rows(point):
        rows = np.zeros((layout.STATE_SIZE, layout.RESIDUAL + 1))
        return rows[: linearize(*point.reshape(2, -1), node, rows)]

    expected = differentiate(lambda point: compute_rows(point)[:, -1], states.ravel())
    assert abs(expected).max() > 0.1
    np.testing.assert_allclose(compute_rows(states.ravel())[:, :-1], expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_reprojection_jacobians_match_finite_differences(seed):
    rng, map_state = np.random.default_rng(seed), np.zeros(1, landmark_store.MAP_STATE)[0]
    map_state["depth_gain"], map_state["depth_coupling"] = 0.7, 0.4
    pose, anchor_pose = (se3_exp(rng.normal(0.0, 0.1, 6)) for _ in range(2))
    anchor = tuple(map(tuple, anchor_pose[:3].T))

    def linearize(point):
        map_state["poses"][0] = se3_exp(point[3:]) @ pose
        observation = 0.1, -0.2, 0.3, 500.0, 200.0
        return reprojection.linearize_observation(
            anchor, tuple(point[:3]), observation, map_state, 0, np.inf
        )

    point = np.r_[0.2, -0.1, 0.25, np.zeros(6)]
    expected = differentiate(lambda point: np.array(linearize(point)[0]), point)
    np.testing.assert_allclose(np.hstack(linearize(point)[1:4]), expected, atol=1e-4)


def compute_tumbling_pose(seconds):
    angles = 40 * np.sin(np.array([2.0, 3.0, 2.5]) * seconds)
    return make_pose_deg(*np.sin(np.array([3.0, 2.0, 4.0]) * seconds), *angles)


def preintegrate(parameters):
    simulator = ImuSimulator(1000.0, np.eye(4), 0.0, 0.0, (0.0,) * 3, (0.0,) * 3)
    samples = np.column_stack(simulator.simulate_samples(compute_tumbling_pose, -0.06, 0.16))
    samples[:, 1:4] *= 1.0 + parameters[preintegration.GYROSCOPE_SCALE_ERROR]
    mounting = se3_exp(np.r_[0, 0, 0, parameters[preintegration.MOUNTING_ERROR :][:3]])
    result = np.zeros(1, preintegration.PREINTEGRATION)[0]
    result["parameters"] = parameters
    preintegration.preintegrate_samples(
        samples, 0.0003, 0.1003, mounting, 1.0, (1e-4, 1e-3), result
    )
    return result


def test_preintegration_matches_the_true_motion():
    delta = preintegrate(np.zeros(preintegration.PARAMETER_COUNT))["delta"]
    start, end = compute_tumbling_pose(0.0003), compute_tumbling_pose(0.1003)
    first, last = (
        differentiate(lambda time: compute_tumbling_pose(time[0])[:3, 3], np.array([time]))[:, 0]
        for time in (0.0003, 0.1003)
    )
    gravity = np.array([0.0, 0.0, -9.81])
    velocity = last - first - 0.1 * gravity
    position = end[:3, 3] - start[:3, 3] - 0.1 * first - 0.005 * gravity
    rotation = se3_log(invert_pose(start) @ end)[3:]
    expected = np.r_[rotation, velocity @ start[:3, :3], position @ start[:3, :3]]
    np.testing.assert_allclose(delta, expected, atol=2e-5)


def test_preintegration_jacobian_matches_finite_differences():
    origin = np.zeros(preintegration.PARAMETER_COUNT)
    result = preintegrate(origin)
    inverse = se3_exp(np.r_[0, 0, 0, -result["delta"][:3]])

    def compute_delta(parameters):
        delta = preintegrate(parameters)["delta"]
        return np.r_[se3_log(inverse @ se3_exp(np.r_[0, 0, 0, delta[:3]]))[3:], delta[3:]]

    expected, jacobian = differentiate(compute_delta, origin, 1e-5), result["jacobian"]
    np.testing.assert_allclose(jacobian[:, :6], expected[:, :6], atol=1e-5)
    np.testing.assert_allclose(jacobian[:, 7:10], expected[:, 7:10], atol=1e-5)
    np.testing.assert_allclose(jacobian[:3, 10], expected[:3, 10], atol=1e-3)
    # The derivative by the time offset uses rates that are smoothed over 50 ms.
    np.testing.assert_allclose(jacobian[:, 6], expected[:, 6], rtol=0.05, atol=0.02)
