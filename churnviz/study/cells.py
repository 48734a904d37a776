"""The client features of Mitrović's 16 cells and of Sun's node2vec."""

from dataclasses import dataclass
from itertools import pairwise, product, starmap

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_at_risk_nodes, get_exits
from churnviz.data.timestamps import DAY
from churnviz.study import graphs
from churnviz.study.embedding_space import EmbeddingSpace
from churnviz.study.rfm import compute_rfm, find_known_churners, get_channels
from churnviz.workspace.study import GRANULARITY_LABELS, SLICE_COUNT, StudySettings


@dataclass(frozen=True)
class StudyCell:
    grain: str | None
    """None for plain node2vec, which reads no RFM."""
    augmented: bool
    dynamic: bool

    @property
    def name(self) -> str:
        if self.grain is None:
            return "node2vec"
        form = "dynamic" if self.dynamic else "static"
        return f"{self.grain}-{'augmented' if self.augmented else 'plain'}-{form}"


CELLS = tuple(starmap(StudyCell, product(GRANULARITY_LABELS, (False, True), (False, True))))
NODE2VEC = StudyCell(None, augmented=False, dynamic=False)


@dataclass(frozen=True)
class StudyDesign:
    settings: StudySettings
    details: tuple[str, ...]
    """The channels of the detailed grain."""
    seed: int


class CellFeatureBuilder:
    """Builds one cell's features. Request cutoffs in ascending order: each warm-starts the next."""

    def __init__(self, data: Dataset, cell: StudyCell, design: StudyDesign) -> None:
        self.data, self.exits, self.cell, self.design = data, get_exits(data), cell, design
        self.channels = get_channels(cell.grain, design.details) if cell.grain else ()
        self.layout = graphs.NodeLayout.from_dataset(self.data, 3 * len(self.channels))
        self.space = EmbeddingSpace.create_empty(self.layout.size, design.settings.dimensions)

    def build_features(self, cutoff: int, nodes: np.ndarray) -> np.ndarray:
        """Return [node, feature], from data known before `cutoff`."""
        view, settings = self.data.before(cutoff), self.design.settings
        clients = get_at_risk_nodes(view)
        rng = np.random.default_rng([self.design.seed, abs(cutoff)])
        if self.cell == NODE2VEC:
            graph = graphs.build_weighted_snapshot(view, self.layout)
            return _standardize_vectors(
                self.space.embed_graph(graph, settings, rng), clients, nodes
            )
        length = settings.get_slice_days(view.rule) * DAY
        churners = find_known_churners(view, self.exits)
        bounds = np.linspace(cutoff - SLICE_COUNT * length, cutoff, SLICE_COUNT + 1, dtype=np.int64)
        blocks = []
        for start, stop in pairwise(bounds if self.cell.dynamic else bounds[[0, -1]]):
            measures = compute_rfm(view, start, stop, self.channels, churners)
            if self.cell.augmented:
                graph = graphs.build_interaction_graph(view, start, stop, self.layout)
                graph = graphs.add_quantile_edges(graph, clients, measures, self.layout)
                vectors = self.space.embed_graph(graph, settings, rng)
                blocks.append(_standardize_vectors(vectors, clients, nodes))
            else:
                blocks.append(_apply_log1p(measures[nodes], (stop - start) / DAY))
        return np.hstack(blocks)


def _standardize_vectors(vectors: np.ndarray, clients: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Centre and scale by the current `clients`, since the embedding drifts over time."""
    embedded = vectors[clients][~np.isnan(vectors[clients, 0])]
    if len(embedded) < 2:
        return np.zeros((len(nodes), vectors.shape[1]), np.float32)
    centre = embedded.mean(axis=0)
    return np.nan_to_num((vectors[nodes] - centre) / (embedded - centre).std())


def _apply_log1p(measures: np.ndarray, days: float) -> np.ndarray:
    """Return log1p of days since the last event, count and value, for a linear model."""
    measures[:, ::3] = np.maximum(days - measures[:, ::3], 0)
    return np.log1p(measures)
