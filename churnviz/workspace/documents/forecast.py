"""The `forecast` document: the coming period's churn count, its back-test, and new clients."""

import math
from statistics import NormalDist
from typing import ClassVar

from churnviz.formatting import format_count, format_range
from churnviz.workspace.documents.base import Document, DocumentRecord
from churnviz.workspace.risk_sources import EXTERNAL
from churnviz.workspace.run import Run

INTERVAL_LEVEL = 0.8
QUARTER_MONTHS = (3, 6, 9, 12)


class PeriodForecast(DocumentRecord):
    """The number of churners in the period from `start`, from what was known at `start`."""

    start: int
    client_count: int
    expected_count: float
    low: float
    """With `high`, the prediction interval at `INTERVAL_LEVEL`."""
    high: float
    previous_rate: float
    """The churn rate of the last period that was finished at `start`: the naive forecast."""
    observed_rate: float | None
    """None for an unfinished period."""

    @property
    def rate(self) -> float:
        return self.expected_count / self.client_count

    @property
    def relative_error(self) -> float:
        """The standard error of the count's logarithm that the interval implies."""
        return math.log(self.high / self.low) / 2 / NormalDist().inv_cdf((1 + INTERVAL_LEVEL) / 2)

    def format_interval(self) -> str:
        return format_range((round(self.low), round(self.high)), format_count)


class EntrantTotals(DocumentRecord):
    """Clients who join or return after the as-of date, up to the end of a quarter."""

    arrived: float
    churned: float
    ended: float
    """For a non-churn reason."""


class ChurnForecast(Document):
    document_name: ClassVar[str] = "forecast"

    upcoming: PeriodForecast
    backtests: list[PeriodForecast]
    """The same forecast at the earlier stored cutoffs, computed afterwards."""
    checked_months: int
    """The longest horizon, up to 12 months, that fits into the history. Later ones extrapolate."""
    entrants: list[EntrantTotals]
    """For each of `QUARTER_MONTHS`."""


def read_forecast(run: Run) -> ChurnForecast | None:
    """Return None if the run has no forecast, or shows external risks, whose level is their own."""
    has_forecast = run.has(ChurnForecast.document_name) and run.risk_source != EXTERNAL
    return ChurnForecast.read(run) if has_forecast else None
