"""Sections of the Policy shocks page."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts import shocks as charts
from churnviz.charts.theme import SEGMENT_LABELS
from churnviz.formatting import (
    format_count,
    format_list,
    format_percent,
    format_points,
    format_quantity,
)
from churnviz.ui.auth.branches import check_all_branches
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.shell.url_state import bind_to_url, navigate_to
from churnviz.ui.widgets.downloads import render_list_download
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.ui.widgets.tables import (
    DisplayColumn,
    LazyTable,
    build_risk_column,
    render_client_table,
)
from churnviz.workspace.documents.policy import ShockEffects, read_policy
from churnviz.workspace.queries import shocks as queries
from churnviz.workspace.queries.value import select_value_measure
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy

get_shock_forecast = cache_per_run(queries.query_shock_forecast)
_get_most_affected = cache_per_run(queries.query_most_affected, max_entries=8)
_get_nodes_between = cache_per_run(queries.query_affected_nodes, max_entries=8)
get_segment_rates = cache_per_run(queries.compute_segment_rates)
_get_value_measure = cache_per_run(select_value_measure)
get_shock_analysis = cache_per_run(read_policy)
_PLOT_FUNCTIONS: dict[str, Any] = {
    "churn_over_time": charts.plot_shock_timeline,
    "each_shock": charts.plot_shock_excess,
    "natural_and_caused": charts.plot_churn_attribution,
    "placebos": charts.plot_placebo_test,
}


@cache_per_run
def get_figure(run: Run, name: str) -> go.Figure:
    if name == "score_histogram":
        return charts.plot_impact_histogram(queries.query_impact_histogram(run))
    if name == "calm_against_shock":
        return charts.plot_shock_forecast(get_shock_forecast(run))
    return _PLOT_FUNCTIONS[name](get_shock_analysis(run))


def render_summary(run: Run, policy: ShockEffects) -> None:
    totals = get_shock_forecast(run).sum(numeric_only=True)
    excess, placebo, days = policy.excess, policy.placebo, policy.reach_days
    shock_periods = pd.DataFrame([dict(period) for period in policy.periods if period.shocks])
    caused_count = shock_periods["leavers"] @ shock_periods["caused"]
    churner_count = shock_periods["leavers"].sum()
    shock_count = shock_periods["shocks"].map(len).sum()
    if policy.found:
        headline = (
            f"Shocks caused about **{format_count(caused_count)}** of the "
            f"{format_count(churner_count)} exits that followed them, and "
            f"**{format_count(totals['affected'])}** of today's clients would feel the next one."
        )
    elif excess.low > 0:
        headline = "More clients left after shocks, but no group stands out: it may be the season."
    else:
        headline = "No effect of shocks shows: no group of clients leaves clearly more after them."
    render_headline(headline, detail=_describe_test(policy))
    render_tiles(
        MetricTile(
            "Excess after shocks",
            format_points(excess.value),
            f"{format_points(excess.low).removesuffix(' points')} to {format_points(excess.high)}",
            f"How many more in 100 left in the {days} days after a shock than like clients "
            "did in calm periods, with a 95% interval over periods. A season can add to it.",
        ),
        MetricTile(
            "Placebo check",
            "Stands out" if placebo.p_value <= 0.05 else "Not clear",
            f"{placebo.as_large:,} of {len(placebo.excesses):,} made-up sets as large",
            "The same excess, measured on sets of dates picked at random.",
        ),
        MetricTile(
            "Exits that shocks caused",
            format_percent(caused_count / churner_count),
            f"estimated, after {format_quantity(shock_count, 'shock')}",
            "Counted only from differences between clients in the same period.",
        ),
        MetricTile(
            "Sensitive clients today",
            format_count(totals["affected"]),
            f"{format_count(totals['sensitive'])} score over {queries.SENSITIVITY_THRESHOLD:.0%}",
            "Clients with a policy impact score above 0. The score is the share of a "
            "client's risk after a shock that the shock causes.",
        ),
    )


def render_scoped_page(run: Run) -> None:
    """Render only the current clients' sensitivity: the measured effects count all branches."""
    policy = get_shock_analysis(run.open_unscoped())
    if isinstance(policy, ShockEffects) and policy.found:
        affected_count = get_shock_forecast(run)["affected"].sum()
        render_headline(
            f"**{format_count(affected_count)}** of your clients would feel the next shock."
        )
        render_what_if(run, policy)
        _render_client_card(run)
    else:
        render_headline("No group of clients was shown to leave more after shocks.")
    check_all_branches(run, "see the effect of each past shock")


def _describe_test(policy: ShockEffects) -> str:
    reference_text = "the least affected clients, as found in other periods"
    if policy.reference == "untouched":
        affected_products = policy.touched_products
        products_text = (
            escape_markdown(format_list(affected_products))
            if len(affected_products) <= 4
            else "the products that shocks touch"
        )
        reference_text = f"clients who use none of {products_text}"
    text = f"Within each period, clients are compared with {reference_text}."
    if policy.p_value is not None:
        text += f" One-sided p = {policy.p_value:.2g} against the calm periods' own scatter."
    if policy.seasonal:
        text += " But groups here have seasons of their own, and stand out after made-up dates too."
    if policy.sampled_rows:
        text += f" The models use a weighted sample of {policy.sampled_rows:,} client-periods."
    return text


