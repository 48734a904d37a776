import json

from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.workspace.documents.network import find_analysis
from churnviz.workspace.spread_settings import SpreadSettings


def show_network(workspace, *options):
    result = CliRunner().invoke(app, ["show", "network", f"--workspace={workspace}", *options])
    assert result.exit_code == 0, result.exception
    return result.stdout


def test_stored_analysis_is_printed(demo_run):
    analysis = json.loads(show_network(demo_run.workspace, "--json"))
    assert analysis == demo_run.document("network")
    assert analysis["lift"] > analysis["rewired_lift"] and analysis["adjusted_lift"] > 1
    assert f"Verdict: {analysis['verdict']} (simulated data)" in show_network(demo_run.workspace)
    assert not (demo_run.workspace / "analyses").exists()


def test_custom_analysis_is_stored_outside_the_run_directory(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    files = set(run.directory.rglob("*"))
    settings = SpreadSettings(14, "transfer", 2, 20, 5)
    analysis = json.loads(show_network(demo_workspace, "--json", *settings.to_cli_options()))
    assert SpreadSettings(**analysis["settings"]) == settings
    assert (analysis["periods"], len(analysis["rewired"]["lifts"])) == (26, 20)
    assert [group["name"] for group in analysis["by"]["kind"]] == ["transfer"]
    assert find_analysis(run, settings).model_dump(mode="json") == analysis
    assert set(run.directory.rglob("*")) == files
