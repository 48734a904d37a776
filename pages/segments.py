"""Segments page: hub, core and peripheral clients, other groups, and the ranked client list."""

import streamlit as st

from churnviz.ui.segments.communities import render_communities
from churnviz.ui.segments.filters import get_client_index, select_conditions
from churnviz.ui.segments.groups import (
    TAB_KEY,
    get_ranked_fields,
    render_group_summary,
    render_groups,
)
from churnviz.ui.segments.ranked_list import render_ranked_list
from churnviz.ui.segments.summary import render_distribution, render_drivers, render_summary
from churnviz.ui.shell.page import render_tabs, start_page
from churnviz.ui.shell.thresholds import apply_thresholds, get_thresholds, select_thresholds
from churnviz.workspace.prerequisites import has_data

run = start_page("Segments")
summary = st.container()
toolbar = st.container(horizontal=True, vertical_alignment="center")
main_fields = [] if has_data(run, "history") else get_ranked_fields(run)
with toolbar:
    thresholds = select_thresholds(run) if has_data(run, "segments") else get_thresholds(run)
conditions = select_conditions(get_client_index(run).fields, toolbar)
with summary:
    if main_fields:
        render_group_summary(run, main_fields[0], conditions)
    else:
        render_summary(run, thresholds, conditions)


def render_communities_tab() -> None:
    if conditions:
        st.caption("Communities and hubs are shown whole. The filters above do not apply.")
    render_communities(apply_thresholds(run), thresholds)


views = {
    "Clients": lambda: render_distribution(run, thresholds, conditions),
    "Compare groups": lambda: render_groups(run, conditions),
    "Main drivers": lambda: render_drivers(run, thresholds, conditions),
    "Communities": render_communities_tab,
}
clients_tab, *_ = render_tabs(views, TAB_KEY)
with clients_tab:
    render_ranked_list(run, thresholds, conditions, st.session_state[TAB_KEY] == "Clients")
