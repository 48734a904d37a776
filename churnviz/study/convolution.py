"""The static GCN's weight-free propagation, precomputed once for all seeds and epochs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from churnviz.data.dataset import Dataset
from churnviz.data.memory_map import write_array_blocks
from churnviz.features.block import apply_signed_log1p
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.scaling import compute_log_moments, derive_mean_and_std
from churnviz.features.temporal_graph import PRODUCT_WIDTH
from churnviz.learn.models.registry import TGN
from churnviz.study.graphs import NodeLayout, build_weighted_snapshot

GCN_FILES = ("gcn_mixed.npy", "gcn_members.npy", "gcn_shares.npy")
NEIGHBOURHOOD_SIZE = 12
"""The second layer reads this many nodes: the client and its strongest neighbours."""
_SCALER_SAMPLE_SIZE = 100_000


def write_convolution(staging_directory: Path, train: list[int]) -> None:
    """Write the first layer's aggregated features, and the second layer's weighted neighbours."""
    matrix, data = FeatureMatrix(staging_directory), Dataset.open(staging_directory / "data")
    layout, columns = NodeLayout.from_dataset(data), matrix.get_columns(TGN.feature_groups)
    rows = matrix.get_rows(train)
    sample = matrix.get_values(rows[:: len(rows) // _SCALER_SAMPLE_SIZE + 1], columns)
    mean, std = derive_mean_and_std(compute_log_moments(sample))
    cutoffs, neighbours, weights = np.unique(matrix.rows["cutoff"]).tolist(), [], []

    def iter_blocks() -> Iterator[np.ndarray]:
        offset = 0
        for cutoff in cutoffs:
            rows = matrix.get_rows([cutoff])
            clients = matrix.rows["node"].to_numpy()[rows]
            nodes = np.concatenate([clients, layout.node_count + np.arange(layout.product_count)])
            snapshot = build_weighted_snapshot(data.before(cutoff), layout)
            graph = normalize_adjacency(snapshot[nodes][:, nodes])
            features = np.zeros((len(nodes), len(columns) + PRODUCT_WIDTH), np.float32)
            scaled = (apply_signed_log1p(matrix.get_values(rows, columns)) - mean) / std
            features[: len(rows), : len(columns)] = np.nan_to_num(scaled).clip(-6, 6)
            step = matrix.temporal_graph.grid.find_step(cutoff)
            features[len(rows) :, len(columns) :] = matrix.temporal_graph.products[step]
            yield (graph @ features).clip(-6, 6).astype(np.float16)
            strongest, weight = select_top_neighbours(graph[: len(rows)])
            neighbours.append(strongest + offset)
            weights.append(weight)
            offset += len(nodes)

    write_array_blocks(matrix.scratch_directory / GCN_FILES[0], iter_blocks())
    for name, blocks in zip(GCN_FILES[1:], (neighbours, weights), strict=True):
        np.save(matrix.scratch_directory / name, np.concatenate(blocks))


def normalize_adjacency(graph: sparse.csr_array) -> sparse.csr_array:
    """D^-1/2 (A + I) D^-1/2"""
    looped = graph + sparse.eye_array(graph.shape[0], dtype=np.float32)
    scale = sparse.diags_array(looped.sum(axis=1) ** -0.5)
    return (scale @ looped @ scale).tocsr()


def select_top_neighbours(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return columns and weights, each [row, NEIGHBOURHOOD_SIZE], with each row's sum kept."""
    size = graph.shape[0]
    row = np.repeat(np.arange(size), np.diff(graph.indptr))
    order = np.lexsort((-graph.data, graph.indices != row, row))
    rank = np.arange(len(row)) - graph.indptr[row]
    mask = rank < NEIGHBOURHOOD_SIZE
    neighbours = np.repeat(np.arange(size, dtype=np.int32)[:, None], NEIGHBOURHOOD_SIZE, axis=1)
    weights = np.zeros((size, NEIGHBOURHOOD_SIZE), np.float32)
    neighbours[row[mask], rank[mask]] = graph.indices[order[mask]]
    weights[row[mask], rank[mask]] = graph.data[order[mask]]
    neighbour_total = graph.sum(axis=1) - weights[:, 0]
    weights[:, 1:] *= (neighbour_total / np.maximum(weights[:, 1:].sum(axis=1), 1e-12))[:, None]
    return neighbours, weights
