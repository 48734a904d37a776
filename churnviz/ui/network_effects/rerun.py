"""Rerun of the spread tests with custom settings, which the URL stores."""

import streamlit as st
from pydantic import TypeAdapter, ValidationError

from churnviz.errors import InputError
from churnviz.ui.auth.access import check_editor
from churnviz.ui.network_effects.sections import describe_settings
from churnviz.ui.shell.url_state import get_url_state, set_url_state
from churnviz.ui.widgets.job_progress import render_job
from churnviz.workspace.documents.network import SpreadAnalysis, find_analysis, get_analysis_path
from churnviz.workspace.jobs import find_latest_job, start_job
from churnviz.workspace.run import Run
from churnviz.workspace.spread_settings import SETTING_RANGES, SpreadSettings

_SETTINGS_ADAPTER = TypeAdapter(SpreadSettings)
_ALL_KINDS = "All kinds"


def get_selected_analysis(run: Run) -> SpreadAnalysis:
    """Return the analysis for the URL's settings if it is ready, else the build's analysis."""
    default_analysis = SpreadAnalysis.read(run)
    settings = _parse_url_settings()
    if settings is None:
        return default_analysis
    analysis = find_analysis(run, settings)
    if analysis is None:
        job = find_latest_job(run.workspace, _get_job_kind(run, settings))
        if job is None or render_job(job) != "running":
            analysis = find_analysis(run, settings)  # The job may have ended meanwhile.
            if analysis is None:
                set_url_state("test", "")
    if analysis is None or analysis == default_analysis:
        return default_analysis
    with st.container(horizontal=True, vertical_alignment="center", border=True):
        st.markdown(
            f":blue-badge[Your test] {describe_settings(analysis.settings)}.", width="stretch"
        )
        st.button("Back to the build's answer", on_click=set_url_state, args=("test", ""))
    return analysis


def render_rerun_form(run: Run, settings: SpreadSettings) -> None:
    """Render the form, prefilled with the `settings` of the displayed analysis."""
    if not check_editor("run the tests again"):
        return
    kinds = [None, *run.manifest.about.link_kinds]

    def render_number_input(label: str, name: str, help_text: str) -> int:
        low, high = SETTING_RANGES[name]
        value = getattr(settings, name)  # Only a period of calendar months is None.
        return st.number_input(label, low, high, value, help=help_text, placeholder="1 month")

    with st.form("spread_tests"):
        with st.container(horizontal=True):
            days = render_number_input(
                "Period, in days", "period_days", "How long after an exit to look."
            )
            kind = st.selectbox(
                "Link kind",
                range(len(kinds)),
                kinds.index(settings.kind),
                format_func=lambda index: kinds[index] or _ALL_KINDS,
            )
            min_strength = render_number_input(
                "Minimum strength", "min_strength", "Links that make a contact."
            )
            replicate_count = render_number_input(
                "Rewired draws", "draws", "200 or more gives a firm 1% test."
            )
            seed = render_number_input("Seed", "seed", "The same seed gives the same result.")
        st.caption("Try enough settings and one will pass by chance. Choose them before you look.")
        if st.form_submit_button("Run the tests", type="primary", icon=":material/play_arrow:"):
            _start_analysis(
                run, SpreadSettings(days, kinds[kind], min_strength, replicate_count, seed)
            )
            st.rerun()


def _start_analysis(run: Run, settings: SpreadSettings) -> None:
    set_url_state("test", _SETTINGS_ADAPTER.dump_json(settings).decode())
    kind = _get_job_kind(run, settings)
    if find_analysis(run, settings) is None:
        command = ["show", "network", f"--workspace={run.workspace}", f"--run={run.id}", "--json"]
        title = "Testing whether leaving spreads"
        start_job(run.workspace, [*command, *settings.to_cli_options()], kind=kind, title=title)


def _parse_url_settings() -> SpreadSettings | None:
    try:
        return _SETTINGS_ADAPTER.validate_json(get_url_state("test"))
    except ValidationError, InputError:
        return None


def _get_job_kind(run: Run, settings: SpreadSettings) -> str:
    return f"{get_analysis_path(run, settings).stem}-{run.id}"
