"""Recover a `Health` from the text of a diagnostic status or of a row of `health.csv`."""

import functools
import math
import re
from collections.abc import Mapping

from ransac_perception.diagnostics.codes import load_finding_table
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health

# The name of a node's status on /diagnostics ("health") and on ~/health ("frame").
STATUS_NAME = re.compile(r"/?((?:[A-Za-z_]\w*/)*[A-Za-z_]\w*): (health|frame)", re.ASCII)
_FLOAT_FIELDS = ("inlier_fraction", "warning_fraction", "elapsed_ms", "budget_ms")
_INTEGER_FIELDS = ("inliers", "trials", "trials_needed", "trial_cap")
_DERIVED_CODE_WORDS = 5


@functools.cache
def _load_levels() -> dict[str, Level]:
    return {row.code: row.level for rows in load_finding_table().values() for row in rows}


def parse_number(text: str) -> float:
    """`text` as a float, or NaN."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse_health(level: int, reason: str, values: Mapping[str, str]) -> Health:
    """The health that was published with this level, message and key-value pairs."""
    state = values.get("state", "")
    max_level = Level(min(max(level, Level.OK), Level.ERROR))
    has_findings = max_level > Level.OK or reason not in ("", state)
    findings = _parse_findings(max_level, reason, values.get("codes", "")) if has_findings else []
    health = Health(state, findings, stop=values.get("stop", ""))
    for key, text in values.items():
        number = parse_number(text)
        if key in _FLOAT_FIELDS:
            setattr(health, key, number)
        elif key in _INTEGER_FIELDS:
            setattr(health, key, int(number) if math.isfinite(number) else 0)
        elif key not in ("state", "stop", "codes"):
            health.values[key] = text if math.isnan(number) and text != "nan" else number
    return health


def _parse_findings(max_level: Level, reason: str, codes_text: str) -> list[Finding]:
    """A reason lists the findings' texts in the order of their codes, the most severe first."""
    texts, codes = reason.split("; "), codes_text.split()
    if len(codes) != len(texts):  # the first release published no codes
        words = (re.findall(r"[a-z_]+", text.partition(": ")[0].lower()) for text in texts)
        codes = ["_".join(each[:_DERIVED_CODE_WORDS]) or "unknown" for each in words]
    levels = [min(_load_levels().get(code, max_level), max_level) for code in codes[1:]]
    return list(map(Finding, [max_level, *levels], codes, texts))
