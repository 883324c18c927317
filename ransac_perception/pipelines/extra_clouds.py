"""The further sensors of `extra_points`. Each is segmented from its own origin."""

import dataclasses
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes.terrain import EXTRA_POINTS_UNUSED
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.errors import InputError
from ransac_perception.ground.config import GroundConfig
from ransac_perception.ground.result import Segmentation
from ransac_perception.ground.segmenter import GroundSegmenter
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_frame_id,
    get_stamp,
)
from ransac_perception.messages.point_cloud import CloudView
from ransac_perception.pipelines.sweep_motion import OdometryEdge, SweepCorrector

MAX_EXTRA_TOPICS = 16
SYNC_TOLERANCE_S = 0.05  # a frame waits this long for a cloud whose stamp is this near its own
_MAX_AGE_S = 0.55  # a cloud of a slower sensor, down to 2 Hz, is used for several frames
_QUEUE_LENGTH = 8


class SensorScan(NamedTuple):
    """One sensor's part of a frame."""

    cloud: CloudView
    points: np.ndarray  # deskewed
    segmentation: Segmentation
    base_from_sensor: np.ndarray  # the base at the frame's stamp, the sensor at its cloud's


class ExtraResult(NamedTuple):
    scan: SensorScan | None
    is_new: bool  # False if an earlier frame has used this cloud
    findings: list[Finding]


class ExtraCloudSource:
    def __init__(self, topic: str) -> None:
        self.topic = topic
        self._messages: deque[Message] = deque(maxlen=_QUEUE_LENGTH)
        self._segmenter = GroundSegmenter()
        self._corrector = SweepCorrector()
        self._is_silent = False
        self._last_message: Message = None
        self._last_scan: SensorScan | None = None
        self._odom_from_sensor: np.ndarray | None = None

    def add_message(self, message: Message) -> None:
        if self._messages and get_stamp(message) < get_stamp(self._messages[-1]):
            self._messages.clear()  # a bag has looped
        self._messages.append(message)

    def is_message_pending(self, stamp: int) -> bool:
        """Whether a cloud that matches `stamp` may still arrive."""
        newest = get_stamp(self._messages[-1]) if self._messages else -math.inf
        return not self._is_silent and newest < stamp - SYNC_TOLERANCE_S * NANOSECONDS_PER_SECOND

    def process_nearest_cloud(
        self,
        stamp: int,
        odom_from_base: np.ndarray | None,
        edge: OdometryEdge,
        config: GroundConfig,
        deskew: bool,
        deadline_ms: float,
    ) -> ExtraResult:
        """The cloud nearest to the frame's `stamp`, placed relative to the base at that time."""
        message = min(self._messages, key=lambda m: abs(get_stamp(m) - stamp), default=None)
        age_s = abs(get_stamp(message) - stamp) / NANOSECONDS_PER_SECOND if message else math.inf
        self._is_silent = age_s > _MAX_AGE_S
        is_new = message is not self._last_message
        try:
            if self._is_silent:
                raise InputError(f"it has no cloud within {_MAX_AGE_S} s of the frame's stamp")
            if is_new or self._last_scan is None:
                self._last_scan = self._segment_cloud(message, edge, config, deskew, deadline_ms)
                self._last_message = message
        except InputError as error:
            finding = EXTRA_POINTS_UNUSED.make_finding(topic=self.topic, cause=error)
            return ExtraResult(None, False, [finding])
        scan = self._last_scan
        if odom_from_base is not None and self._odom_from_sensor is not None:
            mounting = np.linalg.solve(odom_from_base, self._odom_from_sensor)
            scan = scan._replace(base_from_sensor=mounting)
        findings = [
            finding._replace(text=f"{self.topic}: {finding.text}")
            for finding in scan.segmentation.findings
            if finding.level != Level.OK
        ]
        return ExtraResult(scan, is_new, findings)

    def _segment_cloud(
        self,
        message: Message,
        edge: OdometryEdge,
        config: GroundConfig,
        deskew: bool,
        deadline_ms: float,
    ) -> SensorScan:
        frame_id = get_frame_id(message)
        lookup = edge.transforms.lookup_transform(edge.base_frame, frame_id, get_stamp(message))
        if lookup is None:
            raise InputError(f"tf has no edge {edge.base_frame} -> {frame_id}")
        cloud = CloudView(message)
        sweep = self._corrector.correct_sweep(cloud, lookup.pose, edge, deskew)
        # `up` describes the primary cloud's frame.
        self._segmenter.config = (
            dataclasses.replace(config, up=(0, 0, 0)) if any(config.up) else config
        )
        result = self._segmenter.segment(sweep.points, lookup.pose, deadline_ms=deadline_ms)
        pose = sweep.odom_from_base
        self._odom_from_sensor = None if pose is None else pose @ lookup.pose
        return SensorScan(cloud, sweep.points, result, lookup.pose)
