"""An event source that replays a data set's events from a run's date on, at a given speed."""

import math
import time
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.load import load
from churnviz.data.schema import BUILT_IN_SCHEMAS
from churnviz.data.timestamps import ALWAYS, DAY, NEVER, format_iso_date, to_datetime, to_seconds
from churnviz.errors import InputError
from churnviz.learn.bundle import ModelBundle
from churnviz.streaming.events import (
    MAX_BATCH_SIZE,
    MAX_CLOCK_JUMP,
    Event,
    EventBatch,
    compute_key,
    to_records,
)
from churnviz.workspace.run import Run
lazy from churnviz.data.demo.writer import reopen_demo

DEMO_DAYS = 30


class ReplaySource:
    """`speed` is event seconds per wall-clock second. None replays without delay."""

    def __init__(self, old: Dataset, new: Dataset, columns: list[str], speed: float | None):
        self.label = f"Replay of {new.metadata.name}"
        self.start, self.until, self.speed, self._data = old.end, new.end, speed, new
        self._ids = new.nodes["id"].to_numpy()
        self._products = np.array([*new.products["id"], None], object)
        self._state_events = sorted(_create_state_events(old, new, columns), key=itemgetter("time"))
        times = [max(event["time"], self.start) for event in self._state_events]
        self._state_times = np.array(times, np.int64)
        later = [times[times >= self.start] for times in new.activity_times]
        self._times = np.sort(np.concatenate([*later, self._state_times]))
        self.event_count = len(self._times)
        identity = [new.metadata.input_hashes, self.until, self.event_count, int(self._times.sum())]
        self.fingerprint = compute_key(identity).hex()
        self.restore_position({})

    def restore_position(self, position: dict[str, Any]) -> None:
        self.cursor = position.get("replay", self.start)
        self._playback_start: tuple[float, int] | None = None

    def poll_batch(self, timeout: float) -> EventBatch:
        first = int(self._times.searchsorted(self.cursor))
        next_times = self._times[first : first + MAX_BATCH_SIZE + 1]
        batch_end = int(next_times[-1]) + 1 if len(next_times) > MAX_BATCH_SIZE else self.until
        due, now = self.until, time.time()
        if self.speed:
            self._playback_start = self._playback_start or (now, self.cursor)
            started_at, start_cursor = self._playback_start
            time.sleep(timeout)
            due = min(start_cursor + int((time.time() - started_at) * self.speed), self.until)
        start, self.cursor = self.cursor, min(batch_end, due)
        batch = EventBatch(is_caught_up=self.cursor == due, watermark=self.cursor - 1)
        if self.cursor > start:
            batch.position = {"replay": self.cursor}
        if len(next_times) and next_times[0] < self.cursor:
            for event in self._get_events(start, self.cursor):
                if self.speed:
                    now = started_at + (max(event["time"], start) + 1 - start_cursor) / self.speed
                batch.add_event(event, None, now)
        return batch

    def close(self) -> None:
        pass

    def _get_events(self, start: int, stop: int) -> list[Event]:
        state_events = self._state_events[slice(*self._state_times.searchsorted([start, stop]))]
        rows, links = (
            _slice_rows(t, start, stop) for t in (self._data.transactions, self._data.links)
        )
        transactions = {
            "client_id": self._ids[rows["node"]],
            "time": rows["time"],
            "product_id": self._products[rows["product"]],
            "amount": np.where(rows["filled"], np.nan, rows["amount"]),
            "automatic": rows["automatic"],
        }
        off_network_at = self._data.nodes["off_network_at"].to_numpy()
        link_columns = {
            "source": self._ids[links["source"]],
            "target": self._ids[links["target"]],
            "source_off_network": off_network_at[links["source"]] <= links["time"],
            "target_off_network": off_network_at[links["target"]] <= links["time"],
            "time": links["time"],
            "kind": np.array(self._data.metadata.link_kinds, object)[links["kind"]],
            "weight": links["weight"],
        }
        events = to_records("transaction", transactions) + to_records("link", link_columns)
        return sorted(state_events + events, key=itemgetter("time"))


def open_replay(
    run: Run, data: Path | None, until: str | None, settings: Path | None, speed: float | None
) -> ReplaySource:
    """Return a replay of the directory `data`, or of the demo's next month if `data` is None."""
    run_data, feature_spec = run.dataset(), ModelBundle.open(run.directory).vocabulary
    new_data = load(data, until, settings=settings) if data else _simulate_demo_future(run, until)
    name, date = data or "The demo", format_iso_date(run_data.end)
    if new_data.end < run_data.end or (new_data.end == run_data.end and not until):
        raise InputError(f"{name} has no events from the run's date on, {date}.")
    if new_data.start > run_data.end + MAX_CLOCK_JUMP:
        raise InputError(
            f"{name} starts on {format_iso_date(new_data.start)}, long after the run's date, "
            f"{date}, so every client would look silent. Add the days between, or make a newer "
            "run."
        )
    if not new_data.nodes["id"].isin(run_data.nodes["id"]).any():
        raise InputError(f"{name} names none of the clients of run {run.id}.")
    for schema in BUILT_IN_SCHEMAS:
        if new_data.events[schema].empty and not run_data.events[schema].empty:
            raise InputError(f"Run {run.id} was made with {schema.name}, and {name} has none.")
    return ReplaySource(run_data, new_data, feature_spec.client_columns, speed)


