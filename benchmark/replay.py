"""The speed and memory of `ransac-perception replay`, and where a stereo replay spends its time.

Speeds are from the CPU time of the command in a new process, with cached kernels and the bag in
the page cache; the better of two runs counts. "Without start-up" subtracts the time for a bag of a
tenth of the length. The bags repeat KITTI's scans and stereo images at 10 Hz, or simulated ones of
that size.
"""

import contextlib
import dataclasses
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from benchmark.common import print_table
from ransac_perception.bags.bag_reader import BagEntry
from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.bags.storage import FileBytes
from ransac_perception.odometry.visual_odometer import VisualOdometer
from ransac_perception.replay.options import ReplayOptions
from ransac_perception.replay.player import Player
from ransac_perception.replay.runner import _ReplayRun, replay_bag
from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.message_generator import make_demo_drive
from support import bag_records, camera_sequences
from support.data import DATA_DIRECTORY

SHORT_FRAME_COUNT = 60
LONG_FRAME_COUNT = 600
# The peak that getrusage reports for a child includes the parent that it was forked from.
_MAIN_WITH_PEAK_MEMORY = (
    "import sys; from ransac_perception.cli import main; code = main(); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(code)"
)


def _get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _run_python(*arguments):
    """The CPU seconds and the output of one process."""
    start = _get_children_cpu_seconds()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, check=True)
    return _get_children_cpu_seconds() - start, process.stdout


def _measure_replay(bag, output, *options):
    """CPU seconds and peak megabytes."""
    costs = []
    for _ in range(2):
        shutil.rmtree(output, ignore_errors=True)
        seconds, text = _run_python(
            "-c", _MAIN_WITH_PEAK_MEMORY, "replay", bag, "-o", output, *options
        )
        costs.append((seconds, int(text.split()[-1]) / 1024))
    return min(costs)


def make_lidar_records(frame_count):
    if DATA_DIRECTORY.is_dir():
        scans = [np.load(DATA_DIRECTORY / f"lidar/kitti00_{i}.npz")["points"] for i in (0, 9)]
    else:
        drive, lidar = make_demo_drive(), SimulatedLidar(make_spinning_rays(columns=2000))
        simulated = (lidar.simulate_scan(drive.world, drive.get_pose(frame)) for frame in range(2))
        scans = [np.column_stack([scan.points, scan.intensity]) for scan in simulated]
    return bag_records.make_scan_records(scans, frame_count)


def make_stereo_records(frame_count):
    """The sequence forwards and backwards in turn."""
    if DATA_DIRECTORY.is_dir():
        sequence = camera_sequences.load_sequence("kitti06_stereo")
    else:
        sequence = camera_sequences.simulate_sequence(30, SimulatedCamera(1241, 376, 718.0))
    last = len(sequence.frames) - 1
    frames = [sequence.frames[last - abs(i % (2 * last) - last)] for i in range(frame_count)]
    stamps = np.arange(frame_count) / 10
    return bag_records.make_sequence_records(
        dataclasses.replace(sequence, frames=frames, stamps=stamps)
    )


def _measure_speed(name, short, long, output):
    short_s, short_mb = _measure_replay(short, output, "--no-bag")
    long_s, long_mb = _measure_replay(long, output, "--no-bag")
    with_bag_s, _ = _measure_replay(long, output)
    streaming = (LONG_FRAME_COUNT - SHORT_FRAME_COUNT) / 10 / (long_s - short_s)
    return name, LONG_FRAME_COUNT / 10 / long_s, streaming, long_mb, short_mb, with_bag_s - long_s


def measure_time_fractions(bag, output, bag_content):
    """Milliseconds a frame in the odometer, decoding, file reads and the rest, then percentages."""
    totals = Counter()

    def time_method(owner, name):
        method = getattr(owner, name)

        def run_timed(*arguments, **keywords):
            start = time.thread_time()
            try:
                return method(*arguments, **keywords)
            finally:
                totals[name] += time.thread_time() - start

        return mock.patch.object(owner, name, run_timed)

    methods = [(VisualOdometer, "track"), (BagEntry, "decode_message"), (FileBytes, "__getitem__")]
    with contextlib.ExitStack() as stack:
        for owner, name in [*methods, (_ReplayRun, "process_messages")]:
            stack.enter_context(time_method(owner, name))
        play_messages = Player.play_messages
        # Topic discovery and warm-up also call the timed methods.
        stack.enter_context(
            mock.patch.object(Player, "play_messages", lambda p: totals.clear() or play_messages(p))
        )
        summary = replay_bag(bag, output, ReplayOptions(bag_content=bag_content))
    odometer, decoding, reading = (totals[name] for _, name in methods)
    other = totals["process_messages"] - odometer - decoding - reading
    scale = 1e3 / summary["nodes"]["visual_odometry"]["frames"]
    times = scale * odometer, scale * decoding, scale * reading, scale * other
    percentages = (100 * part / totals["process_messages"] for part in (other, other + reading))
    return bag_content, *times, *percentages


def main():
    help_s = min(_run_python("-m", "ransac_perception", "--help")[0] for _ in range(3))
    _run_python("-m", "ransac_perception", "warmup")
    warm_s, _ = _run_python("-m", "ransac_perception", "warmup")
    print_table("Start-up", ["Command", "CPU, s"], [("--help", help_s), ("warmup, cached", warm_s)])
    sources = {"64-beam lidar": make_lidar_records, "KITTI-sized stereo": make_stereo_records}
    speeds, fractions = [], []
    for name, make_records in sources.items():
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary)
            counts = SHORT_FRAME_COUNT, LONG_FRAME_COUNT
            short, long = (write_bag(directory / f"bag{n}", make_records(n)) for n in counts)
            speeds.append(_measure_speed(name, short, long, directory / "out"))
            if make_records is make_stereo_records:
                fractions = [
                    measure_time_fractions(long, directory / "out", c) for c in ("full", "none")
                ]
    header = ["60 s bag", "x real time", "Without start-up", "MB", "MB, 6 s bag"]
    print_table("Replay speed", [*header, "The output bag adds, s"], speeds)
    header = ["Output bag", "Odometer, ms", "Decoding, ms", "File reads, ms", "Other, ms"]
    header += ["Other, %", "With file reads, %"]
    print_table("A stereo frame in replay", header, fractions)


if __name__ == "__main__":
    main()
