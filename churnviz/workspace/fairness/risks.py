"""The calibration and recall of a run's risks in each group, and who has the highest risks."""

from contextlib import suppress

import numpy as np
import pandas as pd
lazy from scipy import stats

from churnviz.errors import InputError
from churnviz.workspace.documents.base import ConfidenceInterval, DocumentRecord
from churnviz.workspace.fairness.groups import (
    MIN_REPORTED_COUNT,
    SensitiveColumn,
    read_sensitive_columns,
)
from churnviz.workspace.fairness.selection import GroupSelection, compare_groups, estimate_share
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_run

TOP_FRACTION = 0.1
"""Recall and the share selected refer to this fraction of clients with the highest risks."""
SIGNIFICANCE_LEVEL = 0.05
"""For all tests of a run together, by Bonferroni's correction."""
ALL_LABEL = "All clients"


class GroupBacktest(DocumentRecord):
    """A case is one client in one held-out period. Small groups have no figures."""

    group: str
    case_count: int
    churner_count: int | None = None
    expected_count: float | None = None
    calibration: ConfidenceInterval = ConfidenceInterval()
    """`expected_count` over `churner_count`."""
    recall: ConfidenceInterval = ConfidenceInterval()
    is_compared: bool = False
    calibration_differs: bool = False
    recall_differs: bool = False
    """From that of the other groups with a value, beyond chance."""


class RiskFairness(DocumentRecord):
    selections: dict[str, list[GroupSelection]]
    """By column: the groups' shares in the riskiest tenth on the run's date."""
    backtests: dict[str, list[GroupBacktest]]
    """By column. Empty if there is no held-out outcome."""
    overall: GroupBacktest | None
    cutoffs: list[int]
    backtest_run_id: str


def assess_risks(run: Run) -> RiskFairness:
    """A run without held-out outcomes of its own takes those of the run that trained its models."""
    columns = read_sensitive_columns(run)
    scores = run.sql("SELECT node, risk FROM scores")
    nodes = scores["node"].to_numpy()
    top_nodes = nodes[_get_top_mask(scores["risk"])]
    selections = {c.name: compare_groups(c, c.sum_by_group(nodes), top_nodes) for c in columns}
    cases = _read_held_out_cases(run)
    if cases.empty and columns:
        with suppress(InputError):  # The training run was removed.
            run = open_run(run.workspace, run.manifest.trained_in).with_risk(run.risk_source)
            cases, columns = _read_held_out_cases(run), read_sensitive_columns(run)
    backtests, overall = backtest_groups(columns, cases) if len(cases) else ({}, None)
    return RiskFairness(
        selections=selections,
        backtests=backtests,
        overall=overall,
        cutoffs=sorted(cases["cutoff"].unique().tolist()),
        backtest_run_id=run.id,
    )


def backtest_groups(
    columns: list[SensitiveColumn], cases: pd.DataFrame
) -> tuple[dict[str, list[GroupBacktest]], GroupBacktest]:
    """Return each column's groups, and all `cases` (`cutoff`, `node`, `risk`, `label`) together."""
    nodes, label = cases["node"].to_numpy(), cases["label"].to_numpy(float)
    is_top = cases.groupby("cutoff")["risk"].transform(_get_top_mask).to_numpy(bool)
    weights = np.ones(len(cases)), label, cases["risk"].to_numpy(float), label * is_top
    clients = np.flatnonzero(np.bincount(nodes))
    client_counts = [column.sum_by_group(clients) for column in columns]
    masks = [c.get_compared_mask(n) for c, n in zip(columns, client_counts, strict=True)]
    # The tests of two groups against each other are the same test.
    test_count = 2 * sum(1 if mask.sum() == 2 else mask.sum() for mask in masks)
    backtests = {}
    for column, counts, mask in zip(columns, client_counts, masks, strict=True):
        totals = np.column_stack([column.sum_by_group(nodes, values) for values in weights])
        groups = []
        for index in np.flatnonzero(counts):
            name, own = column.labels[index], totals[index]
            group = GroupBacktest(group=name, case_count=round(own[0]))
            if counts[index] >= MIN_REPORTED_COUNT:
                group = _summarize_cases(name, *own)
            if mask[index] and mask.sum() > 1:
                # A value that is erased when a client leaves would distort the missing group.
                p_values = _test_differences(own, totals[:-1].sum(axis=0))
                calibration, recall = (p < SIGNIFICANCE_LEVEL / test_count for p in p_values)
                group = group.copy_with(
                    is_compared=True, calibration_differs=calibration, recall_differs=recall
                )
            groups.append(group)
        backtests[column.name] = groups
    overall = _summarize_cases(ALL_LABEL, *(values.sum() for values in weights))
    # The model comparison already gives this figure an interval, by another method.
    point_estimate = ConfidenceInterval(value=overall.calibration.value)
    return backtests, overall.copy_with(calibration=point_estimate)


def _read_held_out_cases(run: Run) -> pd.DataFrame:
    """A flat table has no history. Its build stores the served model's out-of-fold risks."""
    if run.has("fold_risks") and run.risk_source == SERVED:
        return run.sql("FROM fold_risks")
    return run.sql(
        "SELECT cutoff, node, risk, label FROM history WHERE label IS NOT NULL AND NOT in_sample"
    )


def _get_top_mask(risk: pd.Series) -> np.ndarray:
    """Clients with equal risks are treated alike, so ties at the threshold are all included."""
    return (risk >= risk.quantile(1 - TOP_FRACTION, interpolation="higher")).to_numpy()


def _summarize_cases(
    name: str, case_count: float, churner_count: float, expected_count: float, caught_count: float
) -> GroupBacktest:
    rate, calibration = estimate_share(churner_count, case_count), ConfidenceInterval()
    if rate.value and rate.low and rate.high:
        mean_risk = expected_count / case_count
        calibration = ConfidenceInterval(
            value=mean_risk / rate.value, low=mean_risk / rate.high, high=mean_risk / rate.low
        )
    return GroupBacktest(
        group=name,
        case_count=round(case_count),
        churner_count=round(churner_count),
        expected_count=expected_count,
        calibration=calibration,
        recall=estimate_share(caught_count, churner_count),
    )


def _test_differences(own: np.ndarray, total: np.ndarray) -> tuple[float, float]:
    """Return the p-values of equal calibration and equal recall in a group and in the remainder.

    Both tests are exact and conditional on the total of churners, so an error in the overall
    level of risk is no difference between groups.
    """
    churners, caught, all_churners, all_caught = map(round, (own[1], own[3], total[1], total[3]))
    if not all_churners or not total[2]:
        return 1, 1
    other_churners, other_caught = all_churners - churners, all_caught - caught
    table = [[caught, churners - caught], [other_caught, other_churners - other_caught]]
    calibration = stats.binomtest(churners, all_churners, min(own[2] / total[2], 1))
    return float(calibration.pvalue), float(stats.fisher_exact(table).pvalue)
