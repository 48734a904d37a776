"""The feed checks' findings, and each table's history."""

from itertools import batched

import streamlit as st

from churnviz.charts.feed import plot_feed_series
from churnviz.data.feed.report import FeedReport
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown


def render_feed_alerts(report: FeedReport, heading: str) -> None:
    """Render the alerts, under the Markdown `heading` if one is a break."""
    alerts = "\n".join(f"- {escape_markdown(alert)}" for alert in report.alerts)
    if report.has_break:
        st.error(f"{heading}\n\n{alerts}", icon=":material/report:")
    elif alerts:
        st.warning(alerts, icon=":material/warning:")


def render_feed_histories(report: FeedReport) -> None:
    """Render each statistic that changed, then the row counts of each table."""
    charts = [(item.table, item.series, [item]) for item in report.findings if item.series]
    charts += [
        (table, series, [item for item in report.findings if item.table == table])
        for table, series in report.histories.items()
    ]
    if not charts:
        return
    caption = "Red marks a break, and orange a gap." if report.findings else "No gap and no break."
    with st.card("Each table's history", caption=caption):
        for row in batched(charts, 2, strict=False):
            columns = st.columns(min(len(charts), 2), gap="large")
            for column, (table, series, findings) in zip(columns, row, strict=False):
                with column:
                    st.markdown(f"**{escape_markdown(table)}**: {escape_markdown(series.label)}")
                    render_figure(plot_feed_series(series, findings), f"{table}: {series.label}")
