"""The tabs of retention by cohort and by tenure, and of exit reasons."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from churnviz.charts import tenure as charts
from churnviz.data.timestamps import format_date
from churnviz.formatting import MISSING_TEXT, format_percent, format_quantity
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.trends import controls
from churnviz.ui.trends.clients import open_clients, render_clients
from churnviz.ui.widgets.figures import render_figure
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.text_tables import render_text_table
from churnviz.workspace.run import Run
from churnviz.workspace.trends import survival
from churnviz.workspace.trends.columns import create_single_group, read_group_column
from churnviz.workspace.trends.history import read_history
from churnviz.workspace.trends.periods import UNIT_MONTHS, Period, PeriodUnit
from churnviz.workspace.trends.reasons import count_exit_reasons
from churnviz.workspace.trends.selection import TrendSelection

MAX_COHORT_COUNT = 24
MAX_REASON_COUNT = 15
_MILESTONE_DAYS = {"3 months": 91, "1 year": 365, "2 years": 730, "5 years": 1_826}
_NO_JOINING_DATES = (
    "Too few clients have a known joining date. Add **joined_at** to the clients file."
)


def render_cohorts(run: Run) -> None:
    unit = controls.get_unit()
    cells, cohort_count = get_cohorts(run, unit)
    if cells.empty:
        st.info(f"No client is known to have joined in a {unit} of the data that has ended.")
        return
    means = survival.compute_mean_retention(cells)
    age = min(12 // UNIT_MONTHS[unit], len(means) - 1)
    when = f"{format_quantity(age, unit)} after" if age else "by the end of"
    st.markdown(
        f"**{format_percent(means[age])} of new clients have not churned {when} their joining "
        f"{unit}** ({format_quantity((cells['age'] == age).sum(), 'cohort')}).",
        help="The mean over the cohorts that are old enough, weighted by their size. A client "
        "counts until their first exit. An end that is not churn lowers no cell.",
    )

    def open_cohort(point: dict[str, Any]) -> None:
        if cell := point.get("customdata"):
            selection = TrendSelection(kind="cohort", month=cell[0], unit=unit, age=cell[1])
            open_clients("cohort", selection)

    caption = "Click a cell to list the cohort. A blank cell is not old enough"
    if cohort_count > MAX_COHORT_COUNT:
        caption += f". These are the last {MAX_COHORT_COUNT} of {cohort_count} cohorts"
    with st.card(f"Retention by joining {unit}", caption=caption):
        render_figure(_plot_cohorts(run, unit), "Each cohort's retention", on_click=open_cohort)
        _render_gap_caveat(run)
    render_clients(run, "cohort")


def render_tenure(run: Run) -> None:
    column = controls.select_column(run)
    controls.render_column_caveat(run, column)
    curves = get_curves(run, column)
    if not curves:
        st.info(_NO_JOINING_DATES if column is None else "Every group has too few clients.")
        return

    if sentence := _describe_curves(curves):
        st.markdown(f"**{escape_markdown(sentence)}**")

    def open_at_risk(point: dict[str, Any]) -> None:
        if key := point.get("customdata"):
            group = key[0] if column else None
            selection = TrendSelection(kind="at_risk", column=column, group=group, age=key[1])
            open_clients("at_risk", selection)

    help_text = (
        "Kaplan-Meier estimates for each client’s first tenure. A client who joined before "
        f"{format_date(read_history(run).observed_from)} counts only from their tenure on that "
        "date, and an end that is not churn lowers no curve. A curve is drawn where at least "
        f"{survival.MIN_AT_RISK} clients were observed."
    )
    caption = "Click a curve to list the clients observed at that tenure"
    caption += ". At most the six largest groups are shown" if column else ". The band is 95%"
    with st.card("The share who have not churned, by tenure", caption=caption, help=help_text):
        render_figure(_plot_curves(run, column), "Retention by tenure", on_click=open_at_risk)
        render_text_table(_format_milestones(curves), "Retention at each tenure")
        _render_gap_caveat(run)
    render_clients(run, "at_risk")


def render_reasons(run: Run) -> None:
    unit, history = controls.get_unit(), read_history(run)
    if not len(history.reason.categories):
        st.info("The data has no exit reasons. Add **reason** to the clients or accounts file.")
        return
    periods = {period.label: period for period in reversed(history.list_periods(unit))}
    options: dict[str, Period | None] = {"All months": None, **periods}
    period = controls.select_option("Exits in", "reasons_in", options, "All months")
    reasons = _count_reasons(run, period)
    if reasons.empty:
        st.info(f"Nobody left in this {unit}.")
        return
    if len(churn := reasons[reasons["is_churn"]]):
        name, _, count = churn.iloc[0]
        total = churn["exit_count"].sum()
        sentence = (
            f"The most common reason for churn is “{name}”: {count:,} of {total:,} exits "
            f"({format_percent(count / total)})."
        )
        st.markdown(f"**{escape_markdown(sentence)}**")
    charted = reasons.loc[reasons["exit_count"].nlargest(MAX_REASON_COUNT).index].sort_index()

    def open_exits(point: dict[str, Any]) -> None:
        if (index := point.get("customdata")) in reasons.index:
            reason, is_churn, _ = reasons.loc[index]
            month = period.first_month if period else None
            selection = TrendSelection(
                kind="reason", month=month, unit=unit, group=reason, is_churn=bool(is_churn)
            )
            open_clients("reason", selection)

    caption = "Every exit, also in a client’s joining month. Click a bar to list its clients"
    if len(charted) < len(reasons):
        caption += f". The chart has the {len(charted)} most common of {len(reasons):,} reasons"
    with st.card("Exits by reason", caption=caption):
        render_figure(charts.plot_exit_reasons(charted), "Exits by reason", on_click=open_exits)
    render_clients(run, "reason")


def _render_gap_caveat(run: Run) -> None:
    history = read_history(run)
    if any(history.get_status(month) == "feed_gap" for month in history.list_periods("month")):
        st.caption("The data has a gap, so exits around it may be missing or dated wrongly.")


def _describe_curves(curves: dict[str, pd.DataFrame]) -> str:
    """Compare the curves that begin at joining, at a year or else at 3 months."""
    for name in ("1 year", "3 months"):
        day = _MILESTONE_DAYS[name]
        shares = {
            label: curve["survival"][day]
            for label, curve in curves.items()
            if curve.index[0] == 1 and day in curve.index
        }
        if len(shares) > 1:
            low, *_, high = (
                f"{format_percent(shares[label])} for “{label}”"
                for label in sorted(shares, key=shares.__getitem__)
            )
            return f"Retention {name} after joining ranges from {low} to {high}."
        if shares and len(curves) == 1:
            [share] = shares.values()
            return f"{format_percent(share)} of clients have not churned {name} after joining."
    return ""


def _format_milestones(curves: dict[str, pd.DataFrame]) -> pd.DataFrame:
    rows = []
    for label, curve in curves.items():
        shares, first_day = curve["survival"], curve.index[0]
        halved_days = shares.index[shares <= 0.5]
        rows.append(
            [
                label if first_day == 1 else f"{label}, of those who reach day {first_day:,}",
                *(format_percent(shares.get(day)) for day in _MILESTONE_DAYS.values()),
                f"{halved_days[0] / 365.25:.1f} years" if len(halved_days) else MISSING_TEXT,
            ]
        )
    return pd.DataFrame(rows, columns=["Retained after", *_MILESTONE_DAYS, "Half have left by"])


@cache_per_run
def get_cohorts(run: Run, unit: PeriodUnit) -> tuple[pd.DataFrame, int]:
    """Return the cells of the last `MAX_COHORT_COUNT` cohorts, and the number of all cohorts."""
    cells = survival.compute_cohort_retention(read_history(run), unit)
    cohorts = cells["cohort"].unique()
    return cells[cells["cohort"].isin(cohorts[-MAX_COHORT_COUNT:])], len(cohorts)


@cache_per_run
def _plot_cohorts(run: Run, unit: PeriodUnit) -> go.Figure:
    return charts.plot_cohort_retention(get_cohorts(run, unit)[0])


@cache_per_run
def get_curves(run: Run, column: str | None) -> dict[str, pd.DataFrame]:
    history = read_history(run)
    groups = read_group_column(run, column) if column else create_single_group(history)
    return survival.compute_survival_curves(history, groups)


@cache_per_run
def _plot_curves(run: Run, column: str | None) -> go.Figure:
    return charts.plot_survival_curves(get_curves(run, column))


@cache_per_run
def _count_reasons(run: Run, period: Period | None) -> pd.DataFrame:
    return count_exit_reasons(read_history(run), period)
