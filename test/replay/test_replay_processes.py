"""What needs real processes: signals, a full disk, many bags at once, and start-up."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time

import numba
import psutil
import pytest

from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.cli import main
from ransac_perception.replay.console import announce_compilation
from support import bags

COMMAND = [sys.executable, "-m", "ransac_perception"]


def write_lidar_bag(path, repeats=1):
    scans = bags.get_records("lidar") * repeats
    timed = (scan._replace(stamp=scans[0].stamp + i * 10**8) for i, scan in enumerate(scans))
    return write_bag(path, timed)


def assert_outputs_are_readable(directory):
    run, written = bags.read_results(directory), bags.read_bag(directory / "bag")
    assert 0 < len(written["/ground_removal/ground"]) <= len(run.rows)
    assert all(row["elapsed_ms"] for row in run.rows)
    return run


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "replay", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--fail-on" in process.stdout
    assert not {"numpy", "cv2", "numba", "rosbags"} & set(process.stderr.split())


def test_compilation_is_announced_once(capsys):
    with announce_compilation():
        assert [numba.njit(lambda x: x + 1)(number) for number in (1, 2.0)] == [2, 3.0]
    assert capsys.readouterr().out.count("compiling the kernels") == 1


def test_nothing_compiles_after_warmup(tmp_path):
    subprocess.run([*COMMAND, "warmup"], check=True)
    bag = write_bag(tmp_path / "in", bags.get_records())
    replay = [*COMMAND, "replay", bag, "-o", tmp_path / "out"]
    fit = [sys.executable, "-c", "import ransac_perception as rp; rp.estimate_line([[0, 1]])"]
    for command in (replay, fit):
        log = subprocess.check_output(command, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"})
        assert b"data loaded" in log and b"data saved" not in log


def test_interrupt_completes_the_output_files(tmp_path):
    bag, out = write_lidar_bag(tmp_path / "in", 40), tmp_path / "out"
    with subprocess.Popen([*COMMAND, "replay", bag, "-o", out], stdout=subprocess.PIPE) as process:
        while process.poll() is None and not any(
            f.stat().st_size > 2**20 for f in out.glob("bag/*")
        ):
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert b"interrupted" in process.communicate()[0]
    assert process.returncode == 130
    assert assert_outputs_are_readable(out).summary["status"] == "interrupted"
    assert (out / "report.html").exists()


def test_failed_write_leaves_readable_files(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_500_000, 3_500_000))

    bag, out = write_lidar_bag(tmp_path / "in", 4), tmp_path / "out"
    bags.run_replay(bag, out, "--duration", 0.1)  # so that the kernels are cached
    process = subprocess.run(
        [*COMMAND, "replay", bag, "-o", out], capture_output=True, preexec_fn=limit_file_size
    )
    assert process.returncode == 1 and b"compiling" not in process.stdout
    assert process.stderr.splitlines()[-1].startswith(b"error: cannot write")
    assert assert_outputs_are_readable(out).summary["status"] == "failed"


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("where", ["--jobs", "--scheduler"])
def test_batch_is_ranked_and_continues_after_an_invalid_bag(where, tmp_path, request):
    for name in "ab":
        (tmp_path / name).mkdir()
    good, truncated = write_lidar_bag(tmp_path / "a/run"), write_lidar_bag(tmp_path / "b/run")
    os.truncate(truncated / "run_0.mcap", 1_000_000)
    broken = tmp_path / "<b>.mcap"
    broken.write_text("not a bag")
    value = "2" if where == "--jobs" else request.getfixturevalue("scheduler")
    out = tmp_path / "out"
    assert main(["replay", *map(str, [good, broken, truncated, "-o", out, where, value])]) == 1
    ranked = json.loads((out / "summary.json").read_text())["bags"]
    assert [(entry["level"], entry["folder"]) for entry in ranked] == [
        ("ERROR", None),
        ("WARN", "run_2"),
        ("OK", "run"),
    ]
    page = (out / "index.html").read_text()
    assert page.index("&lt;b&gt;.mcap") < page.index("run_2/report.html") < page.index("run/report")
    alone, in_batch = bags.run_replay(good, tmp_path / "alone"), bags.read_results(out / "run")
    assert [row["inliers"] for row in alone.rows] == [row["inliers"] for row in in_batch.rows]


def start_batch(tmp_path):
    """Start three runs on one worker. Returns the command and its worker, which is mid-run."""
    bag, output = write_lidar_bag(tmp_path / "in", 20), tmp_path / "out"
    command = [*COMMAND, "replay", bag, bag, bag, "-o", output, "--no-bag"]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not (output / "in/summary.json").exists():
        time.sleep(0.002)
    (worker,) = (child for child in process.children() if "spawn_main" in str(child.cmdline()))
    return process, worker


def test_killed_worker_fails_only_its_own_run(tmp_path):
    process, worker = start_batch(tmp_path)
    worker.kill()
    assert process.wait() == 1
    entries = json.loads((tmp_path / "out/summary.json").read_text())["bags"]
    assert [entry["status"] for entry in entries] == ["failed", "complete", "complete"]
    assert "was killed" in entries[0]["cause"]


def test_workers_exit_when_the_parent_is_killed(tmp_path):
    process, _ = start_batch(tmp_path)
    children = process.children(recursive=True)
    process.kill()
    process.wait()

    def is_running(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 60
    while any(map(is_running, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not (tmp_path / "out/in_2").exists()


@pytest.mark.parametrize("option", ["--jobs", "--scheduler"])
def test_sweep_runs_each_value_and_writes_a_comparison(option, tmp_path, request):
    value = "2" if option == "--jobs" else request.getfixturevalue("scheduler")
    bag, output = write_lidar_bag(tmp_path / "in"), tmp_path / "out"
    sweeps = ["ground_removal.warning_share=0.25,0.5", "ground_removal.up=[0,0,1],[0,0,2]"]
    arguments = [bag, "-o", output, "--no-bag", option, value, *(f"--sweep={s}" for s in sweeps)]
    assert main(["replay", *map(str, arguments)]) == 0
    runs = [bags.read_results(path.parent) for path in output.glob("*/summary.json")]
    values = [run.nodes["ground_removal"]["parameters"] for run in runs]
    assert sorted((each["warning_share"], each["up"][2]) for each in values) == [
        (0.25, 1),
        (0.25, 2),
        (0.5, 1),
        (0.5, 2),
    ]
    page = (output / "report.html").read_text().partition("<script")[0]
    assert "ground_removal.warning_share" in page and "ground_removal.max_trials" not in page
