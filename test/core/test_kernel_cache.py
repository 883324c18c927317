import os
import subprocess
import sys

import pytest

from ransac_perception.jit.fingerprint import compute_fingerprint

SCRIPT = """
from ransac_perception.jit import kernel

@kernel
def double_value(x):
    return 2 * x

@kernel
def triple_value(x):
    return 3 * x

print(double_value(2) + triple_value(1), sum(double_value.stats.cache_hits.values()))
"""
DEPENDENCY = """
from typing import NamedTuple

import numpy as np

from ransac_perception.jit import helper, kernel_and_helper

CONSTANT = 1000
TABLE = np.array([2000])

@helper
def get_inner():
    return 3000

@helper
def get_outer():
    return get_inner()

@kernel_and_helper
def get_default(value=4000):
    return value

class Problem(NamedTuple):
    offset: int

    @helper
    def get_value(self):
        return self.offset + 5000
"""
DEPENDENT_SCRIPT = """
import dependency
from dependency import CONSTANT, get_outer
from ransac_perception.jit import kernel

@kernel
def sum_values(problem):
    return CONSTANT + dependency.TABLE[0] + get_outer() + dependency.get_default() + problem.get_value()

print(sum_values(dependency.Problem(0)), sum(sum_values.stats.cache_hits.values()))
"""  # noqa: E501


def run_python(*arguments, stdin=None, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [sys.executable, "-B", *arguments]
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, text=True, check=True
    )


def run_script(directory, source=SCRIPT, cache="cache", **variables):
    script = directory / "kernels.py"
    script.write_text(source)
    return run_python(script, XDG_CACHE_HOME=str(directory / cache), **variables)


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:512] + bytes(4096) + data[4608:]],
    ids=["truncated", "zeroed block"],
)
def test_corrupt_kernel_is_recompiled(tmp_path, corrupt):
    assert run_script(tmp_path).stdout == "7 0\n"
    for path in (tmp_path / "cache").rglob("*.kernel"):
        path.write_bytes(corrupt(path.read_bytes()))
    assert [run_script(tmp_path).stdout for _ in range(2)] == ["7 0\n", "7 1\n"]


def test_two_cpu_models_share_a_cache_directory(tmp_path):
    models = [{}, {"NUMBA_CPU_NAME": "generic"}] * 2
    outputs = [run_script(tmp_path, **model).stdout for model in models]
    assert outputs == ["7 0\n", "7 0\n", "7 1\n", "7 1\n"]


def test_each_edit_of_an_imported_file_takes_effect(tmp_path):
    source = DEPENDENCY
    for edit_count in range(6):
        source = source.replace(f"{edit_count}000", f"{edit_count}001")
        (tmp_path / "dependency.py").write_text(source)
        assert run_script(tmp_path, DEPENDENT_SCRIPT).stdout == f"{15000 + edit_count} 0\n"
    (tmp_path / "dependency.py").write_text(f"# A comment changes no code.\n{source}")
    assert run_script(tmp_path, DEPENDENT_SCRIPT).stdout == "15005 1\n"


def test_fingerprint_follows_recursion_and_closures():
    def make_function(limit):
        def count_down(value):
            return value if value < limit else count_down(value - 1)

        return count_down

    fingerprints = [compute_fingerprint([make_function(limit)]) for limit in (1, 1, 2)]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_kernel_from_stdin_compiles(tmp_path):
    assert run_python("-", stdin=SCRIPT, XDG_CACHE_HOME=str(tmp_path)).stdout == "7 0\n"


def test_estimators_run_with_jit_disabled():
    source = (
        "import numpy as np, ransac_perception as rp; "
        "x0 = np.random.default_rng(0).uniform(0, 500, (60, 2)); "
        "H = rp.estimate_homography(x0, x0 + [7, 0], sigma=0.5).model; "
        "print(H[0, 2] / H[2, 2])"
    )
    assert float(run_python("-c", source, NUMBA_DISABLE_JIT="1").stdout) == pytest.approx(7)


def test_unwritable_cache_gives_one_warning(tmp_path):
    run_result = run_script(tmp_path, cache="kernels.py")  # a file cannot contain a directory
    assert run_result.stdout == "7 0\n" and run_result.stderr.count("set XDG_CACHE_HOME") == 1
