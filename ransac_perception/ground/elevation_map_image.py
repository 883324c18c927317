"""Draw an elevation map from above."""

import cv2
import numpy as np

from ransac_perception.ground.elevation_map import ElevationMap
from ransac_perception.ground.elevation_map_cells import CellState

_SIDE_PX = 400
_LEGEND_HEIGHT_PX = 22
_STATE_COLOURS_BGR = np.array([(36, 32, 32), (110, 170, 90), (60, 120, 240), (220, 60, 220)], float)
_WHITE_BGR = (255, 255, 255)
_SHADING_PER_M = 0.8  # the change in a free cell's brightness with its height


def render_map_image(elevation_map: ElevationMap) -> np.ndarray:
    """A BGR image with the odometry frame's x up, the robot in the centre, and a legend."""
    summary, pose = elevation_map.get_summary(), elevation_map.odom_from_base
    is_free = summary.state == CellState.FREE
    colours = _STATE_COLOURS_BGR[summary.state]
    shading = np.clip(1 + _SHADING_PER_M * (summary.height[is_free] - pose[2, 3]), 0.5, 1.4)
    colours[is_free] *= shading[:, None]
    rotated = colours.astype(np.uint8).transpose(1, 0, 2)[::-1, ::-1]
    interpolation = cv2.INTER_NEAREST if len(rotated) <= _SIDE_PX else cv2.INTER_AREA
    image = np.zeros((_SIDE_PX + _LEGEND_HEIGHT_PX, _SIDE_PX, 3), np.uint8)
    image[:_SIDE_PX] = cv2.resize(rotated, (_SIDE_PX, _SIDE_PX), interpolation=interpolation)
    centre = _SIDE_PX // 2
    tip = round(centre - 16 * pose[1, 0]), round(centre - 16 * pose[0, 0])
    cv2.arrowedLine(image, (centre, centre), tip, _WHITE_BGR, 2, cv2.LINE_AA, tipLength=0.4)
    labels = [state.name.lower() for state in CellState]
    labels.append(f"{len(rotated) * elevation_map.resolution:.0f} m wide")
    for index, label in enumerate(labels):
        left = 4 + 78 * index
        if index < len(CellState):
            image[_SIDE_PX + 6 : _SIDE_PX + 16, left : left + 10] = _STATE_COLOURS_BGR[index]
            left += 14
        position = left, _SIDE_PX + 15
        cv2.putText(
            image, label, position, cv2.FONT_HERSHEY_SIMPLEX, 0.4, _WHITE_BGR, 1, cv2.LINE_AA
        )
    return image
