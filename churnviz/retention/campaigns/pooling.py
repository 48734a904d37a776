"""Each action's posterior effect, from all of its finished campaigns."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.calendar import Calendar
from churnviz.retention.campaigns import uplift_results
from churnviz.retention.campaigns.churn_effect import (
    CampaignVerdict,
    ChurnEffect,
    build_arms,
    estimate_churn_effect,
)
from churnviz.retention.campaigns.cohort import list_measurable_campaigns, load_cohort
from churnviz.retention.campaigns.intervals import IntervalEstimate
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.planning.posterior import ArmOutcome, EffectPosterior, EffectTrial
from churnviz.retention.presets import ACTIONS
from churnviz.workspace.assignments import get_campaign_revision
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run

MIN_UPLIFT_CHURNER_COUNT = 40
"""Expected in the smaller arm. With fewer, an uplift model would fit only noise."""
_UNKNOWN_ACTION_REDUCTION = 0.1
"""The assumed effect of an action that only an imported file names."""
_UNKNOWN_CAUSE_SHARE = 0.5
"""The assumed share of all churn that spread or a shock causes, where no plan states it."""
_MIN_RISK = 1e-4


@dataclass(frozen=True, eq=False)
class PooledEffect:
    action_name: str
    value_measure: ValueMeasure
    campaigns: list[Campaign]
    """In order of creation, like `member_tables`."""
    member_tables: list[pd.DataFrame]
    result: ChurnEffect
    """The arms' pooled churn rates, without the prior."""
    assumed_reduction: float
    """The figure that the prior is built on."""
    posterior: EffectPosterior

    @property
    def campaign_names(self) -> list[str]:
        return [campaign.name for campaign in self.campaigns]

    @property
    def risk_reduction(self) -> IntervalEstimate:
        """The posterior mean and interval, which every plan, page and command shows."""
        return IntervalEstimate(self.posterior.mean, *self.posterior.bounds)

    @property
    def verdict(self) -> CampaignVerdict:
        """By the posterior, once the campaigns outweigh the prior."""
        low, high = self.posterior.bounds
        if self.posterior.is_prior_dominant or low <= 0 <= high:
            return "inconclusive"
        return "worked" if low > 0 else "harmed"

    @property
    def expected_churner_count(self) -> float:
        """In the smaller arm, under the null hypothesis of no effect."""
        result = self.result
        rate = (result.treated_churner_count + result.holdout_churner_count) / (
            result.treated_count + result.holdout_count
        )
        return rate * min(result.treated_count, result.holdout_count)

    @property
    def can_learn_uplift(self) -> bool:
        return self.expected_churner_count >= MIN_UPLIFT_CHURNER_COUNT


def get_evidence_revision(run: Run) -> Hashable:
    """Return a cache key that changes whenever the evidence may have changed."""
    return get_campaign_revision(run.workspace), uplift_results.get_uplift_revision(run)


def get_pooled_effects(run: Run) -> dict[str, PooledEffect]:
    """Return effects by action key, over the balanced campaigns that `run` can measure."""
    return _pool_effects(run.directory, get_campaign_revision(run.workspace))


def load_learned_uplift(run: Run) -> dict[str, pd.Series]:
    """Return the risk reductions by `client_id`, for each action where uplift beat risk."""
    return {
        key: stored.load_reductions(run)
        for key, pooled in get_pooled_effects(run).items()
        if (stored := uplift_results.find_uplift(run, key, pooled.campaign_names))
        and stored.evaluation.beats_risk
    }


def build_trials(rows: pd.DataFrame) -> list[EffectTrial]:
    """Return one trial for each holdout probability in `rows` that has both arms."""
    treated, churned = rows["treated"].to_numpy(bool), rows["left"].to_numpy(bool)
    unit, chance, risk = rows["unit"].to_numpy(), rows["chance"].to_numpy(), rows["risk"]
    # An import has past scores in place of frozen risks, and none for some or all members.
    risk = risk.fillna(risk.mean()).fillna(1).to_numpy(float).clip(_MIN_RISK)
    arm_masks = (
        (treated & (chance == value), ~treated & (chance == value)) for value in np.unique(chance)
    )
    return [
        EffectTrial(*(ArmOutcome.from_members(churned[m], risk[m], unit[m]) for m in masks))
        for masks in arm_masks
        if all(mask.any() for mask in masks)
    ]


@shared_cache(8)
def _pool_effects(run_directory: Path, _revision: Hashable) -> dict[str, PooledEffect]:
    run = Run(run_directory)
    labels: dict[str, tuple[str, ValueMeasure]] = {}
    tables_by_action: dict[str, dict[Campaign, pd.DataFrame]] = {}
    for campaign in reversed(list_measurable_campaigns(run)):
        cohort = load_cohort(run, campaign, has_activity=False)
        for key, name in campaign.actions:
            rows = cohort.get_action_rows(key)
            for earlier in tables_by_action.get(key, {}).values():
                rows = _drop_overlapping(rows, earlier, run.manifest.rule.calendar)
            if build_arms(rows).is_comparable and cohort.is_balanced(rows):
                labels.setdefault(key, (name, cohort.value_measure))
                tables_by_action.setdefault(key, {})[campaign] = rows
    effects = {}
    for key, tables in tables_by_action.items():
        member_tables, assumed = list(tables.values()), _get_assumed_reduction(key, tables)
        trials = [trial for rows in member_tables for trial in build_trials(rows)]
        posterior = EffectPosterior.from_assumption(assumed).add_trials(trials)
        if result := estimate_churn_effect(member_tables):
            effects[key] = PooledEffect(
                *labels[key], list(tables), member_tables, result, assumed, posterior
            )
    return effects


def _get_assumed_reduction(key: str, tables: dict[Campaign, pd.DataFrame]) -> float:
    """Return the share of all churn that action `key` was assumed to remove, before any result.

    The first campaign's frozen scenario supplies it, so that no later edit moves the posterior.
    """
    campaign, rows = next(iter(tables.items()))
    action = campaign.find_action(key)
    if action is None or action.cut_range is not None:
        action = next((default for default in ACTIONS if default.key == key), None)
    elif action.acts_on != "all" and campaign.origin == "drawn":
        return float(rows["saved"].sum() / max(rows["risk"].sum(), _MIN_RISK))
    if action is None:
        return _UNKNOWN_ACTION_REDUCTION
    return action.cut * (1 if action.acts_on == "all" else _UNKNOWN_CAUSE_SHARE)


def _drop_overlapping(
    rows: pd.DataFrame, earlier: pd.DataFrame, calendar: Calendar
) -> pd.DataFrame:
    """Drop `rows` whose window overlaps the client's in `earlier`, so each outcome counts once."""
    start = rows["start"].to_numpy()
    earlier_start = earlier.set_index("node")["start"].reindex(rows["node"]).to_numpy()
    return rows[
        ~((earlier_start > calendar.shift(start, -1)) & (earlier_start < calendar.shift(start)))
    ]
