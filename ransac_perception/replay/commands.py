"""Run the subcommands, and print their results."""

import argparse
import itertools
import sys
import time
from pathlib import Path

from tqdm import tqdm

from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.diagnostics.findings import Level
from ransac_perception.errors import InputError
from ransac_perception.jit.cache import get_cache_directory
from ransac_perception.parameters.declarations import format_unknown_name
from ransac_perception.parameters.parameter_file import parse_value, read_sections
from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type, list_warm_up_tasks
from ransac_perception.pipelines.warmup import run_warm_up_tasks
from ransac_perception.replay.batch import list_runs, replay_batch
from ransac_perception.replay.comparison import METRICS, compare_runs
from ransac_perception.replay.console import announce_compilation, print_line
from ransac_perception.replay.options import NodeAssignment, ReplayOptions
from ransac_perception.replay.output_directory import reserve_output_directory
from ransac_perception.replay.parameter_overrides import validate_parameters
from ransac_perception.replay.recorded_health import report_recorded_health
from ransac_perception.replay.result_files import DEMO_BAG, INDEX_FILE, REPORT_FILE, Summary
from ransac_perception.replay.runner import replay_bag
from ransac_perception.replay.verdict import format_verdict

_PRINTED_METRICS = ("ate_m", "ok_percent", "mean_ms")


def run_command(arguments: argparse.Namespace) -> str:
    """Run the subcommand. Returns `complete`, `unhealthy`, `interrupted` or `failed`."""
    commands = {
        "compare": _run_compare,
        "demo": _run_demo,
        "replay": _run_replay,
        "report": _run_report,
        "warmup": _run_warmup,
    }
    try:
        with announce_compilation():
            summary = commands[arguments.command](arguments)
    except (InputError, OSError) as error:
        print_line(f"error: {error}", sys.stderr)
        return "failed"
    limit = getattr(arguments, "fail_on", None)
    if (
        limit
        and summary["status"] == "complete"
        and Level[summary["level"]] >= Level[limit.upper()]
    ):
        print_line(f"failed: the run's level is {summary['level']}", sys.stderr)
        return "unhealthy"
    return str(summary["status"])


def _run_warmup(_arguments: argparse.Namespace) -> Summary:
    from ransac_perception.models import warmup

    start = time.monotonic()
    run_warm_up_tasks([*list_warm_up_tasks(), warmup.warm_up])
    print_line(
        f"ready in {time.monotonic() - start:.1f} s: the kernels are in {get_cache_directory()}"
    )
    return {"status": "complete"}


def _run_demo(arguments: argparse.Namespace) -> Summary:
    from ransac_perception.simulation.message_generator import (
        GROUND_TRUTH_TOPIC,
        make_circuit_drive,
    )

    directory, drive = arguments.output, make_circuit_drive()
    bag = directory / DEMO_BAG
    with reserve_output_directory(directory, [DEMO_BAG], []):
        print_line(
            f"simulating a circuit with a slope, kerbs, obstacles and a dirty lens into {bag}"
        )
        frames = tqdm(range(drive.frames), unit="frame")
        records = (record for frame in frames for record in drive.make_frame_messages(frame))
        write_bag(bag, itertools.chain([drive.make_static_transforms()], records))
    options = ReplayOptions(
        overrides=(NodeAssignment("visual_odometry", "loop_closure", True),),
        reference=GROUND_TRUTH_TOPIC,
    )
    return _print_verdict(replay_bag(bag, directory, options, verbose=True), directory)


def _run_report(arguments: argparse.Namespace) -> Summary:
    reference, directory = arguments.reference, arguments.output
    summary = report_recorded_health(arguments.bag, directory, reference, _list_files(reference))
    for note in summary["notes"]:
        print_line(note)
    return _print_verdict(summary, directory)


