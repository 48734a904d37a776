"""Skip-gram with negative sampling on random walks. Single-threaded, so it is deterministic.

It follows word2vec's learning rates, dynamic windows, frequent-node subsampling and noise
distribution.
"""

from collections.abc import Iterator

import numba
import numpy as np
from scipy import sparse

from churnviz.study.walks import RandomWalker, build_alias_tables
from churnviz.workspace.study import StudySettings

INITIAL_RATE, FINAL_RATE = 0.025, 0.0001
SUBSAMPLE_THRESHOLD = 1e-3
NOISE_POWER = 0.75
TARGET_COUNT = 6
"""The true node and five negatives."""

_MAX_LOGIT, _SIGMOID_STEPS = 6, 1024
_LOGITS = np.linspace(_MAX_LOGIT, -_MAX_LOGIT, _SIGMOID_STEPS + 1)
_SIGMOID_TABLE = (1 / (1 + np.exp(_LOGITS))).astype(np.float32)


def init_vectors(node_count: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Return [2, node, dimension]: each node's input vector and its context vector."""
    vectors = np.zeros((2, node_count, dimensions), np.float32)
    vectors[0] = (2 * rng.random((node_count, dimensions), np.float32) - 1) / dimensions
    return vectors


def train_skipgram(
    graph: sparse.csr_array, vectors: np.ndarray, settings: StudySettings, rng: np.random.Generator
) -> None:
    """Train `vectors` in place."""
    assert vectors.flags.c_contiguous and vectors.dtype == np.float32
    assert vectors.shape[1] == graph.shape[0]
    walker, seed = RandomWalker(graph), rng.integers(2**63)

    def iter_corpus() -> Iterator[np.ndarray]:
        # Resampling the walks costs far less than training, and avoids storing them.
        walk_rng = np.random.default_rng(seed)
        return (walker.sample_walks(settings.length, walk_rng) for _ in range(settings.walks))

    visits = np.sum([np.bincount(walks.ravel()) for walks in iter_corpus()], axis=0)
    excess = visits / (SUBSAMPLE_THRESHOLD * visits.sum())
    retention = (np.sqrt(excess) + 1) / excess
    accept, alias = build_alias_tables(np.array([0, len(visits)]), visits**NOISE_POWER)
    rates = np.linspace(INITIAL_RATE, FINAL_RATE, settings.passes * settings.walks + 1)
    batches = (walks for _ in range(settings.passes) for walks in iter_corpus())
    tables = retention, accept, alias
    for k, walks in enumerate(batches):
        _train_on_walks(walks, tuple(vectors), tables, settings.context, rates[k : k + 2], rng)


@numba.njit(cache=True, fastmath=True)
def _train_on_walks(
    walks: np.ndarray,
    vectors: tuple[np.ndarray, np.ndarray],
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    window: int,
    rates: np.ndarray,
    rng: np.random.Generator,
) -> None:
    (embeddings, contexts), (retention, accept, alias) = vectors, tables
    first_rate, last_rate = rates
    nodes, targets = np.empty(walks.shape[1], np.uint32), np.empty(TARGET_COUNT, np.uint32)
    # With a width known only at run time, LLVM vectorises the loops over it instead of unrolling.
    width = embeddings.shape[1]
    errors, previous = np.empty(TARGET_COUNT, np.float32), np.empty(width, np.float32)
    state = np.uint64(rng.random() * 2**53)
    for walk_index in range(len(walks)):
        rate = np.float32(first_rate + (last_rate - first_rate) * walk_index / len(walks))
        length = 0
        for node in walks[walk_index]:
            if retention[node] >= 1 or rng.random() < retention[node]:
                nodes[length] = node
                length += 1
        for centre in range(length):
            targets[0] = nodes[centre]
            radius = 1 + int(rng.random() * window)
            for position in range(max(centre - radius, 0), min(centre + radius + 1, length)):
                if position == centre:
                    continue
                source = nodes[position]
                for k in range(1, TARGET_COUNT):
                    state, targets[k] = _sample_negative(state, accept, alias)
                for k in range(TARGET_COUNT):
                    target, score = targets[k], np.float32(0)
                    for d in range(width):
                        score += embeddings[source, d] * contexts[target, d]
                    errors[k] = rate * (np.float32(k == 0) - _get_sigmoid(score))
                for d in range(width):
                    previous[d] = embeddings[source, d]
                for k in range(TARGET_COUNT):
                    target, error = targets[k], errors[k]
                    for d in range(width):
                        embeddings[source, d] += error * contexts[target, d]
                        contexts[target, d] += error * previous[d]


@numba.njit(cache=True, fastmath=True, inline="always")
def _sample_negative(
    state: np.uint64, accept: np.ndarray, alias: np.ndarray
) -> tuple[np.uint64, np.uint32]:
    """Sample with a linear congruential generator, since numpy's costs as much as the training."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    index = np.uint32(((state >> np.uint64(32)) * np.uint64(len(accept))) >> np.uint64(32))
    uniform, fallback = np.uint16(state >> np.uint64(16)) / 2**16, np.uint32(alias[index])
    return state, index if uniform < accept[index] else fallback


@numba.njit(cache=True, fastmath=True, inline="always")
def _get_sigmoid(value: np.float32) -> np.float32:
    limit = np.float32(_MAX_LOGIT)
    clipped: np.float32 = min(max(value, -limit), limit)
    index = np.uint32((clipped + limit) * np.float32(_SIGMOID_STEPS / 2 / _MAX_LOGIT))
    return _SIGMOID_TABLE[index]
