"""Convert between the `features` cloud (docs/features-message.md) and tracks or matches."""

from collections.abc import Mapping

import numpy as np

from ransac_perception.errors import MessageError
from ransac_perception.messages.builders import Message
from ransac_perception.messages.point_cloud import CloudView, make_cloud
from ransac_perception.odometry.observations import Features, Pairs, PointMatches, Tracks

MAX_FEATURES = 100_000
_OPTIONAL_FIELDS = ("u_right", "depth", "quality", "noise")
_FIELDS = ("id", "u", "v", "u0", "v0", "u1", "v1", "x", "y", "z", *_OPTIONAL_FIELDS)
_RECTIFIED_FIELD = "rectified"
# VINS trackers leave their channels unnamed; the stereo ones add a camera number.
_VINS_CHANNELS = {5: ("id", "u", "v"), 6: ("id", "camera", "u", "v")}


def read_features(message: Message) -> Features:
    """Decode a PointCloud2 with named fields, or the legacy PointCloud of a VINS tracker."""
    columns = (
        _read_legacy_columns(message) if hasattr(message, "channels") else _read_columns(message)
    )
    if len(next(iter(columns.values()), ())) > MAX_FEATURES:
        raise MessageError(f"a frame may have at most {MAX_FEATURES} features")

    def has_columns(names: str) -> bool:
        return columns.keys() >= set(names.split())

    def stack_columns(names: str) -> np.ndarray:
        return np.stack([columns[name] for name in names.split()], axis=1, dtype=np.float64)

    u_right, depth, quality, noise = map(columns.get, _OPTIONAL_FIELDS)
    if has_columns("id u v"):
        if not np.isfinite(columns["id"]).all():
            raise MessageError("a feature's id is not a finite number")
        ids = columns["id"].astype(np.int64)
        return Tracks(ids, stack_columns("u v"), u_right, depth, quality, noise)
    if has_columns("u0 v0 u1 v1"):
        return Pairs(stack_columns("u0 v0"), stack_columns("u1 v1"), u_right, depth, quality)
    if has_columns("u v x y z"):
        return PointMatches(stack_columns("x y z"), stack_columns("u v"), quality)
    raise MessageError(
        "features need the fields (id, u, v), (u0, v0, u1, v1) or (u, v, x, y, z), and of those "
        f"the message has only {list(columns)}"
    )


def has_right_pixels(message: Message) -> bool:
    """Whether the features can only be used with the right camera's calibration."""
    if hasattr(message, "channels"):
        return "u_right" in _read_legacy_columns(message)
    return any(field.name == "u_right" for field in message.fields)


def is_marked_rectified(message: Message) -> bool:
    """Whether the message declares that its pixels belong to rectified images."""
    return any(field.name == _RECTIFIED_FIELD for field in getattr(message, "fields", ()))


def make_features_message(header: Message, tracks: Tracks, is_rectified: bool = False) -> Message:
    measured = {"u": tracks.pixels[:, 0], "v": tracks.pixels[:, 1]}
    measured |= {name: getattr(tracks, name) for name in _OPTIONAL_FIELDS}
    columns = {name: v.astype(np.float32) for name, v in measured.items() if v is not None}
    if is_rectified:
        columns[_RECTIFIED_FIELD] = np.ones(len(tracks.ids), np.float32)
    return make_cloud(header, {"id": tracks.ids.astype(np.uint32)} | columns)


def _make_empty_columns() -> dict[str, np.ndarray]:
    return {name: np.empty(0) for name in ("id", "u", "v")}


def _read_columns(message: Message) -> Mapping[str, np.ndarray]:
    cloud = CloudView(message)
    if not len(cloud) and not cloud.names:
        return _make_empty_columns()
    return {name: cloud.get_column(name) for name in cloud.names if name in _FIELDS}


def _read_legacy_columns(message: Message) -> Mapping[str, np.ndarray]:
    channels = message.channels
    if not len(message.points) and not any(len(channel.values) for channel in channels):
        return _make_empty_columns()
    names: tuple[str, ...] = tuple(channel.name for channel in channels)
    if not {"id", "u", "v"} <= set(names):
        names = _VINS_CHANNELS.get(len(channels), _VINS_CHANNELS[5])
    columns = {name: np.asarray(c.values) for name, c in zip(names, channels, strict=False)}
    if len({len(values) for values in columns.values()}) > 1:
        raise MessageError("the channels of the PointCloud differ in length")
    if "camera" not in columns:
        return columns
    is_left = columns["camera"] == 0
    left = {name: columns[name][is_left] for name in ("id", "u", "v")}
    right_u = dict(zip(columns["id"][~is_left], columns["u"][~is_left], strict=True))
    if right_u:
        left["u_right"] = np.array([right_u.get(track, np.nan) for track in left["id"]])
    return left
