"""Splits a change in the churn rate into each group's mix and rate effects, and tests them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri

from churnviz.intervals import Z
from churnviz.workspace.run import Run
from churnviz.workspace.trends.columns import (
    GroupColumn,
    create_single_group,
    get_excluded_columns,
    list_group_columns,
    read_group_column,
)
from churnviz.workspace.trends.history import TenureHistory, read_history
from churnviz.workspace.trends.periods import Period, PeriodUnit

FALSE_ALARM_RATE = 0.05
"""The chance that any group stands out although none differs, by Bonferroni's correction."""
MIN_EXPOSURE = 30
"""The client-months, in both periods together, below which a group is not tested."""
MIN_RELATIVE_EFFECT = 0.02
"""Of the mean churn rate. With millions of clients, a negligible effect can be significant."""


@dataclass(frozen=True, eq=False)
class ChangeAttribution:
    before: Period
    after: Period
    rate_before: float
    rate_after: float
    standard_error: float
    groups: pd.DataFrame
    """One row for each group of each column, strongest evidence first: `column`, `group`,
    `share_`, `rate_` and `churned_` with `before` and `after`, `mix_effect`, `rate_effect`,
    `kind` ("mix" or "rate", whichever has the evidence), `z`, `is_tested` and `stands_out`.
    The effects of one column add up to `change`."""

    @property
    def change(self) -> float:
        return self.rate_after - self.rate_before

    @property
    def is_significant(self) -> bool:
        return abs(self.change) > Z * self.standard_error

    @property
    def outliers(self) -> pd.DataFrame:
        return self.groups[self.groups["stands_out"]]

    @property
    def ranked_columns(self) -> list[str]:
        return list(self.groups["column"].unique())


def explain_change(run: Run, before: Period, after: Period) -> ChangeAttribution:
    """Compare two of `list_rated_periods` over the columns that the models may read."""
    excluded = get_excluded_columns(run)
    columns = [read_group_column(run, n) for n in list_group_columns(run) if n not in excluded]
    return attribute_change(read_history(run), columns, before, after)


def explain_latest_change(run: Run, unit: PeriodUnit) -> ChangeAttribution | None:
    """Compare `find_latest_period` with the rated period before it, if there is one."""
    history = read_history(run)
    periods, latest = history.list_rated_periods(unit), history.find_latest_period(unit)
    if latest is None or not (index := periods.index(latest)):
        return None
    return explain_change(run, periods[index - 1], latest)


def attribute_change(
    history: TenureHistory, columns: list[GroupColumn], before: Period, after: Period
) -> ChangeAttribution:
    """Skip each of `columns` that is unknown in a compared month, or that has one group."""
    months = [history.list_complete_months(period) for period in (before, after)]
    first_month = min(months[0] + months[1])
    columns = [create_single_group(history), *(c for c in columns if c.known_from <= first_month)]
    counts = zip(*(_count_groups(history, columns, m) for m in months), strict=True)
    tables = [
        _decompose_change(column, *np.stack(pair, axis=1))
        for column, pair in zip(columns, counts, strict=True)
    ]
    total = tables[0].iloc[0]
    groups = pd.concat([tables[0][:0], *(t for t in tables if len(t) > 1)], ignore_index=True)
    # Each column gets an equal part of the error rate, so that one with many groups does not
    # weaken the others. The mix test needs none: its z is measured against the total's noise.
    tested_counts = groups["column"][groups["is_tested"]].value_counts()
    test_counts = len(tested_counts) * groups["column"].map(tested_counts).to_numpy(float)
    groups["stands_out"] = groups["z"] > -ndtri(FALSE_ALARM_RATE / 2 / test_counts)
    # The two groups of a binary column have the same z, so the larger effect ranks first.
    effect = groups["mix_effect"].where(groups["kind"] == "mix", groups["rate_effect"]).abs()
    order = np.lexsort([-effect, -groups["z"].round(6), ~groups["stands_out"]])
    groups = groups.iloc[order].reset_index(drop=True)
    return ChangeAttribution(
        before, after, total["rate_before"], total["rate_after"], total["change_error"], groups
    )