def _run_compare(arguments: argparse.Namespace) -> Summary:
    summary = compare_runs(arguments.runs, arguments.output)
    for run in summary["runs"]:
        for node, values in run["nodes"].items():
            metrics = (m for m in METRICS if m.key in _PRINTED_METRICS and m.key in values)
            text = ", ".join(f"{m.title} {values[m.key]:{m.format}}" for m in metrics)
            print_line(f"{run['name']}: {node}: {text}")
    print_line(f"report: {arguments.output.absolute() / REPORT_FILE}")
    return summary


def _run_replay(arguments: argparse.Namespace) -> Summary:
    directory = arguments.output
    sweeps = [NodeAssignment(node, name, _parse_list(text)) for node, name, text in arguments.sweep]
    runs = list_runs(arguments.bags, _make_options(arguments), sweeps)
    for warning in dict.fromkeys(w for run in runs for w in validate_parameters(run.options)):
        print_line(f"warning: {warning}")
    if len(runs) == 1 and not arguments.scheduler and not sweeps:
        summary = replay_bag(runs[0].bag, directory, runs[0].options, verbose=True)
        return _print_verdict(summary, directory)
    with tqdm(total=len(runs), unit="run", delay=0.1) as bar:

        def print_entry(entry: Summary) -> None:
            accuracy = "" if entry["ate_m"] is None else f"ATE {entry['ate_m']:.3f} m; "
            name, result = entry["name" if sweeps else "bag"], entry["cause"] or entry["status"]
            print_line(f"{entry['level']}: {name}: {accuracy}{result}")
            bar.update()

        summary = replay_batch(
            runs,
            directory,
            job_count=arguments.jobs,
            scheduler=arguments.scheduler,
            is_sweep=bool(sweeps),
            on_result=print_entry,
        )
    if sweeps and (directory / REPORT_FILE).exists():
        print_line(f"report: {directory.absolute() / REPORT_FILE}")
    else:
        print_line(f"index: {directory.absolute() / INDEX_FILE}")
    return summary


def _parse_list(text: str) -> list[object]:
    values = parse_value(f"[{text}]")
    if not isinstance(values, list) or not values:
        raise InputError(f"--sweep takes values that are separated by commas, not {text!r}")
    return values


def _list_files(source: str) -> list[Path]:
    """The absolute path of `source` if it is a file, rather than a topic."""
    return [Path(source).absolute()] if Path(source).is_file() else []


def _make_options(arguments: argparse.Namespace) -> ReplayOptions:
    if arguments.include:
        ports = (get_pipeline_type(name).own_outputs for name in NODE_NAMES)
        names = {port.removeprefix("~/") for outputs in ports for port in outputs}
        for name in set(arguments.include) - names:
            raise InputError(f"--include: {format_unknown_name('output', name, names)}")
    reference_files = _list_files(arguments.reference)
    inputs = [*arguments.bags, *arguments.params, *reference_files]
    return ReplayOptions(
        sections=tuple(section for path in arguments.params for section in read_sections(path)),
        overrides=tuple(NodeAssignment(n, name, parse_value(v)) for n, name, v in arguments.set),
        remaps=tuple(NodeAssignment(*remap) for remap in arguments.remap),
        only=tuple(arguments.only),
        all_sensors=arguments.all_sensors,
        start_s=arguments.start,
        duration_s=arguments.duration,
        bag_content=arguments.bag_content,
        extra_outputs=tuple(arguments.include),
        export_video=arguments.export_video,
        reference=str(reference_files[0]) if reference_files else arguments.reference,
        input_paths=tuple(path.absolute() for path in inputs),
    )


def _print_verdict(summary: Summary, directory: Path) -> Summary:
    if "error" in summary:
        raise InputError(summary["error"])
    processing = f" in {summary['processing_s']:.1f} s" if "processing_s" in summary else ""
    print_line(f"{summary['level']}: {summary['duration_s']:.1f} s{processing}")
    for line in format_verdict(summary):
        print_line(f"  {line}")
    print_line(f"report: {directory.absolute() / REPORT_FILE}")
    return summary
