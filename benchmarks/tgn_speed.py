"""At the paper's size: our TGN's epoch beside that of PyG's TGNMemory.

python -m benchmarks.tgn_speed [--clients N] [--events N]

Everything uses all cores. PyG's side is the model of its own example (TGNMemory, the last 10
neighbours, TransformerConv) with a churn head, at a speed measured on the first --events events
and scaled to all of them; 0 runs the whole epoch.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import churnviz
from benchmarks.pyg_layers import (
    IdentityMessage,
    LastAggregator,
    LastNeighborLoader,
    TGNMemory,
    TransformerConv,
)
from churnviz.data.demo import write_demo
from churnviz.data.splits import get_first_step_start, split_cutoffs
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.features.spec import choose_feature_spec
from churnviz.learn.models.neural import REFRESH_INTERVAL
from churnviz.learn.models.registry import TGN
from churnviz.learn.models.tgn import MEMORY_WIDTH
from churnviz.learn.sampling import TrainingSample
from churnviz.workers import start_workers


def time_pyg_epoch(data, width, batch_size, limit):
    """Return the seconds of one epoch over all transactions and links."""
    transactions, links, node_count = data.transactions, data.links, len(data.nodes)
    columns = ["source", "target", "time", "amount"]
    events = pd.concat(
        [
            transactions.assign(
                source=transactions["node"], target=node_count + transactions["product"]
            )[columns],
            links.assign(amount=links["weight"])[columns],
        ]
    ).sort_values("time")
    source, target, times = (torch.tensor(events[name].to_numpy(np.int64)) for name in columns[:3])
    message = torch.tensor(np.arcsinh(events[["amount"]].to_numpy(np.float32)))
    size = node_count + len(data.products)
    labels = torch.zeros(size)
    labels[:node_count] = torch.tensor(data.nodes.index.isin(data.closures["node"]))

    memory = TGNMemory(size, 1, width, width, IdentityMessage(1, width, width), LastAggregator())
    attention = TransformerConv(width, width // 2, heads=2, edge_dim=1 + width)
    head, neighbours = torch.nn.Linear(width, 1), LastNeighborLoader(size, size=10)
    optimiser = torch.optim.Adam(torch.nn.ModuleList([memory, attention, head]).parameters())
    local_index = torch.empty(size, dtype=torch.long)
    timed_count, started_at = min(limit or len(events), len(events)), time.perf_counter()
    for start in range(0, timed_count, batch_size):
        batch = slice(start, min(start + batch_size, timed_count))
        optimiser.zero_grad()
        batch_nodes, edges, event = neighbours(torch.cat([source[batch], target[batch]]).unique())
        local_index[batch_nodes] = torch.arange(len(batch_nodes))
        state, updated = memory(batch_nodes)
        age = memory.time_enc((updated[edges[0]] - times[event]).float())
        state = attention(state, edges, torch.cat([age, message[event]], dim=1))
        logit = head(state[local_index[source[batch]]])[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logit, labels[source[batch]])
        memory.update_state(source[batch], target[batch], times[batch], message[batch])
        neighbours.insert(source[batch], target[batch])
        loss.backward()
        optimiser.step()
        memory.detach()
    return (time.perf_counter() - started_at) * len(events) / timed_count


def time_churnviz_epoch(data, directory):
    """Return the mean seconds of an unsampled epoch, with its share of the memory refresh.

    The first epoch loads compiled code, and is not counted.
    """
    cutoffs = [*split_cutoffs(data, dense=False).finished, data.end]
    with start_workers() as workers:
        spec = FeatureMatrixSpec(
            choose_feature_spec(data), get_first_step_start(data), cutoffs, seed=0
        )
        matrix = build_matrix(stage_dataset(directory, data), spec, workers.tabular)
    # The latest rows have no label yet. Label them 0, so that all events are used.
    matrix.rows["label"] = matrix.rows["label"].fillna(0)
    ones = np.ones(len(matrix.rows), np.float32)
    full_sample = TrainingSample(np.arange(len(matrix.rows)), ones, -3.5 * ones)
    model = TGN.create_model(seed=0)
    model.create_network(matrix)
    model.network.scaler.fit_moments(model.compute_feature_moments(matrix, full_sample))
    ends = [
        time.perf_counter()
        for _ in model.train_epochs(matrix, full_sample, 1 + REFRESH_INTERVAL, 1e-3)
    ]
    return float(np.mean(np.diff(ends)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--clients", type=int, default=45_000)
    parser.add_argument("--events", type=int, default=200_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        write_demo(directory / "bank", "bank", options.clients)
        data = churnviz.load(directory / "bank")
        print(f"{len(data.transactions) + len(data.links):,} events")
        churnviz_seconds = time_churnviz_epoch(data, directory / "w" / "drafts" / "matrix")
        pyg_seconds = {
            size: time_pyg_epoch(
                data, MEMORY_WIDTH, size, options.events and max(options.events, 4 * size)
            )
            for size in (2_000, 10_000, 50_000)
        }
        for size, seconds in pyg_seconds.items():
            print(f"PyG's epoch, memory {MEMORY_WIDTH}, batches of {size:,}: {seconds:.1f} s")
        print(
            f"Our epoch {churnviz_seconds:.2f} s: "
            f"{min(pyg_seconds.values()) / churnviz_seconds:.1f}x PyG's best"
        )
