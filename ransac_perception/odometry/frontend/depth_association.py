"""The depth of features from a depth image or a lidar scan; NaN where it is ambiguous."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError
from ransac_perception.geometry.camera import MAX_RAY_TANGENT, PinholeView
from ransac_perception.jit import kernel
from ransac_perception.validation import validate_cloud

DepthRange = tuple[float, float]  # min_depth and max_depth

_MIN_DEPTH_COUNT = 6  # twice the minimal sample of a pose
_SAMPLE_SPACING_PX = 2  # of the 3 x 3 samples in a depth image
_MAX_PLANE_DEVIATION = 0.02  # of opposite samples, as a fraction of the depth
_LIDAR_CELL_RAD = math.radians(2.2)  # just over the beam spacing of a 16-beam lidar
_MAX_DEPTH_SLOPE_PER_RAD = 12.0  # relative change of depth on a surface at a 5 degree incidence


def check_depth_count(
    depths: np.ndarray, image: ArrayLike | None, depth_range: DepthRange
) -> Finding | None:
    """A finding if fewer than `_MIN_DEPTH_COUNT` of many features have `depths` from `image`."""
    depth_count = np.count_nonzero(depths > 0)
    if len(depths) < 5 * _MIN_DEPTH_COUNT or depth_count >= _MIN_DEPTH_COUNT:
        return None
    samples = np.empty(0) if image is None else np.asarray(image)[::16, ::16]
    samples = samples[np.isfinite(samples) & (samples != 0)]
    if len(samples) and not depth_range[0] <= (median := np.median(samples)) <= depth_range[1]:
        return codes.DEPTH_OUT_OF_RANGE.make_finding(median=median)
    return codes.NO_DEPTH.make_finding(depth_count=depth_count, feature_count=len(depths))


class DepthImage:
    """Depth in metres at any resolution, with the field of view of an image of `size`."""

    def __init__(self, depth: ArrayLike, size: tuple[int, int], depth_range: DepthRange) -> None:
        array = np.asarray(depth)
        if array.ndim != 2 or array.dtype.kind != "f":
            raise InputError(
                f"depth must be an image of floating-point metres, not {array.dtype} {array.shape}"
            )
        self._scale = array.shape[1] / size[0], array.shape[0] / size[1]
        if not math.isclose(*self._scale, rel_tol=0.02):
            raise InputError(
                f"depth is {array.shape[1]}x{array.shape[0]}, which is not the image's aspect "
                "ratio: use the depth that is registered (aligned) to the camera"
            )
        is_ready = array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned
        self._depth = array.view() if is_ready else np.array(array, np.float32, order="C")
        self._depth.flags.writeable = False  # the one type that the kernel is compiled for
        self._depth_range = depth_range

    def sample_depth(self, pixels: np.ndarray) -> np.ndarray:
        depths = np.empty(len(pixels))
        pixels = np.ascontiguousarray(pixels, np.float64)
        _sample_depth_image(self._depth, pixels, self._scale, self._depth_range, depths)
        return depths


@kernel
def _sample_depth_image(
    image: np.ndarray,
    pixels: np.ndarray,
    scale: tuple[float, float],
    depth_range: DepthRange,
    depths: np.ndarray,
) -> None:
    """Average the harmonic means of opposite neighbours; NaN if they differ, as at a depth edge."""
    (height, width), spacing = image.shape, _SAMPLE_SPACING_PX
    for i in range(len(pixels)):
        u, v, depths[i] = (pixels[i, 0] + 0.5) * scale[0], (pixels[i, 1] + 0.5) * scale[1], math.nan
        if not (spacing <= u < width - spacing and spacing <= v < height - spacing):
            continue
        x, y = int(u), int(v)
        count, total, minimum, maximum = 0, 0.0, math.inf, 0.0
        for k in range(5):
            dx, dy = (k % 3 - 1) * spacing, (k // 3 - 1) * spacing
            first, second = image[y + dy, x + dx], image[y - dy, x - dx]
            if 0.0 < first < math.inf and 0.0 < second < math.inf:
                mean = 2.0 * first * second / (first + second)
                count, total = count + 1, total + mean
                minimum, maximum = min(minimum, mean), max(maximum, mean)
        is_planar = count >= 2 and maximum - minimum < 2.0 * _MAX_PLANE_DEVIATION * minimum
        if is_planar and depth_range[0] <= total / count <= depth_range[1]:
            depths[i] = total / count


class ProjectedScan:
    """Lidar `points` (N, 3) in the optical frame, binned by their projection into `view`.

    `bounds` (2, 2) are the minimum and maximum ideal pixel of `view`.
    """

    def __init__(
        self, points: ArrayLike, view: PinholeView, bounds: np.ndarray, depth_range: DepthRange
    ) -> None:
        cloud = validate_cloud("points", points)
        self._view, self._depth_range = view, depth_range
        focal_lengths, centre = view.K.diagonal()[:2], view.K[:2, 2]
        self._cell_size = _LIDAR_CELL_RAD * focal_lengths
        bounds = bounds.clip(*(centre + np.outer((-1, 1), MAX_RAY_TANGENT * focal_lengths)))
        self._origin = bounds[0] - self._cell_size
        column_count, row_count = ((bounds[1] - bounds[0]) / self._cell_size).astype(int) + 3
        # Each cell is a linked list of point indices.
        self._heads = np.full((row_count, column_count), -1, np.int32)
        self._links = np.empty(len(cloud), np.int32)
        self._points = np.array(cloud[:, :3], np.float32, order="C")
        centre_cell = (centre - self._origin) / self._cell_size
        _bin_points(self._points, centre_cell, self._heads, self._links)

    def sample_depth(self, pixels: np.ndarray) -> np.ndarray:
        depths = np.empty(len(pixels))
        cells = (self._view.to_ideal(pixels) - self._origin) / self._cell_size
        _interpolate_depth(self._points, self._heads, self._links, cells, np.empty((4, 2)), depths)
        depths[(depths < self._depth_range[0]) | (depths > self._depth_range[1])] = np.nan
        return depths


@kernel
def _bin_points(
    points: np.ndarray, centre_cell: np.ndarray, heads: np.ndarray, links: np.ndarray
) -> None:
    """Replace `points` by (column, row, inverse depth), and link each into its cell's list."""
    for i in range(len(points)):
        if 0.0 < points[i, 2] < math.inf:
            inverse_depth = 1.0 / points[i, 2]
            x = points[i, 0] * inverse_depth / _LIDAR_CELL_RAD + centre_cell[0]
            y = points[i, 1] * inverse_depth / _LIDAR_CELL_RAD + centre_cell[1]
            if 0.0 <= x < heads.shape[1] and 0.0 <= y < heads.shape[0]:
                points[i, 0], points[i, 1], points[i, 2] = x, y, inverse_depth
                links[i], heads[int(y), int(x)] = heads[int(y), int(x)], i


