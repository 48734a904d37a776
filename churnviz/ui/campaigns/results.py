"""Results tab: one campaign's measured effect and audit history."""

from functools import partial

import pandas as pd
import streamlit as st

from churnviz.charts.campaigns import plot_arm_rates, plot_risk_reductions
from churnviz.data.timestamps import format_date
from churnviz.formatting import format_count, format_points, format_range
from churnviz.retention.campaigns import campaign_text, progress, records
from churnviz.retention.campaigns.churn_effect import ChurnEffect
from churnviz.retention.campaigns.measurement import CampaignMeasurement, measure_campaign
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.currency import MoneyFormatter
from churnviz.ui.campaigns.import_export import render_campaign_actions
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.shell.url_state import get_url_state, set_url_state
from churnviz.ui.widgets.binding import bind_value
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.assignments import get_campaign_revision
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run
from churnviz.workspace.runs import read_default_run

_BADGE_STYLES = {
    **dict.fromkeys(("worked", "paid back"), ("green", "check_circle")),
    **dict.fromkeys(("harmed", "did not pay back"), ("red", "error")),
    **dict.fromkeys(("inconclusive", "no costs"), ("gray", "help")),
    "too early": ("blue", "schedule"),
}


def render_results(run: Run) -> None:
    campaigns = records.list_campaigns(
        run.workspace, dataset_id=run.dataset_id, include_withdrawn=True
    )
    campaigns = sorted(campaigns, key=lambda c: c.withdrawn)
    if not campaigns:
        render_headline("No campaign yet on this data.")
        st.markdown(
            "A campaign keeps a random part of its list out, and so shows what the action really "
            "does. Start one under **New campaign**, or **Import** one that you ran elsewhere."
        )
        return
    headline = st.container()
    with st.container(horizontal=True, vertical_alignment="center"):
        campaign = _select_campaign(campaigns)
        if not campaign.withdrawn:
            render_campaign_actions(run, campaign)
    if campaign.is_partial:
        st.caption(
            ":material/lock: This campaign is not your branches' alone. Its figures and "
            "exports have only your clients, and you cannot withdraw it."
        )
    if campaign.withdrawn:
        with headline:
            render_headline("This campaign was withdrawn, and counts for nothing.")
    else:
        latest_run, result = _measure_in_latest_run(run, campaign)
        with headline:
            render_headline(
                escape_markdown(result.message), "By assignment: whether reached, or not."
            )
            st.markdown(escape_markdown(result.payback_message))
        _render_result(latest_run, result)
        _render_progress(latest_run, campaign)
    _render_history(run, campaign)
    if len(campaigns) > 1:
        _render_all_campaigns(run, campaigns)


def _select_campaign(campaigns: list[Campaign]) -> Campaign:
    labels = {
        c.name: f"{c.name} · {'withdrawn' if c.withdrawn else format_date(c.start)}"
        for c in campaigns
    }
    name = get_url_state("campaign")
    selected = name if name in labels else campaigns[0].name
    name = st.selectbox(
        "Campaign", labels, format_func=labels.__getitem__, width=400, label_visibility="collapsed",
        **bind_value("campaign:chosen", selected, partial(set_url_state, "campaign")),
    )  # fmt: skip
    return next(campaign for campaign in campaigns if campaign.name == name)


def _render_result(run: Run, result: CampaignMeasurement) -> None:
    campaign, money = result.campaign, MoneyFormatter(result.value_measure.currency)
    details = [
        f"{campaign.treated:,} {'treated' if result.overall else 'to contact'}",
        f"{campaign.held_out:,} held out",
    ]
    uptake = {"reached": result.reached_count, "accepted": result.accepted_count}
    details += [
        f"{client_count:,} {label}"
        for label, client_count in uptake.items()
        if client_count is not None
    ]
    details.append(f"data as of {format_date(run.manifest.as_of)}")
    badges = [
        _format_verdict_badge("Reduced churn", result.verdict),
        _format_verdict_badge("Paid back", result.payback_verdict),
        format_badge("measured") if result.overall else "",
    ]
    st.markdown(f"{' '.join(badges)} &nbsp; :gray[{' · '.join(details)}]")
    names = dict(campaign.actions)
    effects = {names[key]: effect for key, effect in result.actions.items()}
    if result.overall:
        _render_effect_tiles(result.overall, result.value_measure)
        arms_chart, reductions_chart = _plot_result(
            run, campaign.name, get_campaign_revision(run.workspace)
        )
        left, right = st.columns([2, 3])
        with left, st.card("Who left", caption="Lines show the 95% range."):
            render_figure(arms_chart, "Churn in the hold-out and among the treated")
        with right, st.card("Cut in churn", caption="A range that crosses 0% may be chance."):
            render_figure(reductions_chart, "The measured cut for each action")
        if len(effects) > 1:
            with st.card("By action"):
                render_text_table(
                    campaign_text.build_effects_table(effects, result.value_measure),
                    "Results by action",
                )
    elif result.verdict == "too early":
        st.info(
            "Send the list to your CRM, and keep other offers away from the hold-out. The result "
            f"appears here once you add data up to {format_date(result.ready_on)}.",
            icon=":material/outgoing_mail:",
        )
    cards = [
        ("What else changed", campaign_text.build_side_effects_table(result.side_effects, money)),
        ("Were the arms alike?", campaign_text.build_balance_table(result.balance)),
    ]
    cards = [(title, table) for title, table in cards if len(table)]
    for column, (title, table) in zip(st.columns([4, 3][: len(cards)] or 1), cards, strict=False):
        with column, st.card(title):
            render_text_table(table, title)
    for note in result.notes:
        st.caption(f":material/info: {escape_markdown(note)}")


