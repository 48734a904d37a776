"""Text that describes a plan, shared by the page, the report and the CLI."""

import numpy as np

from churnviz.formatting import (
    format_count,
    format_exact_percent,
    format_list,
    format_percent,
    format_quantity,
    format_range,
)
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.comparisons import TargetingBaseline, compute_baselines
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Action
from churnviz.retention.planning.totals import OfferTotals, Range

WHAT_IF_CLIENT_COUNT = 100
_LEAD_TIME_MESSAGE = "The lead time covers the whole period, so no offer would arrive in time."


def format_headline(plan: Plan) -> str:
    total, money = plan.total, MoneyFormatter(plan.scenario.currency)
    if not total.contacted_count:
        assigned_count = plan.candidates.forecast.portfolio.contact_counts.assigned_count
        explanation = _explain_empty_plan(plan)
        if not assigned_count:
            return explanation
        return (
            f"Live and recent campaigns already cover {format_quantity(assigned_count, 'client')}. "
            f"For the rest, {explanation[0].lower()}{explanation[1:]}"
        )
    result = "a net gain" if total.net_value >= 0 else "a net loss"
    return (
        f"Spending {money.format_short(total.cost)} on "
        f"{format_quantity(total.contacted_count, 'client')} should keep about "
        f"{format_count(total.saved)} of those who would leave, for {result} of "
        f"{plan.value_measure.qualify(money.format_short(abs(total.net_value)))}."
    )


def format_caveat(plan: Plan) -> str:
    caveat, survival = _describe_net_range(plan), plan.candidates.forecast.portfolio.survival_model
    if caveat and survival.is_window_assumed:
        caveat += (
            f" The table has no dates: this assumes that its churn covers {survival.window_days} "
            "days, and that an offer works for all of them."
        )
    return caveat


def _describe_net_range(plan: Plan) -> str:
    """Describe the net value's range and how much of the value depends on unmeasured effects."""
    total, money = plan.total, MoneyFormatter(plan.scenario.currency)
    if not total.contacted_count:
        return ""
    net_range = format_range(total.get_net_range(), money.format_short)
    is_estimated = any(a.is_prior_dominant for a, offers in plan.offers.items() if len(offers))
    if not total.unmeasured_share:
        status = (
            "were tested in your campaigns, but some still rest mainly on their assumption"
            if is_estimated
            else "were measured in your campaigns"
        )
        return f"All effects {status}. The net value may be {net_range}."
    fraction = "All" if total.unmeasured_share == 1 else format_percent(total.unmeasured_share)
    range_if_held = format_range(total.get_net_range(effects_hold=True), money.format_short)
    return (
        f"{fraction} of the value rests on effects that you have not measured, and those may be "
        f"zero: the net value may be {net_range}. If they hold, {range_if_held}."
    ) + " Some tested effects also still rest mainly on their assumption." * is_estimated


def describe_exploration(plan: Plan) -> str:
    """Describe `plan.exploration_cost`, or return "" if it rounds to zero."""
    if plan.exploration_cost < 0.5:
        return ""
    money = MoneyFormatter(plan.scenario.currency)
    names = [action.name for action in plan.candidates.explored_actions if len(plan.offers[action])]
    return (
        f"The plan gives up {money.format_short(plan.exploration_cost)} of net value to keep "
        f"testing {format_list(names)}."
    )


def describe_supposed_shock(plan: Plan) -> str:
    """Return the what-if label, or "" unless `scenario.shock` is set."""
    forecast = plan.candidates.forecast
    if not forecast.scenario.shock:
        return ""
    if forecast.portfolio.has_shock_estimates:
        return "What-if: a shock like the past ones strikes in the coming period."
    return (
        f"What-if: a shock raises every risk by {format_exact_percent(plan.scenario.shock_rise)}. "
        "That figure is assumed, since the data shows too little about shocks."
    )


def describe_lead_time(plan: Plan) -> str:
    """Return the share of churn that no offer can reach, or "" without `lead_days`."""
    portfolio = plan.candidates.forecast.portfolio
    if not portfolio.lead_time.days:
        return ""
    savable_risk = portfolio.risk @ portfolio.get_savable_share(np.arange(len(portfolio)))
    share = 1 - savable_risk / max(portfolio.risk.sum(), 1e-12)
    return (
        f"{format_percent(share)} of those who leave are gone within "
        f"{format_quantity(portfolio.lead_time.days, 'day')}, and count as no saves"
    )


