"""The record in which every layer reports a fault."""

import enum
from typing import NamedTuple


class Level(enum.IntEnum):
    """The values are those of `diagnostic_msgs/DiagnosticStatus`."""

    OK = 0
    WARN = 1
    ERROR = 2


class Finding(NamedTuple):
    """One observation about a result. At level OK it is informational."""

    level: Level
    code: str  # constant from frame to frame, so that the log deduplicates it
    text: str  # the cause and the remedy


class FindingType(NamedTuple):
    """One row of the table in `diagnostics.codes`. Its texts are `str.format` templates."""

    code: str
    level: Level
    message: str
    remedy: str = ""

    def make_finding(self, **values: object) -> Finding:
        """A finding of this type, with `values` substituted into its message and remedy."""
        template = f"{self.message}: {self.remedy}" if self.remedy else self.message
        return Finding(self.level, self.code, template.format(**values))
