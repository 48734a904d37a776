from dataclasses import replace

import pandas as pd
import pytest

import churnviz
from churnviz.charts.client import plot_risk_history, plot_waterfall
from churnviz.charts.plans import plot_budget_curve, plot_plan_baselines
from churnviz.charts.segments import plot_risk_distribution
from churnviz.data.timestamps import DAY


def test_risk_history_marks_in_sample_periods_and_the_exit():
    history = pd.DataFrame(
        {"cutoff": [0, 30 * DAY], "risk": [0.1, 0.5], "in_sample": [True, False]}
    )
    figure = plot_risk_history(history, 45 * DAY, 30 * DAY)
    [line], [exit_line] = figure.data, figure.layout.shapes
    assert list(map(pd.Timestamp, line.x)) == list(pd.to_datetime(["1970-01-01", "1970-01-31"]))
    assert list(line.y) == [0.1, 0.5]
    assert list(line.marker.symbol) == ["circle-open", "circle"]
    assert exit_line.x0.startswith("1970-02-15")


def test_risk_history_line_breaks_between_tenures():
    history = pd.DataFrame({"cutoff": [0, 10, 50, 60, 70], "risk": 0.1, "in_sample": False})
    assert [len(line.x) for line in plot_risk_history(history, None, 10).data] == [2, 3]


@pytest.mark.parametrize(("client_counts", "expected"), [([1, 3], [[0.25, 0.75]]), ([0, 0], [])])
def test_bar_height_is_the_share_of_the_segment(client_counts, expected):
    bands = {"segment": "core", "low": [0, 10], "high": [10, 100], "clients": client_counts}
    figure = plot_risk_distribution(pd.DataFrame(bands))
    assert [list(bar.y) for bar in figure.data if bar.opacity != 0] == expected
    assert [list(bar.text) for bar in figure.data if bar.opacity != 0] == [
        [f"{share:.0%}" for share in shares] for shares in expected
    ]


@pytest.mark.parametrize("budget", [0, 500, None])
def test_currency_is_escaped_at_any_budget(demo_run, budget):
    plan = churnviz.plan(demo_run, budget)
    plan = replace(plan, scenario=plan.scenario.copy_with(currency="<u>"))
    for figure in (plot_budget_curve(plan), plot_plan_baselines(plan)):
        text = str(figure.to_dict())
        assert "<u>" not in text and "&lt;u&gt;" in text


def test_waterfall_steps_start_at_the_lower_risk_and_escape_topics():
    steps = {"topic": ['<img src="x">', "Products"], "before": [0.1, 0.3], "after": [0.3, 0.25]}
    [bars] = plot_waterfall(pd.DataFrame(steps)).data
    assert bars.base == pytest.approx([0, 0.1, 0.25, 0])
    assert bars.x == pytest.approx([0.1, 0.2, 0.05, 0.25])
    assert (bars.y[1], bars.text[1]) == ('&lt;img src="x"&gt;', "+20.0 points")
