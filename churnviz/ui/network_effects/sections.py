"""Sections of the Network effects page."""

import pandas as pd
import streamlit as st

from churnviz.charts.spread import (
    DIMENSION_LABELS,
    get_group_name,
    plot_lift_breakdown,
    plot_rewired_lifts,
    plot_spread_checks,
)
from churnviz.data.timestamps import format_date
from churnviz.formatting import (
    MISSING_TEXT,
    format_count,
    format_list,
    format_percent,
    format_quantity,
)
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.workspace.documents.network import (
    ChurnLift,
    Homophily,
    SpreadAnalysis,
    StratifiedTest,
)
from churnviz.workspace.spread_settings import SpreadSettings

_VERDICTS = {
    "spreading": (
        ":red-badge[:material/hub: Spreading]",
        "Reach a leaver's contacts early.",
    ),
    "clustered": (
        ":orange-badge[:material/groups: Clustered]",
        "An exit is a warning for its group, but keeping one client is not shown to keep others.",
    ),
    "none": (
        ":gray-badge[:material/check: No spread]",
        "Target clients by their own risk.",
    ),
    "too_little_data": (
        ":gray-badge[:material/help: Too little data]",
        "A longer history, or more links, would settle it.",
    ),
}

_OUTCOME_BADGES = {
    "passed": ":green-badge[Passed]",
    "not passed": ":gray-badge[Not passed]",
    "too little data": ":gray-badge[Too little data]",
}
_TOO_LITTLE_DATA = "There is too little data for this."
_cache_figure = st.cache_resource(max_entries=32, show_spinner=False)
_get_checks_figure = _cache_figure(plot_spread_checks)
_get_rewired_figure = _cache_figure(plot_rewired_lifts)
_get_breakdown_figure = _cache_figure(plot_lift_breakdown)


def render_verdict(analysis: SpreadAnalysis, build_analysis: SpreadAnalysis) -> None:
    """Render `analysis`, which may be a rerun. Plans always follow `build_analysis`."""
    render_headline(
        analysis.sentence,
        "The lift is the churn rate, in the period after a contact's exit, over the base rate of "
        "that period. The verdict is 'spreading' only if all three checks pass at the 1% level "
        "and the lift within communities is above 1.2.",
    )
    label, advice = _VERDICTS[analysis.verdict]
    saves = "saves" if build_analysis.verdict == "spreading" else "no saves"
    basis = "" if analysis == build_analysis else "follows the build's answer, and "
    st.markdown(
        f"{label} {format_badge('measured')} &nbsp; {advice} "
        f"The Simulator {basis}credits {saves} among contacts."
    )
    if analysis.lagged is None:
        return
    period = analysis.settings.describe_period()
    sample_text = (
        f"{format_quantity(analysis.exits, 'exit')} in "
        f"{format_quantity(analysis.periods, 'period')} of {period}, from "
        f"{format_date(analysis.start)} to {format_date(analysis.stop)}."
    )
    render_tiles(
        _build_lift_tile("Lift in the period after a contact's exit", analysis.lagged),
        _build_lift_tile("Lift in the same period", analysis.same_period),
        _build_lift_tile("Lift after the strictest check", analysis.within_communities),
    )
    st.caption(" ".join([sample_text, *analysis.notes]))


def render_checks(analysis: SpreadAnalysis) -> None:
    rewired, stratified = analysis.rewired, analysis.like_with_like
    within_communities = analysis.within_communities
    if not (analysis.lagged and rewired and stratified and within_communities):
        st.caption(_TOO_LITTLE_DATA)
        return
    left, right = st.columns(2)
    with left, st.card("What is left after each check", caption="Lift and its 95% interval"):
        figure = _get_checks_figure(analysis.lagged, rewired, stratified, within_communities)
        render_figure(figure, "The lift after each stricter check")
    with right, st.card("Against chance", caption="Everyone keeps their number of contacts"):
        render_figure(
            _get_rewired_figure(rewired), "The real lift against those of rewired networks"
        )
    resolutions = within_communities.resolutions or []
    sizes = format_list([format_count(resolution.communities) for resolution in resolutions])
    lifts = format_list([_format_lift(resolution.lift) for resolution in resolutions])
    checks = (
        (
            rewired,
            "Rewired networks",
            "Rules out chance, and that well-connected clients simply differ.",
            f"{format_count(len(rewired.lifts))} draws of {format_quantity(rewired.edges, 'tie')}, "
            f"{format_percent(rewired.moved)} of them moved.",
        ),
        (
            stratified,
            "Like with like",
            "Rules out clients who came and went together.",
            "Same period, tenure and number of contacts.",
        ),
        (
            within_communities,
            "Within communities",
            "Rules out a risk or a local shock that a whole group shares.",
            f"Cut into {sizes} communities: {lifts}. Each must pass, and exceed 1.2×.",
        ),
    )
    for column, (check, name, rules_out, method_text) in zip(
        st.columns(3, border=True), checks, strict=True
    ):
        column.markdown(f"**{name}** &nbsp; {_OUTCOME_BADGES[check.outcome]}  \n{rules_out}")
        column.caption(f"{method_text} {_format_p_value(check.p)}")


