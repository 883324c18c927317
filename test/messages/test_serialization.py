import copy

import numpy as np
import pytest

from ransac_perception.messages import builders, serialization
from ransac_perception.messages.point_cloud import make_cloud


def serialize_with_rosbags(cloud):
    return bytes(serialization.load_typestore().serialize_cdr(cloud, serialization.CLOUD))


@pytest.mark.parametrize("seed", range(30))
def test_cloud_serialized_in_place_equals_the_copied_one(seed):
    rng = np.random.default_rng(seed)
    field_count, point_count = rng.choice([1, 4, 9, 60]), rng.choice([0, 1, 7, 100])
    columns = {
        "f" * (1 + i): rng.integers(0, 256, point_count, np.uint8) for i in range(field_count)
    }
    cloud = make_cloud(builders.make_header(seed, "l" * seed), columns)
    cloud.is_dense = bool(seed % 2)
    data, cloud.data = cloud.data, serialization.allocate_cloud_data(cloud.data.size)
    cloud.data[:] = data
    renamed, truncated = copy.copy(cloud), copy.copy(cloud)
    renamed.header, truncated.data = builders.make_header(5, "other"), cloud.data[1:]
    messages = [truncated, cloud, renamed]
    expected = list(map(serialize_with_rosbags, messages))
    serialized = [serialization.serialize_message(m, serialization.CLOUD) for m in messages]
    assert list(map(bytes, serialized)) == expected
    is_in_place = np.shares_memory(np.frombuffer(serialized[1], np.uint8), cloud.data)
    assert is_in_place == (point_count > 0 and field_count < 60)
