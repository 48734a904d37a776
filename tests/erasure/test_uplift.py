"""Erasure from a workspace with a learned uplift model."""

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.retention.campaigns import pooling
from churnviz.uplift_training import train_uplift_models
from tests.erasure.search import find_traces
from tests.retention.campaigns.test_uplift_results import simulate_campaign


@pytest.mark.slow
def test_the_model_loses_the_client_and_still_applies_to_the_others(bank_factory):
    bank, run, _, _ = simulate_campaign(
        bank_factory, 3000, lambda on_app: np.where(on_app, 0.9, 0), name="Like 02918"
    )
    [evaluation] = train_uplift_models(run)
    [path] = (run.workspace / "uplift").iterdir()
    reductions = pd.read_parquet(path)
    # Format 1 stored the result by node, in a directory for each run.
    (old_path := path.parent / run.id / "old.parquet").parent.mkdir()
    by_node = reductions.merge(run.sql("SELECT node, client_id FROM scores"))[["node", "cut"]]
    by_node.attrs = reductions.attrs
    by_node.to_parquet(old_path)
    is_kept = reductions["client_id"] != "02918"
    assert evaluation.beats_risk and not is_kept.all()

    churnviz.erase("02918", run.workspace)

    assert find_traces(path.parent, "Like 02918") == []
    for stored_path, table in ((path, reductions), (old_path, by_node)):
        expected = table[is_kept].reset_index(drop=True)
        pd.testing.assert_frame_equal(pd.read_parquet(stored_path), expected)
    run = churnviz.open_run(bank.workspace)
    assert list(pooling.load_learned_uplift(run)) == [evaluation.action]
    [retrained] = train_uplift_models(run)
    assert retrained.clients == evaluation.clients - 1
    assert "02918" not in set(pd.read_parquet(path)["client_id"])
