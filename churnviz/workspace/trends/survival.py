"""Retention of each client's first tenure: by joining cohort, and by days since joining."""

import numpy as np
import pandas as pd

from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.intervals import Z
from churnviz.workspace.trends.columns import GroupColumn
from churnviz.workspace.trends.history import TenureHistory
from churnviz.workspace.trends.periods import UNIT_MONTHS, Period, PeriodUnit, get_month_start

MIN_AT_RISK = 20
"""A curve spans the tenures from the first to the last with this many clients at risk."""
MAX_TENURE_DAYS = 36_525
"""A joining date further back, such as 1900-01-01, is a placeholder."""


def select_cohort_members(history: TenureHistory) -> tuple[np.ndarray, np.ndarray]:
    """Return the first intervals of the clients who joined under observation, and their months."""
    joined_at = history.joined_at[history.node]
    is_observed = (joined_at >= history.observed_from) & (joined_at < history.known_until)
    rows = np.flatnonzero(history.is_first & is_observed)
    return rows, history.find_months(joined_at[rows])


def compute_cohort_retention(history: TenureHistory, unit: PeriodUnit) -> pd.DataFrame:
    """Return `cohort`, `age`, `client_count` and `retention` for each cell that is old enough.

    `retention` is the share that had not churned by the end of the `age`th period after the
    joining period. An end that is not churn censors the client in its month.
    """
    rows, joined_month = select_cohort_members(history)
    origin, step = Period.from_month(history.first_month, unit).first_month, UNIT_MONTHS[unit]
    month_count = history.months.stop + 1 - origin
    cohort = (joined_month.astype(np.intp) - origin) // step
    cell = cohort * month_count + (history.end_month[rows] - origin)
    shape = month_count // step + 1, month_count
    ended, churned = (
        np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, history.is_churn[rows])
    )
    sizes = ended.sum(axis=1)
    at_risk = sizes[:, None] - ended.cumsum(axis=1) + ended
    retention = (1 - churned / np.maximum(at_risk, 1)).cumprod(axis=1)
    known_months = [m for m in history.months if get_month_start(m + 1) <= history.known_until]
    cells = [
        (Period(origin + index * step, unit), age, sizes[index], retention[index, offset])
        for index in np.flatnonzero(sizes).tolist()
        for age, offset in enumerate(range((index + 1) * step - 1, month_count, step))
        if origin + offset in known_months
    ]
    return pd.DataFrame(cells, columns=["cohort", "age", "client_count", "retention"])


def compute_mean_retention(cells: pd.DataFrame) -> pd.Series:
    """Return the mean `retention` by `age`, over the cohorts that are old enough, by their size."""
    retained = (cells["retention"] * cells["client_count"]).groupby(cells["age"]).sum()
    return retained / cells.groupby("age")["client_count"].sum()


def list_tenure_spells(history: TenureHistory, column: GroupColumn) -> pd.DataFrame:
    """Split the observed part of each first interval where its group changes.

    Columns: `row` (of `history`), `code`, `is_churn`, and `entry_day` and `exit_day`. The client is
    at risk on the days of tenure in (entry_day, exit_day], and day 1 begins at joining.
    """
    joined_at = history.joined_at[history.node]
    entry = np.maximum(history.start, history.observed_from)
    is_known = history.is_first & (joined_at > max(history.as_of - MAX_TENURE_DAYS * DAY, ALWAYS))
    rows = np.flatnonzero(is_known & (entry <= history.end) & (entry < history.known_until))
    origin, end = joined_at[rows], history.end[rows]
    has_ended = end < history.known_until
    entry_day = (entry[rows] - origin) // DAY
    exit_day = (np.minimum(end, history.known_until) - origin) // DAY + has_ended
    code = column.codes.initial[history.node[rows]]
    index_by_node = np.full(len(history.joined_at), -1)
    index_by_node[history.node[rows]] = np.arange(len(rows))
    spells = []
    for month, (nodes, new_codes) in column.codes.changes.items():
        index = index_by_node[nodes]
        index, new_codes = index[index >= 0], new_codes[index >= 0]
        time = history.boundaries[month - history.first_month]
        day = (time - origin[index]) // DAY
        is_before_exit = day < exit_day[index]
        index, day = index[is_before_exit], day[is_before_exit]
        spells.append((rows[index], code[index], np.zeros(len(index), bool), entry_day[index], day))
        entry_day[index] = np.maximum(entry_day[index], day)
        code[index] = new_codes[is_before_exit]
    spells.append((rows, code, history.is_churn[rows] & has_ended, entry_day, exit_day))
    names = ["row", "code", "is_churn", "entry_day", "exit_day"]
    arrays = dict(zip(names, map(np.concatenate, zip(*spells, strict=True)), strict=True))
    is_observed = arrays["entry_day"] < arrays["exit_day"]
    return pd.DataFrame({name: array[is_observed] for name, array in arrays.items()}, copy=False)


def compute_survival_curves(
    history: TenureHistory, column: GroupColumn, max_group_count: int = 6
) -> dict[str, pd.DataFrame]:
    """Return the Kaplan-Meier curve of each of the largest groups, with left truncation.

    A curve is indexed by day of tenure, with `at_risk`, `survival`, and its 95% bounds `low` and
    `high`. One that begins after day 1 is conditional on reaching its first day.
    """
    spells = list_tenure_spells(history, column)
    code = spells["code"].to_numpy()
    largest = np.argsort(-np.bincount(code), kind="stable")[:max_group_count]
    curves = {column.labels[c]: _estimate_curve(spells[code == c]) for c in sorted(largest)}
    return {label: curve for label, curve in curves.items() if len(curve)}


def _estimate_curve(spells: pd.DataFrame) -> pd.DataFrame:
    day_count = spells["exit_day"].to_numpy().max(initial=0) + 1
    entered = np.bincount(spells["entry_day"] + 1, minlength=day_count)
    ended = np.bincount(spells["exit_day"], minlength=day_count)
    churned = np.bincount(spells["exit_day"], spells["is_churn"], day_count)
    at_risk = (entered - ended).cumsum() + ended
    days = np.flatnonzero(at_risk >= MIN_AT_RISK)
    days = np.arange(days[0], days[-1] + 1) if len(days) else days
    at_risk, churned = at_risk[days], churned[days]
    survival = (1 - churned / np.maximum(at_risk, 1)).cumprod()
    # Greenwood's formula.
    error = survival * np.sqrt((churned / np.maximum(at_risk * (at_risk - churned), 1)).cumsum())
    low, high = (np.clip(survival + sign * Z * error, 0, 1) for sign in (-1, 1))
    return pd.DataFrame({"at_risk": at_risk, "survival": survival, "low": low, "high": high}, days)
