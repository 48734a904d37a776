"""The stream loop: scores urgent events at once, affected clients hourly and all clients daily."""

import math
import secrets
import shutil
import time
from concurrent.futures import Executor, Future
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from churnviz.data.timestamps import DAY, NEVER
from churnviz.streaming.checkpoint import StreamCheckpoint
from churnviz.streaming.consent import record_stream_consent
from churnviz.streaming.ensemble import TgnEnsemble
from churnviz.streaming.events import ADDITIVE_EVENT_TYPES, Event, EventBatch, get_node_ids
from churnviz.streaming.incremental import IncrementalScorer
from churnviz.streaming.intake import EventIntake
from churnviz.streaming.journal import StreamJournal, read_pending_events
from churnviz.streaming.refresh import refresh_checkpoint, write_initial_checkpoint
from churnviz.workspace.live_scores import RefreshSummary, StreamStatus
from churnviz.workspace.run import Run

HOUR = 3_600
QUEUE_CHUNK_SIZE = 64
"""Queued clients scored in one step, which bounds the latency of an urgent event."""
URGENT_CHUNK_SIZE = 4_096
MAX_PENDING_EVENTS = 500_000
"""More events than this since the last refresh trigger the next one early."""

Alert = dict[str, Any]


class StreamEngine:
    """Resumes from the state in `directory`, which only one engine may use at a time."""

    def __init__(self, run: Run, directory: Path, executor: Executor, threshold: float) -> None:
        self.run, self.directory, self.executor = run, directory, executor
        self.ensemble, self.journal = TgnEnsemble(run.directory), StreamJournal(directory)
        self.status = self.journal.read_status() or self._initialize_state()
        self.status.threshold, self.status.finished = threshold, False
        for stale in directory.glob("checkpoint-*"):
            if stale.name != self.status.checkpoint:
                shutil.rmtree(stale, ignore_errors=True)
        checkpoint = StreamCheckpoint(directory / self.status.checkpoint)
        as_of, metadata, clock = run.manifest.as_of, checkpoint.metadata, self.status.clock
        self.intake = EventIntake(self.journal, self.status, as_of, checkpoint.empty_dataset)
        self.pending_events = read_pending_events(directory, metadata.parcel, metadata.end)
        self.intake.defer_events(
            [event for _, event in self.pending_events if event["time"] > clock]
        )
        self._active_refresh: tuple[Future, Path] | None = None
        self._load_checkpoint(checkpoint)
        self.score_queue = dict.fromkeys(self.scorer.events_by_id)
        self.stale_ids: dict[str, None] = {}
        self._hour = clock // HOUR
        self._has_new_shock = any(event["type"] == "shock" for event in self.scorer.global_events)
        # The first call loads compiled code, which must not delay the first urgent event.
        self.scorer.score_clients(checkpoint.get_ids(checkpoint.nodes_by_activity[-1:]), clock + 1)

    @property
    def is_busy(self) -> bool:
        return bool(self.score_queue)

    def process_batch(self, batch: EventBatch, until: int = NEVER) -> list[Alert]:
        """Ingest `batch` and score one chunk of the queue. No refresh goes beyond `until`."""
        alerts = []
        can_advance = min(self.status.newest, until - 1) > self.status.clock
        has_changes = batch.events or batch.malformed or batch.position or can_advance
        is_heartbeat_due = time.time() > self.status.beat + 1
        if has_changes or batch.problem != self.status.problem or is_heartbeat_due:
            with self.journal.open_transaction(self.status):
                alerts = self._ingest_batch(batch, until)
        if self._active_refresh and self._active_refresh[0].done():
            self._finish_refresh()
        elif self.score_queue and batch.is_caught_up and not alerts:
            with self.journal.open_transaction(self.status):
                self._score_clients(list(islice(self.score_queue, QUEUE_CHUNK_SIZE)))
        can_refresh = not self._active_refresh and self.status.clock + 1 < until
        if can_refresh and (end := self._get_refresh_time(batch.is_caught_up)) < NEVER:
            self._start_refresh(end)
        return alerts

    def run_refresh(self, end: int) -> None:
        """Refresh at `end`, and block until it has finished."""
        if self._active_refresh:
            self._finish_refresh()
        if self.pending_events or end > self.status.refreshed:
            self._start_refresh(max(end, self.status.refreshed))
            self._finish_refresh()

    def _initialize_state(self) -> StreamStatus:
        directory, as_of = self._generate_checkpoint_path(), self.run.manifest.as_of
        summary = write_initial_checkpoint(self.run, self.ensemble, directory)
        status = StreamStatus(clock=as_of, newest=as_of, refreshed=as_of, checkpoint=directory.name)
        with self.journal.open_transaction(status):
            self.journal.record_refresh(0, as_of, summary, is_complete=True)
        return status

    def _ingest_batch(self, batch: EventBatch, until: int) -> list[Alert]:
        accepted, due = self.intake.ingest_batch(batch, until)
        record_stream_consent(self.run, self.status, accepted, [event for event, _ in due])
        self.pending_events += [(self.status.parcel, event) for event in accepted]
        urgent, churners = [], self.scorer.add_events([event for event, _ in due])
        for event, arrival_time in due:
            self.stale_ids.update(dict.fromkeys(get_node_ids(event)))
            self._has_new_shock |= event["type"] == "shock"
            amount = event.get("amount") or event.get("weight") or 0
            if event["type"] == "exit" and event["client_id"] in churners:
                churners.remove(event["client_id"])
                urgent.append((event, arrival_time))
            elif event["type"] in ADDITIVE_EVENT_TYPES and abs(amount) > self.status.threshold:
                urgent.append((event, arrival_time))
        # During a backlog, an event that ends a client's inactivity may still be unread.
        if batch.is_caught_up:
            exits = self.scorer.detect_inactivity_exits(self.status.clock)
            urgent += [(event, time.time()) for event in exits]
            self.status.lapsed_until = self.status.clock
        if self.status.clock // HOUR > self._hour:
            self._hour = self.status.clock // HOUR
            self.score_queue |= self.stale_ids
            self.stale_ids = {}
        return self._score_urgent(urgent) if urgent else []

    def _score_urgent(self, urgent: list[tuple[Event, float]]) -> list[Alert]:
        churners = [event["client_id"] for event, _ in urgent if event["type"] == "exit"]
        by_churner = self.scorer.find_contacts(churners) if churners else {}
        contacts = [by_churner[e["client_id"]] if e["type"] == "exit" else [] for e, _ in urgent]
        event_ids = [name for event, _ in urgent for name in get_node_ids(event)]
        ids = list(dict.fromkeys([*event_ids, *(name for names in contacts for name in names)]))
        changes: dict[str, tuple[float, float]] = {}
        for start in range(0, len(ids), URGENT_CHUNK_SIZE):
            changes |= self._score_clients(ids[start : start + URGENT_CHUNK_SIZE])
        alerts = [
            _create_alert(event, names, changes) | {"latency": max(time.time() - arrival_time, 0)}
            for (event, arrival_time), names in zip(urgent, contacts, strict=True)
        ]
        self.journal.add_alerts(alerts)
        self.status.urgent += len(alerts)
        return alerts

    def _score_clients(self, ids: list[str]) -> dict[str, tuple[float, float]]:
        """Score `ids`, and return each one's previous and new risk."""
        timestamp, checkpoint = self.status.clock + 1, self.scorer.checkpoint
        risks = self.scorer.score_clients(ids, timestamp).tolist()
        nodes = checkpoint.find_nodes(ids)
        checkpoint_risks, start_risks = (
            np.where(nodes >= 0, checkpoint.get_column(name)[nodes], np.nan).tolist()
            for name in ("risk", "start_risk")
        )
        rows = [(*row, timestamp) for row in zip(ids, risks, start_risks, strict=True)]
        self.journal.save_risks(rows)
        changes = {}
        for name, risk, checkpoint_risk in zip(ids, risks, checkpoint_risks, strict=True):
            changes[name] = self._updated_risks.get(name, checkpoint_risk) or math.nan, risk
            self._updated_risks[name] = risk
            self.score_queue.pop(name, None)
            self.stale_ids.pop(name, None)
        self.status.scored += len(ids)
        return changes

    def _get_refresh_time(self, is_caught_up: bool) -> int:
        clock, grid = self.status.clock, self.scorer.checkpoint.graph.grid
        due_count = len(self.pending_events) - self.intake.deferred_count
        if due_count > MAX_PENDING_EVENTS or (is_caught_up and self._has_new_shock):
            return clock + 1
        boundary = max(clock // DAY * DAY, grid.get_start(grid.find_step(clock)))
        return boundary if is_caught_up and boundary > self.status.refreshed else NEVER

    def _start_refresh(self, end: int) -> None:
        directory, previous = self._generate_checkpoint_path(), self.scorer.checkpoint.directory
        arguments = self.run.directory, previous, directory, self.status.parcel, end
        self._active_refresh = self.executor.submit(refresh_checkpoint, *arguments), directory
        self._has_new_shock = False

    def _finish_refresh(self) -> None:
        assert self._active_refresh
        (future, directory), self._active_refresh = self._active_refresh, None
        summary: RefreshSummary = future.result()
        checkpoint, previous = StreamCheckpoint(directory), self.scorer.checkpoint.directory
        batch_number, end = checkpoint.metadata.parcel, checkpoint.metadata.end
        self.pending_events = [
            row for row in self.pending_events if row[0] > batch_number or row[1]["time"] >= end
        ]
        with self.journal.open_transaction(self.status):
            self.status.checkpoint, self.status.refreshed = directory.name, end
            self.status.clock = max(self.status.clock, end - 1)
            self.status.newest = max(self.status.newest, end - 1)
            is_complete = len(self.pending_events) <= self.intake.deferred_count
            self.journal.record_refresh(batch_number, end, summary, is_complete)
        self._load_checkpoint(checkpoint)
        self.stale_ids = dict.fromkeys(self.scorer.events_by_id)
        self.score_queue = {name: None for name in self.stale_ids if name in self.score_queue}
        self.executor.submit(shutil.rmtree, previous, ignore_errors=True)

    def _load_checkpoint(self, checkpoint: StreamCheckpoint) -> None:
        self.scorer = IncrementalScorer(checkpoint, self.ensemble)
        self._updated_risks = self.journal.read_risks()
        clock = self.status.clock
        self.scorer.add_events(
            [event for _, event in self.pending_events if event["time"] <= clock]
        )
        self.scorer.detect_inactivity_exits(self.status.lapsed_until)

    def _generate_checkpoint_path(self) -> Path:
        return self.directory / f"checkpoint-{secrets.token_hex(4)}"


def _create_alert(
    event: Event, contacts: list[str], changes: dict[str, tuple[float, float]]
) -> Alert:
    """Build the alert for `event`. For an exit, it names the contact whose risk increased most."""
    client, *others = get_node_ids(event)
    cause, related_id = event["type"], next(iter(others), None)
    increases = {name: changes[name][1] - changes[name][0] for name in contacts}
    increases = {name: increase for name, increase in increases.items() if not math.isnan(increase)}
    if increases:
        cause, related_id = "contact_exit", client
        client = max(increases, key=increases.__getitem__)
    before, after = (None if math.isnan(risk) else risk for risk in changes[client])
    return {
        "time": event["time"],
        "client_id": client,
        "cause": cause,
        "about": related_id,
        "amount": event.get("amount", event.get("weight")),
        "contacts": len(increases),
        "previous_risk": before,
        "risk": after,
    }