@kernel
def _interpolate_depth(
    points: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    cells: np.ndarray,
    nearest: np.ndarray,
    depths: np.ndarray,
) -> None:
    """Inverse-distance weighting of the nearest point in each quadrant; NaN at a depth edge."""
    for i in range(len(cells)):
        x, y, depths[i] = cells[i, 0], cells[i, 1], math.nan
        if not (1.0 <= x < heads.shape[1] - 1 and 1.0 <= y < heads.shape[0] - 1):
            continue
        for quadrant in range(4):
            nearest[quadrant, 0] = math.inf
        for cell in range(9):
            k = heads[int(y) + cell // 3 - 1, int(x) + cell % 3 - 1]
            while k >= 0:
                dx, dy = points[k, 0] - x, points[k, 1] - y
                quadrant = (dx > 0.0) + 2 * (dy > 0.0)
                if dx * dx + dy * dy < nearest[quadrant, 0]:
                    nearest[quadrant, 0] = dx * dx + dy * dy
                    nearest[quadrant, 1] = points[k, 2]
                k = links[k]
        total_weight, total, minimum, maximum, span = 0.0, 0.0, math.inf, 0.0, 0.0
        for quadrant in range(4):
            distance, inverse_depth = math.sqrt(nearest[quadrant, 0]) + 1e-3, nearest[quadrant, 1]
            total_weight, total = total_weight + 1.0 / distance, total + inverse_depth / distance
            minimum, maximum = min(minimum, inverse_depth), max(maximum, inverse_depth)
            span += distance / 2.0
        max_slope = min(_MAX_DEPTH_SLOPE_PER_RAD * _LIDAR_CELL_RAD * span, 0.3)
        if span < 2.0 and maximum < minimum * (1.0 + _MAX_PLANE_DEVIATION + max_slope):
            depths[i] = total_weight / total