def _simulate_demo_future(run: Run, until: str | None) -> Dataset:
    metadata = run.manifest.about
    if not (metadata.simulated and run.source_directory):
        raise InputError(f"Run {run.id} was not built on the demo. Use --replay DATA.")
    simulation = reopen_demo(run.source_directory)
    end = to_seconds(until) if until else run.manifest.as_of + DEMO_DAYS * DAY
    future = simulation.future(max(math.ceil((end - simulation.end) / DAY), 0))
    return load(future.tables, to_datetime(end), settings={"name": metadata.name})


def _slice_rows(table: pd.DataFrame, start: int, stop: int) -> dict[str, np.ndarray]:
    rows = slice(*table["time"].to_numpy().searchsorted([start, stop]))
    return {name: table[name].to_numpy()[rows] for name in table.columns}


def _create_state_events(run_data: Dataset, new_data: Dataset, columns: list[str]) -> list[Event]:
    """Return the client, exit, product and shock events in `new_data` that `run_data` lacks."""
    nodes = new_data.nodes
    old_indices = pd.Index(run_data.nodes["id"]).get_indexer(nodes["id"])

    def get_old_values(name: str, default: object) -> np.ndarray:
        return np.append(run_data.nodes[name].to_numpy(), [default])[old_indices]

    # An incremental export cannot retract existing values.
    is_full_export = new_data.start <= run_data.start and new_data.metadata.has_client_table
    joined_at = nodes["joined_at"]
    is_join_changed = (joined_at != get_old_values("joined_at", ALWAYS)) & (joined_at > ALWAYS)
    is_consent_changed = nodes["do_not_contact"] != get_old_values("do_not_contact", False)
    is_consent_changed &= nodes["do_not_contact"] | is_full_export
    is_new = nodes["enrolled_at"] < get_old_values("enrolled_at", NEVER)
    changed = nodes[
        (is_new | is_join_changed | is_consent_changed) & (nodes["enrolled_at"] < NEVER)
    ]
    clients = {
        "client_id": changed["id"],
        "time": changed["enrolled_at"],
        "joined_at": changed["joined_at"].astype(object).where(is_join_changed, None),
        "do_not_contact": changed["do_not_contact"].astype(object).where(is_consent_changed, None),
    }
    products = _subtract_rows(new_data.products, run_data.products)
    products = products[products["first_seen"] == ALWAYS]
    products = products.rename(columns={"id": "product_id", "first_seen": "time"})
    new, old = (
        d.shocks.assign(products=d.shocks["products"].map(";".join)) for d in (new_data, run_data)
    )
    shocks = new_data.shocks.loc[_subtract_rows(new, old).index]
    return [
        *to_records("product", dict(products.items())),
        *to_records("client", clients),
        *_create_attribute_events(run_data, new_data, columns),
        *_create_closure_events(run_data, new_data),
        *to_records("shock", dict(shocks.assign(products=shocks["products"].map(list)).items())),
    ]


def _create_closure_events(run_data: Dataset, new_data: Dataset) -> list[Event]:
    """Return the exits, reopenings and retractions that turn the old closures into the new."""
    old, new = (_replace_nodes_with_ids(data.closures, data) for data in (run_data, new_data))
    key_columns = ["node", "closed_at", "reported_at"]
    added = new.loc[_subtract_rows(new[key_columns], old[key_columns]).index]
    removed = _subtract_rows(old[key_columns], new[key_columns])
    # An incremental export cannot retract existing values.
    if new_data.start > run_data.start or new.empty:
        removed = removed[:0]
    removed = removed[removed["node"].isin(new_data.nodes["id"])]
    reopened = _subtract_rows(new, old).query(f"reopened_at < {NEVER}")
    reopened_at = np.maximum(reopened["reopened_at"], reopened["reported_at"] + 1)
    reopenings = {
        "client_id": pd.concat([removed["node"], reopened["node"]], ignore_index=True),
        "time": np.append(removed["reported_at"], reopened_at),
    }
    exits = {
        "client_id": added["node"],
        "time": added["reported_at"],
        "closed_at": added["closed_at"],
        "reason": added["reason"].replace("", None),
    }
    events = [event | {"reopened": True} for event in to_records("client", reopenings)]
    return events + to_records("exit", exits)


def _create_attribute_events(run_data: Dataset, new_data: Dataset, names: list[str]) -> list[Event]:
    columns = [name for name in names if name in new_data.attributes]
    old, new = (
        _replace_nodes_with_ids(data.attributes[["node", "valid_from", *columns]], data)
        for data in (run_data, new_data)
    )
    rows = _subtract_rows(new, old) if columns else new[:0]
    enrolled_at = new_data.nodes["enrolled_at"].to_numpy()[new_data.attributes["node"][rows.index]]
    events = {
        "client_id": rows["node"],
        "time": np.maximum(rows["valid_from"], enrolled_at),
        "valid_from": rows["valid_from"],
        "attributes": pd.Series(to_records(None, dict(rows[columns].items())), dtype=object),
    }
    return to_records("client", events)


def _replace_nodes_with_ids(table: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    return table.assign(node=data.nodes["id"].array.take(table["node"].to_numpy()))


def _subtract_rows(rows: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    new, old = (pd.util.hash_pandas_object(table, index=False) for table in (rows, others))
    return rows[~new.isin(old)]
