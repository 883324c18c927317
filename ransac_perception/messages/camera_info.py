"""Convert CameraInfo messages to cameras, and to the pose between the cameras of a stereo pair."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError, MessageError
from ransac_perception.geometry.camera import Camera
from ransac_perception.messages.builders import Message, get_frame_id
from ransac_perception.odometry.camera_rig import MAX_BASELINE_M, MIN_BASELINE_M

_ZERO_BASELINE_M = 1e-6  # below it, the source gives no baseline
_MAX_BASELINE_RATIO = 1.25  # between CameraInfo and tf, which often holds a nominal value
_MAX_CENTRE_OFFSET = 0.04  # of a principal point from the image centre, as a fraction of the size


class Calibration(NamedTuple):
    camera: Camera
    frame_id: str
    image_from_optical: np.ndarray  # 4x4: rectification rotates the image against its tf frame
    rectified_from_image: np.ndarray  # 4x4
    offset: np.ndarray  # of the pair's first camera, in this one's rectified frame


def read_calibration(info: Message, is_rectified: bool) -> Calibration:
    """The camera of rectified images is given by P, and that of raw images by K and D."""
    k, p = np.reshape(info.k, (3, 3)), np.reshape(info.p, (3, 4))
    if not k[0, 0] > 0:
        raise MessageError(
            "the camera is not calibrated (K in CameraInfo is zero): calibrate it, or point its "
            "driver at the calibration file"
        )
    rotation = np.eye(4)
    if np.any(info.r):
        rotation[:3, :3] = np.reshape(info.r, (3, 3))
    has_projection = p[0, 0] > 0 and p[1, 1] > 0
    offset = np.array([p[0, 3] / p[0, 0], p[1, 3] / p[1, 1], 0]) if has_projection else np.zeros(3)
    is_cropped = _get_window(info) != (0, 0, info.width, info.height)
    if is_rectified:
        intrinsics, size = _apply_window(p[:, :3] if has_projection else k, info)
        camera = Camera(intrinsics, size=size, is_cropped=is_cropped)
        return Calibration(camera, get_frame_id(info), rotation, np.eye(4), offset)
    intrinsics, size = _apply_window(k, info)
    camera = Camera(intrinsics, info.d, info.distortion_model, size, is_cropped=is_cropped)
    return Calibration(camera, get_frame_id(info), np.eye(4), rotation, offset)


def has_rectified_size(info: Message) -> bool:
    """Whether width and height fit the principal point of P, but on neither axis that of K."""
    if not (info.width and info.height and info.p[0] > 0):
        return False
    size = info.width, info.height
    raw = np.abs(np.divide((info.k[2], info.k[5]), size) - 0.5)
    rectified = np.abs(np.divide((info.p[2], info.p[6]), size) - 0.5)
    return bool(raw.min() > _MAX_CENTRE_OFFSET and (rectified < raw / 2).all())


def compute_calibration_change(old: Message, new: Message) -> float:
    """The approximate largest displacement of a pixel, as a fraction of the focal length.

    It is infinite if the images' size or frame or the lens model changes, or `old` is uncalibrated.
    """
    if _get_layout(old) != _get_layout(new):
        return math.inf
    old_values, new_values = (np.concatenate([i.k, i.p, i.r, i.d]) for i in (old, new))
    if old_values.tobytes() == new_values.tobytes():
        return 0.0
    if not (old.k[0] > 0 and np.isfinite(old_values).all() and np.isfinite(new_values).all()):
        return math.inf
    changes = np.abs(new_values - old_values)
    changes[:21] /= old.k[0]
    baseline = max(abs(old.p[3]), abs(old.p[7]), _ZERO_BASELINE_M) / old.k[0]
    changes[[12, 16]] /= baseline  # its relative change is that of the scale
    changes[30:] /= 8  # distortion acts with at least the cube of a radius of about 0.5
    return float(changes.max())


def compute_right_from_left(
    left: Calibration, right: Calibration, tf: np.ndarray | None
) -> tuple[np.ndarray, Finding | None]:
    """The pose between the two images' frames, from CameraInfo or else from `tf`.

    The finding reports a disagreement between the two.
    """
    info_pose = np.eye(4)
    info_pose[:3, 3] = right.offset - left.offset
    info_baseline = float(np.linalg.norm(info_pose[:3, 3]))
    tf_baseline = 0.0 if tf is None else float(np.linalg.norm(tf[:3, 3]))
    has_info, has_tf = (MIN_BASELINE_M <= b <= MAX_BASELINE_M for b in (info_baseline, tf_baseline))
    # Distorted images with an identity R come from two separate calibrations.
    is_separate = not left.camera.is_pinhole and np.allclose(left.rectified_from_image, np.eye(4))
    finding = None
    if tf is not None and has_tf and (is_separate or not has_info):
        pose = right.image_from_optical @ tf @ left.image_from_optical.T
        if not has_info and info_baseline > _ZERO_BASELINE_M:
            finding = codes.BASELINE_FROM_TF.make_finding(info=info_baseline, tf=tf_baseline)
    elif has_info:
        # Some drivers put Tx on the left camera, or give it the opposite sign. Without tf, the
        # tracker tells from the disparities whether the images are swapped.
        if _is_reversed(info_pose) and not (tf is not None and has_tf and _is_reversed(tf)):
            info_pose[:3, 3] *= -1
        pose = right.rectified_from_image.T @ info_pose @ left.rectified_from_image
    elif info_baseline > _ZERO_BASELINE_M:
        raise InputError(
            f"the stereo baseline in CameraInfo is {info_baseline:.4g} m, outside "
            f"{MIN_BASELINE_M:g} to {MAX_BASELINE_M:g} m: P[3] of the right camera must be -fx "
            "times the baseline in metres"
        )
    else:
        raise InputError(
            "the stereo baseline is missing: P[3] is zero in the right CameraInfo, and tf gives no "
            f"plausible distance from {left.frame_id!r} to {right.frame_id!r}; calibrate the pair "
            "or publish that transform"
        )
    if _is_reversed(pose):
        raise InputError(
            "left and right are swapped: tf puts the right camera on the left; exchange the topics"
        )
    baselines = info_baseline, tf_baseline
    if has_info and has_tf and max(baselines) > _MAX_BASELINE_RATIO * min(baselines):
        finding = codes.BASELINE_MISMATCH.make_finding(info=info_baseline, tf=tf_baseline)
    return pose, finding


def _is_reversed(right_from_left: np.ndarray) -> bool:
    return bool(right_from_left[0, 3] > abs(right_from_left[1, 3]))


def _get_layout(info: Message) -> tuple[object, ...]:
    model = info.distortion_model, len(info.d)
    return model, get_frame_id(info), _get_window(info), _get_binning(info)


def _get_window(info: Message) -> tuple[int, int, int, int]:
    roi = info.roi
    return roi.x_offset, roi.y_offset, roi.width or info.width, roi.height or info.height


def _get_binning(info: Message) -> tuple[int, int]:
    return info.binning_x or 1, info.binning_y or 1


def _apply_window(
    intrinsics: np.ndarray, info: Message
) -> tuple[np.ndarray, tuple[int, int] | None]:
    """`intrinsics` and the image size after the region of interest and binning."""
    (left, top, width, height), (binning_x, binning_y) = _get_window(info), _get_binning(info)
    # A binned pixel lies at the centre of those that it sums.
    crop = np.array(
        [
            [1 / binning_x, 0.0, (0.5 - left) / binning_x - 0.5],
            [0.0, 1 / binning_y, (0.5 - top) / binning_y - 0.5],
            [0.0, 0.0, 1.0],
        ]
    )
    size = (width // binning_x, height // binning_y) if width and height else None
    return crop @ intrinsics, size
