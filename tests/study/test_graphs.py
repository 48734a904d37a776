"""RFM, and the graphs that are made from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import churnviz
from churnviz.data.demo import simulate
from churnviz.data.labels import get_at_risk_nodes, get_exits
from churnviz.data.timestamps import to_seconds
from churnviz.study.cells import CELLS, NODE2VEC, CellFeatureBuilder, StudyDesign
from churnviz.study.convolution import (
    NEIGHBOURHOOD_SIZE,
    normalize_adjacency,
    select_top_neighbours,
)
from churnviz.study.graphs import (
    NodeLayout,
    add_quantile_edges,
    assign_quantiles,
    build_interaction_graph,
    build_weighted_snapshot,
)
from churnviz.study.rfm import (
    CHURN_CHANNEL,
    DETAIL_CHANNELS,
    SUMMARY_CHANNEL,
    compute_rfm,
    find_detail_channels,
    find_known_churners,
)
from churnviz.workspace.study import LIGHT_SETTINGS

START, CUTOFF = to_seconds("2024-03-01"), to_seconds("2024-03-29")


@pytest.fixture(scope="module")
def small_data():
    """`gone` is known to have left by the cut-off, and `unreported` only after it."""
    clients = pd.DataFrame(
        [
            ("ann", None, None),
            ("gone", "2024-03-20", "2024-03-21"),
            ("unreported", "2024-03-20", "2024-04-02"),
        ],
        columns=["client_id", "closed_at", "closure_known_at"],
    )
    transactions = pd.DataFrame(
        [
            ("ann", "2024-02-01", "fund", 999),
            ("ann", "2024-03-03", "fund", 10),
            ("ann", "2024-03-05", "fund", -4),
            ("ann", "2024-04-10", "fund", 999),
        ],
        columns=["client_id", "time", "product_id", "amount"],
    )
    links = pd.DataFrame(
        [
            ("ann", "gone", "2024-03-07", 2),
            ("gone", "ann", "2024-03-09", 3),
            ("ann", "unreported", "2024-03-11", 5),
            ("ann", "outsider", "2024-03-13", 7),
        ],
        columns=["source", "target", "time", "weight"],
    )
    return churnviz.load({"clients": clients, "transactions": transactions, "links": links})


@pytest.fixture(scope="module")
def bank_data():
    return churnviz.load(simulate("bank", 300).tables)


def find_node(data, name):
    return list(data.nodes["id"]).index(name)


def compute_ann_rfm(data, cutoff, name):
    view = data.before(cutoff)
    return compute_rfm(view, START, CUTOFF, (name,), find_known_churners(view, get_exits(data)))[
        find_node(data, "ann")
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (SUMMARY_CHANNEL, (12, 6, 31)),
        ("purchases", (2, 1, 10)),
        ("redemptions", (4, 1, 4)),
        ("out on network", (10, 2, 7)),
        ("out off network", (12, 1, 7)),
        ("incoming", (8, 1, 3)),
    ],
)
def test_rfm_matches_a_manual_calculation(small_data, name, expected):
    assert compute_ann_rfm(small_data, CUTOFF, name) == pytest.approx(expected, abs=1e-3)
    assert find_detail_channels(small_data) == DETAIL_CHANNELS


def test_churn_rfm_uses_only_exits_known_at_the_cutoff(small_data):
    assert compute_ann_rfm(small_data, CUTOFF, CHURN_CHANNEL) == pytest.approx((8, 2, 5), abs=1e-3)
    assert compute_ann_rfm(small_data, small_data.end, CHURN_CHANNEL) == pytest.approx(
        (10, 3, 10), abs=1e-3
    )


def test_weighted_snapshot_matches_a_manual_calculation(small_data):
    layout = NodeLayout.from_dataset(small_data)
    ann = build_weighted_snapshot(small_data.before(CUTOFF), layout).toarray()[
        find_node(small_data, "ann")
    ]
    assert ann[layout.node_count] == pytest.approx(3 * np.log1p(1013 / 3))
    assert ann[find_node(small_data, "gone")] == pytest.approx(2 * np.log1p(2.5) / np.sqrt(3))


def test_quantiles_are_fifths_and_never_split_equal_values():
    values = np.random.default_rng(0).random((100, 1))
    assert np.array_equal(assign_quantiles(values)[:, 0], pd.qcut(values[:, 0], 5, labels=False))
    mostly_idle = np.array([[0] * 7 + [1, 2, 3]]).T
    assert assign_quantiles(mostly_idle)[:, 0].tolist() == [0] * 7 + [3, 4, 4]


def test_quantile_nodes_join_the_right_clients_and_change_no_other_edge(bank_data):
    layout, clients, start = (
        NodeLayout.from_dataset(bank_data, 3),
        get_at_risk_nodes(bank_data),
        bank_data.end - 28 * 86_400,
    )
    values = compute_rfm(
        bank_data,
        start,
        bank_data.end,
        (SUMMARY_CHANNEL,),
        find_known_churners(bank_data, get_exits(bank_data)),
    )
    plain = build_interaction_graph(bank_data, start, bank_data.end, layout)
    graph, first = (
        add_quantile_edges(plain, clients, values, layout).toarray(),
        layout.first_quantile,
    )
    assert np.array_equal(graph[:first, :first], plain.toarray()[:first, :first])
    assert np.array_equal(graph, graph.T)
    for measure in range(3):
        joined, quantile = np.nonzero(graph[:, first + 5 * measure :][:, :5])
        assert np.array_equal(joined, clients)
        ranges = pd.Series(values[joined, measure]).groupby(quantile).agg(["min", "max"])
        assert len(ranges) >= 4
        assert (ranges["max"].to_numpy()[:-1] < ranges["min"].to_numpy()[1:]).all()


@pytest.mark.parametrize("cell", [CELLS[-1], CELLS[-3], NODE2VEC], ids=lambda cell: cell.name)
def test_future_events_change_no_feature(bank_data, cell):
    cutoffs = [bank_data.end - days * 86_400 for days in (120, 90)]

    def build_features(data):
        design = StudyDesign(LIGHT_SETTINGS, find_detail_channels(bank_data), 0)
        builder = CellFeatureBuilder(data, cell, design)
        return [builder.build_features(c, get_at_risk_nodes(data.before(c))) for c in cutoffs][-1]

    features = build_features(bank_data)
    assert features.std() > 0.1
    assert np.array_equal(features, build_features(bank_data.before(cutoffs[-1])))


def test_the_convolution_matches_kipf_and_welling():
    rng = np.random.default_rng(0)
    weights = np.triu(rng.random((40, 40)) * (rng.random((40, 40)) < 0.1), 1)
    weights[0, 1:] = rng.random(39)
    looped = weights + weights.T + np.eye(40)
    exact = looped / np.sqrt(np.outer(looped.sum(axis=1), looped.sum(axis=1)))
    neighbours, edge_weights = select_top_neighbours(
        normalize_adjacency(sparse.csr_array(weights + weights.T))
    )
    sampled = np.zeros_like(exact)
    np.add.at(sampled, (np.arange(40)[:, None], neighbours), edge_weights)
    is_complete = (exact > 0).sum(axis=1) <= NEIGHBOURHOOD_SIZE
    assert is_complete[1:].all()
    assert sampled[is_complete] == pytest.approx(exact[is_complete], abs=1e-6)
    assert sampled[0].sum() == pytest.approx(exact[0].sum())
    assert set(neighbours[0, 1:]) == set(1 + np.argsort(-exact[0, 1:])[: NEIGHBOURHOOD_SIZE - 1])
