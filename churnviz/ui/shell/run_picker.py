"""Sidebar selectors for the run and the risk source that every page uses."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import streamlit as st

from churnviz.data.timestamps import format_date
from churnviz.errors import InputError, QuarantinedRunError
from churnviz.formatting import format_quantity
from churnviz.ui.auth.branches import render_scope
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import get_url_state, get_workspace, select_run, set_url_state
from churnviz.workspace.risk_sources import EXTERNAL, SERVED
from churnviz.workspace.run import Run
from churnviz.workspace.runs import list_runs, open_default_run


def get_current_run() -> Run | None:
    """Return the selected run, or None if there is no run or it is unreadable."""
    return st.session_state.get("current_run")


def get_run_error() -> InputError | None:
    """Return why the run chosen in the sidebar cannot be shown."""
    return st.session_state.get("run_error")


def list_readable_runs() -> list[Run]:
    """Return the runs whose manifests this version can read, the default run first."""
    runs = []
    for directory in list_runs(get_workspace()).values():
        with suppress(InputError):
            runs.append(open_cached_run(directory))
    return runs


def list_approved_runs() -> list[Run]:
    return [run for run in list_readable_runs() if not run.is_quarantined]


def render_run_picker() -> None:
    st.session_state.update(current_run=None, run_error=None)
    try:
        st.session_state["current_run"] = _select_run()
    except InputError as error:
        st.session_state["run_error"] = error


def _select_run() -> Run | None:
    """Return the selected run.

    Raise InputError if it cannot be opened; never substitute another.
    """
    if not (directories := list_runs(get_workspace())):
        return None
    runs = {run.id: run for run in list_readable_runs()}
    labels = {run_id: f"Unreadable · {run_id}" for run_id in directories}
    labels |= _build_run_labels(list(runs.values()))
    if requested_id := get_url_state("run", os.environ.get("CHURNVIZ_RUN", "")):
        labels.setdefault(requested_id, f"Not found · {requested_id}")
    run_id = _select_option("Run", "run", labels, "Each build makes a run.")
    if unreadable_count := len(directories.keys() - {*runs, run_id}):
        st.warning(f"{format_quantity(unreadable_count, 'run')} cannot be read.")
    if run_id not in directories:
        raise InputError("That run is not in this workspace. Choose another in the sidebar.")
    run = runs.get(run_id) or open_cached_run(directories[run_id])
    with suppress(QuarantinedRunError):  # Then the data set has no default run.
        if (default_run := open_default_run(get_workspace(), run.dataset_id)).id != run.id:
            is_later = default_run.manifest.as_of > run.manifest.as_of
            st.button(
                f"Show the {'latest' if is_later else 'default'} run",
                on_click=select_run,
                args=[default_run.id],
                icon=":material/update:",
                width="stretch",
            )
    render_scope(run)
    _render_quarantine_notice(run, list(runs.values()))
    source = _select_option(
        "Risk from",
        "risk",
        _get_source_labels(run),
        "Every page, list and plan follows this choice. The Models page says which model is best.",
    )
    return open_cached_run(run.directory, source)


def _render_quarantine_notice(run: Run, runs: list[Run]) -> None:
    """Explain why a run that was made after `run`, on the same data set, is not shown."""
    if not run.is_quarantined and any(
        other.id > run.id and other.is_quarantined and other.dataset_id == run.dataset_id
        for other in runs
    ):
        advice = "" if run.is_scoped else " The Data page says why, under Runs."
        st.warning(f"A newer run is quarantined.{advice}")


def _select_option(label: str, name: str, options: dict[str, str], help_text: str) -> str:
    """Render a select box, and store the selected key of `options` in URL parameter `name`."""
    key, requested = f"picker:{name}", get_url_state(name)
    selected = st.session_state[key] = next(
        (option for option in options if option == requested), next(iter(options))
    )
    set_url_state(name, "" if selected == SERVED else selected)
    st.selectbox(
        label,
        list(options),
        format_func=options.__getitem__,
        key=key,
        on_change=lambda: set_url_state(name, st.session_state[key]),
        help=help_text,
        filter_mode=None,
    )
    return selected


def _build_run_labels(runs: list[Run]) -> dict[str, str]:
    labels: dict[str, str] = {}
    label_counts: Counter[tuple[str, str]] = Counter()
    for run in reversed(runs):
        date, name = format_date(run.manifest.as_of), run.manifest.about.name
        label_counts[date, name] += 1
        suffix = f" ({label_counts[date, name]})" if label_counts[date, name] > 1 else ""
        labels[run.id] = "Quarantined · " * run.is_quarantined + f"{date}{suffix} · {name}"
    return dict(reversed(labels.items()))


@cache_per_run
def _get_source_labels(run: Run) -> dict[str, str]:
    labels = {SERVED: "Best model", **run.manifest.selectable_models}
    external_count = run.sql("SELECT count(risk_current) FROM scores").iloc[0, 0]
    return labels | {EXTERNAL: "Your own model"} if external_count else labels


@st.cache_resource(max_entries=512, show_spinner=False)
def open_cached_run(directory: Path, source: str = SERVED) -> Run:
    """Return a Run that all sessions share, along with its database connection."""
    return Run(directory, source)
