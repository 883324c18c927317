import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """The package as colcon installs it, and the environment of a shell that has sourced it."""
    pytest.importorskip("rclpy")
    pytest.importorskip("colcon_ros")
    from support.live_rig import prepare_environment

    prepare_environment()
    directory = tmp_path_factory.mktemp("workspace")
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(":") if Path(path) != ROOT]
    environment = os.environ | {"PYTHONPATH": ":".join(paths), "ROS_PYTHON_CHECK_FIELDS": "1"}
    build = [sys.executable, "-m", "colcon", "build", "--paths", ROOT]
    subprocess.run(build, cwd=directory, env=environment, check=True, stdout=subprocess.DEVNULL)
    source = ["bash", "-c", ". install/local_setup.bash && env -0"]
    listing = subprocess.check_output(source, cwd=directory, env=environment, text=True)
    prefix = directory / "install/ransac_perception"
    return SimpleNamespace(
        environment=dict(line.split("=", 1) for line in listing.split("\0") if line),
        executables=prefix / "lib/ransac_perception",
        share=prefix / "share/ransac_perception",
    )


@pytest.fixture
def rig(workspace):
    from support.live_rig import LiveRig

    with LiveRig(workspace.executables, workspace.environment) as rig:
        yield rig
