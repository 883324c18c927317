"""The plotted metrics of a run, downsampled so that a one-frame extreme stays visible."""

import math
from array import array
from typing import Any

import numpy as np

from ransac_perception.diagnostics.health import Health
from ransac_perception.replay.ground_truth import Evaluation

MAX_POINTS = 2000
INNOVATION_SUFFIX = "_innovation"
_PLOTTED_VALUES = ("features", "tilt_deg", "sensor_height", "ground_coverage")
# A point is the minimum of its frames for these keys, and the maximum for all others.
_MINIMIZED_KEYS = ("seconds", "inlier_fraction", "inliers", "features", "ground_coverage")
_BATCH_FRAMES = 512

Columns = dict[str, np.ndarray]


def _reduce_columns(columns: Columns, starts: np.ndarray) -> Columns:
    """Merge the rows from each of `starts` up to the next."""
    return {
        key: (np.fmin if key in _MINIMIZED_KEYS else np.fmax).reduceat(values, starts)
        for key, values in columns.items()
    }


def _convert_to_lists(columns: Columns) -> dict[str, list[float]]:
    return {k: v.round(5).tolist() for k, v in columns.items() if np.isfinite(v).any()}


class FrameSeries:
    """The metrics of each frame, in at most `MAX_POINTS` points."""

    def __init__(self) -> None:
        self._columns: Columns = {"seconds": np.empty(0)}
        self._frame_indices = np.empty(0, int)  # of each point's first frame
        self._frame_count = 0
        self._stride = 1
        self._batch: list[dict[str, float]] = []

    def add_frame(self, health: Health, seconds: float) -> None:
        row = {
            key: float(value)
            for key, value in health.values.items()
            if (key in _PLOTTED_VALUES or key.endswith(INNOVATION_SUFFIX))
            and not isinstance(value, str)
        }
        row |= {
            "seconds": seconds,
            "inlier_fraction": health.inlier_fraction,
            "warning_fraction": health.warning_fraction,
            "inliers": health.inliers,
            "trials": health.trials,
            "trial_cap": health.trial_cap or math.nan,
            "elapsed_ms": health.elapsed_ms,
            "budget_ms": health.budget_ms,
        }
        self._batch.append(row)
        if len(self._batch) == _BATCH_FRAMES:
            self._merge_batch()

    def make_columns(self) -> dict[str, list[float]]:
        self._merge_batch()
        return _convert_to_lists(self._columns)

    def _merge_batch(self) -> None:
        batch, self._batch = self._batch, []
        if not batch:
            return
        missing = np.full(len(self._frame_indices), np.nan)
        columns = {
            key: np.append(self._columns.get(key, missing), [row.get(key, np.nan) for row in batch])
            for key in sorted(set(self._columns).union(*batch))
        }
        indices = np.append(self._frame_indices, self._frame_count + np.arange(len(batch)))
        self._frame_count += len(batch)
        while self._frame_count > MAX_POINTS * self._stride:
            self._stride *= 2
        starts = np.unique(indices // self._stride, return_index=True)[1]
        self._columns, self._frame_indices = _reduce_columns(columns, starts), indices[starts]


class PoseSeries:
    """Every pose's stamp and position, which the evaluation against a reference needs."""

    _FIELDS = ("stamp", "x", "y", "z", "seconds", "level", "up", "lost_frames")

    def __init__(self) -> None:
        self._values = array("d")
        self.is_scaled = True  # in every frame

    def __len__(self) -> int:
        return len(self._values) // len(self._FIELDS)

    def add_pose(self, stamp_s: float, seconds: float, level: int, pose: np.ndarray) -> None:
        self._values.extend((stamp_s, *pose[:3, 3].tolist(), seconds, level, pose[2, 2], 0))

    def add_lost_frame(self) -> None:
        if self._values:
            self._values[-1] += 1

    def get_rows(self) -> np.ndarray:
        """The (stamp in seconds, x, y, z) of each pose."""
        return self._get_table()[:, :4]

    def make_columns(self, evaluation: Evaluation | None) -> dict[str, Any]:
        """The plotted columns, in metres if `evaluation` has a scale, and the tracking losses."""
        table = dict(zip(self._FIELDS, self._get_table().T, strict=True))
        positions = self.get_rows()[:, 1:] * (evaluation.metrics["scale"] if evaluation else 1.0)
        extremes = {
            "seconds": table["seconds"],
            "level": table["level"],
            "speed": _compute_speeds(table["stamp"], positions),
            "tilt_deg": np.degrees(np.arccos(np.clip(table["up"], -1, 1))),
        }
        samples = {"x": positions[:, 0], "y": positions[:, 1]}
        if evaluation:
            truth = evaluation.reference_positions
            extremes["error"] = evaluation.errors
            extremes["reference_speed"] = _compute_speeds(table["stamp"], truth)
            samples |= {"reference_x": truth[:, 0], "reference_y": truth[:, 1]}
        starts = np.arange(0, len(self), len(self) // MAX_POINTS + 1)
        columns = _reduce_columns(extremes, starts) | {k: v[starts] for k, v in samples.items()}
        longest = np.argsort(-table["lost_frames"], kind="stable")[:MAX_POINTS]
        losses = np.column_stack([positions[:, :2], table["seconds"], table["lost_frames"]])
        losses = losses[longest[table["lost_frames"][longest] > 0]]
        return {**_convert_to_lists(columns), "losses": losses.round(5).tolist()}

    def _get_table(self) -> np.ndarray:
        return np.array(self._values).reshape(-1, len(self._FIELDS))


def _compute_speeds(stamps: np.ndarray, positions: np.ndarray) -> np.ndarray:
    intervals = np.diff(stamps, prepend=np.nan)
    distances = np.linalg.norm(np.diff(positions, axis=0, prepend=np.nan), axis=1)
    return np.asarray(distances / np.where(intervals > 0, intervals, np.nan))
