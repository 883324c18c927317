"""Load reference positions from a topic, tf or a file, and evaluate a trajectory against them."""

import contextlib
from array import array
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.bags.bag_reader import Bag, normalize_topic_name
from ransac_perception.bags.clock_steps import remove_backward_steps
from ransac_perception.errors import InputError, MessageError
from ransac_perception.geometry import trajectory_metrics
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_child_frame_id,
    get_frame_id,
    get_stamp,
    read_pose_vector,
)
from ransac_perception.messages.tf_buffer import TfBuffer
from ransac_perception.parameters.declarations import format_unknown_name
from ransac_perception.replay.recorded_tf import RecordedTf
from ransac_perception.replay.trajectory_files import read_pose_file

_POSE_TYPES = (
    serialization.ODOMETRY,
    serialization.POSE,
    serialization.POSE_WITH_COVARIANCE,
    "geometry_msgs/msg/TransformStamped",
)
_MIN_POSE_COUNT = 3
_MAX_SEGMENT_LENGTH_M = 100.0
_STAMP_TOLERANCE_S = 1e-3


class Reference(NamedTuple):
    source: str
    rows: np.ndarray  # (seconds, x, y, z) of the base, sorted by time
    has_clock_steps: bool = False  # then the stamps of both trajectories are made monotonic


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    # For each pose of the estimate; NaN where the reference has none.
    errors: np.ndarray
    reference_positions: np.ndarray  # in the estimate's frame, in metres


class ReferenceLoader:
    """Loads the positions of `base_frame`. `image_topic` is the odometer's primary input."""

    def __init__(
        self,
        bag: Bag,
        tf: RecordedTf,
        base_frame: str,
        image_topic: str = "",
        image_frame: str = "",
    ) -> None:
        self._bag, self._tf, self._base_frame = bag, tf, base_frame
        self._image_topic, self._image_frame = image_topic, image_frame

    def load_reference(self, source: str) -> Reference:
        name, _, frames = source.partition(":")
        topic = self._bag.topics.get(normalize_topic_name(name))
        if topic and topic.type == serialization.TF:
            rows = self._read_tf(topic.name, frames)
        elif topic and topic.type in _POSE_TYPES:
            rows = self._read_topic(topic.name)
        elif topic:
            raise InputError(f"--reference takes odometry, poses or tf; {name} is {topic.type}")
        elif Path(source).is_file():
            rows = self._read_file(Path(source))
        else:
            topics = [t.name for t in self._bag.get_topics_of_type(*_POSE_TYPES, serialization.TF)]
            unknown = format_unknown_name("topic", source, topics)
            raise InputError(f"--reference is not a file, and is an {unknown}")
        rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows) < _MIN_POSE_COUNT:
            raise InputError(f"the reference {source} has only {len(rows)} poses")
        if self._bag.clock_steps:
            rows[:, 0] = remove_backward_steps(rows[:, 0])[0]
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        return Reference(source, rows, bool(self._bag.clock_steps))

    def _get_lever_arm(self, frame: str) -> np.ndarray:
        """The base's homogeneous position in `frame`; the origin without a static transform."""
        buffer = self._tf.buffer
        is_rigid = buffer.get_static_root(frame) == buffer.get_static_root(self._base_frame)
        lookup = buffer.lookup_transform(frame, self._base_frame, 0) if is_rigid else None
        return (lookup.pose if lookup else np.eye(4))[:, 3]

    def _read_topic(self, topic: str) -> np.ndarray:
        values, lever_arms = array("d"), {}
        for _, message in self._bag.read_messages(topic):
            frame = get_child_frame_id(message) if hasattr(message, "child_frame_id") else ""
            if frame not in lever_arms:
                lever_arms[frame] = self._get_lever_arm(frame or self._base_frame)
            with contextlib.suppress(MessageError):
                position = read_message_pose(message)[:3] @ lever_arms[frame]
                values.extend([get_stamp(message) / NANOSECONDS_PER_SECOND, *position])
        return np.reshape(values, (-1, 4))

    def _read_tf(self, topic: str, frames: str) -> np.ndarray:
        """`frames` is "PARENT.CHILD", or empty for the base in the root of its tree."""
        buffer, values = TfBuffer(), array("d")
        with contextlib.suppress(MessageError):
            buffer.add(self._tf.make_static_message(topic), static=True)
        parents = {
            get_child_frame_id(edge): get_frame_id(edge)
            for _, message in self._bag.read_messages(topic)
            for edge in message.transforms
        }
        parent, _, child = (frame.lstrip("/") for frame in frames.partition("."))
        candidates = [child] if child else [self._base_frame, self._image_frame]
        child = next((f for f in candidates if buffer.get_static_root(f) in parents), candidates[0])
        moving_frame, lever_arm = buffer.get_static_root(child), self._get_lever_arm(child)
        parent = parent or _find_root(buffer, parents, child)
        for _, message in self._bag.read_messages(topic):
            with contextlib.suppress(MessageError):
                buffer.add(message, static=False)
            edges = (e for e in message.transforms if get_child_frame_id(e) == moving_frame)
            for stamp in map(get_stamp, edges):
                if lookup := buffer.lookup_transform(parent, child, stamp):
                    values.extend([stamp / NANOSECONDS_PER_SECOND, *lookup.pose[:3] @ lever_arm])
        if not values:
            raise InputError(
                f"{topic} has no moving transform to {child}: name the frames with "
                f"--reference {topic}:PARENT.CHILD"
            )
        return np.reshape(values, (-1, 4))

    def _read_file(self, path: Path) -> np.ndarray:
        file, dataset = read_pose_file(path), self._bag.dataset
        if not file.is_kitti:
            return file.values
        poses = file.values
        if dataset and dataset.row_stamps:
            stamps, frame = list(dataset.row_stamps), dataset.ground_truth_frame
        else:
            stamps = [get_stamp(m) for _, m in self._bag.read_messages(self._image_topic)]
            # An optical frame moves along its z axis, and a base along its x axis.
            motion = np.einsum("nij,ni->j", poses[:-1, :, :3], np.diff(poses[:, :, 3], axis=0))
            frame = self._base_frame if np.abs(motion).argmax() == 0 else self._image_frame
        is_excerpt = dataset and dataset.row_stamps and len(stamps) < len(poses) and not stamps[0]
        if len(poses) != len(stamps) and not is_excerpt:
            raise InputError(
                f"{path} has {len(poses)} KITTI poses and the input has {len(stamps)} frames: "
                "these poses have no stamps, so there must be one for each frame"
            )
        positions = poses[: len(stamps)] @ self._get_lever_arm(frame)
        return np.column_stack([np.divide(stamps, NANOSECONDS_PER_SECOND), positions])


