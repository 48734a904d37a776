"""Inductive GraphSAGE with two layers of mean aggregation, on history and graph features."""

import numpy as np
import torch
from torch import Tensor, nn

from churnviz.features import topics
from churnviz.learn.models.network import ChurnNetwork

LAYER_WIDTH = 24


class GraphSage(ChurnNetwork):
    """The first layer's mean over all neighbours has no weights, so the matrix precomputes it.

    The second layer averages the first-layer outputs of the strongest neighbours, and the head
    receives that mean with the client's own output.
    """

    context_topics = [topics.CONTACTS] * (2 * LAYER_WIDTH)

    def __init__(self, feature_count: int) -> None:
        super().__init__(feature_count)
        self.first = nn.Linear(2 * feature_count, LAYER_WIDTH)

    def encode_context(self, rows: np.ndarray) -> Tensor:
        members = self.matrix.graph_neighbours[rows]
        is_present = members >= 0
        unique_nodes, inverse = np.unique(members[is_present], return_inverse=True)
        features = self.to_tensor(self.matrix.graph_features.take(unique_nodes, axis=0)).float()
        hidden = self.first(self.scaler(features.view(len(unique_nodes), 2, -1)).flatten(1)).relu()
        # Row 0 is zero padding.
        indices = np.zeros(members.shape, np.int64)
        indices[is_present] = inverse + 1
        hidden = torch.cat([hidden.new_zeros(1, LAYER_WIDTH), hidden])
        gathered = hidden.index_select(0, self.to_tensor(indices.ravel())).unflatten(
            0, members.shape
        )
        neighbour_count = self.to_tensor(is_present[:, 1:].sum(axis=1, keepdims=True).clip(min=1))
        return torch.cat([gathered[:, 0], gathered[:, 1:].sum(dim=1) / neighbour_count], dim=1)
