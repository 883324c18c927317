"""SQLite storage files of every rosbag2 version."""

import bisect
import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ransac_perception.bags import storage
from ransac_perception.bags.storage import (
    Channel,
    RecordIndexEntry,
    Span,
    StorageFile,
    StoredMessage,
)

_MAX_ROW_ID = 2**62
_READ_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)
# Row order is the order of recording, and needs no index, which a truncated file may lack.
_MESSAGE_QUERY = (
    "SELECT id, timestamp, topic_id, {} FROM messages WHERE id >= ? AND id < ? "
    "AND typeof(data) = 'blob' AND typeof(timestamp) = 'integer' ORDER BY id"
)


class SqliteFile(StorageFile):
    magic = b"SQLite format 3\0"

    def load_index(self) -> None:
        with self._connect() as database:
            for key, *channel in database.execute(
                "SELECT id, name, type, serialization_format FROM topics"
            ):
                self.channels[key] = Channel(*map(str, channel))
            with self.path.open("rb") as file:
                declared_page_count = int.from_bytes(file.read(32)[28:], "big")
            if database.execute("PRAGMA page_count").fetchone()[0] < declared_page_count:
                self.fault = storage.TRUNCATED
        rows = self._read_rows("length(data)", 0, _MAX_ROW_ID)
        self.build_index(
            RecordIndexEntry(row_id, row_id + 1, size, [(time, topic_id)])
            for row_id, time, topic_id, size in rows
        )

    def read_span(self, span: Span) -> Iterator[StoredMessage]:
        return (row[1:] for row in self._read_rows("data", span.start_offset, span.stop_offset))

    def _read_rows(self, column: str, start_id: int, stop_id: int) -> Iterator[Any]:
        """The rows from `start_id` to before `stop_id`, without those on damaged pages."""
        query = _MESSAGE_QUERY.format(column)
        with self._connect() as database:
            while start_id < stop_id:
                try:
                    for row in database.execute(query, (start_id, stop_id)):
                        if row[0] >= start_id:  # a damaged page can hold any id
                            start_id = row[0] + 1
                            yield row
                    return
                except _READ_ERRORS:
                    self.fault = self.fault or storage.DAMAGED
                # The cursor reads one row ahead, so the error may be that of the next row.
                with contextlib.suppress(*_READ_ERRORS):
                    yield from database.execute(f"{query} LIMIT 1", (start_id, start_id + 1))
                start_id = _find_readable_row(database, query, start_id + 1, stop_id)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Open the file read-only. A database error in the block sets `fault`."""
        # A recorder that was killed may have left its last messages in the write-ahead log.
        has_log = Path(f"{self.path}-wal").exists()
        uri = f"{self.path.resolve().as_uri()}?mode=ro&immutable={int(not has_log)}"
        try:
            database = sqlite3.connect(uri, uri=True)
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot open {self.path}: {error}") from error
        try:
            with contextlib.suppress(*_READ_ERRORS):
                database.execute("PRAGMA writable_schema = ON")  # accepts a truncated file
            yield database
        except _READ_ERRORS:
            self.fault = self.fault or storage.DAMAGED
        finally:
            database.close()


def _find_readable_row(
    database: sqlite3.Connection, query: str, start_id: int, stop_id: int
) -> int:
    """The first id after the damaged rows at `start_id`, by exponential search; or `stop_id`."""

    def is_readable(row_id: int) -> bool:
        try:
            database.execute(f"{query} LIMIT 1", (row_id, row_id + 1)).fetchall()
        except _READ_ERRORS:
            return False
        return True

    low = high = start_id
    while high < stop_id and not is_readable(high):
        low, high = high + 1, min(2 * high - start_id + 1, stop_id)
    return low + bisect.bisect_left(range(low, high), True, key=is_readable)
