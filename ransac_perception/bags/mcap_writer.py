"""Write a ROS 2 bag in MCAP storage that still opens after the disk has filled up.

The libraries' writers copy each message several times and cannot truncate to their last complete
chunk, so this module serialises the chunks; `mcap` encodes the other records.
"""

import contextlib
import functools
import os
import struct
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import yaml
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from ransac_perception import __version__
from ransac_perception.bags.mcap_reader import CHUNK_HEADER, MESSAGE_HEADER, RECORD_HEADER, McapFile
from ransac_perception.bags.storage import Bytes
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import Message

_LIBRARY = "ransac_perception"
_HEADER_BYTES = 64  # up to the end of the library name
_CHUNK_BYTES = 2**20
_INFINITE_DURATION = {"sec": 9223372036, "nsec": 854775807}


class _WrittenChunk(NamedTuple):
    start: int
    end: int
    file_end: int
    counts: Counter[int]
    index_record: bytes


def _encode_records(*parts: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for part in parts:
        part.write(builder)
    return bytes(builder.end())


@functools.cache
def _format_qos(latched: bool) -> str:
    """A reliable profile, with the integer policy values that every distro since Foxy reads."""
    profile = {
        "history": 1,
        "depth": 10,
        "reliability": 1,
        "durability": 1 if latched else 2,
        "deadline": dict(_INFINITE_DURATION),
        "lifespan": dict(_INFINITE_DURATION),
        "liveliness": 1,
        "liveliness_lease_duration": dict(_INFINITE_DURATION),
        "avoid_ros_namespace_conventions": False,
    }
    return yaml.safe_dump([profile], sort_keys=False)


def list_bag_files(directory: Path) -> list[Path]:
    """The storage file and the metadata file that a `BagWriter` writes."""
    return [directory / f"{directory.name}_0.mcap", directory / "metadata.yaml"]


def has_own_header(path: Path) -> bool:
    """Whether a `BagWriter` wrote this storage file, or was killed before its first byte."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return not header or (header.startswith(McapFile.magic) and _LIBRARY.encode() in header)


class BagWriter:
    """Always call `close`, also after `write` has raised an `OSError`."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self._path, self._metadata_path = list_bag_files(directory)
        self._schemas: dict[str, records.Schema] = {}
        self._channels: dict[str, records.Channel] = {}
        self._chunks: list[_WrittenChunk] = []
        self._parts: list[Bytes] = []
        self._size = 0
        self._offsets: dict[int, list[tuple[int, int]]] = {}  # channel -> (time, offset)
        self._is_consistent = True
        self._file = self._path.open("wb")
        header = records.Header(profile="ros2", library=f"{_LIBRARY} {__version__}")
        self._header = McapFile.magic + _encode_records(header)
        self._file.write(self._header)
        self._file.flush()

    def write(
        self, topic: str, type_name: str, time: int, message: Message, latched: bool = False
    ) -> None:
        data = serialization.serialize_message(message, type_name)
        channel = (self._channels.get(topic) or self._add_channel(topic, type_name, latched)).id
        self._offsets.setdefault(channel, []).append((time, self._size))
        prefix = RECORD_HEADER.pack(Opcode.MESSAGE, MESSAGE_HEADER.size + len(data))
        self._append_bytes(prefix + MESSAGE_HEADER.pack(channel, 0, time, time))
        self._append_bytes(data)
        if self._size >= _CHUNK_BYTES:
            self._write_chunk()

    def close(self) -> None:
        """Finish the bag. If the disk is full, the last chunks are removed to fit the index."""
        try:
            if self._is_consistent and self._offsets:
                self._write_chunk()
        finally:
            with contextlib.suppress(OSError):  # every complete chunk has been flushed
                self._file.close()
            if not self._is_consistent and len(self._chunks) > 1:
                self._chunks.pop()  # frees space for the other output files
            self._finish_file()

    def _append_bytes(self, part: Bytes) -> None:
        self._parts.append(part)
        self._size += len(part)

    def _add_channel(self, topic: str, type_name: str, latched: bool) -> records.Channel:
        if type_name not in self._schemas:
            text, _ = serialization.load_typestore().generate_msgdef(type_name, ros_version=2)
            self._schemas[type_name] = records.Schema(
                id=len(self._schemas) + 1, name=type_name, encoding="ros2msg", data=text.encode()
            )
            self._append_bytes(_encode_records(self._schemas[type_name]))
        channel = self._channels[topic] = records.Channel(
            id=len(self._channels) + 1,
            schema_id=self._schemas[type_name].id,
            topic=topic,
            message_encoding="cdr",
            metadata={"offered_qos_profiles": _format_qos(latched or topic.endswith("/tf_static"))},
        )
        self._append_bytes(_encode_records(channel))
        return channel

    def _write_chunk(self) -> None:
        self._is_consistent = False
        times = [time for offsets in self._offsets.values() for time, _ in offsets]
        start, end, start_offset = min(times), max(times), self._file.tell()
        header = CHUNK_HEADER.pack(start, end, self._size, 0, 0) + struct.pack("<Q", self._size)
        self._file.writelines([RECORD_HEADER.pack(Opcode.CHUNK, len(header) + self._size), header])
        self._file.writelines(self._parts)
        stop_offset, index_offsets = self._file.tell(), {}
        for channel, offsets in self._offsets.items():
            index_offsets[channel] = self._file.tell()
            self._file.write(
                _encode_records(records.MessageIndex(channel_id=channel, records=offsets))
            )
        self._file.flush()
        index = records.ChunkIndex(
            message_start_time=start,
            message_end_time=end,
            chunk_start_offset=start_offset,
            chunk_length=stop_offset - start_offset,
            message_index_offsets=index_offsets,
            message_index_length=self._file.tell() - stop_offset,
            compression="",
            compressed_size=self._size,
            uncompressed_size=self._size,
        )
        counts = Counter({channel: len(offsets) for channel, offsets in self._offsets.items()})
        self._chunks.append(
            _WrittenChunk(start, end, self._file.tell(), counts, _encode_records(index))
        )
        self._parts, self._size, self._offsets, self._is_consistent = [], 0, {}, True

    def _finish_file(self) -> None:
        failure = None
        while True:
            try:
                self._write_index()
                break
            except OSError as error:
                if not self._chunks:
                    raise
                failure = error
                self._chunks.pop()
        if failure:
            raise failure

    def _write_index(self) -> None:
        statistics = self._compute_statistics()
        data_end = self._chunks[-1].file_end if self._chunks else 0
        os.truncate(self._path, data_end)
        with self._path.open("ab") as file:
            file.write(b"" if self._chunks else self._header)
            file.write(_encode_records(records.DataEnd(data_section_crc=0)))
            summary_start, groups = file.tell(), []
            for opcode, group in (
                (Opcode.SCHEMA, _encode_records(*self._schemas.values())),
                (Opcode.CHANNEL, _encode_records(*self._channels.values())),
                (Opcode.STATISTICS, _encode_records(statistics)),
                (Opcode.CHUNK_INDEX, b"".join(chunk.index_record for chunk in self._chunks)),
            ):
                groups.append(records.SummaryOffset(opcode, file.tell(), file.write(group)))
            footer = records.Footer(summary_start, file.tell(), summary_crc=0)
            file.write(_encode_records(*groups, footer) + McapFile.magic)
        metadata = {"rosbag2_bagfile_information": self._make_metadata(statistics)}
        self._metadata_path.write_text(yaml.safe_dump(metadata, sort_keys=False))

    def _compute_statistics(self) -> records.Statistics:
        counts = Counter({channel.id: 0 for channel in self._channels.values()})
        for chunk in self._chunks:
            counts.update(chunk.counts)
        return records.Statistics(
            message_count=counts.total(),
            schema_count=len(self._schemas),
            channel_count=len(self._channels),
            attachment_count=0,
            metadata_count=0,
            chunk_count=len(self._chunks),
            message_start_time=min((chunk.start for chunk in self._chunks), default=0),
            message_end_time=max((chunk.end for chunk in self._chunks), default=0),
            channel_message_counts=counts,
        )

    def _make_metadata(self, statistics: records.Statistics) -> dict[str, object]:
        def make_time_range() -> dict[str, object]:  # a shared object would become a YAML alias
            start, end = statistics.message_start_time, statistics.message_end_time
            return {
                "starting_time": {"nanoseconds_since_epoch": start},
                "duration": {"nanoseconds": end - start},
                "message_count": statistics.message_count,
            }

        types = {schema.id: name for name, schema in self._schemas.items()}
        topics = [
            {
                "topic_metadata": {
                    "name": channel.topic,
                    "type": types[channel.schema_id],
                    "serialization_format": "cdr",
                    **channel.metadata,
                },
                "message_count": statistics.channel_message_counts[channel.id],
            }
            for channel in self._channels.values()
        ]
        return {
            "version": 5,  # Humble's, which the later distros also read
            "storage_identifier": "mcap",
            **make_time_range(),
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self._path.name],
            "files": [{"path": self._path.name, **make_time_range()}],
        }


def write_bag(directory: Path, messages: Iterable[tuple[str, str, int, Message]]) -> Path:
    """Write (topic, type, time, message) tuples to a new bag."""
    with contextlib.closing(BagWriter(directory)) as writer:
        for message in messages:
            writer.write(*message)
    return directory
