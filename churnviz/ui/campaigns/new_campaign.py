"""New campaign tab: draft settings, preview with statistical power, and freezing."""

from datetime import timedelta
from functools import lru_cache, partial

import pandas as pd
import streamlit as st

from churnviz.charts.campaigns import plot_power_curve
from churnviz.data.timestamps import to_datetime, to_seconds
from churnviz.errors import InputError
from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.retention.campaigns import campaign_text, draft, pooling
from churnviz.retention.campaigns.draft import CampaignDraft, CampaignRequest
from churnviz.retention.campaigns.worklists import MAX_CALLS_PER_DAY, MAX_WORKING_DAYS, TeamCapacity
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.presets import build_single_action_scenario
from churnviz.ui.auth.access import check_editor, get_user_name
from churnviz.ui.campaigns.draft_state import (
    MAX_BUDGET,
    DraftState,
    bind_draft_field,
    clear_draft,
    open_campaign,
    read_draft,
    update_draft,
)
from churnviz.ui.campaigns.widgets import upload_suppression_list
from churnviz.ui.segments.filters import get_client_index, get_list_policy
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.widgets.confirmation import request_confirmation
from churnviz.ui.widgets.fairness import render_fairness_flag, render_selection_fairness
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.fairness.text import describe_selection
from churnviz.workspace.queries.client_index import ClientSelection
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy


def render_draft(run: Run) -> None:
    if not check_editor("create campaigns"):
        return
    headline = st.container()
    settings, preview = st.columns([1, 2.4], gap="medium")
    try:
        state = read_draft()
        with settings:
            request = _render_settings(run, state)
    except InputError as error:
        headline.error(escape_markdown(error), icon=":material/error:")
        headline.button("Start a new draft", on_click=clear_draft)
        return
    if request.suppressed:
        update_draft(has_suppression_list=True)
    elif state.has_suppression_list:
        preview.warning("This draft had a suppression list. Upload it again.")
        preview.button(
            "Continue without it", on_click=update_draft, kwargs={"has_suppression_list": False}
        )
        return
    try:
        prepared = _prepare_draft(
            run, request, pooling.get_evidence_revision(run), SuppressionPolicy.from_run(run)
        )
    except InputError as error:
        preview.warning(escape_markdown(error), icon=":material/playlist_remove:")
        return
    with headline:
        render_headline(
            campaign_text.describe_power(prepared),
            "Detect means a verdict of “reduced churn” 4 times in 5, by a two-sided test at 5%. "
            "The expected cut is the simulator's, for this mix of actions.",
        )
    with preview:
        _render_preview(prepared)
        _render_freeze_form(run, state.name, request, prepared)


def _render_settings(run: Run, state: DraftState) -> CampaignRequest:
    scenario, selection, client_ids = state.scenario, state.selection, None
    origin = f"the plan “{scenario.name}”"
    if selection is not None:
        policy = get_list_policy(run, selection)
        client_ids = _select_client_ids(run, selection, policy)
        origin = f"a list of {format_quantity(len(client_ids), 'client')}: {selection}"
    st.caption(
        f"From {escape_markdown(origin)}. Change it on the Simulator, or start from Segments."
    )
    capacity = _render_capacity(state)
    if selection is not None or capacity:
        names = {action.key: action.name for action in scenario.actions}
        action = scenario.get_action(state.action or scenario.actions[0].key).key
        st.selectbox(
            "Action", names, format_func=names.__getitem__, **bind_draft_field("action", action)
        )
        scenario = build_single_action_scenario(action, scenario)
    currency = escape_markdown(scenario.with_currency(run.manifest.currency).currency)
    st.number_input(
        f"Budget ({currency})" if currency else "Budget", 0.0, MAX_BUDGET, None, 1000.0, "%.13g",
        placeholder="As much as pays" if selection is None else "No limit",
        help="The list is planned for this much. What the hold-out would have cost is not spent.",
        disabled=capacity is not None, **bind_draft_field("budget", state.budget),
    )  # fmt: skip
    st.number_input(
        "Hold-out (%)", 5, 50, None, 5, placeholder="Automatic",
        help="These clients get nothing, and show what would have happened. Half tells the most. "
        "Automatic holds out more while an action's effect is uncertain.",
        **bind_draft_field("holdout_percent", state.holdout_percent),
    )  # fmt: skip
    st.number_input(
        "Cool-down (days)", 0, 3650, step=15,
        help="Leave out clients whom another campaign contacted this recently.",
        **bind_draft_field("cooldown_days", state.cooldown_days),
    )  # fmt: skip
    today = to_datetime(run.manifest.as_of).date()
    latest_start = today + timedelta(draft.MAX_START_DELAY_DAYS)
    default_start = to_datetime(draft.get_default_start(run)).date()
    start = min(max(state.start or default_start, today), latest_start)
    st.date_input(
        "Goes out on", today, today, latest_start, help="Churn is counted from this day.",
        **bind_draft_field("start", start),
    )  # fmt: skip
    return CampaignRequest(
        scenario.copy_with(budget=None if capacity else state.budget),
        client_ids,
        origin,
        state.holdout_percent and state.holdout_percent / 100,
        state.cooldown_days,
        upload_suppression_list(run, "campaign:suppress"),
        to_seconds(start),
        capacity=capacity,
    )


