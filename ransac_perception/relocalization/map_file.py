"""Read and write saved maps: a NumPy .npz archive of plain arrays. See docs/mapping.md."""

import contextlib
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ransac_perception.errors import InputError, ParameterError
from ransac_perception.relocalization.descriptors import DESCRIPTOR_WORDS
from ransac_perception.relocalization.keyframe_database import (
    MAX_KEYFRAME_POINTS,
    MAX_KEYFRAMES,
    Keyframe,
    KeyframeDatabase,
)
from ransac_perception.relocalization.mapper import MapSnapshot
from ransac_perception.relocalization.pose_graph import (
    EDGE,
    MAP_COMPONENT,
    MAX_NODES,
    NO_INDEX,
    NODE,
    PoseGraph,
)

FORMAT_VERSION = 1
_VERSION_KEY = "ransac_perception_map_version"
_NODE_FIELDS = ("pose", "base_from_camera", "stamp", "is_aliased")
_EDGE_FIELDS = ("first", "second", "measurement", "covariance", "is_loop")
_MAX_EDGES = 3 * MAX_NODES
_POINT = np.dtype(("<f4", (3,)))
_DESCRIPTOR = np.dtype(("<u8", (DESCRIPTOR_WORDS,)))
_COUNT = np.dtype("<i8")
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


def write_map(path: str | os.PathLike[str], snapshot: MapSnapshot) -> None:
    """Write the whole map to `path`, or leave `path` as it was."""
    nodes, edges = snapshot.graph.nodes, snapshot.graph.edges
    if not len(nodes):
        raise InputError(f"the map has no keyframe yet, so {os.fspath(path)!r} was not written")
    is_keyframe = nodes["keyframe"] != NO_INDEX
    keyframes = [snapshot.database.get_keyframe(i) for i in nodes["keyframe"][is_keyframe].tolist()]
    counts = np.zeros(len(nodes), _COUNT)
    counts[is_keyframe] = [len(keyframe.points) for keyframe in keyframes]
    arrays = {
        _VERSION_KEY: [np.array([FORMAT_VERSION], _COUNT)],
        **{f"node_{name}": [nodes[name]] for name in _NODE_FIELDS},
        **{f"edge_{name}": [edges[name][edges["is_active"]]] for name in _EDGE_FIELDS},
        "node_point_count": [counts],
        "points": [keyframe.points for keyframe in keyframes],
        "descriptors": [keyframe.descriptors for keyframe in keyframes],
    }
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("xb") as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                for name, blocks in arrays.items():
                    _write_array(archive, name, blocks)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write the map {os.fspath(path)!r}: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def _write_array(archive: zipfile.ZipFile, name: str, blocks: list[np.ndarray]) -> None:
    """Write the concatenation of `blocks` without holding it in memory."""
    shape = (sum(map(len, blocks)), *blocks[0].shape[1:])
    header = {"descr": blocks[0].dtype.str, "fortran_order": False, "shape": shape}
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
        for block in blocks:
            member.write(block.tobytes())


def read_map(path: str | os.PathLike[str]) -> MapSnapshot:
    """Load a map. Its nodes are fixed, so that its frame stays what it was when it was saved."""
    with _open_map(path) as archive:
        graph = _read_graph(archive)
        return MapSnapshot(graph, _read_keyframes(archive, graph))


def check_map_file(path: str | os.PathLike[str]) -> None:
    """Refuse a truncated or foreign file, without loading it."""
    with _open_map(path):
        pass


@contextlib.contextmanager
def _open_map(path: str | os.PathLike[str]) -> Iterator[zipfile.ZipFile]:
    """Check the format version, and turn any error in reading into a `ParameterError`."""
    name = f"map_file {os.fspath(path)!r}"
    try:
        with zipfile.ZipFile(path) as archive:
            if f"{_VERSION_KEY}.npy" not in archive.namelist():
                raise ParameterError(f"{name} is not a ransac_perception map")
            (version,) = _read_array(archive, _VERSION_KEY, _COUNT, 1)
            if version != FORMAT_VERSION:
                raise ParameterError(
                    f"{name} has format version {version}; this release reads {FORMAT_VERSION}"
                )
            yield archive
    except ParameterError:
        raise
    except OSError as error:
        raise ParameterError(f"cannot read {name}: {error.strerror or error}") from None
    except _ARCHIVE_ERRORS as error:
        raise ParameterError(f"{name} is truncated, damaged or not a map ({error})") from None


