"""Builds, streams and federations of data with no transactions and no links."""

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.splits import split_cutoffs
from churnviz.errors import InputError
from churnviz.features.spec import choose_feature_spec
from churnviz.federation.negotiation import create_feature_offer, negotiate_terms
from churnviz.federation.partitions import require_partitionable
from churnviz.workspace.live_scores import require_streamable
from tests.data.panels import create_tables
from tests.model_report import render_checked_report

CHURN = {"rule": "closure", "months": 1}


@pytest.fixture(scope="module")
def tables():
    return create_tables(seed=0, client_count=400)


def test_branches_agree_on_snapshots_accounts_and_dates(tables):
    data = churnviz.load(tables, churn=CHURN)
    spec = choose_feature_spec(data)
    offer = create_feature_offer(data, spec, split_cutoffs(data, dense=False))
    agreed = negotiate_terms([offer, offer], seed=0, rounds=1).vocabulary
    assert {"snapshots.contract_end", "accounts.ends_at", "moved_on"} <= {*spec.used_names}
    assert {*agreed.used_names} - {*spec.left_out} == {*spec.used_names}
    assert [table.is_snapshot for table in agreed.events] == [t.is_snapshot for t in spec.events]


def test_a_federation_trial_names_the_tables_that_it_cannot_divide(tables):
    with pytest.raises(InputError, match="cannot divide snapshots and accounts"):
        require_partitionable(churnviz.load(tables, churn=CHURN))


@pytest.mark.slow
def test_subscriptions_alone_are_built_and_scored_but_not_streamed(tmp_path):
    """Half of the clients leave when their contract ends, and few at other times."""
    rng, client_count = np.random.default_rng(0), 1_500
    opened_at = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        rng.integers(700, size=client_count), "D"
    )
    ends_at = opened_at + pd.Timedelta(days=180)
    other_exit = opened_at + pd.to_timedelta(rng.integers(20, 4_000, client_count), "D")
    closed_at = pd.Series(
        np.minimum(other_exit, ends_at.where(rng.random(client_count) < 0.5, other_exit))
    )
    accounts = pd.DataFrame(
        {"client_id": range(client_count), "opened_at": opened_at, "ends_at": ends_at}
    ).assign(closed_at=closed_at, monthly_value=rng.integers(10, 60, client_count))
    data = churnviz.load({"subscriptions": accounts}, "2024-11-01", churn=CHURN)
    run = churnviz.build(data, tmp_path)
    scores = run.scores()
    assert scores["reasons"][:20].str.match(r"Contract ends in \d+ day").all()
    rescored = churnviz.score(data, tmp_path).scores().set_index("client_id")["risk"]
    np.testing.assert_allclose(rescored[scores["client_id"]], scores["risk"], rtol=1e-4)
    with pytest.raises(InputError, match="was made with accounts"):
        require_streamable(run)


@pytest.mark.slow
def test_a_build_trains_again_without_a_joint_leak(tmp_path):
    """Two coin flips differ in exactly a client's last snapshot."""
    rng = np.random.default_rng(0)
    month_counts = rng.geometric(0.07, 800)
    client, month = np.nonzero(np.arange(10) < month_counts[:, None])
    coin = rng.random(len(client)) < 0.5
    snapshots = pd.DataFrame(
        {
            "client_id": client,
            "time": [f"2024-{index + 1:02}" for index in month],
            "opening": coin * 1.0,
            "ending": (coin ^ (month + 1 == month_counts[client])) * 1.0,
        }
    )
    run = churnviz.build({"snapshots": snapshots}, tmp_path)
    assert "Together with other columns" in render_checked_report(run)
    comparison = run.document("ladder")
    [excluded] = comparison["columns_left_out"]
    assert excluded["reason"].startswith("together with other columns")
    assert comparison["roc_auc"] < 0.65
