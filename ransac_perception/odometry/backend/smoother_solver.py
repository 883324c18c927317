"""Gauss-Newton over two consecutive nodes, and marginalisation of the older one."""

import math

import numpy as np

from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.jit import kernel, noinline
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.backend import smoother_state as layout
from ransac_perception.odometry.backend.factors.constant_velocity import linearize_constant_velocity
from ransac_perception.odometry.backend.factors.ground_height import linearize_ground_height
from ransac_perception.odometry.backend.factors.imu import (
    linearize_accelerometer,
    linearize_gravity,
    linearize_gyroscope,
)
from ransac_perception.odometry.backend.factors.random_walk import linearize_random_walk
from ransac_perception.odometry.backend.factors.visual import (
    linearize_visual_motion,
    linearize_visual_noise,
)
from ransac_perception.odometry.backend.factors.wheel import linearize_wheels
from ransac_perception.odometry.backend.factors.zero_velocity import linearize_zero_velocity
from ransac_perception.odometry.backend.pose_integration import integrate_pose
from ransac_perception.odometry.backend.smoother_state import RESIDUAL, STATE_SIZE, Node

_MAX_ROWS = STATE_SIZE + 44  # of all factors together
_COLUMNS = RESIDUAL + 1
_MAX_ITERATIONS = 6
_MAX_STEP_HALVINGS = 4
_COST_TOLERANCE = 0.05  # converged when the cost is within this of the linear model's prediction
_DAMPING = 1e-13  # of each diagonal entry, against rounding


@kernel
def solve_node(nodes: np.ndarray, previous_index: int, index: int) -> float:
    """Compute a node's posterior and pose, starting from its `state`. Returns its cost.

    The cost is the factors' chi-squared innovation, and infinite if the system is singular.
    """
    previous, node = nodes[previous_index], nodes[index]
    rows, system = allocate_floats(_MAX_ROWS, _COLUMNS), allocate_floats(RESIDUAL, RESIDUAL)
    states, gradient, step = (
        allocate_floats(RESIDUAL),
        allocate_floats(RESIDUAL),
        allocate_floats(RESIDUAL),
    )
    for i in range(STATE_SIZE):
        states[i], states[STATE_SIZE + i] = previous["state"][i], node["state"][i]
    count, cost = _linearize_problem(previous, node, states, rows, gradient)
    for _ in range(_MAX_ITERATIONS):
        _accumulate_system(previous, rows, count, system, gradient)
        if not (math.isfinite(cost) and factor_cholesky(system, RESIDUAL)):
            node["cost"] = math.inf
            return math.inf
        for i in range(RESIDUAL):
            step[i] = -gradient[i]
        solve_cholesky(system, step, RESIDUAL)
        old_cost = expected_cost = cost
        for i in range(RESIDUAL):
            expected_cost += gradient[i] * step[i]
            states[i] += step[i]
        count, cost = _linearize_problem(previous, node, states, rows, gradient)
        if abs(cost - expected_cost) < _COST_TOLERANCE * (1.0 + 0.1 * cost):
            break
        for _ in range(_MAX_STEP_HALVINGS):
            # Stiff constraints raise the cost to second order, which the next iteration removes.
            if cost < 100.0 * old_cost + 1e4:
                break
            for i in range(RESIDUAL):
                step[i] *= 0.5
                states[i] -= step[i]
            count, cost = _linearize_problem(previous, node, states, rows, gradient)
    node["cost"] = cost
    for i in range(STATE_SIZE):
        node["state"][i] = states[STATE_SIZE + i]
    _marginalize_previous(system, node)
    integrate_pose(previous, node, states, system)
    return cost


