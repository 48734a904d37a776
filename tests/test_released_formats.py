"""A workspace that a release wrote opens completely and reproduces that release's results.

tests/released/make_archive.py wrote the project's archive. A larger one is checked when present.
"""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from scipy.special import expit, logit
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.workspace.export import build_contact_list
from churnviz.workspace.suppression import SuppressionPolicy
from tests.model_report import render_checked_report

ARCHIVES = {
    "format-1": Path(__file__).parent / "released" / "format-1.tar.xz",
    "shared-format-1": Path(__file__).parents[2] / "shared" / "released" / "format-1.tar.gz",
}
RISK_COLUMNS = ["risk", "risk_tgn", "risk_lightgbm"]


@pytest.fixture(params=ARCHIVES)
def released_directory(request, tmp_path, monkeypatch):
    """The working directory, with `bank/`, the workspace `models/`, and `expected/`."""
    if not ARCHIVES[request.param].exists():
        pytest.skip("the released workspaces are not in ../shared/released")
    with tarfile.open(ARCHIVES[request.param]) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_command(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_expected(name):
    return json.loads(Path("expected", f"{name}.json").read_text())


def assert_contains(actual, expected, path="$"):
    """Every value in the JSON `expected` is in `actual`, whose objects may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, (item, value) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(item, value, f"{path}[{index}]")
    else:
        assert actual == pytest.approx(expected), path


def test_every_run_opens_with_its_tables_and_documents(released_directory):
    directories = sorted(Path("models/runs").iterdir())
    assert len(directories) == 2
    for directory in directories:
        stored = {file.stem: len(pd.read_parquet(file)) for file in directory.rglob("*.parquet")}
        run = churnviz.open_run("models", directory.name)
        assert {name: len(run.sql(f"FROM {name}")) for name in stored} == stored
        assert len(run.dataset().transactions) == stored["transactions"]
        for subject in ("models", "network"):
            assert json.loads(run_command("show", subject, "--run", run.id, "--json"))
    assert churnviz.open_run("models").id == directories[-1].name


def test_monthly_churn_matches_the_input_files(released_directory):
    [path] = Path("bank").glob("clients.*")
    clients = pd.read_parquet(path)
    months = json.loads(run_command("show", "churn", "--json"))["periods"][:-1]
    assert sum(month["churned_count"] for month in months) > 50
    for month in months:
        start = pd.Timestamp(month["start"])
        opening = clients[(clients["joined_at"] < start) & ~(clients["closed_at"] < start)]
        churned_count = (opening["closed_at"] < start + pd.DateOffset(months=1)).sum()
        assert (month["client_count"], month["churned_count"]) == (len(opening), churned_count)
    run_command("report", "--kind", "board", "--out", "board.html")


def test_model_report_says_what_the_release_did_not_record(released_directory):
    report = render_checked_report(churnviz.open_run("models"))
    assert "Trained with Not recorded. Scored with Not recorded." in report
    assert "Age is among the stored reasons" in report and "Under 30" in report


def test_exported_scores_are_unchanged(released_directory):
    run_command("export", "scores", "--out", "scores.parquet")
    expected = pd.read_parquet("expected/scores.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("scores.parquet")[expected.columns], expected)


def test_contact_lists_omit_age_and_keep_the_other_reasons(released_directory):
    run = churnviz.open_run("models")
    scores = run.scores().query("suppression_reason.isna()")[["node", "reasons"]]
    assert scores["reasons"].str.contains("Age is").any()
    expected = [
        " | ".join(part for part in text.split(" | ") if not part.startswith("Age is "))
        for text in scores["reasons"]
    ]
    contact_list = build_contact_list(run, scores, SuppressionPolicy.from_run(run))
    assert contact_list["reasons"].tolist() == expected


def test_campaigns_keep_their_arms_history_and_effects(released_directory):
    campaigns = json.loads(run_command("campaign", "list", "--json"))["campaigns"]
    for actual, expected in zip(campaigns, read_expected("campaigns")["campaigns"], strict=True):
        del actual["history"][len(expected["history"]) :]  # Exports made after the listing.
        assert_contains(actual, expected)
    for name in ("autumn", "summer"):
        measured = json.loads(run_command("campaign", "measure", name, "--json"))
        assert_contains(measured, read_expected(name))
    months = json.loads(run_command("show", "value", "--json"))["months"]
    assert {row["planned_net_value"] is None for row in months} == {True, False}
    run_command("campaign", "export", "winter", "--holdout", "--out", "holdout.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv("holdout.csv"), pd.read_csv("expected/winter-holdout.csv")
    )


def test_the_saved_scenario_plans_without_opt_outs_or_the_live_holdout(released_directory):
    plan = json.loads(run_command("plan", "--scenario", "Q1 plan", "--json", "--out", "plan.csv"))
    assert (plan["scenario"], plan["budget"], plan["currency"]) == ("Q1 plan", 900, "€")
    planned = set(pd.read_csv("plan.csv")["client_id"])
    opted_out = pd.read_parquet("expected/scores.parquet").query("do_not_contact")["client_id"]
    assert planned and len(opted_out)
    assert not planned & {*opted_out, *pd.read_csv("expected/winter-holdout.csv")["client_id"]}


def test_the_stored_models_score_the_same_data_as_the_release_did(released_directory, warm_workers):
    expected = pd.read_parquet("expected/scores.parquet").set_index("client_id")[RISK_COLUMNS]
    run = churnviz.score("bank", "models")
    report = render_checked_report(run)
    assert "Trained with Not recorded. Scored with churnviz" in report
    assert "Age is among the stored reasons" not in report
    actual = run.scores().set_index("client_id")[RISK_COLUMNS]
    # The level of the risks now follows the forecast base rate.
    actual = expit(logit(actual) + (logit(expected) - logit(actual)).median())
    pd.testing.assert_frame_equal(actual, expected, check_like=True, atol=1e-3, rtol=0)
    measured = json.loads(run_command("campaign", "measure", "autumn", "--json"))
    assert measured["effect"] == pytest.approx(read_expected("autumn")["effect"])
