"""Assigns each client to one group of each sensitive column."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from churnviz.data.sensitive_columns import is_age_column, is_sensitive_trait
from churnviz.data.timestamps import to_datetime
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.run import Run

MIN_REPORTED_COUNT = 10
"""A group with fewer clients gets no figures and no label, because they could identify a client."""
MIN_COMPARED_COUNT = 30
"""A group with fewer clients is not flagged, and is not the reference for other groups."""
MAX_GROUP_COUNT = 20
POOLED_LABEL, MISSING_LABEL = "(Rarer values)", "(Not given)"

_AGE_EDGES = (30, 40, 50, 60)
_AGE_LABELS = ["Under 30", "30 to 39", "40 to 49", "50 to 59", "60 and over"]
_QUARTILE_LABELS = ["Lowest quarter", "Second quarter", "Third quarter", "Highest quarter"]
_MISSING_PATTERN = re.compile(
    r"(?i)|[-?]|n/?a|null|unknown|unspecified|not (given|stated|known)|prefer not to (say|answer)"
)
_MAX_AGE, _MAX_CODE_COUNT = 120, 12


@dataclass(frozen=True, eq=False)
class SensitiveColumn:
    name: str
    labels: list[str]
    """Ends with `POOLED_LABEL` and `MISSING_LABEL`."""
    codes: np.ndarray
    """Each node's index into `labels`."""

    def sum_by_group(self, nodes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the number of `nodes` in each group, or the sum of their `weights`."""
        return np.bincount(self.codes[nodes], weights, len(self.labels))

    def get_compared_mask(self, counts: np.ndarray) -> np.ndarray:
        """Return which groups have a value of their own, and enough `counts` to be compared."""
        return (counts >= MIN_COMPARED_COUNT) & (np.arange(len(counts)) < len(counts) - 2)


class _Table(NamedTuple):
    view_name: str
    time_column: str
    prefix: str
    describes_clients: bool = True
    """If not, its `age` or `title` is that of an event."""


@shared_cache(4)
def read_sensitive_columns(run: Run) -> list[SensitiveColumn]:
    """Return the sensitive and age columns of every table, with each client's latest value.

    They come from the run's input data, so it does not matter whether the models read them.
    """
    tables = [_Table("attributes", "valid_from", "")]
    if (run.directory / "data" / "accounts.parquet").exists():
        tables.append(_Table("accounts", "opened_at", "accounts."))
    tables += [
        _Table(schema.view_name, "time", f"{schema.name}.", schema.is_snapshot)
        for schema in run.event_schemas
        if schema.is_declared
    ]
    node_count = int(run.sql("SELECT max(node) + 1 FROM nodes").iloc[0, 0])
    columns: list[SensitiveColumn] = []
    for table in tables:
        for name in run.sql(f"FROM {_quote(table.view_name)} LIMIT 0").columns:
            is_event_property = is_age_column(name) or "title" in name
            if not (is_sensitive_trait(name) or is_age_column(name)) or (
                is_event_property and not table.describes_clients
            ):
                continue
            if len(rows := _query_latest_values(run, table, name)):
                is_duplicate = any(column.name == name for column in columns)
                values = rows.set_index("node")["value"].rename(table.prefix * is_duplicate + name)
                columns.append(group_clients(values, node_count, run.manifest.as_of))
    return columns


def _query_latest_values(run: Run, table: _Table, name: str) -> pd.DataFrame:
    """Return each `node` and its latest non-null `value`."""
    rows = f"""(SELECT node, {table.time_column} AS time, {_quote(name)} AS value
                FROM {_quote(table.view_name)}) WHERE value IS NOT NULL"""
    if table.view_name == "attributes":  # It mostly has one row for each node.
        values = run.sql(f"SELECT node, value FROM {rows}")
        if np.bincount(values["node"]).max(initial=0) <= 1:
            return values
    return run.sql(f"SELECT node, arg_max(value, (time, value)) AS value FROM {rows} GROUP BY node")


def group_clients(values: pd.Series, node_count: int, as_of: int) -> SensitiveColumn:
    """Group the non-null `values`, which are indexed by node and named after their column."""
    value_codes, distinct = pd.factorize(values)
    value_counts = np.bincount(value_codes)
    groups = _group_distinct_values(str(values.name), pd.Series(distinct), value_counts, as_of)
    sizes = pd.Series(value_counts).groupby(groups, observed=True).sum()
    named = sizes[sizes >= MIN_REPORTED_COUNT].nlargest(MAX_GROUP_COUNT).index
    labels = [str(label) for label in groups.categories if label in named]
    indices = pd.Index(labels).get_indexer(groups.astype(object))
    indices = np.where(indices < 0, len(labels) + groups.isna(), indices)
    codes = np.full(node_count, len(labels) + 1, np.int8)
    codes[values.index] = indices[value_codes]
    return SensitiveColumn(str(values.name), [*labels, POOLED_LABEL, MISSING_LABEL], codes)


def _group_distinct_values(
    name: str, values: pd.Series, counts: np.ndarray, as_of: int
) -> pd.Categorical:
    """Return the group of each of `values`, of which there are `counts`. NaN is not given."""
    today = pd.Timestamp(to_datetime(as_of).date())
    if values.dtype.kind == "M":
        if not is_age_column(name):  # Such as the date on which a disability was registered.
            return pd.Categorical(["Has a date"] * len(values))
        is_before_birthday = values.dt.strftime("%m%d") > today.strftime("%m%d")
        return _group_ages(today.year - values.dt.year - is_before_birthday)
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    if is_age_column(name):
        for ages in (numbers, today.year - numbers):  # An age, or a year of birth.
            if counts[ages.between(_MAX_CODE_COUNT + 1, _MAX_AGE)].sum() > counts.sum() / 2:
                return _group_ages(ages)
    if values.dtype.kind != "f":
        return _group_texts(values.astype("str").str.strip(), counts)
    if len(values) <= _MAX_CODE_COUNT or (len(values) <= 100 and (numbers % 1 == 0).all()):
        return _group_texts(numbers.map("{:.15g}".format), counts)
    edges = np.quantile(numbers, [0.25, 0.5, 0.75], weights=counts, method="inverted_cdf")
    return pd.Categorical.from_codes(np.searchsorted(edges, numbers), pd.Index(_QUARTILE_LABELS))


def _group_ages(ages: pd.Series) -> pd.Categorical:
    """An age of 0 or above `_MAX_AGE` is a placeholder for an unknown one."""
    codes = np.where((ages > 0) & (ages <= _MAX_AGE), np.digitize(ages, _AGE_EDGES), -1)
    return pd.Categorical.from_codes(codes, pd.Index(_AGE_LABELS))


def _group_texts(texts: pd.Series, counts: np.ndarray) -> pd.Categorical:
    """Texts that differ only in case are one group, with the most frequent spelling."""
    by_frequency = pd.DataFrame({"text": texts, "count": -counts}).sort_values(["count", "text"])
    spellings = by_frequency.groupby(texts.str.casefold())["text"].transform("first").sort_index()
    labels = sorted(
        (text for text in set(spellings) if not _MISSING_PATTERN.fullmatch(text)),
        key=lambda text: re.sub(r"\d+", lambda digits: digits[0].zfill(12), text.casefold()),
    )
    index = pd.Index(labels, dtype="str")
    return pd.Categorical.from_codes(index.get_indexer(spellings), index)


def _quote(identifier: str) -> str:
    return '"{}"'.format(identifier.replace('"', '""'))
