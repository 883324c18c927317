"""The current calibration of a camera pipeline, from CameraInfo streams that may fluctuate."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.errors import InputError
from ransac_perception.messages.builders import Message
from ransac_perception.messages.camera_info import (
    Calibration,
    compute_calibration_change,
    compute_right_from_left,
    read_calibration,
)
from ransac_perception.messages.tf_buffer import TfBuffer

LEFT_INFO_PORT = "camera_info"
RIGHT_INFO_PORT = "right/camera_info"
DEPTH_INFO_PORT = "depth/camera_info"
# Changes of a calibration, as fractions of the focal length.
_NEGLIGIBLE_CHANGE = 5e-4  # about 0.25 pixels: below the error of any calibration
_HARMFUL_CHANGE = 0.01
_ADOPTION_FRAMES = 3  # a new calibration must be the latest one for this many frames
_CONFLICT_FRAMES = 30  # a warning lasts this long after a harmful change that was not adopted


class Cameras(NamedTuple):
    left: Calibration
    stereo: dict[str, Any]  # the keywords of `Rig` for a right camera; empty if there is none


@dataclasses.dataclass
class _InfoStream:
    adopted: Message
    candidate: Message | None = None
    candidate_arrival: float = 0.0
    candidate_frames: int = 0
    conflict_frames: int = 0
    conflict_change: float = 0.0


class CalibrationSource:
    """Adopts a changed CameraInfo only when it is stable, since each adoption restarts the map."""

    def __init__(self, transforms: TfBuffer) -> None:
        self._transforms = transforms
        self._streams: dict[str, _InfoStream] = {}
        self._calibrations: dict[tuple[str, bool], Calibration] = {}
        self._cameras: Cameras | None = None
        self._stereo_inputs: tuple[object, ...] = ()
        self._baseline_finding: Finding | None = None

    def get_info(self, port: str) -> Message | None:
        return self._streams[port].adopted if port in self._streams else None

    def add_info(self, port: str, info: Message, now: float) -> None:
        stream = self._streams.get(port)
        change = math.inf if stream is None else compute_calibration_change(stream.adopted, info)
        if stream is None or change == math.inf:
            self._adopt_info(port, info)
        elif change < _NEGLIGIBLE_CHANGE:
            stream.candidate = None
        else:
            candidate = stream.candidate
            if not (candidate and compute_calibration_change(candidate, info) < _NEGLIGIBLE_CHANGE):
                stream.candidate, stream.candidate_arrival, stream.candidate_frames = info, now, 0
            if change > _HARMFUL_CHANGE:
                stream.conflict_frames, stream.conflict_change = _CONFLICT_FRAMES, change

    def advance_frame(self, arrival: float) -> list[Finding]:
        """Count a frame towards the adoption of candidates. Returns the calibration's findings."""
        findings = [self._baseline_finding] if self._baseline_finding else []
        for port, stream in list(self._streams.items()):
            stream.candidate_frames += arrival >= stream.candidate_arrival
            if stream.candidate and stream.candidate_frames >= _ADOPTION_FRAMES:
                self._adopt_info(port, stream.candidate)
            elif stream.conflict_frames:
                stream.conflict_frames -= 1
                change = stream.conflict_change
                findings.append(codes.CALIBRATION_UNSTABLE.make_finding(port=port, change=change))
        return findings

    def get_calibration(self, port: str, is_rectified: bool, topic: str = "") -> Calibration:
        """Raises `InputError` if the CameraInfo of `port`, on `topic`, is missing or invalid."""
        if (port, is_rectified) not in self._calibrations:
            if port not in self._streams:
                raise InputError(
                    f"no CameraInfo has come on {topic or port}: remap `{port}` to the camera's"
                )
            calibration = read_calibration(self._streams[port].adopted, is_rectified)
            self._calibrations[port, is_rectified] = calibration
        return self._calibrations[port, is_rectified]

    def get_cameras(self, left: Calibration, right: Calibration | None, stamp: int) -> Cameras:
        """The same object for as long as the calibration stays the same."""
        cameras = self._cameras
        if cameras is None or cameras.left is not left:
            cameras, self._stereo_inputs, self._baseline_finding = Cameras(left, {}), (), None
        if right is not None:
            tf = self._transforms.lookup_transform(right.frame_id, left.frame_id, stamp)
            inputs = right.camera, right.offset.tobytes(), tf and tf.pose.tobytes()
            if inputs != self._stereo_inputs:
                pose, finding = compute_right_from_left(left, right, tf.pose if tf else None)
                self._stereo_inputs, self._baseline_finding = inputs, finding
                stereo = cameras.stereo
                is_same = stereo.get("right") is right.camera and np.allclose(
                    stereo["right_from_left"], pose, rtol=0, atol=_NEGLIGIBLE_CHANGE
                )
                if not is_same:
                    cameras = Cameras(left, {"right": right.camera, "right_from_left": pose})
        self._cameras = cameras
        return cameras

    def clear_cameras(self) -> None:
        """Discard the right camera, which `get_cameras` keeps for frames that do not need it."""
        self._cameras = None

    def _adopt_info(self, port: str, info: Message) -> None:
        self._streams[port] = _InfoStream(info)
        for is_rectified in (False, True):
            self._calibrations.pop((port, is_rectified), None)
