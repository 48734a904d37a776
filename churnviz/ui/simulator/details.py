"""The Simulator page's detail tabs."""

from collections.abc import Callable, Iterable

import pandas as pd
import streamlit as st

from churnviz.charts import plans as figures
from churnviz.formatting import (
    format_count,
    format_percent,
    format_quantity,
    format_range,
    format_ratio,
)
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text, tables
from churnviz.retention.planning.experiments import describe_next_experiment
from churnviz.retention.planning.exports import build_plan_client_list
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import TIERS
from churnviz.retention.planning.sensitivity import (
    TOP_CANDIDATE_COUNT,
    compute_break_even_reduction,
    compute_sensitivities,
)
from churnviz.retention.planning.totals import OfferTotals, compute_risk_reduction_range
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.ui.widgets.tables import DisplayColumn, LazyTable, render_client_table
from churnviz.ui.widgets.text_tables import render_markdown_table, render_text_table
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy


def render_budget(plan: Plan) -> None:
    if not len(plan.candidates.offers):
        st.caption("No offer comes near to paying for itself, so no budget would change this.")
        return
    left, right = st.columns(2)
    with (
        left,
        st.card(
            plan.value_measure.qualify("Net value against budget"),
            caption="Dotted: spending where it loses",
        ),
    ):
        render_figure(figures.plot_budget_curve(plan), "Net value against spending")
        if plan_text.describe_exploration(plan):
            st.caption("Unlike this plan, the curve gives up nothing to keep testing effects.")
    if not plan.cost:
        return
    caption = plan.value_measure.qualify("Net value")
    with right, st.card("The same money, spent otherwise", caption=caption):
        render_figure(figures.plot_plan_baselines(plan), "The plan beside simpler lists")
        st.caption(escape_markdown(plan_text.describe_baselines(plan)))


def render_actions(plan: Plan) -> None:
    money, rows = MoneyFormatter(plan.scenario.currency), []
    for tier, name in TIERS.items():
        totals_by_action = {
            action: totals for action, totals in plan.by_action.items() if action.tier == tier
        }
        used = [
            (action, totals)
            for action, totals in totals_by_action.items()
            if totals.contacted_count
        ]
        rows += [
            [escape_markdown(action.name), *_format_cells(totals, money)] for action, totals in used
        ]
        if len(used) > 1:
            rows.append([f"**{name} tier**", *_format_cells(plan.by_tier[tier], money)])
    rows.append(["**Total**", *_format_cells(plan.total, money)])
    net_label = plan.value_measure.qualify("Net value")
    labels = ["", "Contacted", "Cost", "Saved", "Per saved", "Value kept", net_label, "Return"]
    render_markdown_table(rows, labels)
    st.caption(
        "Under each figure is its 95% range, from the error in the risks and in the effects. An "
        "effect that you have not measured ranges from zero to one and a half times the stated one."
    )
    unused = [action for action, totals in plan.by_action.items() if not totals.contacted_count]
    if unused:
        reasons = [
            [escape_markdown(a.name), escape_markdown(plan_text.explain_unused_action(plan, a))]
            for a in unused
        ]
        render_markdown_table(reasons, ["Not used", "Why"])


def _format_cells(totals: OfferTotals, money: MoneyFormatter) -> list[str]:
    def format_with_range(
        formatter: Callable[..., str], estimate: float | None, bounds: Iterable
    ) -> str:
        return (
            f"{escape_markdown(formatter(estimate))}  "
            f"\n:gray[:small[{escape_markdown(format_range(bounds, formatter))}]]"
        )

    unit_cost_range = plan_text.format_cost_per_saved_range(totals, money)
    return [
        format_count(totals.contacted_count),
        escape_markdown(money.format_short(totals.cost)),
        format_with_range(format_count, totals.saved, totals.get_saved_range()),
        f"**{escape_markdown(money.format_full(totals.cost_per_saved))}**  "
        f"\n:gray[:small[{escape_markdown(unit_cost_range)}]]",
        format_with_range(money.format_short, totals.value, totals.get_value_range()),
        format_with_range(money.format_short, totals.net_value, totals.get_net_range()),
        format_with_range(format_ratio, totals.return_on_cost, totals.get_return_range()),
    ]


