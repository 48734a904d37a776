import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import churnviz
from churnviz.data.schema import TRANSACTIONS
from churnviz.graph.communities import (
    count_community_edges,
    detect_communities,
    summarize_communities,
)
from churnviz.graph.edge_table import build_edge_table
from churnviz.graph.layout import compute_layout
from churnviz.graph.node_metrics import compute_node_metrics
from churnviz.graph.segments import SegmentThresholds, assign_segments, compute_thresholds
from churnviz.graph.snapshot import ContactGraph, build_contact_graph, compute_holdings


@pytest.fixture(scope="module")
def small_dataset():
    links = pd.DataFrame(
        [
            ("a", "b", "2024-01-01", "Referral", 1),
            ("a", "c", "2024-03-02", "call", 1),  # 91 days before the end
            ("a", "d", "2024-03-03", "call", 2),
            ("a", "d", "2024-05-01", "call", 3),
            ("d", "a", "2024-05-02", "call", 4),
            ("b", "b", "2024-05-03", "call", 1),
            ("b", "c", "2024-06-01", "call", 1),
        ],
        columns=["source", "target", "time", "kind", "weight"],
    )
    rows = [("a", "x", 10), ("a", "x", -30), ("a", "y", 5), ("b", "x", 7)]
    transactions = pd.DataFrame(rows, columns=["client_id", "product_id", "amount"])
    tables = {"links": links, "transactions": transactions.assign(time="2024-02-01")}
    return churnviz.load(tables, as_of="2024-06-01")


def test_referrals_never_expire_and_calls_expire_after_90_days(small_dataset):
    a, b, c, d = (small_dataset.nodes["id"].tolist().index(name) for name in "abcd")
    graph = build_contact_graph(small_dataset)
    assert graph.degree[[a, b, c, d]].tolist() == [2, 1, 0, 1]
    assert (graph.event_counts[a, d], graph.adjacency[a, d], graph.adjacency[d, a]) == (2, 3, 3)
    assert graph.weighted_degree[d] == 9
    rows = build_edge_table(small_dataset)[["node", "contact", "sent", "received", "referral"]]
    expected = [(a, b, 1, 0, True), (a, d, 2, 1, False), (b, a, 0, 1, True), (d, a, 1, 2, False)]
    assert list(rows.itertuples(index=False, name=None)) == sorted(expected)


def test_holdings_match_manual_calculation(small_dataset):
    weights = compute_holdings(small_dataset).toarray()[:2]
    expected = [[2 * math.log(21) / 2, math.log(6) / 2**0.5], [math.log(8) / 2**0.5, 0]]
    assert weights == pytest.approx(np.array(expected))
    no_amounts = small_dataset.replace_events(
        TRANSACTIONS, small_dataset.transactions.assign(amount=0.0)
    )
    assert compute_holdings(no_amounts)[0, 0] == 1


@given(st.integers(2, 40), st.integers(0, 150), st.integers(0, 1_000))
def test_node_metrics_match_networkx(nodes, events, seed):
    rng = np.random.default_rng(seed)
    links = pd.DataFrame(rng.integers(0, nodes, (events, 2)), columns=["source", "target"])
    links = links.assign(weight=rng.random(events)).query("source != target")
    graph = ContactGraph.from_links([links[:20], links[20:30], links[30:]], nodes)
    communities = detect_communities(graph)
    actual = compute_node_metrics(graph, communities)

    directed = nx.from_pandas_edgelist(links, edge_attr="weight", create_using=nx.MultiDiGraph)
    directed.add_nodes_from(range(nodes))
    undirected = nx.Graph(directed)
    groups = [
        undirected.subgraph(np.flatnonzero(communities == c) if c >= 0 else []) for c in communities
    ]
    ranks = nx.pagerank(directed, weight=None, tol=1e-10, max_iter=1_000)
    expected = {
        "degree": undirected.degree,
        "weighted_degree": directed.degree(weight="weight"),
        "reciprocity": {
            node: len(set(directed.pred[node]) & set(directed.succ[node]))
            / max(len(undirected[node]), 1)
            for node in undirected
        },
        "pagerank": {node: nodes * rank for node, rank in ranks.items()},
        "clustering": nx.clustering(undirected),
        "community_size": [len(group) for group in groups],
        "community_density": [nx.density(group) for group in groups],
    }
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert actual[name].tolist() == pytest.approx(
            [values[n] for n in range(nodes)], abs=2e-3
        ), name


