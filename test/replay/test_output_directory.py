"""A command deletes only the files that an earlier run wrote."""

import json
import shutil

import pytest

from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.cli import main
from ransac_perception.errors import InputError
from ransac_perception.replay.output_directory import reserve_output_directory
from support import bags

USER_POSES = "".join(f"1700000000.{i} {i} 0 0 0 0 0 1\n" for i in range(5))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("input") / "drive", bags.get_records())


@pytest.fixture(scope="module")
def first_run(bag, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    bags.run_replay(bag, directory, "--duration", 0.3)
    return directory


@pytest.fixture(params=["current", "first release", "first release, killed"])
def results(request, first_run, tmp_path):
    directory = shutil.copytree(first_run, tmp_path / "results")
    if request.param != "current":
        bags.convert_to_first_release(directory)
    if request.param.endswith("killed"):
        summary = {"format_version": 1, "generator": "ransac_perception", "status": "running"}
        (directory / "summary.json").write_text(json.dumps(summary))
        (directory / "report.html").unlink()
    return directory


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_command(bag, directory, *arguments):
    return main(["replay", *map(str, [bag, "-o", directory, "--duration", 0.4, *arguments])])


def test_earlier_results_are_deleted_and_user_files_are_kept(bag, results):
    names = ["trajectory_gt.tum", "notes.txt", "index.html", "report.html.partial", "bag/a.txt"]
    for name in names:
        (results / name).write_text(USER_POSES)
    shutil.copy(results / "trajectory.tum", results / "trajectory_old.tum")
    assert run_command(bag, results, "--only", "ground_removal", "--no-bag") == 0
    assert [(results / name).read_text() for name in names] == [USER_POSES] * len(names)
    assert (results / "trajectory_old.tum").exists()
    assert not (results / "trajectory.tum").exists()
    assert [path.name for path in (results / "bag").iterdir()] == ["a.txt"]


def test_reference_beside_earlier_results_is_used_and_kept(bag, results):
    (results / "trajectory_gt.tum").write_text(USER_POSES)
    assert run_command(bag, results, "--reference", results / "trajectory_gt.tum") == 0
    assert (results / "trajectory_gt.tum").read_text() == USER_POSES
    assert "reference" in bags.read_results(results).nodes["visual_odometry"]


@pytest.mark.parametrize(
    "name", ["trajectory.tum", "health.csv", "report.html", "bag/bag_0.mcap", "bag/notes.txt"]
)
def test_user_file_at_an_output_path_stops_the_run_before_any_change(bag, results, name, capsys):
    (results / name).write_text(USER_POSES)
    before = read_files(results)
    assert run_command(bag, results) == 1
    assert "not written by an earlier run" in capsys.readouterr().err
    assert read_files(results) == before


def test_recording_named_like_the_output_bag_is_kept(bag, results):
    shutil.rmtree(results / "bag")
    before = read_files(bags.write_ros2_bag(results / "bag", bags.get_records("tf_static")))
    assert run_command(bag, results) == 1
    assert run_command(bag, results, "--no-bag") == 0
    assert read_files(results / "bag") == before


def test_inputs_are_never_replaced(bag, results, capsys):
    before = read_files(results)
    remap = "--remap=ground_removal.points=/ground_removal/ground"
    assert main(["replay", str(results / "bag"), "-o", str(results), remap]) == 1
    assert run_command(bag, results, "--reference", results / "trajectory.tum") == 1
    assert capsys.readouterr().err.count("would be overwritten") == 2
    assert read_files(results) == before


def test_symbolic_link_is_not_followed(bag, results, tmp_path):
    target = shutil.move(results / "bag", tmp_path / "bag")
    (results / "bag").symlink_to(target)
    before = read_files(target)
    assert run_command(bag, results) == 1
    assert run_command(bag, results, "--no-bag") == 0
    assert read_files(target) == before


@pytest.mark.parametrize("name", ["notes.txt", "summary.json", "bag/metadata.yaml", "report.html"])
def test_directory_without_earlier_results_is_rejected(bag, name, tmp_path, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    assert run_command(bag, tmp_path) == 1
    assert "not a replay output" in capsys.readouterr().err
    assert list(read_files(tmp_path).values()) == [b"{}"]


def test_demo_replaces_only_its_own_drive(bag, results):
    shutil.copytree(bag, results / "drive")
    with reserve_output_directory(results, ["drive"], []):
        assert not (results / "drive").exists()
    before = read_files(bags.write_ros2_bag(results / "drive", bags.get_records("tf_static")))
    with pytest.raises(InputError), reserve_output_directory(results, ["drive"], []):
        pass
    assert read_files(results / "drive") == before
