"""Queries on TGN embeddings: a 2D projection and nearest neighbours."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.workspace.run import Run

PROJECTED_CLIENT_COUNT = 1_500
PROJECTED_RISKIEST_COUNT = 300
MAX_INDEX_SIZE = 100_000


def project_clients(run: Run) -> pd.DataFrame:
    """Project the riskiest clients and a sample of the others onto two principal components."""
    table = run.sql(
        """WITH riskiest AS (SELECT node FROM scores ORDER BY risk DESC, node LIMIT $riskiest),
                sampled AS (FROM scores ANTI JOIN riskiest USING (node)
                            SELECT node ORDER BY hash(node) LIMIT $rest)
           SELECT node, client_id, risk, segment, vector
           FROM (FROM riskiest UNION ALL FROM sampled) JOIN scores USING (node)
           JOIN embeddings USING (node) WHERE cutoff = $today ORDER BY risk, node""",
        riskiest=PROJECTED_RISKIEST_COUNT,
        rest=PROJECTED_CLIENT_COUNT - PROJECTED_RISKIEST_COUNT,
        today=run.manifest.as_of,
    )
    if len(table) < 3:
        return table.iloc[:0]
    vectors = np.stack(table.pop("vector").to_list())
    scaled = (vectors - vectors.mean(axis=0)) / _compute_scale(vectors)
    x, y = (scaled @ np.linalg.eigh(scaled.T @ scaled)[1][:, :-3:-1]).T
    # A component's sign is arbitrary. This one puts the higher risks on the right.
    return table.assign(x=x if x @ table["risk"] >= 0 else -x, y=y)


@dataclass(frozen=True, eq=False)
class SimilarityIndex:
    """The scaled embeddings of the clients at the last cutoff with a known outcome."""

    cutoff: int
    clients: pd.DataFrame
    """`node`, `client_id`, `risk`, `segment` and `label`, as of the cut-off."""
    vectors: np.ndarray
    scale: np.ndarray

    def find_nearest(self, vector: np.ndarray, excluded_node: int, count: int) -> pd.DataFrame:
        differences = self.vectors - vector / self.scale
        distance = np.einsum("ij,ij->i", differences, differences)
        closest = np.argpartition(distance, min(count, len(distance) - 1))[: count + 1]
        neighbours = self.clients.iloc[closest[np.argsort(distance[closest], kind="stable")]]
        return neighbours[neighbours["node"] != excluded_node].head(count)


def build_similarity_index(run: Run) -> SimilarityIndex | None:
    """Index a uniform sample of up to about `MAX_INDEX_SIZE` clients. None without labels."""
    table = run.sql(
        """WITH past AS (FROM embeddings WHERE cutoff < $today),
                every AS (SELECT count(*) // $most + 1 AS nth FROM past)
           SELECT cutoff, node, id AS client_id, risk, segment, label, vector
           FROM (FROM past WHERE hash(node) % (FROM every) = 0)
           JOIN history USING (cutoff, node) JOIN nodes USING (node)
           WHERE label IS NOT NULL ORDER BY node""",
        today=run.manifest.as_of,
        most=MAX_INDEX_SIZE,
    )
    if len(table) < 2:
        return None
    vectors = np.stack(table.pop("vector").to_list())
    scale = _compute_scale(vectors)
    return SimilarityIndex(int(table.pop("cutoff").iloc[0]), table, vectors / scale, scale)


def query_latest_embedding(run: Run, node: int) -> tuple[int, np.ndarray] | None:
    """Return the latest cutoff at which `node` has an embedding, and that embedding."""
    rows = run.sql("FROM embeddings WHERE node = $node ORDER BY cutoff DESC LIMIT 1", node=node)
    return None if rows.empty else (int(rows["cutoff"].iloc[0]), rows["vector"].iloc[0])


def _compute_scale(vectors: np.ndarray) -> np.ndarray:
    """Return each dimension's standard deviation, smoothed so that none is close to zero."""
    scale = vectors.std(axis=0)
    return scale + 0.1 * scale.mean() + 1e-9
