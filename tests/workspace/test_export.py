import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from churnviz.cli import app
from churnviz.workspace import export
from churnviz.workspace.suppression import SuppressionPolicy


def test_export_scores_has_every_client_at_risk(demo_run, tmp_path):
    output_path = tmp_path / "scores.csv"
    options = ["--out", str(output_path), "--workspace", str(demo_run.workspace), "--json"]
    summary = json.loads(CliRunner().invoke(app, ["export", "scores", *options]).stdout)
    written, stored = pd.read_csv(output_path, dtype={"client_id": str}), demo_run.scores()
    fixed_columns = (
        "client_id risk risk_tgn risk_lightgbm segment policy_impact reasons do_not_contact"
    )
    assert list(written)[:8] == fixed_columns.split()
    assert written["client_id"].tolist() == stored["client_id"].tolist()
    assert written["risk"].to_numpy() == pytest.approx(stored["risk"].to_numpy())
    assert written["do_not_contact"].sum() == summary["do_not_contact"] > 0
    assert set(written["risk_means"]) == {"chance that the client closes within 30 days"}
    assert set(written["data"]) == {"simulated"}


def test_a_contact_list_has_the_requested_client_columns(demo_run):
    scores = demo_run.sql("SELECT node, client_id, branch FROM scores WHERE NOT do_not_contact")
    policy, columns = SuppressionPolicy.from_run(demo_run), ["branch", "no such column"]
    contacts = export.build_contact_list(demo_run, scores[["node", "client_id"]], policy, columns)
    assert contacts["branch"].tolist() == scores["branch"].tolist()
