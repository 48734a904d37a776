"""A refresh of data that is already scored, after an earlier run with planted differences."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from churnviz.refresh import cycle, webhook
from churnviz.refresh.cycle import RefreshOptions, refresh_workspace
from churnviz.retention.campaigns.realized_value import measure_realized_value
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.run import Run, write_table
from tests.demo_campaign import add_demo_campaign

TRAINING_RUN_ID = "20000101-000000-0000000"


@pytest.fixture
def run(small_run, tmp_path, monkeypatch):
    """A copy of `small_run` that stands for the refresh's scoring run."""
    workspace = shutil.copytree(small_run.workspace, tmp_path / "workspace")
    directory = workspace / "runs" / small_run.id
    fields = {"made_by": "score", "trained_in": TRAINING_RUN_ID}
    small_run.manifest.model_copy(update=fields).save(directory)
    monkeypatch.setattr(cycle, "_load_data", lambda *arguments: small_run.dataset())
    monkeypatch.delenv(webhook.WEBHOOK_VARIABLE, raising=False)
    return Run(directory)


def add_training_run(run, *, is_ranking_lost=False, risk_factor=1.0, shifted_share=0.0):
    """Add a run of the last finished period, with the distributions of `run`. Return its cases."""
    directory = shutil.copytree(run.directory, run.directory.with_name(TRAINING_RUN_ID))
    cases = run.sql(
        """SELECT cutoff, node, id AS client_id, label FROM history JOIN nodes USING (node)
           WHERE cutoff = (SELECT max(cutoff) FROM history WHERE label IS NOT NULL) ORDER BY node"""
    )
    noise = np.random.default_rng(0).random(len(cases))
    ranks = (noise + (0 if is_ranking_lost else cases["label"].astype(float))).argsort().argsort()
    cases["risk"] = risk_factor * np.quantile(run.scores()["risk"], ranks / len(cases))
    write_table(directory, "scores", cases)
    inputs = pd.read_parquet(directory / "inputs.parquet")
    features = inputs.dropna(subset="value")["feature"].unique()
    is_shifted = inputs["feature"].isin(features[: round(shifted_share * len(features))])
    write_table(directory, "inputs", inputs.assign(value=inputs["value"] + 1e6 * is_shifted))
    fields = {"id": TRAINING_RUN_ID, "as_of": int(cases["cutoff"].iloc[0]), "made_by": "build"}
    run.manifest.model_copy(update=fields).save(directory)
    return cases


def refresh_run(run, **options):
    return refresh_workspace("data", run.workspace, RefreshOptions(**options))


@pytest.mark.parametrize(
    ("planted", "reason"),
    [
        ({"shifted_share": 0.1}, "Neither drift nor the track record"),
        ({"shifted_share": 0.3}, "features have drifted"),
        ({"risk_factor": 0.2}, "The distribution of risk has drifted"),
    ],
)
def test_drift_calls_for_retraining(run, planted, reason):
    add_training_run(run, **planted)
    result = refresh_run(run).retraining
    assert reason in result.description
    assert result.outcome == ("not_needed" if reason.startswith("Neither") else "deferred")


def test_lost_ranking_calls_for_retraining(run):
    cases = add_training_run(run, is_ranking_lost=True)
    expected, observed = ModelComparison.read(run).roc_auc, roc_auc_score(cases.label, cases.risk)
    reason = f"ROC AUC fell from {expected:.3f} at training to {observed:.3f}."
    assert refresh_run(run).retraining.description.startswith(reason)
    assert refresh_run(run, retrain="never").retraining is None


def test_finished_campaign_is_measured_and_reported(run, small_bank, monkeypatch):
    assert refresh_run(run).campaign_net_value is None
    add_demo_campaign(run.workspace, small_bank)
    messages = []
    monkeypatch.setattr(webhook, "get_webhook_url", lambda: "receiver")
    monkeypatch.setattr(webhook, "post_summary", lambda _, message: messages.append(message))
    net_value = refresh_run(run).campaign_net_value
    assert net_value and net_value == measure_realized_value(run).total.net_value.value
    assert [message["campaign_net_value"] for message in messages] == [net_value]
