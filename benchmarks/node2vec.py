"""Time our walks and skip-gram on one RFM-augmented graph, and measure the vectors' ROC AUC.

    python benchmarks/node2vec.py [PYTHON] [--data DIR] [--quick]

PYTHON adds PecanPy's default mode for comparison. PecanPy needs gensim, which has no build for
Python 3.15, so it runs in an environment of an older Python:

    python3.13 -m venv /path/to/pecanpy && /path/to/pecanpy/bin/pip install pecanpy==2.0.9

Both use the paper's settings. Compiling is left out on both sides. Ours runs on one thread, as a
study runs one graph on each core; --threads gives PecanPy more.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import churnviz
from churnviz.data.demo import simulate
from churnviz.data.folds import assign_folds
from churnviz.data.labels import build_examples
from churnviz.data.timestamps import DAY
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, to_interval
from churnviz.study.graphs import NodeLayout, add_quantile_edges, build_interaction_graph
from churnviz.study.logistic import fit_logistic_regression
from churnviz.study.rfm import SUMMARY_CHANNEL, compute_rfm
from churnviz.study.skipgram import init_vectors, train_skipgram
from churnviz.study.walks import RandomWalker
from churnviz.workspace.study import LIGHT_SETTINGS, PAPER_SETTINGS, SLICE_COUNT

PECANPY_SCRIPT = """
import json, sys, time
import numpy as np
from pecanpy.pecanpy import SparseOTF

directory, walks, length, context, dimensions, passes, threads, seed = json.loads(sys.argv[1])
graph = SparseOTF(p=1, q=1, workers=threads, random_state=seed)
graph.read_npz(directory + "/graph.npz", weighted=True)
clock = time.process_time if sys.argv[2] == "cpu" else time.perf_counter
simulate, durations = graph.simulate_walks, []

def time_walks(*arguments):
    started_at = clock()
    result = simulate(*arguments)
    durations.append(clock() - started_at)
    return result

graph.simulate_walks = time_walks
# It compiles some functions once and others on every call: the second tiny call measures those.
time_walks(1, 1), time_walks(1, 1)
started_at = clock()
# Its length counts steps, and ours nodes.
vectors = graph.embed(dimensions, walks, length - 1, context, passes)
total = clock() - started_at
np.save(directory + "/vectors.npy", vectors)
print(json.dumps([durations[2] - durations[1], total - durations[2]]))
"""


def build_labeled_graph(data):
    """Return the summary grain's static graph and examples at the last labeled cutoff."""
    cutoff = data.rule.calendar.shift(data.end - data.rule.label_delay, -1)
    view, rows = data.before(cutoff), build_examples(data, cutoff).assign(weight=1.0)
    start, layout = (
        cutoff - SLICE_COUNT * LIGHT_SETTINGS.get_slice_days(data.rule) * DAY,
        NodeLayout.from_dataset(data, 3),
    )
    measures = compute_rfm(
        view, start, cutoff, (SUMMARY_CHANNEL,), np.zeros(len(view.nodes), dtype=bool)
    )
    clients = rows["node"].to_numpy()
    graph = add_quantile_edges(
        build_interaction_graph(view, start, cutoff, layout), clients, measures, layout
    )
    nodes = np.flatnonzero(np.diff(graph.indptr))
    graph = graph[nodes][:, nodes]
    graph.sort_indices()
    return graph, rows.assign(node=np.searchsorted(nodes, clients))


def run_churnviz(graph, settings, seed, clock):
    rng = np.random.default_rng(seed)
    vectors = init_vectors(graph.shape[0], settings.dimensions, rng)
    train_skipgram(graph, vectors.copy(), replace(settings, walks=1, length=2, passes=1), rng)
    started_at = clock()
    walker = RandomWalker(graph)
    for _ in range(settings.walks):
        walker.sample_walks(settings.length, rng)
    walked_at = clock()
    train_skipgram(graph, vectors, settings, rng)
    # Training generates its own walks, so subtract the walk time.
    return vectors[0], [walked_at - started_at, clock() - walked_at - (walked_at - started_at)]


