from dataclasses import replace

import numpy as np
import pytest
import torch

import churnviz
from churnviz.data.demo import Mechanisms, simulate
from churnviz.features import topics
from churnviz.learn.models.registry import MODELS, TGN
from tests.matrices import build_test_matrix, compute_holdout_auc, fit_model, generate_dataset


@pytest.fixture
def untrained_tgn(tmp_path):
    data = generate_dataset(1)
    matrix, _ = build_test_matrix(tmp_path / "whole", data)
    model = TGN.create_model(seed=0)
    model.create_network(matrix)
    with torch.no_grad():
        model.network.refresh_state(data.end)
    return model.network, matrix, data


def test_the_gradient_reaches_the_memory_the_messages_and_the_attention(untrained_tgn):
    network, matrix, _ = untrained_tgn
    network.train().encode_context(np.arange(len(matrix.rows))).square().sum().backward()
    for layer in (network.gru, network.message, network.message_from_memory):
        assert all(weight.grad.abs().sum() > 0 for weight in layer.parameters())
    assert network.attention.lin_query.weight.grad.abs().sum() > 0


def test_training_and_scoring_compute_the_same_context(untrained_tgn):
    network, matrix, _ = untrained_tgn
    rows = np.arange(len(matrix.rows))
    torch.testing.assert_close(
        network.train().encode_context(rows), network.eval().encode_context(rows), atol=5e-3, rtol=0
    )


@pytest.mark.parametrize("seconds_back", [30 * 86_400, 2_000_000])
def test_later_events_change_no_context(untrained_tgn, seconds_back):
    network, matrix, data = untrained_tgn
    nodes = np.arange(len(data.nodes))
    cutoffs = np.full(len(nodes), data.end - seconds_back)
    with torch.no_grad():
        expected = network.eval().encode_context_at(nodes, cutoffs)
        network.graph = replace(
            matrix.temporal_graph, timeline=matrix.temporal_graph.timeline.truncate_at(cutoffs[0])
        )
        network.refresh_state(data.end)
        torch.testing.assert_close(
            network.encode_context_at(nodes, cutoffs), expected, atol=1e-3, rtol=0
        )


@pytest.mark.slow
def test_links_raise_the_auc_when_contact_exits_are_the_only_signal(tmp_path):
    tables = dict(simulate("bank", 3000, mechanisms=Mechanisms.only(spread=0.6)).tables)
    matrix, split = build_test_matrix(tmp_path / "with", churnviz.load(tables))
    del tables["links"]
    auc_without_links = compute_holdout_auc(
        "tgn", *build_test_matrix(tmp_path / "without", churnviz.load(tables))
    )
    assert compute_holdout_auc("tgn", matrix, split) > auc_without_links + 0.1

    # The memory and the attention learn the signal without the contact exit features.
    matrix.values[:, [feature.topic == topics.CONTACT_EXITS for feature in matrix.features]] = 0
    assert compute_holdout_auc("tgn", matrix, split) > auc_without_links + 0.05


@pytest.mark.parametrize("name", ["tgn", "graphsage", "contact_churn"])
def test_a_loaded_model_predicts_the_same_and_its_contributions_sum_to_the_logit(name, tmp_path):
    matrix, split = build_test_matrix(
        tmp_path, generate_dataset(2, client_count=200, event_count=3000)
    )
    model, rows = fit_model(name, matrix, split), matrix.get_rows(split.evaluation_cutoffs)
    model.save(tmp_path / "model")
    loaded = MODELS[name].create_model(seed=1)
    loaded.load(matrix, tmp_path / "model")
    logits = model.predict(matrix, rows)
    np.testing.assert_allclose(loaded.predict(matrix, rows), logits, atol=1e-5)
    np.testing.assert_allclose(loaded.explain(matrix, rows).sum(axis=1), logits, atol=1e-4)
