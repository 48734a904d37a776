"""The clients behind a bar or a cell of the Trends page."""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from churnviz.workspace.run import Run
from churnviz.workspace.suppression import read_node_ids
from churnviz.workspace.trends.columns import (
    GroupColumn,
    create_single_group,
    read_group_column,
    read_margins,
)
from churnviz.workspace.trends.flows import STEPS
from churnviz.workspace.trends.history import FLOW_SIGNS, Flow, TenureHistory, read_history
from churnviz.workspace.trends.periods import Period, PeriodUnit
from churnviz.workspace.trends.reasons import get_reasons, select_exits
from churnviz.workspace.trends.survival import list_tenure_spells, select_cohort_members


class TrendSelection(BaseModel):
    """A step of the waterfall, a cohort, the exits with a reason, or those at risk on a curve."""

    model_config = ConfigDict(frozen=True)

    kind: Flow | Literal["opening", "changed", "closing", "cohort", "reason", "at_risk"]
    month: int | None = Field(default=None, ge=-1_200, le=12_000)
    """The period's first month. None for all months."""
    unit: PeriodUnit = "month"
    column: str | None = None
    group: str | None = None
    """A label of `column`, or the reason."""
    is_churn: bool = True
    """For a reason."""
    age: int = Field(default=0, ge=0, le=100_000)
    """Periods since joining for a cohort, and days for a curve."""
    is_rated: bool = False
    """Whether to keep only the period's complete months, as its rate does."""

    @property
    def period(self) -> Period | None:
        return None if self.month is None else Period(self.month, self.unit)

    def to_url_value(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def select_clients(run: Run, selection: TrendSelection) -> pd.DataFrame:
    """Return `node`, `row` (of the history) and `annual_margin`, largest margin first.

    A step's margins add up to its value. A client who left twice has two rows.
    """
    history, margins = read_history(run), read_margins(run)[1]
    column = (
        create_single_group(history)
        if selection.column is None
        else read_group_column(run, selection.column)
    )
    codes = [i for i, label in enumerate(column.labels) if selection.group in (None, label)]
    if selection.kind == "changed":
        rows, margin = _select_changed(run, history, _list_months(history, selection))
    else:
        rows, months = _select_rows(history, selection, column, codes)
        margin, code = np.zeros(len(rows)), np.zeros(len(rows), np.int16)
        distinct_months = np.unique(months).tolist()
        for values, source in ((margin, margins), (code, column.codes)):
            states = source.iter_values(distinct_months)
            for month, by_node in zip(distinct_months, states, strict=True):
                values[months == month] = by_node[history.node[rows[months == month]]]
        if selection.kind in STEPS:
            is_in_group = np.isin(code, codes)
            rows, margin = rows[is_in_group], margin[is_in_group]
    order = np.argsort(-np.abs(margin), kind="stable")
    rows = rows[order]
    return pd.DataFrame({"node": history.node[rows], "row": rows, "annual_margin": margin[order]})


def describe_clients(run: Run, selection: TrendSelection, clients: pd.DataFrame) -> pd.DataFrame:
    """Return rows of `select_clients` with the id, the dates and the outcome of each interval.

    A cohort's outcomes are as of the selected age.
    """
    history, rows = read_history(run), clients["row"].to_numpy()
    until = history.as_of
    if selection.kind == "cohort" and selection.period:
        until = min(until, selection.period.shift(selection.age).stop)
    node, has_ended = history.node[rows], history.end[rows] < until
    joined_at = np.where(history.is_first[rows], history.joined_at[node], history.start[rows])
    outcome = pd.Categorical.from_codes(
        has_ended * (2 - history.is_churn[rows]), ["stayed", "churned", "other end"]
    )
    table = pd.DataFrame(
        {
            "node": node,
            "client_id": read_node_ids(run).array.take(node),
            "started_on": _format_dates(joined_at, np.abs(joined_at) < 2**40),
            "ended_on": _format_dates(history.end[rows], has_ended),
            "outcome": outcome.astype("str"),
            "exit_reason": pd.Series(history.reason[rows]).astype("str").where(has_ended),
            "annual_margin": clients["annual_margin"].to_numpy(),
        }
    )
    if not len(history.reason.categories):
        del table["exit_reason"]
    is_change = selection.kind == "changed"
    return table.rename(columns={"annual_margin": "margin_change"}) if is_change else table


def _list_months(history: TenureHistory, selection: TrendSelection) -> list[int]:
    if (period := selection.period) is None:
        return list(history.months)
    months = history.list_complete_months(period) if selection.is_rated else period.months
    return [month for month in months if month in history.months]


def _select_rows(
    history: TenureHistory, selection: TrendSelection, column: GroupColumn, codes: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the selected intervals, and for each the month whose group and margin apply."""
    kind, months = selection.kind, _list_months(history, selection)
    if not months:
        return np.zeros(0, int), np.zeros(0, int)
    if kind in ("opening", "closing"):
        month = months[0] if kind == "opening" else months[-1] + 1
        rows = history.select_opening(month)
        return rows, np.full(len(rows), month)
    if kind == "cohort":
        rows, joined_month = select_cohort_members(history)
        rows = rows[np.isin(joined_month, months)]
    elif kind == "reason":
        rows = select_exits(history, selection.period)
        is_match = get_reasons(history, rows) == selection.group
        rows = rows[is_match & (history.is_churn[rows] == selection.is_churn)]
    elif kind == "at_risk":
        spells, day = list_tenure_spells(history, column), selection.age
        is_at_risk = (spells["entry_day"] < day) & (day <= spells["exit_day"])
        rows = spells["row"][is_at_risk & spells["code"].isin(codes)].to_numpy()
    else:
        assert kind != "changed"
        rows = np.concatenate([history.select_flow(kind, month) for month in months])
        if FLOW_SIGNS[kind] > 0:
            return rows, history.start_month[rows] + 1
    return rows, np.maximum(history.end_month[rows], history.start_month[rows] + 1)


def _select_changed(
    run: Run, history: TenureHistory, months: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intervals whose margin changed within a month that they span, and the sums."""
    margins, change = read_margins(run)[1], np.zeros(len(history.node))
    ends = margins.iter_values(month + 1 for month in months)
    for month, before, after in zip(months, margins.iter_values(months), ends, strict=True):
        rows = history.select_opening(month)
        rows = rows[history.end_month[rows] > month]
        change[rows] += (after - before)[history.node[rows]]
    rows = np.flatnonzero(change.round(6))
    return rows, change[rows]


def _format_dates(times: np.ndarray, is_known: np.ndarray) -> pd.Series:
    """Return ISO dates, which sort as text, or null where not `is_known`."""
    codes, days = pd.factorize(
        np.where(is_known, times, 0).astype("M8[s]").astype("M8[D]").view(int)
    )
    texts = days.astype("M8[D]").astype(str)
    return pd.Series(pd.Categorical.from_codes(np.where(is_known, codes, -1), texts)).astype("str")
