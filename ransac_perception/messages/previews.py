"""Render a node's inlier output as a BGR image, for the report, the video and the panel."""

import cv2
import numpy as np

from ransac_perception.ground.labeling import Label
from ransac_perception.messages.builders import Message
from ransac_perception.messages.point_cloud import CloudView

PREVIEW_PORTS = ("~/debug_image", "~/labelled")
_TOP_VIEW_SIZE_PX = 480
_LEGEND_HEIGHT_PX = 26
_MAX_POINTS = 40_000
_SAMPLE_STRIDE = 16  # of the points that determine the view's range and axes
_VISIBLE_FRACTION = 0.9  # of the points, by the view's range
_EMPTY_RANGE_M = 10.0
# BGR, indexed by `Label`: background, ground, obstacle and drop.
_COLORS = np.array([(255, 255, 255), (115, 158, 0), (0, 94, 213), (178, 114, 0)], np.uint8)


class PreviewRenderer:
    """Renders messages of `PREVIEW_PORTS`. A top view keeps its range while the points fit it."""

    def __init__(self) -> None:
        self._range_m = 0.0

    def render_message(self, message: Message) -> np.ndarray:
        if hasattr(message, "fields"):
            return self._render_top_view(CloudView(message))
        return np.asarray(message.data, np.uint8).reshape(message.height, message.width, 3)

    def _render_top_view(self, cloud: CloudView) -> np.ndarray:
        """The labels around the sensor, which is at the centre and faces the top edge."""
        labels, size = cloud.get_column("label"), _TOP_VIEW_SIZE_PX
        indices = np.flatnonzero(labels)
        indices = indices[:: len(indices) // _MAX_POINTS + 1]
        canvas = np.zeros((size, size), np.uint8)
        if len(indices):
            points = cloud.get_xyz()[indices]
            planar = points @ _compute_level_axes(points, cloud.get_column("height")[indices]).T
            distances = np.abs(planar[::_SAMPLE_STRIDE]).max(axis=1)
            range_m = max(float(np.ceil(np.quantile(distances, _VISIBLE_FRACTION))), 1.0)
            if not range_m / 2 < self._range_m < 2 * range_m:
                self._range_m = range_m
            is_visible = (np.abs(planar) < self._range_m).all(axis=1)
            rows, columns = (
                ((1 - planar[is_visible] / self._range_m) * (size - 2) / 2).astype(int).T
            )
            for label in Label.GROUND, Label.DROP, Label.OBSTACLE:  # obstacles are drawn last
                mask = labels[indices[is_visible]] == label
                for row_offset, column_offset in np.ndindex(2, 2):
                    canvas[rows[mask] + row_offset, columns[mask] + column_offset] = label
        canvas[:_LEGEND_HEIGHT_PX] = Label.INVALID
        image = cv2.LUT(cv2.cvtColor(canvas, cv2.COLOR_GRAY2BGR), np.resize(_COLORS, (1, 256, 3)))
        cv2.drawMarker(image, (size // 2, size // 2), (0, 0, 0), cv2.MARKER_TRIANGLE_UP, 10)
        legend = [(label.name.lower(), _COLORS[label].tolist()) for label in Label if label]
        legend.append((f"{2 * (self._range_m or _EMPTY_RANGE_M):g} m across", [0, 0, 0]))
        for index, (text, color) in enumerate(legend):
            origin = 8 + 100 * index, 18
            cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, color, 1, cv2.LINE_AA)
        return image


def _compute_level_axes(points: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The forward and left axes in the sensor's frame. Up is the gradient of `heights`."""
    indices = np.flatnonzero(np.isfinite(heights))[::_SAMPLE_STRIDE]
    design = np.column_stack([points[indices], np.ones(len(indices))])
    up = (
        np.linalg.lstsq(design, heights[indices], rcond=None)[0][:3]
        if len(indices)
        else np.zeros(3)
    )
    up = up / np.linalg.norm(up) if np.linalg.norm(up) > 0.5 else np.array([0.0, 0.0, 1.0])
    forward = np.eye(3)[0 if abs(up[2]) >= np.abs(up[:2]).max() else 2]
    left = np.cross(up, forward)
    left /= np.linalg.norm(left)
    return np.array([np.cross(left, up), left], np.float32)
