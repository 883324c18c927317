"""Combine a bag's topics into the inputs of an odometer, for each mode that they support."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ransac_perception.messages import serialization
from ransac_perception.messages.builders import get_frame_id, get_stamp
from ransac_perception.replay.recorded_tf import RecordedTf
from ransac_perception.replay.topic_classifier import INFRARED_WORDS, TopicClassifier
from ransac_perception.replay.topic_names import (
    classify_stereo_names,
    compute_name_similarity,
    has_any_word,
    rank_right_candidates,
)

MODES = ("stereo", "rgbd", "lidar", "mono", "features")
IMU_PORTS = ("imu", "imu/gyro", "imu/accel")
_MAX_INTRINSICS_DIFFERENCE = 0.03  # between registered images, as a fraction of the width
_MAX_DEPTH_POSE_DIFFERENCE = 0.1  # of each element of the pose between colour and depth
_MIN_STEREO_COSINE = 0.9  # between the axes of a stereo pair, and between its baseline and x

PortTopics = dict[str, str]


class TopicMapping(NamedTuple):
    mode: str
    ports: PortTopics

    @property
    def primary_topic(self) -> str:
        """The topic whose messages start the frames."""
        return next(iter(self.ports.values()))

    @property
    def priority(self) -> tuple[bool, bool, int]:
        """A sort key. An infrared image can show projector dots, which move with the camera."""
        is_infrared = has_any_word(self.ports.get("image", ""), *INFRARED_WORDS)
        is_unscaled = self.mode in ("mono", "features")
        return is_unscaled, is_infrared and not is_unscaled, MODES.index(self.mode)


class TopicMatcher:
    def __init__(self, topics: TopicClassifier, tf: RecordedTf, start: int) -> None:
        self._topics, self._tf, self._start = topics, tf, start

    def list_mappings(self, remaps: Mapping[str, str]) -> list[TopicMapping]:
        """Each set of odometer inputs that includes `remaps`, the preferred one first."""
        images = [remaps["image"]] if "image" in remaps else self._topics.list_camera_images()
        cameras = [
            {"image": image, "camera_info": info}
            for image in images
            if (info := remaps.get("camera_info") or self._topics.find_camera_info(image))
        ]
        finders = {
            "stereo": self._find_right_camera,
            "rgbd": self._find_depth,
            "lidar": self._find_lidar,
            "mono": lambda camera, remaps: {},
        }
        mappings = [
            TopicMapping(mode, camera | secondary)
            for mode, find_secondary in finders.items()
            for camera in cameras
            if (secondary := find_secondary(camera, remaps)) is not None
        ]
        mappings += self._generate_feature_mappings(remaps)
        for mapping in mappings:
            mapping.ports.update(self._find_wheels(remaps) | self._find_imu(mapping.ports, remaps))
        complete = [mapping for mapping in mappings if remaps.keys() <= mapping.ports.keys()]
        return sorted(complete, key=lambda mapping: mapping.priority)

    def _find_wheels(self, remaps: Mapping[str, str]) -> PortTopics:
        """Only by name: another Odometry topic may be a filter's output or the ground truth."""
        topics = self._topics.list_topics(serialization.ODOMETRY)
        named = (topic for topic in topics if topic.endswith("/prior/odom"))
        topic = remaps.get("prior/odom") or next(named, None)
        return {"prior/odom": topic} if topic else {}

    def _find_imu(self, ports: PortTopics, remaps: Mapping[str, str]) -> PortTopics:
        """The camera's own IMU, or else one that tf connects to the camera, or else any."""
        given = {port: remaps[port] for port in IMU_PORTS if port in remaps}
        if "imu" in given:
            return given
        camera = ports.get("image") or ports["camera_info"]
        topics = self._topics.list_topics(serialization.IMU)
        gyroscopes = [t for t in topics if has_any_word(t, "gyro", "gyroscope")]
        accelerometers = [t for t in topics if has_any_word(t, "accel", "accelerometer")]
        candidates = [
            {"imu": t} for t in topics if not given and t not in gyroscopes + accelerometers
        ]
        for gyroscope in [given["imu/gyro"]] if "imu/gyro" in given else gyroscopes:
            similarity = functools.partial(compute_name_similarity, gyroscope)
            if nearest := given.get("imu/accel") or max(accelerometers, key=similarity, default=""):
                candidates.append({"imu/gyro": gyroscope, "imu/accel": nearest})

        def rank_imu(candidate: PortTopics) -> tuple[object, ...]:
            topic = next(iter(candidate.values()))
            frames = self._topics.get_frame(camera), self._topics.get_frame(topic)
            # Filters republish the samples with a delay, and some remove gravity from them.
            is_raw = not has_any_word(topic, "filtered")
            prefix_length = compute_name_similarity(topic, camera)[1]
            return self._tf.are_connected(*frames), prefix_length, is_raw, "imu" in candidate

        return max(candidates, key=rank_imu, default={})

    def _find_right_camera(
        self, camera: PortTopics, remaps: Mapping[str, str]
    ) -> PortTopics | None:
        left, given = camera["image"], remaps.get("right/image")
        images = (
            [given] if given else rank_right_candidates(left, self._topics.list_camera_images())
        )
        for image in images:
            info = remaps.get("right/camera_info") or self._topics.find_camera_info(image)
            naming = classify_stereo_names(left, image)
            if info and (given or self._is_stereo_pair(camera["camera_info"], info, naming)):
                return {"right/image": image, "right/camera_info": info}
        return None

    def _is_stereo_pair(self, left_info: str, right_info: str, naming: str) -> bool:
        left, right = self._topics.get_sample(left_info), self._topics.get_sample(right_info)
        if left is None or right is None or left_info == right_info:
            return False
        if right.p[3] < left.p[3] and (naming or (left.p[3] == 0 and left.p[0] == right.p[0])):
            return True
        frames = get_frame_id(left), get_frame_id(right)
        tf = self._tf.buffer.lookup_transform(*frames, get_stamp(left))
        if tf is None or not tf.pose[:3, 3].any():
            return naming == "word"  # the pipeline then reports the missing baseline
        is_parallel = np.diag(tf.pose)[:3].min() > _MIN_STEREO_COSINE
        is_to_the_right = tf.pose[0, 3] > _MIN_STEREO_COSINE * np.linalg.norm(tf.pose[:3, 3])
        return is_parallel and (naming == "word" or (naming == "number" and is_to_the_right))

    def _find_depth(self, camera: PortTopics, remaps: Mapping[str, str]) -> PortTopics | None:
        image, topics = camera["image"], self._topics

        def rank_depth(topic: str) -> tuple[object, ...]:
            return (
                self._is_registered(topic, camera),
                topics.get_frame(topic) == topics.get_frame(image),
                has_any_word(topic, "aligned", "registered"),
                compute_name_similarity(topic, image)[1:],
                not has_any_word(topic, "compressed"),
            )

        depths = topics.list_depth_images()
        metric = (
            topic for topic in depths if not re.search(r"8|jpe?g", topics.get_encoding(topic))
        )
        usable = (
            t for t in metric if self._is_registered(t, camera) or self._can_register(t, image)
        )
        depth = remaps.get("depth") or max(usable, key=rank_depth, default=None)
        if not depth:
            return None
        info = remaps.get("depth/camera_info") or topics.find_camera_info(depth)
        has_own_info = info and (info != camera["camera_info"] or "depth/camera_info" in remaps)
        return {"depth": depth} | ({"depth/camera_info": str(info)} if has_own_info else {})

    def _can_register(self, depth: str, image: str) -> bool:
        """Whether the pipeline has the calibration to warp this depth into the camera's image."""
        frames = self._topics.get_frame(image), self._topics.get_frame(depth)
        tf = self._tf.buffer.lookup_transform(*frames, self._start)
        is_close = tf and np.abs(tf.pose - np.eye(4)).max() <= _MAX_DEPTH_POSE_DIFFERENCE
        return bool(is_close and self._topics.find_camera_info(depth))

    def _is_registered(self, depth: str, camera: PortTopics) -> bool:
        """False if the depth image's pose or intrinsics differ from the camera's."""
        frames = self._topics.get_frame(camera["image"]), self._topics.get_frame(depth)
        if frames[0] == frames[1]:
            return True
        if tf := self._tf.buffer.lookup_transform(*frames, self._start):
            if np.abs(tf.pose - np.eye(4)).max() > _MAX_DEPTH_POSE_DIFFERENCE:
                return False
        elif has_any_word(depth, "range", "ouster", "lidar"):
            return False
        info_topics = camera["camera_info"], self._topics.find_camera_info(depth)
        infos = [self._topics.get_sample(topic) for topic in info_topics if topic]
        rows = [np.divide(info.k[:3], info.width) for info in infos if info and info.width]
        return len(rows) < 2 or bool(np.abs(rows[0] - rows[1]).max() < _MAX_INTRINSICS_DIFFERENCE)

    def _find_lidar(self, camera: PortTopics, remaps: Mapping[str, str]) -> PortTopics | None:
        """A raw scan whose pose relative to the camera is in tf."""
        topics = self._topics
        frame = topics.get_frame(camera["image"]) or topics.get_frame(camera["camera_info"])
        scans = (topic for topic in topics.list_clouds() if not topics.is_derived_cloud(topic))
        usable = (
            topic for topic in scans if self._tf.are_connected(frame, topics.get_frame(topic))
        )
        points = remaps.get("points") or next(usable, None)
        return {"points": points} if points else None

    def _generate_feature_mappings(self, remaps: Mapping[str, str]) -> Iterator[TopicMapping]:
        topics = self._topics
        infos = [t for t in topics.list_topics(serialization.CAMERA_INFO) if topics.get_sample(t)]
        for cloud in [remaps["features"]] if "features" in remaps else topics.list_feature_clouds():
            rank_info = functools.partial(self._rank_feature_camera, cloud)
            if left := remaps.get("camera_info") or max(infos, key=rank_info, default=None):
                others = rank_right_candidates(left, infos)
                rights = [
                    t
                    for t in others
                    if self._is_stereo_pair(left, t, classify_stereo_names(left, t))
                ]
                rights += [topic for topic in others if has_any_word(topic, "right")]
                ports = {"features": cloud, "camera_info": left}
                if right := remaps.get("right/camera_info") or next(iter(rights), None):
                    ports["right/camera_info"] = right
                yield TopicMapping("features", ports)

    def _rank_feature_camera(self, features: str, info: str) -> tuple[object, ...]:
        return (
            not has_any_word(info, "right"),
            self._topics.get_sample(info).p[3] >= 0,
            self._topics.get_frame(info) == self._topics.get_frame(features),
            not has_any_word(info, "depth"),
            compute_name_similarity(info, features),
        )
