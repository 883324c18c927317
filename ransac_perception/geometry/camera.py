"""Camera models, and the ideal pinhole views that the odometer works in."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError
from ransac_perception.jit import helper, kernel
from ransac_perception.validation import validate_matrix, validate_pose

Array = np.ndarray

MAX_IMAGE_SIDE_PX = 16_384
_MAX_INTRINSIC_PX = 1e6
_COEFFICIENT_COUNTS = {"plumb_bob": 8, "rational_polynomial": 8, "equidistant": 4}
_MODEL_ALIASES = {"fisheye": "equidistant", "": "plumb_bob"}
MAX_RAY_TANGENT = math.tan(math.radians(75.0))  # a pinhole projection diverges towards 90 degrees


@helper
def distort_point(x: float, y: float, d: Array, fisheye: bool) -> tuple[float, float]:
    """Kannala-Brandt for a fisheye, else Brown-Conrady with a rational radial term."""
    r2 = x * x + y * y
    if fisheye:
        radius = math.sqrt(r2) + 1e-12
        angle = math.atan(radius)
        a2 = angle * angle
        radial_factor = angle * (1.0 + a2 * (d[0] + a2 * (d[1] + a2 * (d[2] + a2 * d[3])))) / radius
        return radial_factor * x, radial_factor * y
    radial_factor = 1.0 + r2 * (d[0] + r2 * (d[1] + r2 * d[4]))
    radial_factor /= 1.0 + r2 * (d[5] + r2 * (d[6] + r2 * d[7]))
    return (
        radial_factor * x + 2.0 * d[2] * x * y + d[3] * (r2 + 2.0 * x * x),
        radial_factor * y + 2.0 * d[3] * x * y + d[2] * (r2 + 2.0 * y * y),
    )


@helper
def _undistort_point(u: float, v: float, d: Array, fisheye: bool) -> tuple[float, float]:
    """Invert `distort_point` by Newton's method; NaN where the lens model has no such ray."""
    x, y, step = u, v, 1e-6
    for _ in range(20):
        p, q = distort_point(x, y, d, fisheye)
        if abs(p - u) + abs(q - v) < 1e-9:
            return x, y
        px, qx = distort_point(x + step, y, d, fisheye)
        py, qy = distort_point(x, y + step, d, fisheye)
        determinant = ((px - p) * (qy - q) - (py - p) * (qx - q)) / step
        if not determinant > 0.0:
            break
        x += ((qy - q) * (u - p) - (py - p) * (v - q)) / determinant
        y += ((px - p) * (v - q) - (qx - q) * (u - p)) / determinant
    return math.nan, math.nan


@helper
def _apply_homography(h: Array, x: float, y: float) -> tuple[float, float]:
    w = h[2, 0] * x + h[2, 1] * y + h[2, 2]
    w = w if w > 0.0 else math.nan
    return (h[0, 0] * x + h[0, 1] * y + h[0, 2]) / w, (h[1, 0] * x + h[1, 1] * y + h[1, 2]) / w


@kernel
def _map_pixels(
    pixels: Array,
    input_homography: Array,
    d: Array,
    fisheye: bool,
    undistort: bool,
    output_homography: Array,
    out: Array,
) -> None:
    """Map `pixels` to the normalised plane, distort or undistort them, and map them to `out`."""
    for i in range(len(pixels)):
        x, y = _apply_homography(input_homography, pixels[i, 0], pixels[i, 1])
        p, q = _undistort_point(x, y, d, fisheye) if undistort else distort_point(x, y, d, fisheye)
        if undistort:
            x, y = p, q
        else:  # far outside the image the polynomial is not monotonic
            outer_p, outer_q = distort_point(1.001 * x, 1.001 * y, d, fisheye)
            if (outer_p - p) * x + (outer_q - q) * y < 0.0 or p * x + q * y < 0.0:
                p = math.nan
        if x * x + y * y > MAX_RAY_TANGENT**2:
            p = math.nan
        out[i, 0], out[i, 1] = _apply_homography(output_homography, p, q)


