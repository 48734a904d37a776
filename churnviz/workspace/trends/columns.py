"""Each client's group and annual margin, as known at the start of each month."""

import glob
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from churnviz.data.spending import (
    NegativeAmounts,
    classify_negative_amounts,
    get_spending_sql,
    select_last_year,
)
from churnviz.data.sql import connect_duckdb
from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.errors import InputError
from churnviz.formatting import format_column_label
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client_groups import MISSING_LABEL, group_values
from churnviz.workspace.queries.value import BASIS_COLUMNS, ValueMeasure, get_value_measure
from churnviz.workspace.run import Run
from churnviz.workspace.trends.column_sources import iter_client_values, list_sources
from churnviz.workspace.trends.history import TenureHistory, read_history

TENURE, SEGMENT = "tenure", "segment"
_TENURE_BANDS = {
    "Under 6 months": 0,
    "6 to 12 months": 0.5,
    "1 to 2 years": 1,
    "2 to 5 years": 2,
    "5 years or more": 5,
}


@dataclass(frozen=True, eq=False)
class MonthlyValues:
    """One value for each node, which may change at the start of a month."""

    initial: np.ndarray
    changes: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """By month, ascending: distinct nodes, and their values from that month's start."""

    def iter_values(self, months: Iterable[int]) -> Iterator[np.ndarray]:
        """Yield the values at the start of each of the ascending `months`, in a reused array."""
        values = self.initial.copy() if self.changes else self.initial
        pending = list(reversed(self.changes))
        for month in months:
            while pending and pending[-1] <= month:
                nodes, new_values = self.changes[pending.pop()]
                values[nodes] = new_values
            yield values


@dataclass(frozen=True, eq=False)
class GroupColumn:
    name: str
    labels: list[str]
    codes: MonthlyValues
    """Indices into `labels`."""
    known_from: int = ALWAYS
    """The first month in which any client has a value."""

    @property
    def label(self) -> str:
        return format_column_label(self.name)


def create_single_group(history: TenureHistory) -> GroupColumn:
    codes = MonthlyValues(np.zeros(len(history.joined_at), np.int16))
    return GroupColumn("", ["All clients"], codes)


def list_group_columns(run: Run) -> list[str]:
    """Return the client columns, then the derived ones that no client column shadows."""
    derived = [TENURE] if (read_history(run).joined_at > ALWAYS).any() else []
    derived += [SEGMENT] if run.has("history") and has_data(run, "segments") else []
    return list(dict.fromkeys([*list_sources(run), *derived]))


def get_excluded_columns(run: Run) -> dict[str, str]:
    """Return why the models read none of these columns, such as a leak of the outcome."""
    if not (unscoped_run := run.open_unscoped()).has(ModelComparison.document_name):
        return {}
    reasons = {
        entry.column: "the build screened it out" if run.is_scoped else entry.reason
        for entry in ModelComparison.read(unscoped_run).columns_left_out
    }
    # `branch` is a group by definition, even with too many values to be a feature.
    names = {n: source.qualified_name for n, source in list_sources(run).items() if n != "branch"}
    return {name: reasons[key] for name, key in names.items() if key in reasons}


def read_group_column(run: Run, name: str) -> GroupColumn:
    """Return the column `name`, given in any letter case. Do not mutate it."""
    names = list_group_columns(run)
    matches = [
        n for n in names if format_column_label(n).lower() == format_column_label(name).lower()
    ]
    if not matches:
        choices = f"It has: {', '.join(names)}." if names else "It has none."
        raise InputError(f"Run {run.id} has no client column '{name}'. {choices}")
    return _read_group_column(run.directory, name if name in names else matches[0])


def read_margins(run: Run) -> tuple[ValueMeasure, MonthlyValues]:
    """Return the run's value measure, and each node's annual margin by that measure."""
    return _read_margins(run.directory)


@shared_cache(64)
def _read_group_column(run_directory: Path, name: str) -> GroupColumn:
    run = Run(run_directory)
    history = read_history(run)
    if source := list_sources(run).get(name):
        node, known_at, values = source.read_rows(run)
    elif name == TENURE:
        return _build_tenure_column(history)
    else:
        # A segment is computed from the data before its cutoff, so it is known at that cutoff.
        table = read_run_table(
            run_directory, "history", columns=["node", "cutoff", name], read_dictionary=[name]
        ).to_pandas()
        node, known_at = table["node"].to_numpy(), table["cutoff"].to_numpy() - 1
        values = table[name]
    is_given = values.notna().to_numpy()
    given_codes, groups = group_values(name, values[is_given])
    labels = [*(label for label, _ in groups), MISSING_LABEL]
    codes = np.full(len(values), len(groups), np.int16)
    codes[is_given] = given_codes
    known_from = history.find_months(known_at[is_given].min(initial=history.as_of)) + 1
    monthly_codes = _build_monthly_values(history, node, known_at, codes, len(groups))
    return GroupColumn(name, labels, monthly_codes, int(known_from))


