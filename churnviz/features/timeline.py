"""Every node's events in time order, in one CSR-style table that tasks share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numba
import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_exits
from churnviz.data.memory_map import iter_chunks, open_array
from churnviz.data.ranges import expand_ranges
from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.features.event_encoding import ENCODING_WIDTH, encode_events
from churnviz.features.spec import FeatureSpec
from churnviz.features.table_spec import ACCOUNTS, EventFeatureSpec
from churnviz.graph.pair_counts import count_pairs, list_rows, sum_matrices
from churnviz.graph.snapshot import CONTACT_DAYS, find_referral_kinds

# Event kinds, from the perspective of the row's node. The first four count as activity.
PURCHASE, REDEMPTION, SELF_LINK, LINK_OUT, LINK_IN, CONTACT_EXIT, OWN_EXIT, AUTOMATIC = range(8)
# Kinds for the rows of declared event tables.
DECLARED_ACTIVITY, DECLARED_OTHER = 8, 9
KIND_COUNT = 10

COLUMN_DTYPES = {
    "time": np.int64,
    "kind": np.int8,
    "other": np.int32,
    "slot": np.int8,
    "amount": np.float32,
    "flag": np.bool_,
}
TABLE_DTYPES = {"node": np.int32, **COLUMN_DTYPES}
_NO_ENCODINGS = np.zeros((0, ENCODING_WIDTH), np.float32)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Node n has rows `starts[n]` to `starts[n + 1]`. Queries return only times before `end`."""

    starts: np.ndarray
    time: np.ndarray
    kind: np.ndarray
    other: np.ndarray
    """The product of a transaction, the other node of a link or a contact's exit, the row of
    `encodings` for an event of a declared table, else -1."""
    slot: np.ndarray
    """The index of the product or link kind in the `FeatureSpec`, else -1."""
    amount: np.ndarray
    """A transaction's amount, a link's weight, or the link count with a churned contact."""
    flag: np.ndarray
    """By kind: the amount is imputed, the link is off-network, or the churner referred the node."""
    end: int
    encodings: np.ndarray = field(default_factory=_NO_ENCODINGS.copy)
    """[row, ENCODING_WIDTH]: the result of `encode_events` for all declared tables."""

    @classmethod
    def from_dataset(cls, view: Dataset, spec: FeatureSpec) -> Self:
        tables, encodings = zip(*iter_event_tables(view, spec), strict=True)
        timeline = cls.from_tables(tables, len(view.nodes), view.end)
        return replace(timeline, encodings=np.concatenate(encodings))

    @classmethod
    def from_tables(
        cls, tables: Sequence[pd.DataFrame | np.ndarray], node_count: int, end: int
    ) -> Self:
        """Sort the rows of `tables`, with the columns `TABLE_DTYPES`. Ties keep their order."""

        def concatenate_column(name: str) -> np.ndarray:
            return np.concatenate([np.asarray(table[name], TABLE_DTYPES[name]) for table in tables])

        node = concatenate_column("node")
        starts = np.append(0, np.bincount(node, minlength=node_count).cumsum())
        order = _sort_by_node(node, np.argsort(concatenate_column("time"), kind="stable"), starts)
        columns = {name: concatenate_column(name).take(order) for name in COLUMN_DTYPES}
        return cls(starts=starts, end=end, **columns)

    @property
    def node_count(self) -> int:
        return len(self.starts) - 1

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        """The arrays with one value for each row, as one argument for compiled functions."""
        return self.time, self.kind, self.other, self.slot, self.amount, self.flag

    def truncate_at(self, cutoff: int) -> Self:
        return replace(self, end=min(cutoff, self.end))

    def find_first_rows(self, nodes: np.ndarray, timestamp: int | np.ndarray) -> np.ndarray:
        """Return each node's first row at or after `min(timestamp, end)`, else its stop row."""
        timestamps = np.minimum(np.full(len(nodes), timestamp, dtype=np.int64), self.end)
        return _search_sorted_rows(self.starts, self.time, nodes.astype(np.int64), timestamps)

    def find_rows(
        self, nodes: np.ndarray, start: int | np.ndarray, stop: int | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in [start, stop), and for each the index of its node in `nodes`."""
        return expand_ranges(self.find_first_rows(nodes, start), self.find_first_rows(nodes, stop))

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        for name in ("starts", "end", "encodings", *COLUMN_DTYPES):
            np.save(directory / f"{name}.npy", getattr(self, name))

    @classmethod
    def open(cls, directory: Path) -> Self:
        arrays = {n: open_array(directory / f"{n}.npy") for n in ("starts", *COLUMN_DTYPES)}
        if (directory / "encodings.npy").exists():  # A format 1 checkpoint has none.
            arrays["encodings"] = open_array(directory / "encodings.npy")
        return cls(end=int(np.load(directory / "end.npy")), **arrays)


def iter_event_tables(
    view: Dataset, spec: FeatureSpec
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yield all events in chunks, each with the rows that it adds to `Timeline.encodings`."""
    for table in chain(
        iter_interaction_tables(view, spec), build_exit_tables(view, get_exits(view), spec)
    ):
        yield table, _NO_ENCODINGS
    specs = {table.name: table for table in spec.events}
    # Activity counts even if the models were trained without its table.
    sources = [
        (rows, specs.get(schema.name), schema.is_activity)
        for schema, rows in view.events.items()
        if schema.is_declared and (schema.name in specs or schema.is_activity)
    ]
    if spec.accounts:
        openings = view.accounts.rename(columns={"opened_at": "time"})
        account_spec = EventFeatureSpec(name=ACCOUNTS, is_activity=False, **dict(spec.accounts))
        sources.append((openings[openings["time"] > ALWAYS], account_spec, False))
    encoding_count = 0
    for table, table_spec, is_activity in sources:
        kind = DECLARED_ACTIVITY if is_activity else DECLARED_OTHER
        for rows in iter_chunks(table):
            vectors, index = encode_events(rows, table_spec)
            index += encoding_count
            encoding_count += len(vectors)
            yield _build_table(rows["node"], rows["time"], kind, index, -1, 0, False), vectors


def build_event_tables(view: Dataset, spec: FeatureSpec) -> list[pd.DataFrame]:
    """Return the transactions, links and exits of `view`, for `Timeline.from_tables`."""
    return [*iter_interaction_tables(view, spec), *build_exit_tables(view, get_exits(view), spec)]


def iter_interaction_tables(view: Dataset, spec: FeatureSpec) -> Iterator[pd.DataFrame]:
    """Yield chunks of the events of transactions, then of outgoing and of incoming links."""
    slots = _map_to_slots(view.products["id"].tolist(), spec.products)
    for rows in iter_chunks(view.transactions):
        node, product, amount = (rows[name].to_numpy() for name in ("node", "product", "amount"))
        kind = np.where(amount < 0, np.int8(REDEMPTION), np.int8(PURCHASE))
        kind[rows["automatic"]] = AUTOMATIC
        yield _build_table(
            node, rows["time"], kind, product, slots[product], amount, rows["filled"]
        )

    slots = _map_to_slots(view.metadata.link_kinds, spec.link_kinds)
    for columns in (("source", "target", "time"), ("target", "source", "time")):
        for links in iter_chunks(view.links):
            node, other, time = (links[name].to_numpy() for name in columns)
            is_sent, is_self_link = columns[0] == "source", node == other
            kind = np.where(is_self_link, np.int8(SELF_LINK), LINK_OUT if is_sent else LINK_IN)
            flag = _is_off_network(view, other, time)
            table = _build_table(
                node, time, kind, other, slots[links["kind"]], links["weight"], flag
            )
            yield table if is_sent or not is_self_link.any() else table[~is_self_link]


def build_exit_tables(
    view: Dataset, exit_rows: pd.DataFrame, spec: FeatureSpec
) -> list[pd.DataFrame]:
    """Return the events of `exit_rows` for the churners' contacts, and for the churners."""
    own_exits = _build_table(exit_rows["node"], exit_rows["known"], OWN_EXIT, -1, -1, 0, False)
    return [_build_contact_exit_table(view, exit_rows, spec.referral_pattern), own_exits]


def _build_table(*values: object) -> pd.DataFrame:
    """Return an event table from one array or scalar for each column of `TABLE_DTYPES`."""
    pairs = zip(TABLE_DTYPES.items(), values, strict=True)
    columns: dict[str, np.ndarray] = {
        name: np.asarray(value, dtype) for (name, dtype), value in pairs
    }
    return pd.DataFrame(columns, copy=False)


def _map_to_slots(names: list[str], selected_names: list[str]) -> np.ndarray:
    """Return each name's index in `selected_names`, else -1. An extra last entry maps -1 to -1."""
    slot_by_name = {name: slot for slot, name in enumerate(selected_names)}
    return np.array([*(slot_by_name.get(name, -1) for name in names), -1], np.int8)


def _is_off_network(view: Dataset, node: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return whether each `node` was not a client at `time`, regardless of later enrolment."""
    is_off_network = view.nodes["enrolled_at"].to_numpy()[node] > time
    if not view.metadata.has_client_table:
        is_off_network &= view.nodes["off_network_at"].to_numpy()[node] <= time
    return is_off_network


def _build_contact_exit_table(
    view: Dataset, exit_rows: pd.DataFrame, referral_pattern: str
) -> pd.DataFrame:
    """Return one event per contact of each churner, at the time that the exit became known."""
    churners, exit_time, known_at = exit_rows[["node", "time", "known"]].to_numpy(np.int64).T
    is_churner = np.bincount(churners, minlength=len(view.nodes)) > 0
    referral_kinds = find_referral_kinds(view.metadata.link_kinds, referral_pattern)
    # Sorted by churner and date, so that one binary search finds the next exit after each link.
    width = len(exit_rows) + 1
    keys = np.sort(np.append(churners * width + np.arange(len(exit_rows)), len(view.nodes) * width))
    shape = len(exit_rows), len(view.nodes)

    def iter_link_counts() -> Iterator[sparse.csr_array]:
        """Yield [exit, contact]: the links in the real part, and referrals in the imaginary."""
        for links in iter_chunks(view.links, len(view.nodes)):
            source, target, time, kind = (
                links[n].to_numpy() for n in ("source", "target", "time", "kind")
            )
            for churner, contact in ((source, target), (target, source)):
                rows = np.flatnonzero(is_churner[churner] & (source != target))
                search_keys = churner[rows].astype(np.int64) * width + known_at.searchsorted(
                    time[rows]
                )
                matched_node, exit_index = np.divmod(keys[keys.searchsorted(search_keys)], width)
                is_referral = np.isin(kind[rows], referral_kinds)
                is_current = is_referral | (
                    time[rows] >= exit_time[exit_index] - CONTACT_DAYS * DAY
                )
                is_current &= matched_node == churner[rows]
                yield count_pairs(exit_index[is_current], contact[rows[is_current]], shape)
                if churner is source and (is_referral := is_referral & is_current).any():
                    yield 1j * count_pairs(
                        exit_index[is_referral], contact[rows[is_referral]], shape
                    )

    counts = sum_matrices(iter_link_counts(), shape)
    # `exit_rows` is sorted by date and node, so each node's rows are sorted too.
    exit_index, link_counts, is_referrer = list_rows(counts), counts.data.real, counts.data.imag > 0
    time, churner = known_at[exit_index], churners[exit_index]
    return _build_table(counts.indices, time, CONTACT_EXIT, churner, -1, link_counts, is_referrer)


@numba.njit(cache=True)
def _sort_by_node(node: np.ndarray, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the row indices `order`, stably sorted by their `node`."""
    sorted_order, cursor = np.empty(len(node), np.int64), starts.copy()
    for event in order:
        sorted_order[cursor[node[event]]] = event
        cursor[node[event]] += 1
    return sorted_order


@numba.njit(cache=True)
def _search_sorted_rows(
    starts: np.ndarray, time: np.ndarray, nodes: np.ndarray, timestamps: np.ndarray
) -> np.ndarray:
    rows = np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        low, high = starts[nodes[i]], starts[nodes[i] + 1]
        while low < high:
            middle = (low + high) // 2
            if time[middle] < timestamps[i]:
                low = middle + 1
            else:
                high = middle
        rows[i] = low
    return rows
