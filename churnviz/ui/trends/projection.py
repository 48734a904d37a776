"""The Trends page's 12-month projection."""

import math
from contextlib import suppress

import streamlit as st

from churnviz.charts.forecast import plot_projection
from churnviz.formatting import format_percent
from churnviz.retention.planning import planner
from churnviz.retention.planning.projection import (
    PortfolioProjection,
    ProjectedMeasure,
    project_portfolio,
)
from churnviz.retention.planning.result import Plan
from churnviz.ui.auth.branches import check_all_branches
from churnviz.ui.shell.url_state import get_url_state, navigate_to, set_url_state
from churnviz.ui.simulator.state import get_current_scenario
from churnviz.ui.trends import controls
from churnviz.ui.widgets.binding import bind_value
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.documents.forecast import ChurnForecast
from churnviz.workspace.run import Run

_MEASURES: dict[str, ProjectedMeasure] = {"Clients": "count", "Value": "value"}
_MAX_TARGET = 1e15


def render_projection(run: Run) -> None:
    if not check_all_branches(run, "see the projection, which includes future clients"):
        return
    if not run.has(ChurnForecast.document_name):
        st.info(
            "This run has no projection. Score or build the data again on the Data page, with a "
            "history that includes clients who left.",
            icon=":material/update:",
        )
        return
    plan = planner.plan(run, scenario=get_current_scenario())
    with st.container(horizontal=True, vertical_alignment="bottom"):
        measure = controls.select_option("Project", "projected", _MEASURES, "Clients")
        projection = project_portfolio(run, plan, measure, get_target(measure))
        assert projection is not None
        _render_target_input(projection)
    with st.card("The next 12 months", caption=f"A forecast. {projection.describe_basis()}"):
        st.markdown(escape_markdown(projection.describe()))
        render_figure(plot_projection(projection), "The projection by quarter, and the target")
        render_text_table(projection.format_table(), "The projection by quarter")
        _render_plan_note(plan)


def get_target(measure: ProjectedMeasure) -> float | None:
    """Return the URL's target, or None if it has no valid one."""
    with suppress(ValueError):
        if math.isfinite(target := float(get_url_state(f"target_{measure}"))):
            return min(max(target, 0), _MAX_TARGET)
    return None


def _render_target_input(projection: PortfolioProjection) -> None:
    key = f"target_{projection.measure}"
    binding = bind_value(
        f"input:{key}",
        float(max(round(projection.target), 0)),
        lambda target: set_url_state(key, f"{target:.0f}"),
    )
    st.number_input(
        "Target in 12 months",
        min_value=0.0,
        max_value=_MAX_TARGET,
        step=10.0 ** max(len(f"{projection.opening:.0f}") - 2, 0),
        format="%.0f",
        width=220,
        help="Until you change it, the target is today's figure. The page's link keeps it.",
        **binding,
    )


def _render_plan_note(plan: Plan) -> None:
    share = plan.total.unmeasured_share
    portion = "All" if share == 1 else format_percent(share)
    st.caption(
        escape_markdown(
            f"The plan is the Simulator's scenario “{plan.scenario.name}”, which costs "
            f"{plan.value_measure.format(plan.cost)}."
            + f" {portion} of its value rests on effects that you have not measured."
            * bool(share)
        )
    )
    if st.button("Change the plan", type="tertiary", icon=":material/tune:"):
        navigate_to("simulator")
