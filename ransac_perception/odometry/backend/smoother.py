"""The fixed-lag smoother: a ring of nodes, each with its factors and its marginalisation prior.

A frame normally solves only the newest two nodes. The older ones stay, so that they can be solved
again with IMU samples that came late, or replaced by a visual measurement that spans them.
"""

import math

import numpy as np

from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.pose_integration import MIN_VARIANCE
from ransac_perception.odometry.backend.smoother_solver import solve_node
from ransac_perception.odometry.backend.smoother_state import IMU_PARAMETERS, NODE, STATE_SIZE, Node

MAX_LAG_NODES = 64
UNCONSTRAINED_SIGMA = 1e3  # keeps a state that no factor constrains finite
HELD_SIGMA = 1e-6
UNKNOWN_SPEED_SIGMA_M_S = 30.0


class Smoother:
    """Nodes are addressed by an index that counts up from 0 at construction."""

    def __init__(self) -> None:
        self._nodes = np.zeros(MAX_LAG_NODES, NODE)
        self.newest_index = 0
        self._template = np.zeros(1, NODE)
        self._template["persistence"][0, IMU_PARAMETERS:] = 1.0
        self._template["process_sigma"][0, :IMU_PARAMETERS] = UNCONSTRAINED_SIGMA
        self._template["process_sigma"][0, IMU_PARAMETERS:] = HELD_SIGMA
        self._template["process_sigma"][0, layout.VELOCITY : layout.GRAVITY] = (
            UNKNOWN_SPEED_SIGMA_M_S
        )
        node = self.newest
        sigmas = np.full(STATE_SIZE, 1e-5)
        node["information"], node["covariance"] = np.diag(sigmas**-2.0), np.diag(sigmas**2)
        node["state"][layout.WHEEL_SCALE :] = node["interval"] = 1.0
        node["visual_noise"] = np.diag(sigmas[layout.VISUAL_ERROR : layout.VELOCITY] ** 2)
        self.set_pose(np.eye(4), np.zeros((6, 6)))

    @property
    def newest(self) -> Node:
        return self._nodes[self.newest_index % MAX_LAG_NODES]

    def get_node(self, index: int) -> Node:
        return self._nodes[index % MAX_LAG_NODES]

    def append_node(self, stamp: float, interval: float) -> Node:
        """Add a node with no factors, whose state starts at the constant-velocity prediction."""
        previous = self.newest
        self.newest_index += 1
        self._nodes.view(np.uint8).reshape(MAX_LAG_NODES, -1)[self.newest_index % MAX_LAG_NODES] = (
            self._template.view(np.uint8)
        )
        node = self.newest
        node["stamp"], node["interval"] = stamp, interval
        node["previous_interval"] = previous["interval"]
        node["state"], node["visual_noise"] = previous["state"], previous["visual_noise"]
        node["state"][: layout.VISUAL_ERROR] *= min(interval / previous["interval"], 2.0)
        return node

    def solve_newest(self) -> float:
        """Solve the newest node against its predecessor. Returns its chi-squared innovation."""
        index = self.newest_index
        return solve_node(self._nodes, (index - 1) % MAX_LAG_NODES, index % MAX_LAG_NODES)

    def set_pose(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        """Replace the newest node's pose by one that is independent of the state."""
        node = self.newest
        node["pose"], node["pose_by_state"] = pose, 0.0
        node["independent_covariance"] = covariance + MIN_VARIANCE * np.eye(6)
        node["pose_covariance"] = node["independent_covariance"]


def set_prior(node: Node, first: int, mean: np.ndarray | float, sigma: np.ndarray | float) -> None:
    """Make the states from `first` on independent of the previous node's, with this prior."""
    entries = slice(first, first + np.size(mean))
    node["persistence"][entries], node["process_sigma"][entries] = 0.0, sigma
    node["process_mean"][entries] = node["state"][entries] = mean


def reset_marginal(
    node: Node, first: int, mean: np.ndarray | float, sigma: np.ndarray | float
) -> None:
    """Replace the posterior of the states from `first` on, in a node that has been solved."""
    entries, covariance = np.arange(first, first + np.size(mean)), node["covariance"]
    covariance[entries], covariance[:, entries] = 0.0, 0.0
    covariance[entries, entries] = np.square(sigma)
    scales = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
    node["information"] = np.linalg.inv(covariance / scales + 1e-12 * np.eye(STATE_SIZE)) / scales
    node["state"][entries], node["pose_by_state"][:, entries] = mean, 0.0


def get_sigma(node: Node, first: int, count: int = 1) -> float:
    """The largest standard deviation of `count` states."""
    return math.sqrt(max(node["covariance"].diagonal()[first : first + count].tolist()))


def warm_up() -> None:
    """Load or compile the solver alone, so that this can run in parallel with other kernels."""
    smoother = Smoother()
    smoother.append_node(0.0, 1.0)["base_from_camera"] = np.eye(4)
    smoother.solve_newest()
