"""The spread and shock analyses skip the periods that touch a feed gap."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.spread_worlds import START, simulate_spread_scenario
from churnviz.causal.shocks.periods import choose_periods
from churnviz.causal.spread import analyse_spread
from churnviz.causal.spread.analysis import build_periods
from churnviz.data.feed.gaps import FeedGap
from churnviz.data.timestamps import DAY
from churnviz.workspace.spread_settings import SpreadSettings

SETTINGS = SpreadSettings(draws=20)


@pytest.fixture(scope="module")
def data():
    return simulate_spread_scenario("spreading", 3_000, seed=0)


def add_gap(data, start, stop):
    return replace(data, metadata=replace(data.metadata, gaps=[FeedGap("closures", start, stop)]))


def test_the_spread_analysis_skips_the_period_of_a_gap(data):
    periods = build_periods(data, SETTINGS)
    expected_exit_count = np.bitwise_count(periods.churned & ~(1 << 5)).sum()
    analysis = analyse_spread(add_gap(data, *periods.bounds[5:7].tolist()), SETTINGS)
    assert analysis.exits == expected_exit_count < np.bitwise_count(periods.churned).sum()
    assert analysis.lift > 1
    assert f"excludes 1 of the {periods.count} periods" in analysis.notes[-1]


def test_a_shock_in_a_gap_has_no_period(data):
    times = START + DAY * np.array([100, 200])
    data = replace(data, shocks=pd.DataFrame({"time": times}))
    assert [p.shocks for p in choose_periods(data) if p.shocks] == [(0,), (1,)]
    periods = choose_periods(add_gap(data, times[0], times[0] + 20 * DAY))
    assert [p.shocks for p in periods if p.shocks] == [(1,)]
