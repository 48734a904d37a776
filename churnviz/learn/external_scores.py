"""Risk scores from the team's external model."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import DAY


def get_external_risk(data: Dataset, rows: pd.DataFrame) -> np.ndarray:
    """Return each row's latest score at its `cutoff`, NaN if stale. `rows` is sorted by cutoff."""
    if data.outside_scores.empty:
        return np.full(len(rows), np.nan)
    matched = pd.merge_asof(
        rows[["node", "cutoff"]].astype(np.int64),
        data.outside_scores.astype({"node": np.int64}),
        left_on="cutoff",
        right_on="time",
        by="node",
        tolerance=max(data.rule.calendar.max_activity_gap, 31 * DAY),
    )
    return matched["risk"].to_numpy(np.float64)
