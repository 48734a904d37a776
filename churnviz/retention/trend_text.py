"""The sentences about past churn that the Trends page, `show churn` and the board pack share."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from churnviz.data.timestamps import format_date
from churnviz.formatting import (
    format_column_label,
    format_list,
    format_percent,
    format_quantity,
)
from churnviz.retention.campaigns.records import list_campaigns
from churnviz.workspace.run import Run
from churnviz.workspace.trends.attribution import ChangeAttribution
from churnviz.workspace.trends.history import PeriodStatus, read_history
from churnviz.workspace.trends.periods import Period

STEP_LABELS = {
    "opening": "At the start",
    "new": "New",
    "reactivated": "Came back",
    "churned": "Churned",
    "early_churned": "Joined and left in one month",
    "other_end": "Other ends",
    "changed": "Change in margins",
    "closing": "At the end",
}
NO_RATE_TEXT = "There is no complete calendar month in the data yet, so there is no churn rate."
RATE_DEFINITION = (
    "The monthly rate is the clients who left in a month over the clients at its start, pooled "
    "over complete months. The annual rate is what twelve such months would lose, if nobody "
    "came back."
)
MAX_NAMED_EVENT_COUNT = 4


@dataclass(frozen=True)
class TrendEvent:
    time: int
    name: str
    kind: Literal["shock", "campaign"]


def list_trend_events(run: Run) -> list[TrendEvent]:
    """Return the shocks, and the starts of the data set's campaigns, up to the run's date."""
    shocks = run.sql("SELECT time, name FROM shocks").itertuples(index=False)
    campaigns = list_campaigns(run.workspace, dataset_id=run.dataset_id)
    events = [TrendEvent(int(time), name, "shock") for time, name in shocks]
    events += [TrendEvent(campaign.start, campaign.name, "campaign") for campaign in campaigns]
    return sorted((e for e in events if e.time < run.manifest.as_of), key=lambda e: e.time)


def format_rate(rate: float | None) -> str:
    """Format a monthly rate. Two decimals show a change in a rate of about 1%."""
    return format_percent(rate, 2 if rate is not None and abs(rate) < 0.0995 else 1)


def format_rate_change(change: float) -> str:
    text = format_rate(change).removesuffix("%")
    return f"{'+' * int(change >= 0.00005)}{text} points"


def format_headline(table: pd.DataFrame, period: Period) -> str:
    """Describe `period`, which has a rate in the ungrouped `table` of `summarize_churn`."""
    rows = table.set_index("period")
    row, previous_period = rows.loc[period], period.shift(-1)
    rate = row["monthly_churn_rate"]
    observed = "" if row["status"] == "complete" else "the observed part of "
    text = (
        f"In {observed}{period.label}, {format_quantity(row['churned_count'], 'client')} left: "
        f"{format_rate(rate)} a month, or {format_percent(row['annual_churn_rate'])} a year"
    )
    previous = rows["monthly_churn_rate"].get(previous_period)
    if pd.isna(previous):
        return f"{text}."
    if format_rate(previous) == format_rate(rate):
        return f"{text}, as in {previous_period.label}."
    direction = "up" if rate > previous else "down"
    return f"{text}, {direction} from {format_rate(previous)} a month in {previous_period.label}."


def describe_exit_dates(run: Run) -> str:
    rule = run.manifest.rule
    if rule.kind == "inactivity":
        return f"A client leaves on the day that their silence reaches {rule.calendar.describe()}."
    return "A client leaves on the day that their tenure ends."


def describe_incomplete_months(run: Run) -> str:
    """Name the months that have no rate and the cause, or return "" if all are complete."""
    history = read_history(run)
    causes: dict[PeriodStatus, str] = {
        "partial": "only partly observed",
        "provisional": f"exits after {format_date(history.known_until)} may still be reported",
        "feed_gap": "a gap in the data distorts the exits",
    }
    clauses = []
    for status, cause in causes.items():
        labels = [p.label for p in history.list_periods("month") if history.get_status(p) == status]
        if labels:
            clauses.append(f"{format_list(labels)} ({cause})")
    return f"Left out of every rate: {'; '.join(clauses)}." if clauses else ""


def describe_change(attribution: ChangeAttribution) -> str:
    """State the change, and name the group with the strongest evidence if one stands out."""
    before, after = format_rate(attribution.rate_before), format_rate(attribution.rate_after)
    verb = "went" if before == after else "rose" if attribution.change > 0 else "fell"
    caveat = "" if attribution.is_significant else ", which chance could explain"
    text = (
        f"Monthly churn {verb} from {before} in {attribution.before.label} to {after} in "
        f"{attribution.after.label}{caveat}."
    )
    if attribution.groups.empty:
        return f"{text} No group stands out, as there is no client column to compare."
    if attribution.outliers.empty:
        return f"{text} No group stands out."
    row = attribution.outliers.iloc[0]
    if row["kind"] == "rate":
        rates = f"from {format_rate(row['rate_before'])} to {format_rate(row['rate_after'])}"
        finding = f"its own rate {'rose' if row['rate_effect'] > 0 else 'fell'} {rates}"
    else:
        shares = [format_percent(row[name], 1) for name in ("share_before", "share_after")]
        is_growing = row["share_after"] > row["share_before"]
        level = "more" if is_growing == (row["mix_effect"] > 0) else "less"
        finding = (
            f"it leaves {level} often than the rest, and {'grew' if is_growing else 'shrank'} "
            f"from {shares[0]} to {shares[1]} of the clients"
        )
    return (
        f"{text} {format_column_label(row['column'])} “{row['group']}” stands out: {finding}. "
        f"That is {format_rate_change(row[f'{row["kind"]}_effect'])}, in a total change of "
        f"{format_rate_change(attribution.change)}."
    )


def describe_events(run: Run, *periods: Period) -> str:
    """Name the events in each of `periods` or in the churn window before it, or return ""."""
    events, calendar, sentences = list_trend_events(run), run.manifest.rule.calendar, []
    # Shocks come first, so that monthly campaigns do not use up MAX_NAMED_EVENT_COUNT.
    events = sorted(events, key=lambda event: event.kind != "shock")
    for period in periods:
        names = [
            f"the {event.kind} “{event.name}” ({format_date(event.time)})"
            for event in events
            if calendar.shift(period.start, -1) <= event.time < period.stop
        ]
        if (extra_count := len(names) - MAX_NAMED_EVENT_COUNT) > 0:
            names[MAX_NAMED_EVENT_COUNT:] = [f"{extra_count} more"]
        if names:
            sentences.append(f"In or just before {period.label}: {format_list(names)}.")
    return " ".join(sentences)
