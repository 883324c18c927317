"""The data that passes between the front end and the back end."""

from typing import Any, NamedTuple

import numpy as np

from ransac_perception.errors import InputError
from ransac_perception.validation import validate_numeric


class Pinhole(NamedTuple):
    """The ideal camera that tracks belong to: undistorted, and rectified if stereo."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    baseline: float = 0.0  # metres to the right camera, which gives `u_right` its meaning

    @property
    def focal(self) -> float:
        return float(self.fx * self.fy) ** 0.5


class Tracks(NamedTuple):
    """One frame's features. Any of them may be wrong; NaN marks a missing value."""

    ids: np.ndarray  # (N,) integers; the same id means the same point, also after an absence
    pixels: np.ndarray  # (N, 2)
    u_right: np.ndarray | None = None  # (N,) column in the right image
    depth: np.ndarray | None = None  # (N,) metres along the optical axis
    quality: np.ndarray | None = None  # (N,) higher is better
    noise: np.ndarray | None = None  # (N,) pixel noise as a multiple of an ordinary track's


class Pairs(NamedTuple):
    """Matches between the previous frame and this one."""

    previous: np.ndarray  # (N, 2)
    pixels: np.ndarray  # (N, 2)
    u_right: np.ndarray | None = None  # like `depth`, of `pixels`
    depth: np.ndarray | None = None
    quality: np.ndarray | None = None


class PointMatches(NamedTuple):
    """Points in the previous frame's optical frame, and where this frame sees them."""

    points: np.ndarray  # (N, 3) metres
    pixels: np.ndarray  # (N, 2)
    quality: np.ndarray | None = None


Features = Tracks | Pairs | PointMatches
_WIDTHS = {"pixels": (2,), "previous": (2,), "points": (3,)}


def validate_features(features: Features) -> Features:
    """A copy of `features` in contiguous arrays, or an `InputError` that names the field."""
    if not isinstance(features, Features):
        kind = type(features).__name__
        raise InputError(f"features must be Tracks, Pairs or PointMatches, not {kind}")
    fields: dict[str, Any] = {"pixels": _validate_field("pixels", features.pixels, None)}
    for name, value in zip(features._fields, features, strict=True):
        if name != "pixels" and (value is not None or name not in features._field_defaults):
            fields[name] = _validate_field(name, value, len(fields["pixels"]))
    return type(features)(**fields)


def _validate_field(name: str, value: Any, count: int | None) -> np.ndarray:
    dtype = np.int64 if name == "ids" else np.float64
    array = np.array(validate_numeric(name, value), dtype, order="C")
    width = _WIDTHS.get(name, ())
    if array.size == 0 and not count:
        return array.reshape(0, *width)
    if not array.ndim or array.shape != (len(array) if count is None else count, *width):
        expected = str((count, *width)).replace("None", "N")
        raise InputError(f"{name} must have the shape {expected}, not {array.shape}")
    return array


class LandmarkPrediction(NamedTuple):
    """Where the map's landmarks should be in the coming frame, whether tracked or not."""

    ids: np.ndarray  # (M,) int64, only landmarks that should be in the image
    pixels: np.ndarray  # (M, 2)
    inverse_depth: np.ndarray  # (M,) in the map's units; 0 is far away or unknown
    camera_from_map: np.ndarray  # 4x4, the expected pose


class TrackerFeedback(NamedTuple):
    """The back end's requests to the tracker after a frame."""

    drop: np.ndarray  # int64 ids of persistent outliers
    needs_keyframe: bool  # the next frame should detect new features