def test_louvain_finds_planted_groups_and_numbers_them_by_size():
    planted = nx.random_partition_graph([20, 40, 30], 0.6, 0.01, seed=0)
    graph = ContactGraph.from_links([nx.to_pandas_edgelist(planted)], 91)
    communities = detect_communities(graph)
    assert communities.tolist() == [2] * 20 + [0] * 40 + [1] * 30 + [-1]
    largest = summarize_communities(graph, communities).iloc[0]
    inside, outside = planted.subgraph(range(20, 60)).size(), nx.cut_size(planted, range(20, 60))
    assert largest["internal_share"] == inside / (inside + outside)
    assert count_community_edges(graph, communities).query("low == 0")["ties"].sum() == outside


@pytest.mark.parametrize(("resolution", "refine"), [(1, False), (1, True), (8, True)])
def test_louvain_reaches_the_modularity_of_networkx(resolution, refine):
    network = nx.powerlaw_cluster_graph(1_000, 3, 0.5, seed=0)
    graph = ContactGraph.from_links([nx.to_pandas_edgelist(network)], 1_000)
    labels = detect_communities(graph, resolution, refine=refine)
    actual = [np.flatnonzero(labels == label).tolist() for label in range(labels.max() + 1)]
    expected = nx.community.louvain_communities(network, resolution=resolution, seed=0)
    scores = [
        nx.community.modularity(network, c, resolution=resolution) for c in (actual, expected)
    ]
    assert scores[0] > scores[1] - 0.01


def test_louvain_is_deterministic_for_a_seed():
    links = nx.to_pandas_edgelist(nx.gnm_random_graph(500, 1_500, seed=0))
    graph = ContactGraph.from_links([links], 500)
    assert (detect_communities(graph, seed=1) == detect_communities(graph, seed=1)).all()


@pytest.mark.parametrize(
    ("contacts", "threshold"),
    [
        (np.repeat([3, 50], [97, 3]), 50),
        (np.arange(1_000), 950),  # 50 would select 95%
        (np.repeat([1, 7, 9], [985, 10, 5]), 7),  # 50 would select 0%
        (np.zeros(10), None),
    ],
)
def test_hub_threshold_selects_1_to_5_percent(contacts, threshold):
    assert compute_thresholds(contacts, 0 * contacts, False).hub_contacts == threshold


def test_peripheral_threshold_uses_products_if_they_vary():
    contacts, products = np.arange(10), np.repeat([1, 2, 5], [3, 3, 4])
    assert compute_thresholds(contacts, products, True).peripheral_by == "products"
    assert compute_thresholds(contacts, 0 * products + 1, True).peripheral_by == "contacts"
    segments = assign_segments(
        np.array([9, 0, 0]), np.array([1, 1, 2]), SegmentThresholds(9, 1, "products")
    )
    assert segments.tolist() == ["hub", "peripheral", "core"]
    assert set(assign_segments(contacts, products, SegmentThresholds(None, None, "contacts"))) == {
        "core"
    }


def test_layout_keeps_previous_positions_and_separates_new_nodes():
    first = compute_layout(nx.star_graph(100), centre=0)
    later = nx.star_graph([0, *range(30, 130)])
    second = compute_layout(later, first, centre=0)
    assert first[0] == (0, 0)
    assert all(second[node] == first[node] for node in later if node in first)
    points = np.array(list(second.values()))
    distances = np.hypot(*(points[:, None] - points).T)
    assert distances[np.triu_indices(len(points), 1)].min() > 0.8
