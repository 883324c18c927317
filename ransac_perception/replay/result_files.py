"""Names, readers and writers of the result files. A full disk leaves no partial file or line."""

import json
import math
import os
from pathlib import Path
from typing import Any

from ransac_perception import __version__
from ransac_perception.errors import InputError

SUMMARY_FILE = "summary.json"
SERIES_FILE = "series.json"
HEALTH_FILE = "health.csv"
REPORT_FILE = "report.html"
INDEX_FILE = "index.html"
OUTPUT_BAG = "bag"
DEMO_BAG = "drive"
FORMAT_VERSION = 1  # incremented only when a key changes its meaning or is removed
_GENERATOR = "ransac_perception"
_BUFFER_BYTES = 2**14

Summary = dict[str, Any]


def read_summary(directory: Path) -> Summary:
    """The summary that this or an earlier release wrote into `directory`."""
    path = directory / SUMMARY_FILE
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{directory} has no readable {SUMMARY_FILE}") from error
    if not isinstance(summary, dict) or summary.get("generator") != _GENERATOR:
        raise InputError(f"{path} was not written by {_GENERATOR}")
    if summary.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has a format_version above {FORMAT_VERSION}: upgrade to read it")
    return summary


def write_summary(directory: Path, summary: Summary) -> None:
    header = {"format_version": FORMAT_VERSION, "generator": _GENERATOR, "version": __version__}
    text = json.dumps(replace_non_finite(header | summary), indent=2)
    write_atomically(directory / SUMMARY_FILE, text + "\n")


def replace_non_finite(value: Any) -> Any:
    """`value` with None for NaN and infinity, which JSON cannot represent."""
    if isinstance(value, dict):
        return {key: replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_atomically(path: Path, text: str) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class LineWriter:
    """A buffered text file that is truncated to its last complete line if a write fails."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._buffer = bytearray()
        self._file_size = 0
        path.touch()

    def write(self, line: str) -> None:
        self._buffer += line.encode(errors="backslashreplace")
        if len(self._buffer) >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        data, self._buffer = self._buffer, bytearray()
        try:
            with self.path.open("ab") as file:
                file.write(data)
        except OSError:
            os.truncate(self.path, self._file_size)
            raise
        self._file_size += len(data)
