"""Any recording as one stream of ROS 2 messages in time order.

The storage files take precedence over `metadata.yaml`, which is often missing or outdated.
"""

import contextlib
import heapq
import itertools
import math
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard
from rosbags.serde import SerdeError

from ransac_perception.bags import storage
from ransac_perception.bags.clock_steps import compute_clock_correction
from ransac_perception.bags.datasets import load_dataset
from ransac_perception.bags.datasets.dataset import Dataset, DatasetFile
from ransac_perception.bags.mcap_reader import McapFile
from ransac_perception.bags.ros1_reader import Ros1File
from ransac_perception.bags.sqlite_reader import SqliteFile
from ransac_perception.bags.storage import Channel, Payload, Span, StorageFile
from ransac_perception.errors import InputError, MessageError
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message

_FILE_TYPES = (McapFile, SqliteFile, Ros1File)
_STORAGE_FILE_NAME = re.compile(r"[^.].*\.(mcap|db3|bag)(\.zstd?|\.active)?")
_LATCHED_TYPES = (serialization.TF, serialization.CAMERA_INFO)
_MAX_LEADING_GAP_NS = 24 * 3600 * NANOSECONDS_PER_SECOND
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Topic(NamedTuple):
    name: str
    type: str
    message_count: int


class BagEntry(NamedTuple):
    """One message as it was recorded."""

    time: int
    channel: Channel
    data: Payload

    def decode_message(self) -> Message:
        """The message with ROS 2's fields, in any encoding. May raise `MessageError`."""
        _, type_name, encoding = self.channel
        data = self.data
        try:
            if callable(data):
                return data()
            if encoding == "ros1":
                data = serialization.load_typestore().ros1_to_cdr(data, type_name)
            elif data[:4] == _ZSTD_MAGIC:
                data = storage.decompress_chunk("zstd", memoryview(data))
        except (SerdeError, *storage.PARSE_ERRORS) as error:
            raise MessageError(f"it is not a valid {type_name} ({error})") from error
        return serialization.deserialize_message(data, type_name)


class _IndexedSpan(NamedTuple):
    span: Span
    file: StorageFile
    corrected_times: dict[int, np.ndarray]  # by channel id, for channels with a clock step


class Bag:
    """Made by `open_bag`. `topics` has those with messages; times are log times in nanoseconds."""

    def __init__(
        self,
        path: Path,
        files: list[StorageFile],
        faults: list[str],
        dataset: Dataset | None = None,
    ) -> None:
        self.path = path
        self.dataset = dataset
        self._files = files
        self._faults = faults
        self.notes = list(dataset.notes) if dataset else []
        if len(files) > 1 and path.is_dir() and not (path / "metadata.yaml").exists():
            self.notes.append(f"the {len(files)} files in {path} are read as one recording")
        self.topics = _collect_topics(files)
        self.clock_steps, corrected_times = compute_clock_correction(files)
        self._spans = [
            _index_span(file, index, corrected_times.get((file, index), {}))
            for file in files
            for index in range(len(file.spans))
        ]
        self._spans.sort(key=lambda indexed: indexed.span.start_time)
        for file in files:
            file.log_times.clear()
        self.start = min((indexed.span.start_time for indexed in self._spans), default=0)
        self.end = max((indexed.span.end_time for indexed in self._spans), default=0)
        if self.end - self.start > _MAX_LEADING_GAP_NS:
            # Converters give static tf and calibration the log time 0, decades before the rest.
            names = [t.name for t in self.topics.values() if t.type not in _LATCHED_TYPES]
            first = next((entry.time for entry in self.read_entries(names)), self.start)
            self.start = first if first - self.start > _MAX_LEADING_GAP_NS else self.start

    def get_faults(self) -> list[str]:
        """The faults of the recording. Reading can add more."""
        faults = self._faults + [
            f"{file.path.name} {file.fault}: its readable messages were used"
            for file in self._files
            if file.fault
        ]
        if self.clock_steps:
            time, size = self.clock_steps[0]
            count = f" ({len(self.clock_steps)} steps in all)" * (len(self.clock_steps) > 1)
            faults.append(
                f"the recorder's clock stepped back by {size / NANOSECONDS_PER_SECOND:.2f} s at "
                f"{self.compute_elapsed_seconds(time):.1f} s{count}: the messages were read in "
                "their order of arrival; have the time service slew the clock, not step it"
            )
        return faults

    def compute_elapsed_seconds(self, time: int) -> float:
        """The seconds from the start of the bag to the log time `time`."""
        return (time - self.start) / NANOSECONDS_PER_SECOND

    def get_topics_of_type(self, *types: str) -> list[Topic]:
        return [topic for topic in self.topics.values() if topic.type in types]

    def read_entries(
        self, topics: Collection[str], start: int = 0, stop: float = math.inf
    ) -> Iterator[BagEntry]:
        """The topics' messages from `start` to before `stop`. Only overlapping spans are held."""
        heap: list[tuple[int, int, BagEntry]] = []
        serials = itertools.count()
        for (span, file, corrected_times), channels in self._select_spans(topics):
            if span.end_time < start or span.start_time >= stop:
                continue
            while heap and heap[0][0] <= span.start_time:
                yield heapq.heappop(heap)[2]
            corrections = {key: iter(times.tolist()) for key, times in corrected_times.items()}
            for time, channel_id, data in file.read_span(span):
                if channel_id in corrections:
                    time = next(corrections[channel_id], time)
                if channel_id in channels and start <= time < stop:
                    entry = BagEntry(time, channels[channel_id], data)
                    heapq.heappush(heap, (time, next(serials), entry))
        while heap:
            yield heapq.heappop(heap)[2]

    def read_messages(self, topic: str, start: int = 0) -> Iterator[tuple[int, Message]]:
        """The log times and messages of one topic, without those that cannot be decoded."""
        for entry in self.read_entries([topic], start):
            with contextlib.suppress(MessageError):
                yield entry.time, entry.decode_message()

    def get_latched_message(self, topic: str, time: int) -> Message | None:
        """The topic's last message up to `time`, or else its first one after."""
        spans = (indexed.span for indexed, _ in self._select_spans([topic]))
        start = max((span.start_time for span in spans if span.end_time <= time), default=0)
        latest = None
        for log_time, message in self.read_messages(topic, start):
            if log_time > time:
                return latest or message
            latest = message
        return latest

    def _select_spans(
        self, topics: Collection[str]
    ) -> Iterator[tuple[_IndexedSpan, dict[int, Channel]]]:
        requested = {self.topics[name][:2] for name in topics if name in self.topics}
        channels = {
            file: {key: value for key, value in file.channels.items() if value[:2] in requested}
            for file in self._files
        }
        for indexed in self._spans:
            if not indexed.span.channel_ids.isdisjoint(channels[indexed.file]):
                yield indexed, channels[indexed.file]


