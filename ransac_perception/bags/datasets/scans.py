"""A directory of lidar scans in `.bin`, `.pcd` or `.ply` files."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ransac_perception.bags.datasets.dataset import (
    Dataset,
    MessageStream,
    list_files,
    parse_seconds,
    read_table,
)
from ransac_perception.errors import InputError
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message
from ransac_perception.messages.point_cloud import make_cloud

_DEFAULT_PERIOD_NS = NANOSECONDS_PER_SECOND // 10
_EPOCH_STAMP = re.compile(r"(?<!\d)(1\d{9})[._]?(\d{3,9})(?!\d)")  # Unix seconds, then a fraction
_BIN_FIELDS = ("x", "y", "z", "intensity", "ring")
_MAX_RING = 255

Columns = dict[str, np.ndarray]


def load_sequence(directory: Path) -> Dataset | None:
    """The scans of the most frequent format. None if `directory` has none."""
    paths = list_files(directory, list(_READERS))
    if not paths:
        return None
    ((suffix, count),) = Counter(path.suffix.lower() for path in paths).most_common(1)
    notes = [f"only the {count} {suffix} files are read"] if count < len(paths) else []
    paths = [path for path in paths if path.suffix.lower() == suffix]
    stamps = _read_stamps(directory, paths)
    if stamps is None:
        stamps = [index * _DEFAULT_PERIOD_NS for index in range(len(paths))]
        notes.append("the scans have no stamps in times.txt or in their names: 10 Hz is assumed")
    return Dataset([make_scan_stream("lidar", dict(zip(stamps, paths, strict=True)))], notes=notes)


def _read_stamps(directory: Path, paths: list[Path]) -> list[int] | None:
    if (times := directory / "times.txt").is_file():
        stamps = [parse_seconds(row[0]) for row in read_table(times)]
        if not len(paths) == len(stamps) == len(set(stamps)):
            raise InputError(f"{times} must have one distinct stamp for each of {len(paths)} scans")
        return stamps
    matches = (_EPOCH_STAMP.search(path.stem) for path in paths)
    stamps = [parse_seconds(f"{match[1]}.{match[2]}") for match in matches if match]
    return stamps if len(set(stamps)) == len(paths) else None


def make_scan_stream(frame: str, scans: Mapping[int, Path]) -> MessageStream:
    """The clouds of `scans`, which are by stamp."""
    stamps, paths = list(scans), list(scans.values())

    def load_cloud(index: int) -> Message:
        path = paths[index]
        try:
            columns = _READERS[path.suffix.lower()](path)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # the libraries raise many types for a malformed file
            raise ValueError(f"cannot read {path}: {error}") from error
        return make_cloud(builders.make_header(stamps[index], frame), columns)

    return MessageStream(f"/{frame}/points", serialization.CLOUD, stamps, load_cloud)


def _read_bin(path: Path) -> Columns:
    """KITTI's four float32 values a point, or nuScenes' five, whose last is an integer ring."""
    values = np.frombuffer(path.read_bytes(), "<f4")
    rings = values[4::5]
    has_ring = len(values) % 5 == 0 and np.isin(rings, np.arange(_MAX_RING + 1)).all()
    field_count = 5 if has_ring else 4
    if len(values) % field_count:
        raise ValueError("expected float32 rows of x, y, z, intensity and optionally ring")
    return dict(zip(_BIN_FIELDS, values.reshape(-1, field_count).T, strict=False))


def _read_pcd(path: Path) -> Columns:
    import pypcd4

    cloud = pypcd4.PointCloud.from_path(path)
    records = np.atleast_1d(cloud.pc_data)
    if len(records) != cloud.metadata.points:
        raise ValueError(f"it has {len(records)} of its {cloud.metadata.points} points")
    return _convert_columns({name: records[name] for name in records.dtype.names or ()})


def _read_ply(path: Path) -> Columns:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        vertex = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
    columns = {name: np.ravel(vertex["data"][name]) for name in vertex["properties"]}
    if len(columns["x"]) != vertex["length"]:
        raise ValueError(f"it has {len(columns['x'])} of its {vertex['length']} points")
    return _convert_columns(columns)


def _convert_columns(columns: Columns) -> Columns:
    """Native byte order, without padding fields. PointCloud2 has no 64-bit integers."""
    return {
        name: values.astype(np.float64 if values.itemsize == 8 else values.dtype.newbyteorder("="))
        for name, values in columns.items()
        if name.isidentifier()
    }


_READERS = {".bin": _read_bin, ".pcd": _read_pcd, ".ply": _read_ply}
