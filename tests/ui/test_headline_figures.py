"""Each page's headline figures under each risk source, against pandas on exports and inputs."""

import json
import re
import shutil
import time
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

import churnviz
from churnviz.charts.report import render_report
from churnviz.cli import app
from churnviz.workspace.jobs import list_jobs
from churnviz.workspace.risk_sources import EXTERNAL, SERVED
from churnviz.workspace.run import Run
from tests.demo_campaign import add_demo_campaign
from tests.ui.rendering import assert_displays, assert_tile, render_page

PERIOD = pd.Timedelta(days=30)
RISK_COLUMNS = {SERVED: "risk", "tgn": "risk_tgn", EXTERNAL: "risk_current"}


@dataclass
class SourceFixture:
    run: Run
    scores: pd.DataFrame
    """The exported clients that the source scores, by id, riskiest first, with its `risk`."""
    history: pd.DataFrame
    """`date`, `client_id` and the source's `risk`, with `churned` from the input file."""


def compute_external_risk(node, period_index=0):
    """The team's own model: unrelated to the others, and without scores for a fifth of clients."""
    return ((node * 37 + period_index * 11) % 1009 / 1009 * 0.2).where(node % 5 > 0)


@pytest.fixture(scope="module")
def clients(demo_directory):
    return pd.read_parquet(demo_directory / "data" / "clients.parquet").set_index("client_id")


@pytest.fixture(scope="module")
def served_run(demo_directory, tmp_path_factory):
    """A copy of the demo, with its past campaign and scores from the team's own model."""
    workspace = shutil.copytree(
        demo_directory / "workspace", tmp_path_factory.mktemp("figures") / "w"
    )
    run = churnviz.open_run(workspace)
    scores = pd.read_parquet(run.directory / "scores.parquet")
    scores["risk_current"] = compute_external_risk(scores["node"])
    scores["previous_risk_current"] = compute_external_risk(scores["node"], 1)
    scores.loc[scores["previous_risk"].isna(), "previous_risk_current"] = np.nan
    history = pd.read_parquet(run.directory / "history.parquet")
    period_index = (run.manifest.as_of - history["cutoff"]) // PERIOD.total_seconds()
    history["risk_current"] = compute_external_risk(history["node"], period_index)
    scores.to_parquet(run.directory / "scores.parquet")
    history.to_parquet(run.directory / "history.parquet")
    run.manifest.save(run.directory)
    add_demo_campaign(workspace, demo_directory / "data")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CHURNVIZ_WORKSPACE", str(workspace))
        yield churnviz.open_run(workspace)


@pytest.fixture(scope="module", params=RISK_COLUMNS)
def source(request, served_run, clients):
    path, column = served_run.workspace.parent / "scores.csv", RISK_COLUMNS[request.param]
    options = ["--out", str(path), "--workspace", str(served_run.workspace)]
    assert CliRunner().invoke(app, ["export", "scores", *options]).exit_code == 0
    nodes = pd.read_parquet(served_run.directory / "data" / "nodes.parquet").set_index("id")["node"]
    scores = pd.read_csv(path, index_col="client_id").join(clients["annual_value"])
    scores["risk_current"] = compute_external_risk(nodes)
    scores = scores.assign(risk=scores[column]).dropna(subset="risk")

    history = pd.read_parquet(served_run.directory / "history.parquet").dropna(subset=column)
    history = history.assign(
        risk=history[column],
        client_id=nodes.index[history["node"]],
        date=pd.to_datetime(history["cutoff"], unit="s"),
    )
    history["churned"] = history["client_id"].map(clients["closed_at"]) < history["date"] + PERIOD
    run = served_run.with_risk(request.param)
    return SourceFixture(run, scores.sort_values("risk", ascending=False), history)


def select_period(source, periods_back):
    as_of = pd.to_datetime(source.run.manifest.as_of, unit="s")
    return source.history[source.history["date"] == as_of - periods_back * PERIOD]


def compute_top_decile_rate(rows):
    return rows.nlargest(round(len(rows) / 10), "risk")["churned"].mean()


