import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import churnviz
from churnviz.data.timestamps import format_iso_date
from churnviz.learn.explanations.reasons import REASON_SEPARATOR
from tests.matrices import to_timestamp

pytestmark = pytest.mark.usefixtures("warm_workers")


def test_truncated_shuffled_data_and_the_same_seed_give_the_same_run(
    small_bank, small_run, tmp_path
):
    as_of = pd.Timestamp(format_iso_date(small_run.manifest.as_of))
    truncated_directory = shutil.copytree(small_bank, tmp_path / "cut")
    for name in ("transactions", "links", "shocks", "clients"):
        [path] = truncated_directory.glob(f"{name}*")
        table = pd.read_parquet(path)
        table = table[table["joined_at" if name == "clients" else "time"] < as_of]
        if name == "clients":
            table["closed_at"] = table["closed_at"].mask(table["closed_at"] >= as_of)
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        table.sample(frac=1, random_state=0).to_parquet(
            truncated_directory / f"{name}.parquet", index=False
        )

    rebuilt_run = churnviz.build(truncated_directory, tmp_path / "workspace", seed=4)
    for table in ("scores", "history", "contributions", "inputs", "ties"):
        pd.testing.assert_frame_equal(
            rebuilt_run.sql(f"FROM {table}"), small_run.sql(f"FROM {table}"), check_exact=True
        )
    for document in ("ladder", "network", "policy"):
        assert rebuilt_run.document(document) == small_run.document(document)


def test_score_reproduces_the_build_and_scores_later_data(small_bank, small_run, tmp_path):
    workspace = shutil.copytree(small_run.workspace, tmp_path / "workspace")
    same_date_run = churnviz.score(
        small_bank, workspace, as_of=format_iso_date(small_run.manifest.as_of)
    )
    columns = ["client_id", "risk", "risk_tgn", "risk_lightgbm", "segment"]
    pd.testing.assert_frame_equal(
        same_date_run.sql("FROM scores")[columns], small_run.sql("FROM scores")[columns], atol=1e-5
    )

    later_run = churnviz.score(small_bank, workspace)
    assert later_run.manifest.trained_in == small_run.id
    assert later_run.dataset_id == same_date_run.dataset_id == small_run.dataset_id
    source_clients = pd.read_parquet(small_bank / "clients.parquet").set_index("client_id")
    stored_consent = same_date_run.dataset().consent.set_index("client_id")
    assert stored_consent["is_opted_out"].to_dict() == source_clients["do_not_contact"].to_dict()
    assert set(stored_consent["time"]) == {later_run.manifest.as_of}
    first_out_of_sample = later_run.sql("SELECT min(cutoff) FROM history WHERE NOT in_sample").iloc[
        0, 0
    ]
    assert small_run.manifest.as_of <= first_out_of_sample < later_run.manifest.as_of
    with pytest.raises(churnviz.InputError, match="would know the future"):
        churnviz.score(small_bank, workspace, as_of="2025-09-01")


@pytest.mark.parametrize("source", ["served", "tgn"])
def test_contributions_sum_to_the_logit_of_the_selected_risk(demo_run, source):
    scores = demo_run.with_risk(source).sql("FROM scores ORDER BY node")
    contributions = demo_run.sql(
        "SELECT * EXCLUDE (node, model) FROM contributions WHERE model = $m ORDER BY node", m=source
    )
    np.testing.assert_allclose(contributions.sum(axis=1), logit(scores["risk"]), atol=2e-3)
    reason_texts = scores["reasons"].str.split(REASON_SEPARATOR, regex=False)
    assert (reason_texts.str.len() == 3).all()
    tokens = set(reason_texts.explode().str.split().explode())
    assert not tokens & {"nan", "inf", *scores["client_id"]}


def test_out_of_sample_history_is_exactly_the_test_period(demo_run):
    comparison = demo_run.document("ladder")
    history = demo_run.sql("FROM history WHERE NOT in_sample AND label IS NOT NULL")
    assert sorted(history["cutoff"].unique()) == comparison["cutoffs"]["test"]
    ranks = history["risk"].rank()[history["label"] == 1]
    auc = (ranks.mean() - (len(ranks) + 1) / 2) / (len(history) - len(ranks))
    assert auc == pytest.approx(comparison["roc_auc"], abs=1e-5)


@pytest.mark.slow
def test_links_alone_build_without_settings_and_off_network_nodes_are_not_scored(tmp_path):
    rng = np.random.default_rng(0)
    caller, days = rng.integers(0, 500, 30_000), rng.uniform(0, 120, 30_000)
    callee = (caller + rng.integers(1, 9, 30_000)) % 500
    calls = pd.DataFrame(
        {
            "source": [f"{number:04}" for number in caller],
            "target": [f"{number:04}" for number in callee],
            "time": to_timestamp(days).floor("s"),
            "source_off_network": caller % 5 == 0,
            "target_off_network": callee % 5 == 0,
        }
    )
    (tmp_path / "data").mkdir()
    calls[days < rng.exponential(250, 500)[caller]].to_csv(tmp_path / "data/links.csv", index=False)

    def run_cli(*arguments):
        command_line = [sys.executable, "-m", "churnviz", *arguments, "--workspace", "w"]
        return subprocess.run(
            command_line, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    run_cli("build", "data")
    run_cli("export", "scores", "--out", "scores.parquet")
    scores = pd.read_parquet(tmp_path / "scores.parquet")
    assert scores["client_id"].str.len().eq(4).all()
    assert (scores["client_id"].astype(int) % 5 != 0).all()
    comparison = json.loads(run_cli("show", "models", "--json"))
    assert comparison["roc_auc"] > 0.8
    assert comparison["served"] in [model["name"] for model in comparison["models"]]


def test_transactions_alone_exclude_graph_models_and_evaluate_external_scores(tmp_path):
    rng = np.random.default_rng(0)
    client, days = rng.integers(0, 300, 6000), rng.uniform(0, 160, 6000)
    exit_days = rng.exponential(250, 300)
    events = pd.DataFrame({"client_id": client.astype(str), "time": to_timestamp(days).floor("s")})
    events = events[days < exit_days[client]]
    ids = events["client_id"].drop_duplicates()
    churns_next = ~ids.isin(events.loc[events["time"] >= to_timestamp(130), "client_id"])
    oracle = pd.DataFrame({"client_id": ids, "time": to_timestamp(125), "risk": 0.9 * churns_next})
    tables = {"transactions": events, "scores": oracle}
    comparison = churnviz.build(tables, tmp_path).document("ladder")
    assert [entry["name"] for entry in comparison["left_out"]] == [
        "structure",
        "neighbours",
        "contact_churn",
        "graphsage",
    ]
    assert comparison["graph_helps"] is None
    assert comparison["models"][-1]["name"] == "current"
    assert comparison["models"][-1]["roc_auc"] == 1
