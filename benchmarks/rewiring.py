"""One rewired draw, ours beside networkx's `double_edge_swap`, at equal mixing.

    python benchmarks/rewiring.py [--nodes 45000] [--edges 180000]

Mixing is the share of edges that moved. Both get as many swaps as they need to reach it.
"""

import argparse
import statistics
import time

import networkx as nx
import numpy as np

from churnviz.graph.rewire import EdgeRewirer

TARGET_MIXING = 0.99
MAX_ROUND_COUNT = 1_000


def generate_heavy_tailed_edges(node_count: int, edge_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1, node_count)
    pairs = np.sort(rng.choice(node_count, (2 * edge_count, 2), p=weights / weights.sum()), axis=1)
    return rng.permutation(np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0))[:edge_count]


def time_churnviz(pairs: np.ndarray, seed: int) -> tuple[float, float]:
    graph = EdgeRewirer(*pairs.T, np.zeros(len(pairs)), np.ones(len(pairs)), seed)
    seconds = 0.0
    for _ in range(MAX_ROUND_COUNT):
        start = time.process_time()
        graph.shuffle_edges()
        seconds += time.process_time() - start
        if (moved := graph.compute_rewired_fraction()) >= TARGET_MIXING:
            return seconds, moved
    raise SystemExit(f"The graph is too dense to move {TARGET_MIXING:.0%} of it. Raise --nodes.")


def time_networkx(pairs: np.ndarray, seed: int) -> tuple[float, float]:
    graph, edges = nx.Graph(pairs.tolist()), pairs.tolist()
    seconds = moved = 0.0
    while moved < TARGET_MIXING:
        # A swap takes two edges, so this many should be just enough.
        swap_count = max(
            int(len(pairs) / 2 * np.log((1 - moved) / (1 - TARGET_MIXING))), len(pairs) // 50
        )
        seed += 1_000
        start = time.process_time()
        nx.double_edge_swap(graph, swap_count, max_tries=100 * swap_count, seed=seed)
        seconds += time.process_time() - start
        moved = 1 - sum(graph.has_edge(*edge) for edge in edges) / len(edges)
    return seconds, moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=45_000)
    parser.add_argument("--edges", type=int, default=180_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pairs = generate_heavy_tailed_edges(options.nodes, options.edges)
    time_churnviz(pairs, 0)  # Loads the compiled loop.
    max_degree = np.bincount(pairs.ravel()).max()
    print(f"{options.nodes:,} nodes, {len(pairs):,} edges, largest degree {max_degree:,}")
    times = []
    for name, time_rewiring in (("churnviz", time_churnviz), ("networkx", time_networkx)):
        seconds, moved = zip(
            *(time_rewiring(pairs, seed) for seed in range(options.repeats)), strict=True
        )
        times.append(statistics.median(seconds))
        print(f"{name}: {times[-1]:.4f} CPU-s a draw, {statistics.mean(moved):.2%} of edges moved")
    print(f"{times[1] / times[0]:,.0f}x as fast")


if __name__ == "__main__":
    main()
