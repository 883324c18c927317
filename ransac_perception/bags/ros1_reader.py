"""ROS 1 bags, format 2.0 (http://wiki.ros.org/Bags/Format/2.0)."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator

from ransac_perception.bags import storage
from ransac_perception.bags.storage import Channel, FileBytes, RecordFile, Span, StoredMessage
from ransac_perception.errors import InputError
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND

_OP_MESSAGE = b"\x02"
_OP_CHUNK = b"\x05"
_OP_CHUNK_INFO = b"\x06"
_OP_CONNECTION = b"\x07"

HeaderFields = dict[bytes, bytes]


class Ros1File(RecordFile):
    magic = b"#ROSBAG V2.0\n"

    def load_index(self) -> None:
        with self.path.open("rb") as file:
            data = FileBytes(file)
            try:
                header, _, _ = _read_record(data, len(self.magic))
                self._read_index(data, header)
            except InputError:
                raise
            except storage.PARSE_ERRORS:
                self.fault = storage.TRUNCATED
                self.scan_records(data, len(data))

    def _read_index(self, data: FileBytes, header: HeaderFields) -> None:
        if header.get(b"encryptor", b"") not in (b"", b"rosbag/NoEncryptor"):
            raise InputError(f"{self.path} is encrypted: run `rosbag decrypt` on it first")
        offset = index_offset = _parse_integer(header[b"index_pos"])
        chunks = []
        while 0 < offset < len(data):
            fields, body, end = _read_record(data, offset)
            self.parse_record(data, offset)
            if fields[b"op"] == _OP_CHUNK_INFO:
                times = _parse_time(fields[b"start_time"]), _parse_time(fields[b"end_time"])
                counts = Counter(dict(struct.iter_unpack("<II", body)))
                chunks.append((_parse_integer(fields[b"chunk_pos"]), times, counts))
            offset = end
        if offset != len(data) or len(chunks) != _parse_integer(header[b"chunk_count"]):
            raise ValueError("the index is missing")
        stops = [*(start for start, _, _ in chunks[1:]), index_offset]
        for (start, times, counts), stop in zip(chunks, stops, strict=False):
            self.message_counts += counts
            span = Span(*times, start, stop, frozenset(counts))
            self.add_span(span, _read_log_times(data, span))

    def parse_record(
        self, data: memoryview | FileBytes, offset: int
    ) -> tuple[int, Iterable[StoredMessage]]:
        fields, body, end = _read_record(data, offset)
        if fields[b"op"] == _OP_CHUNK:
            return end, self._parse_chunk(fields[b"compression"].decode(), body)
        if end > len(data):
            raise ValueError("a record is truncated")
        if fields[b"op"] == _OP_MESSAGE:
            return end, [(_parse_time(fields[b"time"]), _parse_integer(fields[b"conn"]), body)]
        if fields[b"op"] == _OP_CONNECTION:
            type_name = _parse_fields(body)[b"type"].decode()
            channel = Channel(fields[b"topic"].decode(), type_name, "ros1")
            self.channels.setdefault(_parse_integer(fields[b"conn"]), channel)
        return end, ()

    def _parse_chunk(self, compression: str, body: memoryview) -> Iterator[StoredMessage]:
        yield from self.parse_records(storage.decompress_chunk(compression, body))


def _read_log_times(data: FileBytes, span: Span) -> dict[int, list[int]]:
    """Each connection's log times in file order, from the index records that follow the chunk."""
    times = {}
    try:
        offset = _find_block_end(data, _find_block_end(data, span.start_offset))
        while offset < span.stop_offset:
            fields, body, offset = _read_record(data, offset)
            entries = sorted(struct.iter_unpack("<III", body), key=lambda entry: entry[2])
            times[_parse_integer(fields[b"conn"])] = [
                seconds * NANOSECONDS_PER_SECOND + nanoseconds
                for seconds, nanoseconds, _ in entries
            ]
    except storage.PARSE_ERRORS:
        return {}  # the chunk itself can still be read
    return times


def _find_block_end(data: memoryview | FileBytes, offset: int) -> int:
    length: int = struct.unpack("<I", data[offset : offset + 4])[0]
    return offset + 4 + length


def _read_block(data: memoryview | FileBytes, offset: int) -> tuple[memoryview, int]:
    """The length-prefixed bytes at `offset`, and their declared end offset."""
    end = _find_block_end(data, offset)
    return data[offset + 4 : end], end


def _read_record(data: memoryview | FileBytes, offset: int) -> tuple[HeaderFields, memoryview, int]:
    header, offset = _read_block(data, offset)
    return _parse_fields(header), *_read_block(data, offset)


def _parse_fields(header: memoryview) -> HeaderFields:
    fields, offset = {}, 0
    while offset < len(header):
        field, offset = _read_block(header, offset)
        name, value = bytes(field).split(b"=", 1)
        fields[name] = value
    return fields


def _parse_integer(value: bytes) -> int:
    return int.from_bytes(value, "little")


def _parse_time(value: bytes) -> int:
    return _parse_integer(value[:4]) * NANOSECONDS_PER_SECOND + _parse_integer(value[4:])
