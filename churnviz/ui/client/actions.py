"""One client's planned action and past campaigns."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import streamlit as st

from churnviz.data.timestamps import format_date
from churnviz.formatting import format_percent
from churnviz.retention.campaigns.client_history import CampaignMembership, list_memberships
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import plan_text, planner
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.scenario import Action
from churnviz.retention.planning.tables import CAUSE_LABELS
from churnviz.ui.client.outcome_form import render_outcome_form
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import navigate_to
from churnviz.ui.simulator.state import get_current_scenario
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.workspace.assignments import get_campaign_revision
from churnviz.workspace.queries.client import ClientProfile
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import REASON_LABELS, SuppressionPolicy


def render_planned_action(run: Run, client: ClientProfile) -> None:
    """Render the client's row of the plan that the Simulator currently shows."""
    scenario = get_current_scenario()
    caption = f"In the Simulator's current plan: {escape_markdown(scenario.name)}"
    card = st.card("Planned action", caption=caption, height="stretch")
    with card.header_extras:
        if st.button("Open the plan", icon=":material/arrow_forward:", type="tertiary"):
            navigate_to("simulator", plan_view="The list")
    policy = SuppressionPolicy.from_run(run, include_probably_gone=scenario.include_gone)
    [reason] = policy.get_node_reasons([client.node])
    if pd.notna(reason):
        card.markdown(f"**None.** {REASON_LABELS[reason]}, and so left out of the plan.")
    elif run.is_quarantined:
        card.markdown("**None**, while this run is quarantined.")
    else:
        card.markdown(_describe_offer(planner.plan(run, scenario=scenario), client.node))


def _describe_offer(plan: Plan, node: int) -> str:
    client = plan.candidates.forecast.portfolio.node.searchsorted(np.int32(node))
    for action, offers in plan.offers.items():
        if len(offer := offers.take(np.flatnonzero(offers.client == client))):
            return _describe_action(plan, action, offer.cost.item(), offer.value.item())
    return "**None.** This client qualifies for no action that pays and fits the plan's limits."


def _describe_action(plan: Plan, action: Action, cost: float, value: float) -> str:
    money = MoneyFormatter(plan.scenario.currency)
    forecast = (
        f"Costs {money.format_full(cost)}, and is forecast to keep "
        f"{money.format_full(value)} of {plan.value_measure.qualify('lifetime value')}. "
        f"{plan_text.describe_supposed_shock(plan)}"
    )
    return (
        f"**{escape_markdown(action.name)}.** {escape_markdown(forecast)}  \n"
        f":gray[It cuts {CAUSE_LABELS[action.acts_on]} by {format_percent(action.cut)}] "
        f"{format_badge(action.get_source('cut'))}"
    )


def render_campaign_history(run: Run, client: ClientProfile) -> None:
    memberships = _get_memberships(run, client.id, get_campaign_revision(run.workspace))
    if not memberships and client.status != "scored":
        return
    with st.card("Campaigns", height="stretch"):
        if not memberships:
            st.markdown("This client has been in no campaign.")
        for index, membership in enumerate(memberships):
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                name = escape_markdown(membership.campaign_name)
                if st.button(f":blue[{name}]", key=f"membership:{index}", type="tertiary"):
                    navigate_to("campaigns", campaign=membership.campaign_name)
                st.markdown(escape_markdown(_describe_membership(membership)), width="stretch")
            if details := _describe_call(membership, MoneyFormatter(run.manifest.currency)):
                st.caption(escape_markdown(details))
            if index == 0:
                render_outcome_form(run, client.id, membership)


@cache_per_run
def _get_memberships(run: Run, client_id: str, revision: Hashable) -> list[CampaignMembership]:
    return list_memberships(run, client_id)


def _describe_call(membership: CampaignMembership, money: MoneyFormatter) -> str:
    note = f"Note: {membership.note}" if membership.note else ""
    if membership.due_at is None:
        return note
    return (
        f"On the list of {membership.agent} for {format_date(membership.due_at)}. An offer pays "
        f"up to a cost of {money.format_full(membership.max_offer_cost)}. {note}"
    )


def _describe_membership(membership: CampaignMembership) -> str:
    date = format_date(membership.start)
    if not membership.is_treated:
        return f"{date} · held out"
    outcome = membership.outcome or "no outcome recorded"
    if membership.is_accepted is not None and membership.is_reached is not False:
        outcome = "accepted" if membership.is_accepted else "not accepted"
    elif membership.is_reached is not None:
        outcome = "reached" if membership.is_reached else "not reached"
    return f"{date} · {membership.action_name} · {outcome}"