def count_exits(clients, start, stop):
    """Count those who were clients at `start`, and closed before `stop`."""
    return (
        (clients["joined_at"] < start) & clients["closed_at"].between(start, stop, "left")
    ).sum()


def test_overview(source):
    page, risk = render_page(source.run, "overview"), source.scores["risk"]
    top_sum = risk.head(round(len(risk) / 10)).sum()
    assert_displays(page.headline, risk.sum(), len(risk), 30)
    assert_tile(page, "Clients scored", len(risk))
    assert_tile(page, "Expected leavers", risk.sum(), risk.mean(), 30)
    assert_tile(page, "Value at risk", risk @ source.scores["annual_value"])
    assert_tile(page, "riskiest tenth", top_sum, top_sum / risk.sum())
    assert sum(note.startswith("forecast") for _, note in page.tiles.values()) == 3

    last_period = select_period(source, 1)
    [by_risk, _, at_random] = re.findall(r"[\d.]+% left", str(page.components))
    tolerance = 2 / len(last_period) * 10  # Ties at the threshold.
    assert float(by_risk[:-6]) / 100 == pytest.approx(
        compute_top_decile_rate(last_period), abs=tolerance + 0.005
    )
    assert_displays(at_random, last_period["churned"].mean())

    change = (risk - last_period.set_index("client_id")["risk"]).dropna()
    assert_displays(page.get_table_texts("movers")["Change"][0], 100 * change.max())
    is_contactable = source.scores["suppression_reason"].isna()
    expected = change[(change > 1e-7) & is_contactable[change.index]]
    downloaded = page.download_table("risk-up").set_index("client_id")["change"]
    assert downloaded[downloaded > 1e-7].to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)


def test_trends(source, clients):
    november, december, january = pd.date_range("2025-11-01", periods=3, freq="MS")
    opening, previous, closing = (
        clients[(clients["joined_at"] < start) & ~(clients["closed_at"] < start)]
        for start in (december, november, january)
    )
    has_left, value = opening["closed_at"] < january, opening["annual_value"]
    rate, value_rate = has_left.mean(), value[has_left].sum() / value.sum()
    annual_rate, previous_rate = 1 - (1 - rate) ** 12, (previous["closed_at"] < december).mean()
    page = render_page(source.run, "trends")
    assert_displays(page.headline, 2025, has_left.sum(), rate, annual_rate, previous_rate)
    assert_tile(page, "Clients who left", has_left.sum())
    assert_tile(page, "Client churn", rate, annual_rate)
    assert_tile(page, "Value churn", value_rate, 1 - (1 - value_rate) ** 12, value[has_left].sum())
    assert_tile(page, "Clients at the end", len(closing), len(closing) - len(opening))
    if source.run.risk_source == SERVED:
        assert page.headline in render_page(source.run, "overview").text


def test_segments(source):
    page = render_page(source.run, "segments")
    for segment, rows in source.scores.groupby("segment"):
        risk = rows["risk"]
        expected = len(rows), risk.sum(), risk.mean(), risk @ rows["annual_value"]
        assert_tile(page, rf"\*\*{segment.title()}", *expected)


@pytest.mark.parametrize("has_shock", [False, True])
def test_simulator(source, has_shock):
    page = render_page(source.run, "simulator", **({"shock": "1"} if has_shock else {}))
    plan = page.download_table("plan").set_index("client_id")
    cost, saved = plan["cost"].sum(), plan["saved"].sum()
    assert_tile(page, "^Cost$", cost, len(plan))
    assert_tile(page, "Clients saved", saved)
    assert_tile(page, "Cost per saved", cost / saved)
    assert_tile(page, "Net value", plan["value"].sum() - cost)

    added_risk = plan["risk"] - source.scores["risk"][plan.index]
    assert added_risk.min() > -1e-6
    assert (added_risk.max() > 1e-6) == has_shock
    assert added_risk[source.scores["policy_impact"] == 0].max() < 1e-6


def test_client(source):
    previous_risk = select_period(source, 1).set_index("client_id")["risk"]
    is_exact = source.scores["risk"] < 0.99  # A higher risk is displayed as ">99%".
    client = source.scores[source.scores.index.isin(previous_risk.index) & is_exact].iloc[0]
    page = render_page(source.run, "client", client=client.name)
    assert_tile(page, "^Risk", client["risk"])
    assert_tile(page, "Margin", client["annual_value"], client["annual_value"] * client["risk"])


