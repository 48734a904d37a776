"""Policy shocks page: the effect of shocks on churn, and the sensitive clients."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from churnviz.ui.policy_shocks import sections
from churnviz.ui.shell.page import render_headline, render_missing_file, render_tabs, start_page
from churnviz.ui.shell.thresholds import apply_thresholds
from churnviz.ui.widgets.figures import render_figure
from churnviz.workspace.documents.policy import ShockEffects

run = apply_thresholds(start_page("Policy shocks"))
if run.is_scoped:
    sections.render_scoped_page(run)
    st.stop()
policy = sections.get_shock_analysis(run)
if policy is None or not policy.shocks:
    render_missing_file(
        run, "shocks", "see what rate rises and fee changes do to churn, and to whom"
    )
    st.stop()

days = policy.reach_days
if isinstance(policy, ShockEffects):
    sections.render_summary(run, policy)
else:
    render_headline("The effect of shocks cannot be measured yet.")
    st.info(policy.reason, icon=":material/hourglass_empty:")

if policy.trend:
    with st.card("Churn over time", caption=f"The {days} days after each shock are shaded."):
        render_figure(
            sections.get_figure(run, "churn_over_time"), "Churn over time, with shocks marked"
        )
if not isinstance(policy, ShockEffects):
    st.stop()


def render_effects() -> None:
    left, right = st.columns(2)
    caption = "Against like clients in calm periods, with 95% intervals."
    with left, st.card("Excess after each shock", caption=caption):
        render_figure(sections.get_figure(run, "each_shock"), "Each shock's excess churn")
    caption = "Shock-caused is what sensitive clients lost beyond the others."
    with right, st.card("Natural and shock-caused churn", caption=caption):
        render_figure(sections.get_figure(run, "natural_and_caused"), "Churn by period and cause")
    caption = f"The share who left within {days} days, unadjusted, with 95% intervals."
    with st.card("By segment", caption=caption):
        sections.render_segment_rates(run)


def render_placebo_check() -> None:
    caption = (
        "A bad season can pass for a shock. If made-up dates often give as large an excess as the "
        "real ones, the excess proves nothing."
    )
    with st.card("Real dates against made-up ones", caption=caption):
        render_figure(sections.get_figure(run, "placebos"), "Excess churn on made-up dates")


views: dict[str, Callable[[], None]] = {
    "Each shock": render_effects,
    "Who is sensitive": partial(sections.render_sensitive_clients, run, policy),
    "What if": partial(sections.render_what_if, run, policy),
    "Placebo check": render_placebo_check,
}
render_tabs(views, "shock_tab")
