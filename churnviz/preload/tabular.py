"""Imports for features, trees and analyses."""

from numba.core.registry import cpu_target

import churnviz.causal.shocks.estimation
import churnviz.causal.spread
import churnviz.learn.models.trees
import churnviz.learn.tasks  # noqa: F401

cpu_target.target_context.refresh()  # The imports of the first call of any compiled function.
