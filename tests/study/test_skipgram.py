"""Walks, skip-gram and the shared space."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from scipy.stats import chisquare
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from churnviz.study.embedding_space import EmbeddingSpace
from churnviz.study.skipgram import init_vectors, train_skipgram
from churnviz.study.walks import RandomWalker, build_alias_tables
from churnviz.workspace.study import LIGHT_SETTINGS

NODE_COUNT, GROUP_COUNT = 600, 6
GROUP = np.arange(NODE_COUNT) % GROUP_COUNT


def make_planted_graph(seed, inside=0.7):
    """New edges for each seed, among the same planted groups."""
    rng = np.random.default_rng(seed)
    a = np.repeat(np.arange(NODE_COUNT), 4)
    b = rng.integers(NODE_COUNT, size=len(a))
    b = np.where(rng.random(len(a)) < inside, b - GROUP[b] + GROUP[a], b)
    graph = sparse.csr_array((np.ones(len(a), np.float32), (a, b)), (NODE_COUNT, NODE_COUNT))
    return graph + graph.T


def embed_graph(graph, seed):
    rng = np.random.default_rng(seed)
    vectors = init_vectors(NODE_COUNT, LIGHT_SETTINGS.dimensions, rng)
    train_skipgram(graph, vectors, LIGHT_SETTINGS, rng)
    return vectors[0]


def fit_classifier(vectors, group):
    return LogisticRegression(max_iter=500).fit(vectors, group)


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30))
def test_alias_tables_sample_in_proportion_to_weights(weights):
    weights = np.array(weights)
    accept, alias = build_alias_tables(np.array([0, len(weights)]), weights)
    accept = np.minimum(accept, 1)
    probabilities = (accept + np.bincount(alias, 1 - accept, len(weights))) / len(weights)
    assert probabilities == pytest.approx(weights / weights.sum(), abs=1e-9)


def test_walk_frequencies_match_edge_weights():
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 30, (12, 12)) * (rng.random((12, 12)) < 0.5) + np.eye(12, k=1)
    weights = weights + weights.T
    walks = RandomWalker(sparse.csr_array(weights)).sample_walks(20_000, rng)
    steps = np.zeros_like(weights)
    np.add.at(steps, (walks[:, :-1], walks[:, 1:]), 1)
    expected = weights / weights.sum(axis=1, keepdims=True) * steps.sum(axis=1, keepdims=True)
    assert sorted(walks[:, 0]) == list(range(12))
    assert not steps[weights == 0].any()
    assert chisquare(steps[weights > 0], expected[weights > 0], ddof=11).pvalue > 0.01


def test_a_node_without_an_edge_is_rejected():
    with pytest.raises(ValueError, match="no edge"):
        RandomWalker(sparse.csr_array([[0.0, 1], [0, 0]]))


def test_vectors_are_deterministic_for_a_seed():
    graph = make_planted_graph(0)
    assert np.array_equal(embed_graph(graph, 1), embed_graph(graph, 1))
    assert not np.allclose(embed_graph(graph, 1), embed_graph(graph, 2))


def fit_reference_skipgram(walks, rng):
    """Mikolov et al.'s skip-gram with five negatives in plain numpy, one SGD step for each walk."""
    vectors = (
        rng.uniform(-1, 1, (NODE_COUNT, LIGHT_SETTINGS.dimensions)) / LIGHT_SETTINGS.dimensions
    )
    contexts = np.zeros_like(vectors)
    noise = np.bincount(walks.ravel()) ** 0.75
    noise /= noise.sum()
    distance = abs(np.subtract.outer(*[np.arange(LIGHT_SETTINGS.length)] * 2))
    for walk, rate in zip(walks, np.linspace(0.025, 0.0001, len(walks)), strict=True):
        window = rng.integers(1, LIGHT_SETTINGS.context + 1, LIGHT_SETTINGS.length)
        source, centre = np.nonzero((distance > 0) & (distance <= window))
        targets = np.column_stack([walk[centre], rng.choice(NODE_COUNT, (len(centre), 5), p=noise)])
        scores = np.einsum("pd,ptd->pt", vectors[walk[source]], contexts[targets])
        errors = np.zeros((LIGHT_SETTINGS.length, NODE_COUNT))
        np.add.at(errors, (source[:, None], targets), rate * ([1, 0, 0, 0, 0, 0] - expit(scores)))
        update = errors @ contexts
        contexts += errors.T @ vectors[walk]
        np.add.at(vectors, walk, update)
    return vectors


def test_skipgram_matches_a_plain_numpy_reference():
    graph, rng = make_planted_graph(0, inside=0.6), np.random.default_rng(0)
    walks = np.vstack(
        [
            RandomWalker(graph).sample_walks(LIGHT_SETTINGS.length, rng)
            for _ in range(LIGHT_SETTINGS.walks)
        ]
    )
    embeddings = embed_graph(graph, 0), fit_reference_skipgram(walks, rng)
    accuracy, reference_accuracy = (
        cross_val_score(LogisticRegression(), scale(v.astype(float)), GROUP).mean()
        for v in embeddings
    )
    assert reference_accuracy > 0.7
    assert accuracy > reference_accuracy - 0.03
    similarities = [
        np.corrcoef(vectors - vectors.mean(axis=0))[np.triu_indices(NODE_COUNT, 1)]
        for vectors in (*embeddings, embed_graph(graph, 1))
    ]
    _, with_reference, with_other_seed = np.corrcoef(similarities)[0]
    # Sampling noise limits the agreement, and a second seed of our own code measures that limit.
    assert with_reference > max(0.75, with_other_seed - 0.01)


def test_a_classifier_of_one_snapshot_works_on_the_next_ones():
    space, rng = (
        EmbeddingSpace.create_empty(NODE_COUNT, LIGHT_SETTINGS.dimensions),
        np.random.default_rng(0),
    )
    first, *later = (
        space.embed_graph(make_planted_graph(seed), LIGHT_SETTINGS, rng) for seed in range(6)
    )
    model = fit_classifier(first, GROUP)
    assert min(model.score(vectors, GROUP) for vectors in later) > 0.9
    assert model.score(embed_graph(make_planted_graph(1), 1), GROUP) < 0.6


def test_a_stored_space_is_reindexed_by_node_name(tmp_path):
    space = EmbeddingSpace.create_empty(NODE_COUNT, LIGHT_SETTINGS.dimensions)
    space.embed_graph(make_planted_graph(0), LIGHT_SETTINGS, np.random.default_rng(0))
    names = pd.Index([f"n{node}" for node in range(NODE_COUNT)])
    space.save(tmp_path / "space.parquet", names)
    opened = EmbeddingSpace.open(tmp_path / "space.parquet", pd.Index(["n7", "newcomer", "n2"]))
    assert opened.is_embedded.tolist() == [True, False, True]
    assert np.array_equal(opened.vectors[:, [0, 2]], space.vectors[:, [7, 2]])
