"""Images of a frame's inliers: thumbnails for the report, and the exported video."""

import base64
import contextlib
from pathlib import Path

import cv2
import numpy as np

from ransac_perception.errors import MessageError
from ransac_perception.messages.images import GreyDecoder
from ransac_perception.messages.previews import PREVIEW_PORTS, PreviewRenderer
from ransac_perception.pipelines.frame_result import FrameResult

_THUMBNAIL_SIZE_PX = 640
_JPEG_QUALITY = 80
_MAX_VIDEO_SIZE_PX = 1920
_BANNER_HEIGHT_PX = 26
_LEVEL_COLORS = ((89, 122, 0), (0, 100, 168), (47, 47, 194))  # BGR


def render_frame(result: FrameResult, renderer: PreviewRenderer) -> np.ndarray | None:
    """The inlier overlay, or else the input image of a skipped frame, or None."""
    for port in PREVIEW_PORTS:
        if port in result.outputs:
            return renderer.render_message(result.outputs[port]())
    if result.frame and "image" in result.frame.messages:
        with contextlib.suppress(MessageError):
            return cv2.cvtColor(GreyDecoder()(result.frame.messages["image"]), cv2.COLOR_GRAY2BGR)
    return None


def render_thumbnail(result: FrameResult) -> str:
    """The frame as a data URL, or "" if it has no image."""
    image = render_frame(result, PreviewRenderer())
    return (
        "" if image is None else encode_data_url(image, is_photo="~/labelled" not in result.outputs)
    )


def encode_data_url(image: np.ndarray, is_photo: bool = False) -> str:
    image = cv2.resize(image, _fit_size(image, _THUMBNAIL_SIZE_PX), interpolation=cv2.INTER_AREA)
    name, flags = ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]) if is_photo else ("png", [])
    _, data = cv2.imencode(f".{name}", image, flags)
    return f"data:image/{name};base64,{base64.b64encode(data.tobytes()).decode()}"


def _fit_size(image: np.ndarray, max_size: int) -> tuple[int, int]:
    """An even (width, height) of at most `max_size`, as video codecs need."""
    height, width = image.shape[:2]
    scale = min(max_size / max(width, height), 1.0)
    return max(round(width * scale / 2) * 2, 2), max(round(height * scale / 2) * 2, 2)


class VideoExporter:
    """One MPEG-4 frame for each input frame, with its time, level and reason in a banner."""

    def __init__(self, path: Path, frame_rate_hz: float) -> None:
        self._path, self._frame_rate_hz = path, frame_rate_hz
        self._renderer = PreviewRenderer()
        self._writer: cv2.VideoWriter | None = None
        self._size = (0, 0)
        self._frame_count = 0

    def add_frame(self, result: FrameResult, seconds: float) -> None:
        image = render_frame(result, self._renderer)
        if self._writer is None:
            if image is None:
                return
            self._writer = self._open_writer(image)
        width, height = self._size
        frame = np.zeros((height + _BANNER_HEIGHT_PX, width, 3), np.uint8)
        if image is not None:
            frame[:height] = cv2.resize(image, self._size, interpolation=cv2.INTER_NEAREST)
        health = result.health
        frame[height:] = _LEVEL_COLORS[health.level]
        text = f"{seconds:.2f} s  {health.level.name}  {health.reason if health.level else ''}"
        font, white = cv2.FONT_HERSHEY_SIMPLEX, (255, 255, 255)
        cv2.putText(frame, text, (6, height + 18), font, 0.5, white, 1, cv2.LINE_AA)
        self._writer.write(frame)
        self._frame_count += 1

    def close(self) -> None:
        if self._writer is None:
            return
        self._writer.release()
        # OpenCV does not report a failed write, such as to a full disk.
        capture = cv2.VideoCapture(str(self._path.absolute()), cv2.CAP_FFMPEG)
        if capture.get(cv2.CAP_PROP_FRAME_COUNT) < self._frame_count:
            raise OSError(f"{self._path.name} is incomplete")

    def _open_writer(self, image: np.ndarray) -> cv2.VideoWriter:
        width, height = self._size = _fit_size(image, _MAX_VIDEO_SIZE_PX)
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (width, height + _BANNER_HEIGHT_PX)
        path = str(self._path.absolute())
        writer = cv2.VideoWriter(path, cv2.CAP_FFMPEG, codec, self._frame_rate_hz, size)
        if not writer.isOpened():
            raise OSError(f"OpenCV cannot write {self._path.name} with FFmpeg's MPEG-4 encoder")
        return writer
