"""Text and tables of the tier comparison, shared by the page, the reports and the CLI."""

import pandas as pd

from churnviz.formatting import (
    MISSING_TEXT,
    format_count,
    format_list,
    format_percent,
    format_quantity,
    format_range,
)
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import TIERS
from churnviz.retention.planning.tables import build_result_row
from churnviz.retention.planning.tiers import TierComparison, TierResult

METHOD_NOTE = (
    "Each tier spends the whole amount on its best offers, even where that loses money, so that "
    "no tier looks cheap for reaching only a few clients. Ranges are 95%, and an effect that you "
    "have not measured may be zero."
)
_NO_PROFIT_TEXT = "It costs more than it keeps, even on its best clients."
_MIN_SPENT_SHARE = 0.9
"""A tier that spends less than this share of the budget is marked as not comparable."""


def format_title(comparison: TierComparison) -> str:
    amount = _get_money(comparison.plan).format_full(comparison.budget)
    if comparison.is_trial_budget:
        return f"Each tier alone, if it had to spend {amount}"
    return f"Each tier alone, with the same {amount}"


def format_verdict(comparison: TierComparison) -> str:
    """Name the cheapest and the most profitable of the tiers that spend the budget."""
    money = _get_money(comparison.plan)

    def format_unit_cost(result: TierResult) -> str:
        return f"{money.format_full(result.total.cost_per_saved)} per saved client"

    def format_net_value(result: TierResult) -> str:
        net_value = result.total.net_value
        return f"{'loses' if net_value < 0 else 'nets'} {money.format_short(abs(net_value))}"

    comparable = [r for r in comparison.tiers if r.total.saved > 0 and spends_budget(r)]
    ranked = sorted((r for r in comparable if r.tier), key=lambda r: r.total.cost / r.total.saved)
    baseline_text = ""
    if (baseline := comparison.get_tier(0)) in comparable:
        baseline_text = (
            f" The baseline costs {format_unit_cost(baseline)} and {format_net_value(baseline)}."
        )
    if not ranked:
        return f"Of the three tiers, none can save anyone by spending this amount.{baseline_text}"
    cheapest, best = ranked[0], max(ranked, key=lambda result: result.total.net_value)
    name = TIERS[cheapest.tier]
    if len(ranked) == 1:
        text = (
            f"Of the three tiers, only {name} can spend this amount: it costs "
            f"{format_unit_cost(cheapest)} and {format_net_value(cheapest)}."
        )
    else:
        text = f"Of the three tiers, {name} costs the least, {format_unit_cost(cheapest)}, and "
        if best.total.net_value < 0:
            text += "none pays at this amount."
        else:
            subject = "" if best is cheapest else f"{TIERS[best.tier]} "
            text += f"{subject}nets the most, {money.format_short(best.total.net_value)}."
    text += baseline_text
    if any(r.total.get_saved_range()[1] >= cheapest.total.get_saved_range()[0] for r in ranked[1:]):
        return f"{text} These are forecasts, and their ranges overlap."
    return f"{text} These are forecasts."


def spends_budget(result: TierResult) -> bool:
    return result.total.cost >= _MIN_SPENT_SHARE * (result.plan.scenario.budget or 0)


def explain_no_offers(result: TierResult) -> str:
    """Explain why the tier alone contacts nobody."""
    plan, candidates = result.plan, result.candidates
    reasons = [reason for _, reason in candidates.audiences.values()]
    if all(reasons) or not candidates.forecast.portfolio.lead_time.savable_share.any():
        return plan_text.explain_empty_tier(plan, result.tier)
    costs = [a.expected_cost for a in candidates.actions if not candidates.audiences[a.key][1]]
    if len(candidates.offers) or min(costs) > (plan.scenario.budget or 0):
        return "The budget and the capacities leave room for none of its offers."
    return "It has no offer that keeps any value, on these effects."


def explain_unused_tier(comparison: TierComparison, tier: int) -> str:
    """Explain why the best mix has no offer of `tier`, in agreement with `describe_spending`."""
    plan, result = comparison.plan, comparison.get_tier(tier)
    is_comparable = plan.scenario.goal == "value" and len(plan.rows) and len(result.plan.rows)
    if tier in plan.scenario.tiers_off or not is_comparable:
        return plan_text.explain_empty_tier(plan, tier)
    if (net_value := result.profitable_total.net_value) <= 0:
        return _NO_PROFIT_TEXT
    return (
        f"Alone it could net {_get_money(plan).format_short(net_value)}, but other actions do more "
        "with the same clients or money."
    )


def list_unused_tiers(comparison: TierComparison) -> list[str]:
    """Return one sentence for each of the three tiers that has no offer in the best mix."""
    reasons = {
        name: explain_unused_tier(comparison, tier)
        for tier, name in TIERS.items()
        if tier and not comparison.plan.by_tier[tier].contacted_count
    }
    return [
        f"The {name} tier is unused: {reason[0].lower()}{reason[1:]}"
        for name, reason in reasons.items()
    ]


