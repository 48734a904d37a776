"""Download buttons whose files are built on click."""

from collections.abc import Callable

import pandas as pd
import streamlit as st

from churnviz.data.timestamps import format_iso_date
from churnviz.formatting import format_quantity
from churnviz.ui.auth.access import build_media_type, check_editor, get_branches, is_editor
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.run_picker import get_current_run
from churnviz.ui.shell.url_state import get_workspace
from churnviz.workspace.actor import get_actor, override_actor
from churnviz.workspace.audit import record_event
from churnviz.workspace.export import build_contact_list, list_attribute_columns
from churnviz.workspace.export_files import describe_tables
from churnviz.workspace.run import Run
from churnviz.workspace.scopes.definition import is_scoped
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy
from churnviz.workspace.table_files import MAX_SHEET_ROWS, Tables, serialize_tables

_ICON = ":material/download:"
_FORMAT_NAMES = {"csv": "CSV", "xlsx": "Excel", "parquet": "Parquet"}
_get_exportable_columns = cache_per_run(list_attribute_columns)


def render_download(
    label: str,
    build_content: Callable[[], bytes | str | Tables],
    file_name: str,
    *,
    has_client_data: bool = True,
    is_from_run: bool = True,
    subject: str | None = None,
) -> None:
    """Render a download button, enabled only for editors if `has_client_data`.

    If `is_from_run`, it is disabled while the selected run is quarantined. `build_content` runs
    outside the page script, so it must not call Streamlit. Tables take the format of `file_name`.

    The audit log records each download under `subject`, by default the run. It omits `file_name`,
    which may contain a client id.
    """
    refusal = None if is_editor() or not has_client_data else "Only editors can export clients."
    run = get_current_run()
    if is_from_run and run and run.is_quarantined:
        refusal = "Nothing is exported from a quarantined run."
    is_allowed = refusal is None
    workspace = run.workspace if run else get_workspace()
    actor, page_title = get_actor(), st.session_state.get("page_title")
    subject = subject or (f"run {run.id}" if is_from_run and run else "workspace")

    def build_recorded_file() -> bytes | str:
        with override_actor(actor):
            content, detail = build_content(), f"{label} on the {page_title} page"
            if not isinstance(content, bytes | str):
                detail += f": {describe_tables(content)}"
                content = serialize_tables(content, file_name.rpartition(".")[2])
            # Before the first upload, only templates can be downloaded.
            if workspace.is_dir() or is_scoped(workspace):
                record_event(workspace, "downloaded", subject, detail)
        return content

    st.download_button(
        label,
        build_recorded_file if is_allowed else b"",
        file_name,
        mime=build_media_type(has_client_data, get_branches()),
        key=f"download:{file_name}",
        on_click="ignore",
        icon=_ICON,
        disabled=not is_allowed,
        help=refusal,
    )


def render_table_downloads(
    build_tables: Callable[[], Tables],
    name: str,
    *,
    row_count: int = 0,
    has_client_data: bool = True,
    is_from_run: bool = True,
    subject: str | None = None,
) -> None:
    """Render a download button for each file format that can hold `row_count` rows."""
    with st.container(horizontal=True):
        for file_format, label in _FORMAT_NAMES.items():
            if file_format != "xlsx" or row_count <= MAX_SHEET_ROWS:
                render_download(
                    label, build_tables, f"{name}.{file_format}", has_client_data=has_client_data,
                    is_from_run=is_from_run, subject=subject,
                )  # fmt: skip


def render_contact_counts(counts: ContactCounts) -> None:
    description = counts.describe_suppressed()
    st.markdown(
        f"**{format_quantity(counts.contactable, 'client')}.**"
        + f" Left out ({description})." * bool(description)
    )


def render_list_download(
    run: Run,
    build_table: Callable[[], pd.DataFrame],
    name: str,
    counts: ContactCounts,
    *,
    include_probably_gone: bool = False,
) -> None:
    """Render the CRM list download. `build_table` returns a table with `node` and `client_id`.

    `counts` describes the list at render time. The file omits clients suppressed at click time.
    """
    with st.popover("Download list", icon=_ICON):
        if not check_editor("export client lists"):
            return
        render_contact_counts(counts)
        extra_columns = []
        if columns := _get_exportable_columns(run):
            extra_columns = st.multiselect(
                "Columns to add from your clients file",
                columns,
                key=f"extra:{name}",
                persist_state="session",
                placeholder="Name, phone, owner, ...",
            )
        file_stem = f"{name}-{format_iso_date(run.manifest.as_of)}"

        def build_contact_table() -> pd.DataFrame:
            policy = SuppressionPolicy.from_run(run, include_probably_gone=include_probably_gone)
            return build_contact_list(run, build_table(), policy, extra_columns)

        render_table_downloads(build_contact_table, file_stem, row_count=counts.contactable)
