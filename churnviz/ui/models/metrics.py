"""Metric tables, gains curves and calibration curves for all models."""

import pandas as pd
import streamlit as st

from churnviz.charts.models import plot_calibration, plot_cumulative_gains
from churnviz.formatting import MISSING_TEXT
from churnviz.ui.models.comparison import (
    describe_reported_period,
    get_comparison,
    get_evaluations,
    get_shown_name,
)
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.downloads import render_table_downloads
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.documents.model_comparison import ModelComparison, ModelEvaluation
from churnviz.workspace.export import add_export_metadata
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.risk_sources import EXTERNAL, SERVED
from churnviz.workspace.run import Run

GROUPS = {
    "all": ("All clients", "all clients"),
    "high_value": ("High value", ""),
    "sparse": ("Sparse", "clients with fewer than five events a month"),
}
METRICS = {
    "pr_auc": ("PR AUC", ".3f", "Precision, averaged over every length of list."),
    "roc_auc": ("ROC AUC", ".3f", "How often a leaver has a higher risk than a stayer."),
    "lift_10": (
        "Lift, top 10%",
        ".1f",
        "Leavers in the riskiest tenth, over those in a random one.",
    ),
    "lift_05": ("Lift, top 0.5%", ".1f", "The same for the riskiest one in 200."),
    "precision": ("Precision", ".3f", "At the threshold with the best F1 on validation."),
    "recall": ("Recall", ".3f", "At the same threshold."),
    "f1": ("F1", ".3f", "At the same threshold."),
    "false_positives": (
        "False alarms",
        ",.0f",
        "Stayers on a list that reaches half of the leavers.",
    ),
    "brier": ("Brier score", ".4f", "The mean squared error of the risks. Lower is better."),
    "calibration": ("Calibration", ".2f", "The sum of the risks over the leavers. 1 is perfect."),
}


def render_metrics(run: Run) -> None:
    comparison, models = get_comparison(run), get_evaluations(run)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        group = st.segmented_control(
            "Clients",
            [name for name in GROUPS if name != "sparse" or has_data(run, "activity")],
            default="all",
            required=True,
            label_visibility="collapsed",
            format_func=lambda name: GROUPS[name][0],
            **bind_to_url("clients"),
        )
        with_intervals = st.toggle("Show 95% intervals", **bind_to_url("intervals"))
    served = models[comparison.served].groups.get(group)
    definition = escape_markdown(GROUPS[group][1] or comparison.high_value_definition)
    if served is None:
        st.info(
            f"Too few left in this group to measure anything, or the data has none: {definition}."
        )
        return
    st.caption(
        f"A {comparison.test_label} on {describe_reported_period(run)}: {served.rows:,} cases "
        f"({definition}), of which {served.leavers:,} left."
    )
    suffixes = {get_shown_name(run): " (shown)", comparison.served: " (best)"}
    rows = [
        {"Model": model.title + suffixes.get(name, "")}
        | _format_cells(model.groups[group].metrics, with_intervals)
        for name, model in models.items()
        if group in model.groups
    ]
    columns = {
        label: st.column_config.TextColumn(help=help_text, alignment="right")
        for label, _, help_text in METRICS.values()
    }
    columns["Model"] = st.column_config.TextColumn(pinned=True)
    st.dataframe(pd.DataFrame(rows), column_config=columns, hide_index=True, height="content")
    if EXTERNAL in models:
        st.caption("Your own model is measured only on the cases that it scored.")
    if group == "all":
        _render_gains(comparison, models)
    if group == "high_value":
        st.caption(
            "On a bank's private data, Sun (2025) reports a ROC AUC of 0.854 and an F1 of 0.761 "
            f"for the TGN on such clients. {format_badge('quoted')}"
        )
    render_table_downloads(
        lambda: add_export_metadata(run.with_risk(SERVED), _build_long_table(models)),
        "model-metrics",
        has_client_data=False,
    )


def render_curves(run: Run) -> None:
    models, comparison = get_evaluations(run), get_comparison(run)
    default_names = [comparison.served, *run.manifest.selectable_models, EXTERNAL]
    default_names.append(comparison.reference.name)
    default_names = [name for name in dict.fromkeys(default_names) if name in models]
    selected_names = st.pills(
        "Models",
        list(models),
        selection_mode="multi",
        default=default_names,
        label_visibility="collapsed",
        format_func=lambda name: models[name].title,
        **bind_to_url("curves"),
    )
    selected_models = [
        models[name]
        for name in sorted(selected_names, key=lambda name: name != get_shown_name(run))
    ]
    st.caption(f"A {comparison.test_label} on {describe_reported_period(run)}.")
    left, right = st.columns(2)
    with left.card("How many leavers a list reaches", caption="The higher the curve, the better"):
        render_figure(plot_cumulative_gains(selected_models), "Gains curves")
    with right.card(
        "Whether the risks come true", caption="The nearer the dotted line, the better"
    ):
        render_figure(plot_calibration(selected_models), "Calibration curves")


def _render_gains(comparison: ModelComparison, models: dict[str, ModelEvaluation]) -> None:
    selection_period = comparison.name_period("validation")
    rows = [
        {
            "Model": model.title,
            "Over": models[gain.over].title,
            f"Gain on {selection_period}, mean of seeds": f"{gain.pr_auc:+z.3f}",
            "Spread between seeds": f"{gain.spread:.3f}",
            f"Gain on {comparison.name_period()}, paired 95% interval": _format_estimate(
                gain.test, "+z.3f", True
            ),
        }
        for model in models.values()
        if (gain := model.gain) and gain.over in models
    ]
    if not rows:
        return
    st.markdown("**Gains in PR AUC**")
    st.dataframe(pd.DataFrame(rows), hide_index=True, height="content")


def _format_cells(metrics: dict[str, ConfidenceInterval], with_intervals: bool) -> dict[str, str]:
    return {
        label: _format_estimate(metrics[name], format_spec, with_intervals)
        for name, (label, format_spec, _) in METRICS.items()
    }


def _format_estimate(estimate: ConfidenceInterval, format_spec: str, with_interval: bool) -> str:
    if estimate.value is None:
        return MISSING_TEXT
    text = format(estimate.value, format_spec)
    if with_interval and estimate.low is not None:
        text += f" ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})"
    return text


def _build_long_table(models: dict[str, ModelEvaluation]) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "clients": group, "metric": metric, **dict(estimate)}
        for name, model in models.items()
        for group, evaluation in model.groups.items()
        for metric, estimate in evaluation.metrics.items()
    )