def render_segment_rates(run: Run) -> None:
    rates = get_segment_rates(run)
    table = rates.assign(
        words=[
            f"{format_percent(row.rate)} ({format_percent(row.low)} to "
            f"{format_percent(row.high)}) · {format_count(row.leavers)} of about "
            f"{format_count(row.clients)}"
            for row in rates.itertuples()
        ]
    ).pivot(index="segment", columns="treated", values="words")
    table = table.reindex(columns=[True, False]).set_axis(["After a shock", "Calm"], axis=1)
    st.table(table.rename(index=SEGMENT_LABELS).rename_axis("Segment").fillna("–"))
    st.markdown(
        f"{format_badge('quoted')} At Sun's bank, 41% of peripheral clients left after a large "
        "shock."
    )


def render_sensitive_clients(run: Run, policy: ShockEffects) -> None:
    if not policy.found:
        st.info("No group of clients left clearly more after shocks, so every score is 0.")
        return
    left, right = st.columns(2)
    caption = "The mean policy impact score from past shocks alone, before today's risks."
    with (
        left,
        st.card("What marks them out", caption=caption, height="stretch"),
    ):
        for trait in policy.traits:
            st.markdown(
                f"**{escape_markdown(trait.words)}**  \n{format_percent(trait.impact)} against "
                f"{format_percent(trait.others)} for the rest :gray[· "
                f"{format_percent(trait.share)} of clients]"
            )
        if not policy.traits:
            is_product_based = policy.reference == "untouched"
            st.markdown(
                "They use a product that shocks touch." if is_product_based else "No single trait."
            )
    with right, st.card("Policy impact scores", caption="Clients scoring 0 are left out."):
        render_figure(
            get_figure(run, "score_histogram"),
            "Clients by policy impact",
            on_click=_select_score_bin,
        )
    _render_client_card(run)


def _render_client_card(run: Run) -> None:
    period = run.manifest.rule.calendar.describe_next()
    caption = f"Ranked by what a shock adds to their risk in {period}."
    with st.card("Clients", caption=caption):
        score_range = st.slider(
            "Policy impact score", 0, 100, (0, 100), 10, "%d%%", **bind_to_url("impact")
        )
        _render_clients(run, score_range[0] / 100, score_range[1] / 100)


def _select_score_bin(point: dict[str, Any]) -> None:
    low = int(point["x"] * 10) * 10
    st.session_state["impact"] = (low, low + 10)


def _render_clients(run: Run, low: float, high: float) -> None:
    value = _get_value_measure(run)
    columns = {
        "policy_impact": DisplayColumn("Policy impact", format_percent, "number"),
        "risk_calm": build_risk_column("Risk, no shock"),
        "risk_shock": build_risk_column("Risk after a shock"),
        "annual_value": None,
        "annual_margin": DisplayColumn(value.label, value.format, "number", value.note)
        if value
        else None,
    }
    nodes = _get_nodes_between(run, low, high)
    clients = LazyTable(len(nodes), lambda limit: _get_most_affected(run, low, high, limit))
    render_client_table(run, clients, "shock_clients", columns)
    reasons = SuppressionPolicy.from_run(run).get_node_reasons(nodes)
    counts = ContactCounts.from_reasons(reasons)
    render_list_download(
        run, lambda: queries.query_most_affected(run, low, high), "sensitive", counts
    )


def render_what_if(run: Run, policy: ShockEffects) -> None:
    totals = get_shock_forecast(run).sum(numeric_only=True)
    if not policy.found:
        st.info("Past shocks showed no effect on any group, so a supposed one changes no risk.")
        return
    caption = (
        f"A forecast for {run.manifest.rule.calendar.describe_next()}, with a shock as hard as the "
        "past ones were on average."
    )
    if policy.shock_now:
        caption += f" A real one has just happened: {escape_markdown(policy.shocks[-1].name)}."
    calm, current, shock = (round(totals[name]) for name in ("calm", "current", "shock"))
    if current != calm:
        caption += f" Other pages expect {current:,} leavers: their risks hold part of a shock."
    with st.card("What if a rate rise, or another shock, came now?", caption=caption):
        with st.container(horizontal=True):
            st.metric("Expected leavers with no shock", f"{calm:,}")
            delta = f"+{shock - calm:,}"
            st.metric("Expected leavers after a shock", f"{shock:,}", delta, delta_color="inverse")
            if value := _get_value_measure(run):
                st.metric(
                    value.qualify("Yearly margin that it would cost"),
                    escape_markdown(value.format(totals["margin"])),
                    help=escape_markdown(f"The added risk times each client’s {value.note}."),
                )
        render_figure(
            get_figure(run, "calm_against_shock"), "Expected leavers with and without a shock"
        )
        if st.button("Plan for this in the simulator", type="primary", icon=":material/tune:"):
            navigate_to("simulator", shock="1")
