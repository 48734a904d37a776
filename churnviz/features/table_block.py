"""Names the features of the user's tables, and derives those of dates.

A key is `KIND:TABLE[.COLUMN]:STATISTIC`. KIND selects the sentences that explain the feature.
"""

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import DAY
from churnviz.features import topics
from churnviz.features.block import FeatureBlock
from churnviz.formatting import format_column_label


class TableBlock(FeatureBlock):
    """Takes one value for each node of `view`, and keeps those of `nodes`."""

    def __init__(self, view: Dataset, nodes: np.ndarray, table: str) -> None:
        super().__init__()
        self._view, self._nodes, self._table = view, nodes, table

    def add_statistic(
        self, kind: str, column: str, statistic: str, label: str, values: np.ndarray
    ) -> None:
        path = list(filter(None, [self._table, column]))
        subject = ", ".join(path).replace("_", " ")
        key, title = f"{kind}:{'.'.join(path)}:{statistic}", format_column_label(subject)
        topic = topics.ATTRIBUTE_PREFIX + title
        if self._table:
            topic = topics.TABLE_PREFIXES.get(self._table, topics.EVENT_PREFIX) + subject
        self.add_feature(key, f"{title}, {label}", topic, values[self._nodes])

    def add_date(self, column: str, seconds: np.ndarray, is_scheduled: bool) -> None:
        """Add the days since each date in `seconds`, and if `is_scheduled` the days until it."""
        end, calendar = self._view.end, self._view.rule.calendar
        days = (seconds - end) / DAY
        self.add_statistic("date", column, "since", "days since", np.where(days < 0, -days, np.nan))
        for periods in (-1, 1, 2) if is_scheduled else (-1,):
            start, stop = sorted([end, calendar.shift(end, periods)])
            label = f"in the {'next' if periods > 0 else 'last'} {calendar.describe(abs(periods))}"
            is_within = (seconds >= start) & (seconds < stop)
            self.add_statistic("date", column, f"within_{periods}", label, is_within)
        if is_scheduled:
            days_until = np.where(days >= 0, days, np.nan)
            self.add_statistic("date", column, "until", "days until", days_until)


def take_rows(values: np.ndarray, rows: np.ndarray, default: float = np.nan) -> np.ndarray:
    """Return `values[rows]`, with `default` where a row is -1."""
    return np.where(rows >= 0, values[rows], default) if len(values) else rows * 0 + default
