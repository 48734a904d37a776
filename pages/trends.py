"""Trends page: what churn was, why it changed, how long clients stay, and what comes next."""

from collections.abc import Callable

import streamlit as st

from churnviz.ui.shell.page import check_data, render_tabs, start_page
from churnviz.ui.trends import change, churn, controls, projection, retention, track_record
from churnviz.ui.trends.board_pack import render_board_pack_download
from churnviz.workspace.run import Run

run = start_page("Trends")
if not check_data(run, "history", "see churn by month, why it changed and how long clients stay"):
    st.stop()

summary = st.container()
with st.container(horizontal=True, vertical_alignment="center"):
    unit = controls.select_unit()
    render_board_pack_download(run)
with summary:
    churn.render_summary(run, unit)

views: dict[str, Callable[[Run], None]] = {
    "Churn": churn.render_rates,
    "Waterfall": churn.render_waterfall,
    "Why it changed": change.render_change,
    "Next 12 months": projection.render_projection,
    "Cohorts": retention.render_cohorts,
    "Tenure": retention.render_tenure,
    "Exit reasons": retention.render_reasons,
    "Track record": track_record.render_track_record,
}
render_tabs(views, "trends_tab", run)
