"""Fairness and the validation document, on a run whose data has a planted disparity."""

import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.retention.campaigns.draft import CampaignRequest, prepare_draft
from churnviz.software import get_software_versions
from churnviz.workspace.fairness.risks import assess_risks
from churnviz.workspace.queries.stability import summarize_periods
from churnviz.workspace.run import write_table
from tests.model_report import render_checked_report
from tests.ui.rendering import render_page

RICH, POOR = "<b>Rich</b>", "[Poor](x)"


@pytest.fixture(scope="module")
def run(small_run, tmp_path_factory):
    """Its clients' `religion` follows their annual value, and a note names a client."""
    workspace = shutil.copytree(small_run.workspace, tmp_path_factory.mktemp("review") / "models")
    directory = workspace / "runs" / small_run.id
    rows = pd.read_parquet(directory / "data" / "attributes.parquet")
    is_rich = rows["annual_value"] > rows["annual_value"].median()
    write_table(
        directory / "data", "attributes", rows.assign(religion=np.where(is_rich, RICH, POOR))
    )
    note = f"Rejected a row of {small_run.scores()['client_id'][0]}."
    software = get_software_versions().model_copy(update={"libraries": {"lightgbm": "0.0.7"}})
    fields = {"about": replace(small_run.manifest.about, notes=[note]), "trained_with": software}
    small_run.manifest.model_copy(update=fields).save(directory)
    return churnviz.open_run(workspace)


def compute_shares(run, selected):
    clients = run.sql("SELECT node, religion FROM scores JOIN attributes USING (node)")
    return clients["node"].isin(selected["node"]).groupby(clients["religion"]).mean().to_dict()


def get_shares(groups):
    return {group.group: group.share_selected.value for group in groups}


def test_plan_and_draft_flag_the_planted_disparity(run):
    plan, draft = churnviz.plan(run), prepare_draft(run, CampaignRequest())
    treated = plan.clients[plan.clients["client_id"].isin(draft.treated["client_id"])]
    for fairness, selected in ((plan.fairness, plan.clients), (draft.fairness, treated)):
        age, religion = fairness.columns
        assert age.column == "age" and fairness.is_flagged
        assert get_shares(religion.groups) == pytest.approx(compute_shares(run, selected))
        assert [group.group for group in religion.groups if group.is_flagged] == [POOR]
        assert sum(group.spend for group in religion.groups) == pytest.approx(
            selected["cost"].sum()
        )


def test_risks_are_assessed_on_held_out_periods_only(run):
    fairness = assess_risks(run)
    cases = run.sql("FROM history JOIN attributes USING (node)").dropna(subset="label")
    expected = cases[~cases["in_sample"]].groupby("religion")[["label", "risk"]].sum()
    actual = [(g.churner_count, g.expected_count) for g in fairness.backtests["religion"]]
    np.testing.assert_allclose(actual, expected.to_numpy(float), rtol=1e-6)
    scores = run.scores()
    top_shares = compute_shares(run, scores[scores["risk"].rank(pct=True) > 0.9])
    assert get_shares(fairness.selections["religion"]) == pytest.approx(top_shares, abs=0.005)
    aucs = cases.groupby("cutoff").apply(lambda rows: roc_auc_score(rows.label, rows.risk))
    np.testing.assert_allclose(summarize_periods(run)["roc_auc"].dropna(), aucs)


def test_commands_show_fairness(run, tmp_path):
    def run_command(*arguments):
        arguments = [*arguments, f"--workspace={run.workspace}"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    fairness = json.loads(run_command("plan", "--json"))["fairness"]
    assert fairness == churnviz.plan(run).fairness.model_dump()
    assert "By religion, the list selects" in run_command("campaign", "create", "A", "--dry-run")
    for kind in ("plan", "model"):
        run_command("report", f"--kind={kind}", f"--out={tmp_path}/{kind}.html")
        page = (tmp_path / f"{kind}.html").read_text("utf-8")
        assert "By religion, the plan selects" in page
        assert html.escape(RICH) in page and RICH not in page


def test_report_names_the_software_of_training(run):
    text = render_checked_report(run)
    assert re.search(r"Trained with churnviz .* lightgbm 0\.0\.7\. Scored with", text)
    assert "Annual value" not in text and "annual_value It has no date" in text
    assert "Age is among the stored reasons" not in text


def test_pages_show_fairness(run):
    models = render_page(run, "models", models_tab="Fairness")
    assert "Calibration and recall" in models.text
    assert "7. Fairness" in models.download_file(r"model-validation-.*\.html")
    assert "By religion" in render_page(run, "simulator", plan_view="Fairness").text
