"""Select the nodes that run on a bag, with their topics and parameters."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ransac_perception.bags.bag_reader import Bag, normalize_topic_name
from ransac_perception.errors import InputError
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.parameters.declarations import format_unknown_name
from ransac_perception.pipelines.base import Pipeline
from ransac_perception.pipelines.registry import get_pipeline_type
from ransac_perception.replay.options import ReplayOptions, get_node_type
from ransac_perception.replay.parameter_overrides import (
    describe_block_matching,
    resolve_node_values,
)
from ransac_perception.replay.recorded_tf import DYNAMIC_TF, STATIC_TF, RecordedTf
from ransac_perception.replay.topic_classifier import TopicClassifier
from ransac_perception.replay.topic_discovery import MODES, PortTopics, TopicMapping, TopicMatcher

_GROUND = "ground_removal"
_ODOMETRY = "visual_odometry"
_TRACKER = "feature_tracker"
_MAX_LISTED_TOPICS = 40


class ReplayNode(NamedTuple):
    name: str  # with its namespace, but no leading slash
    pipeline: Pipeline[Any]
    ports: PortTopics
    primary_topic: str  # the topic whose messages start its frames

    @property
    def mode(self) -> str:
        return str(getattr(self.pipeline.config, "mode", "")) if "camera_info" in self.ports else ""

    @property
    def is_odometer(self) -> bool:
        return "~/pose" in self.pipeline.outputs

    def format_inputs(self) -> str:
        ports = ", ".join(f"{port} = {topic}" for port, topic in self.ports.items())
        return f"{self.name}{f' in {self.mode} mode' if self.mode else ''}: {ports}"


class ReplayPlan:
    """`nodes` is never empty. `notes` names the unused inputs and the options that use them."""

    def __init__(self, bag: Bag, options: ReplayOptions) -> None:
        self._bag, self._options = bag, options
        if options.start_s > bag.compute_elapsed_seconds(bag.end):
            raise InputError(f"--start is past the end: {format_bag_contents(bag)}")
        self.start = bag.start + round(options.start_s * NANOSECONDS_PER_SECOND)
        duration = min(options.duration_s * NANOSECONDS_PER_SECOND, bag.end + 1 - self.start)
        self.stop = self.start + max(round(duration), 1)
        self.tf = RecordedTf(bag, self.start)
        self.topics = TopicClassifier(bag)
        self._matcher = TopicMatcher(self.topics, self.tf, self.start)
        self.notes: list[str] = []
        names = options.only or (_GROUND, _ODOMETRY, *(remap.node for remap in options.remaps))
        node_types = dict.fromkeys(map(get_node_type, names))
        self.nodes = [node for node_type in node_types for node in self._select_nodes(node_type)]
        if not self.nodes:
            causes = ["nothing to process", *self.notes, format_bag_contents(bag)]
            raise InputError("; ".join(causes))
        self._check_extra_outputs()
        self.notes = list(dict.fromkeys([*self.notes, *self._generate_notes()]))

    def list_subscriptions(self, node: ReplayNode) -> list[tuple[str, str]]:
        """The (port, topic) pairs that feed a node, including tf."""
        frames = [self.topics.get_frame(t) for p, t in node.ports.items() if p != "prior/odom"]
        frames.append(getattr(node.pipeline.config, "base_frame", frames[0]))
        # Decoding a robot's joint transforms is slow, and a rigid mounting needs none of them.
        is_rigid = len(set(map(self.tf.buffer.get_static_root, frames))) == 1
        needs_dynamic_tf = not is_rigid or self.has_recorded_pose(node)
        ports = (STATIC_TF, DYNAMIC_TF) if needs_dynamic_tf else (STATIC_TF,)
        tf = [(port, t) for port in ports for t in self.tf.select_topics(port, node.primary_topic)]
        return [*node.ports.items(), *tf]

    def find_replaced_frame(self, node: ReplayNode) -> str | None:
        """The frame whose recorded parent an odometer replaces, unless its mounting needs that."""
        if not node.is_odometer:
            return None
        root = self.tf.buffer.get_static_root(node.pipeline.config.base_frame)
        frame: str | None = self.topics.get_frame(node.primary_topic)
        is_connected, ancestors = self.tf.are_connected(root, frame or ""), set()
        while frame and frame not in ancestors:
            ancestors.add(frame)
            frame = self.tf.buffer.get_parent(frame)
        return root if root in ancestors or not is_connected else None

    def list_parameter_files(self) -> list[Path]:
        """The files that parameters name, such as a mask or a map."""
        values = (value for node in self.nodes for value in vars(node.pipeline.config).values())
        paths = (os.path.expanduser(value) for value in values if isinstance(value, str))  # noqa: PTH111
        return [Path(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113

    def has_recorded_pose(self, node: ReplayNode) -> bool:
        """Whether `node` reads its pose from tf, and the bag's tf has that pose."""
        config = node.pipeline.config
        reads_pose = hasattr(config, "odom_frame") and not node.is_odometer
        return reads_pose and self.tf.are_connected(config.odom_frame, config.base_frame)

    def _check_extra_outputs(self) -> None:
        ports = (node.pipeline.outputs for node in self.nodes)
        available = {port.removeprefix("~/") for outputs in ports for port in outputs}
        for name in set(self._options.extra_outputs) - available:
            self.notes.append(f"--include {name} is unused, as no running node has that output")

    def _generate_notes(self) -> Iterator[str]:
        yield from self._bag.notes
        yield from describe_block_matching(
            self._options, {node.name: node.primary_topic for node in self.nodes}
        )
        for name in dict.fromkeys(override.node for override in self._options.overrides):
            if not any(f"/{node.name}".endswith(f"/{name}") for node in self.nodes):
                yield f"--set is unused for {name}, which does not run"
        odometry_topics = self.topics.list_topics(serialization.ODOMETRY)
        wheels = [t for t in odometry_topics if t != normalize_topic_name(self._options.reference)]
        for node in self.nodes:
            if node.mode == "mono" and (depths := self.topics.list_depth_images()):
                yield (
                    f"{depths[0]} is unused, as rgbd mode needs 16-bit or float depth that is "
                    f"registered to the image: if it is, use --remap {node.name}.depth={depths[0]}"
                )
            if (
                node.is_odometer
                and wheels
                and not wheels[0].endswith("/prior/odom")
                and "prior/odom" not in node.ports
            ):
                yield (
                    f"{wheels[0]} is unused: if it is wheel odometry, use "
                    f"--remap {node.name}.prior/odom={wheels[0]}"
                )

    def _select_nodes(self, node_type: str) -> list[ReplayNode]:
        remaps: dict[str, PortTopics] = {}
        for name, port, topic in self._options.remaps:
            if topic and get_node_type(name) == node_type:
                if normalize_topic_name(topic) not in self._bag.topics:
                    raise InputError(format_unknown_name("topic", topic, self._bag.topics))
                remaps.setdefault(name, {})[port] = normalize_topic_name(topic)
        nodes = []
        for name, ports in (remaps or {node_type: {}}).items():
            if mapping := self._select_mapping(name, ports):
                nodes.append(self._create_node(name, mapping))
        for mapping in self._generate_unused_sensors(node_type, nodes) if nodes else ():
            topic = mapping.primary_topic
            if self._options.all_sensors:
                namespace = re.sub(r"\W", "_", topic.lstrip("/"))
                nodes.append(self._create_node(f"{namespace}/{node_type}", mapping))
            else:
                self.notes.append(
                    f"{node_type} could also run on {topic}: use --remap or --all-sensors"
                )
        return nodes

    def _list_mappings(self, node_type: str, remaps: PortTopics) -> list[TopicMapping]:
        if node_type == _GROUND:
            clouds = [remaps["points"]] if "points" in remaps else self.topics.list_clouds()
            return [TopicMapping("", {"points": cloud} | remaps) for cloud in clouds]
        mappings = self._matcher.list_mappings(remaps)
        if node_type == _TRACKER:
            return [mapping for mapping in mappings if mapping.mode in ("stereo", "rgbd", "mono")]
        return mappings

    def _select_mapping(self, name: str, remaps: PortTopics) -> TopicMapping | None:
        """None if the bag has no input for a node that no option requires. Otherwise raises."""
        node_type = get_node_type(name)
        self._check_port_types(node_type, remaps)
        mappings = self._list_mappings(node_type, remaps)
        values = {}
        if mappings and node_type == _ODOMETRY:
            values = resolve_node_values(self._options, name, mappings[0].primary_topic)
        if values.get("mode") == "lidar" or any(values.get("lidar_mounting", ())):
            # The parameters can give the lidar's pose where tf does not.
            for cloud in self.topics.list_clouds()[:1]:
                mappings += self._list_mappings(node_type, {"points": cloud} | remaps)
            mappings.sort(key=lambda mapping: mapping.priority)
        for mapping in mappings:
            if values.get("mode", mapping.mode) == mapping.mode:
                return mapping
        cause = self._format_missing_input(name, remaps, mappings, values.get("mode", ""))
        is_named = node_type in map(get_node_type, self._options.only)
        has_mode = any(each[:2] == (name, "mode") for each in self._options.overrides)
        if mappings or remaps or is_named or has_mode:
            cause = cause or f"{name} finds no input"
            raise InputError(f"{cause}; {format_bag_contents(self._bag)}")
        self.notes += [cause] if cause else []
        return None

    def _format_missing_input(
        self, name: str, remaps: PortTopics, mappings: list[TopicMapping], mode: str
    ) -> str:
        if mappings:
            modes = " or ".join(dict.fromkeys(mapping.mode for mapping in mappings))
            return (
                f"{name} is set to {mode} mode, but the topics found allow only {modes}: "
                f"add --set {name}.mode={mappings[0].mode}"
            )
        if remaps:
            return f"{name} finds no topics that match {', '.join(remaps)}: remap its other ports"
        if get_node_type(name) != _GROUND and (images := self.topics.list_camera_images()):
            return (
                f"{name} does not run, as {images[0]} has no CameraInfo: "
                f"if the bag has one, use --remap {name}.camera_info=TOPIC"
            )
        return ""

    def _generate_unused_sensors(
        self, node_type: str, nodes: list[ReplayNode]
    ) -> Iterator[TopicMapping]:
        """One mapping for each sensor that none of `nodes` reads."""

        def identify_sensor(topic: str) -> str:  # a camera has several topics in one frame
            return topic if node_type == _GROUND else self.topics.get_frame(topic) or topic

        used = {identify_sensor(topic) for node in nodes for topic in node.ports.values()}
        for mapping in self._list_mappings(node_type, {}):
            topic = mapping.primary_topic
            is_raw = node_type != _GROUND or not self.topics.is_derived_cloud(topic)
            if is_raw and identify_sensor(topic) not in used:
                used |= set(map(identify_sensor, mapping.ports.values()))
                yield mapping

    def _check_port_types(self, node_type: str, remaps: PortTopics) -> None:
        port_types = _collect_port_types(node_type) if remaps else {}
        for port, topic in remaps.items():
            if port not in port_types:
                raise InputError(f"{node_type}: {format_unknown_name('port', port, port_types)}")
            if (actual := self._bag.topics[topic].type) not in port_types[port]:
                expected = port_types[port][0]
                raise InputError(f"{node_type}.{port} takes {expected}, and {topic} is {actual}")

    def _create_node(self, name: str, mapping: TopicMapping) -> ReplayNode:
        pipeline_type = get_pipeline_type(get_node_type(name))
        values = resolve_node_values(self._options, name, mapping.primary_topic)
        if pipeline_type.name == _ODOMETRY:
            values["mode"] = mapping.mode
        pipeline = pipeline_type(pipeline_type.config_type(**values), node_name=f"/{name}")
        inputs = pipeline.get_input_ports()
        ports = {port: topic for port, topic in mapping.ports.items() if port in inputs}
        for port in getattr(pipeline.config, "extra_points", ()):  # each is named after its topic
            if normalize_topic_name(port) not in self._bag.topics:
                raise InputError(format_unknown_name("extra_points topic", port, self._bag.topics))
            ports[port] = normalize_topic_name(port)
        for node, port, topic in self._options.remaps:
            if not topic and f"/{name}".endswith(f"/{node}"):
                optional = [key for key, each in inputs.items() if not each.required]
                if port not in optional:
                    raise InputError(
                        f"{name}: {format_unknown_name('optional port', port, optional)}"
                    )
                ports = {k: v for k, v in ports.items() if port not in (k, k.partition("/")[0])}
        pipeline.topics |= ports
        return ReplayNode(name, pipeline, ports, mapping.primary_topic)


def format_bag_contents(bag: Bag) -> str:
    """The bag's faults, duration and topics, for an error message."""
    topics = [f"{t.name} ({t.message_count} x {t.type})" for t in bag.topics.values()]
    if len(topics) > _MAX_LISTED_TOPICS:
        topics.sort(key=lambda text: "sensor_msgs" not in text)
        topics[_MAX_LISTED_TOPICS:] = [f"{len(topics) - _MAX_LISTED_TOPICS} more topics"]
    contents = f"{bag.compute_elapsed_seconds(bag.end):.1f} s of {', '.join(topics)}"
    return "; ".join([*bag.get_faults(), f"{bag.path} has {contents if topics else 'no messages'}"])


def _collect_port_types(node_type: str) -> dict[str, tuple[str, ...]]:
    """The message types of each port, over all modes."""
    pipeline_type = get_pipeline_type(node_type)
    variants: list[dict[str, Any]]
    variants = [{"mode": mode} for mode in MODES] if node_type == _ODOMETRY else [{}]
    pipelines = (pipeline_type(pipeline_type.config_type(**values)) for values in variants)
    ports = (item for pipeline in pipelines for item in pipeline.get_input_ports().items())
    return {name: port.types for name, port in ports if not name.startswith("/")}
