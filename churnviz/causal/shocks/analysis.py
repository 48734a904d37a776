"""Policy impact: the effect of shocks on churn, by client. See docs/methods-policy.md."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.causal.shocks.panel import ShockFeatureBuilder
from churnviz.causal.shocks.periods import (
    ExitIndex,
    ShockPeriod,
    choose_periods,
    get_observed_range,
    get_shock_duration,
)
from churnviz.data.dataset import Dataset
from churnviz.data.labels import has_missing_exits
from churnviz.data.timestamps import DAY, WEEK
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.spec import FeatureSpec
from churnviz.features.timeline import Timeline
from churnviz.workspace.documents.policy import PeriodCounts, ShockHistory, ShockRecord
from churnviz.workspace.run import write_table

# Lazy, so that a process that has loaded torch can submit `analyse_shocks` without LightGBM.
lazy from churnviz.causal.shocks.estimation import estimate_shock_effects

MIN_SHOCKS = 2
MIN_BASELINE_PERIODS = 3
MIN_CHURNERS = 30
"""Required in the post-shock periods, and again in the baseline periods."""
_MAX_TREND_POINTS = 60


def analyse_shocks(directory: Path, seed: int, feature_spec: FeatureSpec) -> None:
    """Write the `policy` document to a staging directory, with its two tables if estimable."""
    matrix = FeatureMatrix(directory)
    document, tables = estimate_policy_impact(
        matrix.data, seed, (feature_spec, matrix.temporal_graph.timeline)
    )
    document.write(directory)
    for name, table in tables.items():
        write_table(directory, name, table)


def estimate_policy_impact(
    data: Dataset, seed: int = 0, precomputed: tuple[FeatureSpec, Timeline] | None = None
) -> tuple[ShockHistory, dict[str, pd.DataFrame]]:
    """Return the document and the tables that docs/methods-policy.md describes."""
    since_last = data.end - data.shocks["time"].max() if len(data.shocks) else np.inf
    history = ShockHistory(
        reason="There are no shocks in the data.",
        reach_days=get_shock_duration(data) // DAY,
        shock_now=bool(since_last <= get_shock_duration(data) / 2),
        shock_left=max(0.0, float(1 - since_last / get_shock_duration(data))),
        shocks=[
            ShockRecord(time=int(time), name=name if isinstance(name, str) and name else "Shock")
            for time, name in zip(data.shocks["time"], data.shocks["name"], strict=True)
        ],
    )
    if data.shocks.empty:
        return history, {}
    exits = ExitIndex(data)
    counts = {
        period: period_counts
        for period in choose_periods(data)
        if (period_counts := _count_churners(exits, period.start, period.stop)).clients
    }
    reason = _explain_insufficient_data(
        list(counts), [row.leavers for row in counts.values()], data
    )
    history = history.copy_with(trend=_compute_trend(data, exits), reason=reason)
    if reason:
        return history, {}
    return estimate_shock_effects(
        history, data, counts, exits, ShockFeatureBuilder(data, precomputed), seed
    )


def _explain_insufficient_data(
    periods: list[ShockPeriod], churner_counts: list[int], data: Dataset
) -> str | None:
    is_post_shock = np.array([bool(period.shocks) for period in periods], dtype=bool)
    shock_count, baseline_count, days = (
        is_post_shock.sum(),
        (~is_post_shock).sum(),
        get_shock_duration(data) // DAY,
    )
    if shock_count < MIN_SHOCKS:
        return (
            f"It takes {MIN_SHOCKS} shocks whose next {days} days are fully known to tell an "
            f"effect from a bad month, and the data has {shock_count}."
        )
    if baseline_count < MIN_BASELINE_PERIODS:
        return (
            f"It takes {MIN_BASELINE_PERIODS} calm periods, over {days} days after any shock, to "
            f"compare with, and the data has {baseline_count}."
        )
    churner_count = min(
        np.dot(churner_counts, is_post_shock), np.dot(churner_counts, ~is_post_shock)
    )
    if churner_count < MIN_CHURNERS:
        return (
            f"It takes {MIN_CHURNERS} leavers after shocks and as many in calm periods, and one "
            f"of the two has {churner_count}."
        )
    return None


def _compute_trend(data: Dataset, exits: ExitIndex) -> list[PeriodCounts]:
    """Count clients and churners by week; by day or by several weeks in a short or long history."""
    first, last = get_observed_range(data)
    first -= get_shock_duration(data) - DAY
    step = (
        WEEK * ((last - first) // (WEEK * _MAX_TREND_POINTS) + 1)
        if last - first > 8 * WEEK
        else DAY
    )
    starts = reversed(range(last - step, first - 1, -step))
    points = (
        _count_churners(exits, start, start + step)
        for start in starts
        if not has_missing_exits(data, start, start + step)
    )
    return [point for point in points if point.clients]


def _count_churners(exits: ExitIndex, start: int, stop: int) -> PeriodCounts:
    nodes, churned = exits.get_outcomes(start, stop)
    return PeriodCounts(start=start, stop=stop, clients=len(nodes), leavers=churned.sum())
