"""Executors for independent runs: local processes, or a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from ransac_perception.errors import InputError

_CONNECT_TIMEOUT_S = 10
_ORPHAN_TIMEOUT_S = 5.0  # for a worker to complete its files after its parent was killed


class WorkerDiedError(OSError):
    pass


class IsolatedProcessPool(futures.ThreadPoolExecutor):
    """A process pool in which a worker's death fails only its own task.

    `ProcessPoolExecutor` fails every pending task, so each thread here has a pool of one process.
    """

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        self._pools: dict[int, futures.ProcessPoolExecutor] = {}  # by thread id

    def submit(self, function: Callable[..., Any], /, *args: Any) -> futures.Future[Any]:  # type: ignore[override]
        return super().submit(self._run_task, function, *args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=True)
        for pool in self._pools.values():
            pool.shutdown(wait)

    def _run_task(self, function: Callable[..., Any], *args: Any) -> Any:
        thread_id = threading.get_ident()
        if thread_id not in self._pools:
            context = multiprocessing.get_context("spawn")
            self._pools[thread_id] = futures.ProcessPoolExecutor(1, context, _initialize_worker)
        try:
            return self._pools[thread_id].submit(function, *args).result()
        except BrokenProcessPool as error:
            self._pools.pop(thread_id).shutdown()
            raise WorkerDiedError(
                "the worker process was killed: if it ran out of memory, lower --jobs"
            ) from error


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a run installs its own handler
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    # SIGTERM ends an idle worker. A run defers it until its files are complete; the next ends it.
    for _ in range(round(_ORPHAN_TIMEOUT_S * 10)):
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(0.1)
    os._exit(1)


def interrupt_local_workers() -> None:
    for worker in multiprocessing.active_children():
        with contextlib.suppress(ProcessLookupError):
            if worker.pid:
                os.kill(worker.pid, signal.SIGINT)


@contextlib.contextmanager
def open_executor(worker_count: int, scheduler: str) -> Iterator[futures.Executor]:
    """The Dask cluster at `scheduler`, or `worker_count` local processes if that is empty."""
    if not scheduler:
        with IsolatedProcessPool(worker_count) as pool:
            yield pool
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'dask[distributed]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to a Dask scheduler at {scheduler}") from error
    with client:
        yield client.get_executor(pure=False)