def render_sensitivity(plan: Plan) -> None:
    if sensitivities := compute_sensitivities(plan):
        caption = (
            f"{escape_markdown(sensitivities[0].assumption)}. Each bar moves one assumption, for "
            "the same list."
        )
        with st.card("What matters most", caption=caption):
            render_figure(figures.plot_sensitivity(plan, sensitivities), "Net value by assumption")
            st.markdown(escape_markdown(describe_next_experiment(plan)))
    money, rows = MoneyFormatter(plan.scenario.currency), []
    for action, totals in plan.by_action.items():
        break_even = compute_break_even_reduction(plan, action)
        verdict = (
            "none would pay"
            if break_even is None or break_even > 1
            else f"**{format_percent(break_even)}**"
        )
        if not plan.candidates.audiences[action.key][0].size:
            verdict = ":gray[nobody qualifies]"
        elif not totals.contacted_count:
            verdict += " :gray[(not used)]"
        reduction_text = tables.format_action_field(action, "cut", money)
        if action.cut_range is None:
            bounds = compute_risk_reduction_range(action)
            reduction_text += f" ({format_range(bounds, format_percent)})"
        rows.append(
            [
                escape_markdown(action.name),
                reduction_text + tables.describe_cause(action),
                format_badge(action.get_source("cut")),
                verdict,
            ]
        )
    caption = (
        "The cut at which an action just pays on those who get it or, if it is not used, on its "
        f"{TOP_CANDIDATE_COUNT} best candidates."
    )
    with st.card("Break-even effects", caption=caption):
        render_markdown_table(rows, ["Action", "Cut in churn", "Source", "Breaks even at"])


def render_payback(plan: Plan) -> None:
    if plan.total.contacted_count:
        first_year = MoneyFormatter(plan.scenario.currency).format_short(plan.first_year_net)
        caption = escape_markdown(
            f"{plan_text.describe_payback(plan)}. Net value after the first year: {first_year}."
        )
        with st.card(plan.value_measure.qualify("Net value so far, by month"), caption=caption):
            render_figure(figures.plot_payback(plan), "Net value by month")
    rows = [
        [name, escape_markdown(value), format_badge(source)]
        for name, value, source in tables.list_general_assumptions(plan)
    ]
    with st.card("What the value rests on"):
        render_markdown_table(rows, ["Assumption", "In this plan", "Source"])


def render_paper_comparison(plan: Plan) -> None:
    render_text_table(tables.build_paper_table(plan), "The paper’s results")
    st.caption(f"{format_badge('quoted')} Sun (2025). {tables.PAPER_COMPARISON_NOTE}")


def render_clients(run: Run, plan: Plan) -> None:
    contacted_count = plan.total.contacted_count
    if not contacted_count:
        st.caption("Nobody is on the list.")
        return
    names = ["node", "client_id", "action", "segment", "risk", "cost", "value", "net_value"]

    def read_rows(limit: int | None) -> pd.DataFrame:
        table = build_plan_client_list(run, plan, limit)[names]
        return table.assign(action=table["action"].map({a.key: a.name for a in plan.by_action}))

    value = plan.value_measure
    value_help = "Risk × cut × the lifetime value of a saved client"
    columns = {
        "cost": DisplayColumn("Cost", MoneyFormatter(value.currency).format_exact, "number"),
        "value": DisplayColumn("Value kept", value.format, "number", value_help),
        "net_value": DisplayColumn(value.qualify("Net value"), value.format, "number"),
    }
    policy = SuppressionPolicy.from_run(run, include_probably_gone=plan.scenario.include_gone)
    render_client_table(run, LazyTable(contacted_count, read_rows), "plan", columns, policy)
    caption = f"{format_quantity(contacted_count, 'client')}, by net value. Click one for why."
    st.caption(f"{caption} {plan_text.describe_suppressed(plan)}")
