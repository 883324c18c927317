"""Reproject a depth image into another camera."""

import math

import numpy as np

from ransac_perception.geometry.camera import Camera, distort_point
from ransac_perception.geometry.se3 import get_rotation, get_translation
from ransac_perception.geometry.small_matrices import add_vectors, transform_vector
from ransac_perception.jit import kernel

_OUTPUT_FOCAL_RATIO = 0.8  # to the depth camera's; a coarser output has no holes between points


def register_depth(
    depth: np.ndarray,
    depth_camera: Camera,
    camera: Camera,
    size: tuple[int, int],
    camera_from_depth: np.ndarray,
) -> np.ndarray:
    """The depth as `camera` would measure it in an image of `size`, at a reduced resolution.

    `depth` is float32 metres, and `depth_camera` has no distortion. Pixels without a point are 0.
    """
    scale = min(1.0, _OUTPUT_FOCAL_RATIO * depth_camera.K[0, 0] / camera.K[0, 0])
    output = np.zeros((max(round(scale * size[1]), 1), max(round(scale * size[0]), 1)), np.float32)
    scales = np.divide(output.shape[::-1], size)
    # To coordinates in which output pixel i spans i to i + 1.
    projection = np.concatenate(
        [scales * camera.K.diagonal()[:2], scales * (camera.K[:2, 2] + 0.5)]
    )
    pose = camera_from_depth.copy()
    pose[:3, :3] = pose[:3, :3] @ np.linalg.inv(depth_camera.K)
    source = np.require(depth, np.float32, ["C", "A"]).view()
    source.flags.writeable = False  # the one type that the kernel is compiled for
    is_fisheye = camera.model == "equidistant"
    _splat_points(
        source, pose, camera.distortion, camera.is_pinhole, is_fisheye, projection, output
    )
    return output


@kernel
def _splat_points(
    depth: np.ndarray,
    pose: np.ndarray,
    distortion: np.ndarray,
    is_pinhole: bool,
    is_fisheye: bool,
    projection: np.ndarray,
    output: np.ndarray,
) -> None:
    """Keep the nearest point of each output pixel. `pose` acts on (u z, v z, z)."""
    matrix, translation = get_rotation(pose), get_translation(pose)
    fx, fy, cx, cy = projection[0], projection[1], projection[2], projection[3]
    height, width = output.shape
    # Beyond the corners of the image, a distortion polynomial can map a ray back inside it.
    max_squared_radius = 2.5 * ((width / 2 / fx) ** 2 + (height / 2 / fy) ** 2)
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            z = float(depth[row, column])
            if not 0.0 < z < math.inf:
                continue
            point = add_vectors(transform_vector(matrix, (column * z, row * z, z)), translation)
            x, y = point[0] / point[2], point[1] / point[2]
            if not is_pinhole:
                if not is_fisheye and x * x + y * y > max_squared_radius:
                    continue
                x, y = distort_point(x, y, distortion, is_fisheye)
            u, v = fx * x + cx, fy * y + cy
            if point[2] > 0.0 and 0.0 <= u < width and 0.0 <= v < height:
                previous = output[int(v), int(u)]
                if previous == 0.0 or point[2] < previous:
                    output[int(v), int(u)] = point[2]


def warm_up() -> None:
    camera = Camera(np.eye(3))
    register_depth(np.ones((2, 2), np.float32), camera, camera, (2, 2), np.eye(4))
