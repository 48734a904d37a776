"""Opening clients, inflows, outflows and closing clients of each period, in counts and in value."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.timestamps import format_iso_date
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.run import Run
from churnviz.workspace.trends.columns import (
    GroupColumn,
    MonthlyValues,
    create_single_group,
    read_group_column,
    read_margins,
)
from churnviz.workspace.trends.history import FLOW_SIGNS, TenureHistory, read_history
from churnviz.workspace.trends.periods import Period, PeriodUnit, annualize_rate

STEPS = ("opening", *FLOW_SIGNS, "changed", "closing")
"""The waterfall. `changed` is the net move between groups, and the change in clients' margins."""
MEASURES = ("count", "value")
RATE_COLUMNS = {"count": "churn_rate", "value": "value_churn_rate"}


def summarize_churn(
    run: Run, unit: PeriodUnit, by: str | None = None, *, has_value: bool = True
) -> pd.DataFrame:
    """Return one row for each period and non-empty group of the column `by`, oldest first.

    Columns: `period`, `group` (None without `by`), `status`, `STEP_count` and `STEP_value` for each
    of `STEPS`, and `monthly_` and `annual_` of each of `RATE_COLUMNS`. A rate covers the period's
    complete months, and is NaN without one. Without `has_value`, every value is 0.
    """
    history, flows = read_history(run), _read_monthly_flows(run.directory, by, has_value)
    labels = [None] if by is None else read_group_column(run, by).labels
    tables = []
    for period in history.list_periods(unit):
        columns = {"period": period, "group": labels, "status": history.get_status(period)}
        tables.append(pd.DataFrame(columns | _aggregate_months(history, flows, period)))
    table = pd.concat(tables, ignore_index=True)
    if by is None:
        return table
    return table[table.filter(like="_count").to_numpy().any(axis=1)].reset_index(drop=True)


def build_churn_export(table: pd.DataFrame) -> pd.DataFrame:
    """Return `summarize_churn` rows with the columns of `show churn --json`."""
    rows = table.drop(columns="period").rename(
        columns={"opening_count": "client_count", "opening_value": "client_value"}
    )
    rows.insert(0, "start", [format_iso_date(period.start) for period in table["period"]])
    return rows


def compute_monthly_flows(
    history: TenureHistory, column: GroupColumn, margins: MonthlyValues
) -> np.ndarray:
    """Return totals indexed by [month, step of `STEPS`, measure of `MEASURES`, group].

    A client at the month's start has the group and the margin of that time. One whose interval
    begins within the month has those of the month's end.
    """
    group_count, months = len(column.labels), history.months
    flows = np.zeros((len(months) + 1, len(STEPS), len(MEASURES), group_count))
    boundaries = range(months.start, months.stop + 1)
    states = zip(column.codes.iter_values(boundaries), margins.iter_values(boundaries), strict=True)
    signs = np.array(list(FLOW_SIGNS.values()))

    def sum_rows(rows: np.ndarray) -> np.ndarray:
        node = history.node[rows]
        group = codes[node].astype(np.intp)
        return np.array([np.bincount(group, w, group_count) for w in (None, margin[node])])

    for index, (codes, margin) in enumerate(states):  # noqa: B007
        month = months.start + index
        for step, flow in enumerate(FLOW_SIGNS, 1):
            if index < len(months):
                rows = history.select_flow(flow, month)
                flows[index, step] = sum_rows(rows[history.start_month[rows] < month])
            if index:
                rows = history.select_flow(flow, month - 1)
                flows[index - 1, step] += sum_rows(rows[history.start_month[rows] == month - 1])
        previous = flows[index - 1]
        carried = previous[0] + np.tensordot(signs, previous[1:-2], 1)
        # Counting all clients is slow, and is needed only where a group or a margin changed.
        if not index or month in column.codes.changes or month in margins.changes:
            flows[index, 0] = sum_rows(history.select_opening(month))
        else:
            flows[index, 0] = carried
        if index:
            previous[-2:] = flows[index, 0] - carried, flows[index, 0]
    return flows[:-1].round(4) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


@shared_cache(32)
def _read_monthly_flows(run_directory: Path, by: str | None, has_value: bool) -> np.ndarray:
    run = Run(run_directory)
    history = read_history(run)
    column = create_single_group(history) if by is None else read_group_column(run, by)
    margins = read_margins(run)[1] if has_value else MonthlyValues(np.zeros(len(history.joined_at)))
    return compute_monthly_flows(history, column, margins)


def _aggregate_months(
    history: TenureHistory, flows: np.ndarray, period: Period
) -> dict[str, np.ndarray]:
    months = flows[[m - history.first_month for m in period.months if m in history.months]]
    totals = np.array([months[0, 0], *months[:, 1:-1].sum(axis=0), months[-1, -1]])
    complete = flows[[m - history.first_month for m in history.list_complete_months(period)]]
    exposure, churned = complete.sum(axis=0)[[0, STEPS.index("churned")]]
    rates = np.divide(churned, exposure, out=np.full_like(churned, np.nan), where=exposure > 0)
    columns = {}
    for index, measure in enumerate(MEASURES):
        for step, values in zip(STEPS, totals[:, index], strict=True):
            columns[f"{step}_{measure}"] = values.astype(int) if measure == "count" else values
        columns[f"monthly_{RATE_COLUMNS[measure]}"] = rates[index]
        # With negative margins, a rate of value can lie outside [0, 1].
        columns[f"annual_{RATE_COLUMNS[measure]}"] = annualize_rate(rates[index].clip(0, 1))
    return columns
