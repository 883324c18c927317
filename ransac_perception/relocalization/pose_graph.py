"""The graph of camera poses, joined by odometry edges and loop edges.

An edge's measurement is first_from_second. Its covariance is that of a twist in the second frame.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ransac_perception.geometry.se3 import compute_adjoint
from ransac_perception.jit import kernel, kernel_and_helper

MAX_NODES = 100_000
MAP_COMPONENT = 0  # a component is labelled by its first node, so this is the map frame's
NO_INDEX = -1

NODE = np.dtype(
    [
        ("pose", "<f8", (4, 4)),  # map_from_camera
        ("base_from_camera", "<f8", (4, 4)),
        ("stamp", "<f8"),
        ("keyframe", "<i8"),  # its index in the database, or NO_INDEX
        ("component", "<i8"),
        ("segment", "<i8"),  # the unbroken stretch of odometry; NO_INDEX if loaded from a file
        ("distance", "<f8"),  # metres travelled in the segment
        ("angle", "<f8"),  # radians turned in the segment
        ("loop_count", "<i8"),
        ("is_fixed", "?"),
        ("is_aliased", "?"),  # another location is known to look the same
    ],
    align=True,
)
EDGE = np.dtype(
    [
        ("measurement", "<f8", (4, 4)),
        ("covariance", "<f8", (6, 6)),
        ("first", "<i8"),
        ("second", "<i8"),
        ("is_loop", "?"),
        ("is_active", "?"),  # false once the optimiser has dropped it
    ],
    align=True,
)


class PoseGraph:
    """Append-only. `nodes` and `edges` are record arrays; an addition replaces them."""

    def __init__(self, nodes: np.ndarray | None = None, edges: np.ndarray | None = None) -> None:
        self.nodes = self._node_buffer = np.zeros(0, NODE) if nodes is None else nodes.copy()
        self.edges = self._edge_buffer = np.zeros(0, EDGE) if edges is None else edges.copy()

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray]]:
        return PoseGraph, (self.nodes, self.edges)

    def add_node(self, **fields: object) -> int:
        """Add a node that is its own component, and return its index."""
        index = len(self.nodes)
        self._node_buffer = _store_record(self._node_buffer, index, fields | {"component": index})
        self.nodes = self._node_buffer[: index + 1]
        return index

    def add_edge(
        self,
        first: int,
        second: int,
        measurement: np.ndarray,
        covariance: np.ndarray,
        is_loop: bool,
    ) -> int:
        """Add an edge and return its index. If it joins two components, the newer one moves."""
        index = len(self.edges)
        fields = {"first": first, "second": second, "is_loop": is_loop, "is_active": True}
        self._edge_buffer = _store_record(
            self._edge_buffer,
            index,
            fields | {"measurement": measurement, "covariance": covariance},
        )
        self.edges = self._edge_buffer[: index + 1]
        self.nodes["loop_count"][first] += is_loop
        poses, components = self.nodes["pose"], self.nodes["component"]
        older, newer = sorted((components[first], components[second]))
        if older != newer:
            correction = poses[first] @ measurement @ np.linalg.inv(poses[second])
            if components[first] == newer:
                correction = np.linalg.inv(correction)
            members = newer + np.flatnonzero(components[newer:] == newer)
            poses[members], components[members] = correction @ poses[members], older
        return index

    def label_components(self) -> None:
        """Recompute each node's component from the active edges."""
        _, labels = csgraph.connected_components(self._make_adjacency()[0], directed=False)
        self.nodes["component"] = np.unique(labels, return_index=True)[1][labels]

    def compute_path_covariance(self, source: int, target: int) -> np.ndarray:
        """The covariance between two nodes of one component, as a twist in the map frame.

        It is summed along the most certain path, so it bounds the marginal covariance from above.
        """
        adjacency, edge_indices = self._make_adjacency()
        _, predecessors = csgraph.dijkstra(adjacency, indices=source, return_predecessors=True)
        return _sum_path_covariances(
            self.nodes, self.edges, predecessors, adjacency.indptr, edge_indices, target
        )

    def _make_adjacency(self) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The symmetric matrix of the active edges' variances, and each entry's edge."""
        weights, columns, row_starts, edge_indices = _fill_adjacency(self.edges, len(self.nodes))
        shape = len(self.nodes), len(self.nodes)
        return sparse.csr_matrix((weights, columns, row_starts), shape), edge_indices


def _store_record(buffer: np.ndarray, index: int, fields: dict[str, object]) -> np.ndarray:
    """Write row `index` into `buffer`, or into a larger copy of it, and return the array."""
    if index == len(buffer):
        grown = np.zeros(2 * index + 64, buffer.dtype)
        grown.view(np.uint8)[: buffer.nbytes] = buffer.view(np.uint8)  # faster than by fields
        buffer = grown
    for name, value in fields.items():
        buffer[name][index] = value
    return buffer


@kernel_and_helper
def transform_covariance(pose: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The covariance of a twist in the source frame of `pose`, expressed in its target frame."""
    adjoint, result = compute_adjoint(pose), np.zeros((6, 6))
    for i in range(6):
        for a in range(6):
            product = 0.0
            for b in range(6):
                product += adjoint[i, b] * covariance[b, a]
            for j in range(6):
                result[i, j] += product * adjoint[j, a]
    return result


@kernel
def _fill_adjacency(
    edges: np.ndarray, node_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    cursors = np.zeros(node_count + 2, np.int32)
    for edge in edges:
        cursors[edge["first"] + 2] += edge["is_active"]
        cursors[edge["second"] + 2] += edge["is_active"]
    for node in range(node_count + 1):
        cursors[node + 1] += cursors[node]
    weights, columns = np.empty(cursors[-1]), np.empty(cursors[-1], np.int32)
    edge_indices = np.empty(cursors[-1], np.int64)
    for index, edge in enumerate(edges):
        if edge["is_active"]:
            covariance = edge["covariance"]
            for row, column in ((edge["first"], edge["second"]), (edge["second"], edge["first"])):
                entry = cursors[row + 1]
                weights[entry] = covariance[3, 3] + covariance[4, 4] + covariance[5, 5]
                columns[entry], edge_indices[entry] = column, index
                cursors[row + 1] += 1
    return weights, columns, cursors[:-1], edge_indices


@kernel
def _sum_path_covariances(
    nodes: np.ndarray,
    edges: np.ndarray,
    predecessors: np.ndarray,
    row_starts: np.ndarray,
    edge_indices: np.ndarray,
    node: int,
) -> np.ndarray:
    total = np.zeros((6, 6))
    while predecessors[node] >= 0:
        for index in edge_indices[row_starts[node] : row_starts[node + 1]]:
            edge = edges[index]
            if edge["first"] + edge["second"] == node + predecessors[node]:
                covariance = transform_covariance(nodes[edge["second"]]["pose"], edge["covariance"])
                for entry in range(36):
                    total[entry // 6, entry % 6] += covariance[entry // 6, entry % 6]
                break
        node = predecessors[node]
    return total
