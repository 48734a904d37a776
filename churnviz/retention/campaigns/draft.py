"""Create a frozen campaign from a plan or a filtered list."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from churnviz.data.timestamps import DAY, format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_percent, format_quantity
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.holdout import (
    MAX_HOLDOUT_FRACTION,
    MIN_UNIT_COUNT,
    allocate_holdout,
    draw_holdout,
    select_clustered_clients,
)
from churnviz.retention.campaigns.power import PowerAnalysis
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.campaigns.worklists import (
    TeamCapacity,
    describe_worklists,
    limit_to_capacity,
)
from churnviz.retention.planning.lead_time import read_lead_days
from churnviz.retention.planning.planner import plan_with_policy
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Scenario
from churnviz.retention.planning.tables import describe_cause
from churnviz.retention.presets import BEST
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.fairness.selection import SelectionFairness
from churnviz.workspace.queries.node_lookup import get_reasons
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_default_run
from churnviz.workspace.suppression import COOLDOWN_DAYS, ContactCounts, SuppressionPolicy

MAX_START_DELAY_DAYS = 365
_ASSUMED_CORRELATION = 0.02


@dataclass(frozen=True)
class CampaignRequest:
    scenario: Scenario = BEST
    only: frozenset[str] | None = None
    """A filtered list's client ids. None lets the plan choose among all."""
    source: str = ""
    holdout: float | None = None
    """The fraction to hold out. None sizes each action's by the uncertainty of its effect."""
    cooldown_days: int = COOLDOWN_DAYS
    suppressed: frozenset[str] = frozenset()
    start: int | None = None
    """The launch timestamp. None is `get_default_start`."""
    seed: int = 0
    capacity: TeamCapacity | None = None
    """Limits the treated to this team's calls. The scenario must have one action and no budget."""


@dataclass(frozen=True, eq=False)
class CampaignDraft:
    scenario: Scenario
    members: pd.DataFrame
    considered_count: int
    exclusions: dict[str, int]
    power: PowerAnalysis
    notes: tuple[str, ...]
    net_value: float
    """Simulated, for the treated."""
    value_measure: ValueMeasure
    fairness: SelectionFairness
    """Of the treated."""

    @cached_property
    def treated(self) -> pd.DataFrame:
        return self.members[self.members["treated"]]

    @property
    def expected_reduction(self) -> float:
        return float(self.members["saved"].sum() / max(self.members["risk"].sum(), 1e-12))

    @cached_property
    def holdout_fractions(self) -> dict[str, float]:
        """The mean holdout probability of each action's members."""
        return self.members.groupby("action")["chance"].mean().round(4).to_dict()

    @cached_property
    def is_clustered(self) -> bool:
        return bool(self.members["unit"].duplicated().any())

    def to_summary(self) -> dict[str, Any]:
        """Return the draft's metrics as JSON-serialisable values."""
        treated = self.treated
        return {
            "treated": len(treated),
            "control": len(self.members) - len(treated),
            "holdout_shares": self.holdout_fractions,
            "cost": round(float(treated["cost"].sum()), 2),
            "saved": float(treated["saved"].sum()),
            "net_value": self.net_value,
            "exclusions": self.exclusions,
            "whole_communities": self.is_clustered,
            "expected_cut": self.expected_reduction,
            "detectable_cut": self.power.detectable_reduction,
            "power": self.power.compute_power(self.expected_reduction),
            "enough_clients": self.power.compute_sample_size(self.expected_reduction),
            "notes": list(self.notes),
            "fairness": self.fairness.model_dump(),
        }


def create_campaign(
    run: Run, name: str, request: CampaignRequest, actor: str | None = None
) -> tuple[Campaign, CampaignDraft]:
    """Prepare the draft and store it as a campaign, in one write transaction."""
    run.require_approved()
    with records.open_repository(run.workspace) as repository:
        name = repository.validate_new_name(name)
        draft = prepare_draft(run, request)
        members, action_keys = draft.members, set(draft.members["action"].unique())
        campaign = Campaign.from_run(
            run,
            members,
            name=name,
            origin="drawn",
            source=request.source or f"the plan “{request.scenario.name}”",
            scenario=draft.scenario,
            actions=tuple((a.key, a.name) for a in draft.scenario.actions if a.key in action_keys),
            seed=request.seed,
            cooldown_days=request.cooldown_days,
            exclusions=tuple(draft.exclusions.items()),
            notes=draft.notes,
            capacity=request.capacity,
        )
        repository.add_campaign(campaign, members, actor)
    return campaign, draft


