"""What the dataset loaders return, and its adapter to the bag reader."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np

from ransac_perception.bags.storage import (
    Channel,
    RecordIndexEntry,
    Span,
    StorageFile,
    StoredMessage,
)
from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message

BASE_FRAME = "base_link"
BASE_FROM_OPTICAL = make_pose_from_euler((0, 0, 0, -np.pi / 2, 0, -np.pi / 2))  # looks forward
_NOMINAL_MESSAGE_BYTES = 2**12  # gives spans of 256 messages


class MessageStream(NamedTuple):
    topic: str
    type: str
    stamps: Sequence[int]
    load_message: Callable[[int], Message]  # takes an index into `stamps`


@dataclasses.dataclass
class Dataset:
    streams: list[MessageStream]
    ground_truth: Path | None = None
    ground_truth_frame: str = BASE_FRAME  # the frame whose poses `ground_truth` holds
    row_stamps: Sequence[int] = ()  # for pose files that have a row for each frame and no stamps
    notes: list[str] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)


class DatasetFile(StorageFile):
    """A dataset's messages in stamp order. A channel id is an index into `Dataset.streams`."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self._streams = dataset.streams
        self._rows = sorted(
            (stamp, channel_id, index)
            for channel_id, stream in enumerate(dataset.streams)
            for index, stamp in enumerate(stream.stamps)
        )
        super().__init__(path)

    def load_index(self) -> None:
        for channel_id, stream in enumerate(self._streams):
            self.channels[channel_id] = Channel(stream.topic, stream.type, "dataset")
        self.build_index(
            RecordIndexEntry(offset, offset + 1, _NOMINAL_MESSAGE_BYTES, [row[:2]])
            for offset, row in enumerate(self._rows)
        )

    def read_span(self, span: Span) -> Iterator[StoredMessage]:
        for stamp, channel_id, index in self._rows[span.start_offset : span.stop_offset]:
            yield (
                stamp,
                channel_id,
                functools.partial(self._streams[channel_id].load_message, index),
            )


def read_table(path: Path) -> list[list[str]]:
    """The fields of each line that is not empty or a comment, split at spaces and commas."""
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    rows = (line.partition("#")[0].replace(",", " ").split() for line in lines)
    return [row for row in rows if row]


def parse_seconds(text: str) -> int:
    """Decimal seconds as nanoseconds, without the rounding of a float."""
    try:
        return round(Decimal(text) * NANOSECONDS_PER_SECOND)
    except (InvalidOperation, OverflowError) as error:
        raise ValueError(f"{text!r} is not a time in seconds") from error


def list_files(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    """The files with one of `suffixes`, with the numbers in their names in numerical order."""
    paths = [p for p in directory.glob("[!.]*") if p.suffix.lower() in suffixes]
    return sorted(paths, key=lambda p: re.sub(r"(?<![\d.])\d+", lambda m: m[0].zfill(20), p.name))


def make_tf_stream(stamp: int, base_from_frames: Mapping[str, np.ndarray]) -> MessageStream:
    edges = {(BASE_FRAME, frame): pose for frame, pose in base_from_frames.items()}
    message = builders.make_tf_message(stamp, edges)
    return MessageStream("/tf_static", serialization.TF, [stamp], lambda _: message)


def make_camera_streams(
    topic: str, frame: str, images: Mapping[int, Path], make_info: Callable[..., Message]
) -> list[MessageStream]:
    """The CameraInfo, from `make_info(header, size)`, and the images, which are by stamp."""
    stamps, paths = list(images), list(images.values())
    readable = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths if path.is_file())
    sample = next((image for image in readable if image is not None), None)
    if sample is None:
        raise InputError(f"no image of {topic} can be read, such as {next(iter(paths), 'any')}")
    info = make_info(builders.make_header(stamps[0], frame), sample.shape[::-1])

    def load_image(index: int) -> Message:
        header, path = builders.make_header(stamps[index], frame), paths[index]
        return SimpleNamespace(header=header, format=path.suffix[1:], data=np.fromfile(path, "u1"))

    info_topic = f"{topic.rpartition('/')[0]}/camera_info"
    return [
        MessageStream(info_topic, serialization.CAMERA_INFO, stamps[:1], lambda _: info),
        MessageStream(topic, serialization.COMPRESSED_IMAGE, stamps, load_image),
    ]