def describe_shock_what_if(result: TierResult) -> str:
    if result.shock_plan is None or result.shock_plan.cost_per_saved is None:
        return ""
    total, money = result.shock_plan.total, _get_money(result.plan)
    is_estimated = result.candidates.forecast.portfolio.has_shock_estimates
    return (
        f"After {'a shock like the past ones' if is_estimated else 'a shock of an assumed size'}, "
        f"{money.format_short(total.cost)} would save {format_count(total.saved)}, at "
        f"{money.format_full(total.cost_per_saved)} each, and net "
        f"{money.format_short(total.net_value)}."
    )


def describe_spending(result: TierResult) -> str:
    """Say whether the tier can spend the budget, and how much of its spending pays."""
    money, total, profitable = _get_money(result.plan), result.total, result.profitable_total
    sentences = []
    if not spends_budget(result):
        sentences.append(f"It can spend only {money.format_short(total.cost)}.")
    if profitable.net_value <= 0:
        sentences.append(_NO_PROFIT_TEXT)
    elif profitable.cost < _MIN_SPENT_SHARE * total.cost:
        sentences.append(
            f"It does best at {money.format_short(profitable.cost)}, for "
            f"{format_quantity(profitable.contacted_count, 'client')}: "
            f"{money.format_short(profitable.net_value)} net."
        )
    else:
        sentences.append("It pays at this amount.")
    return " ".join(sentences)


def format_break_even(result: TierResult) -> str:
    reduction = result.break_even_reduction
    return "over 100%" if reduction is None or reduction > 1 else format_percent(reduction)


def list_offers(result: TierResult) -> list[str]:
    """Describe each used action, with the source of its effect."""
    return [
        f"{action.name} for {len(offers):,} ({action.get_source('cut')})"
        for action, offers in result.plan.offers.items()
        if len(offers)
    ]


def list_measurements(result: TierResult) -> list[str]:
    """Describe the cost per saved client that campaigns observed, for each tested action."""
    money, texts = _get_money(result.plan), []
    for pooled in result.measured:
        effect = pooled.result
        if effect.cost_per_saved is not None:
            bounds = format_range(effect.cost_per_saved_range, money.format_short)
            figure = f"{money.format_full(effect.cost_per_saved)} per saved client ({bounds})"
        else:
            figure = "no costs given" if effect.cost is None else "no saves"
        campaigns = format_quantity(len(pooled.campaigns), "campaign")
        texts.append(f"{pooled.action_name}: {figure} in {campaigns}.")
    return texts


def list_notes(result: TierResult) -> list[str]:
    if not result.total.contacted_count:
        return list(filter(None, [explain_no_offers(result), describe_shock_what_if(result)]))
    return [f"{format_list(list_offers(result))}.", describe_spending(result)]


def describe_tier(result: TierResult) -> str:
    measurements = [f"Measured for {text}" for text in list_measurements(result)]
    return " ".join(list_notes(result) + measurements)


def build_text_table(comparison: TierComparison) -> pd.DataFrame:
    """Return one formatted row for each tier, in the order of `comparison.tiers`."""
    money, rows = _get_money(comparison.plan), []
    for result in comparison.tiers:
        total = result.total
        cells = {
            "Contacted": format_count(total.contacted_count),
            "Cost": money.format_short(total.cost),
            "Saved": format_count(total.saved),
            "Cost per saved": money.format_full(total.cost_per_saved),
            "Its range": plan_text.format_cost_per_saved_range(total, money),
            comparison.plan.value_measure.qualify("Net value"): money.format_short(total.net_value),
            "Cut in churn": format_percent(result.risk_reduction),
            "Breaks even at": format_break_even(result),
        }
        if not total.contacted_count:
            cells = dict.fromkeys(cells, MISSING_TEXT)
        rows.append({"Tier": result.label, **cells})
    return pd.DataFrame(rows)


def build_detail_table(comparison: TierComparison) -> pd.DataFrame:
    """Return the offers, spending and measurements of each tier. Cells are lists of lines."""
    rows = [
        {
            "Tier": [result.label],
            "Offers (source of the effect)": list_offers(result),
            "Does it pay?": [describe_spending(result)] if len(result.plan.rows) else [],
            "Measured in your campaigns": list_measurements(result),
        }
        for result in comparison.tiers
        if len(result.plan.rows) or result.measured
    ]
    table = pd.DataFrame(rows)
    return table.loc[:, table.map(len).any()].map(lambda lines: lines or [MISSING_TEXT])


def build_tier_sheets(comparison: TierComparison) -> dict[str, pd.DataFrame]:
    rows = [
        {"Budget": comparison.budget}
        | build_result_row("Tier alone", result.label, result.total)
        | {
            "Cut": result.risk_reduction,
            "Break-even cut": result.break_even_reduction,
            "Measured in campaigns": " ".join(list_measurements(result)),
            "Note": " ".join(list_notes(result)),
        }
        for result in comparison.tiers
    ]
    points = [
        (result.label, *point)
        for result, curve in comparison.curves.items()
        for point in curve.to_numpy()
    ]
    columns = ["Tier", "Cost", "Clients saved", "Cost per saved client"]
    return {"Tiers alone": pd.DataFrame(rows), "Tier curves": pd.DataFrame(points, columns=columns)}


def _get_money(plan: Plan) -> MoneyFormatter:
    return MoneyFormatter(plan.scenario.currency)
