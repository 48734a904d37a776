"""Replication results for the papers' claims, and the map of TGN embeddings."""

from typing import Any

import pandas as pd
import streamlit as st

from churnviz.charts import study as charts
from churnviz.errors import InputError
from churnviz.formatting import MISSING_TEXT, format_count, format_percent
from churnviz.ui.auth.access import check_editor
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import check_data
from churnviz.ui.shell.url_state import bind_to_url, open_client
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.job_progress import render_job
from churnviz.ui.widgets.markdown import escape_markdown, format_badge
from churnviz.workspace import paper_claims
from churnviz.workspace.documents.study import BaselineRow, StudyResult, find_study
from churnviz.workspace.jobs import find_latest_job, start_job
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries import embeddings
from churnviz.workspace.run import Run
from churnviz.workspace.study import (
    GRANULARITY_LABELS,
    LIGHT_SETTINGS,
    PAPER_SETTINGS,
    SLICE_COUNT,
    StudySettings,
    estimate_study_seconds,
    find_training_run,
    format_approximate_duration,
)
from churnviz.workspace.suppression import SuppressionPolicy

_VERDICT_BADGES = {
    True: ":green-badge[:material/check: Holds here]",
    False: ":red-badge[:material/close: Does not hold here]",
    None: ":gray-badge[:material/remove: Cannot tell here]",
}
_SUN_METRICS = {"roc_auc": "ROC AUC", "f1": "F1", "precision": "Precision", "recall": "Recall"}
_get_study_duration = cache_per_run(estimate_study_seconds)
get_client_map = cache_per_run(embeddings.project_clients)


def render_study(run: Run) -> None:
    if not check_data(run, "history", "test the papers' claims"):
        return
    job = find_latest_job(run.workspace, _get_job_kind(run))
    # Check the job before reading its result, so that a job that just ended is not missed.
    is_running = job is not None and render_job(job) == "running"
    study = find_study(run)
    if study is None:
        with st.card("Test the papers' claims on this data"):
            st.markdown(
                "Sun reports that a TGN beats an LSTM, a static GCN and node2vec. Mitrović and "
                "others report that weekly graphs with RFM nodes beat plain RFM. This trains all "
                "of them on the same periods as the run's own models. No risk changes."
            )
            if not is_running:
                _render_study_form(run, None)
        return
    if study.run != run.id:
        st.caption(f"Measured on the data of run {study.run}, which trained these models.")
    _render_baselines(study)
    _render_cells(study)
    if not is_running:
        with st.expander("Run it with other settings"):
            _render_study_form(run, study.settings)


def render_client_map(run: Run) -> None:
    if not check_data(run, "history", "map the clients by their behaviour"):
        return
    if not run.has("embeddings") or (clients := get_client_map(run)).empty:
        st.info("This run has too few clients with an embedding to draw a map.")
        return
    sample_text = f"All {format_count(len(clients))} clients."
    if len(clients) == embeddings.PROJECTED_CLIENT_COUNT:
        random_count = embeddings.PROJECTED_CLIENT_COUNT - embeddings.PROJECTED_RISKIEST_COUNT
        sample_text = (
            f"The {embeddings.PROJECTED_RISKIEST_COUNT} riskiest clients and {random_count:,} "
            "others at random."
        )
    caption = (
        f"Clients whom the TGN finds alike lie close together. {sample_text} Click one to open it."
    )
    with st.card("The clients, as the TGN sees them", caption=caption):
        colour_by, options = "risk", {"risk": "Risk", "segment": "Segment"}
        if has_data(run, "segments"):
            colour_by = _select_option("Colour by", options, "map_colour")
        render_figure(
            _plot_client_map(run, colour_by, SuppressionPolicy.from_run(run)),
            f"A map of clients, coloured by {colour_by}",
            on_click=lambda point: open_client(clients["client_id"].iloc[point["customdata"]]),
        )


@cache_per_run
def _plot_client_map(run: Run, colour_by: str, policy: SuppressionPolicy) -> Any:
    return charts.plot_embedding_map(policy.mark_clients(get_client_map(run)), colour_by)


def _render_study_form(run: Run, completed_settings: StudySettings | None) -> None:
    try:
        find_training_run(run)
    except InputError as error:
        st.info(escape_markdown(error))
        return
    choices = {"Light": LIGHT_SETTINGS, "The paper's": PAPER_SETTINGS}
    choices = {
        name: settings for name, settings in choices.items() if settings != completed_settings
    }
    name = st.radio(
        "Settings for the embeddings",
        list(choices),
        format_func=lambda name: (
            f"{name}: {format_approximate_duration(_get_study_duration(run, choices[name]))}"
        ),
        captions=[settings.description for settings in choices.values()],
    )
    st.caption("It goes on if you close this page, and after a stop it keeps what it had finished.")
    if check_editor("run the comparisons") and st.button(
        "Run the comparisons", type="primary", icon=":material/play_arrow:"
    ):
        command = ["study", f"--workspace={run.workspace}", f"--run={run.id}"]
        command.append("--paper" if choices[name] == PAPER_SETTINGS else "--light")
        start_job(run.workspace, command, kind=_get_job_kind(run), title="The papers' comparisons")
        st.rerun()


