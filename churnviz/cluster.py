"""An executor on a Dask cluster, whose futures fail when the cluster can no longer run them."""

import logging
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

lazy import cloudpickle
lazy import distributed

from churnviz.errors import InputError
from churnviz.software import compute_source_hash

CONNECT_TIMEOUT_SECONDS = 10
CLOSE_TIMEOUT_SECONDS = 2
OUTAGE_TIMEOUT_SECONDS = 60
"""How long the scheduler may be unresponsive or have no worker. A worker can restart within it."""
POLL_INTERVAL_SECONDS = 1


def get_code_version() -> str:
    """Return the package version and a hash of its source, which tells checkouts apart."""
    return f"{version('churnviz')} (source {compute_source_hash()[:8]})"


@contextmanager
def connect_cluster(address: str) -> Iterator[ClusterExecutor]:
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise InputError(
            f"--cluster needs Dask. Install churnviz with its [cluster] extra. ({error})"
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    try:
        with ClusterExecutor(client, address) as executor:
            yield executor
    finally:
        # Closing a client that is reconnecting logs a traceback, which would hide our message.
        logger = logging.getLogger("distributed.client")
        logger.disabled = True
        with suppress(TimeoutError):
            client.close(CLOSE_TIMEOUT_SECONDS)
        logger.disabled = False


class ClusterExecutor(Executor):
    """Dask's own executor waits for ever without a worker, and cancels without a scheduler."""

    def __init__(self, client: distributed.Client, address: str) -> None:
        self._client, self._address = client, address
        self._executor = client.get_executor(pure=False)
        self._run_task = _create_task_runner(get_code_version())
        self._pending: set[Future] = set()
        self._failure: InputError | None = None
        self._closed = threading.Event()
        self.worker_count = self._count_workers()
        if not self.worker_count:
            raise InputError(f"The scheduler at {address} has no workers.")
        self._require_same_version()
        threading.Thread(target=self._monitor_cluster, daemon=True).start()

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        self._pending.add(future)  # Before the check, so that `_fail_pending` cannot miss it.
        future.add_done_callback(self._pending.discard)
        if self._failure:
            raise self._failure
        if self._client.status != "running":
            raise self._create_scheduler_error()
        payload = cloudpickle.dumps(partial(task, *args, **kwargs))
        dask_future = self._executor.submit(self._run_task, payload)
        dask_future.add_done_callback(partial(self._copy_outcome, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop monitoring. Closing the client releases the unfinished tasks."""
        self._closed.set()

    def _copy_outcome(self, future: Future, dask_future: Future) -> None:
        is_lost = dask_future.cancelled()
        error = self._create_scheduler_error() if is_lost else dask_future.exception()
        if isinstance(error, ImportError):
            error = InputError(str(error))
        elif isinstance(error, distributed.KilledWorker):
            error = InputError(
                f"{error.allowed_failures + 1} Dask workers died while running one task, the last "
                f"at {error.last_worker.address}. Its log has the cause, often a lack of memory."
            )
        with suppress(InvalidStateError):  # `_fail_pending` came first.
            if error:
                future.set_exception(error)
            else:
                future.set_result(dask_future.result())

    def _monitor_cluster(self) -> None:
        last_worker_time = time.monotonic()
        try:
            while not self._closed.wait(POLL_INTERVAL_SECONDS):
                if self._count_workers() or not self._pending:
                    last_worker_time = time.monotonic()
                elif time.monotonic() > last_worker_time + OUTAGE_TIMEOUT_SECONDS:
                    raise InputError(
                        f"The Dask scheduler at {self._address} has had no worker for "
                        f"{OUTAGE_TIMEOUT_SECONDS:g} s. Start the workers, and repeat the command."
                    )
        except InputError as error:
            self._fail_pending(error)

    def _fail_pending(self, error: InputError) -> None:
        self._failure = error
        for future in self._pending.copy():
            with suppress(InvalidStateError):
                future.set_exception(error)

    def _count_workers(self) -> int:
        try:
            thread_counts = self._client.nthreads(callback_timeout=OUTAGE_TIMEOUT_SECONDS)
        except Exception as error:  # The type depends on how far the client has closed itself.
            raise self._create_scheduler_error() from error
        if max(thread_counts.values(), default=1) > 1:
            # Two tasks in one process would share torch's random state.
            raise InputError("Dask workers must be single-threaded. Start them with --nthreads 1.")
        return len(thread_counts)

    def _require_same_version(self) -> None:
        """Run an empty task on every worker, to fail before the data is read."""
        try:
            empty_task = pickle.dumps(int)
            self._client.run(self._run_task, empty_task, callback_timeout=OUTAGE_TIMEOUT_SECONDS)
        except ImportError as error:
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(f"A Dask worker of {self._address} is unresponsive. {error}") from None

    def _create_scheduler_error(self) -> InputError:
        return InputError(
            f"Lost the Dask scheduler at {self._address}: it has stopped or is unresponsive. "
            "Restart it, and repeat the command."
        )


def _create_task_runner(expected_version: str) -> Callable[[bytes], Any]:
    """Return a function that checks the worker's version and then calls a pickled task.

    Every task is checked, because workers can join during a build. The function is nested and
    imports what it needs, so it is pickled by value and runs whichever churnviz the worker has.
    """

    def run_task(payload: bytes, dask_worker: Any = None) -> Any:
        import os
        import pickle

        from distributed import get_worker

        try:
            from churnviz.cluster import get_code_version

            installed = f"churnviz {get_code_version()}"
        except ImportError:
            installed = "no churnviz, or an older one"
        if installed != f"churnviz {expected_version}":
            raise ImportError(  # Such a worker may have no InputError.
                f"The Dask worker at {(dask_worker or get_worker()).address} has {installed}, but "
                f"this machine has churnviz {expected_version}. Install the same on every "
                "machine, and restart the workers."
            )
        from threadpoolctl import threadpool_limits

        from churnviz.workers import SINGLE_THREAD_ENV

        os.environ.update(SINGLE_THREAD_ENV)  # For the libraries that are not loaded yet.
        with threadpool_limits(1):
            return pickle.loads(payload)()

    return run_task
