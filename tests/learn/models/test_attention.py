import torch

from benchmarks.pyg_layers import TransformerConv
from churnviz.learn.models.attention import EdgeAttention


def test_edge_attention_equals_transformer_conv_with_the_same_weights():
    torch.manual_seed(0)
    reference = TransformerConv(8, 3, heads=2, edge_dim=5, root_weight=False)
    attention = EdgeAttention(node_width=8, edge_width=5, output_width=6, heads=2)
    attention.load_state_dict(reference.state_dict())
    sources, targets, edges = torch.randn(7, 8), torch.randn(5, 8), torch.randn(30, 5)
    # Target 4 has no edges.
    edge_index = torch.stack([torch.randint(7, (30,)), torch.randint(4, (30,))])
    torch.testing.assert_close(
        attention(sources, targets, edge_index, edges),
        reference((sources, targets), edge_index, edges),
    )
