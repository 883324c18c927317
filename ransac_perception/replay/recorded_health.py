"""The `report` command: results from the health topics that live nodes published."""

import contextlib
import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ransac_perception.bags.bag_reader import Bag, open_bag
from ransac_perception.diagnostics.findings import Level
from ransac_perception.diagnostics.health import Health
from ransac_perception.diagnostics.status_parser import STATUS_NAME, parse_health
from ransac_perception.errors import InputError, MessageError
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import (
    NANOSECONDS_PER_SECOND,
    Message,
    get_child_frame_id,
    get_frame_id,
    get_stamp,
)
from ransac_perception.replay.ground_truth import Reference, ReferenceLoader, read_message_pose
from ransac_perception.replay.node_selection import format_bag_contents
from ransac_perception.replay.output_directory import reserve_output_directory
from ransac_perception.replay.recorded_tf import RecordedTf
from ransac_perception.replay.recorder import RunRecorder
from ransac_perception.replay.result_files import Summary
from ransac_perception.replay.statistics import FrameRecord

_MAX_STATUS_GAP_S = 3.5  # a running node publishes its status once a second
_FRAME_FINDING_AGE_S = 2.5  # a status repeats the findings of the frames of this period


class _Status(NamedTuple):
    node: str
    is_frame: bool  # from ~/health; otherwise the worst values of one second, from /diagnostics
    time: int
    topic: str
    health: Health


class _PoseTime(NamedTuple):
    time: int
    stamp: int


@dataclasses.dataclass
class _RecordedNode:
    topics: dict[str, str] = dataclasses.field(default_factory=dict)
    poses: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)  # by stamp
    pose_queue: deque[_PoseTime] = dataclasses.field(default_factory=deque)  # in log order
    unscaled_stamps: set[int] = dataclasses.field(default_factory=set)
    base_frame: str = "base_link"
    last_status_s: float | None = None
    frame_code_times: dict[str, float] = dataclasses.field(default_factory=dict)
    bad_message_count: int = 0


def report_recorded_health(
    path: Path, directory: Path, reference_source: str, inputs: list[Path]
) -> Summary:
    """Write the result files of a replay, but for the bag, and return their summary."""
    with open_bag(path) as bag:
        nodes = _find_nodes(bag)
        odometers = [name for name, node in nodes.items() if node.poses]
        reference = _load_reference(bag, reference_source, [nodes[name] for name in odometers])
        recorder = RunRecorder(directory, dict.fromkeys(nodes, 0), odometers)
        with reserve_output_directory(directory, recorder.output_names, [path, *inputs]):
            with contextlib.ExitStack() as stack:
                recorder.open_files(stack)
                for status in _read_statuses(bag):
                    seconds = bag.compute_elapsed_seconds(status.time)
                    _add_status(recorder, nodes[status.node], status, seconds)
            duration = bag.compute_elapsed_seconds(bag.end)
            recorder.problems += bag.get_faults()
            summaries = {}
            for name, node in nodes.items():
                _check_status_gap(recorder, name, node, duration)
                summary = recorder.summarize_node(name, reference)
                summaries[name] = {
                    "topics": node.topics,
                    **summary,
                    "bad_messages": node.bad_message_count,
                    "parameters": {},
                }
            notes = [
                f"/{name}/health was not recorded: each frame is the worst of one second"
                for name, node in nodes.items()
                if "health" not in node.topics
            ]
            details = {"bag": str(path), "start_s": 0.0, "duration_s": duration}
            return recorder.write_results(
                details | {"notes": bag.notes + notes, "nodes": summaries}
            )


def _read_statuses(bag: Bag) -> Iterator[_Status]:
    """The statuses of this package's nodes. An aggregator's copies have other names."""
    topics = [topic.name for topic in bag.get_topics_of_type(serialization.DIAGNOSTICS)]
    for entry in bag.read_entries(topics):
        try:
            message = entry.decode_message()
        except MessageError:
            continue
        for status in message.status:
            if not (match := STATUS_NAME.fullmatch(status.name)):
                continue
            values = {pair.key: pair.value for pair in status.values}
            if "inlier_fraction" in values:
                health = parse_health(status.level, status.message, values)
                health.stamp = get_stamp(message)
                yield _Status(
                    match[1], match[2] == "frame", entry.time, entry.channel.topic, health
                )


