from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from churnviz.graph.rewire import EdgeRewirer


def sample_edges(node_count, edge_count, layer_count, seed):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 1, node_count)
    pairs = rng.choice(node_count, (edge_count, 2), p=weights / weights.sum())
    pairs = pairs[np.unique(np.sort(pairs), axis=0, return_index=True)[1]]
    pairs = rng.permutation(pairs[pairs[:, 0] != pairs[:, 1]])
    layer = np.sort(rng.integers(0, layer_count, len(pairs)))
    return *pairs.T, layer, layer % 2 == 1


def count_degrees(source, target, layer, is_undirected):
    source_keys = zip(source, layer, np.where(is_undirected, "either", "out"), strict=True)
    target_keys = zip(target, layer, np.where(is_undirected, "either", "in"), strict=True)
    return Counter([*source_keys, *target_keys])


def get_pairs(graph):
    return frozenset(map(frozenset, zip(graph.source, graph.target, strict=True)))


@given(st.integers(2, 80), st.integers(0, 600), st.integers(1, 5), st.integers(0, 1_000))
def test_degrees_are_preserved_without_self_loops_or_duplicates(nodes, edges, layers, seed):
    source, target, layer, is_undirected = sample_edges(nodes, edges, layers, seed)
    graph = EdgeRewirer(source, target, layer, is_undirected, seed)
    graph.shuffle_edges(30)
    assert count_degrees(graph.source, graph.target, layer, is_undirected) == count_degrees(
        source, target, layer, is_undirected
    )
    assert (graph.source != graph.target).all()
    assert len(get_pairs(graph)) == len(source)


@given(st.integers(0, 1_000))
def test_one_round_moves_nearly_every_edge(seed):
    graph = EdgeRewirer(*sample_edges(3_000, 6_000, 4, seed), seed)
    original = get_pairs(graph)
    graph.shuffle_edges()
    unchanged_fraction = len(original & get_pairs(graph)) / len(original)
    assert unchanged_fraction < 0.03
    assert np.isclose(graph.compute_rewired_fraction(), 1 - unchanged_fraction)


def test_each_graph_with_these_degrees_is_equally_likely():
    """Six nodes of degree 2 make 70 graphs: 60 hexagons and 10 pairs of triangles."""
    ring = np.arange(6)
    graph, counts = EdgeRewirer(ring, np.roll(ring, 1), np.zeros(6), np.ones(6), 0), Counter()
    for _ in range(3_500):
        graph.shuffle_edges(6)
        counts[get_pairs(graph)] += 1
    assert len(counts) == 70
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_star_graph_is_unchanged():
    graph = EdgeRewirer(np.zeros(50), np.arange(1, 51), np.zeros(50), np.ones(50), 0)
    graph.shuffle_edges(20)
    assert graph.compute_rewired_fraction() == 0


def test_rewiring_is_deterministic_for_a_seed():
    def sample_pairs(seed):
        graph = EdgeRewirer(*sample_edges(100, 300, 2, 0), seed)
        graph.shuffle_edges()
        return get_pairs(graph)

    assert sample_pairs(1) == sample_pairs(1) != sample_pairs(2)