def _build_monthly_values(
    history: TenureHistory,
    node: np.ndarray,
    known_at: np.ndarray,
    values: np.ndarray,
    default: float,
) -> MonthlyValues:
    """Apply each row from the month after `known_at`. Each node's rows ascend in `known_at`."""
    month = history.find_months(known_at) + 1
    order = month.argsort(kind="stable")
    months = range(history.months.start, history.months.stop + 1)
    stops = month[order].searchsorted(np.array(months, month.dtype), "right")
    current, changes = np.full(len(history.joined_at), default, values.dtype), {}
    for number, rows in zip(months, np.split(order, stops), strict=False):
        previous = current.copy()
        current[node[rows]] = values[rows]  # NumPy assigns the last value of a repeated index.
        if number == months.start:
            initial = current.copy()
        elif len(rows) and len(changed := np.flatnonzero(current != previous)):
            changes[number] = changed.astype(np.int32), current[changed]
    return MonthlyValues(initial, changes)


def _build_tenure_column(history: TenureHistory) -> GroupColumn:
    node = np.flatnonzero(history.joined_at > ALWAYS)
    joined_at = history.joined_at[node]
    known_at = [joined_at + round(years * 365.25 * DAY) for years in _TENURE_BANDS.values()]
    known_at[0] = np.full(len(node), ALWAYS)  # So that a band never changes because of joining.
    band_count = len(_TENURE_BANDS)
    codes = np.repeat(np.arange(band_count, dtype=np.int16), len(node))
    monthly_codes = _build_monthly_values(
        history, np.tile(node, band_count), np.concatenate(known_at), codes, band_count
    )
    return GroupColumn(TENURE, [*_TENURE_BANDS, MISSING_LABEL], monthly_codes)


@shared_cache(2)
def _read_margins(run_directory: Path) -> tuple[ValueMeasure, MonthlyValues]:
    run = Run(run_directory)
    history, measure = read_history(run), get_value_measure(run)
    if measure.basis == "flat":
        return measure, MonthlyValues(np.full(len(history.joined_at), float(measure.rate)))
    column = BASIS_COLUMNS[measure.basis]
    if measure.basis == "spend":
        return measure, _read_spending_margins(run, history, measure)
    previous, changes = np.full(len(history.joined_at), np.nan), {}
    monthly_values = iter_client_values(run, column, history.boundaries.tolist(), len(previous))
    for month, values in enumerate(monthly_values, history.first_month):
        node = np.flatnonzero((values != previous) & ~(np.isnan(values) & np.isnan(previous)))
        changes[month], previous = (node, values[node]), values
    # The measure has a median only if a scored client needs it, but a former client may too.
    median = measure.median if measure.imputed_count else float(np.nanmedian(previous))
    compute_margins = replace(measure, median=median).compute_margins
    initial = compute_margins({column: np.full(len(previous), np.nan)})
    changes = {m: (node, compute_margins({column: new})) for m, (node, new) in changes.items()}
    return measure, MonthlyValues(initial, changes)


def _read_spending_margins(
    run: Run, history: TenureHistory, measure: ValueMeasure
) -> MonthlyValues:
    """Slide the 365 days of `spend_year` over the months, reading each transaction twice."""
    query = f"""
        SELECT node, sum(sign * {get_spending_sql(_get_negative_amounts(run))})::DOUBLE AS amount
        FROM (SELECT node, amount, 1 AS sign FROM transactions WHERE time >= $start AND time < $stop
              UNION ALL SELECT node, amount, -1 FROM transactions
              WHERE time >= $start - {365 * DAY} AND time < $stop - {365 * DAY})
        GROUP BY node"""
    spending, changes = np.zeros(len(history.joined_at)), {}
    spans = pairwise([ALWAYS, *history.boundaries.tolist()])
    for month, (start, stop) in enumerate(spans, history.first_month):
        rows = run.sql(query, start=start, stop=stop)
        node = rows["node"].to_numpy()
        spending[node] = (spending[node] + rows["amount"].to_numpy()).round(6)
        changes[month] = node, measure.compute_margins({"spend_year": spending[node]})
    return MonthlyValues(np.zeros(len(spending)), changes)


def _get_negative_amounts(run: Run) -> NegativeAmounts:
    if given := run.manifest.about.negative_amounts:
        return given
    with connect_duckdb() as database:
        path = glob.escape(str(run.directory / "data" / "transactions.parquet"))
        transactions = database.read_parquet(path, hive_partitioning=False)
        return classify_negative_amounts(select_last_year(transactions, run.manifest.as_of))
