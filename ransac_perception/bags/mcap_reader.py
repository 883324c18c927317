"""MCAP storage files, in ROS 2's encoding or in ROS 1's (https://mcap.dev/spec)."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.writer import MCAP0_MAGIC

from ransac_perception.bags import storage
from ransac_perception.bags.storage import Channel, FileBytes, RecordFile, Span, StoredMessage

RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel id, sequence, log time, publish time
CHUNK_HEADER = struct.Struct("<QQQII")  # start, end, size, CRC, length of the compression's name
_MESSAGE_INDEX_HEADER = struct.Struct("<BQHI")  # opcode, length, channel id, size of the entries


class McapFile(RecordFile):
    magic = MCAP0_MAGIC

    def load_index(self) -> None:
        self._type_names: dict[int, str] = {}
        with self.path.open("rb") as file:
            data = FileBytes(file)
            if data[-len(self.magic) :] != self.magic:
                self.fault = storage.TRUNCATED
                self.scan_records(data, len(data))
            elif not self._load_summary(file, data):
                self.scan_records(data, len(data) - len(self.magic))

    def _load_summary(self, file: BinaryIO, data: FileBytes) -> bool:
        """False if the file has no summary that maps chunks to channels."""
        file.seek(0)
        try:
            summary = SeekingReader(file).get_summary()
        except (McapError, OverflowError, *storage.PARSE_ERRORS):
            return False
        if not (summary and summary.statistics and summary.channels and summary.schemas):
            return False
        self._type_names = {key: schema.name for key, schema in summary.schemas.items()}
        for channel in summary.channels.values():
            self._add_channel(channel)
        counts = summary.statistics.channel_message_counts
        chunks = sorted(summary.chunk_indexes, key=lambda chunk: chunk.chunk_start_offset)
        for chunk in chunks if counts else ():
            offsets = chunk.chunk_start_offset, chunk.chunk_start_offset + chunk.chunk_length
            if channel_ids := frozenset(chunk.message_index_offsets):
                span = Span(chunk.message_start_time, chunk.message_end_time, *offsets, channel_ids)
                self.add_span(span, _read_log_times(data, span, chunk.message_index_length))
        self.message_counts.update(counts if self.spans else {})
        return bool(self.spans)

    def parse_record(
        self, data: memoryview | FileBytes, offset: int
    ) -> tuple[int, Iterable[StoredMessage]]:
        opcode, length = RECORD_HEADER.unpack(data[offset : offset + RECORD_HEADER.size])
        if opcode == 0:
            raise ValueError("opcode 0: a power loss leaves zeroed blocks")
        end = offset + RECORD_HEADER.size + length
        body = data[offset + RECORD_HEADER.size : end]
        if opcode == Opcode.CHUNK:
            return end, self._parse_chunk(body)
        if len(body) < length:
            raise ValueError("a record is truncated")
        if opcode == Opcode.MESSAGE:
            channel_id, _, time, _ = MESSAGE_HEADER.unpack_from(body)
            return end, [(time, channel_id, body[MESSAGE_HEADER.size :])]
        if opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
            self._parse_definition(opcode, ReadDataStream(io.BytesIO(body)))
        return end, ()

    def _parse_definition(self, opcode: int, stream: ReadDataStream) -> None:
        try:
            if opcode == Opcode.CHANNEL:
                self._add_channel(records.Channel.read(stream))
            else:
                schema = records.Schema.read(stream)
                self._type_names[schema.id] = schema.name
        except McapError as error:
            raise ValueError("a schema or channel is longer than its record") from error

    def _add_channel(self, channel: records.Channel) -> None:
        type_name = self._type_names.get(channel.schema_id, "unknown")
        self.channels.setdefault(
            channel.id, Channel(channel.topic, type_name, channel.message_encoding)
        )

    def _parse_chunk(self, body: memoryview) -> Iterator[StoredMessage]:
        _, _, size, crc, name_length = CHUNK_HEADER.unpack_from(body)
        name_end = CHUNK_HEADER.size + name_length
        (length,) = struct.unpack_from("<Q", body, name_end)
        packed = body[name_end + 8 : name_end + 8 + length]
        content = storage.decompress_chunk(str(body[CHUNK_HEADER.size : name_end], "ascii"), packed)
        if len(packed) == length and (len(content) != size or (crc and crc != zlib.crc32(content))):
            raise ValueError("a chunk has the wrong size or CRC")
        yield from self.parse_records(content)


def _read_log_times(data: FileBytes, span: Span, index_size: int) -> dict[int, list[int]]:
    """Each channel's log times in file order, from the message index that follows the chunk."""
    times, offset = {}, 0
    try:
        index = data[span.stop_offset : span.stop_offset + index_size]
        while offset < len(index):
            _, _, channel_id, size = _MESSAGE_INDEX_HEADER.unpack_from(index, offset)
            offset += _MESSAGE_INDEX_HEADER.size + size
            entries = struct.iter_unpack("<qQ", index[offset - size : offset])
            times[channel_id] = [time for time, _ in sorted(entries, key=lambda entry: entry[1])]
    except storage.PARSE_ERRORS:
        return {}  # the chunk itself can still be read
    return times