def _count_groups(
    history: TenureHistory, columns: list[GroupColumn], months: list[int]
) -> list[np.ndarray]:
    """Return, for each column, the client-months and the churners of each group in `months`."""
    node_count = len(history.joined_at)
    opening = [history.node[history.select_opening(month)] for month in months]
    churned = [history.node[history.select_flow("churned", month)] for month in months]
    exposure = sum(np.bincount(nodes, minlength=node_count) for nodes in opening)
    counts = []
    for column in columns:
        totals, is_static = np.zeros((2, len(column.labels))), not column.codes.changes
        if is_static:
            totals[0] = np.bincount(column.codes.initial, exposure, len(column.labels))
        for index, codes in enumerate(column.codes.iter_values(months)):
            totals[1] += np.bincount(codes[churned[index]], minlength=len(column.labels))
            if not is_static:
                totals[0] += np.bincount(codes[opening[index]], minlength=len(column.labels))
        counts.append(totals)
    return counts


def _decompose_change(
    column: GroupColumn, exposure: np.ndarray, churned: np.ndarray
) -> pd.DataFrame:
    """Apply Kitagawa's decomposition. Both arrays are indexed by [before or after, group]."""
    is_present = exposure.any(axis=0)
    exposure, churned = exposure[:, is_present], churned[:, is_present]
    total_exposure, total_churned = (x.sum(axis=1, keepdims=True) for x in (exposure, churned))
    rest_exposure, rest_churned = total_exposure - exposure, total_churned - churned
    share, total_rate = exposure / total_exposure, total_churned / total_exposure
    observed_rate = np.divide(churned, exposure, np.full_like(churned, np.nan), where=exposure > 0)
    # A group that is absent from one period has the other's rate, so its effect is all mix.
    rate = np.where(exposure > 0, observed_rate, observed_rate[::-1])
    share_change = share[1] - share[0]
    mix_effect = share_change * (rate.mean(axis=0) - total_rate.mean())
    rate_effect = share.mean(axis=0) * (rate[1] - rate[0])
    change_variance = (total_rate * (1 - total_rate) / total_exposure).sum()

    # Rate: the group's odds moved, and by another factor than the other clients' odds.
    own, own_variance = _estimate_log_odds_change(exposure, churned)
    rest, rest_variance = _estimate_log_odds_change(rest_exposure, rest_churned)
    rate_z = np.sign(own) * (own - rest) / np.sqrt(own_variance + rest_variance)
    is_comparable = (exposure > 0).all(axis=0) & (rest_exposure > 0).all(axis=0)
    rate_z = rate_z.clip(min=0) * is_comparable * (own**2 > Z**2 * own_variance)
    # Mix: the group's change in share moved the total rate by more than that rate's noise.
    pooled, pooled_variance = _estimate_pooled_rate(exposure, churned)
    rest_pooled, rest_pooled_variance = _estimate_pooled_rate(rest_exposure, rest_churned)
    mix_variance = change_variance + share_change**2 * (pooled_variance + rest_pooled_variance)
    mix_z = np.abs(share_change * (pooled - rest_pooled)) / np.sqrt(mix_variance + 1e-18)

    is_tested = np.minimum(exposure.sum(axis=0), rest_exposure.sum(axis=0)) >= MIN_EXPOSURE
    min_effect = MIN_RELATIVE_EFFECT * total_rate.mean()
    mix_z *= is_tested & (np.abs(mix_effect) > min_effect)
    rate_z *= is_tested & (np.abs(rate_effect) > min_effect)
    by_period = {"share": share, "rate": observed_rate, "churned": churned.astype(int)}
    return pd.DataFrame(
        {
            "column": column.name,
            "group": np.array(column.labels, object)[is_present],
            **{f"{name}_before": values[0] for name, values in by_period.items()},
            **{f"{name}_after": values[1] for name, values in by_period.items()},
            "mix_effect": mix_effect,
            "rate_effect": rate_effect,
            "kind": np.where(mix_z > rate_z, "mix", "rate"),
            "z": np.maximum(mix_z, rate_z),
            "is_tested": is_tested,
            "change_error": np.sqrt(change_variance),
        }
    )


def _estimate_log_odds_change(
    exposure: np.ndarray, churned: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in the log odds of churn and its variance, with Haldane's correction."""
    left, stayed = churned + 0.5, exposure - churned + 0.5
    return np.diff(np.log(left / stayed), axis=0)[0], (1 / left + 1 / stayed).sum(axis=0)


def _estimate_pooled_rate(
    exposure: np.ndarray, churned: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size = exposure.sum(axis=0) + 1
    rate = (churned.sum(axis=0) + 0.5) / size
    return rate, rate * (1 - rate) / size
