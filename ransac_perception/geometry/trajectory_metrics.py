"""Compare an estimated trajectory with a reference. Poses are (N, 4, 4), world from body."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Alignment(NamedTuple):
    """The similarity that maps an estimated trajectory onto its reference."""

    rotation: Array
    translation: Array
    scale: float

    def transform_poses(self, poses: Array) -> Array:
        """`poses` in the reference's frame and units."""
        transformed = poses.copy()
        transformed[:, :3, :3] = self.rotation @ poses[:, :3, :3]
        transformed[:, :3, 3] = self.scale * poses[:, :3, 3] @ self.rotation.T + self.translation
        return transformed


def align_trajectory(poses: Array, reference: Array, *, with_scale: bool = False) -> Alignment:
    """The least-squares alignment of the positions (Umeyama, 1991)."""
    source, target = poses[:, :3, 3], reference[:, :3, 3]
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    u, singular, vt = np.linalg.svd((target - target_mean).T @ (source - source_mean))
    signs = np.array([1.0, 1.0, np.sign(np.linalg.det(u @ vt))])
    rotation = (u * signs) @ vt
    source_variance = np.sum((source - source_mean) ** 2)
    scale = float(singular @ signs / source_variance) if with_scale and source_variance > 0 else 1.0
    return Alignment(rotation, target_mean - scale * rotation @ source_mean, scale)


def compute_position_errors(poses: Array, reference: Array, *, with_scale: bool = False) -> Array:
    """Each pose's distance from its reference, after alignment."""
    aligned = align_trajectory(poses, reference, with_scale=with_scale).transform_poses(poses)
    return np.linalg.norm(aligned[:, :3, 3] - reference[:, :3, 3], axis=1)


def compute_ate(poses: Array, reference: Array, *, with_scale: bool = False) -> float:
    """The absolute trajectory error: the RMS of `compute_position_errors`."""
    return float(
        np.sqrt(np.mean(compute_position_errors(poses, reference, with_scale=with_scale) ** 2))
    )


def compute_relative_errors(poses: Array, reference: Array, step: int) -> tuple[Array, Array]:
    """The translation and rotation (degrees) error of each motion over `step` frames."""
    transformed, reference_motion = (
        np.linalg.inv(each[:-step]) @ each[step:] for each in (poses, reference)
    )
    error = np.linalg.inv(reference_motion) @ transformed
    cosine = (np.trace(error[:, :3, :3], axis1=1, axis2=2) - 1) / 2
    return np.linalg.norm(error[:, :3, 3], axis=1), np.degrees(np.arccos(np.clip(cosine, -1, 1)))


def compute_kitti_drift(poses: Array, reference: Array, unit: float = 100.0) -> float:
    """The mean translation error over the length, of segments of 1 to 8 `unit` metres.

    As in the KITTI benchmark, a segment starts at every tenth pose. NaN if the path is too short.
    """
    steps = np.linalg.norm(np.diff(reference[:, :3, 3], axis=0), axis=1)
    distances = np.concatenate([[0.0], np.cumsum(steps)])
    starts, lengths = np.meshgrid(np.arange(0, len(poses), 10), unit * np.arange(1, 9))
    ends = distances.searchsorted(distances[starts] + lengths, "right")
    fits = ends < len(poses)
    estimated, true = (
        np.linalg.inv(each[starts[fits]]) @ each[ends[fits]] for each in (poses, reference)
    )
    errors = np.linalg.norm(estimated[:, :3, 3] - true[:, :3, 3], axis=1) / lengths[fits]
    return float(errors.mean()) if len(errors) else np.nan


def compute_path_length(poses: Array) -> float:
    """The sum of the distances between consecutive positions."""
    return float(np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1).sum())


def compute_end_point_error(poses: Array, reference: Array) -> float:
    """The distance between the final positions, with the initial poses aligned."""
    return float(compute_relative_errors(poses, reference, len(poses) - 1)[0][0])
