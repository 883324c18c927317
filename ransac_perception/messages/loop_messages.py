"""Loops as RViz markers, and loop candidates as diagnostic statuses."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from ransac_perception.diagnostics.findings import Level
from ransac_perception.messages import builders
from ransac_perception.messages.builders import Message
from ransac_perception.relocalization.result import LoopCandidate

_LINE_LIST = 5  # from visualization_msgs/Marker
_SPHERE_LIST = 7
_ADD = 0
_DELETE = 2
_LINE_WIDTH_M = 0.03
_SPHERE_DIAMETER_M = 0.15


def make_loop_markers(header: Message, endpoints: np.ndarray) -> Message:
    """A MarkerArray with a line between each pair of `endpoints` (N, 2, 3), and spheres."""
    points = [SimpleNamespace(x=x, y=y, z=z) for x, y, z in endpoints.reshape(-1, 3).tolist()]
    markers = [
        _make_marker(header, _LINE_LIST, _LINE_WIDTH_M, points),
        _make_marker(header, _SPHERE_LIST, _SPHERE_DIAMETER_M, points),
    ]
    return SimpleNamespace(markers=markers)


def _make_marker(header: Message, marker_type: int, size: float, points: list[Message]) -> Message:
    no_data = np.empty(0, np.uint8)
    return SimpleNamespace(
        header=header,
        ns="loops",
        id=marker_type,
        type=marker_type,
        action=_ADD if points else _DELETE,
        pose=builders.make_pose_stamped(header, np.eye(4)).pose,
        scale=SimpleNamespace(x=size, y=size, z=size),
        color=SimpleNamespace(r=1.0, g=0.5, b=0.0, a=1.0),
        lifetime=SimpleNamespace(sec=0, nanosec=0),
        frame_locked=False,
        points=points,
        colors=[],
        texture_resource="",
        texture=SimpleNamespace(header=header, format="", data=no_data),
        uv_coordinates=[],
        text="",
        mesh_resource="",
        mesh_file=SimpleNamespace(filename="", data=no_data),
        mesh_use_embedded_materials=False,
    )


def make_candidate_statuses(
    stamp: int, name: str, hardware_id: str, candidates: Sequence[LoopCandidate]
) -> Message:
    """A DiagnosticArray with one status for each candidate."""
    statuses = []
    for candidate in candidates:
        values = {
            "first_stamp": f"{candidate.first_stamp:.6f}",
            "second_stamp": f"{candidate.second_stamp:.6f}",
            "inlier_fraction": candidate.inlier_fraction,
            "inliers": candidate.inliers,
        }
        text = candidate.rejection or "accepted"
        statuses += builders.make_diagnostic_array(
            stamp, name, hardware_id, Level.OK, text, values
        ).status
    return SimpleNamespace(header=builders.make_header(stamp), status=statuses)