def run_pecanpy(graph, settings, seed, options):
    with tempfile.TemporaryDirectory() as directory:
        ids = np.arange(graph.shape[0]).astype(str)
        arrays = {name: getattr(graph, name) for name in ("indptr", "indices", "data")}
        np.savez(Path(directory, "graph.npz"), IDs=ids, **arrays)
        names = ("walks", "length", "context", "dimensions", "passes")
        arguments = [directory, *(getattr(settings, name) for name in names), options.threads, seed]
        threads = {"NUMBA_NUM_THREADS": str(options.threads), "OPENBLAS_NUM_THREADS": "1"}
        command = [options.python, "-c", PECANPY_SCRIPT, json.dumps(arguments), options.clock]
        output = subprocess.check_output(command, env=os.environ | threads)
        return np.load(Path(directory, "vectors.npy")), json.loads(output)


def cross_validate_roc_auc(vectors, rows):
    """Return the out-of-fold ROC AUC of the study's logistic regression, then its replicates."""
    node, label, weight = (rows[name].to_numpy() for name in ("node", "label", "weight"))
    fold, logits = assign_folds(label, node, 5, seed=0), np.empty(len(rows))
    for test_mask in (fold == k for k in range(5)):
        model = fit_logistic_regression(
            vectors[node[~test_mask]],
            label[~test_mask],
            weight[~test_mask],
            node[~test_mask],
            seed=0,
        )
        logits[test_mask] = model.decision_function(vectors[node[test_mask]])
    return BootstrapEvaluator(rows).compute_metrics(logits)["roc_auc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", help="the interpreter of an environment with PecanPy")
    parser.add_argument("--data", help="a directory of tables; default: a simulated telco")
    parser.add_argument("--settings", help="its churnviz.toml, if that lies elsewhere")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    parser.add_argument("--quick", action="store_true", help="the light settings")
    options = parser.parse_args()
    settings = LIGHT_SETTINGS if options.quick else PAPER_SETTINGS
    source = options.data or simulate("telco", 3_000, churn_rate=0.1).tables
    graph, rows = build_labeled_graph(churnviz.load(source, settings=options.settings))
    print(f"{graph.shape[0]:,} nodes, {graph.nnz // 2:,} edges; {settings.description}")
    print(f"{'':<10}{'walks, s':>10}{'skip-gram, s':>14}{'both, s':>10}{'ROC AUC':>10}")
    clock = time.process_time if options.clock == "cpu" else time.perf_counter
    seconds, auc = {}, {}
    implementations = [("churnviz", run_churnviz, clock)]
    if options.python:
        implementations.append(("PecanPy", run_pecanpy, options))
    for name, embed, argument in implementations:
        results = [embed(graph, settings, seed, argument) for seed in range(options.seeds)]
        walks, skipgram = np.mean([durations for _, durations in results], axis=0)
        seconds[name] = np.array([walks, skipgram, walks + skipgram])
        auc[name] = np.mean(
            [cross_validate_roc_auc(vectors, rows) for vectors, _ in results], axis=0
        )
        print("{:<10}{:10.2f}{:14.2f}{:10.2f}{:10.3f}".format(name, *seconds[name], auc[name][0]))
    if not options.python:
        return
    print(
        "{:<10}{:9.1f}x{:13.1f}x{:9.1f}x".format(
            "Faster", *seconds["PecanPy"] / seconds["churnviz"]
        )
    )
    gain = to_interval(auc["churnviz"] - auc["PecanPy"]).model_dump()
    print("ROC AUC, ours minus PecanPy's: {value:+.3f} ({low:+.3f} to {high:+.3f})".format(**gain))


if __name__ == "__main__":
    main()
