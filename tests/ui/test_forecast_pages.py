"""The forecast of a built run, from its stored tables to exports, plans and pages."""

import shutil

import numpy as np
import pytest

import churnviz
from churnviz.data.timestamps import DAY
from churnviz.retention.planning.projection import project_portfolio
from churnviz.workspace.documents.forecast import read_forecast
from churnviz.workspace.export import build_scores_export
from churnviz.workspace.queries.track_record import describe_errors, list_run_outcomes
from churnviz.workspace.run import Run
from tests.ui.rendering import assert_tile, render_page


@pytest.fixture
def run(small_run, tmp_path):
    return churnviz.open_run(shutil.copytree(small_run.workspace, tmp_path / "workspace"))


def store_run(run, name, days_earlier, created, risk_scale=1.0):
    """Store a copy of `run` with the risks of its history at an earlier cutoff."""
    directory, as_of = run.directory.with_name(name), run.manifest.as_of - days_earlier * DAY
    shutil.copytree(run.directory, directory, ignore=shutil.ignore_patterns("forecast.json"))
    query = "SELECT id AS client_id, risk * $scale AS risk FROM history JOIN nodes USING (node)"
    scores = run.sql(f"{query} WHERE cutoff = $as_of", scale=risk_scale, as_of=as_of)
    scores.to_parquet(directory / "scores.parquet")
    run.manifest.model_copy(update={"id": name, "as_of": as_of, "created": created}).save(directory)
    return Run(directory)


@pytest.mark.parametrize("source", ["served", "tgn"])
def test_exported_risks_sum_to_the_forecast_and_grow_with_the_horizon(small_run, source):
    table, upcoming = (
        build_scores_export(small_run.with_risk(source)),
        read_forecast(small_run).upcoming,
    )
    assert table["risk"].sum() == pytest.approx(upcoming.expected_count)
    assert upcoming.low < upcoming.expected_count < upcoming.high
    assert "risk_12m" not in table, "the history has 10 months"
    assert (np.diff(table[["risk", "risk_3m", "risk_6m"]].assign(limit=1), axis=1) > 0).all()


def test_the_interval_reaches_the_overview_and_the_plan(small_run):
    upcoming, summary = read_forecast(small_run).upcoming, churnviz.plan(small_run).to_summary()
    figures = upcoming.expected_count, upcoming.rate, 30, 0.8, upcoming.low, upcoming.high
    assert_tile(render_page(small_run, "overview"), "Expected leavers", *figures)
    assert (summary["expected_churn_low"], summary["expected_churn_high"]) == figures[-2:]
    low, high = summary["net_value_range_if_effects_hold"]
    assert high - low > summary["value"] * (upcoming.high - upcoming.low) / upcoming.expected_count


def test_the_client_page_shows_the_horizons(small_run):
    client = small_run.scores().iloc[0]
    page = render_page(small_run, "client", client=client["client_id"])
    assert f"**{client['risk_6m']:.0%}** within 6 months" in page.text


@pytest.mark.parametrize("measure", ["count", "value"])
def test_the_projection_balances_and_agrees_with_the_risks_and_the_plan(small_run, measure):
    plan, scores = churnviz.plan(small_run), small_run.scores()
    quarters = project_portfolio(small_run, plan, measure, target=100).quarters
    weights = scores["annual_value"] if measure == "value" else np.ones(len(scores))
    assert quarters["opening"].tolist() == pytest.approx([weights.sum(), *quarters["closing"][:-1]])
    np.testing.assert_allclose(
        quarters.eval("opening + new - churned - ended"), quarters["closing"]
    )
    churn_of_new_clients = quarters["churned"][:2].sum() - scores["risk_6m"] @ weights
    assert 0 < churn_of_new_clients < 0.2 * quarters["new"][:2].sum()
    assert quarters["is_extrapolated"].tolist() == [False, False, False, True]
    assert quarters["target"].iloc[-1] == pytest.approx(100)
    assert quarters["retained"].is_monotonic_decreasing
    assert quarters["retained"].min() > 0
    assert measure == "value" or quarters["retained"].max() < plan.saved


@pytest.mark.parametrize(
    ("target", "expected"), [("900", "the target of 900"), ("nan", "the target of")]
)
def test_the_page_takes_its_target_from_the_url(small_run, target, expected):
    tab = {"trends_tab": "Next 12 months"}
    page = render_page(small_run, "trends", tab, **tab, target_count=target)
    assert expected in page.text
    assert "Months 10 to 12 are extrapolated" in page.text


def test_a_run_without_a_forecast_says_so(run):
    (run.directory / "forecast.json").unlink()
    run.manifest.save(run.directory)
    run = Run(run.directory)
    assert project_portfolio(run, churnviz.plan(run)) is None
    for title in ("Next 12 months", "Track record"):
        page = render_page(run, "trends", {"trends_tab": title}, trends_tab=title)
        assert "Back-test of the forecast" not in page.text


def test_the_track_record_counts_only_runs_stored_before_later_data(run):
    runs = [
        run,
        store_run(run, "replaced", 90, "2000-01-01", risk_scale=0.1),
        store_run(run, "on-its-date", 90, "2000-01-02", risk_scale=0.5),
        store_run(run, "repeated-afterwards", 90, "2999-01-01"),
        store_run(run, "only-afterwards", 60, "2999-01-02"),
    ]
    stored, backtest, current = list_run_outcomes(run, runs)
    rows = run.sql("FROM history WHERE cutoff = $start", start=stored.start)
    assert (stored.is_backtest, backtest.is_backtest, current.is_backtest) == (False, True, False)
    assert stored.expected_count == pytest.approx(rows["risk"].sum() / 2)
    assert (stored.churner_count, current.churner_count) == (rows["label"].sum(), None)
    error = 1 - stored.expected_count / stored.churner_count
    assert (
        describe_errors([stored, current]) == f"Over 1 period, the forecast was off by {error:.0%}."
    )
