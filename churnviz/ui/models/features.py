"""LightGBM feature importance, and the client columns that the models use or exclude."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts.models import plot_shap_dependence, plot_shap_summary
from churnviz.formatting import format_list
from churnviz.ui.models.comparison import get_comparison, get_evaluations
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.run import Run

MAX_FEATURE_COUNT = 12


def render_features(run: Run) -> None:
    comparison, features = get_comparison(run), _query_ranked_features(run)
    if features:
        _render_shap(run, features, get_evaluations(run)[comparison.features].title)
    if comparison.columns_used or comparison.columns_left_out:
        with st.card("Columns of your files"):
            used_columns = format_list(
                [escape_markdown(column) for column in comparison.columns_used]
            )
            st.markdown(
                f"The models read {used_columns}."
                if used_columns
                else "The models read none of them."
            )
            st.markdown(
                "\n".join(
                    f"- **{escape_markdown(entry.column)}** is left out: "
                    f"{escape_markdown(entry.reason.rstrip('.'))}."
                    for entry in comparison.columns_left_out
                )
            )
            if comparison.columns_left_out:
                st.caption(
                    "To use a column that was known at the time after all, list its name under "
                    "`sensitive_features` in the data set's `churnviz.toml`, and build again."
                )


def _render_shap(run: Run, features: list[str], model_label: str) -> None:
    def select_feature(point: dict[str, Any]) -> None:
        st.session_state["model_input"] = features[int(point["customdata"])]

    left, right = st.columns([4, 3])
    help_text = (
        f"SHAP values of the best LightGBM rung ({model_label}), for a sample of today's clients. "
        "They do not follow **Risk from** in the sidebar."
    )
    caption = "A dot is a client. Click one to look closer at that input"
    with left.card("The inputs that matter most to LightGBM", caption=caption, help=help_text):
        render_figure(
            _plot_importance(run), "Each main input's effect on the risk", on_click=select_feature
        )
    with right.card("One input", caption="Above the line it raises the risk"):
        feature = st.selectbox(
            "Input", features, label_visibility="collapsed", **bind_to_url("model_input")
        )
        render_figure(_plot_dependence(run, feature), "One input's value against its effect")


@cache_per_run
def _query_ranked_features(run: Run) -> list[str]:
    query = """SELECT feature FROM inputs GROUP BY feature HAVING avg(abs(shap)) > 0
               ORDER BY avg(abs(shap)) DESC, feature"""
    return run.sql(query)["feature"].tolist()


def _query_shap_values(run: Run, features: list[str]) -> pd.DataFrame:
    query = "SELECT feature, value, shap FROM inputs WHERE feature IN $features"
    return run.sql(query, features=features)


@cache_per_run
def _plot_importance(run: Run) -> go.Figure:
    features = _query_ranked_features(run)[:MAX_FEATURE_COUNT]
    return plot_shap_summary(_query_shap_values(run, features), features)


@cache_per_run
def _plot_dependence(run: Run, feature: str) -> go.Figure:
    return plot_shap_dependence(_query_shap_values(run, [feature]), feature)
