"""The base classes of storage files: an index of spans, rebuilt if the file has none.

The bag libraries reject a truncated recording, which is often the one that needs debugging.
"""

import abc
import bz2
import functools
import os
import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, ClassVar, NamedTuple

import lz4.frame
import zstandard

from ransac_perception.errors import InputError
from ransac_perception.messages.builders import Message

TRUNCATED = "was cut short"
DAMAGED = "is damaged"
# The exceptions that parsing or decompressing arbitrary bytes can raise.
PARSE_ERRORS = (struct.error, ValueError, KeyError, RuntimeError, OSError, zstandard.ZstdError)
MAX_RECORD_BYTES = 2**31
_SPAN_BYTES = 2**20

Bytes = bytes | memoryview
Payload = Bytes | Callable[[], Message]  # a dataset's messages are loaded on demand
StoredMessage = tuple[int, int, Payload]  # log time, channel id, payload


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str  # cdr, ros1, dataset, or an unsupported one


class Span(NamedTuple):
    """Consecutive messages that are read in one operation."""

    start_time: int  # the minimum and maximum log time
    end_time: int
    start_offset: int  # a byte offset or a row id; `stop_offset` is exclusive
    stop_offset: int
    channel_ids: frozenset[int]


class RecordIndexEntry(NamedTuple):
    """One record or table row. Consecutive entries are merged into a span."""

    start_offset: int
    stop_offset: int
    size: int
    messages: list[tuple[int, int]]  # log time, channel id


class LogTimes:
    """One channel's log times in file order, and the index of each message's span."""

    def __init__(self) -> None:
        self.times = array("q")
        self.span_indices = array("i")


@functools.lru_cache(maxsize=4096)
def _intern_set(channel_ids: frozenset[int]) -> frozenset[int]:
    """One copy of each set: the spans of a long bag share a few distinct sets."""
    return channel_ids


class StorageFile(abc.ABC):
    magic: ClassVar[bytes]

    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: dict[int, Channel] = {}
        self.message_counts: Counter[int] = Counter()
        self.spans: list[Span] = []  # in file order
        self.log_times: dict[int, LogTimes] = defaultdict(LogTimes)
        self.fault = ""
        self.load_index()

    @abc.abstractmethod
    def load_index(self) -> None:
        """Fill in `channels`, `message_counts`, `spans` and `log_times`."""

    @abc.abstractmethod
    def read_span(self, span: Span) -> Iterator[StoredMessage]:
        """The span's complete messages. Damage sets `fault` and does not raise."""

    def add_span(self, span: Span, times: Mapping[int, Sequence[int]]) -> None:
        """Append `span`, whose log times in file order are `times[channel_id]`."""
        for channel_id, values in times.items():
            self.log_times[channel_id].times.extend(values)
            self.log_times[channel_id].span_indices.extend([len(self.spans)] * len(values))
        self.spans.append(span._replace(channel_ids=_intern_set(span.channel_ids)))

    def build_index(self, entries: Iterable[RecordIndexEntry]) -> None:
        """Merge `entries` into spans of about `_SPAN_BYTES`."""
        batch: list[RecordIndexEntry] = []
        size = 0
        for entry in entries:
            batch.append(entry)
            size += entry.size
            if size >= _SPAN_BYTES:
                self._add_entries(batch)
                batch, size = [], 0
        self._add_entries(batch)

    def _add_entries(self, entries: list[RecordIndexEntry]) -> None:
        times = defaultdict(list)
        for entry in entries:
            for time, channel_id in entry.messages:
                if time < 2**63:  # a damaged unsigned time can exceed the range of `LogTimes`
                    times[channel_id].append(time)
        if times:
            self.message_counts.update({key: len(values) for key, values in times.items()})
            start, end = min(map(min, times.values())), max(map(max, times.values()))
            offsets = entries[0].start_offset, entries[-1].stop_offset
            self.add_span(Span(start, end, *offsets, frozenset(times)), times)


class FileBytes:
    """An open file that is sliced like bytes, without loading or mapping all of it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: slice) -> memoryview:
        start, stop, _ = index.indices(self._size)
        if stop - start > MAX_RECORD_BYTES:
            raise InputError("a record is longer than 2 GiB")
        self._file.seek(start)
        return memoryview(self._file.read(max(stop - start, 0)))


class RecordFile(StorageFile):
    """A file that is a sequence of records, some of which are chunks of further records."""

    @abc.abstractmethod
    def parse_record(
        self, data: memoryview | FileBytes, offset: int
    ) -> tuple[int, Iterable[StoredMessage]]:
        """The end offset and the messages of the record at `offset`. Registers its channels."""

    def read_span(self, span: Span) -> Iterator[StoredMessage]:
        try:
            with self.path.open("rb") as file:
                yield from self.parse_records(FileBytes(file)[span.start_offset : span.stop_offset])
        except PARSE_ERRORS:
            self.fault = self.fault or DAMAGED

    def parse_records(self, data: memoryview) -> Iterator[StoredMessage]:
        offset = 0
        while offset < len(data):
            offset, messages = self.parse_record(data, offset)
            yield from messages

    def scan_records(self, data: FileBytes, stop_offset: int) -> None:
        """Index the records that start before `stop_offset` by reading all of them."""
        self.build_index(self._generate_index_entries(data, stop_offset))

    def _generate_index_entries(
        self, data: FileBytes, stop_offset: int
    ) -> Iterator[RecordIndexEntry]:
        offset = len(self.magic)
        while offset < stop_offset:
            end, parsed = stop_offset, []  # without its length, no later record can be located
            try:
                end, messages = self.parse_record(data, offset)
                for time, channel_id, _ in messages:
                    parsed.append((time, channel_id))
            except PARSE_ERRORS:
                self.fault = self.fault or DAMAGED
            if parsed:
                yield RecordIndexEntry(offset, end, end - offset, parsed)
            offset = end


def decompress_chunk(compression: str, data: memoryview) -> memoryview:
    """The decompressed bytes of a chunk; a truncated chunk gives a prefix of them."""
    if compression in ("", "none"):
        return data
    if compression == "zstd":
        return memoryview(zstandard.ZstdDecompressor().decompressobj().decompress(data))
    decompressors = {"lz4": lz4.frame.LZ4FrameDecompressor, "bz2": bz2.BZ2Decompressor}
    return memoryview(decompressors[compression]().decompress(data))
