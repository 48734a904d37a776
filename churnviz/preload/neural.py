"""Imports for the networks."""

import sys

# The networks need only `utils` of torch-geometric. Its other subpackages load on first use.
sys.set_lazy_imports_filter(lambda importer, *_: importer == "torch_geometric")
sys.set_lazy_imports("all")
try:
    from torch_geometric.utils import scatter, softmax  # noqa: F401
finally:
    sys.set_lazy_imports("normal")
    sys.set_lazy_imports_filter(None)

import churnviz.learn.models.neural  # noqa: E402
import churnviz.learn.models.tgn  # noqa: E402, F401
