"""A flat table from build to pages, exports, campaigns and a newer file."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.retention.campaigns.observations import observe_clients
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.fairness.risks import assess_risks
from tests.flat_tables import simulate_flat_table
from tests.model_report import render_checked_report
from tests.ui.rendering import PAGES, render_page

TABLE, TRUE_RISK = simulate_flat_table(900)
TRUE_CHURN = TABLE["Churn"] == "Yes"
TABLE.loc[600:, "Churn"] = None
TABLE["Noise"] = np.random.default_rng(3).normal(size=len(TABLE))
TABLE["Gender"] = np.where(TABLE.index % 3, "F", "M")


@pytest.fixture(scope="module")
def flat_run(tmp_path_factory, warm_workers):
    return churnviz.build(TABLE, tmp_path_factory.mktemp("flat"), as_of="2025-01-01")


@pytest.fixture
def workspace(flat_run, tmp_path):
    return shutil.copytree(flat_run.workspace, tmp_path / "workspace")


def get_risks(run):
    return run.scores().set_index("client_id")["risk"].sort_index()


def test_stayers_and_blanks_are_scored_about_as_well_as_by_the_truth(flat_run):
    risks, scores = get_risks(flat_run), flat_run.scores()
    assert list(risks.index) == list(TABLE["CustomerID"][TABLE["Churn"] != "Yes"])
    blank_risks, churned = risks[TABLE["CustomerID"][600:]], TRUE_CHURN[600:]
    assert roc_auc_score(churned, blank_risks) > roc_auc_score(churned, TRUE_RISK[600:]) - 0.04
    assert blank_risks.mean() == pytest.approx(TRUE_RISK[600:].mean(), abs=0.04)
    # In-sample predictions would beat the true risks.
    true_auc = roc_auc_score(TRUE_CHURN[:600], TRUE_RISK[:600])
    assert true_auc - 0.05 < ModelComparison.read(flat_run).roc_auc < true_auc + 0.005
    assert scores["reasons"][0].startswith("Gave notice is “Yes”")
    charges = TABLE.set_index("CustomerID")["MonthlyCharges"][scores["client_id"]]
    np.testing.assert_allclose(scores["spend_year"], 12 * charges)


def test_model_report_compares_the_groups_of_an_excluded_column(flat_run):
    report = render_checked_report(flat_run)
    assert "gender It is a sensitive trait." in report and "Out-of-time test Review" in report
    _, male = assess_risks(flat_run).backtests["gender"]
    assert (male.case_count, male.churner_count) == (200, TRUE_CHURN[:600:3].sum())
    assert male.expected_count == pytest.approx(TRUE_RISK[:600:3].sum(), rel=0.2)


def test_a_newer_file_is_scored_out_of_fold_with_or_without_its_churn_column(flat_run, workspace):
    newer = TABLE.sample(frac=1, random_state=0).drop(columns="Churn")
    risks = get_risks(run := churnviz.score(newer, workspace, as_of="2025-02-01"))
    assert run.manifest.trained_with == flat_run.manifest.trained_with is not None
    assert f"in the training run {flat_run.id}" in render_checked_report(run)
    assert len(risks) == len(TABLE)
    pd.testing.assert_series_equal(risks[get_risks(flat_run).index], get_risks(flat_run))


def test_a_file_from_after_the_period_gives_the_outcomes(flat_run, workspace):
    newer = TABLE.assign(Churn=np.where(TRUE_CHURN, "Yes", "No"))
    run = churnviz.score(newer, workspace, as_of="2026-06-01")
    members = pd.DataFrame(
        {"client_id": newer["CustomerID"][600:], "start": flat_run.manifest.as_of}
    )
    observed = observe_clients(run, members)
    assert run.dataset_id == flat_run.dataset_id and observed["finished"].all()
    assert list(observed["left"]) == list(TRUE_CHURN[600:])


@pytest.mark.parametrize("name", sorted(page.stem for page in PAGES.glob("*.py")))
def test_every_page_renders(flat_run, name):
    page = render_page(flat_run, name)
    if name == "overview":
        assert "an assumed period" in page.headline
        assert f"{TRUE_CHURN[:600].mean():.1%} of 600 clients left" in page.text
    if name == "models":
        assert "optimistic" in page.text


def test_commands_work_or_name_the_missing_file(workspace, tmp_path):
    def invoke(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--workspace", str(workspace)])

    for command in (
        ["show", "models"],
        ["show", "network"],
        ["export", "scores", "--out", tmp_path / "scores.csv"],
        ["report", "--out", tmp_path / "report.html"],
        ["campaign", "create", "first", "--action", "generic_email"],
    ):
        assert (result := invoke(*command)).exit_code == 0, (command, result.output)
    assert "optimistic" in (tmp_path / "report.html").read_text()
    assert "assumed period of 12 months" in pd.read_csv(tmp_path / "scores.csv")["risk_means"][0]
    assert json.loads(invoke("plan", "--json").stdout)
    for command in (["study"], ["stream", "--once"]):
        assert "snapshots file" in str(invoke(*command).exception)


@pytest.mark.slow
def test_bank_churners_as_found(real_data, tmp_path):
    run = churnviz.build(real_data / "flat-tables" / "BankChurners.csv", tmp_path)
    comparison = ModelComparison.read(run)
    assert sum("naive_bayes" in item.column for item in comparison.columns_left_out) == 2
    assert "total_trans_ct" in comparison.columns_used
    assert len(run.scores()) == 8_500 and 0.99 < comparison.roc_auc < 0.998
