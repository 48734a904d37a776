"""Sun's baselines: the TGN's head and engineered features, each with its own context encoder."""

import numba
import numpy as np
import torch
from torch import Tensor, nn

from churnviz.data.memory_map import open_array
from churnviz.features import topics
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.spec import LINK_SLOT_COUNT, PRODUCT_SLOT_COUNT
from churnviz.features.timeline import CONTACT_EXIT, KIND_COUNT, LINK_IN, REDEMPTION, SELF_LINK
from churnviz.learn.models.network import ChurnNetwork
from churnviz.study.convolution import GCN_FILES

WIDTH = 32

# Columns of a step's aggregates: a count and a sum for each event kind, then counts by slot.
_PRODUCT_OFFSET = 2 * KIND_COUNT
_LINK_OFFSET = _PRODUCT_OFFSET + PRODUCT_SLOT_COUNT
_AGGREGATE_WIDTH = _LINK_OFFSET + LINK_SLOT_COUNT


class Lstm(ChurnNetwork):
    """Encodes the client's own events and the shocks in the TGN's steps, including empty steps."""

    context_topics = [topics.EVENT_SEQUENCE] * WIDTH

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.lstm = nn.LSTM(_AGGREGATE_WIDTH + 2, WIDTH)
        # As in the TGN, the forget gates are initialised to different decay rates.
        self.lstm.get_parameter("bias_hh_l0").data[WIDTH : 2 * WIDTH] = torch.linspace(-1, 3, WIDTH)

    def encode_context(self, rows: np.ndarray) -> Tensor:
        graph, timeline = self.matrix.temporal_graph, self.matrix.temporal_graph.timeline
        nodes, cutoffs = (self.matrix.rows[name].to_numpy()[rows] for name in ("node", "cutoff"))
        clients, client = np.unique(nodes, return_inverse=True)
        # Cutoffs are step boundaries, so a row's last step contains no future event.
        step = graph.find_step(cutoffs - 1)
        boundaries = graph.grid.get_start(np.arange(step.max() + 2))
        events, owner = timeline.find_rows(clients, boundaries[0], cutoffs.max())
        aggregates = np.zeros((step.max() + 1, len(clients), _AGGREGATE_WIDTH + 2), np.float32)
        columns = timeline.kind[events], timeline.slot[events], timeline.amount[events]
        _aggregate_events(graph.find_step(timeline.time[events]), owner, columns, aggregates)
        np.log1p(aggregates, out=aggregates)
        aggregates[..., KIND_COUNT : 2 * KIND_COUNT] /= 4
        aggregates[..., _AGGREGATE_WIDTH:] = graph.aggregate_shocks(boundaries)[:, None]
        states = self.lstm(self.to_tensor(aggregates))[0].flatten(0, 1)
        return states.index_select(0, self.to_tensor(step * len(clients) + client))


class Gcn(ChurnNetwork):
    """Two layers of Kipf and Welling's convolution over the weighted snapshot at the cut-off."""

    context_topics = [topics.CONTACTS] * WIDTH

    def attach_matrix(self, matrix: FeatureMatrix) -> None:
        super().attach_matrix(matrix)
        self.aggregated, self.neighbours, self.edge_weights = (
            open_array(matrix.scratch_directory / file) for file in GCN_FILES
        )
        if not hasattr(self, "first"):
            device = self.scaler.mean.device
            self.first = nn.Linear(self.aggregated.shape[1], WIDTH, device=device)
            self.second = nn.Linear(WIDTH, WIDTH, device=device)

    def encode_context(self, rows: np.ndarray) -> Tensor:
        neighbours = self.neighbours[rows]
        nodes, inverse = np.unique(neighbours, return_inverse=True)
        hidden = self.first(self.to_tensor(self.aggregated.take(nodes, axis=0)).float()).relu()
        gathered = hidden.index_select(0, self.to_tensor(inverse.ravel()))
        weights = self.to_tensor(self.edge_weights[rows])[:, None]
        return self.second((weights @ gathered.unflatten(0, neighbours.shape))[:, 0]).relu()


class Node2Vec(ChurnNetwork):
    """Has no context encoder, since its vectors are columns of the feature matrix."""

    context_topics = []  # noqa: RUF012

    def encode_context(self, rows: np.ndarray) -> Tensor:
        return self.scaler.mean.new_zeros(len(rows), 0)


@numba.njit(cache=True)
def _aggregate_events(
    step: np.ndarray, owner: np.ndarray, columns: tuple, aggregates: np.ndarray
) -> None:
    kind, slot, amount = columns
    for i in range(len(step)):
        if kind[i] == CONTACT_EXIT:
            continue
        out = aggregates[step[i], owner[i]]
        out[kind[i]] += 1
        out[KIND_COUNT + kind[i]] += abs(amount[i])
        if slot[i] >= 0 and kind[i] <= REDEMPTION:
            out[_PRODUCT_OFFSET + slot[i]] += 1
        elif slot[i] >= 0 and SELF_LINK <= kind[i] <= LINK_IN:
            out[_LINK_OFFSET + slot[i]] += 1
