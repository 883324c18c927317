"""Load kernels from the cache, or compile the missing ones on several cores."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module

from numba.core import event

from ransac_perception.jit.cache import get_cache_directory

WarmUpTask = Callable[[], None]  # a module-level function that calls kernels

_MAX_PROCESSES = 4  # each needs about 0.5 GB while it compiles
_CHILD_SCRIPT = f"""
import sys
from ransac_perception.process_setup import prepare_process
prepare_process()
from {__name__} import run_child_task
run_child_task(*sys.argv[1:])
"""


class _ParallelCompiler(event.Listener):
    """Offers the pending tasks to child processes once a kernel turns out not to be cached."""

    def __init__(self, tasks: list[WarmUpTask], child_count: int) -> None:
        self._pending = tasks
        self._child_count = child_count
        self._pool: ThreadPoolExecutor | None = None
        self._futures: dict[WarmUpTask, Future[None]] = {}

    def run_tasks(self) -> None:
        delegated = []
        try:
            while self._pending:
                task = self._pending.pop(0)
                if task in self._futures and not self._futures[task].cancel():
                    delegated.append(task)
                else:
                    task()
            for task in delegated:
                self._futures[task].result()
                task()  # loads the child's kernels, or compiles them if the child failed
        finally:
            if self._pool:
                self._pool.shutdown(wait=False, cancel_futures=True)

    def on_start(self, _event: event.Event) -> None:
        if self._pool is None and self._child_count > 0 and _is_cache_writable():
            self._pool = ThreadPoolExecutor(self._child_count)
            self._futures = {task: self._pool.submit(_run_in_child, task) for task in self._pending}

    def on_end(self, _event: event.Event) -> None:
        pass


def run_warm_up_tasks(tasks: Iterable[WarmUpTask]) -> None:
    """Run each task in this process. List the slowest first, which balances the load."""
    child_count = min(_count_usable_cores(), _MAX_PROCESSES) - 1
    compiler = _ParallelCompiler(list(dict.fromkeys(tasks)), child_count)
    with event.install_listener("numba:compile", compiler):
        compiler.run_tasks()


def _count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _is_cache_writable() -> bool:
    directory = get_cache_directory()
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return os.access(directory, os.W_OK)


def _run_in_child(task: WarmUpTask) -> None:
    command = [sys.executable, "-c", _CHILD_SCRIPT, task.__module__, task.__name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # A failure is not reported here, since the parent repeats the task.
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        child.wait()


def run_child_task(module: str, function: str) -> None:
    """Run one task, and exit early if the parent closes stdin by exiting."""

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    getattr(import_module(module), function)()
    os._exit(0)  # skips the slow teardown of Numba's objects
