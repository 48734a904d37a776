"""Executors for a build's tasks: local process pools or a Dask cluster."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.context import BaseContext
from typing import Any

lazy import loky
lazy import psutil
lazy from threadpoolctl import threadpool_limits

from churnviz.cluster import connect_cluster
from churnviz.errors import InputError
from churnviz.progress import ProgressCallback
lazy from churnviz.fork_server import ForkServerContext, start_fork_server

MAX_PROCESSES = 4
IDLE_TIMEOUT_SECONDS = 60

# One thread for each task: results then do not depend on the number of cores.
SINGLE_THREAD_ENV = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_CAN_FORK = sys.platform == "linux"


@dataclass(frozen=True)
class WorkerPools:
    """Two pools, since torch and LightGBM crash in one process on macOS. Linux needs only one."""

    tabular: Executor
    """For features, trees and analyses."""
    neural: Executor
    worker_count: int
    """The number of concurrent tasks per pool."""
    partition_count: int | None = None
    """The number of ranges of clients that a task handles in turn. None fits it to the data."""


def preload_workers(with_torch: bool = True) -> None:
    """Start the local workers' imports, to overlap with this process's own imports and reading.

    Only the first call has an effect. A worker imports whatever else its tasks need.
    """
    if _CAN_FORK:
        start_fork_server(["churnviz.preload.tabular", *["churnviz.preload.neural"] * with_torch])


@contextmanager
def start_workers(
    cluster: str | None = None, partition_count: int | None = None
) -> Iterator[WorkerPools]:
    if partition_count is not None and partition_count < 1:
        raise InputError(f"partitions must be at least 1, and is {partition_count}.")
    with (
        # As in `SINGLE_THREAD_ENV`, for the stages that run in this process.
        threadpool_limits(1, "blas"),
        _connect_cluster(cluster) if cluster else _start_local_pools() as workers,
    ):
        yield replace(workers, partition_count=partition_count)


def gather_results(futures: list[Future], progress: ProgressCallback, message: str = "") -> list:
    """Return the results of `futures` in order. Raise as soon as one fails."""
    progress(0, message)
    for done_count, future in enumerate(as_completed(futures), start=1):
        future.result()
        progress(done_count / len(futures), message)
    return [future.result() for future in futures]


def create_process_pool(
    worker_count: int,
    initializer: Callable[[int], None],
    idle_timeout: float | None = None,
    context: BaseContext | None = None,
) -> loky.ProcessPoolExecutor:
    """Create a pool whose workers first call `initializer` with this process's id."""
    # Unlike the standard pool, loky does not rerun the user's script in each child. It replaces
    # idle or oversized workers to free memory, so that warning is expected.
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")
    return loky.ProcessPoolExecutor(
        worker_count,
        timeout=idle_timeout,
        context=context,
        env=SINGLE_THREAD_ENV,
        initializer=initializer,
        initargs=(os.getpid(),),
    )


@contextmanager
def _start_local_pools() -> Iterator[WorkerPools]:
    worker_count = min(loky.cpu_count(), MAX_PROCESSES)
    preload_workers()
    context = ForkServerContext() if _CAN_FORK else None
    with ExitStack() as stack:
        scheduler = stack.enter_context(ThreadPoolExecutor(min(loky.cpu_count(), 2 * worker_count)))
        pools = []
        for _ in range(1 if _CAN_FORK else 2):
            pool = create_process_pool(
                worker_count, watch_parent_process, IDLE_TIMEOUT_SECONDS, context
            )
            stack.callback(pool.shutdown, kill_workers=True)
            pools.append(_ThrottledExecutor(pool, scheduler))
        stack.callback(scheduler.shutdown, wait=False, cancel_futures=True)
        yield WorkerPools(pools[0], pools[-1], worker_count)


class _ThrottledExecutor(Executor):
    """Submits through a shared thread pool, which limits both pools' tasks to the core count."""

    def __init__(self, pool: Executor, scheduler: Executor) -> None:
        self._pool, self._scheduler = pool, scheduler

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return self._scheduler.submit(lambda: self._pool.submit(task, *args, **kwargs).result())


def watch_parent_process(parent_pid: int) -> None:
    """Exit this process when `parent_pid` ends, even if it already has."""

    def poll_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


@contextmanager
def _connect_cluster(address: str) -> Iterator[WorkerPools]:
    with connect_cluster(address) as executor:
        yield WorkerPools(executor, executor, executor.worker_count)
