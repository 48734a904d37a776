"""What campaigns have shown about each action, in the form that the planner uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from churnviz.retention.planning.posterior import EffectPosterior
from churnviz.retention.planning.scenario import Action, Scenario

EXPLORATION_BONUS = 0.5
"""In posterior standard deviations."""
_MAX_EXPLORATION_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class CampaignEvidence:
    """Both mappings are keyed by `Action.key`, and omit actions without a finished campaign."""

    posteriors: Mapping[str, EffectPosterior] = field(default_factory=dict)
    uplift: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each client's relative risk reduction. It replaces `Action.cut`, except where it is NaN."""

    def apply_to(self, scenario: Scenario) -> Scenario:
        """Return `scenario` with each tested action's `cut` replaced by its posterior mean."""
        return scenario.copy_with(actions=[self._update_action(a) for a in scenario.actions])

    def get_exploration_factor(self, action: Action) -> float:
        """Return the multiplier of `action`'s value in the optimiser's objective, and there only.

        An untested action gets none: its undiscounted `cut` already exceeds its prior's mean.
        """
        posterior = self.posteriors.get(action.key)
        if posterior is None or posterior.mean <= 0 or action.key in self.uplift:
            return 1.0
        bonus = EXPLORATION_BONUS * posterior.deviation / posterior.mean
        return min(1 + bonus, _MAX_EXPLORATION_FACTOR)

    def _update_action(self, action: Action) -> Action:
        if (posterior := self.posteriors.get(action.key)) is None:
            return action
        return action.copy_with(
            cut=posterior.mean,
            cut_range=posterior.bounds,
            is_prior_dominant=posterior.is_prior_dominant,
            acts_on="all",  # A campaign measures all churn among the treated, whatever its cause.
        )


NO_EVIDENCE = CampaignEvidence()
