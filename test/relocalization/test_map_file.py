"""Saved maps: the version 1 fixture, atomic writes, and errors for damaged files."""

import os

import numpy as np
import pytest

from ransac_perception.errors import InputError
from ransac_perception.relocalization.map_file import read_map, write_map
from support.mapping_scenes import (
    VERSION_1_MAP,
    compute_pose_error,
    get_room_pose,
    make_slam,
    render_room_frame,
)


def test_version_1_map_localizes():
    result = make_slam(map_file=VERSION_1_MAP).track(0.0, **render_room_frame(6, radius=1.3))
    assert compute_pose_error(result.map_pose, get_room_pose(6, radius=1.3)).distance < 0.05


def test_rewritten_map_has_the_same_plain_arrays(tmp_path):
    write_map(tmp_path / "copy.map", read_map(VERSION_1_MAP))
    with (
        np.load(VERSION_1_MAP, allow_pickle=False) as expected,
        np.load(tmp_path / "copy.map") as copy,
    ):
        assert sorted(copy) == sorted(expected)
        assert all(np.array_equal(copy[name], expected[name]) for name in expected)


def test_extended_map_keeps_its_frame_and_gains_the_new_views(tmp_path):
    slam, path = make_slam(map_file=VERSION_1_MAP), tmp_path / "extended.map"
    for index in range(5, 40):
        slam.track(index / 10, **render_room_frame(index))
    slam.save_map(path)
    original = read_map(VERSION_1_MAP).graph.nodes["pose"]
    assert np.array_equal(read_map(path).graph.nodes["pose"][: len(original)], original)
    result = make_slam(map_file=path).track(0.0, **render_room_frame(37))
    assert compute_pose_error(result.map_pose, get_room_pose(37)).distance < 0.05


def test_truncated_or_corrupted_file_is_refused_or_loads_unchanged(tmp_path):
    data, path, rng = VERSION_1_MAP.read_bytes(), tmp_path / "bad.map", np.random.default_rng(0)
    for length in (0, *rng.integers(len(data), size=20)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"bad\.map.*truncated"):
            read_map(path)
    expected = read_map(VERSION_1_MAP)
    for offset in (*rng.integers(len(data), size=50), *rng.integers(-1000, 3000, 200)):
        corrupted = bytearray(data)
        corrupted[offset] ^= 1 << rng.integers(8)
        path.write_bytes(corrupted)
        try:
            loaded = read_map(path)
        except InputError:
            continue
        assert np.array_equal(loaded.graph.nodes["pose"], expected.graph.nodes["pose"])
        for index in range(len(expected.database)):
            arrays = loaded.database.get_keyframe(index), expected.database.get_keyframe(index)
            assert all(map(np.array_equal, *arrays))


@pytest.mark.parametrize(
    ("name", "replace_array", "message"),
    [
        ("ransac_perception_map_version", lambda array: array + 1, "format version 2"),
        ("ransac_perception_map_version", None, "not a ransac_perception map"),
        ("points", None, "damaged"),
        ("points", lambda array: array.astype(object), "points is object"),
        ("points", lambda array: array * np.nan, "points is not finite"),
        ("descriptors", lambda array: array[:-1], "damaged"),
        ("node_point_count", lambda array: array + 1000, "out of range"),
        ("node_pose", lambda array: 2 * array, "not a rigid transform"),
        ("edge_second", lambda array: array + 100, "missing"),
        ("edge_covariance", lambda array: -array, "damaged"),
    ],
)
def test_foreign_or_inconsistent_archive_is_refused(tmp_path, name, replace_array, message):
    with np.load(VERSION_1_MAP) as archive:
        arrays = dict(archive)
    array = arrays.pop(name)
    np.savez(
        tmp_path / "bad.npz", **arrays, **({name: replace_array(array)} if replace_array else {})
    )
    with pytest.raises(InputError, match=message):
        make_slam(map_file=tmp_path / "bad.npz")


def test_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.map.*No such file"):
        make_slam(map_file=tmp_path / "absent.map")


def test_failed_or_empty_save_leaves_the_previous_file(tmp_path, monkeypatch):
    path = tmp_path / "site.map"
    path.write_bytes(b"previous")
    with pytest.raises(InputError, match="no keyframe"):
        make_slam().save_map(path)

    def raise_disk_full(_descriptor):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        make_slam(map_file=VERSION_1_MAP).save_map(path)
    assert [(entry.name, entry.read_bytes()) for entry in tmp_path.iterdir()] == [
        ("site.map", b"previous")
    ]
