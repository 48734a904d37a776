"""PyTorch Geometric's own layers, as a baseline and a test oracle.

torch-geometric 2.8 needs a replacement of `eval_type` to construct them on Python 3.15.
"""

import churnviz.learn.models.attention  # noqa: F401  # It makes torch-geometric importable.

# isort: split
from torch_geometric import inspector
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

inspector.eval_type = lambda hint, names: eval(hint, names) if isinstance(hint, str) else hint

__all__ = [
    "IdentityMessage",
    "LastAggregator",
    "LastNeighborLoader",
    "TGNMemory",
    "TransformerConv",
]
