"""The Models page's fairness tab: the risks by group of each sensitive column."""

import streamlit as st

from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import navigate_to
from churnviz.ui.widgets.fairness import (
    render_group_table,
    render_selection_rates,
    select_sensitive_column,
)
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.fairness import text
from churnviz.workspace.fairness.risks import assess_risks
from churnviz.workspace.run import Run

get_fairness = cache_per_run(assess_risks)


def render_fairness(run: Run) -> None:
    fairness = get_fairness(run)
    if not fairness.selections:
        st.info(text.NO_COLUMNS_TEXT, icon=":material/upload_file:")
        return
    st.markdown(
        f"**Who has a high risk.** {escape_markdown(text.describe_risk_selection(fairness))}"
    )
    st.markdown(f"**Whether the risks hold.** {escape_markdown(text.describe_backtest(fairness))}")
    name = select_sensitive_column(fairness.selections)
    render_selection_rates(name, fairness.selections[name], "Who is in today's riskiest tenth")
    st.caption(text.FLAG_NOTE)
    if name in fairness.backtests:
        period = text.describe_backtest_period(run, fairness)
        with st.card("Calibration and recall", caption=period):
            table = text.build_backtest_table(name, fairness)
            render_group_table(table, "Calibration and recall by group")
        st.caption(text.BACKTEST_NOTE)
    if st.button(
        "The plan's selection and spend by group", type="tertiary", icon=":material/balance:"
    ):
        navigate_to("simulator", plan_view="Fairness")