def test_policy_shocks(source, clients):
    page = render_page(source.run, "policy_shocks", {"shock_tab": "What if"}, shock_tab="What if")
    risk = source.scores["risk"]
    calm, shock = (
        source.run.scores().set_index("client_id")[name][risk.index]
        for name in ("risk_calm", "risk_shock")
    )
    is_affected = source.scores["policy_impact"] > 0
    assert ((calm <= risk + 1e-6) & (risk <= shock + 1e-6)).all()
    assert (shock - calm)[~is_affected].max() == 0
    assert_tile(page, "Sensitive clients", is_affected.sum(), (1 - calm / shock).gt(0.6).sum())
    assert_tile(page, "with no shock", calm.sum())
    assert_tile(page, "leavers after a shock", shock.sum())
    assert_tile(page, "would cost", (shock - calm) @ source.scores["annual_value"])

    periods = pd.DataFrame(source.run.document("policy")["periods"]).query("shocks.str.len() > 0")
    exit_counts = [
        count_exits(clients, start, stop)
        for start, stop in periods[["start", "stop"]].to_numpy().astype("M8[s]")
    ]
    caused_count = periods["caused"] @ exit_counts
    assert_displays(page.headline, caused_count, sum(exit_counts), is_affected.sum())
    assert_tile(page, "Exits that shocks caused", caused_count / sum(exit_counts))


def test_the_shock_excess_and_its_placebo_check(served_run, clients):
    page = render_page(served_run, "policy_shocks")
    periods = pd.DataFrame(served_run.document("policy")["periods"])
    is_shock = (periods["shocks"].str.len() > 0).to_numpy()
    exit_counts = [
        count_exits(clients, start, stop)
        for start, stop in periods[["start", "stop"]].to_numpy().astype("M8[s]")
    ]
    rates = 100 * np.array(exit_counts) / periods["clients"]
    texts = " ".join(page.tiles["Excess after shocks"]).replace("−", "-")
    excess = served_run.document("policy")["excess"]
    assert_displays(texts, *(100 * excess[key] for key in ("value", "low", "high")))
    # The estimate adjusts for the mix of clients, so the crude difference only lies near it.
    assert excess["low"] < (rates[is_shock].mean() - rates[~is_shock].mean()) / 100 < excess["high"]

    subsets = combinations(periods["excess"], int(is_shock.sum()))
    sums = np.array([sum(subset) for subset in subsets])
    exact_share = (sums > periods["excess"][is_shock].sum() + 1e-9).mean()
    as_large_count, placebo_count = (
        int(digits.replace(",", ""))
        for digits in re.findall(r"\d[\d,]*", page.tiles["Placebo check"][1])
    )
    assert as_large_count / placebo_count == pytest.approx(exact_share, abs=0.02)


