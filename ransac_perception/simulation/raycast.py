"""The ray caster of the simulated cameras and lidars. Every solid is a box."""

import functools
import math

import cv2
import numpy as np

from ransac_perception.jit import helper, inline, kernel

TEXELS = 1024
TOP = 5  # a face is 2 * axis, plus 1 on the positive side
_LEVELS = 11
_MAX_TAPS = 6
_GROUP_RAYS = 1024  # boxes are culled for each group, then for each bundle in it
_BUNDLE_RAYS = 32

# Columns of the box table; the first 12 hold box_from_sensor, row by row.
HALF_SIZE = 12
TEXEL = 15
BRIGHTNESS = 16
CONTRAST = 17
SHIFT = 18
COLUMNS = 19


@functools.cache
def make_texture() -> np.ndarray:
    """A tileable pattern with corners at every scale, followed by its mip levels."""
    rng = np.random.default_rng(0)
    level = np.zeros((TEXELS, TEXELS), np.float32)
    for cell in (2, 4, 8, 16, 32, 64, 128):
        for _ in range(2):
            cells = rng.standard_normal((TEXELS // cell,) * 2, np.float32)
            cells *= rng.random(cells.shape) < 0.3
            level += np.roll(
                cells.repeat(cell, 0).repeat(cell, 1), rng.integers(cell, size=2), (0, 1)
            )
    levels = [level / level.std()]
    while len(levels) < _LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([level.ravel() for level in levels])


@inline
def _sample_bilinear(pattern: np.ndarray, level: int, u: float, v: float) -> float:
    side = TEXELS >> level
    start = 4 * (TEXELS * TEXELS - side * side) // 3
    x, y = u * side / TEXELS - 0.5, v * side / TEXELS - 0.5
    column, row = math.floor(x), math.floor(y)
    a, b = x - column, y - row
    left, right = column & (side - 1), (column + 1) & (side - 1)
    above, below = start + (row & (side - 1)) * side, start + ((row + 1) & (side - 1)) * side
    upper = (1 - a) * pattern[np.uint64(above + left)] + a * pattern[np.uint64(above + right)]
    lower = (1 - a) * pattern[np.uint64(below + left)] + a * pattern[np.uint64(below + right)]
    return (1 - b) * upper + b * lower


@inline
def _project_on_axis(boxes: np.ndarray, box: int, axis: int, x: float, y: float, z: float) -> float:
    return boxes[box, 4 * axis] * x + boxes[box, 4 * axis + 1] * y + boxes[box, 4 * axis + 2] * z


@inline
def _shade_hit(
    boxes: np.ndarray,
    box: int,
    face: int,
    ray: tuple[float, float, float],
    distance: float,
    spread: float,
    pattern: np.ndarray,
) -> float:
    """Anisotropic mip mapping: taps along the long axis of the pixel's footprint."""
    x, y, z = ray
    first, second = (face // 2 + 1) % 3, (face // 2 + 2) % 3
    du, dv = (
        _project_on_axis(boxes, box, first, x, y, z),
        _project_on_axis(boxes, box, second, x, y, z),
    )
    scale = 1 / boxes[box, TEXEL]
    u = (boxes[box, 4 * first + 3] + distance * du) * scale + boxes[box, SHIFT] * (face + 1)
    v = (boxes[box, 4 * second + 3] + distance * dv) * scale + boxes[box, SHIFT]
    width = distance * spread * scale
    stretch = 1 / max(abs(_project_on_axis(boxes, box, face // 2, x, y, z)), 1e-3)
    taps = min(int(stretch) + 1, _MAX_TAPS) if stretch > 1.5 else 1
    step = width * stretch / taps
    blur = min(math.log2(max(width, step, 1.0)), _LEVELS - 1.001)
    level = int(blur)
    step /= math.sqrt(du * du + dv * dv + 1e-12)
    total = 0.0
    for tap in range(taps):
        offset = (tap - 0.5 * (taps - 1)) * step
        for coarser in range(2):
            weight = blur - level if coarser else 1 - blur + level
            total += weight * _sample_bilinear(
                pattern, level + coarser, u + offset * du, v + offset * dv
            )
    light = 0.75 + 0.05 * face
    return light * (boxes[box, BRIGHTNESS] + boxes[box, CONTRAST] * total / taps)


@helper
def _cull_boxes(
    rays: np.ndarray, boxes: np.ndarray, candidates: np.ndarray, kept: np.ndarray
) -> int:
    """Keep the boxes that some ray may hit: the slab test in interval arithmetic."""
    x0 = y0 = z0 = math.inf
    x1 = y1 = z1 = -math.inf
    for i in range(len(rays)):
        x0, y0, z0 = min(x0, rays[i, 0]), min(y0, rays[i, 1]), min(z0, rays[i, 2])
        x1, y1, z1 = max(x1, rays[i, 0]), max(y1, rays[i, 1]), max(z1, rays[i, 2])
    count = 0
    for box in candidates:
        near, far = 0.0, math.inf
        for axis in range(3):
            a, b, c = boxes[box, 4 * axis], boxes[box, 4 * axis + 1], boxes[box, 4 * axis + 2]
            middle = 0.5 * (a * (x0 + x1) + b * (y0 + y1) + c * (z0 + z1))
            radius = 0.5 * (abs(a) * (x1 - x0) + abs(b) * (y1 - y0) + abs(c) * (z1 - z0))
            for sign in (-1.0, 1.0):
                rate = sign * middle - radius - 1e-12
                limit = (boxes[box, HALF_SIZE + axis] - sign * boxes[box, 4 * axis + 3]) / rate
                near, far = (near, min(far, limit)) if rate > 0 else (max(near, limit), far)
        if near <= far:
            kept[count] = box
            count += 1
    return count


@inline
def _intersect_box(boxes: np.ndarray, box: int, x: float, y: float, z: float) -> tuple[float, int]:
    """Where a ray enters a box and through which face (the slab method); inf for a miss."""
    near, far, face = 0.0, math.inf, -1
    for axis in range(3):
        inverse = 1 / _project_on_axis(boxes, box, axis, x, y, z)
        middle = -boxes[box, 4 * axis + 3] * inverse
        half = boxes[box, HALF_SIZE + axis] * abs(inverse)
        if middle - half > near:
            near, face = middle - half, 2 * axis + (inverse < 0)
        far = min(far, middle + half)
    return (near if face >= 0 and near <= far else math.inf), face


@kernel
def cast_rays(
    rays: np.ndarray,
    boxes: np.ndarray,
    spread: float,
    pattern: np.ndarray,
    distances: np.ndarray,
    surface: np.ndarray,
    grey: np.ndarray,
    lists: np.ndarray,
) -> None:
    """Fill `distances` (in ray lengths), `surface` (6 * box + face) and `grey` for rays that hit.

    `spread` is the angle between neighbouring rays; `lists` is three rows of box indices.
    """
    in_group = in_bundle = 0
    for i in range(len(rays)):
        if i % _GROUP_RAYS == 0:
            in_group = _cull_boxes(rays[i : i + _GROUP_RAYS], boxes, lists[0], lists[1])
        if i % _BUNDLE_RAYS == 0:
            in_bundle = _cull_boxes(
                rays[i : i + _BUNDLE_RAYS], boxes, lists[1, :in_group], lists[2]
            )
        x, y, z = rays[i, 0] + 1e-9, rays[i, 1] + 2e-9, rays[i, 2] + 3e-9  # never along a face
        nearest, hit, hit_face = math.inf, -1, 0
        for k in range(in_bundle):
            distance, face = _intersect_box(boxes, lists[2, k], x, y, z)
            if distance < nearest:
                nearest, hit, hit_face = distance, lists[2, k], face
        if hit >= 0:
            distances[i], surface[i] = nearest, 6 * hit + hit_face
            grey[i] = _shade_hit(boxes, hit, hit_face, (x, y, z), nearest, spread, pattern)
