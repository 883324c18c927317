"""The package installs outside the checkout, and works there with no ROS."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ransac_perception

ROOT = Path(__file__).resolve().parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working files as a git repository of their own."""
    copy = tmp_path_factory.mktemp("source") / "ransac_perception"
    generated = shutil.ignore_patterns(
        ".*", "build", "install", "log", "*.egg-info", "*_demo", "__py*"
    )
    shutil.copytree(ROOT, copy, ignore=generated)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return copy


def install_package(source, directory):
    """Install into `directory`, and return a function that runs an executable from there."""
    site = directory / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source], check=True)
    (site / "rclpy.py").write_text("raise ModuleNotFoundError(name='rclpy')")

    def run_executable(name, *arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [site / "bin" / name, *arguments]
        return subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )

    return run_executable


def test_demo_from_a_wheel_and_replay_from_a_git_url(repository, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, repository], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    from_wheel = install_package(wheel, tmp_path / "wheel")
    demo = from_wheel("ransac-perception", "demo")
    assert demo.returncode == 0, demo.stderr
    (report,) = (tmp_path / "wheel").glob("*_demo/**/report.html")
    assert report.name in demo.stdout

    bags = (path.parent for path in (tmp_path / "wheel").glob("*_demo/**/metadata.yaml"))
    (drive,) = (bag for bag in bags if bag != report.parent / "bag")
    from_git = install_package(f"git+{repository.as_uri()}", tmp_path / "git")
    replay = from_git("ransac-perception", "replay", drive, "-o", "out", "--duration", "1")
    assert replay.returncode == 0, replay.stderr
    assert (tmp_path / "git/out/report.html").is_file()

    node = from_git("ground_removal")
    assert node.returncode == 1
    assert "rclpy is missing" in node.stderr


def test_symlink_install_builds_and_runs(repository, tmp_path):
    pytest.importorskip("colcon_ros")
    build = [sys.executable, "-m", "colcon", "build", "--symlink-install", "--paths", repository]
    subprocess.run(build, cwd=tmp_path, check=True)
    command = ["bash", "-c", "unset PYTHONPATH; . install/local_setup.bash && ransac-perception -h"]
    assert "replay" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert (tmp_path / "install/ransac_perception/share/ransac_perception/launch/sensors").is_dir()


def test_container_entrypoint_selects_a_generic_cpu_model(tmp_path):
    (tmp_path / "install").mkdir()
    (tmp_path / "install/setup.bash").touch()
    script = "import numba; print(numba.njit(lambda: 0).targetctx.codegen().magic_tuple()[1:])"
    command = [ROOT / "docker/entrypoint.sh", sys.executable, "-c", script]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_CPU")}
    output = subprocess.check_output(command, env=environment | {"WORKSPACE": tmp_path}, text=True)
    assert ast.literal_eval(output) in [(cpu, "") for cpu in ("x86-64-v3", "x86-64-v2", "generic")]


def test_sourced_workspace_has_the_command_and_the_plugin(workspace):
    assert shutil.which("ransac-perception", path=workspace.environment["PATH"]) == str(
        workspace.executables / "ransac-perception"
    )
    manifest = ElementTree.parse(workspace.share / "package.xml")
    assert manifest.findtext("version") == ransac_perception.__version__
    plugin = (
        manifest.find("export/rqt_gui").get("plugin").replace("${prefix}", str(workspace.share))
    )
    module, _, name = ElementTree.parse(plugin).find("class").get("type").rpartition(".")
    assert f"class {name}(" in (ROOT / module.replace(".", "/")).with_suffix(".py").read_text()
