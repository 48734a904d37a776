"""A campaign's members, with their outcomes as observed in a later run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.errors import InputError
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.balance import BalanceCheck, check_balance
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.erased_members import restore_frozen_observations
from churnviz.retention.campaigns.member_values import estimate_member_values
from churnviz.retention.campaigns.observations import observe_clients, query_past_risk
from churnviz.retention.campaigns.records import Campaign
from churnviz.workspace.assignments import get_campaign_revision
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.export import list_attribute_columns
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run, open_shared_run

_COVARIATE_LABELS = {
    "risk": "Risk",
    "days_silent": "Days since last activity",
    "events_before": "Events in the period before",
    "spend_before": "Money in, the period before",
    "products_before": "Products used",
}


@dataclass(frozen=True, eq=False)
class CampaignCohort:
    campaign: Campaign
    rows: pd.DataFrame
    """Every member, with observations and imported outcomes. Cached: do not mutate."""
    value_measure: ValueMeasure

    @cached_property
    def eligible_rows(self) -> pd.DataFrame:
        """Members at risk at their `start` whose window has finished, reached or not."""
        return self.rows[self.rows["finished"] & self.rows["joined"] & self.rows["present"]]

    def get_action_rows(self, key: str) -> pd.DataFrame:
        return self.eligible_rows[self.eligible_rows["action"].isin([key, ""])]

    def check_covariates(self, rows: pd.DataFrame) -> list[BalanceCheck]:
        return check_balance(
            build_arms(rows), rows[list(_COVARIATE_LABELS)].rename(columns=_COVARIATE_LABELS)
        )

    def is_balanced(self, rows: pd.DataFrame) -> bool:
        """Return True for a drawn campaign; an imported one must pass every balance check."""
        return self.campaign.origin == "drawn" or all(
            check.alike for check in self.check_covariates(rows)
        )


def load_cohort(run: Run, campaign: Campaign, has_activity: bool = True) -> CampaignCohort:
    """Without `has_activity`, a drawn campaign's rows lack the columns that derive from events."""
    campaign.require_not_withdrawn()
    if campaign.dataset_id != run.dataset_id:
        raise InputError(
            f"The campaign '{campaign.name}' belongs to the data '{campaign.dataset_name}', and "
            f"run {run.id} is of other clients, in the data '{run.manifest.about.name}'."
        )
    has_activity |= campaign.origin != "drawn"  # `is_balanced` needs them.
    return _load_cohort_cached(
        run.directory, campaign, has_activity, get_campaign_revision(run.workspace)
    )


def list_measurable_campaigns(run: Run) -> list[Campaign]:
    """Return the campaigns of the run's data set in which some client's window has finished."""
    rule, as_of = run.manifest.rule, run.manifest.as_of
    campaigns = records.list_campaigns(run.workspace, dataset_id=run.dataset_id)
    return [campaign for campaign in campaigns if rule.get_label_time(campaign.start) <= as_of]


@shared_cache(32)
def _load_cohort_cached(
    run_directory: Path, campaign: Campaign, has_activity: bool, _revision: object
) -> CampaignCohort:
    run = open_shared_run(run_directory)
    members = records.load_members(run.workspace, campaign).drop(columns=["reasons", "branch"])
    rows = observe_clients(run, members, has_activity)
    if campaign.origin == "imported":
        rows["risk"] = query_past_risk(run, rows)
        if "annual_value" in list_attribute_columns(run):
            values = run.sql("SELECT node, annual_value FROM client_attributes").set_index("node")
            rows["annual_value"] = rows["node"].map(values["annual_value"])
    rows = restore_frozen_observations(run, rows)
    value_measure, value_columns = estimate_member_values(run, campaign, rows)
    cohort = CampaignCohort(campaign, rows, value_measure)
    outcomes = (
        records.load_outcomes(run.workspace, campaign)
        .reindex(rows["client_id"])
        .set_axis(rows.index)
    )
    rows = rows.assign(
        **value_columns,
        reached=outcomes["reached"],
        accepted=outcomes["accepted"],
        **_compute_simulated_columns(cohort),
        **_compute_cost_columns(campaign, rows, outcomes),
    )
    return replace(cohort, rows=rows)


def _compute_simulated_columns(cohort: CampaignCohort) -> dict[str, pd.Series]:
    """Return the planned cost and saves; if imported, the default `cut` × the holdout's rate."""
    rows, campaign = cohort.rows, cohort.campaign
    if campaign.origin == "drawn":
        return {"simulated_cost": rows["cost"], "simulated_saved": rows["saved"]}
    rate = cohort.eligible_rows.query("not treated")["left"].mean()
    actions = [action for action in campaign.scenario.actions if action.acts_on == "all"]
    return {
        "simulated_cost": rows["action"]
        .map({a.key: a.expected_cost for a in actions})
        .astype(float),
        "simulated_saved": rows["action"].map({a.key: a.cut * rate for a in actions}).astype(float),
    }


def _compute_cost_columns(
    campaign: Campaign, rows: pd.DataFrame, outcomes: pd.DataFrame
) -> dict[str, pd.Series]:
    """Use the reported cost, else the offer's cost plus any accepted payout, else the planned."""
    cost = outcomes["cost"]
    for action in campaign.scenario.actions if campaign.origin == "drawn" else ():
        if action.audience != "communities":  # That payout depends on the whole community.
            accepted = outcomes["accepted"].mask(outcomes["reached"] == 0, 0)[
                rows["action"] == action.key
            ]
            cost = cost.fillna(action.cost + action.payout * accepted)
    cost = cost.fillna(rows["cost"])
    has_cost = cost.notna().groupby(rows["action"]).transform("any")
    return {"cost": cost.fillna(0).where(has_cost, np.nan), "cost_blank": has_cost & cost.isna()}
