"""Saved scenarios, plan downloads and the campaign button."""

from functools import partial
from urllib.parse import urlencode

import streamlit as st

from churnviz.charts.report import render_report
from churnviz.data.timestamps import format_date, format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_count, format_percent, format_range, format_ratio
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning import planner
from churnviz.retention.planning.exports import build_plan_client_list, build_plan_workbook
from churnviz.retention.planning.result import Plan
from churnviz.retention.planning.saved_scenarios import (
    SavedScenario,
    delete_scenario,
    list_saved_scenarios,
    save_scenario,
    validate_scenario_name,
)
from churnviz.retention.planning.scenario import Scenario
from churnviz.ui.auth.access import check_editor, get_user_name, is_editor
from churnviz.ui.auth.branches import check_all_branches
from churnviz.ui.campaigns.draft_state import render_plan_draft_button
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.simulator import state
from churnviz.ui.widgets.confirmation import request_confirmation
from churnviz.ui.widgets.downloads import render_download, render_list_download
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_markdown_table
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts
from churnviz.workspace.table_files import serialize_tables

_COMPARISON_COLUMN_COUNT = 4
_POPOVER_KEY, _NAME_KEY = "simulator:save", "simulator:save:name"
_ERROR_KEY, _REPLACE_KEY = "simulator:save:error", "simulator:save:replace"


def render_outputs(run: Run, scenario: Scenario, plan: Plan) -> None:
    date = format_iso_date(run.manifest.as_of)
    # Consent or campaigns may change before a download is clicked. The plan is cached otherwise.
    get_plan = partial(planner.plan, run, scenario=scenario)
    with st.container(horizontal=True):
        if plan.total.contacted_count and not state.is_presenting():
            render_plan_draft_button(scenario)
        render_download(
            "Report",
            lambda: render_report(run, get_plan()),
            f"report-{date}.html",
            has_client_data=False,
        )
        render_download(
            "Workbook", lambda: serialize_tables(build_plan_workbook(run, get_plan()), "xlsx"),
            f"plan-workbook-{date}.xlsx", has_client_data=False,
        )  # fmt: skip
        if state.is_presenting():
            return
        suppressed_counts = plan.candidates.forecast.portfolio.contact_counts.suppressed
        render_list_download(
            run,
            lambda: build_plan_client_list(run, get_plan()),
            "plan",
            ContactCounts(plan.total.contacted_count, suppressed_counts),
            include_probably_gone=scenario.include_gone,
        )
        _render_save_popover(run, scenario, plan)


def _render_save_popover(run: Run, scenario: Scenario, plan: Plan) -> None:
    def save_current(name: str, *, replace: bool) -> None:
        results = plan.to_summary() | {"scenario": name}
        save_scenario(run, scenario.copy_with(name=name), results, get_user_name(), replace)
        state.open_scenario(name)

    def handle_submit() -> None:
        name = st.session_state[_NAME_KEY].strip()
        try:
            if existing_name := validate_scenario_name(run.workspace, name):
                st.session_state[_REPLACE_KEY] = existing_name
            elif is_editor():
                save_current(name, replace=False)
            st.session_state[_POPOVER_KEY] = False
        except InputError as error:
            st.session_state[_ERROR_KEY] = error

    with st.popover(
        "Save scenario", icon=":material/bookmark_add:", key=_POPOVER_KEY, on_change="rerun"
    ):
        if check_all_branches(run, "save scenarios") and check_editor("save scenarios"):
            with st.form("save_scenario", border=False):
                st.text_input("Name of the scenario", max_chars=80, key=_NAME_KEY)
                st.form_submit_button("Save with this run", type="primary", on_click=handle_submit)
        if error := st.session_state.pop(_ERROR_KEY, None):
            st.error(escape_markdown(error))
    if name := st.session_state.pop(_REPLACE_KEY, None):
        consequence = "The saved scenario of this name is overwritten for everyone."
        replace = partial(save_current, name, replace=True)
        request_confirmation("Replace", f"the scenario “{name}”", name, consequence, replace)


def render_saved_scenarios(run: Run, plan: Plan) -> None:
    if not check_all_branches(run, "compare saved scenarios, whose results count all clients"):
        return
    saved_by_name = {saved.name: saved for saved in list_saved_scenarios(run.workspace)}
    if not saved_by_name:
        st.caption(
            "Save a scenario to compare it with others here. The address of this page always "
            "holds what is on show, so you can share that at any time."
        )
        return
    latest_names = list(saved_by_name)[1 - _COMPARISON_COLUMN_COUNT :]
    names = st.multiselect(
        "Compare", saved_by_name, placeholder="The latest", **bind_to_url("compare")
    )
    names = names or latest_names
    columns = [_format_results(plan.scenario, plan.to_summary(), run.manifest.as_of)]
    columns += [
        _format_results(saved_by_name[n].scenario, saved_by_name[n].results, saved_by_name[n].as_of)
        for n in names
    ]
    rows = [
        [label, *(escape_markdown(column[label]) for column in columns)] for label in columns[0]
    ]
    render_markdown_table(rows, ["", "*On show*", *map(escape_markdown, names)])
    st.caption("A saved scenario shows its results on the run that it was saved with.")

    with st.container(horizontal=True, vertical_alignment="bottom"):
        selected = saved_by_name[st.selectbox("Share or delete", saved_by_name, width=260)]
        if st.button("Delete", icon=":material/delete:", disabled=not is_editor()):
            request_confirmation(
                "Delete",
                f"the scenario “{selected.name}”",
                selected.name,
                "It is deleted for everyone, and links to it stop working.",
                lambda: _delete_if_unchanged(run, selected),
            )
    st.code(_build_share_url(run, selected), language=None, wrap_lines=True)
    st.caption(
        escape_markdown(f"Saved on {selected.saved_at[:10]} by {selected.author or 'a script'}.")
    )


def _format_results(scenario: Scenario, results: dict, as_of: int) -> dict[str, str]:
    money = MoneyFormatter(results["currency"])
    return {
        "Data as of": format_date(as_of),
        "Budget": "no limit" if scenario.budget is None else money.format_exact(scenario.budget),
        "Supposed shock": "yes" if scenario.shock else "no",
        "Contacted": format_count(results["contacted"]),
        "Cost": money.format_short(results["cost"]),
        "Clients saved": format_count(results["saved"]),
        "Cost per saved client": money.format_full(results["cost_per_saved"]),
        "Net value": money.format_short(results["net_value"]),
        "Range of net value": format_range(results["net_value_range"], money.format_short),
        "Return": format_ratio(results["return_on_cost"]),
        "Rests on unmeasured effects": format_percent(results["unmeasured_share"]),
    }


def _build_share_url(run: Run, saved: SavedScenario) -> str:
    query = {"scenario": saved.name}
    if (run.directory.parent / saved.run).exists():
        query["run"] = saved.run
    if saved.risk_source != SERVED:
        query["risk"] = saved.risk_source
    return f"{st.context.url or ''}?{urlencode(query)}"


def _delete_if_unchanged(run: Run, saved: SavedScenario) -> None:
    versions = {stored.name: stored.saved_at for stored in list_saved_scenarios(run.workspace)}
    if versions.get(saved.name, saved.saved_at) != saved.saved_at:
        raise InputError("Someone has saved another scenario under this name meanwhile.")
    delete_scenario(run.workspace, saved.name)
    if state.get_base_name() == saved.name:
        state.open_scenario("")