def _find_root(buffer: TfBuffer, parents: dict[str, str], frame: str) -> str:
    visited = set()
    while (frame := buffer.get_static_root(frame)) in parents and frame not in visited:
        visited.add(frame)
        frame = parents[frame]
    return frame


def read_message_pose(message: Message) -> np.ndarray:
    """The 4x4 pose in a message of one of `_POSE_TYPES`. May raise `MessageError`."""
    if hasattr(message, "transform"):
        vector = read_pose_vector(message.transform.translation, message.transform.rotation)
    else:
        pose = getattr(message.pose, "pose", message.pose)
        vector = read_pose_vector(pose.position, pose.orientation)
    return make_pose_from_vector(vector)


def evaluate_trajectory(estimate: np.ndarray, reference: Reference, with_scale: bool) -> Evaluation:
    """Align the (seconds, x, y, z) rows of `estimate` with `reference`, and compute the errors."""
    stamps, times = estimate[:, 0], reference.rows[:, 0]
    if reference.has_clock_steps:
        stamps = remove_backward_steps(stamps)[0]
    after = np.clip(np.searchsorted(times, stamps), 1, len(times) - 1)
    gaps = np.minimum(np.abs(times[after] - stamps), np.abs(times[after - 1] - stamps))
    is_inside = (stamps > times[0] - _STAMP_TOLERANCE_S) & (stamps < times[-1] + _STAMP_TOLERANCE_S)
    period = np.median(np.diff(times)) if len(times) > 1 else 0.0
    is_matched = is_inside & (gaps <= max(period, _STAMP_TOLERANCE_S))
    if is_matched.sum() < _MIN_POSE_COUNT:
        raise InputError(
            f"the reference covers {times[0]:.3f} to {times[-1]:.3f} s, and the {len(stamps)} "
            f"poses cover {stamps.min():.3f} to {stamps.max():.3f} s"
        )
    poses, truth = np.tile(np.eye(4), (2, is_matched.sum(), 1, 1))
    poses[:, :3, 3] = estimate[is_matched, 1:]
    for axis in range(3):
        truth[:, axis, 3] = np.interp(stamps[is_matched], times, reference.rows[:, axis + 1])
    alignment = trajectory_metrics.align_trajectory(poses, truth, with_scale=with_scale)
    residuals = (alignment.transform_poses(poses) - truth)[:, :3, 3]
    errors, positions = np.full(len(stamps), np.nan), np.full((len(stamps), 3), np.nan)
    errors[is_matched] = np.linalg.norm(residuals, axis=1)
    positions[is_matched] = (truth[:, :3, 3] - alignment.translation) @ alignment.rotation
    metrics = {
        "source": reference.source,
        "poses": len(poses),
        "path_m": trajectory_metrics.compute_path_length(truth),
        "scale": alignment.scale,
        "ate_m": float(np.sqrt(np.nanmean(errors**2))),
        "max_error_m": float(np.nanmax(errors)),
    }
    return Evaluation(metrics | _compute_drift(residuals, truth[:, :3, 3]), errors, positions)


def _compute_drift(residuals: np.ndarray, positions: np.ndarray) -> dict[str, float | None]:
    """The change of the residual per metre. It uses no orientation, whose axes vary by source."""
    distances = np.r_[0, np.cumsum(np.linalg.norm(np.diff(positions, axis=0), axis=1))]
    segment_length = min(float(distances[-1]) / 2, _MAX_SEGMENT_LENGTH_M)
    if segment_length == 0:
        return {"drift_percent": None, "drift_over_m": 0.0}
    ends = np.searchsorted(distances, distances + segment_length)
    starts = np.flatnonzero(ends < len(positions))
    changes = np.linalg.norm(residuals[ends[starts]] - residuals[starts], axis=1)
    ratios = changes / (distances[ends[starts]] - distances[starts])
    return {"drift_percent": 100 * float(ratios.mean()), "drift_over_m": segment_length}
