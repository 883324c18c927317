"""Optimise a pose graph by Gauss-Newton, with a Cauchy loss on loops and SciPy's sparse LU."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ransac_perception.geometry.se3 import (
    compose_poses,
    compute_adjoint,
    invert_pose,
    se3_exp,
    se3_log,
)
from ransac_perception.jit import helper, kernel
from ransac_perception.relocalization.pose_graph import NO_INDEX, PoseGraph

_MAX_ITERATIONS = 12
_CONVERGED_STEP = 1e-3  # metres and radians; convergence is quadratic near the solution
_CAUCHY_CHI_SQUARED = 22.5  # the 99.9 % quantile for 6 degrees of freedom
_DROP_CHI_SQUARED = 400.0  # a loop with a larger residual contradicts the rest of the graph


def optimize_graph(graph: PoseGraph) -> PoseGraph:
    """A copy of `graph` with optimal poses, in which contradicted loops are inactive.

    The heavy steps release the GIL, so this can run beside the odometry.
    """
    graph = PoseGraph(graph.nodes, graph.edges)
    edges = graph.edges
    information = np.linalg.inv(edges["covariance"])
    is_contradicted = edges["is_loop"] & (_run_gauss_newton(graph, information) > _DROP_CHI_SQUARED)
    if is_contradicted.any():
        edges["is_active"] &= ~is_contradicted
        graph.label_components()
        _run_gauss_newton(graph, information)
    return graph


def _run_gauss_newton(graph: PoseGraph, information: np.ndarray) -> np.ndarray:
    """Update the poses in place, and return each edge's chi-squared (0 if inactive)."""
    nodes, edges = graph.nodes, graph.edges
    is_free = ~nodes["is_fixed"] & (nodes["component"] != np.arange(len(nodes)))
    variables = np.where(is_free, np.cumsum(is_free) - 1, NO_INDEX)
    size = 6 * int(np.count_nonzero(is_free))
    chi_squared = np.zeros(len(edges))
    for _ in range(_MAX_ITERATIONS if size else 0):
        gradient = np.zeros(size)
        values, indices = _linearize_edges(
            nodes, edges, information, variables, gradient, chi_squared
        )
        hessian = sparse.csc_matrix((values, (indices[0], indices[1])), (size, size))
        factors = splu(hessian, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        step = factors.solve(-gradient)
        _apply_step(nodes, variables, step)
        if np.abs(step).max() < _CONVERGED_STEP:
            break
    return chi_squared


@helper
def _multiply_matrices(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                product[i, j] += a[i, k] * b[k, j]
    return product


@kernel
def _linearize_edges(
    nodes: np.ndarray,
    edges: np.ndarray,
    information: np.ndarray,
    variables: np.ndarray,
    gradient: np.ndarray,
    chi_squared: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `gradient` and `chi_squared`; return the Hessian's values and their (row, column)."""
    values, indices = np.empty(144 * len(edges)), np.empty((2, 144 * len(edges)), np.int32)
    jacobian, count = np.zeros((6, 13)), 0  # by the first pose, by the second, and the residual
    for index, edge in enumerate(edges):
        pair = variables[edge["first"]], variables[edge["second"]]
        if not edge["is_active"] or max(pair) == NO_INDEX:
            continue
        second_from_first = compose_poses(
            invert_pose(nodes[edge["second"]]["pose"]), nodes[edge["first"]]["pose"]
        )
        residual = se3_log(compose_poses(second_from_first, edge["measurement"]))
        adjoint = compute_adjoint(second_from_first)
        for i in range(6):
            jacobian[i, 6 + i], jacobian[i, 12] = -1.0, residual[i]
            for j in range(6):
                jacobian[i, j] = adjoint[i, j]
        system = _multiply_matrices(
            jacobian.T.copy(), _multiply_matrices(information[index], jacobian)
        )
        chi_squared[index] = system[12, 12]
        weight = 1.0 / (1.0 + edge["is_loop"] * system[12, 12] / _CAUCHY_CHI_SQUARED)
        for i in range(12):
            if pair[i // 6] == NO_INDEX:
                continue
            row = 6 * pair[i // 6] + i % 6
            gradient[row] += weight * system[i, 12]
            for j in range(12):
                if pair[j // 6] != NO_INDEX:
                    indices[0, count], indices[1, count] = row, 6 * pair[j // 6] + j % 6
                    values[count] = weight * system[i, j]
                    count += 1
    return values[:count], indices[:, :count]


@kernel
def _apply_step(nodes: np.ndarray, variables: np.ndarray, step: np.ndarray) -> None:
    for index, variable in enumerate(variables):
        if variable != NO_INDEX:
            pose = nodes[index]["pose"]
            updated = compose_poses(pose, se3_exp(step[6 * variable : 6 * variable + 6]))
            for entry in range(12):
                pose[entry // 4, entry % 4] = updated[entry // 4, entry % 4]