class Camera:
    """A calibration: `K`, distortion as in CameraInfo, and optionally (width, height).

    `is_cropped` says that the image is a window of a larger one, so that an off-centre principal
    point is no sign of a `K` for another resolution.
    """

    def __init__(
        self,
        K: ArrayLike,
        distortion: ArrayLike = (),
        model: str = "plumb_bob",
        size: Sequence[int] | None = None,
        *,
        is_cropped: bool = False,
    ) -> None:
        self.is_cropped = is_cropped
        self.K = validate_matrix("K", K, 3)
        if min(self.K[0, 0], self.K[1, 1]) <= 0:
            raise InputError("the camera is not calibrated: K has no focal length; calibrate it")
        self.K[2] = 0.0, 0.0, 1.0
        if min(self.K[0, 0], self.K[1, 1]) < 1 or np.abs(self.K).max() > _MAX_INTRINSIC_PX:
            raise InputError(f"K is not a camera matrix in pixels: {self.K.tolist()}")
        self.size = None if size is None else (int(size[0]), int(size[1]))
        if self.size and not 0 < min(self.size) <= max(self.size) <= MAX_IMAGE_SIDE_PX:
            raise InputError(
                f"the camera's size is {self.size}; sides must be 1 to {MAX_IMAGE_SIDE_PX}"
            )
        coefficients = np.asarray(distortion, dtype=np.float64).ravel()
        self.model = _MODEL_ALIASES.get(model, model)
        if self.model not in _COEFFICIENT_COUNTS and not coefficients.any():
            self.model = "plumb_bob"
        if self.model not in _COEFFICIENT_COUNTS:
            raise InputError(
                f"distortion model {model!r} is not one of {', '.join(_COEFFICIENT_COUNTS)}"
            )
        count = _COEFFICIENT_COUNTS[self.model]
        if coefficients[count:].any() or not np.isfinite(coefficients).all():
            raise InputError(f"distortion must be up to {count} finite numbers for {self.model}")
        self.distortion = np.zeros(8)
        self.distortion[: len(coefficients[:count])] = coefficients[:count]
        self.is_pinhole = self.model != "equidistant" and not self.distortion.any()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"Camera({self.K.tolist()}, {self.distortion.tolist()}, {self.model!r}, {self.size})"

    def project_points(self, points: ArrayLike) -> Array:
        """The pixels (N, 2) of optical-frame `points` (N, 3); NaN outside the lens model."""
        xyz = np.asarray(points, dtype=np.float64)
        depth = np.where(xyz[:, 2:] > 0, xyz[:, 2:], np.nan)
        return PinholeView(self, np.eye(3)).to_raw(xyz[:, :2] / depth)

    def unproject_pixels(self, pixels: ArrayLike) -> Array:
        """The points (N, 3) at depth 1 on the rays through `pixels` (N, 2)."""
        plane = PinholeView(self, np.eye(3)).to_ideal(pixels)
        return np.column_stack([plane, np.ones(len(plane))])


@dataclasses.dataclass(frozen=True, eq=False)
class PinholeView:
    """An ideal pinhole camera with matrix `K`, at the centre of `camera`, after `rotation`."""

    camera: Camera
    K: Array
    rotation: Array = dataclasses.field(default_factory=lambda: np.eye(3))  # ideal from raw

    @functools.cached_property
    def is_raw(self) -> bool:
        """Whether raw and ideal pixels are the same."""
        is_same = np.allclose(self._ideal_from_ray, self.camera.K, rtol=0, atol=1e-3)
        return self.camera.is_pinhole and is_same

    @functools.cached_property
    def _ideal_from_ray(self) -> Array:
        return self.K @ self.rotation

    @functools.cached_property
    def _inverses(self) -> tuple[Array, Array]:
        return np.linalg.inv(self.camera.K), np.linalg.inv(self._ideal_from_ray)

    def to_ideal(self, pixels: ArrayLike) -> Array:
        """Map raw `pixels` (N, 2) to this view; NaN for rays beyond `MAX_RAY_TANGENT`."""
        return self._map_pixels(pixels, self._inverses[0], True, self._ideal_from_ray)

    def to_raw(self, pixels: ArrayLike) -> Array:
        """The inverse of `to_ideal`."""
        return self._map_pixels(pixels, self._inverses[1], False, self.camera.K)

    def _map_pixels(
        self, pixels: ArrayLike, input_homography: Array, undistort: bool, output_homography: Array
    ) -> Array:
        out = np.array(pixels, dtype=np.float64, order="C").reshape(-1, 2)
        if not self.is_raw:
            fisheye = self.camera.model == "equidistant"
            _map_pixels(
                out,
                input_homography,
                self.camera.distortion,
                fisheye,
                undistort,
                output_homography,
                out,
            )
        return out


def bin_intrinsics(K: Array, factor: int) -> Array:
    """`K` of the image after `factor` x `factor` binning."""
    shift = (1 - factor) / 2
    return np.array([[1, 0, shift], [0, 1, shift], [0, 0, factor]]) @ K / factor


def rectify_stereo(
    left: Camera, right: Camera, right_from_left: ArrayLike
) -> tuple[PinholeView, PinholeView, float]:
    """Two views whose rows are epipolar lines, and their baseline (Fusiello et al., 2000)."""
    pose = validate_pose("right_from_left", right_from_left)
    right_rotation = pose[:3, :3]
    offset = -right_rotation.T @ pose[:3, 3]
    baseline = float(np.linalg.norm(offset))
    if baseline < 1e-6:
        raise InputError("the stereo baseline is zero; calibrate the two cameras as a pair")
    x_axis = offset / baseline
    y_axis = np.cross(right_rotation[2] + [0.0, 0.0, 1.0], x_axis)
    if np.linalg.norm(y_axis) < 1.0:
        raise InputError(
            "the stereo cameras are not side by side; right_from_left must relate their "
            "optical frames (x right, y down, z forward)"
        )
    y_axis /= np.linalg.norm(y_axis)
    rotation = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
    K = left.K.copy()
    # Keep the left optical axis at its pixel, so that toed-in cameras lose no field of view.
    K[:2, 2] -= K[:2, :2] @ rotation[:2, 2] / rotation[2, 2]
    return (
        PinholeView(left, K, rotation),
        PinholeView(right, K, rotation @ right_rotation.T),
        baseline,
    )
