"""The attribution of a change in churn, against planted changes and a hand-worked case."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.trends import AFTER, BEFORE, find_first_group, simulate_history
from churnviz.retention.trend_text import describe_change
from churnviz.workspace.trends.attribution import attribute_change, explain_latest_change
from churnviz.workspace.trends.columns import get_excluded_columns


@pytest.mark.parametrize("change", ["rate", "mix"])
def test_a_planted_change_is_named_first(change):
    named = [find_first_group(seed, change, 12_000) for seed in range(10)]
    assert named.count(("branch", "3", change)) >= 9


@pytest.mark.parametrize("change", [None, "all"])
def test_no_group_is_named_if_none_changed_differently(change):
    assert [find_first_group(seed, change, 12_000) for seed in range(10)].count(None) >= 9


def test_effects_follow_kitagawas_formula_and_add_up():
    history, columns = simulate_history(0, 12_000, "rate")
    attribution = attribute_change(history, columns, BEFORE, AFTER)
    is_member, shares, rates, totals = columns[0].codes.initial == 3, [], [], []
    for period in (BEFORE, AFTER):
        starts = np.array(period.months, "M8[M]").astype("M8[s]").astype(int)[:, None]
        exposure = ((history.start < starts) & (history.end >= starts)).sum(axis=0)
        has_left = (history.end >= period.start) & (history.end < period.stop)
        shares.append(exposure[is_member].sum() / exposure.sum())
        rates.append(has_left[is_member].sum() / exposure[is_member].sum())
        totals.append(has_left.sum() / exposure.sum())
    row = attribution.groups.set_index(["column", "group"]).loc[("branch", "3")]
    assert row["rate_effect"] == pytest.approx(np.mean(shares) * (rates[1] - rates[0]))
    expected_mix = (shares[1] - shares[0]) * (np.mean(rates) - np.mean(totals))
    assert row["mix_effect"] == pytest.approx(expected_mix)
    sums = attribution.groups.groupby("column")[["rate_effect", "mix_effect"]].sum().sum(axis=1)
    assert sums.tolist() == pytest.approx([totals[1] - totals[0]] * len(columns))
    text = describe_change(attribution)
    assert f"Branch “3” stands out: its own rate rose from {rates[0]:.2%} to {rates[1]:.2%}" in text


def test_a_column_that_was_unknown_in_the_first_period_is_not_compared():
    history, [branch, *_] = simulate_history(0, 12_000, "rate")
    late_branch = replace(branch, known_from=AFTER.first_month)
    assert "No group stands out" in describe_change(
        attribute_change(history, [late_branch], BEFORE, AFTER)
    )


def test_columns_that_the_models_may_not_read_are_not_compared(demo_run):
    assert "annual_value" in get_excluded_columns(demo_run)
    compared = explain_latest_change(demo_run, "quarter").ranked_columns
    assert "branch" in compared and "annual_value" not in compared
