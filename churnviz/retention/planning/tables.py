"""A plan as tables: its results, its assumptions with their sources, and the paper's figures."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from churnviz.formatting import (
    MISSING_TEXT,
    format_count,
    format_exact_percent,
    format_percent,
    format_quantity,
    format_ratio,
)
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.comparisons import compute_baselines, get_budget_curve
from churnviz.retention.planning.plan_text import (
    describe_lead_time,
    explain_unused_action,
    format_allocation,
    format_risk_reduction,
    simulate_on_riskiest,
)
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import TIERS, Action, AssumptionSource
from churnviz.retention.planning.sensitivity import (
    compute_break_even_reduction,
    compute_sensitivities,
)
from churnviz.retention.planning.totals import OfferTotals, compute_risk_reduction_range

AUDIENCE_LABELS = {
    "anyone": "Anyone",
    "hubs": "Hubs",
    "hub_referrals": "Referrals of hubs",
    "communities": "Whole communities",
    "shock_sensitive": "Clients hit by a shock",
}
CAUSE_LABELS = {"all": "all churn", "spread": "churn that spreads", "shock": "shock-caused churn"}
FIELD_LABELS = {
    "cut": "Cut in churn",
    "cost": "Cost of each offer",
    "payout": "Payout",
    "payout_chance": "Chance of the payout",
    "days": "Days it runs",
    "capacity": "Capacity",
    "min_risk": "Risk at least",
    "min_assets": "Assets at least",
    "min_impact": "Policy impact at least",
    "min_contacts": "Contacts that make a hub",
    "min_referred": "Referred clients kept",
    "min_members": "Members at least",
    "min_inside": "Ties inside at least",
    "min_staying": "Must stay for the payout",
}
FRACTION_FIELDS = ("cut", "payout_chance", "min_risk", "min_inside", "min_staying")

PAPER_COMPARISON_NOTE = (
    "An offer also goes to those who would have stayed, and we count its cost for all of them: 150 "
    "at an 18% cut is 1,190 a save at 70% risk, and 8,333 at 10%. The paper gives neither its "
    "clients’ risks nor how it counted, and its data is private, so its results are shown here and "
    "never used."
)


def build_results_table(plan: Plan) -> pd.DataFrame:
    """Return one row per action, one per tier, and the total."""
    rows = []
    for tier, name in TIERS.items():
        actions = [action for action in plan.by_action if action.tier == tier]
        for action in actions:
            totals = plan.by_action[action]
            note = "" if totals.contacted_count else explain_unused_action(plan, action)
            rows.append(build_result_row("Action", action.name, totals) | {"Note": note})
        if actions:
            rows.append(build_result_row("Tier", name, plan.by_tier[tier]))
    return pd.DataFrame([*rows, build_result_row("Total", "Total", plan.total)])


def build_result_row(level: str, name: str, totals: OfferTotals) -> dict[str, Any]:
    ranges = {
        "Clients saved": (totals.saved, totals.get_saved_range()),
        "Cost per saved client": (totals.cost_per_saved, totals.get_cost_per_saved_range()),
        "Lifetime value kept": (totals.value, totals.get_value_range()),
        "Net value": (totals.net_value, totals.get_net_range()),
        "Return": (totals.return_on_cost, totals.get_return_range()),
    }
    row = {"Level": level, "Name": name, "Contacted": totals.contacted_count, "Cost": totals.cost}
    for label, (expected, (low, high)) in ranges.items():
        row |= {label: expected, f"{label}, low": low, f"{label}, high": high}
    return row


def build_effects_table(plan: Plan) -> pd.DataFrame:
    rows = [
        (
            a.name,
            a.cut,
            *compute_risk_reduction_range(a),
            CAUSE_LABELS[a.acts_on],
            a.get_source("cut"),
            compute_break_even_reduction(plan, a),
        )
        for a in plan.by_action
    ]
    columns = ["Action", "Cut", "Cut, low", "Cut, high", "Of", "Source", "Break-even cut"]
    return pd.DataFrame(rows, columns=columns)


def list_active_fields(action: Action) -> list[str]:
    """Return `cut`, `cost`, `days` and the other `FIELD_LABELS` fields that affect `action`."""
    required = ("cut", "cost", "days")
    fields = [f for f in FIELD_LABELS if f in required or getattr(action, f) not in (0, None)]
    if action.capacity == 0:
        fields.append("capacity")
    return [field for field in fields if field != "payout_chance" or action.payout]


def format_action_field(action: Action, field: str, money: MoneyFormatter) -> str:
    value = getattr(action, field)
    if field in ("cost", "payout", "min_assets"):
        return money.format_exact(value)
    if field == "cut" and action.cut_range:
        return format_risk_reduction(value, action.cut_range)
    return format_exact_percent(value) if field in FRACTION_FIELDS else f"{value:,.10g}"


def describe_cause(action: Action) -> str:
    """Return the suffix that a `cut` needs if it does not apply to all churn."""
    return "" if action.acts_on == "all" else f" of {CAUSE_LABELS[action.acts_on]}"


def list_general_assumptions(plan: Plan) -> list[tuple[str, str, AssumptionSource]]:
    """Return (subject, value, source) for each assumption that is not specific to an action."""
    portfolio, settings = plan.candidates.forecast.portfolio, plan.scenario.worth
    value = plan.value_measure
    rows: list[tuple[str, str, AssumptionSource]] = [
        ("Margin a year", value.description, "assumed" if value.is_assumed else "measured")
    ]
    if portfolio.survival_model.is_window_assumed:
        days = format_quantity(portfolio.survival_model.window_days, "day")
        rows.append(("The period of the risks", f"{days}, as the table has no dates", "assumed"))
    if lead_time := describe_lead_time(plan):
        is_observed = portfolio.lead_time.exit_count > 0
        rows.append(("Lead time", lead_time, "measured" if is_observed else "assumed"))
    if value.imputed_count:
        rows.append(("Margin not given", f"the median, for {value.imputed_count:,}", "assumed"))
    if (
        observed_days := portfolio.survival_model.observed_window_count
        * portfolio.survival_model.window_days
    ):
        description = f"as clients of similar risk were seen to, over {observed_days:,} days"
        rows.append(("A saved client stays", description, "measured"))
    rows += [
        ("Beyond the history", "risk drifts back to the usual rate", "assumed"),
        ("Value counted for", format_quantity(settings.months, "month"), "assumed"),
        ("Discount rate", f"{format_exact_percent(settings.discount)} a year", "assumed"),
        (
            "Error in the level of risks",
            format_percent(portfolio.risk_error)
            + f", from {format_quantity(portfolio.tracked_periods, 'tested period')}"
            * bool(portfolio.tracked_periods),
            "measured" if portfolio.tracked_periods else "assumed",
        ),
    ]
    if churn := portfolio.churn_forecast:
        count = f"{churn.expected_count:,.0f} (80% interval: {churn.format_interval()})"
        source: AssumptionSource = "measured" if portfolio.tracked_periods else "assumed"
        rows.append(("Leavers forecast without the plan", count, source))
    if portfolio.spread_lift > 1:
        rows.append(
            ("A contact’s exit", f"raises risk {format_ratio(portfolio.spread_lift)}", "measured")
        )
    else:
        rows.append(("Saves among contacts", "none, as leaving is not shown to spread", "assumed"))
    if plan.scenario.shock:
        size = (
            "like the past ones"
            if portfolio.has_shock_estimates
            else f"+{format_exact_percent(plan.scenario.shock_rise)}"
        )
        rows.append(("A shock in this period", f"supposed, {size}", "assumed"))
    elif portfolio.shock_now:
        rows.append(("A shock in this period", "yes, a real one", "measured"))
    rows += [
        (action.name, "aimed by who responded in your campaigns", "measured")
        for action in plan.by_action
        if action.key in plan.candidates.evidence.uplift
    ]
    return rows


def build_assumptions_table(plan: Plan) -> pd.DataFrame:
    money = MoneyFormatter(plan.scenario.currency)
    rows = [("General", *row) for row in list_general_assumptions(plan)]
    for action in plan.by_action:
        rows += [
            (
                action.name,
                FIELD_LABELS[f],
                format_action_field(action, f, money) + describe_cause(action) * (f == "cut"),
                action.get_source(f),
            )
            for f in list_active_fields(action)
        ]
    return pd.DataFrame(rows, columns=["Subject", "Assumption", "Value", "Source"])


def build_paper_table(plan: Plan) -> pd.DataFrame:
    """Compare the results that Sun (2025) reports with those of `plan`."""
    money = MoneyFormatter(plan.scenario.currency)

    def describe_result(key: str, formatter: Callable[[OfferTotals], str]) -> str:
        for action, totals in plan.by_action.items():
            if action.key == key and totals.contacted_count:
                return formatter(totals)
            if action.key == key and not plan.candidates.audiences[key][1]:
                trial = simulate_on_riskiest(plan, action)
                return (
                    f"unused; {formatter(trial)} on its {format_count(trial.contacted_count)} "
                    "riskiest"
                )
        return "not in this plan"

    def format_unit_cost(totals: OfferTotals) -> str:
        return money.format_full(totals.cost_per_saved)

    forecast, offers = plan.candidates.forecast, plan.candidates.offers.take(plan.rows)
    lifetime_value = forecast.lifetime_value[offers.client]
    untreated_value = (1 - forecast.risk[offers.client]) @ lifetime_value
    gain = (
        f"+{format_percent(offers.saved_direct @ lifetime_value / untreated_value)}"
        if untreated_value > 0
        else MISSING_TEXT
    )
    bonus_return = describe_result(
        "referral_bonus", lambda totals: format_ratio(totals.return_on_cost)
    )
    rows = [
        ("Fee waiver, per saved client", "€120", describe_result("fee_waiver", format_unit_cost)),
        (
            "Referral bonus, per saved client",
            "€85",
            describe_result("referral_bonus", format_unit_cost),
        ),
        (
            "Generic e-mail, per saved client",
            "€210",
            describe_result("generic_email", format_unit_cost),
        ),
        ("Return on the referral bonus", "5×", bonus_return),
        ("Lifetime value of those contacted", "+14%", gain),
        ("Cross-sell", "+22%", "see Campaigns"),
    ]
    return pd.DataFrame(rows, columns=["Result", "Quoted from the paper", "This plan"])


def build_plan_sheets(plan: Plan) -> dict[str, pd.DataFrame]:
    """Return the assumptions and results by sheet name. They contain no client ids."""
    spending = [
        ("This plan", "", plan.total.contacted_count, plan.cost, plan.saved, plan.net_value)
    ]
    spending += [
        (b.name, format_allocation(b), b.contacted_count, b.cost, b.saved, b.net_value)
        for b in compute_baselines(plan)
    ]
    sensitivity_rows = [
        (s.assumption, s.worse, s.low, s.better, s.high) for s in compute_sensitivities(plan)
    ]
    curve = get_budget_curve(plan.candidates)[["cost", "saved", "net_value"]]
    return {
        "Results": build_results_table(plan),
        "Assumptions": build_assumptions_table(plan),
        "Effects": build_effects_table(plan),
        "Same money": pd.DataFrame(
            spending, columns=["Spent", "Action", "Contacted", "Cost", "Clients saved", "Net value"]
        ),
        "Budget curve": curve.set_axis(["Cost", "Clients saved", "Net value"], axis=1),
        "Sensitivity": pd.DataFrame(
            sensitivity_rows,
            columns=["Assumption", "Worse", "Net value, worse", "Better", "Net value, better"],
        ),
        "Payback": pd.DataFrame(
            enumerate(plan.cumulative_net), columns=["Month", "Net value so far"]
        ),
        "The paper": build_paper_table(plan),
    }
