"""`python -m benchmark.live [TABLE...]`: the nodes as separate processes over Fast DDS.

Latency runs from the middleware's receipt of a frame's last message to the publication of the
outputs, as the node reports it in ~/health. The round trip is measured outside the node, from
before the input is published until ~/health is received. The main outputs have subscribers.
Under load, one busy process runs for each core. These are wall-clock times: use an idle machine.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import psutil

from benchmark.common import print_table
from ransac_perception.geometry.se3 import make_pose_from_vector
from ransac_perception.geometry.trajectory_metrics import compute_ate
from ransac_perception.messages import serialization
from ransac_perception.messages.builders import read_pose_vector
from support import live_inputs as inputs
from support.live import GROUND, ODOMETRY, TRACKER
from support.live_inputs import REMAPS, InputStream
from support.live_rig import ROOT, HealthStatus, LiveRig

_MAIN_OUTPUTS = {
    GROUND: {
        "/ground_removal/obstacles": serialization.CLOUD,
        "/ground_removal/ground": serialization.CLOUD,
    },
    ODOMETRY: {"/visual_odometry/odom": serialization.ODOMETRY},
    TRACKER: {"/features": serialization.CLOUD},
}
_BUDGET_MS = 10
_FRAME_COUNT = 200


class FrameTimes(NamedTuple):
    """One element for each frame that the node published, in ms."""

    latency: np.ndarray
    processing: np.ndarray
    round_trip: np.ndarray


class TimedNode:
    """One node, with subscribers on its main outputs."""

    def __init__(
        self,
        rig: LiveRig,
        name: str,
        stream: InputStream,
        output_count: int | None = None,
        **options: object,
    ) -> None:
        self.rig, self.stream = rig, stream
        self.publication_times: dict[int, float] = {}
        self.outputs = [
            rig.record_topic(topic, type_name, len, raw=True)
            for topic, type_name in list(_MAIN_OUTPUTS[name].items())[:output_count]
        ]
        self.health = rig.record_topic(
            f"/{name}/health",
            serialization.DIAGNOSTICS,
            lambda message: (HealthStatus.from_message(message), time.monotonic()),
        )
        start = time.monotonic()
        self.process = psutil.Process(rig.start_node(name, remaps=REMAPS, **options).popen.pid)
        rig.wait_for_subscribers(stream.topic_types)
        self.publish_frame()
        rig.wait_until(lambda: self.health)
        self.start_up_s = time.monotonic() - start

    @property
    def resident_mb(self) -> float:
        return self.process.memory_info().rss / 1e6

    @property
    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def publish_frame(self, stamp: int | None = None) -> None:
        records = self.stream.make_frame_messages(len(self.publication_times), stamp)
        self.publication_times[records[0].stamp] = time.monotonic()
        self.rig.publish_records(records)

    def measure_frames(self, count: int, rate_hz: float, use_clock: bool = False) -> FrameTimes:
        """With `use_clock`, the frames are stamped with the system time."""
        first_index, start = len(self.health), time.monotonic()
        for index in range(count):
            self.publish_frame(time.time_ns() if use_clock else None)
            self.rig.spin_for(max(start + (index + 1) / rate_hz - time.monotonic(), 0.002))
        self.rig.spin_for(0.5)
        rows = [
            (
                float(status.values["latency_ms"]),
                float(status.values["elapsed_ms"]),
                1e3 * (arrival - self.publication_times[status.stamp]),
            )
            for status, arrival in self.health[first_index:]
            if status.stamp in self.publication_times  # not those predicted from the IMU alone
        ]
        return FrameTimes(*np.transpose(rows))


@contextlib.contextmanager
def occupy_cores(count: int) -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def load_typical_stream(name: str) -> InputStream:
    return inputs.load_typical_scans() if name == GROUND else inputs.load_typical_stereo()[0]


def print_start_up() -> None:
    def measure_start_up(name: str) -> list[object]:
        with LiveRig() as rig:
            node = TimedNode(rig, name, load_typical_stream(name))
            return [name, node.start_up_s, node.resident_mb]

    rows = map(measure_start_up, _MAIN_OUTPUTS)
    print_table("From process start to the first result", ["Node", "Seconds", "MB"], rows)


def print_compile_time() -> None:
    def measure_compilation(tasks: str, cores: list[int]) -> float:
        script = (
            f"import os; os.sched_setaffinity(0, {cores})\n"
            "from ransac_perception.process_setup import prepare_process; prepare_process()\n"
            "from ransac_perception.pipelines import registry, warmup\n"
            "def list_tasks(name): node = registry.get_pipeline_type(name); "
            "return node(node.config_type()).get_warm_up_tasks()\n"
            f"warmup.run_warm_up_tasks({tasks})"
        )
        with tempfile.TemporaryDirectory() as cache:
            start, environment = time.monotonic(), os.environ | {"XDG_CACHE_HOME": cache}
            subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)
            return time.monotonic() - start

    cores = sorted(os.sched_getaffinity(0))[:2]
    cases = {name: f"list_tasks({name!r})" for name in (GROUND, ODOMETRY)}
    cases["every node and mode"] = "registry.list_warm_up_tasks()"
    rows = ([label, measure_compilation(tasks, cores)] for label, tasks in cases.items())
    print_table(f"First compile on {len(cores)} cores", ["Kernels", "Seconds"], rows)


def print_overhead() -> None:
    def measure_overhead(output_count: int) -> list[object]:
        with LiveRig() as rig:
            node = TimedNode(rig, GROUND, inputs.load_typical_scans(), output_count)
            times = node.measure_frames(_FRAME_COUNT, rate_hz=20)
        label = " and ".join(list(_MAIN_OUTPUTS[GROUND])[:output_count])
        values = (times.latency, times.processing, times.latency - times.processing)
        return [label, *(float(np.median(column)) for column in values)]

    print_table(
        "ground_removal on 2 MB clouds at 20 Hz, medians in ms",
        ["Subscribed outputs", "Latency", "Processing", "Difference"],
        map(measure_overhead, (1, 2)),
    )


def print_high_rate_inputs() -> None:
    def measure_load(name: str, label: str, rates_hz: dict[str, float]) -> list[object]:
        with LiveRig() as rig:
            options = {"use_sim_time": "/clock" in rates_hz}
            node = TimedNode(rig, name, load_typical_stream(name), **options)
            script = ROOT / "test/support/sample_publisher.py"
            rig.start_process([sys.executable, script, rates_hz])
            rig.wait_until(lambda: all(map(rig.node.count_publishers, rates_hz)))
            node.measure_frames(20, rate_hz=10, use_clock=True)
            start, start_cpu_s = time.monotonic(), node.cpu_s
            times = node.measure_frames(100, rate_hz=10, use_clock=True)
            cpu_percent = 100 * (node.cpu_s - start_cpu_s) / (time.monotonic() - start)
        return [name, label, cpu_percent, float(np.median(times.latency))]

    cases = [
        (GROUND, "none", {}),
        (GROUND, "/clock at 1 kHz, /tf at 200 Hz", {"/clock": 1000, "/tf": 200}),
        (ODOMETRY, "none", {}),
        (ODOMETRY, "IMU at 400 Hz", {"/imu": 400}),
    ]
    print_table(
        "Frames at 10 Hz, with further inputs",
        ["Node", "Further inputs", "CPU, % of a core", "Latency p50, ms"],
        (measure_load(*case) for case in cases),
    )


def print_latency() -> None:
    def measure_latency() -> Iterator[list[object]]:
        uncapped = {"mode": "features", "max_trials": 100_000}
        cases = [
            (GROUND, "typical", inputs.load_typical_scans(), {}),
            (GROUND, "outliers only", inputs.make_outlier_scans(), {}),
            (ODOMETRY, "typical", inputs.load_typical_stereo()[0], {}),
            (ODOMETRY, "unrelated images", inputs.make_outlier_stereo(), {}),
            (ODOMETRY, "outlier matches", inputs.make_outlier_matches(), uncapped),
            (TRACKER, "typical", inputs.load_typical_stereo()[0], {}),
            (TRACKER, "unrelated images", inputs.make_outlier_stereo(), {}),
        ]
        for name, label, stream, parameters in cases:
            with LiveRig() as rig:
                node = TimedNode(rig, name, stream, deadline_ms=_BUDGET_MS, **parameters)
                for busy_count in (0, len(os.sched_getaffinity(0))):
                    with occupy_cores(busy_count):
                        times = node.measure_frames(_FRAME_COUNT, rate_hz=40)
                    values = (
                        *np.percentile(times.latency, [50, 99, 100]),
                        np.median(times.round_trip),
                    )
                    load = "yes" if busy_count else "no"
                    yield [name, label, load, len(times.latency), *map(float, values)]

    print_table(
        f"Latency in ms with a {_BUDGET_MS} ms budget, {_FRAME_COUNT} frames at 40 Hz",
        ["Node", "Input", "Load", "Frames out", "p50", "p99", "Maximum", "Round trip p50"],
        measure_latency(),
    )


def print_throughput() -> None:
    with LiveRig() as rig:
        node = TimedNode(rig, GROUND, inputs.load_typical_scans())
        start_cpu_s = node.cpu_s
        latency = node.measure_frames(499, rate_hz=50).latency
        cpu_ms = 1e3 * (node.cpu_s - start_cpu_s) / len(latency)
    counts = len(node.publication_times), *map(len, node.outputs)
    print_table(
        "2 MB clouds at 50 Hz",
        ["Sent", "Obstacle clouds", "Ground clouds", "Latency p99, ms", "Node's CPU a cloud, ms"],
        [[*counts, float(np.percentile(latency, 99)), cpu_ms]],
    )


def print_overload() -> None:
    rows = []
    with LiveRig() as rig:
        node = TimedNode(rig, GROUND, inputs.load_typical_scans(), faults={"delay_ms": 200})
        for interval in ("first 5 s", "next 5 s"):
            latency = node.measure_frames(250, rate_hz=50).latency
            rows.append(
                [interval, len(latency), np.median(latency), latency.max(), node.resident_mb]
            )
    print_table(
        "Overload: clouds at 50 Hz into a node slowed to 5 Hz",
        ["Interval", "Frames out", "Latency p50, ms", "Maximum, ms", "MB"],
        rows,
    )


def record_live_poses(rig: LiveRig, stream: InputStream, with_tracker: bool = False) -> np.ndarray:
    """The poses of `stream`, whose frames are published one at a time, with the deadline off."""
    poses = rig.record_topic(
        "/visual_odometry/pose",
        serialization.POSE,
        lambda message: make_pose_from_vector(
            read_pose_vector(message.pose.position, message.pose.orientation)
        ),
    )
    mode = "features" if with_tracker else "stereo"
    rig.start_node(ODOMETRY, remaps=REMAPS, deadline_ms=0, mode=mode)
    if with_tracker:
        rig.start_node(TRACKER, remaps=REMAPS, deadline_ms=0)
        rig.wait_until(lambda: rig.node.count_subscribers(REMAPS["camera_info"]) == 2)
    rig.wait_for_subscribers(stream.topic_types)
    rig.spin_for(0.5)  # the nodes may still be discovering each other
    for index in range(len(stream.frames)):
        rig.publish_records(stream.make_frame_messages(index))
        rig.wait_until(lambda index=index: len(poses) > index)
    return np.array(poses)


def print_split_accuracy() -> None:
    stream, truth = inputs.load_typical_stereo()
    rows = []
    for label, with_tracker in ((ODOMETRY, False), (f"{TRACKER} and {ODOMETRY}", True)):
        with LiveRig() as rig:
            rows.append([label, compute_ate(record_live_poses(rig, stream, with_tracker), truth)])
    print_table("Stereo odometry in one process and in two", ["Nodes", "ATE, m"], rows)


TABLES = {
    "start_up": print_start_up,
    "overhead": print_overhead,
    "high_rate": print_high_rate_inputs,
    "latency": print_latency,
    "throughput": print_throughput,
    "overload": print_overload,
    "split": print_split_accuracy,
    "compile": print_compile_time,
}

if __name__ == "__main__":
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
