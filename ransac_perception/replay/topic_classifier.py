"""Classify a bag's topics by sensor: lidar, camera, depth, features and IMU.

Names differ between drivers, so the content of the first messages takes precedence over them.
"""

import functools
import itertools
import re

from ransac_perception.bags.bag_reader import Bag
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import Message, get_frame_id
from ransac_perception.pipelines.registry import NODE_NAMES
from ransac_perception.replay.topic_names import (
    compute_name_similarity,
    get_namespace,
    has_any_word,
    strip_transport_suffix,
)

INFRARED_WORDS = ("ir", "infra", "infrared")
_DERIVED_CLOUD_WORDS = (
    *("ground", "obstacle", "obstacles", "filtered"),
    *("map", "costmap", "submap", "radar"),
)
_CAMERA_CLOUD_WORDS = ("camera", "depth", "color", "zed", "oak", "rgb", "stereo")
_DERIVED_IMAGE_WORDS = ("disparity", "confidence", "mask", "segmentation", "semantic", "debug")
_GREY_16_BIT_WORDS = (*INFRARED_WORDS, "left", "right", "mono", "thermal")
_MAX_EMPTY_MESSAGES = 20  # drivers start with empty clouds


class TopicClassifier:
    """Each list is sorted with the preferred topic first."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self.get_sample = functools.cache(self._read_sample)

    def list_topics(self, *types: str) -> list[str]:
        """The topics of these types, without the outputs of this package's nodes."""
        return [t.name for t in self._bag.get_topics_of_type(*types) if not _is_own_output(t.name)]

    def list_clouds(self) -> list[str]:
        """Raw scans, then depth cameras' clouds, then processed clouds; the largest first."""

        def rank_cloud(topic: str) -> tuple[bool, bool, int]:
            sample = self.get_sample(topic)
            size = sample.width * sample.height if sample else 0
            return self.is_derived_cloud(topic), has_any_word(topic, *_CAMERA_CLOUD_WORDS), -size

        clouds = [t for t in self.list_topics(serialization.CLOUD) if not self._has_features(t)]
        return sorted(clouds, key=rank_cloud) if len(clouds) > 1 else clouds

    def list_feature_clouds(self) -> list[str]:
        clouds = self.list_topics(serialization.CLOUD, serialization.LEGACY_CLOUD)
        return list(filter(self._has_features, clouds))

    def list_camera_images(self) -> list[str]:
        """The topics with intensity or colour images, with or without a CameraInfo."""
        topics = self._list_images("camera")
        counts = {topic: self._bag.topics[topic].message_count for topic in topics}

        def rank_image(topic: str) -> tuple[bool, ...]:
            return (
                counts[topic] < max(counts.values()) / 4,
                has_any_word(topic, "back", "rear", "side", "right"),
                has_any_word(topic, *INFRARED_WORDS),
                not has_any_word(topic, "rect"),
                not has_any_word(topic, "front"),
                has_any_word(topic, "compressed"),
            )

        return sorted(topics, key=rank_image)

    def list_depth_images(self) -> list[str]:
        return self._list_images("depth")

    def is_derived_cloud(self, topic: str) -> bool:
        """Whether a cloud's frame or name indicates a map or another node's output."""
        is_global = self.get_frame(topic) in ("map", "odom", "world")
        return is_global or has_any_word(topic, *_DERIVED_CLOUD_WORDS)

    def get_frame(self, topic: str) -> str:
        sample = self.get_sample(topic)
        return get_frame_id(sample) if sample else ""

    def get_encoding(self, topic: str) -> str:
        sample = self.get_sample(topic)
        return str(getattr(sample, "encoding", "") or getattr(sample, "format", "")).lower()

    def find_camera_info(self, image: str) -> str | None:
        sample, topics = self.get_sample(image), self.list_topics(serialization.CAMERA_INFO)

        def is_compatible(topic: str) -> bool:
            info = self.get_sample(topic)
            if get_namespace(topic) == get_namespace(image):
                return True
            if info is None or sample is None or getattr(sample, "width", info.width) != info.width:
                return False
            return get_frame_id(info) == get_frame_id(sample) or len(topics) == 1

        candidates = filter(is_compatible, topics)
        return max(candidates, key=lambda t: compute_name_similarity(t, image), default=None)

    def _read_sample(self, topic: str) -> Message:
        """The first message that has data, or else the first one, or None."""
        first = None
        for _, message in itertools.islice(self._bag.read_messages(topic), _MAX_EMPTY_MESSAGES):
            if not hasattr(message, "data") or len(message.data):
                return message
            first = first or message
        return first

    def _has_features(self, topic: str) -> bool:
        sample = self.get_sample(topic)
        if hasattr(sample, "channels"):  # a VINS tracker's points lie on the plane z = 1
            has_pixels = {"u", "v"} <= {channel.name for channel in sample.channels}
            return has_pixels or (
                len(sample.channels) >= 3 and all(p.z == 1 for p in sample.points)
            )
        return sample is not None and any(field.name in ("u", "u0") for field in sample.fields)

    def _list_images(self, content: str) -> list[str]:
        topics = self.list_topics(*serialization.ANY_IMAGE)
        return [topic for topic in topics if self._classify_image(topic) == content]

    def _classify_image(self, topic: str) -> str:
        if has_any_word(topic, *_DERIVED_IMAGE_WORDS):
            return "derived"
        has_depth_encoding = re.search("16uc1|32fc1|compresseddepth", self.get_encoding(topic))
        if has_depth_encoding and not has_any_word(topic, *_GREY_16_BIT_WORDS):
            return "depth"
        # In /depth_camera/image the word names the device; in /camera/depth/image, the content.
        tail = " ".join(strip_transport_suffix(topic).lower().split("/")[-2:])
        return "depth" if re.search(r"(^|[ _])depth(?!_?(cam|sensor|module))", tail) else "camera"


def _is_own_output(topic: str) -> bool:
    *_, node, leaf = ["", *topic.split("/")]
    return node in NODE_NAMES and leaf not in ("features", "points", "image", "camera_info")
