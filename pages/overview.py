"""Overview page: expected churn, its trend, and a back-test of the ranking."""

import streamlit as st

from churnviz.ui.overview import flat_table, sections
from churnviz.ui.shell.page import check_data, start_page
from churnviz.ui.shell.thresholds import apply_thresholds
from churnviz.workspace.prerequisites import has_data

run = apply_thresholds(start_page("Overview"))
sections.render_totals(run)

left, right = st.columns([3, 2])
if has_data(run, "history"):
    with left:
        sections.render_trend(run)
    with right:
        sections.render_backtest(run)
    sections.render_risk_changes(run)
else:
    with left:
        flat_table.render_outcomes(run)
    with right:
        flat_table.render_cross_validation(run)
    flat_table.render_riskiest(run)
    check_data(run, "history", "see the trend, whose risk rose, and a test on a later period")
sections.render_notes(run)
