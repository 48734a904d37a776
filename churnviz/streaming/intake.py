"""Validates and deduplicates events, and advances the event-time clock."""

import heapq
import time
from datetime import UTC, datetime
from itertools import count

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from churnviz.data.dataset import Dataset
from churnviz.data.ingest.times import VALID_DATE_RANGE
from churnviz.data.input_tables import MAX_LINK_KINDS
from churnviz.data.timestamps import DAY
from churnviz.streaming.events import (
    ADDITIVE_EVENT_TYPES,
    MAX_CLOCK_JUMP,
    Event,
    EventBatch,
    FiniteNumber,
    get_link_kind,
    get_node_ids,
)
from churnviz.streaming.journal import StreamJournal
from churnviz.workspace.live_scores import StreamStatus

MAX_DATA_LOSS_COUNT = 5
"""The number of descriptions that the status keeps."""

_NUMBER_ADAPTER: TypeAdapter[float] = TypeAdapter(FiniteNumber)
_DATE_ADAPTER = TypeAdapter(datetime)


class EventIntake:
    """The clock follows event time, so that a stalled feed does not look like client inactivity."""

    def __init__(
        self, journal: StreamJournal, status: StreamStatus, run_date: int, empty_dataset: Dataset
    ) -> None:
        self.journal, self.status, self.run_date = journal, status, run_date
        columns = empty_dataset.attributes.dtypes.drop(["node", "valid_from"])
        self._dtype_kinds = {name: dtype.kind for name, dtype in columns.items()}
        self._link_kinds = set(empty_dataset.metadata.link_kinds)
        self._guest_ids = set(empty_dataset.metadata.guest_ids)
        self._deferred: list[tuple[int, int, Event]] = []
        self._sequence = count()

    def defer_events(self, events: list[Event]) -> None:
        """Buffer `events` until the clock reaches them."""
        for event in events:
            heapq.heappush(self._deferred, (event["time"], next(self._sequence), event))

    @property
    def deferred_count(self) -> int:
        return len(self._deferred)

    def ingest_batch(
        self, batch: EventBatch, until: int
    ) -> tuple[list[Event], list[tuple[Event, float]]]:
        """Journal `batch`. Return its accepted events, and the due events with their arrival times.

        The clock stops at `until - 1`.
        """
        status, now = self.status, time.time()
        malformed, accepted, due = list(batch.malformed), [], []
        for event, key, arrival in zip(batch.events, batch.keys, batch.arrival_times, strict=True):
            is_additive = event["type"] in ADDITIVE_EVENT_TYPES
            if is_additive and event["time"] < self.run_date:
                status.before_run += 1
            elif reason := self._validate_event(event):
                malformed.append((event["type"], reason, to_json(event).decode()))
            elif not self.journal.register_key(key):
                status.repeated += 1
            else:
                accepted.append(event)
                status.late += is_additive and event["time"] < status.refreshed
                # A closure or a shock may be announced days ahead.
                horizon = min(status.newest + (MAX_CLOCK_JUMP if is_additive else DAY), now + DAY)
                if event["time"] <= max(horizon, batch.watermark):
                    status.newest = max(status.newest, event["time"])
                if event["time"] <= min(status.newest, until - 1):
                    due.append((event, arrival))
                else:
                    self.defer_events([event])
        status.newest = max(status.newest, batch.watermark)
        status.clock = max(status.clock, min(status.newest, until - 1))
        while self._deferred and self._deferred[0][0] <= status.clock:
            due.append((heapq.heappop(self._deferred)[2], now))
        if accepted:
            status.parcel = self.journal.add_batch(accepted)
        status.malformed -= self.journal.remove_malformed(batch.superseded_origins)
        self.journal.add_malformed(malformed)
        self.journal.save_position(batch.position)
        lag = max(now - min(batch.arrival_times, default=now), 0)
        self.journal.record_throughput(len(accepted), lag)
        status.events += len(accepted)
        status.malformed += len(malformed)
        status.tombstones += batch.tombstone_count
        status.lost += batch.lost_count
        status.data_losses = [*status.data_losses, *batch.data_losses][-MAX_DATA_LOSS_COUNT:]
        status.problem, status.warning, status.backlog = batch.problem, batch.warning, batch.backlog
        status.held = self.deferred_count
        if status.newest > status.clock:
            status.held = sum(timestamp > status.newest for timestamp, _, _ in self._deferred)
        return accepted, due

    def _validate_event(self, event: Event) -> str | None:
        """Return a rejection reason or None. Filter and cast the attributes in place."""
        if self._guest_ids and not self._guest_ids.isdisjoint(get_node_ids(event)):
            return "a guest id that many people share"
        if event["type"] == "link":
            kind = get_link_kind(event)
            if kind not in self._link_kinds and len(self._link_kinds) >= MAX_LINK_KINDS:
                return f"kind: there are more than {MAX_LINK_KINDS} kinds of link"
            self._link_kinds.add(kind)
        if raw := event.get("attributes"):
            event["attributes"] = attributes = {n: raw[n] for n in self._dtype_kinds if n in raw}
            for name, value in attributes.items():
                kind = self._dtype_kinds[name]
                try:
                    attributes[name] = _cast_attribute(value, kind)
                except ValidationError:
                    expected = "an ISO 8601 date" if kind == "M" else "a number"
                    return f"attributes.{name}: should be {expected}"
        return None


def _cast_attribute(value: object, dtype_kind: str) -> str | float | None:
    """Return `value` as a float, a date in seconds or text. A placeholder date becomes None."""
    if value is None:
        return None
    if dtype_kind == "f":
        return _NUMBER_ADAPTER.validate_python(value)
    if dtype_kind != "M":
        return str(value)
    date = _DATE_ADAPTER.validate_python(value)
    seconds = int(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    first, stop = VALID_DATE_RANGE
    return seconds if first <= seconds < stop and seconds != 0 else None
