"""Replace the results in an output directory, deleting only files that an earlier run wrote.

Each run lists its files, with their checksums, in a manifest. The first release wrote no manifest,
so its files are identified by its summary and by their content.
"""

import contextlib
import json
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

from ransac_perception.bags.mcap_writer import has_own_header, list_bag_files
from ransac_perception.errors import InputError
from ransac_perception.replay.result_files import (
    DEMO_BAG,
    HEALTH_FILE,
    INDEX_FILE,
    OUTPUT_BAG,
    REPORT_FILE,
    SUMMARY_FILE,
    Summary,
    read_summary,
    write_atomically,
    write_summary,
)

_MANIFEST_FILE = ".ransac_perception.json"
_CHECKSUM_BYTES = 2**23  # with the file size, enough to identify a bag without reading all of it
_TUM_LINE = re.compile(rb"#.*\n|-?\d+\.\d{9}( -?\d+\.\d{9}){7}\n")
_PAGE_FOOTER = re.compile(rb"<footer>ransac_perception [^<]*</footer>\s*</body>\s*</html>\s*\Z")


@contextlib.contextmanager
def reserve_output_directory(
    directory: Path, names: Collection[str], inputs: Collection[Path]
) -> Iterator[None]:
    """Delete the earlier results in `directory`, for a run that writes the entries `names`.

    Raises `InputError`, before any change, if that would delete or overwrite one of `inputs` or a
    file that no run wrote. Results in subdirectories are left to the runs that write there.
    """
    stale = _list_stale_files(directory, names)
    _check_inputs(stale, inputs)
    _check_collisions(directory, [*names, SUMMARY_FILE], stale)
    directory.mkdir(parents=True, exist_ok=True)
    write_summary(directory, {"status": "running"})
    for path in stale:
        if path.name != SUMMARY_FILE:
            path.unlink()
    for name in OUTPUT_BAG, DEMO_BAG:
        if name in names or any(path.parent == directory / name for path in stale):
            with contextlib.suppress(OSError):  # absent, or it contains the user's files
                (directory / name).rmdir()
    paths = [directory / name for name in names if name not in (OUTPUT_BAG, DEMO_BAG)]
    paths += list_bag_files(directory / OUTPUT_BAG) if OUTPUT_BAG in names else []
    # No checksum yet: if the process is killed, these files are still known to be this run's.
    _write_manifest(directory, dict.fromkeys(paths))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # on a full disk, the first manifest remains
            _write_manifest(directory, {p: _compute_checksum(p) for p in paths if p.is_file()})


def _list_stale_files(directory: Path, names: Collection[str]) -> list[Path]:
    if not directory.exists():
        return []
    if not directory.is_dir():
        raise InputError(f"{directory} is a file: pass a directory to --output")
    summary = _read_own_summary(directory)
    if summary is None:
        if foreign := sorted(p.name for p in directory.iterdir() if not _read_own_summary(p)):
            raise InputError(
                f"output directory '{directory}' contains '{foreign[0]}', which is not a replay "
                "output: pass a new or empty directory to --output"
            )
        return []
    if (directory / _MANIFEST_FILE).exists():
        paths = _list_manifest_files(directory)
    else:
        paths = list(_list_first_release_files(directory, summary))
    paths += _list_own_bag_files(directory / DEMO_BAG) if DEMO_BAG in names else []
    paths.append(directory / SUMMARY_FILE)
    return [path for path in paths if _is_regular_file_in(path, directory)]


def _read_own_summary(directory: Path) -> Summary | None:
    try:
        return read_summary(directory)
    except InputError:
        return None


def _is_regular_file_in(path: Path, directory: Path) -> bool:
    """False for a path that leaves `directory`, or that passes through a symbolic link."""
    is_inside = path.is_file() and path.is_relative_to(directory)
    return is_inside and path.resolve() == directory.resolve() / path.relative_to(directory)


def _check_inputs(stale: list[Path], inputs: Collection[Path]) -> None:
    endangered = {each.resolve() for path in stale for each in (path, path.parent)}
    for path in inputs:
        if path.resolve() in endangered:
            raise InputError(
                f"the input {path} would be overwritten: pass another directory to --output"
            )


def _check_collisions(directory: Path, names: list[str], stale: list[Path]) -> None:
    for entry in (directory / name for name in names):
        is_directory = entry.is_dir() and not entry.is_symlink()
        for path in sorted(entry.iterdir()) if is_directory else [entry]:
            if (path.exists() or path.is_symlink()) and path not in stale:
                raise InputError(
                    f"{path} was not written by an earlier run, or was changed since: move it, or "
                    "pass another directory to --output"
                )


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return f"{path.stat().st_size}:{zlib.crc32(file.read(_CHECKSUM_BYTES)):08x}"


def _write_manifest(directory: Path, checksums: dict[Path, str | None]) -> None:
    entries = {path.relative_to(directory).as_posix(): value for path, value in checksums.items()}
    write_atomically(directory / _MANIFEST_FILE, json.dumps(entries, indent=2) + "\n")


def _list_manifest_files(directory: Path) -> list[Path]:
    """The files of the manifest that are unchanged."""
    try:
        entries = json.loads((directory / _MANIFEST_FILE).read_bytes()).items()
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{directory / _MANIFEST_FILE} is damaged: pass another directory to --output"
        ) from error
    checksums = {directory / name: checksum for name, checksum in entries}
    return [p for p, c in checksums.items() if p.is_file() and c in (None, _compute_checksum(p))]


def _list_own_bag_files(bag_directory: Path) -> list[Path]:
    paths = list_bag_files(bag_directory)
    return paths if has_own_header(paths[0]) else []


def _list_first_release_files(directory: Path, summary: Summary) -> Iterator[Path]:
    page = directory / (INDEX_FILE if "bags" in summary else REPORT_FILE)
    if page.is_file() and _PAGE_FOOTER.search(page.read_bytes()):
        yield page
    if "bags" in summary:
        return
    yield from _list_own_bag_files(directory / OUTPUT_BAG)
    health = directory / HEALTH_FILE
    if not health.is_file():
        return
    with health.open("rb") as file:
        header = file.readline()
    if header.endswith(b",trials_needed,stop,elapsed_ms\n") or not header:
        yield health
    is_complete = summary["status"] == "complete"
    if "nodes" in summary:
        entries = [node["trajectory"] for node in summary["nodes"].values() if "trajectory" in node]
        pose_counts = {entry["file"]: entry["poses"] for entry in entries}
    else:  # the run was killed before it listed its nodes
        paths = [directory / "trajectory.tum", *directory.glob("trajectory_*visual_odometry.tum")]
        pose_counts = {path.name: None for path in paths}
    for name, pose_count in pose_counts.items():
        if _is_own_trajectory(directory / name, pose_count if is_complete else None):
            yield directory / name


def _is_own_trajectory(path: Path, pose_count: int | None) -> bool:
    if not path.is_file():
        return False
    lines = path.read_bytes().splitlines(keepends=True)
    has_count = pose_count in (None, sum(not line.startswith(b"#") for line in lines))
    return has_count and all(map(_TUM_LINE.fullmatch, lines))
