"""Tests of whether churn spreads between contacts. See docs/methods-network.md."""

from churnviz.causal.spread.analysis import analyse_spread
from churnviz.causal.spread.build_stage import analyse_network

__all__ = ["analyse_network", "analyse_spread"]