def test_data(small_bank, tmp_path, monkeypatch):
    monkeypatch.setenv("CHURNVIZ_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("CHURNVIZ_DATA", str(small_bank))
    render_page(None, "data")
    while any(job.state == "running" for job in list_jobs(tmp_path)):
        time.sleep(0.1)
    page = render_page(None, "data")
    row_counts = {path.stem: len(pd.read_parquet(path)) for path in small_bank.glob("*.parquet")}
    assert_displays(page.headline, *(row_counts[n] for n in ("clients", "transactions", "links")))
    assert_tile(page, "Rows read", sum(row_counts.values()))


def test_models(source):
    page = render_page(source.run, "models")
    if source.run.risk_source == EXTERNAL:  # The build did not evaluate the planted scores.
        assert (page.headline, page.tiles) == ("There is no back-test of your own model.", {})
        return
    test_cutoffs = source.run.document("ladder")["cutoffs"]["test"]
    rows = source.history[source.history["cutoff"].isin(test_cutoffs)]
    churned, risk = rows["churned"], rows["risk"]
    assert_displays(page.headline, compute_top_decile_rate(rows) / churned.mean())
    assert_tile(page, "ROC AUC", roc_auc_score(churned, risk))
    assert_tile(page, "PR AUC", average_precision_score(churned, risk))
    assert_tile(page, "per 100", 100 * risk.sum() / churned.sum())


def test_models_shows_the_stored_evaluation_of_the_teams_own_model(demo_workspace):
    directory = churnviz.open_run(demo_workspace).directory
    comparison = json.loads((path := directory / "ladder.json").read_text())
    external = comparison["models"][1] | {"name": EXTERNAL, "title": "Yours", "rows": 1234}
    path.write_text(json.dumps(comparison | {"models": [*comparison["models"], external]}))
    page = render_page(Run(directory, EXTERNAL), "models")
    assert "by your own model" in page.headline
    assert_tile(page, "ROC AUC", external["roc_auc"], 1234)


def test_network_effects(served_run, clients):
    arguments = ["show", "network", "--json", "--workspace", str(served_run.workspace)]
    exported = json.loads(CliRunner().invoke(app, arguments).stdout)
    page = render_page(served_run.with_risk("tgn"), "network_effects")
    assert_tile(page, "after a contact's exit", exported["lift"])
    assert_tile(page, "strictest check", exported["adjusted_lift"])
    start, stop = pd.to_datetime([exported["start"], exported["stop"]], unit="s")
    starts = pd.date_range(start, stop, freq=PERIOD, inclusive="left")
    exit_count = sum(count_exits(clients, start, start + PERIOD) for start in starts)
    assert f"{exit_count:,} exits in" in page.text


def test_the_gains_in_the_models_verdicts_match_the_table_for_the_test_period(served_run):
    text = render_page(served_run, "models").text.replace("\\", "").replace("\u2060", "")
    comparison = served_run.document("ladder")
    models = pd.DataFrame(comparison["models"]).set_index("name")[["roc_auc", "pr_auc"]]
    graph_gain = models.loc["contact_churn"] - models.loc["own_history"]
    assert_displays(text.split("On the test period alone")[1], *graph_gain)
    assert "On the validation and test periods together (" in text
    assert re.search(rf"On the validation period \(.*\): {re.escape(comparison['verdict'])}", text)
    if comparison["served"] != comparison["features"]:
        gain = models["pr_auc"][comparison["served"]] - models["pr_auc"][comparison["features"]]
        assert_displays(text.split("On the test period it adds")[1], gain)


def test_campaigns(source, clients, demo_directory):
    members = pd.read_csv(demo_directory / "data" / "past_campaign.csv", parse_dates=["time"])
    churned = members["client_id"].map(clients["closed_at"]) < members["time"] + PERIOD
    is_treated = members["action"] != "control"
    change = churned[is_treated].mean() - churned[~is_treated].mean()
    saved_count = -change * is_treated.sum()
    page = render_page(source.run, "campaigns")
    assert_tile(page, "Change in churn", 100 * change)
    assert_tile(page, "Clients saved", saved_count)
    assert_tile(page, "^Cost per saved", members["cost"].sum() / saved_count)


def test_report(source):
    html, risk = render_report(source.run, churnviz.plan(source.run)), source.scores["risk"]
    text = re.sub("<.*?>", "", html.split("Who is at risk")[1])
    assert_displays(text, risk.sum(), len(risk), 30, risk.mean())
    origin = {SERVED: "", "tgn": " (from the TGN)", EXTERNAL: " (from your own model)"}
    assert f"closes within 30 days{origin[source.run.risk_source]} ·" in html


@pytest.mark.parametrize(("months", "period"), [(1, "the next month"), (3, "the next 3 months")])
def test_forecasts_name_a_period_of_months(demo_workspace, months, period):
    run = churnviz.open_run(demo_workspace)
    rule = replace(run.manifest.rule, months=months, days=round(30.4 * months))
    run.manifest.model_copy(update={"rule": rule}).save(run.directory)
    run = Run(run.directory)
    assert f"leave in {period};" in render_page(run, "overview").headline
    page = render_page(run, "policy_shocks", {"shock_tab": "What if"}, shock_tab="What if")
    assert f"A forecast for {period}," in page.text
