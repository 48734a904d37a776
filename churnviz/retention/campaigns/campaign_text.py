"""Text and tables that describe campaigns, shared by the page and the CLI."""

import pandas as pd

from churnviz.data.timestamps import format_date
from churnviz.formatting import (
    MISSING_TEXT,
    format_count,
    format_list,
    format_percent,
    format_points,
    format_range,
)
from churnviz.retention.campaigns.balance import BalanceCheck
from churnviz.retention.campaigns.churn_effect import ChurnEffect
from churnviz.retention.campaigns.draft import CampaignDraft
from churnviz.retention.campaigns.intervals import IntervalEstimate
from churnviz.retention.campaigns.pooling import PooledEffect
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.campaigns.side_effects import SideEffect
from churnviz.retention.campaigns.uplift_results import UpliftEvaluation
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text
from churnviz.retention.planning.experiments import rank_experiments
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.tables import describe_cause, format_action_field
from churnviz.retention.presets import ACTIONS
from churnviz.workspace.queries.value import ValueMeasure

VERDICT_ANSWERS = {
    "worked": "Yes",
    "paid back": "Yes",
    "harmed": "No, raised it",
    "did not pay back": "No",
    "inconclusive": "Unclear",
    "too early": "Too early",
    "no costs": "No costs given",
}
"""Each verdict as the answer to "Reduced churn?" or "Paid back?"."""


def describe_power(draft: CampaignDraft) -> str:
    expected, detectable = draft.expected_reduction, draft.power.detectable_reduction
    clause = (
        f"can detect a cut in churn of {format_percent(detectable)} or more"
        if detectable
        else "is too short to detect any cut"
    )
    required_count = draft.power.compute_sample_size(expected)
    if required_count is None:
        return f"This list {clause}."
    if required_count <= len(draft.members):
        return f"This list {clause}, which is enough for the expected {format_percent(expected)}."
    size = format_count(float(f"{required_count:.2g}"))
    return (
        f"This list {clause}. To see the expected {format_percent(expected)} would take about "
        f"{size} clients."
    )


def describe_holdouts(draft: CampaignDraft) -> str:
    shares = [
        f"{format_percent(fraction, 0)} for {draft.scenario.get_action(key).name}"
        for key, fraction in draft.holdout_fractions.items()
    ]
    if draft.members["chance"].nunique() == 1:
        chance = format_percent(draft.members["chance"].iloc[0], 0)
        return f"Each client’s chance of being held out is {chance}."
    return (
        f"Held out: {format_list(shares)}. The chance differs between clients, so the result will "
        "weight the arms to match."
    )


def describe_uplift_evaluation(evaluation: UpliftEvaluation) -> str:
    gain = evaluation.advantage
    size = (
        f"{format_count(abs(gain.value))} {'fewer' if gain.value < 0 else 'more'} saves for each "
        f"1,000 on the list (range {format_range(gain.bounds, format_count)}), "
        "averaged over budgets"
    )
    if evaluation.beats_risk:
        date = f", as predicted on {format_date(evaluation.as_of)}" if evaluation.as_of else ""
        return (
            f"Uplift beat risk on held-out clients: {size}. Plans use it{date}. Newer clients get "
            "the average effect until it is learned again."
        )
    return f"Uplift did not clearly beat risk on held-out clients: {size}. Plans keep to risk."


def format_risk_reduction(estimate: IntervalEstimate | None) -> str:
    if estimate is None:
        return MISSING_TEXT
    return plan_text.format_risk_reduction(estimate.value, estimate.bounds)


def build_effects_table(results: dict[str, ChurnEffect], value: ValueMeasure) -> pd.DataFrame:
    """Return one row per entry of `results`, which is keyed by action name."""
    return pd.DataFrame(
        {
            "Action": name,
            "Treated who left": (
                f"{format_percent(result.treated_rate.value, 1)} of {result.treated_count:,}"
            ),
            "Hold-out who left": (
                f"{format_percent(result.control_rate.value, 1)} of {result.holdout_count:,}"
            ),
            "Cut in churn": format_risk_reduction(result.risk_reduction),
            "Saved": format_count(result.saved.value),
            "Cost per save": value.format(result.cost_per_saved),
            "Simulated": value.format(result.simulated_cost_per_saved),
            "Reduced churn": VERDICT_ANSWERS[result.verdict],
            "Paid back": VERDICT_ANSWERS[result.payback_verdict],
        }
        for name, result in results.items()
    )


def build_pooled_table(actions: dict[str, PooledEffect]) -> pd.DataFrame:
    default_keys = {action.key for action in ACTIONS}
    rows = []
    for key, pooled in actions.items():
        observed = build_effects_table({pooled.action_name: pooled.result}, pooled.value_measure)
        rows.append(
            observed[["Action", "Treated who left", "Hold-out who left"]].assign(
                **{
                    "Campaigns": len(pooled.campaigns),
                    "Assumed": format_percent(pooled.assumed_reduction),
                    "Cut in churn": format_risk_reduction(pooled.risk_reduction),
                    "Rests mainly on": "The assumption"
                    if pooled.posterior.is_prior_dominant
                    else "Campaigns",
                    "Simulator": "Used" if key in default_keys else "Used once you add this action",
                }
            )
        )
    return pd.concat(rows, ignore_index=True)


def build_experiments_table(plan: Plan) -> pd.DataFrame:
    money = MoneyFormatter(plan.scenario.currency)
    return pd.DataFrame(
        {
            "Action": proposal.action.name,
            "Share of the plan’s value": format_percent(proposal.value_share, 0),
            "Knowing is worth, a period": money.format_short(proposal.information_value),
            "Clients to settle it": format_count(proposal.client_count),
            "Periods": format_count(proposal.period_count),
        }
        for proposal in rank_experiments(plan)
    )


def build_assumptions_table(campaign: Campaign, money: MoneyFormatter) -> pd.DataFrame:
    action_names = dict(campaign.actions)
    rows = [
        (
            a.name,
            f"{format_action_field(a, 'cut', money)}{describe_cause(a)}, {a.get_source('cut')}",
            money.format_exact(a.expected_cost),
            a.days,
        )
        for a in campaign.scenario.actions
        if a.key in action_names
    ]
    return pd.DataFrame(rows, columns=["Action", "Cut", "Cost each", "Days"])


def build_side_effects_table(changes: list[SideEffect], money: MoneyFormatter) -> pd.DataFrame:
    rows = []
    for change in changes:
        difference, is_rate = change.difference, change.kind == "share"
        format_level = (
            (lambda fraction: format_percent(fraction, 1)) if is_rate else money.format_full
        )
        format_delta = format_points if is_rate else money.format_full
        bounds = format_range(difference.bounds, format_delta)
        rows.append(
            (
                change.title,
                format_level(change.treated),
                format_level(change.control),
                f"{format_delta(difference.value)} ({bounds})",
            )
        )
    return pd.DataFrame(rows, columns=["Measure", "Treated", "Hold-out", "Difference (95% range)"])


def build_balance_table(checks: list[BalanceCheck]) -> pd.DataFrame:
    rows = []
    for check in checks:
        format_level = (
            (lambda fraction: format_percent(fraction, 1))
            if check.measure == "Risk"
            else format_count
        )
        rows.append(
            (
                check.measure,
                format_level(check.treated),
                format_level(check.control),
                "Alike" if check.alike else "Differs",
            )
        )
    return pd.DataFrame(rows, columns=["Before the campaign", "Treated", "Hold-out", "Check"])
