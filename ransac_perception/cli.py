"""The command line. It imports no large library until the arguments have been parsed."""

import argparse
import atexit
import contextlib
import functools
import gc
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ransac_perception import __version__
from ransac_perception.process_setup import (
    format_install_hint,
    prepare_process,
)

_EXIT_CODES = {"complete": 0, "failed": 1, "unhealthy": 3, "interrupted": 130}
_ASSIGNMENT = re.compile(r"/?((?:\w+/)*\w+)\.([^=:]+):?=(.*)", re.DOTALL)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def _make_number_parser(number_type: type, minimum: float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        with contextlib.suppress(ValueError):
            if minimum <= (value := number_type(text)) < math.inf:
                return value  # type: ignore[no-any-return]
        expected = "an integer" if number_type is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {expected} of at least {minimum}, not {text}")

    return parse_number


def _parse_assignment(text: str) -> tuple[str, ...]:
    if match := _ASSIGNMENT.fullmatch(text):
        return match.groups()
    raise argparse.ArgumentTypeError(f"expected NODE.NAME=VALUE, not {text!r}")


def _make_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="ransac-perception",
        description="Ground removal and visual odometry on bags and datasets. No ROS is needed.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text)

    add_command("demo", "simulate a drive, replay it and write a report").add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("ransac_perception_demo"),
        metavar="DIR",
        help="the directory for the drive's bag and the results (default: %(default)s)",
    )
    replay = add_command("replay", "run the nodes on bags or datasets and write a report")
    _add_replay_arguments(replay)
    compare = add_command("compare", "compare the results of several runs on one page")
    compare.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="an output directory")
    report = add_command("report", "write a report from the health topics that a robot recorded")
    report.add_argument("bag", type=Path, metavar="BAG", help="with /diagnostics or ~/health")
    for command in replay, compare, report:
        command.add_argument(
            "-o", "--output", type=Path, required=True, metavar="DIR", help="the output directory"
        )
    for add in replay.add_argument, report.add_argument:
        add(
            "--reference", default="", metavar="TOPIC_OR_FILE", help="true poses, for ATE and drift"
        )
        add(
            "--fail-on", choices=("warn", "error"), help="exit with 3 if the run reaches this level"
        )
    add_command("warmup", "compile the kernels now and not at first launch")
    return parser


def _add_replay_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument

    def add_repeatable(flag: str, metavar: str, text: str, value_type: Any = str) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=text, type=value_type)

    add(
        "bags",
        nargs="+",
        type=Path,
        metavar="BAG",
        help="a ROS 2 or ROS 1 bag or one of its files; a KITTI, TUM RGB-D or EuRoC sequence; "
        "or a directory of .bin, .pcd or .ply scans",
    )
    add_repeatable("--params", "FILE", "a ROS 2 parameter file", Path)
    add_repeatable("--set", "NODE.PARAM=VALUE", "set one parameter", _parse_assignment)
    add_repeatable("--sweep", "NODE.PARAM=A,B,C", "run each value and compare", _parse_assignment)
    add_repeatable("--remap", "NODE.PORT=TOPIC", "set the topic of one input", _parse_assignment)
    add_repeatable("--only", "NODE", "run only this node; may be repeated")
    add("--all-sensors", action="store_true", help="run a node for every lidar and camera")
    seconds = _make_number_parser(float, 0)
    add("--start", type=seconds, default=0.0, metavar="S", help="begin this far into the bag")
    add("--duration", type=seconds, default=math.inf, metavar="S", help="replay this many seconds")
    add_bag_option = functools.partial(
        parser.add_mutually_exclusive_group().add_argument,
        dest="bag_content",
        action="store_const",
        default="full",
    )
    add_bag_option("--no-bag", const="none", help="write no output bag")
    add_bag_option("--light", const="light", help="omit the large clouds from the output bag")
    add_repeatable(
        "--include",
        "OUTPUT",
        "also write this output to the bag: labelled, debug_image, scan, occupancy or elevation",
    )
    add("--export-video", action="store_true", help="write the inlier overlay as an MP4 video")
    job_count = _make_number_parser(int, 1)
    add("-j", "--jobs", type=job_count, default=1, metavar="N", help="parallel runs")
    add("--scheduler", default="", metavar="ADDRESS", help="replay on this Dask cluster")


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Imports create many objects and no garbage, so collections during them free nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _make_parser().parse_args(argv)
    atexit.register(gc.freeze)  # otherwise collecting Numba's objects at exit takes 0.3 s
    try:
        with _pause_garbage_collection():
            prepare_process()
            from ransac_perception.replay.commands import run_command
        return _EXIT_CODES[run_command(arguments)]
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        print(f"error: {module} is missing: {format_install_hint(module)}", file=sys.stderr)
        return _EXIT_CODES["failed"]
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _EXIT_CODES["interrupted"]
