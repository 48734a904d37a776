"""A plan's headline, its totals and its mix of tiers."""

import pandas as pd
import streamlit as st

from churnviz.formatting import format_count, format_range, format_ratio
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text, tier_text
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.tables import list_general_assumptions
from churnviz.retention.planning.tiers import TierComparison
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.ui.widgets.text_tables import render_text_table


def render_summary(plan: Plan) -> None:
    render_headline(escape_markdown(plan_text.format_headline(plan)))
    notes = [escape_markdown(plan_text.format_caveat(plan))]
    _, margin, source = list_general_assumptions(plan)[0]
    if source == "assumed":
        notes.append(f"The margin a year is {escape_markdown(margin)} {format_badge(source)}")
    if lead_time := plan_text.describe_lead_time(plan):
        notes.append(escape_markdown(f"{lead_time}."))
    st.caption(" ".join(notes))
    if assumption_text := plan_text.describe_supposed_shock(plan):
        st.info(escape_markdown(assumption_text), icon=":material/bolt:")


def render_best_mix(comparison: TierComparison) -> None:
    plan = comparison.plan
    period = plan.candidates.forecast.portfolio.survival_model.window_days
    title = "this month" if plan.periods_per_year == 12 else f"for {period} days"
    st.markdown(f"#### The best mix, {title}", anchors=False)
    _render_totals(plan)
    money = MoneyFormatter(plan.scenario.currency)
    table = pd.DataFrame(
        {
            "Its parts": result.label,
            "Contacted": format_count(totals.contacted_count),
            "Cost": money.format_short(totals.cost),
            "Saved": format_count(totals.saved),
            plan.value_measure.qualify("Net value"): money.format_short(totals.net_value),
        }
        for result in comparison.tiers
        if (totals := plan.by_tier[result.tier]).contacted_count
    )
    with st.container():  # Always present, so that the elements below it never move.
        if len(table):
            render_text_table(table, "The best mix by tier")
    st.markdown("  \n".join(map(escape_markdown, tier_text.list_unused_tiers(comparison))))
    notes = plan_text.describe_exploration(plan), plan_text.describe_year(plan)
    st.caption(escape_markdown(" ".join(notes)))


def _render_totals(plan: Plan) -> None:
    total, money = plan.total, MoneyFormatter(plan.scenario.currency)
    saved_range_text = format_range(total.get_saved_range(effects_hold=True), format_count)
    unit_cost_range_text = plan_text.format_cost_per_saved_range(total, money, effects_hold=True)
    unspent = (plan.scenario.budget or 0) - total.cost
    yearly_cost = yearly_saved = yearly_net = ""
    if yearly := plan.yearly_total:
        yearly_cost = f" · {money.format_short(yearly.cost)} a year"
        yearly_saved = f" · {format_count(yearly.saved)} a year"
        yearly_net = f" · {money.format_short(yearly.net_value)} a year"
    tiles = (
        (
            "Cost",
            money.format_short(total.cost),
            f"{format_count(total.contacted_count)} contacted{yearly_cost}",
            f"At most {money.format_short(total.max_cost)}, if every payout is claimed."
            + (
                f" {money.format_short(unspent)} of the budget is left unspent."
                if unspent >= 1
                else ""
            ),
        ),
        (
            "Clients saved",
            format_count(total.saved),
            f"range {format_range(total.get_saved_range(), format_count)}{yearly_saved}",
            f"Each client’s risk times the action’s cut. If the effects hold: {saved_range_text}. "
            f"{format_count(total.saved_contacts)} of the saves are among contacts of those "
            "contacted.",
        ),
        (
            "Cost per saved client",
            money.format_full(total.cost_per_saved),
            plan_text.format_cost_per_saved_range(total, money),
            f"All the cost over all the saves. If the effects hold: {unit_cost_range_text}.",
        ),
        (
            plan.value_measure.qualify("Net value"),
            money.format_short(total.net_value),
            f"{format_ratio(total.return_on_cost)} return{yearly_net}"
            if total.cost
            else "nothing spent",
            f"{money.format_short(total.value)} of lifetime value kept, less the cost.",
        ),
    )
    render_tiles(*(MetricTile(label, *map(escape_markdown, texts)) for label, *texts in tiles))
