import re

from ransac_perception.diagnostics.codes import load_finding_table
from ransac_perception.diagnostics.findings import FindingType, Level

ROWS = [row for section in load_finding_table().values() for row in section]


def test_each_code_is_an_identifier_with_one_level():
    levels = {row.code: row.level for row in ROWS}
    assert levels
    assert [row.code for row in ROWS if row.level != levels[row.code]] == []
    assert [code for code in levels if not re.fullmatch(r"[a-z][a-z0-9_]*", code)] == []


def test_braces_in_a_value_stay_text():
    finding_type = FindingType("example", Level.WARN, "no data on {topic}", "remap {topic}")
    assert finding_type.make_finding(topic="{0}").text == "no data on {0}: remap {0}"
