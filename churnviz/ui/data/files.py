"""Files tab: map, add and remove a data set's files."""

from collections.abc import Callable

import streamlit as st

from churnviz.data.churn_names import CHURNED
from churnviz.data.ingest.headers import find_columns
from churnviz.data.ingest.mapping_proposal import SheetSample, get_event_table_name, propose_columns
from churnviz.data.ingest.typed_tables import EXPORT_HINT
from churnviz.data.input_tables import INPUT_TABLES
from churnviz.data.settings import FileMapping
from churnviz.errors import InputError
from churnviz.formatting import format_list, format_quantity
from churnviz.ui.auth.access import check_editor
from churnviz.ui.data.jobs import is_busy, start_scoring
from churnviz.ui.data.mapping import (
    edit_columns,
    edit_format,
    get_edit_key,
    has_unsaved_edits,
    persist_edit,
    render_preview,
    reset_edits,
)
from churnviz.ui.data.new_dataset import render_upload_error, render_uploader, store_upload_error
from churnviz.ui.data.selection import CHECK_TAB, FILES_TAB, list_dataset_runs, switch_tab
from churnviz.ui.shell.page import render_headline
from churnviz.ui.widgets.confirmation import request_confirmation
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.datasets import MappingEntry, WorkspaceDataset, has_events

_NOT_USED = "Not used"