def _collect_topics(files: list[StorageFile]) -> dict[str, Topic]:
    topics: dict[str, Topic] = {}
    for file in files:
        file.channels = {key: _normalize_channel(value) for key, value in file.channels.items()}
        for channel_id, (name, type_name, _) in file.channels.items():
            topic, count = (
                topics.get(name, Topic(name, type_name, 0)),
                file.message_counts[channel_id],
            )
            if count and topic.type == type_name:
                topics[name] = Topic(name, type_name, topic.message_count + count)
    return dict(sorted(topics.items()))


def _index_span(file: StorageFile, index: int, corrected: dict[int, np.ndarray]) -> _IndexedSpan:
    span = file.spans[index]
    if corrected:
        times = np.concatenate(list(corrected.values()))
        limits = [int(times.min()), int(times.max())]
        if span.channel_ids - corrected.keys():
            limits += span.start_time, span.end_time
        span = span._replace(start_time=min(limits), end_time=max(limits))
    return _IndexedSpan(span, file, corrected)


def normalize_topic_name(name: str) -> str:
    return "/" + name.strip("/")


def _normalize_channel(channel: Channel) -> Channel:
    """`channel` with its topic and type spelt as in ROS 2."""
    name, type_name, encoding = channel
    if encoding not in ("cdr", "ros1", "dataset"):
        type_name = f"{type_name} in {encoding} encoding"
    elif type_name == "tf/tfMessage":
        type_name = serialization.TF
    elif type_name.count("/") == 1:
        type_name = type_name.replace("/", "/msg/")
    return Channel(normalize_topic_name(name), type_name, encoding)


@contextlib.contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a bag's directory, its `metadata.yaml`, one storage file, or a dataset directory."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    root = path.parent if path.name == "metadata.yaml" else path
    paths = _list_storage_files(root) if root.is_dir() else [root]
    if not paths:
        dataset = load_dataset(root)
        yield Bag(path, [DatasetFile(root, dataset)], list(dataset.faults), dataset)
        return
    with contextlib.ExitStack() as temporary_files:
        files, faults = [], _check_metadata(root, len(paths))
        for each in paths:
            if file := _open_storage_file(each, temporary_files):
                files.append(file)
            else:
                faults.append(f"{each.name} is empty or unreadable, and was skipped")
        if not files:
            raise InputError(f"{paths[0]} is not an MCAP, rosbag2 SQLite or ROS 1 bag file")
        yield Bag(path, files, faults)


def _list_storage_files(directory: Path) -> list[Path]:
    paths = [p for p in directory.iterdir() if _STORAGE_FILE_NAME.fullmatch(p.name) and p.is_file()]
    # `ros2 bag play` leaves a decompressed copy beside a compressed file.
    paths = [p for p in paths if p.with_suffix("") not in paths]
    return sorted(paths, key=lambda p: (len(p.name), p.name))


def _check_metadata(root: Path, file_count: int) -> list[str]:
    metadata = root / "metadata.yaml"
    text = metadata.read_text(errors="replace") if metadata.is_file() else ""
    listed_count = len(set(re.findall(r"([^\s/'\"]+\.(?:mcap|db3))\b", text)))
    if listed_count <= file_count:
        return []
    return [f"metadata.yaml lists {listed_count} files and the bag has {file_count}"]


def _open_storage_file(path: Path, temporary_files: contextlib.ExitStack) -> StorageFile | None:
    with path.open("rb") as file:
        magic = file.read(16)
    if magic.startswith(_ZSTD_MAGIC):
        copy = Path(temporary_files.enter_context(tempfile.TemporaryDirectory())) / path.name
        with (
            path.open("rb") as source,
            copy.open("wb") as target,
            contextlib.suppress(zstandard.ZstdError),  # the copy is then read as truncated
        ):
            zstandard.ZstdDecompressor().copy_stream(source, target)
        return _open_storage_file(copy, temporary_files)
    return next((each(path) for each in _FILE_TYPES if magic.startswith(each.magic)), None)
