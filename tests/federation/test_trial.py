"""`churnviz federate try`, with real branch processes."""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

pytest.importorskip("flwr", reason="needs the federated extra")

import churnviz
from churnviz.cli import app
from churnviz.data.demo import simulate
from churnviz.federation import transport, trial
from churnviz.learn import training
from tests.federation.test_branch import JOIN_SCRIPT

pytestmark = [pytest.mark.flower, pytest.mark.slow]


@pytest.fixture(autouse=True)
def reduced_training(monkeypatch):
    def start_process(command, **options):
        arguments = command[command.index("federate") :]
        return subprocess.Popen([command[0], "-P", "-c", JOIN_SCRIPT, *arguments], **options)

    monkeypatch.setattr(trial, "subprocess", SimpleNamespace(Popen=start_process))
    monkeypatch.setattr(training, "SEED_COUNT", 1)
    monkeypatch.setenv(transport.SECRET_VARIABLE, "a secret for this test")


def test_a_trial_builds_a_run_for_each_branch_and_compares_three_models(tmp_path):
    tables = simulate("bank", 500, churn_rate=0.06).tables
    clients = tables["clients"]
    clients["branch"] = np.where(clients.index % 2, "North", "South")
    (data_directory := tmp_path / "data").mkdir()
    for name, table in tables.items():
        table.to_parquet(data_directory / f"{name}.parquet", index=False)
    command = ["federate", "try", str(data_directory), f"--workspace={tmp_path / 'workspace'}"]
    output = CliRunner().invoke(app, [*command, "--rounds=2", "--json"], catch_exceptions=False)
    result = json.loads(output.stdout)

    assert (result["failures"], result["dropped"]) == ({}, [])
    assert set(result["workspaces"]) == {"North", "South"}
    row_counts = [branch["rows"] for branch in result["branches"]]
    for model in ("federated", "local", "central"):
        roc_aucs = [branch[model] for branch in result["branches"]]
        assert result[model] == pytest.approx(np.average(roc_aucs, weights=row_counts))
        assert result[model] > 0.55
    assert result["kept"] == pytest.approx((result["federated"] - 0.5) / (result["central"] - 0.5))

    data = churnviz.load(data_directory)
    active_ids = set(data.nodes["id"].drop(data.closures["node"]))
    for name, workspace in result["workspaces"].items():
        run = churnviz.open_run(workspace)
        expected_ids = active_ids & set(clients["client_id"][clients["branch"] == name])
        assert (run.manifest.made_by, set(run.scores()["client_id"])) == ("federate", expected_ids)
