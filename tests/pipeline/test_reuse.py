"""`score` takes results from its parent run only where a recomputation gives the same."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import pandas as pd
import pytest

import churnviz
from churnviz import pipeline
from churnviz.data.schema import TRANSACTIONS
from churnviz.data.splits import list_stored_cutoffs
from churnviz.data.timestamps import DAY, format_iso_date
from churnviz.features.spec import FeatureSpec
from churnviz.learn.reuse.digests import InputDigests, compute_cutoff_digests
from churnviz.workspace.run import Run

pytestmark = pytest.mark.usefixtures("warm_workers")


def score_copy(source, parent, directory, days_later=0):
    """Return the new run, and the number of cutoffs at which features were computed."""
    workspace = shutil.copytree(parent.workspace, directory)
    as_of = format_iso_date(parent.manifest.as_of + days_later * DAY)
    with patch.object(pipeline, "compute_features", wraps=pipeline.compute_features) as spy:
        run = churnviz.score(source, workspace, run_id=parent.id, as_of=as_of)
    return run, sum(len(call.args[2].cutoffs) for call in spy.call_args_list)


@pytest.mark.parametrize(("days_later", "expected_cutoff_count"), [(0, 0), (30, 2)])
def test_reuse_equals_recomputation(
    small_bank, small_run, tmp_path, days_later, expected_cutoff_count
):
    run, cutoff_count = score_copy(small_bank, small_run, tmp_path / "reused", days_later)
    with patch.object(InputDigests, "find", return_value=None):
        expected, full_count = score_copy(small_bank, small_run, tmp_path / "full", days_later)
    assert cutoff_count == expected_cutoff_count
    assert full_count == len(list_stored_cutoffs(run.dataset())) > 8

    assert run.manifest.checksums.keys() == expected.manifest.checksums.keys()
    for name in run.manifest.checksums:
        if name.endswith(".parquet"):
            tables = (pd.read_parquet(item.directory / name) for item in (run, expected))
            if name == "embeddings.parquet":
                tables = (table.explode("vector").astype(float) for table in tables)
            pd.testing.assert_frame_equal(*tables, atol=1e-5, obj=name)
    for name in ("digests", "forecast", "ladder", "network", "policy", "stability"):
        assert run.document(name) == expected.document(name), name
    own_fields = {"id", "created", "timings", "checksums"}
    manifests = [item.manifest.model_dump(exclude=own_fields) for item in (run, expected)]
    assert manifests[0] == manifests[1]


def test_restatement_changes_the_digests_from_its_date_on(small_run):
    data = small_run.dataset()
    spec = FeatureSpec.model_validate(small_run.document("models/recipe")["vocabulary"])
    original = compute_cutoff_digests(data, spec, "cpu")
    cutoffs = list(original)

    def list_unchanged(changed_data):
        digests = compute_cutoff_digests(changed_data, spec, "cpu")
        return [cutoff for cutoff in cutoffs if digests[cutoff] == original[cutoff]]

    transactions = data.transactions.copy()
    transactions.loc[transactions["time"].searchsorted(cutoffs[4]), "amount"] += 0.01
    assert list_unchanged(data.replace_events(TRANSACTIONS, transactions)) == cutoffs[:5]
    assert list_unchanged(replace(data, attributes=data.attributes.assign(age=1.0))) == []
    assert list_unchanged(replace(data, attributes=data.attributes.assign(assets=1.0))) == cutoffs
    assert list_unchanged(replace(data, nodes=data.nodes.assign(do_not_contact=True))) == cutoffs


def test_changed_balance_is_not_copied_from_the_parent(small_bank, small_run, tmp_path):
    data = churnviz.load(small_bank, as_of=format_iso_date(small_run.manifest.as_of))
    data = replace(data, attributes=data.attributes.assign(assets=7.0))
    run, cutoff_count = score_copy(data, small_run, tmp_path / "workspace")
    assert cutoff_count == 2
    assert set(run.sql("FROM scores")["assets"]) == {7.0}


def test_digests_are_invalid_after_the_nodes_change(small_run, tmp_path):
    directory = shutil.copytree(small_run.directory, tmp_path / "runs" / small_run.id)
    assert InputDigests.find(Run(directory))
    nodes = pd.read_parquet(directory / "data" / "nodes.parquet")
    nodes.assign(id=nodes["id"].mask(nodes["node"] == 0, "erased")).to_parquet(
        directory / "data" / "nodes.parquet"
    )
    small_run.manifest.save(directory)
    assert InputDigests.find(Run(directory)) is None
