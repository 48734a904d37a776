"""Survival curves against statsmodels, and cohorts and exit reasons against hand counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

from benchmarks.trends import FIRST_MONTH, simulate_history
from churnviz.data.timestamps import DAY
from churnviz.workspace.trends import survival
from churnviz.workspace.trends.columns import GroupColumn, MonthlyValues, create_single_group
from churnviz.workspace.trends.history import read_history
from churnviz.workspace.trends.periods import get_month_start
from churnviz.workspace.trends.reasons import count_exit_reasons
from churnviz.workspace.trends.selection import TrendSelection, describe_clients, select_clients


def assert_matches_statsmodels(curve, history, start, stop):
    """Compare with the estimate from the clients who are observed in [start, stop)."""
    entry, has_ended = np.maximum(history.start, start), history.end < stop
    entry_day = (entry - history.start) // DAY
    exit_day = (np.minimum(history.end, stop) - history.start) // DAY + has_ended
    rows = (entry_day < exit_day) & (exit_day >= curve.index[0])
    is_event = history.is_churn & has_ended
    # Half a day avoids a tie between an entry and an exit.
    expected = SurvfuncRight(exit_day[rows], is_event[rows], entry=entry_day[rows] + 0.5)
    is_drawn = expected.surv_times <= curve.index[-1]
    actual = curve.loc[expected.surv_times[is_drawn]]
    assert len(actual) > 100
    assert actual["at_risk"].tolist() == expected.n_risk[is_drawn].tolist()
    assert actual["survival"].to_numpy() == pytest.approx(expected.surv_prob[is_drawn])
    margin = (actual["survival"] - actual["low"]).to_numpy()
    is_unclipped = actual["low"].to_numpy() > 0
    expected_margin = 1.959964 * expected.surv_prob_se[is_drawn]
    assert margin[is_unclipped] == pytest.approx(expected_margin[is_unclipped], rel=1e-5)


@pytest.fixture(scope="module")
def history():
    """Half joined before the data, a fifth of the ends are not churn, and reports are late."""
    history, _ = simulate_history(0, 3_000)
    is_churn = history.is_churn & (history.node % 5 > 0)
    return replace(history, is_churn=is_churn, known_until=history.as_of - 20 * DAY)


def test_the_curve_matches_a_library_under_left_truncation(history):
    [curve] = survival.compute_survival_curves(history, create_single_group(history)).values()
    assert_matches_statsmodels(curve, history, history.observed_from, history.known_until)


def test_a_client_changes_curve_with_their_group(history):
    month, codes = FIRST_MONTH + 12, np.zeros(len(history.node), np.int16)
    column = GroupColumn(
        "plan", ["old", "new"], MonthlyValues(codes, {month: (history.node, codes + 1)})
    )
    curves, change_time = survival.compute_survival_curves(history, column), get_month_start(month)
    assert_matches_statsmodels(curves["old"], history, history.observed_from, change_time)
    assert_matches_statsmodels(curves["new"], history, change_time, history.known_until)


@pytest.fixture(scope="module")
def cohort_run(store_tables):
    rows = [
        ("regular", "2020-01-01", None, None),
        ("a1", "2025-01-05", "2025-01-20", "price"),
        ("a2", "2025-01-06", "2025-02-10", "price"),
        ("b1", "2025-02-01", "2025-02-20", "deceased"),
        ("b2", "2025-02-02", "2025-03-15", None),
        ("b3", "2025-02-03", "2025-04-05", "moved"),
        ("b4", "2025-02-04", None, None),
        ("b5", "2025-02-05", None, None),
        ("c1", "2025-04-02", None, None),
    ]
    clients = pd.DataFrame(rows, columns=["client_id", "joined_at", "closed_at", "reason"])
    events = pd.DataFrame(
        {"client_id": "regular", "time": pd.date_range("2025-01-01", "2025-04-15")}
    )
    return store_tables({"clients": clients, "transactions": events}, churn={"rule": "closure"})


def test_young_cells_are_absent_and_an_empty_cohort_counts_in_the_mean(cohort_run):
    cells = survival.compute_cohort_retention(read_history(cohort_run), "month")
    assert [(row.cohort.label, row.age, row.retention) for row in cells.itertuples()] == [
        ("Jan 2025", 0, 0.5),
        ("Jan 2025", 1, 0),
        ("Jan 2025", 2, 0),
        ("Feb 2025", 0, 1),
        ("Feb 2025", 1, 0.75),
    ]
    assert survival.compute_mean_retention(cells).tolist() == pytest.approx([6 / 7, 3.75 / 7, 0])

    selection = TrendSelection(kind="cohort", month=cells["cohort"].iloc[-1].first_month, age=1)
    listed = describe_clients(cohort_run, selection, select_clients(cohort_run, selection))
    assert listed["client_id"].tolist() == ["b1", "b2", "b3", "b4", "b5"]
    assert listed["outcome"].tolist() == ["other end", "churned", "stayed", "stayed", "stayed"]


def test_exit_reasons_separate_churn_from_other_ends(cohort_run):
    reasons = count_exit_reasons(read_history(cohort_run), None)
    assert sorted(reasons.itertuples(index=False, name=None)) == [
        ("(Not given)", True, 1),
        ("deceased", False, 1),
        ("moved", True, 1),
        ("price", True, 2),
    ]
    for reason, is_churn, exit_count in reasons.itertuples(index=False):
        selection = TrendSelection(kind="reason", group=reason, is_churn=is_churn)
        assert len(select_clients(cohort_run, selection)) == exit_count
