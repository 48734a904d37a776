"""Decide whether two exports describe the same clients, from a sample of client histories.

Names, paths and ids alone are insufficient: two banks may both number their clients from 1. Each
sampled id's history is compared with that of the same id in the other export, and with that of the
next id, which estimates the agreement by chance.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pyarrow import dataset as arrow_dataset

from churnviz.data.dataset import Dataset, build_is_client_expression, read_schemas
from churnviz.data.schema import TableSchema
from churnviz.data.sql import connect_duckdb
from churnviz.data.timestamps import ALWAYS, DAY

SAMPLE_SIZE = 256
MIN_OBSERVATION_COUNT = 20
"""The observations that a signal requires, excluding those that would agree by chance."""
MIN_AGREEMENT = 0.4
"""0 is chance and 1 is identity. Low, since a later export may restate or add rows."""
MIN_ID_OVERLAP = 0.1

_QUARTER_HOUR = 900  # Every time zone's offset is a multiple of it.
_SIGNALS = (["joined_day"], ["day"], ["day", "second"], ["day", "amount"])

type Fingerprint = pd.DataFrame
"""A row for each sampled `client_id` and active `day`, with the day's total `amount`, its last
event's `second` within the quarter hour, and the client's `joined_day`. NaN where unknown."""


class DatasetMatch(IntEnum):
    """In ascending order of precedence, for combining the results of a data set's runs."""

    DISJOINT = 0
    """At most `MIN_ID_OVERLAP` of the sampled ids are shared."""
    UNDECIDED = 1
    """Ids are shared, but no signal has enough observations."""
    DIFFERENT = 2
    SAME = 3


class DatasetExport:
    """The clients and events of one export, queried without a copy."""

    def __init__(
        self, tables: Mapping[str, object], schemas: Iterable[TableSchema], has_client_table: bool
    ) -> None:
        self._tables, self._is_client_sql = tables, build_is_client_expression(has_client_table)
        self._events_query = " UNION ALL ".join(
            f"""SELECT {schema.key} AS node, time, {schema.amount or 0} AS amount
                FROM "{schema.view_name}" WHERE {schema.key} IN (SELECT node FROM sampled)"""
            for schema in schemas
        )

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        tables = {schema.view_name: rows for schema, rows in data.events.items()}
        tables["nodes"] = data.nodes.assign(node=np.arange(len(data.nodes)))
        return cls(tables, data.events, data.metadata.has_client_table)

    @classmethod
    def from_directory(cls, directory: Path, has_client_table: bool) -> Self:
        schemas = read_schemas(directory)
        names = ["nodes", *(schema.view_name for schema in schemas)]
        tables = {name: arrow_dataset.dataset(directory / f"{name}.parquet") for name in names}
        return cls(tables, schemas, has_client_table)

    def compute_fingerprint(self, client_ids: list[str] | None = None) -> Fingerprint:
        """Fingerprint those of `client_ids` that are clients here, or by default a sample."""
        selection = f"ORDER BY hash(id) LIMIT {SAMPLE_SIZE}"
        if client_ids is not None:
            selection = "WHERE id IN (SELECT unnest($ids::VARCHAR[]))"
        events = self._events_query or "SELECT 0 AS node, 0 AS time, 0 AS amount WHERE false"
        query = f"""
            WITH sampled AS (FROM clients {selection}), events AS ({events})
            SELECT id AS client_id, (nullif(joined_at, {ALWAYS}) // {DAY})::DOUBLE AS joined_day,
                   (time // {DAY})::DOUBLE AS "day",
                   nullif(max(time) % {_QUARTER_HOUR}, 0)::DOUBLE AS "second",
                   nullif(round(sum(abs(amount)), 2), 0)::DOUBLE AS amount
            FROM sampled LEFT JOIN events USING (node) GROUP BY ALL ORDER BY ALL"""
        return self._run_query(query, None if client_ids is None else {"ids": client_ids})

    @cached_property
    def has_sequential_ids(self) -> bool:
        """Whether the ids are sequential numbers, which can collide with another company's."""
        query = r"""
            WITH numbers AS (
                SELECT try_cast(regexp_replace(id, '\D', '', 'g') AS HUGEINT) AS number
                FROM clients),
            gaps AS (SELECT number - lag(number) OVER (ORDER BY number) AS gap FROM numbers)
            SELECT count(*) FILTER (gap BETWEEN 1 AND 10) >= count(*) / 2 FROM gaps"""
        return bool(self._run_query(query, None).iloc[0, 0])

    def _run_query(self, query: str, parameters: dict[str, list[str]] | None) -> pd.DataFrame:
        with connect_duckdb() as database:
            for name, table in self._tables.items():
                database.register(name, table)
            database.execute(f"CREATE VIEW clients AS FROM nodes WHERE {self._is_client_sql}")
            return database.execute(query, parameters).df()


