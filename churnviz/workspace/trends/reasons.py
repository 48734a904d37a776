"""The recorded reasons for which tenure intervals ended."""

import numpy as np
import pandas as pd

from churnviz.workspace.queries.client_groups import MISSING_LABEL
from churnviz.workspace.trends.history import TenureHistory
from churnviz.workspace.trends.periods import Period


def count_exit_reasons(history: TenureHistory, period: Period | None) -> pd.DataFrame:
    """Return `reason`, `is_churn` and `exit_count` in `period`, or in all months if it is None.

    Churn comes first, then the most frequent reason.
    """
    rows = select_exits(history, period)
    exits = pd.DataFrame({"reason": get_reasons(history, rows), "is_churn": history.is_churn[rows]})
    counts = exits.groupby(["reason", "is_churn"]).size().reset_index(name="exit_count")
    return counts.sort_values(["is_churn", "exit_count"], ascending=False, ignore_index=True)


def select_exits(history: TenureHistory, period: Period | None) -> np.ndarray:
    months = period.months if period else history.months
    start, stop = max(months.start, history.months.start), min(months.stop, history.months.stop)
    return np.flatnonzero((history.end_month >= start) & (history.end_month < stop))


def get_reasons(history: TenureHistory, rows: np.ndarray) -> pd.Categorical:
    reasons = history.reason[rows]
    categories = reasons.categories.astype("str").union([MISSING_LABEL], sort=False)
    return reasons.set_categories(categories).fillna(MISSING_LABEL)
