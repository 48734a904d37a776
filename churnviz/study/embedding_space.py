"""A shared embedding space for successive graphs.

Skip-gram determines vectors only up to a rotation. So each graph is initialised from its nodes'
previous vectors, and the result is aligned to them by orthogonal Procrustes. No information flows
from a later graph to an earlier one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import orthogonal_procrustes

from churnviz.study.skipgram import init_vectors, train_skipgram
from churnviz.workspace.study import StudySettings


@dataclass(frozen=True, eq=False)
class EmbeddingSpace:
    vectors: np.ndarray
    """[2, node, dimension], as `skipgram` holds them."""
    is_embedded: np.ndarray

    @classmethod
    def create_empty(cls, node_count: int, dimensions: int) -> Self:
        return cls(np.zeros((2, node_count, dimensions), np.float32), np.zeros(node_count, bool))

    def embed_graph(
        self, graph: sparse.csr_array, settings: StudySettings, rng: np.random.Generator
    ) -> np.ndarray:
        """Update the space with `graph`. Return [node, dimension], NaN for a node without edges."""
        nodes = np.flatnonzero(np.diff(graph.indptr))
        embedding = np.full(self.vectors.shape[1:], np.nan, np.float32)
        if not len(nodes):
            return embedding
        graph, is_known = graph[nodes][:, nodes], self.is_embedded[nodes]
        vectors = init_vectors(len(nodes), settings.dimensions, rng)
        vectors[:, is_known] = previous = self.vectors[:, nodes[is_known]]
        # A mostly new graph is trained twice, to converge as far as a warm-started one.
        for _ in range(1 if is_known.mean() > 0.5 else 2):
            train_skipgram(graph, vectors, settings, rng)
        if is_known.sum() >= settings.dimensions:
            # Weight nodes by visit frequency, so that quantile and product nodes anchor the
            # alignment while client vectors can move.
            weighted = vectors[:, is_known] * graph.sum(axis=1)[is_known, None]
            pair = (array.reshape(-1, settings.dimensions) for array in (weighted, previous))
            vectors = vectors @ orthogonal_procrustes(*pair)[0]
        self.vectors[:, nodes], self.is_embedded[nodes] = vectors, True
        embedding[nodes] = vectors[0]
        return embedding

    def save(self, path: Path, names: pd.Index) -> None:
        """Save the vectors by node name, since another data set may index its nodes differently."""
        stacked = np.hstack([*self.vectors[:, self.is_embedded]])
        pd.DataFrame(stacked, names[self.is_embedded]).rename(columns=str).to_parquet(path)

    @classmethod
    def open(cls, path: Path, names: pd.Index) -> Self:
        table = pd.read_parquet(path)
        stacked = table.reindex(names, fill_value=0).to_numpy(np.float32)
        return cls(np.stack(np.hsplit(stacked, 2)), names.isin(table.index))
