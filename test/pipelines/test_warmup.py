"""Parallel compilation, on two small kernels and an empty cache."""

import os
import subprocess
import sys
import textwrap

import pytest

from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type, list_warm_up_tasks

TASKS = """
    import os
    import pathlib
    import time

    from ransac_perception.jit import kernel

    @kernel
    def add_one(x):
        return x + 1

    @kernel
    def add_two(x):
        return x + 2

    def run_first():
        add_one(1)
        while os.environ.get("WAIT_FOR_CHILD") and not pathlib.Path("processes").exists():
            time.sleep(0.05)

    def run_second():
        with open("processes", "a") as file:
            print(os.getpid(), file=file)
        assert add_two(1) == 3
"""
SCRIPT = """
import os, tasks
from ransac_perception.pipelines.warmup import run_warm_up_tasks
run_warm_up_tasks([tasks.run_first, tasks.run_second, tasks.run_second])
print(os.getpid(), len(tasks.add_two.stats.cache_hits))
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_child_process_compiles_only_when_the_cache_is_cold(tmp_path):
    def run_warm_up(**environment):
        environment |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", SCRIPT]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
        parent, cache_hits = output.decode().split()
        assert cache_hits == "1"
        processes = (tmp_path / "processes").read_text().split()
        (tmp_path / "processes").unlink()
        return ["parent" if process == parent else "child" for process in processes]

    (tmp_path / "tasks.py").write_text(textwrap.dedent(TASKS))
    assert run_warm_up(WAIT_FOR_CHILD="1") == ["child", "parent"]
    assert run_warm_up() == ["parent"]


def test_child_process_can_import_every_task():
    tasks = list_warm_up_tasks()
    assert all(getattr(sys.modules[task.__module__], task.__name__) is task for task in tasks)
    for pipeline_type in map(get_pipeline_type, NODE_NAMES):
        assert pipeline_type(pipeline_type.config_type()).get_warm_up_tasks()
