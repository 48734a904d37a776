"""One small `build --full`, interrupted once, in which the embedding is forced to win."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.data.demo import simulate
from churnviz.errors import InputError
from churnviz.graph.snapshot import build_contact_graph
from churnviz.learn import training
from churnviz.workspace.documents.study import find_study
from churnviz.workspace.runs import remove_run
from churnviz.workspace.study import find_training_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def full_build(tmp_path_factory, request):
    workspace = tmp_path_factory.mktemp("full")
    data = churnviz.load(simulate("telco", 400, churn_rate=0.1).tables)

    def raise_interrupt(fraction, message):
        if len(list(workspace.glob("studies/*/*.npz"))) >= 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        churnviz.build(data, workspace, full=True, progress=raise_interrupt)
    early = {file: file.stat().st_mtime_ns for file in workspace.glob("studies/*/*.npz")}
    # After the interrupted build, whose workers must exit with it.
    request.getfixturevalue("warm_workers")
    late, decide = {}, training.select_served_model

    def record_mtimes(fraction, message):
        late.update({file: file.stat().st_mtime_ns for file in early if file.exists()})

    with pytest.MonkeyPatch.context() as patch:
        forced = {"baseline": "embedding", "served": "embedding"}
        patch.setattr(
            training, "select_served_model", lambda *args: replace(decide(*args), **forced)
        )
        run = churnviz.build(data, workspace, full=True, progress=record_mtimes)
    return SimpleNamespace(run=run, data=data, early=early, late=late)


def run_command(run, *args):
    result = CliRunner().invoke(app, [*args, f"--workspace={run.workspace}", f"--run={run.id}"])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_an_interrupted_build_keeps_its_cells_and_a_finished_one_clears_them(full_build):
    assert full_build.late == full_build.early != {}
    assert not (full_build.run.workspace / "studies").exists()


def test_show_models_lists_the_added_models_on_the_same_rows(full_build):
    models = json.loads(run_command(full_build.run, "show", "models", "--json"))["models"]
    by_name = {model["name"]: model for model in models}
    assert len(by_name) == len(models)
    for name in ("lstm", "gcn", "node2vec", "embedding"):
        assert by_name[name]["pr_auc"] not in (0, by_name["tgn"]["pr_auc"])
        assert by_name[name]["groups"]["all"]["rows"] == by_name["tgn"]["groups"]["all"]["rows"]
    *_, tgn = find_study(full_build.run).table["all"].models
    assert tgn.roc_auc.value == pytest.approx(by_name["tgn"]["roc_auc"], abs=1e-5)


def test_the_study_prints_all_sixteen_cells(full_build):
    cells = json.loads(run_command(full_build.run, "study", "--json"))["cells"]
    assert len({(cell["grain"], cell["augmented"], cell["dynamic"]) for cell in cells}) == 16
    printed = run_command(full_build.run, "study")
    assert all(f"{cell['roc_auc']['value']:.3f}" in printed for cell in cells)


def test_the_time_estimate_is_longer_for_paper_settings(full_build):
    light, paper = (
        json.loads(run_command(full_build.run, "study", option, "--estimate", "--json"))["seconds"]
        for option in ("--light", "--paper")
    )
    assert 0 < light < paper


def test_no_quantile_node_reaches_degrees_ego_networks_or_spread_tests(full_build):
    """Ego networks and the spread tests read `nodes`, `links` and `ties`."""
    stored, scores = full_build.run.dataset(), full_build.run.scores()
    pd.testing.assert_frame_equal(stored.nodes, full_build.data.nodes)
    pd.testing.assert_frame_equal(stored.links, full_build.data.links)
    assert np.array_equal(
        scores["contacts"], build_contact_graph(full_build.data).degree[scores["node"]]
    )
    assert full_build.run.sql("SELECT max(contact) FROM ties").iloc[0, 0] < len(
        full_build.data.nodes
    )


def test_score_serves_a_winning_embedding(full_build, tmp_path):
    shutil.copytree(full_build.run.workspace, tmp_path, dirs_exist_ok=True)
    scored = churnviz.score(full_build.data, tmp_path)
    before, after = (run.sql("SELECT risk FROM scores") for run in (full_build.run, scored))
    assert scored.sql("FROM contributions")["Likeness to other clients"].std() > 0
    pd.testing.assert_frame_equal(before, after)
    assert find_study(scored) == find_study(full_build.run)
    remove_run(tmp_path, full_build.run.id)
    with pytest.raises(InputError, match="not in this workspace"):
        find_training_run(scored)
