"""Calendar months, quarters and years. A month is its number of months since January 1970."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from churnviz.data.timestamps import to_datetime

PeriodUnit = Literal["month", "quarter", "year"]
UNIT_MONTHS: dict[PeriodUnit, int] = {"month": 1, "quarter": 3, "year": 12}


def to_month(time: int) -> int:
    return int(np.datetime64(int(time), "s").astype("M8[M]").astype(np.int64))


def get_month_start(month: int) -> int:
    return int(np.datetime64(int(month), "M").astype("M8[s]").astype(np.int64))


def annualize_rate[T: (float, np.ndarray)](monthly_rate: T) -> T:
    """Return the share that twelve months at `monthly_rate` lose."""
    return 1 - (1 - monthly_rate) ** 12


@dataclass(frozen=True)
class Period:
    first_month: int
    unit: PeriodUnit

    @classmethod
    def from_month(cls, month: int, unit: PeriodUnit) -> Self:
        """Return the period of `unit` that contains `month`."""
        return cls(int(month - month % UNIT_MONTHS[unit]), unit)

    @property
    def months(self) -> range:
        return range(self.first_month, self.first_month + UNIT_MONTHS[self.unit])

    @property
    def start(self) -> int:
        return get_month_start(self.months.start)

    @property
    def stop(self) -> int:
        return get_month_start(self.months.stop)

    @property
    def label(self) -> str:
        """The name for display: "Mar 2025", "Q1 2025" or "2025"."""
        date = to_datetime(self.start)
        prefix = {"month": f"{date:%b} ", "quarter": f"Q{(date.month + 2) // 3} ", "year": ""}
        return f"{prefix[self.unit]}{date.year}"

    def shift(self, period_count: int) -> Period:
        return Period(self.first_month + period_count * len(self.months), self.unit)
