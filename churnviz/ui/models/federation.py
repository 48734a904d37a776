"""Comparison of federated and local training."""

import pandas as pd
import streamlit as st

from churnviz.formatting import format_list
from churnviz.intervals import Z
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.documents.federation import BranchEvaluation, FederationReport
from churnviz.workspace.run import Run

_MODEL_LABELS = {
    "federated": "Across branches",
    "local": "Branch alone",
    "central": "All rows pooled",
}


def render_federation(run: Run) -> None:
    """Render nothing if `run` has no federation report."""
    if not run.has(FederationReport.document_name):
        return
    report = FederationReport.read(run)
    [branch], overall = report.branches, report.overall
    caption = (
        f"The TGN was trained with {report.members} branches, which shared weights and counts "
        f"but no rows. ROC AUC on the {report.period} period: 0.5 is chance, and 1 is perfect."
    )
    with st.card("Federated against local-only training", caption=caption):
        st.markdown(
            f"{_describe_gain('Here', branch)} {_describe_gain('Over all branches', overall)}"
        )
        rows = pd.DataFrame(
            [dict(branch) | {"name": f"{branch.name} (this branch)"}, dict(overall)]
        )
        models = [
            model for model in _MODEL_LABELS if model != "central" or overall.central is not None
        ]
        st.dataframe(
            rows[["name", "leavers", *models]].astype(dict.fromkeys(models, float)),
            hide_index=True,
            placeholder="–",
            column_config={
                "name": "Judged on",
                "leavers": st.column_config.NumberColumn("Leavers", format="%,d"),
                **{
                    m: st.column_config.NumberColumn(_MODEL_LABELS[m], format="%.3f")
                    for m in models
                },
            },
            alt="ROC AUC of the TGN, by how it was trained",
        )
        if report.dropped:
            st.caption(f"Dropped out on the way: {escape_markdown(format_list(report.dropped))}.")


def _describe_gain(scope_label: str, evaluation: BranchEvaluation) -> str:
    if evaluation.federated is None or evaluation.local is None or evaluation.gain_error is None:
        return f"{scope_label}, too few clients left to compare the two."
    gain, margin = evaluation.federated - evaluation.local, Z * evaluation.gain_error
    change = f"({gain:+.3f}, give or take {margin:.3f})"
    if abs(gain) <= margin:
        return f"{scope_label}, training together and training alone cannot be told apart {change}."
    return (
        f"{scope_label}, training together does **{'better' if gain > 0 else 'worse'}** {change}."
    )
