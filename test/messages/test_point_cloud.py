import array

import numpy as np
import pytest

from ransac_perception.errors import MessageError
from ransac_perception.messages.point_cloud import CloudView, make_cloud
from ransac_perception.simulation.lidar_simulator import make_spinning_rays
from support.clouds import LAYOUTS, make_cloud_message

XYZ = np.random.default_rng(1).normal(0, 10, (40, 3)).astype(np.float32)
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@every_layout
def test_every_layout_gives_the_same_points(layout):
    xyz = CloudView(make_cloud_message(XYZ, **layout)).get_xyz()
    assert xyz.dtype == np.float32
    assert np.array_equal(xyz, XYZ)


@every_layout
def test_selected_points_are_copied_byte_for_byte(layout):
    message, mask = make_cloud_message(XYZ, header="kept", **layout), XYZ[:, 2] > 0
    out = CloudView(message).select_points(mask)
    assert out.data.tobytes() == message.records[mask].tobytes()
    assert (out.header, out.fields, out.width) == ("kept", message.fields, mask.sum())
    assert np.array_equal(CloudView(out).get_xyz(), XYZ[mask])


@every_layout
def test_moved_points_keep_their_other_fields(layout):
    cloud, mask = CloudView(make_cloud_message(XYZ, **layout)), XYZ[:, 2] > 0
    out = CloudView(cloud.select_points(mask, XYZ[mask] + 1))
    assert np.array_equal(out.get_xyz(), XYZ[mask] + 1)
    assert np.array_equal(out.get_column("ring"), cloud.get_column("ring")[mask])
    assert np.array_equal(cloud.get_xyz(), XYZ)


@every_layout
def test_appended_columns_keep_the_rows_and_replace_fields_of_the_same_name(layout):
    message = make_cloud_message(XYZ, **layout)
    out = CloudView(message).append_columns(
        {"ring": np.arange(40, dtype=np.uint8), "height": XYZ[:, 2]}
    )
    cloud = CloudView(out)
    assert cloud.names == ["x", "y", "z", "intensity", "time", "ring", "height"]
    assert np.array_equal(cloud.get_column("ring"), np.arange(40))
    assert np.array_equal(cloud.get_column("height"), XYZ[:, 2])
    assert np.array_equal(out.data.reshape(40, -1)[:, : message.point_step], message.records)
    assert (out.height, out.width) == (message.height, message.width)


@pytest.mark.parametrize("count", [0, 1, 9])
def test_built_clouds_read_back(count):
    columns = {code: np.arange(count).astype(code) for code in ("u1", "f8", "i2", "u4", ">f4")}
    cloud = CloudView(make_cloud(None, columns))
    for name, values in columns.items():
        assert np.array_equal(cloud.get_column(name), values)


def test_rclpy_buffers_and_integer_coordinates():
    message = make_cloud_message(XYZ.round(), code="i2")
    message.data = array.array("B", message.data.tobytes())
    assert np.array_equal(CloudView(message).get_xyz(), XYZ.round())


def test_an_empty_cloud_needs_no_fields():
    cloud = CloudView(make_cloud_message(XYZ[:0], fields=[], point_step=0))
    assert cloud.get_xyz().shape == (0, 3)
    assert cloud.select_points(np.zeros(0, bool)).width == 0
    assert cloud.append_columns({"label": np.zeros(0, np.uint8)}).width == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"data": bytes(100)}, "truncated"),
        ({"point_step": 0}, "point_step is 0"),
        ({"point_step": 10}, "'z' at offset 8 does not fit"),
        ({"fields": []}, "no field 'x'"),
        ({"width": 2**32 - 1}, "limit"),
    ],
)
def test_malformed_clouds_are_refused_with_the_cause(fault, cause):
    with pytest.raises(MessageError, match=cause):
        CloudView(make_cloud_message(XYZ, **fault)).get_xyz()


def test_random_headers_decode_or_are_refused():
    rng, refused = np.random.default_rng(2), 0
    for _ in range(500):
        message = make_cloud_message(XYZ, height=4)
        target = rng.choice([message, *message.fields[:3]])
        names = ["height", "width", "point_step", "row_step"]
        name = rng.choice(names if target is message else ["offset", "datatype", "count"])
        setattr(target, name, int(rng.choice([0, 1, 3, 8, 25, 255, 2**32 - 1])))
        try:
            assert CloudView(message).get_xyz().shape == (message.height * message.width, 3)
        except MessageError:
            refused += 1
    assert 50 < refused < 450


def make_scan_message(**changes):
    """Rings of x, y, z and intensity in 16 bytes a point, with `changes` to the message."""
    rays = make_spinning_rays(8, -20, -6, 510)
    values = np.column_stack([rays / -rays[:, 2:] * 1.37, np.full(len(rays), 0.3)])
    names = ("x", "y", "z", "intensity")
    message = make_cloud(None, dict(zip(names, values.astype(np.float32).T, strict=True)))
    vars(message).update(changes)
    return message


@pytest.mark.parametrize("width", [4080, 4080 * 4 // 3, 4000])
def test_wrong_point_step_is_refused(width):
    assert len(CloudView(make_scan_message()).get_xyz()) == 4080
    with pytest.raises(MessageError, match=r"point_step is 12.* 16 bytes"):
        CloudView(make_scan_message(point_step=12, width=width, row_step=0)).get_xyz()


@pytest.mark.parametrize("field_count", [3, 4], ids=["padding", "intensity"])
def test_float32_declared_as_float64_is_refused(field_count):
    message = make_scan_message()
    message.fields = message.fields[:field_count]
    message.fields[2].datatype = 8
    with pytest.raises(MessageError, match=r"'z'.*datatype is wrong"):
        CloudView(message).get_xyz()


@every_layout
@pytest.mark.parametrize("order", ["rings", "columns", "shuffled"])
def test_layout_checks_accept_valid_scans(layout, order):
    xyz = CloudView(make_scan_message()).get_xyz()
    if order == "columns":
        xyz = xyz.reshape(8, -1, 3).swapaxes(0, 1).reshape(-1, 3)
    elif order == "shuffled":
        xyz = np.random.default_rng(0).permutation(xyz)
    assert np.array_equal(CloudView(make_cloud_message(xyz, **layout)).get_xyz(), xyz)