def _get_job_kind(run: Run) -> str:
    return f"study-{run.manifest.trained_in}"


def _select_option(label: str, options: dict[str, str], key: str) -> str:
    return st.segmented_control(
        label, list(options), default=next(iter(options)), required=True,
        format_func=options.__getitem__, label_visibility="collapsed", **bind_to_url(key),
    )  # fmt: skip


def _render_baselines(study: StudyResult) -> None:
    caption = (
        f"Sun 2025, table 3. Measured on the {study.period} period, with the same examples, "
        "seeds and training loop for all four."
    )
    with st.card("Does the TGN beat the baselines?", caption=caption):
        groups = {g: name for g, name in paper_claims.GROUP_LABELS.items() if g in study.table}
        group = _select_option("Clients", groups, "study_clients")
        table = study.table[group]
        verdicts = zip(
            paper_claims.SUN_CLAIMS, paper_claims.evaluate_sun_claims(table), strict=True
        )
        for column, (claim, verdict) in zip(st.columns(2, border=True), verdicts, strict=True):
            column.markdown(f"**The paper: {claim}** &nbsp; {_VERDICT_BADGES[verdict.held]}")
            column.markdown(verdict.sentence)
        render_figure(charts.plot_baseline_models(table.models), "ROC AUC of the four models")
        measured, quoted = _build_sun_tables(table.models)
        left, right = st.columns(2)
        left.markdown(
            f"{format_badge('measured')} :gray[{format_count(table.leavers)} leavers in "
            f"{format_count(table.rows)} cases]"
        )
        left.table(measured)
        right.markdown(f"{format_badge('quoted')} :gray[one bank's clients with over €100,000]")
        right.table(quoted)
        st.caption(
            "False positives are against the LSTM's. F1, precision and recall depend on how many "
            "leave, which the paper does not say. node2vec's vectors alone, without the hand-made "
            f"inputs, reach a ROC AUC of {study.node2vec_alone.roc_auc.value:.3f} on all "
            "clients."
        )


def _build_sun_tables(models: list[BaselineRow]) -> tuple[pd.DataFrame, pd.DataFrame]:
    def format_row(metrics: dict[str, Any], change: float | None) -> dict[str, str]:
        texts = {
            label: MISSING_TEXT if metrics[key] is None else f"{metrics[key]:.3f}"
            for key, label in _SUN_METRICS.items()
        }
        return texts | {
            "False positives": "+" * ((change or 0) >= 0.005) + format_percent(change, 0)
        }

    measured, quoted = {}, {}
    for model in models:
        name, change = model.name, model.false_positive_change.value
        values = {key: getattr(model, key).value for key in _SUN_METRICS}
        measured[model.title] = format_row(values, None if name == "lstm" else change)
        quoted_change = paper_claims.QUOTED_FALSE_POSITIVE_CHANGE if name == "tgn" else None
        quoted[model.title] = format_row(paper_claims.QUOTED_METRICS[name], quoted_change)
    return pd.DataFrame(measured).T, pd.DataFrame(quoted).T


def _render_cells(study: StudyResult) -> None:
    caption = (
        "Mitrović and others 2017. A logistic regression on recency, frequency and monetary value "
        "(plain), or on the embedding of a graph with their quantiles as nodes (augmented). Static "
        f"reads the last {SLICE_COUNT * study.slice_days} days at once, and dynamic in four parts."
    )
    with st.card("Do dynamic, RFM-augmented graphs help?", caption=caption):
        for column, question in zip(st.columns(3, border=True), study.questions, strict=True):
            column.caption(question.question)
            column.markdown(f"#### {question.answer.capitalize()}", anchors=False)
            column.markdown(f"The paper: {question.paper}  \n{_VERDICT_BADGES[question.held]}")
            column.caption(question.sentence)
        metrics = {key: title for key, (title, _) in charts.CELL_METRICS.items()}
        metric = _select_option("Metric", metrics, "study_metric")
        render_figure(
            charts.plot_cell_heatmap(study.cells, metric), f"{metrics[metric]} of 16 cells"
        )
        cell = study.rung.cell
        best_cell_label = (
            f"{GRANULARITY_LABELS[cell.grain]}, {'dynamic' if cell.dynamic else 'static'}".lower()
        )
        st.markdown(f"{study.rung.sentence} :gray[It was chosen on validation: {best_cell_label}.]")
        st.caption(
            f"{format_badge('measured')} On the {study.period} period, with 95% intervals. "
            f"Embeddings: {study.settings.description}."
            + " The data has no links, so the churn grains add nothing."
            * (not study.has_links)
        )
