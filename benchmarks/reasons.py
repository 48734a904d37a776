"""Checks that ablating a reason's topic changes the score more than ablating another topic.

python benchmarks/reasons.py WORKSPACE

For the top risk decile, a topic's features are replaced with those of random clients, and the
served models score again. The TGN's memory and attention are replaced in the same way.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import churnviz
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.learn.bundle import ModelBundle, get_model_stem
from churnviz.learn.explanations.facts import ScoredClients
from churnviz.learn.explanations.reasons import get_reason_topic, list_facts, select_facts
from churnviz.learn.models.base import BASE_VALUE_COLUMN
from churnviz.learn.models.registry import MODELS
from churnviz.workers import start_workers

REPLICATE_COUNT = 5


def load_scorer(run, matrix, name, seed):
    """Return a stored model's features, their topics, and a function from features to logits."""
    candidate, rows = MODELS[name], np.arange(len(matrix.rows))
    model, columns = candidate.create_model(seed), matrix.get_columns(candidate.feature_groups)
    model.load(matrix, get_model_stem(run.directory, name, seed))
    topics = [matrix.features[k].topic for k in columns]
    if candidate.is_baseline:
        return (
            matrix.get_values(rows, columns),
            topics,
            model.compute_logits,
        )
    return (
        torch.cat([*model.iter_head_inputs(matrix, rows)]).numpy(),
        topics + model.network.context_topics,
        lambda x: model.network.apply_head(torch.from_numpy(x))[:, 0].detach().numpy(),
    )


def compute_logit_drops(run, directory):
    """Return the served logit's drop under ablation, [client, topic], and each reason's topic."""
    bundle, data = ModelBundle.open(run.directory), run.dataset()
    with start_workers() as workers:
        spec = FeatureMatrixSpec(bundle.vocabulary, bundle.origin, [data.end], run.manifest.seed)
        matrix = build_matrix(stage_dataset(directory, data), spec, workers.tabular)
    effects = run.sql("FROM contributions WHERE model = 'served' ORDER BY node")
    effects = effects.drop(columns=["node", "model"]).dropna(axis="columns")
    top = np.argsort(-effects.sum(axis=1))[: len(effects) // 10].to_numpy()
    facts = list_facts(ScoredClients(data, matrix.rows, matrix.features, matrix.values))
    names = list(
        dict.fromkeys(get_reason_topic(t, facts) for t in effects if t != BASE_VALUE_COLUMN)
    )
    reasons = [
        [names.index(facts[k].topic) for k in row] for row in select_facts(effects, facts)[0][top]
    ]
    donors = np.random.default_rng(0).integers(len(effects), size=(REPLICATE_COUNT, len(top)))
    logit_drops = np.zeros((len(top), len(names)))
    for name, weight in bundle.mixes["served"].weights.items():
        for seed in bundle.seeds:
            features, topics, predict = load_scorer(run, matrix, name, seed)
            topics = [get_reason_topic(topic, facts) for topic in topics]
            for k, topic in enumerate(names):
                swapped = np.where(np.array(topics) == topic, features[donors], features[top])
                ablated = (
                    predict(swapped.reshape(-1, features.shape[1]))
                    .reshape(REPLICATE_COUNT, -1)
                    .mean(axis=0)
                )
                logit_drops[:, k] += weight * (predict(features[top]) - ablated) / len(bundle.seeds)
    return logit_drops, np.array(reasons)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        all_drops, reason_topics = compute_logit_drops(
            churnviz.open_run(sys.argv[1]), Path(temp_directory) / "drafts" / "matrix"
        )
    reason_drops = np.take_along_axis(all_drops, reason_topics, axis=1)
    np.put_along_axis(all_drops, reason_topics, np.nan, axis=1)
    other_drops = np.nanmean(np.abs(all_drops), axis=1)
    print(
        f"{len(reason_drops):,} clients. Logit lost without each reason: "
        f"{reason_drops.mean(axis=0).round(3)}"
    )
    print(f"Mean move without another topic: {other_drops.mean():.3f}")
    print(
        "The first reason moves it more than that for "
        f"{(reason_drops[:, 0] > other_drops).mean():.1%}"
    )