@noinline
def _linearize_problem(
    previous: Node, node: Node, states: np.ndarray, rows: np.ndarray, gradient: np.ndarray
) -> tuple[int, float]:
    """Write the factors' `rows` and the prior's `gradient`. Returns the row count and the cost."""
    for row in range(_MAX_ROWS):
        for column in range(_COLUMNS):
            rows[row, column] = 0.0
    old, new, factors = states[:STATE_SIZE], states[STATE_SIZE:], node["factors"]
    count = linearize_random_walk(old, new, node, rows)
    count += linearize_visual_noise(old, new, node, rows[count:])
    if factors & layout.VISUAL_FACTOR:
        count += linearize_visual_motion(old, new, node, rows[count:])
    if factors & layout.GYROSCOPE_FACTOR:
        count += linearize_gyroscope(old, new, node, rows[count:])
    if factors & layout.ACCELEROMETER_FACTOR:
        count += linearize_accelerometer(old, new, node, rows[count:])
    if factors & layout.GRAVITY_FACTOR:
        count += linearize_gravity(old, new, node, rows[count:])
    if factors & layout.WHEEL_FACTOR:
        count += linearize_wheels(old, new, node, rows[count:])
    if factors & layout.CONSTANT_VELOCITY_FACTOR:
        count += linearize_constant_velocity(old, new, node, rows[count:])
    if factors & layout.ZERO_VELOCITY_FACTOR:
        count += linearize_zero_velocity(old, new, node, rows[count:])
    if factors & layout.GROUND_HEIGHT_FACTOR:
        count += linearize_ground_height(old, new, node, rows[count:])
    cost, mean, information = 0.0, previous["state"], previous["information"]
    for row in range(count):
        cost += rows[row, RESIDUAL] ** 2
    for i in range(STATE_SIZE):
        total = 0.0
        for j in range(STATE_SIZE):
            total += information[i, j] * (states[j] - mean[j])
        gradient[i], gradient[STATE_SIZE + i] = total, 0.0
        cost += total * (states[i] - mean[i])
    return count, cost


@noinline
def _accumulate_system(
    previous: Node, rows: np.ndarray, count: int, system: np.ndarray, gradient: np.ndarray
) -> None:
    """Build the normal equations from the marginalisation prior and the first `count` rows."""
    information = previous["information"]
    for i in range(RESIDUAL):
        for j in range(RESIDUAL):
            system[i, j] = 0.0
    for i in range(STATE_SIZE):
        for j in range(STATE_SIZE):
            system[i, j] = information[i, j]
    for row in range(count):
        for i in range(RESIDUAL):
            entry = rows[row, i]
            if entry != 0.0:
                gradient[i] += entry * rows[row, RESIDUAL]
                for j in range(RESIDUAL):
                    system[i, j] += entry * rows[row, j]
    for i in range(RESIDUAL):
        system[i, i] *= 1.0 + _DAMPING


@noinline
def _marginalize_previous(factor: np.ndarray, node: Node) -> None:
    """Store the node's marginal, whose Cholesky factor is the trailing block of `factor`."""
    root, inverse = allocate_floats(STATE_SIZE, STATE_SIZE), allocate_floats(STATE_SIZE, STATE_SIZE)
    for i in range(STATE_SIZE):
        for j in range(STATE_SIZE):
            root[i, j] = factor[STATE_SIZE + i, STATE_SIZE + j] if j <= i else 0.0
            inverse[i, j] = 0.0
    for i in range(STATE_SIZE):  # row i of `inverse` is column i of the inverse of `root`
        for j in range(i, STATE_SIZE):
            total = 1.0 if i == j else 0.0
            for k in range(STATE_SIZE):
                total -= root[j, k] * inverse[i, k]
            inverse[i, j] = total / root[j, j]
    information, covariance = node["information"], node["covariance"]
    for i in range(STATE_SIZE):
        for j in range(i + 1):
            information_entry = covariance_entry = 0.0
            for k in range(STATE_SIZE):
                information_entry += root[i, k] * root[j, k]
                covariance_entry += inverse[i, k] * inverse[j, k]
            information[i, j] = information[j, i] = information_entry
            covariance[i, j] = covariance[j, i] = covariance_entry
