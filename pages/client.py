"""Client page: one client's risk, explanations, network and activity."""

import streamlit as st

from churnviz.ui.client.actions import render_campaign_history, render_planned_action
from churnviz.ui.client.ego_network import render_ego_network
from churnviz.ui.client.records import render_activity, render_details, render_products
from churnviz.ui.client.risk import render_reasons, render_risk_history, render_status
from churnviz.ui.client.search import select_client
from churnviz.ui.client.similar_clients import render_similar_clients
from churnviz.ui.shell.page import render_tabs, start_page
from churnviz.ui.shell.thresholds import apply_thresholds

run = apply_thresholds(start_page("Client"))
client = select_client(run)
render_status(run, client)

if client.status == "scored":
    plan_column, campaigns_column = st.columns([3, 2])
    with campaigns_column:
        render_campaign_history(run, client)
    left, right = st.columns([3, 2])
    with left:
        render_reasons(run, client)
    with right:
        render_risk_history(run, client)
else:
    render_campaign_history(run, client)
    render_risk_history(run, client)

views = {
    "Network": render_ego_network,
    "Activity": render_activity,
    "Products": render_products,
    "Details": render_details,
    "Similar clients": render_similar_clients,
}
render_tabs(views, "client_tab", run, client.node)

if client.status == "scored":
    with plan_column:  # Last, so that computing the plan delays nothing else.
        render_planned_action(run, client)
