from types import SimpleNamespace

import numpy as np
import pytest

from ransac_perception.errors import MessageError
from ransac_perception.messages import builders, serialization
from ransac_perception.messages.features import make_features_message, read_features
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.odometry.observations import Pairs, PointMatches, Tracks


def make_named_cloud(names, count=3):
    columns = {name: np.arange(count) + 10.0 * i for i, name in enumerate(names.split())}
    return make_cloud(builders.make_header(0), columns)


def make_legacy_cloud(*channels):
    messages = [SimpleNamespace(name="", values=np.float32(values)) for values in channels]
    return SimpleNamespace(points=[None] * len(channels[0]), channels=messages)


def test_tracks_survive_serialization():
    pixels, u_right = np.array([[1.5, 2.5], [3, 4]]), np.array([0.5, np.nan])
    sent = Tracks(np.array([7, 2**25 + 1]), pixels, u_right, noise=np.array([1.0, 2.0]))
    message = make_features_message(builders.make_header(0), sent)
    tracks = read_features(
        serialization.deserialize_message(
            serialization.serialize_message(message, serialization.CLOUD), serialization.CLOUD
        )
    )
    assert tracks.ids.tolist() == [7, 2**25 + 1]
    np.testing.assert_array_equal(tracks.pixels, pixels)
    np.testing.assert_array_equal(tracks.u_right, u_right)
    assert tracks.depth is None and tracks.noise.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("names", "expected_type", "first_pixel"),
    [
        ("v u id x y z quality", Tracks, [10, 0]),
        ("u0 v0 u1 v1 quality", Pairs, [20, 30]),
        ("x y z u v quality", PointMatches, [30, 40]),
    ],
)
def test_fields_select_the_feature_type(names, expected_type, first_pixel):
    features = read_features(make_named_cloud(names))
    assert isinstance(features, expected_type)
    assert features.pixels[0].tolist() == first_pixel
    assert len(features.quality) == 3


def test_vins_mono_and_stereo_are_read():
    mono = read_features(make_legacy_cloud([4, 5], [10, 11], [20, 21], [0, 0], [0, 0]))
    stereo = read_features(
        make_legacy_cloud([4, 5, 5], [0, 0, 1], [10, 11, 8], [20, 21, 21], *[[0] * 3] * 2)
    )
    for tracks in (mono, stereo):
        assert (tracks.ids.tolist(), tracks.pixels.tolist()) == ([4, 5], [[10, 20], [11, 21]])
    np.testing.assert_array_equal(stereo.u_right, [np.nan, 8])
    assert len(read_features(make_legacy_cloud([])).ids) == 0


@pytest.mark.parametrize(
    ("message", "expected_text"),
    [
        (make_named_cloud("x y z"), "need the fields"),
        (make_named_cloud("id u v", 100_001), "at most 100000"),
        (make_legacy_cloud([1], [1, 2], [1]), "differ in length"),
        (make_legacy_cloud([np.nan], [1], [1]), "id is not"),
    ],
)
def test_bad_features_are_refused_with_their_cause(message, expected_text):
    with pytest.raises(MessageError, match=expected_text):
        read_features(message)