def render_breakdowns(breakdowns: dict[str, list[ChurnLift]] | None) -> None:
    if not breakdowns:
        st.caption(_TOO_LITTLE_DATA)
        return
    caption = "Lift and its 95% interval, before the stricter checks. Grey is not clearly above 1×"
    with st.card("Where it is strongest", caption=caption):
        render_figure(
            _get_breakdown_figure(breakdowns), "Lift by tie strength, link kind, segment and lag"
        )
    percent_column = st.column_config.NumberColumn(format="percent", step=0.001)
    integer_column = st.column_config.NumberColumn(format="%,d")
    st.dataframe(
        pd.DataFrame(
            {
                "By": DIMENSION_LABELS[dimension],
                "Group": get_group_name(dimension, row),
                "Clients": row.clients,
                "Left": row.left,
                "Rate": row.rate,
                "Usual rate": row.base_rate,
                "Lift": _format_lift(row.lift),
                "95% interval": _format_interval(row),
            }
            for dimension, groups in breakdowns.items()
            for row in groups
        ),
        column_config={
            "Clients": integer_column,
            "Left": integer_column,
            "Rate": percent_column,
            "Usual rate": percent_column,
        },
        hide_index=True,
        height="content",
        alt="Counts behind each lift. A client counts once for each period.",
    )


def render_homophily(homophily: Homophily | None) -> None:
    if homophily is None or homophily.adjusted is None:
        st.info("Too few contacts left to measure homophily.", icon=":material/info:")
        return
    st.markdown(
        "Two contacts do the same in a period, both stay or both leave, in "
        f"**{format_percent(homophily.edge, 1)}** of cases. That sounds like a lot, but with "
        f"{format_percent(homophily.churn_rate)} of clients leaving in a period, two strangers do "
        f"so in **{format_percent(homophily.chance, 1)}**."
    )
    metrics = (
        (
            "Raw edge homophily",
            homophily.edge,
            "The share of ties whose ends have the same outcome.",
        ),
        (
            "By chance alone",
            homophily.chance,
            "The churn rate squared plus the staying rate squared.",
        ),
        (
            "Adjusted homophily",
            homophily.adjusted,
            "0 is chance, allowing for how many contacts leavers have. 1 is perfect sorting.",
        ),
    )
    render_tiles(
        *(MetricTile(label, f"{value:.4f}", help=help_text) for label, value, help_text in metrics)
    )
    st.markdown(homophily.describe_scale())


def describe_settings(settings: SpreadSettings) -> str:
    kind = "all links" if settings.kind is None else f"{escape_markdown(settings.kind)} links"
    return (
        f"periods of {settings.describe_period()}, {kind}, strength {settings.min_strength} or "
        f"more, {format_count(settings.draws)} draws, seed {settings.seed}"
    )


def _build_lift_tile(label: str, estimate: ChurnLift | StratifiedTest | None) -> MetricTile | None:
    if not estimate:
        return None
    return MetricTile(
        label,
        _format_lift(estimate.lift),
        f"{_format_interval(estimate)} · {format_count(estimate.left)} of "
        f"{format_count(estimate.clients)} left",
        "The lift, its 95% interval, and the clients who had a contact leave, counted once for "
        "each period.",
    )


def _format_lift(lift: float | None) -> str:
    return MISSING_TEXT if lift is None else f"{lift:.2f}×"


def _format_interval(estimate: ChurnLift | StratifiedTest) -> str:
    return MISSING_TEXT if estimate.low is None else f"{estimate.low:.2f} to {estimate.high:.2f}"


def _format_p_value(p: float | None) -> str:
    return "" if p is None else "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
