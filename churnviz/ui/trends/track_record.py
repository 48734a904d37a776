"""The Trends page's track record of stored runs, and the back-test of the forecast."""

import pandas as pd
import streamlit as st

from churnviz.charts.forecast import plot_outcomes
from churnviz.data.timestamps import format_date
from churnviz.formatting import format_count, format_percent, format_range
from churnviz.ui.shell.run_picker import list_approved_runs
from churnviz.ui.widgets.figures import render_figure
from churnviz.workspace.queries import track_record
from churnviz.workspace.queries.track_record import ForecastOutcome
from churnviz.workspace.run import Run


def render_track_record(run: Run) -> None:
    outcomes = track_record.list_run_outcomes(run, list_approved_runs())
    with st.card(
        "Track record", caption="What each stored run said on its date, and who then left"
    ):
        _render_stored_runs(run, outcomes)
    if backtests := track_record.list_backtests(run):
        caption = "Computed afterwards, each from what was known at the start of its period"
        with st.card("Back-test of the forecast", caption=caption):
            st.markdown(track_record.describe_errors(backtests))
            render_figure(plot_outcomes(backtests), "The back-test, and who left in each period")


def _render_stored_runs(run: Run, outcomes: list[ForecastOutcome]) -> None:
    finished = [o for o in outcomes if o.churner_count is not None and not o.is_backtest]
    if finished:
        last = finished[-1]
        st.markdown(
            f"The run of {format_date(last.start)} expected **{last.expected_count:,.0f}** "
            f"leavers, and **{last.churner_count:,.0f}** left. "
            f"{track_record.describe_errors(finished)} "
            "Clients whom a campaign kept count as stayers."
        )
        render_figure(plot_outcomes(finished), "What stored runs expected, and who left")
    else:
        label_date = format_date(run.manifest.rule.get_label_time(run.manifest.as_of))
        st.markdown(
            f"No stored forecast has an outcome yet. Score data that reaches {label_date}, and "
            "this run's forecast appears here beside what happened."
        )
    if outcomes:
        table = pd.DataFrame(map(_format_row, reversed(outcomes))).dropna(axis=1, how="all")
        st.dataframe(table, hide_index=True, placeholder="–")
    if any(outcome.is_backtest for outcome in outcomes):
        st.caption(
            "A run that was stored after one with later data is a back-test, and not counted."
        )


def _format_row(outcome: ForecastOutcome) -> dict[str, str | None]:
    interval = outcome.interval and format_range(map(round, outcome.interval), format_count)
    row = {
        "Run": format_date(outcome.start) + " (back-test)" * outcome.is_backtest,
        "Expected to leave": format_count(round(outcome.expected_count)),
        "80% interval": interval,
        "Left": "not known",
    }
    if result := outcome.evaluation:
        row |= {
            "Left": format_count(result.churner_count),
            "Of clients": format_count(result.client_count),
            "Left in the riskiest tenth": format_percent(result.top_decile_rate),
            "ROC AUC": None if result.roc_auc is None else f"{result.roc_auc:.3f}",
            "No longer in the data": format_count(result.missing_count)
            if result.missing_count
            else None,
        }
    return row
