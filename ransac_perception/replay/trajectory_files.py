"""Write TUM trajectory files, and read TUM, EuRoC and KITTI ones."""

import csv
import re
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import compute_quaternion
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.replay.result_files import LineWriter

UNSCALED_COMMENT = "# unscaled: monocular units, not metres, and without the camera's lever arm\n"
_SCALED_COMMENT = "# metres from here on\n"
_MIN_NANOSECOND_STAMP = 1e14  # as seconds, three million years
_KITTI_COLUMN_COUNT = 12
_TUM_COLUMN_COUNT = 8
_MAX_ROTATION_ERROR = 0.01  # of R R^T - I, for matrices that were rounded to three digits
_COLUMN_NAMES = [
    re.compile(r"t|ts|secs?|seconds|.*(time|stamp).*"),
    *(re.compile(rf"(t|p|pos|.*position|.*translation|p_rs_r)?[ ._]?{axis}") for axis in "xyz"),
]
_UNIT = re.compile(r"\s*[\[(](?!ns)[^\])]*[\])]")  # after a column's name; [ns] is kept
_EXPECTED_FORMATS = "expected `stamp x y z qx qy qz qw`, a EuRoC row or a 3x4 KITTI pose"


class PoseFile(NamedTuple):
    values: np.ndarray  # rows of (seconds, x, y, z), or for a KITTI file (N, 3, 4) poses

    @property
    def is_kitti(self) -> bool:
        return self.values.ndim == 3


def format_stamp(stamp: int) -> str:
    seconds, nanoseconds = divmod(abs(stamp), NANOSECONDS_PER_SECOND)
    return f"{'-' * (stamp < 0)}{seconds}.{nanoseconds:09d}"


class TrajectoryWriter(LineWriter):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._is_scaled = True

    def write_pose(self, stamp: int, pose: np.ndarray, is_scaled: bool = True) -> None:
        if is_scaled != self._is_scaled:
            self.write(_SCALED_COMMENT if is_scaled else UNSCALED_COMMENT)
        self._is_scaled = is_scaled
        values = (*pose[:3, 3].tolist(), *compute_quaternion(pose))
        self.write(format_stamp(stamp) + (" {:.9f}" * 7).format(*values) + "\n")


def read_pose_file(path: Path) -> PoseFile:
    """Read a table of poses. Lines before the first row of numbers are titles or column names."""
    values, header, columns, width = array("d"), list[str](), list[int](), 0
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, start=1):
            fields = _split_fields(line.partition("#")[0])
            if not width and len(fields) == len(header) and re.search(r"\d", "".join(fields)):
                columns, width = _find_columns(header), len(_COLUMN_NAMES)
            if columns and len(fields) == len(header):
                fields = [fields[index] for index in columns]
            elif columns and any(fields):
                raise InputError(f"{path}, line {number}: expected {len(header)} columns")
            while fields and not fields[-1] and not (columns and any(fields)):
                fields.pop()  # spreadsheets pad the rows with empty cells
            row = _parse_numbers(fields)
            if not width and not row:
                names = _split_fields(_UNIT.sub("", line.lstrip("#% ")))
                header = names if _find_columns(names) else header
            elif fields:
                width = width or len(row)
                if len(row) != width:
                    cause = f"expected {width} numbers, not {line.strip()[:80]!r}"
                    raise InputError(f"{path}, line {number}: {cause}")
                values.extend(row)
    if not width:
        raise InputError(f"{path} has no row of numbers in UTF-8 text: {_EXPECTED_FORMATS}")
    table = np.reshape(values, (-1, width))
    if width == _KITTI_COLUMN_COUNT and _has_rotations(table.reshape(-1, 3, 4)):
        return PoseFile(table.reshape(-1, 3, 4))
    in_nanoseconds = (table[:, 0] > _MIN_NANOSECOND_STAMP) | ("[ns]" in "".join(header))
    if not (
        columns or width == _TUM_COLUMN_COUNT or (width > _TUM_COLUMN_COUNT and in_nanoseconds[0])
    ):
        raise InputError(f"{path} has {width} columns: {_EXPECTED_FORMATS}")
    table[in_nanoseconds, 0] /= NANOSECONDS_PER_SECOND
    return PoseFile(table[:, :4])


def _split_fields(line: str) -> list[str]:
    """Split at semicolons, tabs, commas or spaces. Commas inside a field are decimal marks."""
    line = line.strip(" \r\n")
    delimiter = next((each for each in ";\t" if each in line), "")
    if not delimiter and "," in line and not re.search(r"\d +[-+\d]", line):
        delimiter = ","
    if delimiter in (",", ";"):
        fields = next(
            csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True)
        )
    elif delimiter and re.search(r"[a-zA-Z] ", line):  # column names can contain spaces
        fields = line.split(delimiter)
    else:
        fields = line.split()
    return [field.strip().strip('",') for field in fields]


def _parse_numbers(fields: list[str]) -> list[float]:
    """The fields' values, or [] if one is not a number."""
    has_decimal_point = any("." in field for field in fields)  # then a comma groups thousands
    texts = fields if has_decimal_point else [field.replace(",", ".") for field in fields]
    try:
        return [float(text.replace("\N{MINUS SIGN}", "-") or "nan") for text in texts]
    except ValueError:
        return []


def _find_columns(header: list[str]) -> list[int]:
    """The indices of the stamp, x, y and z columns, or [] if `header` does not name all four."""
    names = [re.sub(r"\s*\[.*", "", name.lower()) for name in header]
    matches = [
        [i for i, name in enumerate(names) if each.fullmatch(name)] for each in _COLUMN_NAMES
    ]
    return [indices[0] for indices in matches] if all(matches) else []


def _has_rotations(poses: np.ndarray) -> bool:
    rotations = poses[:, :, :3]
    errors = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    return bool(np.mean(errors < _MAX_ROTATION_ERROR) > 0.5)