def build_fingerprint_from_events(events: list[tuple[str, int]]) -> Fingerprint:
    """Build a fingerprint from (client id, time) pairs."""
    table = pd.DataFrame(events, columns=["client_id", "time"])
    table = table.assign(day=table["time"] // DAY).groupby(["client_id", "day"]).max().reset_index()
    second = table.pop("time") % _QUARTER_HOUR
    return table.assign(second=second.mask(second == 0), amount=np.nan, joined_day=np.nan)


def compare_fingerprints(sample: Fingerprint, other: Fingerprint) -> DatasetMatch:
    """Compare `sample` with `other`, the fingerprint of the same ids in another export.

    One agreeing signal is enough, since a wrong DIFFERENT would lose opt-outs and hold-outs.
    """
    shared_ids = pd.Index(np.intersect1d(sample["client_id"].unique(), other["client_id"].unique()))
    first_day = max(sample["day"].min(), other["day"].min())
    last_day = min(sample["day"].max(), other["day"].max())
    aligned_pair = []
    for fingerprint in (sample, other):
        client_index = shared_ids.get_indexer(fingerprint["client_id"])
        day = fingerprint["day"].where(fingerprint["day"].between(first_day, last_day))
        aligned = fingerprint.drop(columns="client_id").assign(client=client_index, day=day)
        aligned_pair.append(aligned[client_index >= 0].astype(float))
    agreements = [k for s in _SIGNALS for k in _measure_agreement(aligned_pair, s, len(shared_ids))]
    if agreements and max(agreements) >= MIN_AGREEMENT:
        return DatasetMatch.SAME
    if len(shared_ids) <= MIN_ID_OVERLAP * sample["client_id"].nunique():
        return DatasetMatch.DISJOINT
    return DatasetMatch.DIFFERENT if agreements else DatasetMatch.UNDECIDED


def _measure_agreement(pair: list[pd.DataFrame], signal: list[str], id_count: int) -> list[float]:
    """Return Cohen's kappa for each shift of the dates that a change of time zone could cause."""
    observations = (aligned[["client", *signal]].dropna().drop_duplicates() for aligned in pair)
    smaller, larger = sorted(observations, key=len)
    if len(smaller) < MIN_OBSERVATION_COUNT:
        return []
    larger_hashes = pd.util.hash_pandas_object(larger, index=False)
    agreements = []
    for day_shift in (0, -1, 1):
        shifted = smaller.assign(**{signal[0]: smaller[signal[0]] + day_shift})
        rotated = shifted.assign(client=(shifted["client"] + 1) % id_count)
        observed, expected = (
            pd.util.hash_pandas_object(rows, index=False).isin(larger_hashes).mean()
            for rows in (shifted, rotated)
        )
        if len(smaller) * (1 - expected) < MIN_OBSERVATION_COUNT:
            return []
        agreements.append((observed - expected) / (1 - expected))
    return agreements