class _ArrayReader:
    """Reads one array of an archive in blocks of rows, after checking its type and size."""

    def __init__(
        self, archive: zipfile.ZipFile, name: str, row_type: np.dtype, max_rows: int
    ) -> None:
        self._member, self._name, self._row_type = archive.open(f"{name}.npy"), name, row_type
        np.lib.format.read_magic(self._member)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(self._member)
        if not shape or is_fortran or (dtype, shape[1:]) != (row_type.base, row_type.shape):
            raise ValueError(f"{name} is {dtype} {shape}, not rows of {row_type}")
        if shape[0] > max_rows:
            raise ValueError(f"{name} has {shape[0]} rows; the limit is {max_rows}")
        self.row_count = shape[0]

    def read_rows(self, count: int) -> np.ndarray:
        data = self._member.read(count * self._row_type.itemsize)
        rows = np.frombuffer(data, self._row_type.base).reshape(count, *self._row_type.shape)
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            raise ValueError(f"{self._name} is not finite")
        return rows


def _read_array(
    archive: zipfile.ZipFile, name: str, row_type: np.dtype, max_rows: int
) -> np.ndarray:
    reader = _ArrayReader(archive, name, row_type, max_rows)
    return reader.read_rows(reader.row_count)


def _read_records(
    archive: zipfile.ZipFile,
    prefix: str,
    record_type: np.dtype,
    names: tuple[str, ...],
    max_rows: int,
) -> np.ndarray:
    columns = [
        _read_array(archive, f"{prefix}_{name}", record_type[name], max_rows) for name in names
    ]
    records = np.zeros(len(columns[0]), record_type)
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(records):
            raise ValueError(f"{prefix}_{name} has {len(column)} rows, not {len(records)}")
        records[name] = column
    return records


def _read_graph(archive: zipfile.ZipFile) -> PoseGraph:
    nodes = _read_records(archive, "node", NODE, _NODE_FIELDS, MAX_NODES)
    edges = _read_records(archive, "edge", EDGE, _EDGE_FIELDS, _MAX_EDGES)
    endpoints = np.concatenate([edges["first"], edges["second"]])
    if not len(nodes) or ((endpoints < 0) | (endpoints >= len(nodes))).any():
        raise ValueError("it has no node, or an edge refers to a missing one")
    poses = np.concatenate([nodes["pose"], nodes["base_from_camera"], edges["measurement"]])
    if not np.allclose(np.linalg.det(poses), 1.0, atol=1e-3):
        raise ValueError("a pose is not a rigid transform")
    np.linalg.cholesky(edges["covariance"])  # raises a ValueError unless positive definite
    edges["is_active"], nodes["segment"] = True, NO_INDEX
    nodes["loop_count"] = np.bincount(edges["first"][edges["is_loop"]], minlength=len(nodes))
    graph = PoseGraph(nodes, edges)
    graph.label_components()
    graph.nodes["is_fixed"] = graph.nodes["component"] == MAP_COMPONENT
    return graph


def _read_keyframes(archive: zipfile.ZipFile, graph: PoseGraph) -> KeyframeDatabase:
    counts = _read_array(archive, "node_point_count", _COUNT, MAX_NODES)
    is_valid = (
        len(counts) == len(graph.nodes) and 0 <= counts.min() <= counts.max() <= MAX_KEYFRAME_POINTS
    )
    if not is_valid or not 0 < np.count_nonzero(counts) <= MAX_KEYFRAMES:
        raise ValueError("node_point_count is out of range")
    points = _ArrayReader(archive, "points", _POINT, counts.sum())
    descriptors = _ArrayReader(archive, "descriptors", _DESCRIPTOR, counts.sum())
    database = KeyframeDatabase()
    graph.nodes["keyframe"] = [
        database.add_keyframe(Keyframe(points.read_rows(count), descriptors.read_rows(count)))
        if count
        else NO_INDEX
        for count in counts.tolist()
    ]
    return database
