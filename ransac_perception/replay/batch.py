"""Replay several bags, or one bag with several parameter values, each into a subdirectory."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

from ransac_perception.diagnostics.findings import Level
from ransac_perception.errors import InputError
from ransac_perception.process_setup import prepare_process
from ransac_perception.replay.comparison import write_comparison
from ransac_perception.replay.console import announce_compilation
from ransac_perception.replay.interrupt import capture_stop_signals
from ransac_perception.replay.options import NodeAssignment, ReplayOptions
from ransac_perception.replay.output_directory import reserve_output_directory
from ransac_perception.replay.report import write_index
from ransac_perception.replay.result_files import (
    DEMO_BAG,
    INDEX_FILE,
    OUTPUT_BAG,
    REPORT_FILE,
    Summary,
    write_summary,
)
from ransac_perception.replay.runner import replay_bag
from ransac_perception.replay.verdict import get_primary_cause
from ransac_perception.replay.worker_pool import interrupt_local_workers, open_executor

MAX_SWEEP_RUNS = 200
_MAX_NAME_LENGTH = 100
_POLL_INTERVAL_S = 0.2


class BatchRun(NamedTuple):
    bag: Path
    name: str  # of its subdirectory
    options: ReplayOptions


def list_runs(
    bags: list[Path], options: ReplayOptions, sweeps: Sequence[NodeAssignment]
) -> list[BatchRun]:
    """One run for each bag and each combination of the value lists of `sweeps`."""
    run_count = len(bags) * math.prod(len(sweep.value) for sweep in sweeps)
    if sweeps and run_count > MAX_SWEEP_RUNS:
        raise InputError(f"--sweep gives {run_count} runs, and the limit is {MAX_SWEEP_RUNS}")
    axes = [[sweep._replace(value=value) for value in sweep.value] for sweep in sweeps]
    runs, used_names = [], {OUTPUT_BAG, DEMO_BAG}
    for bag, *overrides in itertools.product(bags, *axes):
        parts = [_get_bag_name(bag)] if len(bags) > 1 or not sweeps else []
        parts += [re.sub(r"[^\w.=+-]+", "_", f"{name}={value}") for _, name, value in overrides]
        stem = ",".join(parts)[:_MAX_NAME_LENGTH]
        candidates = itertools.chain([stem], (f"{stem}_{index}" for index in itertools.count(2)))
        name = next(candidate for candidate in candidates if candidate not in used_names)
        used_names.add(name)
        run_options = dataclasses.replace(options, overrides=(*options.overrides, *overrides))
        runs.append(BatchRun(bag, name, run_options))
    return runs


def _get_bag_name(bag: Path) -> str:
    path = bag.resolve().parent if bag.name == "metadata.yaml" else bag.resolve()
    return path.name if path.is_dir() else path.name.partition(".")[0] or OUTPUT_BAG


def replay_batch(
    runs: list[BatchRun],
    directory: Path,
    *,
    job_count: int,
    scheduler: str,
    is_sweep: bool,
    on_result: Callable[[Summary], None],
) -> Summary:
    """Write each run's results, an index with the worst run first, and a sweep's comparison."""
    names = [INDEX_FILE, REPORT_FILE] if is_sweep else [INDEX_FILE]
    with (
        open_executor(min(job_count, len(runs)), scheduler) as executor,
        capture_stop_signals() as stop_event,
        reserve_output_directory(directory, names, runs[0].options.input_paths),
    ):
        tasks = {
            executor.submit(
                _replay_in_worker, run.bag.absolute(), directory.absolute() / run.name, run.options
            ): run
            for run in runs
        }
        pending, entries = set(tasks), {}
        while pending:
            if stop_event.is_set():
                for task in pending:
                    task.cancel()
                interrupt_local_workers()
            futures.wait(pending, _POLL_INTERVAL_S, futures.FIRST_COMPLETED)
            for task in [task for task in pending if task.done()]:
                pending.remove(task)
                entries[task] = _make_entry(task, tasks[task])
                on_result(entries[task])
        ranked = sorted(entries.values(), key=_rank_entry)
        statuses = {entry["status"] for entry in ranked}
        summary = {
            "level": ranked[0]["level"],
            "status": next(s for s in ("interrupted", "failed", "complete") if s in statuses),
            "bags": ranked,
        }
        write_summary(directory, summary)
        write_index(directory, ranked)
        finished = [directory / run.name for task, run in tasks.items() if entries[task]["folder"]]
        if is_sweep and finished:
            failures = [
                f"{e['name']}: {e['cause'] or e['status']}" for e in ranked if not e["folder"]
            ]
            write_comparison(directory, finished, failures)
    return summary


def _replay_in_worker(bag: Path, directory: Path, options: ReplayOptions) -> Summary:
    prepare_process()
    with announce_compilation():
        return replay_bag(bag, directory, options)


def _make_entry(task: futures.Future[Summary], run: BatchRun) -> Summary:
    """One run's row of the index. An exception fails only that run."""
    summary: Summary
    try:
        summary = task.result()
    except futures.CancelledError:
        summary = {"status": "interrupted", "level": "WARN"}
    except Exception as error:
        cause = str(error) if isinstance(error, InputError | OSError) else repr(error)
        summary = {"status": "failed", "level": "ERROR", "error": cause}
    nodes = summary.get("nodes", {}).values()
    frame_count = sum(node["frames"] for node in nodes)
    ok_count = sum(node["levels"]["OK"] for node in nodes)
    return {
        "bag": str(run.bag),
        "name": run.name,
        "folder": run.name if nodes else None,
        "status": summary["status"],
        "level": summary["level"],
        "frames": frame_count,
        "ok_share": ok_count / frame_count if frame_count else 0.0,
        "ate_m": next((node["reference"]["ate_m"] for node in nodes if "reference" in node), None),
        "cause": get_primary_cause(summary),
    }


def _rank_entry(entry: Summary) -> tuple[object, ...]:
    return -Level[entry["level"]], entry["ok_share"], entry["bag"], entry["name"]
