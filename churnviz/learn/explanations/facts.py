"""A fact is one sentence template, with its values for every scored client."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from string.templatelib import Template

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.dataset import Dataset
from churnviz.features.block import Feature
from churnviz.features.history import list_spans
from churnviz.formatting import format_count, format_money, format_percent, format_quantity

MIN_RATIO = 1.25
"""A value within this factor of its reference is not notable."""


@dataclass(frozen=True, eq=False)
class Fact:
    topic: str
    case: np.ndarray
    """What the sentence says of each client, as an integer such as 1 for "above" and -1 for
    "below". It is 0 where the sentence is true but not notable, and NaN where it does not apply."""
    template: Template
    """An array in it has one value per client. A format spec is `money`, `number`, `percent`,
    `count`, `duration` (of days), or a noun to count: `{days:day}` gives "1 day" or "3 days"."""
    is_monotonic: bool = False
    """Whether "above" can only be a reason for a higher risk, and "below" for a lower one."""
    has_priority: bool = True
    """Whether an earlier explanatory fact of its topic is preferred, even if it explains less."""
    group: str = ""
    """Topics whose facts share a group tell the same story, so only one of them is a reason."""

    def format_rows(self, rows: np.ndarray, currency: str) -> pa.Array:
        """Return the sentences of `rows`, formatting each distinct value once."""
        parts = []
        for part in self.template:
            if isinstance(part, str):
                parts.append(part)
                continue
            format_value = _get_formatter(part.format_spec, currency)
            if np.ndim(part.value):
                codes, values = pd.factorize(part.value[rows], use_na_sentinel=False)
                parts.append(pa.array(map(format_value, values.tolist()), pa.string()).take(codes))
            else:
                parts.append(format_value(part.value))
        return pc.binary_join_element_wise(pa.repeat("", len(rows)), *parts, "")


@dataclass(frozen=True, eq=False)
class ScoredClients:
    """The clients at risk at `data.end`, and their features by key."""

    data: Dataset
    rows: pd.DataFrame
    """`node` and `community`, aligned with `values`."""
    features: list[Feature]
    values: np.ndarray

    def __contains__(self, key: str) -> bool:
        return key in self._column_by_key

    def __getitem__(self, key: str) -> np.ndarray:
        return np.array(self.values[:, self._column_by_key[key]])

    @cached_property
    def span_labels(self) -> list[str]:
        """The lengths of the `window`, `double` and `long` spans, to follow "the last"."""
        spans = list_spans(self.data.rule.calendar, self.data.end)[2:]
        return [span.label.removeprefix("1 ") for span in spans]

    @cached_property
    def features_by_topic(self) -> dict[str, list[Feature]]:
        groups: dict[str, list[Feature]] = {}
        for feature in self.features:
            groups.setdefault(feature.topic, []).append(feature)
        return groups

    @cached_property
    def _column_by_key(self) -> dict[str, int]:
        return {feature.key: index for index, feature in enumerate(self.features)}


def compare_values(values: np.ndarray, reference: np.ndarray | float) -> np.ndarray:
    """Return the `Fact.case` of `values` against `reference`: 1, -1, 0 if close, NaN if missing."""
    difference = values - reference
    is_notable = abs(difference) > (MIN_RATIO - 1) * np.minimum(abs(values), np.abs(reference))
    return np.sign(difference) * is_notable


def compare_counts(counts: np.ndarray, reference: np.ndarray | float) -> np.ndarray:
    """Like `compare_values`, but a difference of 1 is never notable."""
    return compare_values(counts, reference) * (abs(counts - reference) > 1)


def restrict_case(mask: np.ndarray, case: np.ndarray | int = 1) -> np.ndarray:
    """Return a `Fact.case` that applies only within `mask`."""
    return np.where(mask, case, np.float32(np.nan))


def compute_median(values: np.ndarray) -> float:
    """Return the typical client's value: the lower median, ignoring NaN."""
    return float(pd.Series(values).quantile(0.5, interpolation="lower"))


def select_text(mask: np.ndarray, if_true: str, if_false: str = "") -> pd.Categorical:
    return pd.Categorical.from_codes(mask.astype(np.int8), [if_false, if_true])


def _get_formatter(spec: str, currency: str) -> Callable[..., str]:
    formatters: dict[str, Callable[..., str]] = {
        "": str,
        "money": lambda amount: format_money(amount, currency) if amount else "nothing",
        "number": lambda value: f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}",
        "percent": format_percent,
        "count": format_count,
        "duration": _format_duration,
    }
    return formatters.get(spec, partial(format_quantity, noun=spec))


def _format_duration(days: float) -> str:
    if days < 90:
        return format_quantity(max(round(days), 1), "day")
    if days < 730:
        return format_quantity(round(days / 30.4), "month")
    return format_quantity(days // 365, "year")