def prepare_draft(run: Run, request: CampaignRequest) -> CampaignDraft:
    """Return the draft that `create_campaign` would store. Exclusions apply before planning."""
    start = _resolve_start(run, request)
    period_days = (run.manifest.rule.calendar.shift(start) - start) // DAY
    capacity = request.capacity
    if capacity and (len(request.scenario.actions) > 1 or request.scenario.budget is not None):
        raise InputError("A list that is sized by capacity takes one action and no budget.")
    last_start = max(int(capacity.list_due_dates(start)[-1]), start) if capacity else start
    calling_days = (last_start - start) // DAY
    duration_days = max(
        [period_days, *(calling_days + a.days for a in request.scenario.active_actions)]
    )
    policy = SuppressionPolicy.from_run(
        run,
        include_probably_gone=request.scenario.include_gone,
        suppression_list=request.suppressed,
        cooldown_days=request.cooldown_days,
        start=start,
        stop=start + duration_days * DAY,
    )
    policy.validate_suppression_list()
    if request.only is None:
        reasons = policy.get_node_reasons(run.sql("SELECT node FROM scores")["node"])
    else:
        reasons = policy.get_reasons(pd.Series(list(request.only), dtype="str"))
    counts = ContactCounts.from_reasons(reasons)
    plan = plan_with_policy(run, request.scenario, policy, request.only)
    if len(plan.clients) < MIN_UNIT_COUNT:
        raise InputError(_explain_short_list(len(plan.clients), len(reasons), counts, request))
    clients, holdout = plan.clients, request.holdout
    if capacity:
        clients, holdout = limit_to_capacity(plan, capacity, holdout)
    attributes = run.sql(
        """SELECT node, branch::VARCHAR AS branch, community, annual_value::DOUBLE AS annual_value
           FROM scores SEMI JOIN listed USING (node)""",
        listed=clients[["node"]],
    )
    table = clients.merge(attributes, on="node", how="left")
    table["reasons"] = get_reasons(run, table["node"].to_numpy())
    actions = plan.scenario.actions
    action = pd.Index([action.key for action in actions]).get_indexer(table["action"])
    network_mask = np.array([records.is_network_action(action) for action in actions])[action]
    community = table["community"].fillna(-1).to_numpy(np.int64)
    if capacity:  # Whole communities would not fill the capacity exactly.
        network_mask[:] = False
    probability = _get_holdout_probability(plan, table, holdout)
    cluster_fraction = holdout or MAX_HOLDOUT_FRACTION
    if holdout is None and network_mask.any():
        cluster_fraction = float(probability[network_mask].mean())
    exposed_mask, clustered_mask = select_clustered_clients(
        community, network_mask, cluster_fraction
    )
    unit_key = np.where(clustered_mask, -1 - community, np.arange(len(table)))
    unit = np.unique(unit_key, return_inverse=True)[1]
    risk = table["risk"].to_numpy(float)
    fractions, fraction_index = np.unique(
        np.where(clustered_mask, cluster_fraction, probability), return_inverse=True
    )
    group_keys = np.where(clustered_mask, len(actions), action) * len(fractions) + fraction_index
    groups, group = np.unique(group_keys, return_inverse=True)
    assignment = draw_holdout(risk, unit, group, fractions[groups % len(fractions)], request.seed)
    members = table[
        ["client_id", "action", "cost", "risk", "reasons", "branch", "annual_value"]
    ].assign(
        treated=~assignment.held_out,
        start=start,
        stop=last_start + np.array([action.days for action in actions])[action] * DAY,
        unit=unit,
        stratum=assignment.stratum,
        chance=assignment.probability,
        saved=table["saved"] - table["saved_contacts"],
        planned_value=table["value"],
    )
    if capacity:
        forecast = plan.candidates.forecast
        client_index = forecast.portfolio.node.searchsorted(table["node"])
        members = members.join(capacity.assign_calls(members["treated"], start))
        members["client_value"] = forecast.lifetime_value[client_index]
    power = PowerAnalysis.from_draw(
        risk,
        build_arms(members),
        _estimate_correlation(run) if clustered_mask.any() else 0,
    )
    notes = _describe_split_communities(community[exposed_mask & ~clustered_mask])
    notes += _describe_partial_effects(plan) if plan.scenario.offer_to_all else ()
    if capacity:
        window_end, is_network = start + period_days * DAY, records.is_network_action(actions[0])
        notes += describe_worklists(plan, capacity, members, window_end, is_network)
    net_value = float(table["net_value"][~assignment.held_out].sum())
    return CampaignDraft(
        plan.scenario,
        members,
        len(reasons),
        counts.suppressed,
        power,
        notes,
        net_value,
        plan.value_measure,
        plan.assess_fairness(table[~assignment.held_out]),
    )


