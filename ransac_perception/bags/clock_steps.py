"""Detect backward steps of the recorder's clock, and remove them from the log times.

Sorting by log time would interleave the messages before and after a step. File order is the order
of arrival, so each topic's log times are shifted to increase in file order.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ransac_perception.bags.storage import StorageFile

_NEIGHBOUR_COUNT = 8  # intervals on each side of a step that must contain no forward jump
_MIN_MESSAGE_COUNT = 4  # to estimate a period


class ClockStep(NamedTuple):
    time: int  # the corrected log time of the first message after the step
    size: int  # nanoseconds


class ClockCorrection(NamedTuple):
    steps: list[ClockStep]  # of the topic that has the most
    # The corrected log times in file order, by (file, span index) and channel id.
    times: dict[tuple[StorageFile, int], dict[int, np.ndarray]]


def remove_backward_steps(times: np.ndarray) -> tuple[np.ndarray, list[ClockStep]]:
    """`times` with each backward step replaced by the median period, and those steps.

    A decrease with a forward jump next to it is a misordered message or a second publisher.
    """
    intervals = np.diff(times)
    decreases = np.flatnonzero(intervals < 0)
    if len(times) < _MIN_MESSAGE_COUNT or not 0 < len(decreases) < len(intervals) / 2:
        return times, []
    period = np.median(intervals).astype(times.dtype)
    sizes = np.zeros_like(times)
    for index in decreases:
        size = period - intervals[index]
        neighbours = intervals[max(index - _NEIGHBOUR_COUNT, 0) : index + _NEIGHBOUR_COUNT + 1]
        if neighbours.max() - period < size / 3:
            sizes[index + 1] = size
    corrected = times + np.cumsum(sizes)
    return corrected, [ClockStep(int(corrected[i]), int(sizes[i])) for i in np.flatnonzero(sizes)]


def compute_clock_correction(files: list[StorageFile]) -> ClockCorrection:
    """The correction for `files`, in which the parts of a split recording are in order."""
    streams = defaultdict(list)
    for file in files:
        recording = re.sub(r"_\d+\.[^_]*$", "", file.path.name)
        for channel_id, channel in file.channels.items():
            if channel_id in file.log_times:
                # A ROS 1 file has a channel for each publisher, and they overlap in time.
                publisher = sum(k < channel_id and c == channel for k, c in file.channels.items())
                streams[recording, channel, publisher].append((file, channel_id))
    all_steps: list[ClockStep] = []
    corrected_times: dict[tuple[StorageFile, int], dict[int, np.ndarray]] = defaultdict(dict)
    for parts in streams.values():
        logs = [file.log_times[channel_id] for file, channel_id in parts]
        corrected, steps = remove_backward_steps(np.concatenate([log.times for log in logs]))
        all_steps = max(all_steps, steps, key=len)
        for (file, channel_id), log in zip(parts, logs, strict=True) if steps else ():
            times, corrected = np.split(corrected, [len(log.times)])
            span_indices, starts = np.unique(log.span_indices, return_index=True)
            for index, values in zip(span_indices, np.split(times, starts[1:]), strict=False):
                corrected_times[file, int(index)][channel_id] = values
    return ClockCorrection(all_steps, dict(corrected_times))
