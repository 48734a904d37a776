"""Multi-head attention over a node's edges, built from PyTorch Geometric's segment operations.

It computes what `TransformerConv(root_weight=False)` does. That layer cannot be constructed on
Python 3.15 with torch-geometric 2.8, whose `MessagePassing` calls a removed `typing` signature.
"""

from unittest.mock import patch

import torch
from torch import Tensor, nn

# torch 2.16 removed `torch.jit.script`, which torch-geometric 2.8 applies at import time to two
# pooling classes that are not used here (pytorch_geometric#10697).
with patch.object(torch.jit, "script", lambda definition: definition, create=True):
    from torch_geometric.utils import scatter, softmax


class EdgeAttention(nn.Module):
    def __init__(self, node_width: int, edge_width: int, output_width: int, heads: int) -> None:
        super().__init__()
        self.head_shape = (heads, output_width // heads)
        self.lin_key = nn.Linear(node_width, output_width)
        self.lin_query = nn.Linear(node_width, output_width)
        self.lin_value = nn.Linear(node_width, output_width)
        self.lin_edge = nn.Linear(edge_width, output_width, bias=False)
        self.register_load_state_dict_pre_hook(_drop_skip_weights)

    def forward(
        self, sources: Tensor, targets: Tensor, edge_index: Tensor, edges: Tensor
    ) -> Tensor:
        """Return one row for each row of `targets`. `edge_index` is [source, target] by edge."""
        source, target = edge_index
        encoded_edges = self.lin_edge(edges)
        query, key, value = (
            projection.unflatten(1, self.head_shape)
            for projection in (
                self.lin_query(targets).index_select(0, target),
                self.lin_key(sources).index_select(0, source) + encoded_edges,
                self.lin_value(sources).index_select(0, source) + encoded_edges,
            )
        )
        logits = (query * key).sum(dim=2) / self.head_shape[1] ** 0.5
        weights = softmax(logits, target, num_nodes=len(targets))
        return scatter(value * weights[..., None], target, dim_size=len(targets)).flatten(1)


def _drop_skip_weights(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    """Remove the unused `lin_skip` weights that format 1 models hold."""
    for name in ("weight", "bias"):
        state.pop(f"{prefix}lin_skip.{name}", None)
