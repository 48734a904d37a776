"""Data page: upload, map, check and build data sets, and manage runs."""

import streamlit as st

from churnviz.ui.auth.access import is_editor
from churnviz.ui.data.audit import AUDIT_TAB, render_audit_log
from churnviz.ui.data.files import render_add_files, render_files
from churnviz.ui.data.jobs import render_build_status
from churnviz.ui.data.new_dataset import render_new_dataset
from churnviz.ui.data.profile import render_check
from churnviz.ui.data.runs import render_runs
from churnviz.ui.data.selection import (
    CHECK_TAB,
    FILES_TAB,
    NEW_TAB,
    RUNS_TAB,
    list_data_directories,
    render_data_tabs,
    select_dataset,
)
from churnviz.ui.shell.page import render_header
from churnviz.ui.shell.run_picker import get_current_run

header, run = st.container(), get_current_run()
views = {NEW_TAB: render_new_dataset, RUNS_TAB: render_runs}
if datasets := list_data_directories():
    toolbar = st.container(horizontal=True, vertical_alignment="bottom")
    with toolbar:
        data = select_dataset(datasets)
    with st.container():
        render_build_status(data)
    views = {CHECK_TAB: lambda: render_check(data), FILES_TAB: lambda: render_files(data), **views}
    if data.is_upload and is_editor():
        with toolbar:
            render_add_files(data)
    if run and run.source_directory != data.directory:
        run = None  # The header must not show another data set's date and name.
with header:
    render_header("Data", run)

if is_editor():
    views[AUDIT_TAB] = render_audit_log
render_data_tabs(views)
