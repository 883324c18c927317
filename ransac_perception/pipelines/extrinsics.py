"""Look up a sensor's pose on the robot in tf, and report when tf lacks it."""

from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import frame as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.messages.synchronizer import MessageSet
from ransac_perception.messages.tf_buffer import TfBuffer


class Extrinsics(NamedTuple):
    base_from_sensor: np.ndarray | None  # None if unknown: the sensor is then assumed upright
    findings: tuple[Finding, ...] = ()


class ExtrinsicsResolver:
    def __init__(self, transforms: TfBuffer) -> None:
        self._transforms = transforms
        self._missing_since_s: dict[str, float] = {}  # at most one entry, keyed by sensor frame

    def resolve_extrinsics(
        self, frame: MessageSet, base_frame: str, timeout_s: float, now: float
    ) -> Extrinsics | None:
        """The extrinsics of the frame's sensor, or None while tf may arrive within `timeout_s`."""
        sensor_frame = frame.frame_id
        lookup = self._transforms.lookup_transform(base_frame, sensor_frame, frame.stamp)
        if lookup is None:
            # The timeout runs once, or a robot without tf would delay every frame.
            since_s = min(self._missing_since_s.get(sensor_frame, frame.arrival), frame.arrival)
            self._missing_since_s = {sensor_frame: since_s}
            return None if now - since_s < timeout_s else self._assume_upright(frame, base_frame)
        if lookup.lag and now - frame.arrival < timeout_s:
            return None
        lag_s = lookup.lag / NANOSECONDS_PER_SECOND
        if lag_s <= timeout_s:
            return Extrinsics(lookup.pose)
        stale = codes.STALE_TF.make_finding(base_frame=base_frame, frame=sensor_frame, lag_s=lag_s)
        return Extrinsics(lookup.pose, (stale,))

    def _assume_upright(self, frame: MessageSet, base_frame: str) -> Extrinsics:
        if not self._transforms.has_sensor_transforms(base_frame):
            return Extrinsics(None, (codes.NO_TF.make_finding(),))
        # A driver's own edges, such as camera_link to its optical frame, still give the up axis.
        root = self._transforms.get_static_root(frame.frame_id)
        lookup = self._transforms.lookup_transform(root, frame.frame_id, frame.stamp)
        missing = codes.MISSING_TF.make_finding(
            base_frame=base_frame, frame=root or "(empty frame_id)"
        )
        return Extrinsics(lookup.pose if lookup and root != frame.frame_id else None, (missing,))
