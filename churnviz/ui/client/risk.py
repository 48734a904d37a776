"""One client's status, risk explanation and risk history."""

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts.client import plot_risk_history, plot_waterfall
from churnviz.data.timestamps import format_date
from churnviz.formatting import (
    format_frequency,
    format_list,
    format_percent,
    format_points,
    format_quantity,
)
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, check_data, render_headline, render_tiles
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.network import get_cached_value_measure
from churnviz.workspace.horizons import HORIZON_COLUMNS
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client import ClientProfile, query_risk_history
from churnviz.workspace.queries.drivers import compute_risk_steps
from churnviz.workspace.queries.value import BASIS_COLUMNS
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import REASON_LABELS, SuppressionPolicy

_BLOCKED_ICON = ":material/block:"


def render_status(run: Run, client: ClientProfile) -> None:
    render_headline(_format_headline(run, client))
    [reason] = SuppressionPolicy.from_run(run).get_node_reasons([client.node])
    if pd.isna(reason):
        st.badge("May be contacted", icon=":material/check:", color="green")
    elif reason == "gone" and client.score.get("probably_gone"):
        st.badge("Probably gone: silent far beyond their habit", icon=_BLOCKED_ICON, color="red")
    elif reason != "gone" or client.status not in ("outsider", "dormant"):
        help_text = "Left out of today's contact lists and plans."
        st.badge(REASON_LABELS[reason], icon=_BLOCKED_ICON, color="red", help=help_text)
    if client.score:
        _render_score_tiles(run, client)
        _render_horizons(run, client)


def render_reasons(run: Run, client: ClientProfile) -> None:
    help_text = (
        "Each topic's part in the risk that is shown. The parts add up in log-odds, so a step's "
        "size in points depends on the steps before it."
    )
    with st.card("Why", help=help_text):
        reasons = client.score["reasons"]
        if isinstance(reasons, str) and reasons:
            st.markdown(
                "\n".join(f"- {escape_markdown(reason)}" for reason in reasons.split(" | "))
            )
        if waterfall := _plot_waterfall(run, client.node):
            render_figure(waterfall, "From a typical client's risk to this one's, topic by topic")


def render_risk_history(run: Run, client: ClientProfile) -> None:
    if not check_data(run, "history", "see how this risk has moved"):
        return
    if history := _plot_history(run, client.node, client.churned_at):
        caption = "Hollow marks are periods that the model was trained on"
        with st.card("Risk over time", caption=caption):
            render_figure(history, "The client's risk at each cut-off")


def _format_headline(run: Run, client: ClientProfile) -> str:
    name, rule = escape_markdown(client.id), run.manifest.rule
    match client.status:
        case "scored" if rule.is_undated:
            frequency = format_frequency(client.score["risk"])
            return f"Client {name}: in the table, {frequency} clients like this one had left."
        case "left" if rule.is_undated:
            return f"Client {name} has left. The table does not say when."
        case "scored":
            risk = client.score["risk"]
            return (
                f"Client {name}: {format_frequency(risk)} clients like this one "
                + ("leave within" if rule.kind == "closure" else "stay silent for the next")
                + f" {rule.calendar.describe()}."
            )
        case "left":
            verb = "closed" if rule.kind == "closure" else "has left, and was last active"
            return f"Client {name} {verb} on {format_date(client.churned_at or 0)}."
        case "unscored":
            return (
                f"Your own model gave client {name} no score. Choose another risk in the sidebar."
            )
        case "dormant":
            return f"Client {name} has no activity of their own in the data, and so has no risk."
        case "outsider":
            return f"{name} is an outsider: seen only in links, and never scored or contacted."


def _render_score_tiles(run: Run, client: ClientProfile) -> None:
    score = client.score
    if not has_data(run, "history"):
        note = f"in an assumed {run.manifest.rule.calendar.describe()}"
        risk_tile = MetricTile("Risk", format_percent(score["risk"]), note)
        render_tiles(risk_tile, _build_value_tile(run, client))
        return
    has_previous_risk = pd.notna(score["previous_risk"])
    counts_text = ", ".join(
        format_quantity(score[f"{noun}s"], noun)
        for noun in ("contact", "product")
        if score[f"{noun}s"]
    )
    inactive_days, usual_gap_days = score["days_silent"], score["usual_gap"]
    render_tiles(
        MetricTile(
            "Risk",
            format_percent(score["risk"]),
            "on last period" if has_previous_risk else "not scored last period",
            delta=format_points(score["risk"] - score["previous_risk"]).replace("−", "-")
            if has_previous_risk
            else None,
        ),
        MetricTile(
            "Segment", score["segment"].capitalize(), counts_text or "no contacts or products"
        )
        if has_data(run, "segments")
        else None,
        MetricTile(
            "Last active",
            f"{format_quantity(round(inactive_days), 'day')} ago"
            if pd.notna(inactive_days)
            else "Never",
            f"usually every {format_quantity(max(round(usual_gap_days), 1), 'day')}"
            if pd.notna(usual_gap_days)
            else None,
        )
        if has_data(run, "activity")
        else None,
        _build_value_tile(run, client),
    )


def _render_horizons(run: Run, client: ClientProfile) -> None:
    risks = [
        f"**{format_percent(client.score[column])}** within {months} months"
        for months, column in HORIZON_COLUMNS.items()
        if column in client.score
    ]
    if risks:
        st.markdown(
            f"The chance of leaving is {format_list(risks)}.",
            help=f"A forecast of churn in any period of {run.manifest.rule.calendar.describe()} "
            "until then. A horizon is shown once the history is that long.",
        )


def _build_value_tile(run: Run, client: ClientProfile) -> MetricTile | None:
    if not (value := get_cached_value_measure(run)):
        return None
    margin, is_imputed = run.sql(
        f"SELECT {value.sql}, {BASIS_COLUMNS[value.basis]} IS NULL FROM scores WHERE node = $node",
        node=client.node,
    ).iloc[0]
    notes = [f"{value.format(margin * client.score['risk'])} at risk"]
    notes += [value.description] * value.is_assumed
    notes += ["not given, so the median is assumed"] * bool(is_imputed)
    return MetricTile(value.label, value.format(margin), " · ".join(notes))


@cache_per_run
def _plot_waterfall(run: Run, node: int) -> go.Figure | None:
    steps = compute_risk_steps(run, node)
    return plot_waterfall(steps) if len(steps) else None


@cache_per_run
def _plot_history(run: Run, node: int, churned_at: int | None) -> go.Figure | None:
    history = query_risk_history(run, node)
    return (
        plot_risk_history(history, churned_at, run.manifest.rule.calendar.mean_length)
        if len(history)
        else None
    )
