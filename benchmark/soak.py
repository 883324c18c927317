"""`python -m benchmark.soak [MINUTES]`: all nodes with injected faults, for 20 minutes by default.

Input plays at twice its recorded rate and loops. Some messages are dropped, truncated or have bytes
overwritten, and every few seconds a parameter changes or a node is reset. Memory is the resident
size; its growth is the slope of a line through the samples of the run's second half.
"""

import sys
import time

import numpy as np
import psutil
from std_srvs.srv import Trigger

from benchmark.common import print_table
from ransac_perception.messages import serialization
from ransac_perception.parameters.declarations import get_declarations
from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type
from ransac_perception.simulation.message_generator import MessageRecord
from support import live_inputs as inputs
from support.live_rig import HealthStatus, LiveRig

_RATE_HZ = 20.0
_LOOP_FRAMES = 300
_FRAMES_BETWEEN_CHANGES = 40
_DROP_PROBABILITY = 0.02
_TRUNCATION_PROBABILITY = 0.005
_CORRUPTION_PROBABILITY = 0.01


def corrupt_record(record: MessageRecord, rng: np.random.Generator) -> list[MessageRecord]:
    data, draw = record.message, rng.random()
    if draw < _DROP_PROBABILITY:
        return []
    if draw < _DROP_PROBABILITY + _TRUNCATION_PROBABILITY:
        data = data[: rng.integers(12, len(data))]
    elif draw < _DROP_PROBABILITY + _TRUNCATION_PROBABILITY + _CORRUPTION_PROBABILITY:
        offset = rng.integers(4, min(len(data) - 4, 300))  # among the fields that describe the data
        data = data[:offset] + rng.bytes(4) + data[offset + 4 :]
    return [record._replace(message=data)]


def change_random_parameter(
    rig: LiveRig, name: str, rng: np.random.Generator
) -> tuple[str, object]:
    """Change one parameter of a node at random. Returns its name and default."""
    declared = get_declarations(get_pipeline_type(name).config_type)
    key = str(rng.choice(list(declared)))
    parameter = declared[key]
    value = default = parameter.default
    if parameter.choices:
        value = str(rng.choice(parameter.choices))
    elif isinstance(default, bool):
        value = not default
    elif isinstance(default, int | float) and parameter.low is not None:
        value = type(default)(rng.choice([parameter.low, parameter.high, 1.5 * default]))
    rig.set_parameter(f"/{name}", key, value)
    if rng.random() < 0.1:
        rig.call_service(f"/{name}/reset", Trigger)
    return key, default


def publish_inputs(rig: LiveRig, nodes: list[psutil.Process], seconds: float) -> np.ndarray:
    """Rows of minutes, followed by each node's megabytes."""
    rng, start = np.random.default_rng(0), time.monotonic()
    streams = inputs.load_typical_scans(), inputs.load_typical_stereo()[0]
    rig.wait_for_subscribers(streams[0].topic_types | streams[1].topic_types)
    samples, undo, frame = [], None, 0
    while (now := time.monotonic()) < start + seconds:
        for stream in streams:
            rig.publish_records(
                sent
                for record in stream.make_frame_messages(frame % _LOOP_FRAMES)
                for sent in corrupt_record(record, rng)
            )
        frame += 1
        if frame % _FRAMES_BETWEEN_CHANGES == 0:
            if undo:
                rig.set_parameter(*undo)
            name = str(rng.choice(NODE_NAMES))
            undo = f"/{name}", *change_random_parameter(rig, name, rng)
            samples.append([(now - start) / 60, *(node.memory_info().rss / 1e6 for node in nodes)])
        rig.spin_for(max(now + 1 / _RATE_HZ - time.monotonic(), 0.005))
    return np.array(samples)


def main(minutes: float = 20.0) -> None:
    with LiveRig() as rig:
        internal_errors = {name: set() for name in NODE_NAMES}
        for name in NODE_NAMES:
            subscribe_to_outputs(rig, name, internal_errors[name])
        processes = [rig.start_node(name, remaps=inputs.REMAPS) for name in NODE_NAMES]
        samples = publish_inputs(
            rig, [psutil.Process(p.popen.pid) for p in processes], 60 * minutes
        )
        second_half, rows = samples[len(samples) // 2 :], []
        for column, (name, process) in enumerate(zip(NODE_NAMES, processes, strict=True), 1):
            counts = rig.wait_for_status(
                lambda status, name=name: status.name.startswith(f"/{name}:")
            ).values
            growth = float(np.polyfit(second_half[:, 0], second_half[:, column], 1)[0])
            totals = counts["frames"], counts["bad_messages"], len(internal_errors[name])
            rows.append(
                [name, *totals, float(samples[:, column].max()), growth, process.send_interrupt()]
            )
    header = [
        "Node",
        "Frames",
        "Bad messages",
        "Distinct internal errors",
        "Peak MB",
        "MB a minute",
    ]
    print_table(f"A soak of {minutes:g} minutes", [*header, "Exit status"], rows)
    for name, errors in internal_errors.items():
        for text in sorted(errors):
            print(f"{name}: {text}")


def subscribe_to_outputs(rig: LiveRig, name: str, internal_errors: set[str]) -> None:
    """Subscribe to every output, so that all get encoded, and record internal errors."""

    def record_error(message: object) -> None:
        if "internal error" in (text := HealthStatus.from_message(message).text):
            internal_errors.add(text)

    for topic, output in get_pipeline_type(name).own_outputs.items():
        rig.create_subscription(
            topic.replace("~", f"/{name}"), output.type, lambda _: None, raw=True
        )
    rig.create_subscription(f"/{name}/health", serialization.DIAGNOSTICS, record_error)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
