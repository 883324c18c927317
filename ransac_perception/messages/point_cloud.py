"""Read and write `sensor_msgs/PointCloud2`, from rclpy or rosbags objects alike."""

import itertools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ransac_perception.errors import MessageError
from ransac_perception.jit import kernel
from ransac_perception.messages.serialization import allocate_cloud_data

MAX_POINTS = 50_000_000
# `PointField.datatype` -> NumPy's code. The last two are newer than Jazzy.
_CODES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
_DATATYPES = {code: datatype for datatype, code in _CODES.items()}
_MIN_CHECKED_POINTS = 256  # fewer are too few for the statistical layout checks
_PROBE_POSITIONS = np.arange(48) * 0.6180339887 % 0.9  # as fractions of the cloud
_CANDIDATE_STEPS_WORDS = np.arange(3, 17)  # a point_step of 12 to 64 bytes


class CloudView:
    """A validated view of one message. What it returns may share the message's memory."""

    def __init__(self, message: Any) -> None:
        self.header = message.header
        self._big_endian = bool(message.is_bigendian)
        self._fields = [_make_field(f.name, f.offset, f.datatype, f.count) for f in message.fields]
        self._height = int(message.height)
        self._records = _get_records(message)

    def __len__(self) -> int:
        return len(self._records)

    @property
    def names(self) -> list[str]:
        """The names of the fields, in the message's order."""
        return [field.name for field in self._fields]

    def get_column(self, name: str) -> np.ndarray:
        """One field of every point, in its own type and the machine's byte order."""
        values = self._view_field(name)
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def get_xyz(self) -> np.ndarray:
        """(N, 3) float32, missing returns included. It may be strided and read-only."""
        if len(self) == 0:  # drivers send empty clouds with no fields
            return np.empty((0, 3), np.float32)
        columns = [self._view_field(name) for name in "xyz"]
        self._validate_coordinates(columns)
        x, y, z = (self._find_field(name).offset for name in "xyz")
        if (y, z) == (x + 4, x + 8) and all(column.dtype == np.float32 for column in columns):
            return self._records[:, x : x + 12].view(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.stack(columns, axis=1, dtype=np.float32)

    def select_points(self, mask: np.ndarray, xyz: np.ndarray | None = None) -> SimpleNamespace:
        """The valid points of a bool `mask`, byte for byte, or moved to `xyz` if that is given."""
        mask = np.require(mask, bool, ["C", "W"])
        if mask.shape != (len(self),):
            raise ValueError(f"mask must have shape ({len(self)},), not {mask.shape}")
        step, source = self._records.shape[1], self._records.reshape(-1)
        source.flags.writeable = False  # a writable array would need a second compilation
        count = np.count_nonzero(mask)
        records = allocate_cloud_data(count * step).reshape(count, step)
        if len(records):
            _copy_selected_records(source, step, mask, records.reshape(-1))
        if xyz is not None and len(records):
            for axis, name in enumerate("xyz"):
                self._view_field(name, records)[:] = xyz[:, axis]
        return _make_message(self.header, self._fields, records, self._big_endian, dense=True)

    def append_columns(self, columns: Mapping[str, np.ndarray]) -> SimpleNamespace:
        """Every point, in the same rows, with `columns` replacing any fields of their names."""
        kept = [field for field in self._fields if field.name not in columns]
        fields, records = _extend_records(self._records, columns, self._big_endian)
        height = self._height if len(self) else 1
        return _make_message(self.header, kept + fields, records, self._big_endian, False, height)

    def _validate_coordinates(self, columns: list[np.ndarray]) -> None:
        """Refuse x, y and z `columns` whose declared layout contradicts the message's bytes."""
        coordinates = zip(map(self._find_field, "xyz"), columns, strict=True)
        for (field, column), other in itertools.product(coordinates, self._fields):
            if field.offset < other.offset < field.offset + column.itemsize:
                raise MessageError(
                    f"cloud field {field.name!r} is declared with {column.itemsize} bytes at "
                    f"offset {field.offset}, which overlaps {other.name!r}: its datatype is wrong"
                )
        if len(self) < _MIN_CHECKED_POINTS:
            return
        probes = (_PROBE_POSITIONS * len(self)).astype(int)
        word_type = _make_dtype(_DATATYPES["f4"], self._big_endian)
        for name, column in zip("xyz", columns, strict=True):
            if column.dtype.str[1:] == "f8" and _holds_float32(column[probes].view(word_type)[::2]):
                raise MessageError(
                    f"cloud field {name!r} is declared FLOAT64 but holds FLOAT32 values: its "
                    "datatype is wrong"
                )
        step = self._records.shape[1]
        if step % 4 == 0 and columns[0].dtype == word_type:
            first_words = (probes * step + self._find_field("x").offset) // 4
            words = self._records.reshape(-1).view(word_type)
            if period := _find_other_period(words, first_words, step // 4):
                raise MessageError(
                    f"the cloud's point_step is {step}, but its data repeats every {4 * period} "
                    "bytes"
                )

    def _find_field(self, name: str) -> SimpleNamespace:
        for field in self._fields:
            if field.name == name:
                return field
        raise MessageError(f"the cloud has no field {name!r}, only {self.names}")

    def _view_field(self, name: str, records: np.ndarray | None = None) -> np.ndarray:
        records = self._records if records is None else records
        field = self._find_field(name)
        if field.datatype not in _CODES:
            raise MessageError(f"cloud field {name!r} has the unknown datatype {field.datatype}")
        dtype = _make_dtype(field.datatype, self._big_endian)
        if len(records) == 0:
            return np.empty(0, dtype)
        if field.offset + dtype.itemsize > records.shape[1]:
            raise MessageError(
                f"cloud field {name!r} at offset {field.offset} does not fit in a point_step of "
                f"{records.shape[1]} bytes"
            )
        return _view_column(records, field.offset, dtype)


def make_cloud(header: Any, columns: Mapping[str, np.ndarray]) -> SimpleNamespace:
    """A cloud with one field for each column, in the column's own type."""
    count = len(next(iter(columns.values())))
    fields, records = _extend_records(np.empty((count, 0), np.uint8), columns, big_endian=False)
    dense = all(np.isfinite(values).all() for values in columns.values())
    return _make_message(header, fields, records, False, dense)


def append_points(message: Any, xyz: np.ndarray) -> SimpleNamespace:
    """`message` followed by the finite (N, 3) points `xyz`, whose other fields are zero."""
    cloud = CloudView(message)
    if len(cloud) == 0 and not {"x", "y", "z"} <= set(cloud.names):
        return make_cloud(cloud.header, dict(zip("xyz", xyz.astype(np.float32).T, strict=True)))
    records = np.pad(cloud._records, ((0, len(xyz)), (0, 0)))
    for axis, name in enumerate("xyz"):
        cloud._view_field(name, records[len(cloud) :])[:] = xyz[:, axis]
    return _make_message(cloud.header, cloud._fields, records, cloud._big_endian, dense=True)


def warm_up() -> None:
    """Load or compile the kernel of `CloudView.select_points`."""
    CloudView(make_cloud(None, {"x": np.zeros(1)})).select_points(np.ones(1, bool))


@kernel
def _copy_selected_records(
    source: np.ndarray, step: int, mask: np.ndarray, destination: np.ndarray
) -> None:
    """Copy each run of records that `mask` selects as one block of bytes."""
    index = written = np.uint64(0)
    one, count, size = np.uint64(1), np.uint64(len(mask)), np.uint64(step)
    while index < count:
        while index < count and not mask[index]:
            index += one
        start = index
        while index < count and mask[index]:
            index += one
        for offset in range((index - start) * size):
            destination[written + offset] = source[start * size + offset]
        written += (index - start) * size


def _holds_float32(first_words: np.ndarray) -> bool:
    """Whether the first four bytes of FLOAT64 values are coordinates. Mantissa bits rarely are."""
    magnitudes = np.abs(first_words[first_words != 0])
    is_coordinate = (magnitudes > 1e-3) & (magnitudes < 1e3) & (magnitudes != 2)
    return len(magnitudes) >= 8 and bool(is_coordinate.mean() > 0.8)


def _find_other_period(words: np.ndarray, first_words: np.ndarray, step: int) -> int:
    """A period at which `words` vary far less than at the declared `step`, or else 0."""
    lags = np.concatenate([[0, step], _CANDIDATE_STEPS_WORDS[_CANDIDATE_STEPS_WORDS % step > 0]])
    values = words[np.arange(3)[:, None, None] + lags[:, None] + first_words]
    with np.errstate(all="ignore"):
        distances = np.abs(values[:, 1:] - values[:, :1]).sum(axis=0)
        # A missing return, zero or NaN, is no evidence.
        is_evidence = (distances[0] > 0) & values[:, 0].any(axis=0)
        closer_counts = ((distances < 0.2 * distances[0]) & is_evidence).sum(axis=1)
    best = closer_counts.argmax()
    return int(lags[1 + best]) if closer_counts[best] > max(0.6 * is_evidence.sum(), 12) else 0


def _get_records(message: Any) -> np.ndarray:
    """The points as contiguous (N, point_step) bytes, without the rows' padding."""
    height, width, step = int(message.height), int(message.width), int(message.point_step)
    count = height * width
    if count == 0:
        return np.empty((0, step), np.uint8)
    if count > MAX_POINTS:
        raise MessageError(f"the cloud has {count} points; the limit is {MAX_POINTS}")
    if step == 0:
        raise MessageError("the cloud has points, but its point_step is 0")
    data = np.frombuffer(message.data, np.uint8)
    row_size = width * step
    row_step = max(int(message.row_step), row_size)  # drivers leave it at 0, or count points in it
    required_size = (height - 1) * row_step + row_size
    if len(data) < required_size:
        raise MessageError(
            f"the cloud is truncated: {height} x {width} points of {step} bytes need "
            f"{required_size} bytes, and it has {len(data)}"
        )
    record_size, remainder = divmod(len(data), count)
    if (
        width >= _MIN_CHECKED_POINTS
        and remainder == 0
        and record_size % 4 == 0 < record_size % step
    ):
        raise MessageError(
            f"the cloud's point_step is {step}, but its data has {record_size} bytes a point"
        )
    rows = np.lib.stride_tricks.as_strided(data, (height, row_size), (row_step, 1), writeable=False)
    return np.ascontiguousarray(rows).reshape(-1, step)


def _extend_records(
    records: np.ndarray, columns: Mapping[str, np.ndarray], big_endian: bool
) -> tuple[list[SimpleNamespace], np.ndarray]:
    """The fields of `columns`, each aligned, and longer records that end with them."""
    fields, step, alignment = [], records.shape[1], 4
    for name, values in columns.items():
        step += -step % values.itemsize
        fields.append(_make_field(name, step, _DATATYPES[values.dtype.str[1:]], 1))
        step += values.itemsize
        alignment = max(alignment, values.itemsize)
    extended = np.zeros((len(records), step + -step % alignment), np.uint8)
    if records.size:
        record_type = np.dtype((np.void, records.shape[1]))  # copies a point at a time, not a byte
        _view_column(extended, 0, record_type)[:] = _view_column(records, 0, record_type)
    for field, values in zip(fields, columns.values(), strict=True):
        _view_column(extended, field.offset, _make_dtype(field.datatype, big_endian))[:] = values
    return fields, extended


def _view_column(records: np.ndarray, offset: int, dtype: np.dtype) -> np.ndarray:
    return records[:, offset : offset + dtype.itemsize].view(dtype)[:, 0]


def _make_dtype(datatype: int, big_endian: bool) -> np.dtype:
    return np.dtype((">" if big_endian else "<") + _CODES[datatype])


def _make_field(name: str, offset: int, datatype: int, count: int) -> SimpleNamespace:
    return SimpleNamespace(name=name, offset=int(offset), datatype=int(datatype), count=int(count))


def _make_message(
    header: Any,
    fields: list[SimpleNamespace],
    records: np.ndarray,
    big_endian: bool,
    dense: bool,
    height: int = 1,
) -> SimpleNamespace:
    width, step = len(records) // height, records.shape[1]
    return SimpleNamespace(
        header=header,
        height=height,
        width=width,
        fields=fields,
        is_bigendian=big_endian,
        point_step=step,
        row_step=width * step,
        data=records.reshape(-1),
        is_dense=dense,
    )
