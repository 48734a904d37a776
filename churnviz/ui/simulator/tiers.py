"""The tier comparison: each tier alone at the same budget."""

from html import escape

import streamlit as st

from churnviz.charts.tiers import TIER_COLOURS, plot_tier_curves
from churnviz.formatting import format_count, format_percent
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text, tier_text
from churnviz.retention.planning.tiers import TierComparison, TierResult
from churnviz.ui.simulator import state
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_markdown_table


def render_tier_comparison(comparison: TierComparison) -> None:
    title = escape_markdown(tier_text.format_title(comparison))
    st.markdown(f"#### {title}", help=tier_text.METHOD_NOTE, anchors=False)
    st.markdown(escape_markdown(tier_text.format_verdict(comparison)))
    with st.container(horizontal=True, key="card_row:tiers"):
        for result in comparison.tiers:
            with st.container(border=True, gap="xsmall", height="stretch"):
                _render_tier(result)
    with st.container():  # Always present, so that the elements below it never move.
        if comparison.curves:
            caption = "Each tier makes its best offers first. Dotted: the amount above."
            with st.card("Cost per saved client against spending", caption=caption):
                render_figure(plot_tier_curves(comparison), "Cost per saved client, by tier")
        if len(table := tier_text.build_detail_table(comparison)):
            table = table.map(lambda lines: "  \n".join(map(escape_markdown, lines)))
            with st.container(key="tier_details"):  # Styled in assets/frame.html.
                render_markdown_table(table.to_numpy().tolist(), list(table), "Each tier’s offers")


def _render_tier(result: TierResult) -> None:
    total, money = result.total, MoneyFormatter(result.plan.scenario.currency)
    st.metric(
        f':color[●]{{foreground="{TIER_COLOURS[result.tier]}"}} **{result.label}**',
        escape_markdown(money.format_full(total.cost_per_saved)),
        delta_description="per saved client" if total.contacted_count else "no offer",
    )
    if not total.contacted_count:
        st.caption(escape_markdown(" ".join(tier_text.list_notes(result))))
        if result.shock_plan and not state.is_presenting():
            st.button(
                "Suppose a shock",
                on_click=state.apply_change,
                args=(lambda current, _: current.copy_with(shock=True),),
            )
        return
    facts = {
        "Range": plan_text.format_cost_per_saved_range(total, money),
        "Contacted": format_count(total.contacted_count),
        "Saved": format_count(total.saved),
        "Cut in churn": format_percent(result.risk_reduction),
        "Breaks even at": tier_text.format_break_even(result),
    }
    items = "".join(f"<div><dt>{k}</dt><dd>{escape(v)}</dd></div>" for k, v in facts.items())
    st.html(f'<dl class="facts">{items}</dl>')  # Styled in assets/frame.html.
    colour, verb = ("red", "Loses") if total.net_value < 0 else ("green", "Nets")
    amount = result.plan.value_measure.qualify(money.format_short(abs(total.net_value)))
    st.markdown(f":{colour}-badge[**{verb} {escape_markdown(amount)}**]")
    if not tier_text.spends_budget(result):
        st.caption(escape_markdown(f"Can spend only {money.format_short(total.cost)}"))
