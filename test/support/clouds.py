"""PointCloud2 messages in the layouts that drivers produce, written without the product's help."""

from types import SimpleNamespace

import numpy as np

DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
LAYOUTS = {
    "plain": {},
    "padded": {"gap": 4},
    "unaligned": {"lead": 1, "tail": 2},
    "float64": {"code": "f8"},
    "big-endian": {"order": ">"},
    "padded rows": {"height": 4, "row_padding": 7},
    "row_step 0": {"height": 4, "row_step": 0},
}


def make_cloud_message(
    xyz, header=None, code="f4", order="<", lead=0, gap=0, tail=0, height=1, row_padding=0, **given
):
    """`xyz` with `intensity`, `ring` and `time` fields; they and all padding are random bytes."""
    codes = {"x": code, "y": code, "z": code, "intensity": "f4", "ring": "u2", "time": "f8"}
    fields, step = [], lead
    for name, kind in codes.items():
        fields.append(SimpleNamespace(name=name, offset=step, datatype=DATATYPES[kind], count=1))
        step += int(kind[1]) + gap
    step += tail
    rng = np.random.default_rng(0)
    records = rng.integers(0, 256, (len(xyz), step), np.uint8)
    for axis, field in enumerate(fields[:3]):
        values = np.asarray(xyz)[:, axis : axis + 1].astype(order + code)
        records[:, field.offset : field.offset + int(code[1])] = values.view(np.uint8)
    width = len(xyz) // height
    rows = np.pad(records.reshape(height, width * step), ((0, 0), (0, row_padding)))
    message = {
        "header": header,
        "height": height,
        "width": width,
        "fields": fields,
        "is_bigendian": order == ">",
        "point_step": step,
        "row_step": rows.shape[1],
        "data": rows.ravel(),
        "is_dense": True,
        "records": records,  # not a ROS field: the truth for byte-for-byte checks
    }
    return SimpleNamespace(**message | given)
