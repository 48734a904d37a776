"""Federated TGN training across branches that never share rows. See docs/federation.md."""