def _find_nodes(bag: Bag) -> dict[str, _RecordedNode]:
    nodes: dict[str, _RecordedNode] = defaultdict(_RecordedNode)
    for status in _read_statuses(bag):
        nodes[status.node].topics["health" if status.is_frame else "diagnostics"] = status.topic
    if not nodes:
        raise InputError(
            "no health status of this package's nodes was found: record /diagnostics and each "
            f"node's ~/health, or run `replay` on sensor data; {format_bag_contents(bag)}"
        )
    for name, node in nodes.items():
        for port, type_name in ("odom", serialization.ODOMETRY), ("pose", serialization.POSE):
            topic = bag.topics.get(f"/{name}/{port}")
            if topic and topic.type == type_name:
                node.topics[port] = topic.name
                node.pose_queue.clear()  # ~/pose also has the unscaled poses
                for time, message in bag.read_messages(topic.name):
                    _add_pose(node, time, message)
    return dict(sorted(nodes.items(), key=lambda item: (item[0].count("/"), item[0])))


def _add_pose(node: _RecordedNode, time: int, message: Message) -> None:
    with contextlib.suppress(MessageError):
        node.poses[get_stamp(message)] = read_message_pose(message)
        node.pose_queue.append(_PoseTime(time, get_stamp(message)))
    if get_frame_id(message).endswith("_unscaled"):
        node.unscaled_stamps.add(get_stamp(message))
    if hasattr(message, "child_frame_id"):
        node.base_frame = get_child_frame_id(message)


def _load_reference(bag: Bag, source: str, odometers: list[_RecordedNode]) -> Reference | None:
    if not source:
        return None
    if not odometers:
        raise InputError("--reference needs a recorded ~/odom or ~/pose of visual_odometry")
    node = odometers[0]
    frame_topic = node.topics.get("health", "")
    loader = ReferenceLoader(bag, RecordedTf(bag, bag.start), node.base_frame, frame_topic)
    return loader.load_reference(source)


def _make_record(node: _RecordedNode, health: Health, seconds: float) -> FrameRecord:
    is_scaled = health.stamp not in node.unscaled_stamps
    return FrameRecord(health, seconds, node.poses.get(health.stamp), is_scaled)


def _add_status(
    recorder: RunRecorder, node: _RecordedNode, status: _Status, seconds: float
) -> None:
    health, statistics = status.health, recorder.statistics[status.node]
    if isinstance(count := health.values.get("bad_messages"), float) and np.isfinite(count):
        node.bad_message_count = int(count)
    if status.is_frame:
        node.frame_code_times |= {finding.code: seconds for finding in health.findings}
        record = _make_record(node, health, seconds)
        recorder.add_frame(status.node, record)
        recorder.add_pose(status.node, record)
        return
    _check_status_gap(recorder, status.node, node, seconds)
    node.last_status_s = seconds
    if "health" not in node.topics:
        recorder.add_frame(status.node, FrameRecord(health, seconds))
        while node.pose_queue and node.pose_queue[0].time <= status.time:
            time, stamp = node.pose_queue.popleft()
            pose_seconds = seconds + (time - status.time) / NANOSECONDS_PER_SECOND
            pose_health = dataclasses.replace(health, stamp=stamp)
            recorder.add_pose(status.node, _make_record(node, pose_health, pose_seconds))
        return
    # Only /diagnostics has the faults between frames, such as a silent input or lost messages.
    health.findings = [
        finding
        for finding in health.findings
        if seconds - node.frame_code_times.get(finding.code, -np.inf) > _FRAME_FINDING_AGE_S
    ]
    if health.level > Level.OK:
        statistics.incidents.add_fault(health, seconds, str)


def _check_status_gap(
    recorder: RunRecorder, name: str, node: _RecordedNode, seconds: float
) -> None:
    if node.last_status_s is not None and seconds - node.last_status_s > _MAX_STATUS_GAP_S:
        recorder.problems.append(
            f"{name} published no status from {node.last_status_s:.1f} to {seconds:.1f} s: "
            "it had stopped, or its messages were not recorded"
        )