def get_default_start(run: Run) -> int:
    """Return the end of the lead time, so that a measured effect excludes the earlier exits."""
    return run.manifest.as_of + min(read_lead_days(run), MAX_START_DELAY_DAYS) * DAY


def _get_holdout_probability(
    plan: Plan, clients: pd.DataFrame, requested: float | None
) -> np.ndarray:
    if requested is not None:
        return np.full(len(clients), requested)
    posteriors = plan.candidates.evidence.posteriors
    forgone_value = clients["net_value"] / clients["risk"].clip(lower=1e-9)
    return (
        forgone_value.groupby(clients["action"])
        .transform(lambda values: allocate_holdout(posteriors.get(values.name), values.to_numpy()))
        .to_numpy(float)
    )


def _explain_short_list(
    listed_count: int, considered_count: int, counts: ContactCounts, request: CampaignRequest
) -> str:
    if counts.contactable < MIN_UNIT_COUNT:
        advice = "Widen the list, or start after the other campaigns."
    elif request.scenario.goal == "value":
        advice = (
            "For the others, no action both fits the budget and pays for itself. Raise the budget, "
            "or test one action on a list of your own."
        )
    else:
        advice = "Raise the budget, or loosen the actions' thresholds."
    description = counts.describe_suppressed()
    total = f"{considered_count - counts.contactable:,} ({description})" if description else "none"
    return (
        f"The list would have {format_quantity(listed_count, 'client')}, and a hold-out needs "
        f"{MIN_UNIT_COUNT}. Left out of {considered_count:,}: {total}. {advice}"
    )


def _resolve_start(run: Run, request: CampaignRequest) -> int:
    as_of = run.manifest.as_of
    latest_run = open_default_run(run.workspace, run.dataset_id)
    if as_of < latest_run.manifest.as_of:
        raise InputError(
            f"Run {run.id} is as of {format_iso_date(as_of)}, but its data set reaches "
            f"{format_iso_date(latest_run.manifest.as_of)}, so the campaign would lie in the "
            f"past. Use the latest run, {latest_run.id}. A campaign that has already run can be "
            "imported."
        )
    start = get_default_start(run) if request.start is None else request.start
    if not as_of <= start <= as_of + MAX_START_DELAY_DAYS * DAY:
        raise InputError(
            "A campaign must start within a year from the date of its data, "
            f"{format_iso_date(as_of)}, and not on {format_iso_date(start)}. One that has already "
            "run can be imported."
        )
    return start


def _describe_split_communities(community: np.ndarray) -> tuple[str, ...]:
    """`community` has an entry for each client whose community is too large to be one unit."""
    if not len(community):
        return ()
    communities = format_quantity(len(np.unique(community)), "community", "communities")
    return (
        f"{format_quantity(len(community), 'client')} in {communities} were drawn one by one: a "
        "hold-out of this share has no room for so large a community. An action that reaches the "
        "hold-out through its contacts will look too weak. A hold-out nearer to half keeps more "
        "communities whole.",
    )


def _describe_partial_effects(plan: Plan) -> tuple[str, ...]:
    """Explain why an action that cuts one cause of churn does less on a whole list."""
    clients = plan.clients
    share = (clients["saved"] - clients["saved_contacts"]).sum() / max(clients["risk"].sum(), 1e-12)
    return tuple(
        f"This action cuts {format_percent(action.cut)}{describe_cause(action)} only, which is "
        f"{format_percent(share)} of all churn on this list."
        for action in plan.by_action
        if action.acts_on != "all"
    )


@shared_cache(4)
def _estimate_correlation(run: Run) -> float:
    """Return the within-community correlation of past residuals (`label - risk`)."""
    correlation = run.sql("""
        WITH groups AS (
            SELECT count(*) AS size, sum(label - risk) AS total, sum((label - risk) ** 2) AS squares
            FROM history WHERE label IS NOT NULL AND community >= 0 GROUP BY cutoff, community)
        SELECT (sum(total ** 2 - squares) / nullif(sum((size - 1) * squares), 0))::DOUBLE
        FROM groups""").iloc[0, 0]
    return _ASSUMED_CORRELATION if pd.isna(correlation) else float(np.clip(correlation, 0, 1))