def _render_progress(run: Run, campaign: Campaign) -> None:
    if entries := _get_progress(run, campaign.name, get_campaign_revision(run.workspace)):
        with st.card("By agent", caption=progress.describe_progress(campaign, entries)):
            render_text_table(progress.build_progress_table(entries), "Progress by agent")
            st.caption(progress.PROGRESS_NOTE)


@cache_per_run
def _get_progress(run: Run, name: str, revision: object) -> list[progress.AgentProgress]:
    return progress.measure_progress(run, records.find_campaign(run.workspace, name))


def _format_verdict_badge(question: str, verdict: str) -> str:
    colour, icon = _BADGE_STYLES[verdict]
    answer = campaign_text.VERDICT_ANSWERS[verdict].lower()
    return f":{colour}-badge[:material/{icon}: {question}: {answer}]"


def _render_effect_tiles(estimate: ChurnEffect, value: ValueMeasure) -> None:
    effect, saved, net = estimate.effect, estimate.saved, estimate.net_value
    no_figure = "no costs given" if estimate.cost is None else "no measured saves"
    metrics = [
        (
            "Change in churn",
            format_points(-effect.value),
            format_range((-effect.high, -effect.low), format_points),
        ),
        ("Clients saved", format_count(saved.value), format_range(saved.bounds, format_count)),
        (
            "Cost per saved client",
            value.format(estimate.cost_per_saved),
            no_figure
            if estimate.cost_per_saved is None
            else format_range(estimate.cost_per_saved_range, value.format),
        ),
        (
            "Simulated cost per saved",
            value.format(estimate.simulated_cost_per_saved),
            "expected beforehand",
        ),
        (
            value.qualify("Net value"),
            value.format(net.value if net else None),
            format_range(net.bounds, MoneyFormatter(value.currency).format_short)
            if net
            else no_figure,
            "The measured saves at their projected lifetime value, less the cost.",
        ),
    ]
    render_tiles(*(MetricTile(label, *map(escape_markdown, texts)) for label, *texts in metrics))


def _render_history(run: Run, campaign: Campaign) -> None:
    with (
        section := st.expander(
            "On record: who did what, and what was frozen", key="campaign:record", on_change="rerun"
        )
    ):
        if not section.open:
            return
        seed = "" if campaign.seed is None else f", with seed {campaign.seed}"
        st.caption(f"From {escape_markdown(campaign.source)}, on run {campaign.run_id}{seed}.")
        rows = [
            (
                entry["time"][:16].replace("T", " "),
                entry["who"],
                entry["did"].capitalize(),
                entry["detail"],
            )
            for entry in records.read_campaign_log(run.workspace, campaign)
        ]
        render_text_table(
            pd.DataFrame(rows, columns=["When (UTC)", "Who", "What", "Detail"]), "History"
        )
        if campaign.origin == "drawn":
            money = MoneyFormatter(campaign.scenario.with_currency(run.manifest.currency).currency)
            left, right = st.columns(2)
            with left:
                render_text_table(
                    campaign_text.build_assumptions_table(campaign, money), "Frozen assumptions"
                )
            with right:
                excluded = [
                    (reason, format_count(client_count))
                    for reason, client_count in campaign.exclusions
                ]
                render_text_table(
                    pd.DataFrame(excluded, columns=["Left out", "Clients"]), "Exclusions"
                )


def _render_all_campaigns(run: Run, campaigns: list[Campaign]) -> None:
    section = st.expander(f"All {len(campaigns)} campaigns", key="campaign:all", on_change="rerun")
    if not section.open:
        return
    rows = []
    for campaign in campaigns:
        verdicts, reduction = ["Withdrawn"] * 2, None
        if not campaign.withdrawn:
            _, result = _measure_in_latest_run(run, campaign)
            verdicts = [
                campaign_text.VERDICT_ANSWERS[v] for v in (result.verdict, result.payback_verdict)
            ]
            reduction = result.overall.risk_reduction if result.overall else None
        sizes = format_count(campaign.treated), format_count(campaign.held_out)
        cut = campaign_text.format_risk_reduction(reduction)
        rows.append((campaign.name, format_date(campaign.start), *sizes, cut, *verdicts))
    labels = ["Campaign", "Start", "Treated", "Held out", "Cut", "Reduced churn", "Paid back"]
    with section:
        render_text_table(pd.DataFrame(rows, columns=labels), "All campaigns")


def _measure_in_latest_run(run: Run, campaign: Campaign) -> tuple[Run, CampaignMeasurement]:
    revision = get_campaign_revision(run.workspace)
    return read_default_run(
        run.workspace,
        campaign.dataset_id,
        lambda latest_run: (latest_run, get_measurement(latest_run, campaign.name, revision)),
    )


@cache_per_run
def get_measurement(run: Run, name: str, revision: object) -> CampaignMeasurement:
    return measure_campaign(run, records.find_campaign(run.workspace, name))


@cache_per_run
def _plot_result(run: Run, name: str, revision: object) -> tuple:
    result = get_measurement(run, name, revision)
    assert result.overall is not None
    names = dict(result.campaign.actions)
    effects = {names[key]: effect for key, effect in result.actions.items()}
    expected = {
        label: action.cut
        for key, label in names.items()
        if (action := result.campaign.find_action(key)) and action.acts_on == "all"
    }
    if len(names) > 1:
        effects = {"All together": result.overall} | effects
    reductions = {name: (effect.risk_reduction, effect.verdict) for name, effect in effects.items()}
    return plot_arm_rates(result.overall), plot_risk_reductions(reductions, expected)
