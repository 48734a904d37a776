"""The rule, labels and split of a flat table's Dataset.

The table says who left, but not when. Each exit is dated one second before the as-of date, and the
labelled examples one assumed period before it.
"""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import NEVER
from churnviz.errors import InputError

KNOWN_OUTCOME_COLUMN = "is_outcome_known"
"""The column of `Dataset.nodes` that is False where `churned` was blank."""
MIN_CLASS_COUNT = 10


def get_labels(data: Dataset) -> pd.Series:
    """Return 1 for a churner and 0 for a stayer, by node. Blanks and deaths have no label."""
    tenures = data.tenures
    has_stayed = (tenures.end == NEVER) & data.nodes[KNOWN_OUTCOME_COLUMN].to_numpy()[tenures.node]
    return pd.Series(tenures.is_churn, tenures.node, np.float32)[tenures.is_churn | has_stayed]


def get_training_cutoff(data: Dataset) -> int:
    return data.rule.calendar.shift(data.end, -1)


def require_both_classes(data: Dataset) -> None:
    labels = get_labels(data)
    if min(churner_count := int(labels.sum()), len(labels) - churner_count) < MIN_CLASS_COUNT:
        raise InputError(
            f"{churner_count:,} of {len(labels):,} clients with a known outcome left. Learning "
            f"takes at least {MIN_CLASS_COUNT} who left and {MIN_CLASS_COUNT} who stayed."
        )


def require_dated(data: Dataset, subject: str) -> None:
    """Raise InputError for a flat table. `subject` is a plural noun phrase."""
    if data.rule.is_undated:
        raise InputError(
            f"{subject} need dated events, and this data is a flat table. Add a transactions or "
            "monthly snapshots file."
        )