def describe_year(plan: Plan) -> str:
    """Describe `plan.yearly_total` and what it assumes, or return "" if there is none."""
    if (yearly := plan.yearly_total) is None:
        return ""
    money = MoneyFormatter(plan.scenario.currency)
    has_shock_offers = any(a.needs_shock and len(offers) for a, offers in plan.offers.items())
    return (
        f"A year of {plan.periods_per_year} such plans would cost "
        f"{money.format_short(yearly.cost)}, save {format_count(yearly.saved)} and net "
        f"{money.format_short(yearly.net_value)}, if each finds as good a list. The cool-down "
        "between contacts makes that optimistic."
    ) + " Offers that need a shock count once." * has_shock_offers


def describe_suppressed(plan: Plan) -> str:
    description = plan.candidates.forecast.portfolio.contact_counts.describe_suppressed()
    return f"Left out of the plan ({description})." if description else ""


def format_cost_per_saved_range(
    totals: OfferTotals, money: MoneyFormatter, effects_hold: bool = False
) -> str:
    bounds = totals.get_cost_per_saved_range(effects_hold)
    return "no saves" if bounds[0] is None else format_range(bounds, money.format_short)


def format_risk_reduction(value: float, bounds: Range) -> str:
    """Format a measured reduction, identically in plans and campaigns."""
    return f"{format_percent(value)} ({format_range(bounds, format_percent)})"


def describe_payback(plan: Plan) -> str:
    if not plan.total.contacted_count:
        return "Nothing is spent"
    month = plan.payback_month
    return "Never pays back" if month is None else f"Pays back in month {month}"


def format_allocation(baseline: TargetingBaseline) -> str:
    parts = [f"{action.name} for {count:,}" for action, count in baseline.allocation.items()]
    return format_list(parts) or "no offer"


def describe_baselines(plan: Plan) -> str:
    """List each baseline's actions, and why it spends less than `plan`, if it does."""
    sentences = []
    for baseline in compute_baselines(plan):
        shortfall = ""
        if baseline.cost < 0.99 * plan.cost:
            is_exhaustive = baseline.contacted_count == len(plan.candidates.forecast.ranked_clients)
            cause = "reaches every client" if is_exhaustive else "has room for no other offer"
            shortfall = f", which {cause} and so spends less"
        sentences.append(f"{baseline.name}: {format_allocation(baseline)}{shortfall}.")
    return " ".join(sentences)


def explain_unused_action(plan: Plan, action: Action) -> str:
    """Explain why the enabled `action` is offered to no client."""
    candidates = plan.candidates
    if reason := candidates.audiences[action.key][1]:
        return reason
    if action.capacity == 0:
        return "Its capacity is 0."
    if not candidates.forecast.portfolio.lead_time.savable_share.any():
        return _LEAD_TIME_MESSAGE
    if action.cut <= 0 and action.key not in candidates.evidence.uplift:
        return "It saves nobody at this cut."
    if not _has_positive_gain(plan, action):
        return "It would cost more than it keeps, for every client."
    if plan.scenario.budget is not None and plan.scenario.budget < action.expected_cost:
        return "The budget does not cover one offer."
    return "Other actions do more with the same clients or money."


def explain_empty_tier(plan: Plan, tier: int) -> str:
    """Explain why `tier` has no offers, using its action that came closest to being selected."""
    actions = [action for action in plan.candidates.actions if action.tier == tier]
    if not actions:
        return "Switched off."
    audiences = plan.candidates.audiences
    nearest = max(actions, key=lambda a: (_has_positive_gain(plan, a), not audiences[a.key][1]))
    return explain_unused_action(plan, nearest)


def simulate_on_riskiest(plan: Plan, action: Action) -> OfferTotals:
    """Return the totals of `action` on its `WHAT_IF_CLIENT_COUNT` riskiest candidates."""
    clients = plan.candidates.select_riskiest(action, WHAT_IF_CLIENT_COUNT)
    return OfferTotals.from_offers(
        plan.candidates.pricer.evaluate_offers(action, clients), action, 0
    )


def _has_positive_gain(plan: Plan, action: Action) -> bool:
    options = plan.candidates.options_without_exploration
    action_mask = options.action == plan.candidates.actions.index(action)
    return bool((options.sum_by_group(options.gain)[action_mask] > 0).any())


def _explain_empty_plan(plan: Plan) -> str:
    candidates = plan.candidates
    if not candidates.actions:
        return "Every action is switched off, so nobody is contacted."
    if all(empty_reason for _, empty_reason in candidates.audiences.values()):
        return "No client meets the rules of any action, so nobody is contacted."
    if not candidates.forecast.portfolio.lead_time.savable_share.any():
        return _LEAD_TIME_MESSAGE
    if not any(_has_positive_gain(plan, action) for action in candidates.actions):
        return "No action would pay for itself on these assumptions, so the plan spends nothing."
    return "The budget and the capacities leave room for no offer, so nobody is contacted."
