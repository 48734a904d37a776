"""The model protocol, the registry, and the tree and network models."""
