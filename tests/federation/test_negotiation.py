import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.demo import simulate
from churnviz.data.labels import build_examples
from churnviz.data.splits import split_cutoffs
from churnviz.errors import InputError
from churnviz.features.spec import choose_feature_spec
from churnviz.federation.negotiation import (
    align_split,
    create_feature_offer,
    negotiate_terms,
    suppress_rare_moments,
)
from churnviz.federation.partitions import create_directory_names, split_by_branch, write_partition


@pytest.fixture(scope="module")
def tables():
    return simulate("bank", 900, seed=2, churn_rate=0.06).tables


def create_offer(tables):
    data = churnviz.load(tables)
    return create_feature_offer(data, choose_feature_spec(data), split_cutoffs(data, dense=True))


def test_names_that_few_clients_share_are_not_offered(tables):
    clients, transactions = (
        tables["clients"].copy(),
        tables["transactions"].astype({"product_id": "str"}),
    )
    clients["job"] = np.where(clients.index < 12, "Astronaut", "Clerk")
    clients["adviser"] = np.where(clients.index % 2, clients["client_id"][0], "none")
    top_client_mask = transactions["client_id"].isin(
        transactions["client_id"].value_counts().index[:5]
    )
    transactions.loc[top_client_mask, "product_id"] = "A loan made to measure"
    changed = tables | {"clients": clients, "transactions": transactions}
    local_spec = choose_feature_spec(churnviz.load(changed))
    assert (
        "Astronaut" in local_spec.levels["job"] and "A loan made to measure" in local_spec.products
    )
    offer = create_offer(changed)
    assert (list(offer.levels["job"]), list(offer.levels["adviser"])) == (["Clerk"], ["none"])
    assert "A loan made to measure" not in offer.products and offer.products


def test_terms_contain_the_common_features_and_periods(tables):
    short_history = {
        name: table[table["time"] >= "2025-07-01"] if name in ("transactions", "links") else table
        for name, table in tables.items()
    }
    short_history["clients"] = short_history["clients"].drop(columns="age")
    offers = [create_offer(tables), create_offer(short_history)]
    terms = negotiate_terms(offers, seed=0, rounds=1)
    assert offers[0].numbers == ["age"] and terms.vocabulary.numbers == []
    assert list(terms.vocabulary.levels) == ["channel"]
    assert terms.test == offers[1].test != offers[0].test
    data = churnviz.load(tables)
    common_split = align_split(split_cutoffs(data, dense=True), terms, data)
    assert data.rule.get_label_time(max(common_split.train)) <= min(terms.validation)


def test_moments_of_rare_features_are_suppressed():
    nodes = np.repeat(np.arange(30), 25)
    rare_feature = np.where(nodes == 3, 7.0, np.nan)
    values = np.column_stack([nodes + 1.0, rare_feature, np.nan_to_num(rare_feature)])
    assert suppress_rare_moments(np.ones((3, 3)), values, nodes).tolist() == [[1, 0, 0]] * 3


def test_partitions_contain_each_clients_rows_once(tables, tmp_path):
    data = churnviz.load(tables)
    cutoff, partition_labels, transaction_count = data.end - 90 * 86_400, [], 0

    def get_labels(dataset):
        rows = build_examples(dataset, cutoff)
        return pd.Series(rows["label"].to_numpy(), dataset.nodes["id"][rows["node"]])

    for name, nodes in split_by_branch(data).items():
        write_partition(data, name, nodes, tmp_path / name)
        partition = churnviz.load(tmp_path / name)
        assert set(partition.nodes["id"][partition.is_client]) == set(data.nodes["id"][nodes])
        partition_labels.append(get_labels(partition))
        transaction_count += len(partition.transactions)
    assert len(partition_labels) > 1 and transaction_count == len(data.transactions)
    pd.testing.assert_series_equal(
        pd.concat(partition_labels).sort_index(), get_labels(data).sort_index()
    )


def test_small_branches_are_merged_and_a_single_branch_is_rejected(tables):
    clients = tables["clients"]
    data = churnviz.load(tables | {"clients": clients.assign(branch=clients.index % 90)})
    partitions = split_by_branch(data)
    assert 2 <= len(partitions) <= 6 and sum(map(len, partitions.values())) == data.is_client.sum()
    with pytest.raises(InputError, match="takes two branches"):
        split_by_branch(churnviz.load(tables | {"clients": clients.assign(branch="Head office")}))
    with pytest.raises(InputError, match="no `branch` column"):
        split_by_branch(churnviz.load(tables | {"clients": clients.drop(columns="branch")}))


def test_directory_names_are_unique_slugs():
    names = create_directory_names(["../North", "north", "東京"])
    assert list(names.values()) == ["north-1", "north-2", "branch"]
