"""Forecasts of the churn count beside what happened: those of stored runs, and back-tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from churnviz.data.feed.gaps import is_period_affected
from churnviz.formatting import format_percent, format_quantity
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.documents.forecast import read_forecast
from churnviz.workspace.queries.monitoring import (
    RunEvaluation,
    evaluate_earlier_run,
    list_comparable_runs,
)
from churnviz.workspace.run import Run

MAX_RUN_COUNT = 12


@dataclass(frozen=True)
class ForecastOutcome:
    start: int
    expected_count: float
    interval: tuple[float, float] | None
    churner_count: float | None
    """None while the period is unfinished."""
    naive_count: float | None = None
    """The count at the same rate as in the last finished period."""
    evaluation: RunEvaluation | None = None
    is_backtest: bool = True
    """The forecast was computed when the workspace already had later data."""


def list_backtests(run: Run) -> list[ForecastOutcome]:
    """Return the base rate's back-test, oldest first."""
    forecast = read_forecast(run)
    return [
        ForecastOutcome(
            period.start,
            period.expected_count,
            (period.low, period.high),
            round((period.observed_rate or 0) * period.client_count),
            period.previous_rate * period.client_count,
        )
        for period in (forecast.backtests if forecast else [])
    ]


def list_run_outcomes(run: Run, runs: list[Run]) -> list[ForecastOutcome]:
    """Return what the data set's `runs` forecast, one for each date, oldest first.

    For a date, that is the last run stored before any run with a later date. If there is none, it
    is the newest run, marked as a back-test. Outcomes come from the run with the latest date.
    """
    by_date: dict[int, tuple[Run, bool]] = {}
    latest_date = None
    for other in list_comparable_runs(run, runs):
        as_of = other.manifest.as_of
        latest_date = max(as_of, latest_date or as_of)
        is_backtest = as_of < latest_date
        if not is_backtest or as_of not in by_date or by_date[as_of][1]:
            by_date[as_of] = other, is_backtest
    selected = [by_date[date] for date in sorted(by_date)[-MAX_RUN_COUNT - 1 :]]
    return [
        _read_outcome(selected[-1][0].directory, other.directory, run.risk_source, is_backtest)
        for other, is_backtest in selected
    ]


def describe_errors(outcomes: Sequence[ForecastOutcome]) -> str:
    """Return the error and the coverage over the finished periods, or "" if nobody churned."""
    counts = {o: o.churner_count for o in outcomes if o.churner_count is not None}
    if not (total := sum(counts.values())):
        return ""
    error = sum(abs(outcome.expected_count - count) for outcome, count in counts.items()) / total
    text = f"Over {format_quantity(len(counts), 'period')}, the forecast was off by "
    text += format_percent(error)
    naive_errors = [abs(o.naive_count - n) for o, n in counts.items() if o.naive_count is not None]
    if len(naive_errors) == len(counts):
        text += (
            f", and “the same rate as last period” by {format_percent(sum(naive_errors) / total)}"
        )
    covered = [o.interval[0] <= n <= o.interval[1] for o, n in counts.items() if o.interval]
    if covered:
        text += f". Its 80% interval held the count in {sum(covered)} of {len(covered)}"
    return f"{text}."


@shared_cache(128)
def _read_outcome(
    latest_directory: Path, directory: Path, risk_source: str, is_backtest: bool
) -> ForecastOutcome:
    latest, run = Run(latest_directory, risk_source), Run(directory, risk_source)
    start, rule = run.manifest.as_of, latest.manifest.rule
    is_unknown = is_period_affected(
        latest.manifest.about.gaps, rule, start, rule.calendar.shift(start)
    )
    evaluation = None if is_unknown else evaluate_earlier_run(latest, run)
    total = run.sql("SELECT coalesce(sum(risk), 0) FROM scores").iloc[0, 0]
    expected_count = evaluation.expected_churners if evaluation else total
    interval, naive_count = None, None
    if forecast := read_forecast(run):
        # Clients whom the later data lacks have no outcome, so they leave the forecast too.
        upcoming, share = forecast.upcoming, expected_count / total
        interval = upcoming.low * share, upcoming.high * share
        naive_count = upcoming.previous_rate * upcoming.client_count * share
    churner_count = evaluation.churner_count if evaluation else None
    return ForecastOutcome(
        start, expected_count, interval, churner_count, naive_count, evaluation, is_backtest
    )
