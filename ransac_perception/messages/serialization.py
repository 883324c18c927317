"""CDR serialisation, shared by live topics and bags."""

import copy
import functools
import struct

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from ransac_perception.errors import MessageError
from ransac_perception.messages.builders import Message

BOOL = "std_msgs/msg/Bool"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
CLOUD = "sensor_msgs/msg/PointCloud2"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
FLOAT32 = "std_msgs/msg/Float32"
IMAGE = "sensor_msgs/msg/Image"
IMU = "sensor_msgs/msg/Imu"
LASER_SCAN = "sensor_msgs/msg/LaserScan"
LEGACY_CLOUD = "sensor_msgs/msg/PointCloud"
MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"
OCCUPANCY_GRID = "nav_msgs/msg/OccupancyGrid"
ODOMETRY = "nav_msgs/msg/Odometry"
PATH = "nav_msgs/msg/Path"
POSE = "geometry_msgs/msg/PoseStamped"
POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TF = "tf2_msgs/msg/TFMessage"
ANY_IMAGE = (IMAGE, COMPRESSED_IMAGE)

_CLOUD_PREFIX_BYTES = 1024  # enough for a header and about 30 point fields


@functools.cache
def load_typestore() -> Typestore:
    """Jazzy's definitions. The types that we use are the same from Humble on."""
    return get_typestore(Stores.ROS2_JAZZY)


class _CloudBuffer(np.ndarray):
    """A serialised cloud: unused space, the fields before `data`, `data` and `is_dense`."""

    is_serialized = False


def allocate_cloud_data(size: int) -> np.ndarray:
    """`size` bytes for a cloud's `data`, which `serialize_message` does not have to copy."""
    return np.asarray(_CloudBuffer(_CLOUD_PREFIX_BYTES + size + 1, np.uint8))[
        _CLOUD_PREFIX_BYTES:-1
    ]


def serialize_message(message: Message, type_name: str) -> memoryview:
    in_place = _serialize_cloud_in_place(message) if type_name == CLOUD else None
    return in_place or load_typestore().serialize_cdr(message, type_name)


def _serialize_cloud_in_place(message: Message) -> memoryview | None:
    """Write the other fields around `data`, if that is all of an `allocate_cloud_data` array."""
    buffer = data = message.data
    while type(buffer) is np.ndarray:
        buffer = buffer.base
    if not isinstance(buffer, _CloudBuffer) or buffer.is_serialized:
        return None
    without_data = copy.copy(message)
    without_data.data = data[:0]
    fields = load_typestore().serialize_cdr(without_data, CLOUD)
    prefix = bytes(fields[:-5]) + struct.pack("=I", data.nbytes)  # replaces the length of `data`
    is_complete = data.flags.c_contiguous and data.nbytes == buffer.size - _CLOUD_PREFIX_BYTES - 1
    if not is_complete or len(prefix) > _CLOUD_PREFIX_BYTES:
        return None
    buffer.is_serialized = True  # another message with this data must not overwrite the prefix
    serialized = buffer.data[_CLOUD_PREFIX_BYTES - len(prefix) :]
    serialized[: len(prefix)], serialized[-1] = prefix, fields[-1]
    return serialized.toreadonly()


def deserialize_message(data: bytes | memoryview, type_name: str) -> Message:
    """The message's arrays are read-only views of `data`."""
    try:
        return load_typestore().deserialize_cdr(memoryview(data), type_name)
    except SerdeError as error:
        raise MessageError(f"it is not a complete {type_name} ({error})") from error
