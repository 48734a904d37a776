"""The model comparison and its verdict."""

from collections.abc import Callable

import plotly.graph_objects as go
import streamlit as st

from churnviz.charts.models import plot_feature_set_gains, plot_model_comparison
from churnviz.formatting import MISSING_TEXT, format_ratio
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import MetricTile, render_headline, render_tiles
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.workspace.documents.model_comparison import (
    ModelComparison,
    ModelEvaluation,
)
from churnviz.workspace.risk_sources import EXTERNAL, SERVED
from churnviz.workspace.run import Run


def _format_metric(value: float | None) -> str:
    return MISSING_TEXT if value is None else f"{value:.3f}"


_TILES: dict[str, tuple[str, Callable[[float | None], str], str]] = {
    "lift_10": ("Lift in the riskiest tenth", format_ratio,
                "How many times more leavers the riskiest tenth held than a random tenth."),
    "roc_auc": ("Ranking (ROC AUC)", _format_metric,
                "How often a leaver has a higher risk than a stayer. Guessing gives 0.5."),
    "pr_auc": ("Precision (PR AUC)", _format_metric,
               "The share of leavers on the list, averaged over its lengths."),
}  # fmt: skip


@cache_per_run
def get_comparison(run: Run) -> ModelComparison:
    return ModelComparison.read(run)


def get_evaluations(run: Run) -> dict[str, ModelEvaluation]:
    return {model.name: model for model in get_comparison(run).list_displayed_models(run)}


def get_shown_name(run: Run) -> str:
    """Return the name, in the comparison, of the model behind the displayed risks."""
    return get_comparison(run).served if run.risk_source == SERVED else run.risk_source


def describe_reported_period(run: Run) -> str:
    return get_comparison(run).describe_period(run.manifest.rule.calendar)


def render_verdict(run: Run) -> None:
    comparison, models = get_comparison(run), get_evaluations(run)
    best_title = escape_markdown(models[comparison.served].title)
    if comparison.served == comparison.features and comparison.period != "folds":
        best_title = f"LightGBM on “{best_title}”"
    subject = (
        f"the best model ({best_title})"
        if run.risk_source == SERVED
        else escape_markdown(run.manifest.describe_source(run.risk_source))
    )
    if model := comparison.find_model(run.risk_source):
        render_headline(
            f"In a {comparison.test_label}, the riskiest tenth by {subject} held "
            f"{format_ratio(_get_overall_metric(model, 'lift_10'))} as many leavers as a random "
            "tenth."
        )
        st.markdown(
            f"The figures below are a {comparison.test_label} on {describe_reported_period(run)}. "
            f"{format_badge('measured')}"
        )
        _render_metric_tiles(model, comparison.find_reference(run))
    else:
        render_headline(f"There is no back-test of {subject}.")
        st.markdown(f"It has too few scores in {describe_reported_period(run)}.")
    if comparison.period == "folds":
        st.warning(
            "These figures are optimistic. The table has no dates, so the models were chosen and "
            "judged on other clients of the same export, and not on a later period. A column may "
            "have changed because the client was already leaving."
        )
    elif comparison.period != "test":
        st.warning(
            "The history is too short for a test period. These figures come from the period on "
            "which the model was chosen, so they flatter it a little."
        )
    calendar = run.manifest.rule.calendar
    st.markdown(
        f"**Why {best_title} is the best model.** "
        + escape_markdown(comparison.describe_choice(calendar)),
        help=None
        if comparison.period == "folds"
        else "A network is used only if its gain in PR AUC over the best LightGBM rung, on the "
        "validation period, exceeds the spread between seeds. A tie goes to LightGBM.",
    )
    if comparison.period != "folds":
        graph_text = escape_markdown(comparison.describe_graph_gain(calendar))
        st.markdown(f"**What the graph adds.** {graph_text}")
    if EXTERNAL in models:
        _render_external_model(run, models[EXTERNAL])


def _render_metric_tiles(model: ModelEvaluation, reference: ModelEvaluation | None) -> None:
    if reference:
        title = escape_markdown(reference.title[:1].lower() + reference.title[1:])
        baselines = {key: _get_overall_metric(reference, key) for key in _TILES}
    else:
        title, cases = "at random", model.groups["all"]
        baselines = {"lift_10": 1, "roc_auc": 0.5, "pr_auc": cases.leavers / cases.rows}
    tiles = []
    for key, (label, formatter, help_text) in _TILES.items():
        note = f"{title}: {formatter(baselines[key])}"
        if model.name == EXTERNAL:  # Recency was evaluated on other rows.
            note = f"on the {model.rows:,} cases that it scored"
        tiles.append(MetricTile(label, formatter(_get_overall_metric(model, key)), note, help_text))
    calibration = _get_overall_metric(model, "calibration")
    render_tiles(
        *tiles,
        MetricTile(
            "Expected per 100 who left",
            MISSING_TEXT if calibration is None else f"{100 * calibration:.0f}",
            "100 is perfect",
            "Calibration: the sum of the risks, over the number who left.",
        ),
    )


def render_comparison(run: Run) -> None:
    scores_figure, gains_figure = _plot_comparison(run)
    comparison = get_comparison(run)
    left, right = st.columns(2)
    caption = f"On {comparison.name_period()}, with 95% intervals"
    caption += ". The one whose risks are shown is blue" * (run.risk_source != EXTERNAL)
    with left.card("How well each model ranks", caption=caption):
        render_figure(scores_figure, "Each model's PR AUC")
    caption = f"On {comparison.name_period('validation')}. "
    caption += f"Green beats the grey spread of {comparison.seeds} seeds"
    with right.card("What each rung adds", caption=caption):
        render_figure(gains_figure, "The gain from rung to rung, and the spread between seeds")
    if titles := comparison.stopped_titles:
        st.caption(f"Stopped after one seed, having lost: {escape_markdown(', '.join(titles))}.")
    for skipped_model in comparison.left_out:
        st.caption(
            f"**{escape_markdown(skipped_model.title)}** is left out: "
            f"{escape_markdown(skipped_model.reason.rstrip('.'))}."
        )
    if EXTERNAL not in get_evaluations(run) and comparison.period != "folds":
        st.caption("To see your own model on this ladder, add its scores as a **scores** file.")


def _render_external_model(run: Run, external: ModelEvaluation) -> None:
    served = external.served_on_same_rows
    if served is None:
        return
    st.info(
        f"On the {external.rows:,} cases that **your own model** scored, it reaches a ROC AUC of "
        f"{external.roc_auc:.3f} and a PR AUC of {external.pr_auc:.3f}; the best model reaches "
        f"{served.roc_auc:.3f} and {served.pr_auc:.3f}."
        + " **Risk from** in the sidebar makes yours drive the lists and the simulator."
        * (run.risk_source != EXTERNAL),
        icon=":material/compare_arrows:",
    )


def _get_overall_metric(model: ModelEvaluation, metric: str) -> float | None:
    return model.groups["all"].metrics[metric].value


@cache_per_run
def _plot_comparison(run: Run) -> tuple[go.Figure, go.Figure]:
    models = [model for name, model in get_evaluations(run).items() if name != EXTERNAL]
    gains_figure = plot_feature_set_gains(models, get_comparison(run).reference.name)
    return plot_model_comparison(models, get_shown_name(run)), gains_figure
