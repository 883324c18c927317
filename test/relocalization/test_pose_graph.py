"""The pose graph and its optimiser, on random graphs with known poses."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from ransac_perception.geometry.se3 import se3_exp, se3_log
from ransac_perception.relocalization.optimization import optimize_graph
from ransac_perception.relocalization.pose_graph import PoseGraph, transform_covariance

SIGMAS = np.repeat((0.02, 0.004), 3)
COVARIANCE = np.diag(SIGMAS**2)


def add_noisy_edge(graph, truth, first, second, rng, is_loop):
    measurement = np.linalg.solve(truth[first], truth[second]) @ se3_exp(rng.normal(0, SIGMAS))
    return graph.add_edge(first, second, measurement, COVARIANCE, is_loop)


def make_chain(rng, count):
    """A helix of 20 nodes a turn, whose nodes are at the poses of noisy odometry."""
    truth = [se3_exp(index * np.array([1, 0, 0.02, 0, 0, np.pi / 10])) for index in range(count)]
    graph = PoseGraph()
    for node in range(count):
        graph.add_node(pose=np.eye(4))
        if node:
            add_noisy_edge(graph, truth, node - 1, node, rng, is_loop=False)
    return graph, np.array(truth)


def compute_residuals(poses, edges):
    relative = np.linalg.solve(poses[edges["second"]], poses[edges["first"]]) @ edges["measurement"]
    return np.concatenate([se3_log(pose) / SIGMAS for pose in relative])


@pytest.mark.parametrize("seed", range(3))
def test_optimum_matches_a_finite_difference_solver(seed):
    rng = np.random.default_rng(seed)
    graph, truth = make_chain(rng, 10)
    for first, second in ((0, 9), (2, 7)):
        add_noisy_edge(graph, truth, first, second, rng, is_loop=False)

    def perturb_poses(twists):
        return truth @ np.array([np.eye(4), *map(se3_exp, twists.reshape(-1, 6))])

    reference = least_squares(
        lambda x: compute_residuals(perturb_poses(x), graph.edges), np.zeros(54)
    )
    assert optimize_graph(graph).nodes["pose"] == pytest.approx(
        perturb_poses(reference.x), abs=2e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_false_loop_is_dropped_and_true_loops_are_kept(seed):
    rng = np.random.default_rng(seed)
    graph, truth = make_chain(rng, 60)
    for second in range(20, 60, 4):
        add_noisy_edge(graph, truth, second - 20, second, rng, is_loop=True)
    expected = optimize_graph(graph)
    false_edge = graph.add_edge(5, 52, np.eye(4), COVARIANCE, is_loop=True)
    optimized = optimize_graph(graph)
    assert np.flatnonzero(~optimized.edges["is_active"]).tolist() == [false_edge]
    assert optimized.nodes["pose"] == pytest.approx(expected.nodes["pose"], abs=0.01)


def test_fixed_nodes_do_not_move():
    rng = np.random.default_rng(0)
    graph, truth = make_chain(rng, 30)
    graph.nodes["is_fixed"][:15] = True
    add_noisy_edge(graph, truth, 9, 29, rng, is_loop=True)
    movement = np.abs(optimize_graph(graph).nodes["pose"] - graph.nodes["pose"]).max(axis=(1, 2))
    assert (movement > 0).tolist() == [False] * 15 + [True] * 15


def test_path_covariance_matches_the_spread_of_simulated_chains():
    rng, errors = np.random.default_rng(0), []
    for _ in range(150):
        graph, truth = make_chain(rng, 12)
        errors.append(se3_log(graph.nodes["pose"][-1] @ np.linalg.inv(truth[-1])))
    information = np.linalg.inv(graph.compute_path_covariance(0, 11))
    assert np.mean([error @ information @ error for error in errors]) == pytest.approx(6, rel=0.15)


def test_transformed_covariance_is_that_of_the_conjugated_twist():
    pose, twist = se3_exp(np.array([1, 2, 3, 0.4, 0.5, 0.6])), np.arange(1, 7) / 100
    conjugated = se3_log(pose @ se3_exp(twist) @ np.linalg.inv(pose))
    expected = np.outer(conjugated, conjugated)
    assert transform_covariance(pose, np.outer(twist, twist)) == pytest.approx(expected)