def render_files(data: WorkspaceDataset) -> None:
    entries = data.list_entries()
    tables = list(dict.fromkeys(table for table, _ in entries if table))
    files = {name for table, mapping in entries if table for name in mapping.file}
    render_headline(
        f"Reading **{format_list(tables)}** from {format_quantity(len(files), 'file')}."
        if tables
        else "No file is in use yet."
    )
    # File previews contain client data, so they are for editors only.
    if not check_editor("see and change the files"):
        return
    if not has_events(entries):
        st.info(escape_markdown(EXPORT_HINT), icon=":material/info:")
    st.markdown(":gray[Correct whatever is wrong, then save. A column in bold is needed.]")
    version, edit_key = data.compute_version(), get_edit_key(data)
    render_missing_columns(data)
    edited_entries = [
        _edit_entry(data, entry, version, index, edit_key, tables)
        for index, entry in enumerate(entries)
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        valid_entries = [entry for entry in edited_entries if entry is not None]
        if st.button(
            "Save and check", type="primary", disabled=len(valid_entries) < len(edited_entries)
        ):
            data.save_entries(valid_entries)
            reset_edits(data)
            switch_tab(data, CHECK_TAB)
        if has_unsaved_edits(data):
            st.button("Discard changes", on_click=reset_edits, args=(data,))
            st.badge("Not saved yet", icon=":material/edit:", color="orange")
    if data.is_upload:
        _render_remove_controls(data)


def render_missing_columns(data: WorkspaceDataset) -> None:
    with st.container():  # Always present, so that a warning moves no widget below it.
        for message in _find_missing_columns(data, data.compute_version()):
            advice = f"Choose the column under **{FILES_TAB}**, or upload a file that has it."
            st.warning(f"{escape_markdown(message)} {advice}", icon=":material/warning:")


def render_add_files(data: WorkspaceDataset) -> None:
    """Render the uploader for more files.

    Those that match an existing mapping are scored at once.
    """
    version = data.compute_version()
    with st.popover("Add new files", icon=":material/add:", disabled=is_busy(data), key=version):
        st.markdown("Files like earlier ones take their mapping. Rows that overlap count once.")
        uploads = render_uploader(f"more:{version}")
        should_rescore = bool(list_dataset_runs(data))
        label = "Add and re-score" if should_rescore else "Add"
        if st.button(label, type="primary", disabled=not uploads):
            with store_upload_error(f"more:{version}"):
                is_mapped = data.add_files(uploads)
                if is_mapped and should_rescore:
                    start_scoring(data)
                switch_tab(data, CHECK_TAB if is_mapped else FILES_TAB)
        render_upload_error(f"more:{version}")


def _edit_entry(
    data: WorkspaceDataset,
    entry: MappingEntry,
    version: str,
    index: int,
    edit_key: str,
    saved_tables: list[str],
) -> MappingEntry | None:
    """Render the editor and return the edited `entry`, or None if it is in use and invalid."""
    saved_table, mapping = entry
    key = f"{edit_key}:{index}:{hash(mapping.file[0])}"
    names = mapping.file[:3] + [f"{len(mapping.file) - 3} more"] * (len(mapping.file) > 3)
    title = format_list(names) + (f", sheet {mapping.sheet}" if mapping.sheet else "")
    with st.card(escape_markdown(title), icon=":material/description:", key=f"file_{index}"):
        table_column, preview = st.columns([1, 4])
        event_table = get_event_table_name(mapping.sheet or mapping.file[0])
        options = [*INPUT_TABLES, event_table, *saved_tables, _NOT_USED]
        options = list(dict.fromkeys(options))
        choice = table_column.selectbox(
            "This file holds",
            options,
            options.index(saved_table or _NOT_USED),
            format_func=_format_table_name,
            **persist_edit(f"{key}:table"),
        )
        table = None if choice == _NOT_USED else choice
        body, advanced = st.container(), st.expander("More: dates, numbers and which rows count")
        with advanced:
            mapping = edit_format(mapping, key)
        try:
            sample = _read_sample(
                data, version, FileMapping.from_dict(mapping.model_dump()).model_dump_json()
            )
            with preview:
                render_preview(sample)
            if table is None:
                return None, mapping
            if table != saved_table or mapping.header != entry[1].header:
                mapping = propose_columns(mapping, table, sample)
            with body:
                layout_key = f"{key}:{table}:{hash(tuple(sample.sheet.headers))}"
                mapping = edit_columns(table, mapping, sample, layout_key, advanced)
            if table != "clients" or not mapping.columns.get(CHURNED):  # A flat table needs no id.
                find_columns(sample.sheet, table, mapping)
        except InputError as error:
            body.error(
                escape_markdown(str(error).partition(" Say which")[0]), icon=":material/error:"
            )
            return None if table else (None, mapping)
    return table, mapping


def _format_table_name(table: str) -> str:
    return table if table in (*INPUT_TABLES, _NOT_USED) else f"events: {table}"


@st.cache_resource(max_entries=32, show_spinner="Looking at the file")
def _read_sample(_data: WorkspaceDataset, version: str, mapping: str) -> SheetSample:
    return _data.read_sample(FileMapping.model_validate_json(mapping))


@st.cache_resource(max_entries=32, show_spinner=False)
def _find_missing_columns(_data: WorkspaceDataset, version: str) -> list[str]:
    return _data.find_lost_columns()


def _render_remove_controls(data: WorkspaceDataset) -> None:
    version, files, has_running_job = data.compute_version(), data.list_files(), is_busy(data)

    def confirm_removal(object_name: str, names: list[str], remove: Callable[[], None]) -> None:
        def remove_if_unchanged() -> None:
            if not data.directory.exists() or data.compute_version() != version or is_busy(data):
                raise InputError("The data set has changed or is in use. Cancel, and look again.")
            remove()

        consequence = (
            f"This deletes {escape_markdown(format_list(names)) or 'it'} for good. "
            "Runs keep their own copy of the data: remove those under **Runs**."
        )
        request_confirmation("Remove", object_name, version, consequence, remove_if_unchanged)

    with st.container(border=True, horizontal=True, vertical_alignment="bottom"):
        names = st.multiselect("Files to remove", files, key=f"remove:{version}", width=420)
        if st.button("Remove these files", disabled=has_running_job or not names):
            object_name = f"{format_quantity(len(names), 'file')} from “{data.name}”"
            confirm_removal(object_name, names, lambda: data.remove_files(names))
        if st.button(
            "Remove the whole data set", icon=":material/delete:", disabled=has_running_job
        ):
            confirm_removal(f"the data set “{data.name}”", files, data.remove)
