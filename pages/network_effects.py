"""Network effects page: tests of whether churn spreads between clients."""

import streamlit as st

from churnviz.ui.network_effects.rerun import get_selected_analysis, render_rerun_form
from churnviz.ui.network_effects.sections import (
    render_breakdowns,
    render_checks,
    render_homophily,
    render_verdict,
)
from churnviz.ui.shell.page import render_missing_file, render_tabs, start_page
from churnviz.workspace.documents.network import SpreadAnalysis

run = start_page("Network effects")
analysis = get_selected_analysis(run)
if analysis.lacking == "links":
    render_missing_file(run, "links", "see whether leaving spreads between clients")
    st.stop()

render_verdict(analysis, SpreadAnalysis.read(run))

views = {
    "The three checks": lambda: render_checks(analysis),
    "By tie, segment and lag": lambda: render_breakdowns(analysis.by),
    "Homophily": lambda: render_homophily(analysis.homophily),
    "Test again": lambda: render_rerun_form(run, analysis.settings),
}
render_tabs(views, "network_tab")
