import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.errors import InputError
from churnviz.retention.planning.saved_scenarios import save_scenario
from churnviz.retention.presets import BEST


def run_command(workspace, *arguments):
    argv = [*map(str, arguments), "--workspace", str(workspace)]
    return CliRunner().invoke(app, argv, catch_exceptions=False).stdout


def test_output_file_matches_totals_and_excludes_opt_outs(demo_run, tmp_path):
    out = tmp_path / "plan.csv"
    command = [sys.executable, "-m", "churnviz", "plan", "--budget", "900", "--json", "--out", out]
    output = subprocess.check_output([*command, "--workspace", demo_run.workspace])
    totals, contacts = json.loads(output), pd.read_csv(out, dtype={"client_id": str})
    assert 800 < totals["cost"] <= 900
    assert contacts["cost"].sum() == pytest.approx(totals["cost"])
    assert contacts["saved"].sum() == pytest.approx(totals["saved"])
    assert totals["cost_per_saved"] == pytest.approx(totals["cost"] / totals["saved"])
    assert totals["net_value"] == churnviz.plan(demo_run.workspace, budget=900).net_value
    scores = demo_run.scores().set_index("client_id")
    assert scores["do_not_contact"].any()
    assert not scores.loc[contacts["client_id"], "do_not_contact"].any()


def test_zero_budget_gives_empty_plan(demo_run, tmp_path):
    out = tmp_path / "plan.parquet"
    output = run_command(demo_run.workspace, "plan", "--budget", 0, "--json", "--out", out)
    totals = json.loads(output)
    assert [totals[key] for key in ("cost", "saved", "cost_per_saved")] == [0, 0, None]
    assert list(pd.read_parquet(out).columns[:4]) == ["client_id", "action", "cost", "saved"]


def test_a_saved_scenario_is_planned_and_reported(demo_workspace, tmp_path):
    run = churnviz.open_run(demo_workspace)
    scenario = BEST.copy_with(name="Q1 [draft]", budget=500, currency="£")
    save_scenario(run, scenario, churnviz.plan(run, scenario=scenario).to_summary())
    # The data set's currency replaces the scenario's label.
    assert "Spending €500" in run_command(demo_workspace, "plan", "--scenario", "q1 [draft]")
    run_command(demo_workspace, "report", "--scenario", "Q1 [draft]", "--out", tmp_path / "r.html")
    assert "of a budget of €500" in (tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(InputError, match="already"):
        save_scenario(run, scenario, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "--scenario", "nope"), "no scenario 'nope'"),
        (("plan", "--budget", "-1"), "budget"),
        (("plan", "--out", "list.txt"), "list.txt"),
        (("report", "--out", "report.pdf"), "report.pdf"),
    ],
)
def test_error_names_invalid_input(demo_run, arguments, message):
    with pytest.raises(InputError, match=message):
        run_command(demo_run.workspace, *arguments)