def _render_capacity(state: DraftState) -> TeamCapacity | None:
    st.text_input(
        "Agents", placeholder="Optional: names, with commas",
        help="Sizes the list by the team's calls in place of a budget, with a dated list for each.",
        **bind_draft_field("agents", state.agents),
    )  # fmt: skip
    if not state.agents.strip():
        return None
    st.number_input(
        "Calls a day, for each agent", 1, MAX_CALLS_PER_DAY,
        **bind_draft_field("calls_per_day", state.calls_per_day),
    )  # fmt: skip
    st.number_input("Working days", 1, MAX_WORKING_DAYS, **bind_draft_field("days", state.days))
    return TeamCapacity.from_names(state.agents.split(","), state.calls_per_day, state.days)


@partial(cache_per_run, max_entries=4)
def _select_client_ids(
    run: Run, selection: ClientSelection, policy: SuppressionPolicy
) -> frozenset[str]:
    client_index = get_client_index(run)
    rows = client_index.select_rows(selection, policy)
    return frozenset(client_index.build_table(rows, selection.thresholds)["client_id"].tolist())


def _render_preview(prepared: CampaignDraft) -> None:
    summary, money = prepared.to_summary(), MoneyFormatter(prepared.scenario.currency)
    render_tiles(
        MetricTile(
            "To contact",
            format_count(summary["treated"]),
            f"{format_count(summary['control'])} held out",
        ),
        MetricTile("Cost", escape_markdown(money.format_short(summary["cost"]))),
        MetricTile("Clients saved", format_count(summary["saved"]), "simulated"),
        MetricTile(
            prepared.value_measure.qualify("Net value"),
            escape_markdown(money.format_short(summary["net_value"])),
            "simulated",
        ),
    )
    left, right = st.columns(2)
    power_text = f"The expected cut would show {format_percent(summary['power'])} of the time."
    with left, st.card("What it can detect", caption=power_text):
        render_figure(
            plot_power_curve(prepared.power, prepared.expected_reduction),
            "Chance of seeing each cut",
        )
    with (
        right,
        st.card(
            "Left out",
            caption=f"Of {format_quantity(prepared.considered_count, 'client')} considered.",
        ),
    ):
        rows = [
            (reason, format_count(client_count))
            for reason, client_count in prepared.exclusions.items()
        ]
        render_text_table(pd.DataFrame(rows, columns=["Reason", "Clients"]), "Exclusions")
    sizes = prepared.treated["action"].value_counts()
    action_texts = [
        f"{escape_markdown(prepared.scenario.get_action(str(key)).name)}: {size:,}"
        for key, size in sizes.items()
    ]
    notes = [f"{', '.join(action_texts)}."]
    notes.append(escape_markdown(campaign_text.describe_holdouts(prepared)))
    if prepared.is_clustered:
        notes.append("Where an action works through contacts, whole communities are held out.")
    if summary["power"] < 0.8:
        notes.append("A short list still counts: campaigns with the same action are pooled.")
    st.caption(" ".join(notes))
    for note in prepared.notes:
        st.warning(note, icon=":material/warning:")
    render_fairness_flag(prepared.fairness, "The list")
    with (section := st.expander("Fairness of the list", key="draft_fairness", on_change="rerun")):
        if section.open:
            render_selection_fairness(prepared.fairness, prepared.scenario.currency, "The list")


def _render_freeze_form(
    run: Run, name: str, request: CampaignRequest, previewed: CampaignDraft
) -> None:
    def freeze_campaign() -> None:
        campaign, prepared = draft.create_campaign(run, name, request, get_user_name())
        message = f"Frozen with {campaign.treated:,} to contact and {campaign.held_out:,} held out."
        if not prepared.members["client_id"].equals(previewed.members["client_id"]):
            message += " The list was drawn again, since campaigns or data changed meanwhile."
        clear_draft()
        open_campaign(campaign.name, message)

    with st.container(border=True, horizontal=True, vertical_alignment="bottom"):
        st.text_input(
            "Campaign name", max_chars=80, placeholder="Name it to freeze it",
            **bind_draft_field("name", name),
        )  # fmt: skip
        if not st.button("Freeze campaign", type="primary", icon=":material/lock:"):
            return
    if not name.strip():
        st.error("Give the campaign a name.", icon=":material/error:")
        return
    summary, money = previewed.to_summary(), MoneyFormatter(previewed.scenario.currency)
    consequence = (
        f"**{summary['treated']:,}** to contact and **{summary['control']:,}** held out, at a "
        f"cost of **{escape_markdown(money.format_full(summary['cost']))}** and a forecast "
        f"net value of **{escape_markdown(money.format_short(summary['net_value']))}**, "
        f"from {escape_markdown(request.source)}. Members, arms, scores and assumptions can never "
        "be changed."
    )
    if previewed.fairness.is_flagged:
        consequence += f" {escape_markdown(describe_selection(previewed.fairness, 'The list'))}"
    request_confirmation(
        "Freeze", f"the campaign “{name}”", f"{run.id}:{name}", consequence, freeze_campaign
    )


@lru_cache(maxsize=2)
def _prepare_draft(run: Run, request: CampaignRequest, *_cache_keys: object) -> CampaignDraft:
    return draft.prepare_draft(run, request)
