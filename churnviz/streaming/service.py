"""The lifecycle of a stream: its directory, its lock and its worker process."""

import gc
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import torch
from filelock import FileLock, Timeout

from churnviz.data.metadata import DatasetMetadata
from churnviz.data.timestamps import NEVER, format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_list
from churnviz.progress import ProgressCallback, ignore_progress
from churnviz.streaming.directory_source import DirectorySource
from churnviz.streaming.engine import Alert, StreamEngine
from churnviz.streaming.erasure import drop_erased_events
from churnviz.streaming.events import MAX_CLOCK_JUMP, EventSource
from churnviz.streaming.refresh import warm_up_worker
from churnviz.streaming.replay_source import ReplaySource
from churnviz.workers import create_process_pool, watch_parent_process
from churnviz.workspace import live_scores
from churnviz.workspace.erasure.erased_ids import read_dataset_erasures
from churnviz.workspace.live_scores import LiveScores, StreamStatus, require_streamable
from churnviz.workspace.run import Run

POLL_TIMEOUT_SECONDS = 0.005


def run_stream(
    run: Run,
    source: EventSource,
    *,
    threshold: float = live_scores.DEFAULT_AMOUNT_THRESHOLD,
    until: int = NEVER,
    once: bool = False,
    stop: threading.Event | None = None,
    on_alerts: Callable[[LiveScores, list[Alert]], None] = lambda live, alerts: None,
    progress: ProgressCallback = ignore_progress,
) -> LiveScores:
    """Consume `source` until `stop` is set, the clock reaches `until`, or (`once`) it is drained.

    The last two end with a refresh, after which the risks equal those of `churnviz.score`.
    """
    run.require_approved()
    require_streamable(run)
    replay = source if isinstance(source, ReplaySource) else None
    if not replay:  # A replay reads its files with the batch reader.
        require_stream_settings(run.manifest.about, source)
    live = LiveScores(run, "replay" if replay else "feed")
    is_paced = not once and (replay is None or replay.speed is not None)
    once, until = (False, replay.until) if replay else (once, until)
    with ExitStack() as stack:
        stack.enter_context(closing(source))
        _lock_stream(live, stack)
        previous = live.read_status()
        if replay and previous and (previous.finished or previous.replay != replay.fingerprint):
            shutil.rmtree(live.directory)
        elif previous and until < max(previous.clock, previous.refreshed):
            raise InputError(f"This stream is already at {format_iso_date(previous.clock + 1)}.")
        live.directory.mkdir(exist_ok=True)
        executor = stack.enter_context(_start_worker() if is_paced else ThreadPoolExecutor(1))
        ready = executor.submit(warm_up_worker)
        stack.enter_context(_configure_low_latency())
        engine = StreamEngine(run, live.directory, executor, threshold)
        stack.enter_context(closing(engine.journal))
        status = engine.status
        status.source, status.replay = source.label, replay.fingerprint if replay else None
        status.error = None
        if isinstance(source, DirectorySource):
            source.date_columns = list(engine.ensemble.bundle.vocabulary.dates)
        source.restore_position(engine.journal.read_position())
        ready.result()
        gc.freeze()
        erased_ids = read_dataset_erasures(run.workspace, run.dataset_id)
        last_progress, timeout = None, 0.0
        while not (stop and stop.is_set()):
            try:
                batch = drop_erased_events(source.poll_batch(timeout), erased_ids)
            except InputError as error:
                with engine.journal.open_transaction(status):
                    status.error = str(error)
                raise
            if alerts := engine.process_batch(batch, until):
                on_alerts(live, alerts)
            timeout = 0 if engine.is_busy and batch.is_caught_up else POLL_TIMEOUT_SECONDS
            if (new_progress := _get_progress(run, status, until)) != last_progress:
                progress(*(last_progress := new_progress))
            has_reached = replay.cursor >= until if replay else status.newest >= until
            if batch.is_caught_up and (has_reached or (once and not batch.events)):
                engine.run_refresh(_get_end_time(status, until))
                break
        with engine.journal.open_transaction(status):
            status.finished = not (stop and stop.is_set())
    return live


def _get_progress(run: Run, status: StreamStatus, until: int) -> tuple[float, str]:
    start = run.manifest.as_of
    fraction = (status.clock - start) / max(until - start, 1)
    return round(min(fraction, 1), 2), status.problem or status.warning or status.source


def _get_end_time(status: StreamStatus, until: int) -> int:
    if until == NEVER:
        return status.clock + 1
    if until > status.clock + MAX_CLOCK_JUMP:
        raise InputError(
            f"--until {format_iso_date(until)} is long after the last event, on "
            f"{format_iso_date(status.clock)}, so every client would look silent."
        )
    return until


def _lock_stream(live: LiveScores, stack: ExitStack) -> None:
    """Hold the stream's lock until `stack` closes."""
    live.directory.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Pages acquire it briefly to test whether it is held.
        stack.enter_context(FileLock(live.lock_file, timeout=2))
    except Timeout:
        message = f"Another {live.name} is already streaming into run {live.run.id}."
        raise InputError(message) from None


@contextmanager
def _start_worker() -> Iterator[Executor]:
    """Yield a one-process pool. In a thread, a refresh would compete with urgent scoring."""
    pool = create_process_pool(1, _initialize_worker)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    watch_parent_process(parent_pid)
    if hasattr(os, "nice"):
        os.nice(10)
        os.setpgrp()  # Ctrl-C reaches only the parent, which then stops this worker.


@contextmanager
def _configure_low_latency() -> Iterator[None]:
    """Use one torch thread, which is faster on small tensors. On exit, undo the caller's
    `gc.freeze`, which avoids 100 ms collections."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(thread_count)


def require_stream_settings(metadata: DatasetMetadata, source: EventSource) -> None:
    """Raise InputError if `source` would read events differently from a batch with its settings."""
    names = set(metadata.batch_only_settings)
    if isinstance(source, DirectorySource):
        names.update(source.settings.list_batch_only_settings())
        if set(source.settings.guest_ids or []) - set(metadata.guest_ids):
            names.add("guest_ids other than the run's")
    if names:
        raise InputError(
            f"A stream cannot apply {format_list(sorted(names))}, so it would read clients "
            "differently from a batch. Score the new files instead, or correct the export so that "
            "this is not needed, and build again."
        )
