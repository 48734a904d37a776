"""Features of a declared event table: recency, counts, trends, measures, categories and dates."""

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import to_float_seconds
from churnviz.data.timestamps import DAY
from churnviz.features.accounts import compare_with_peers
from churnviz.features.block import FeatureBlock, divide_or_nan
from churnviz.features.event_encoding import get_level_codes
from churnviz.features.history import SPANS, list_spans
from churnviz.features.row_aggregates import aggregate_measure, count_codes, count_rows
from churnviz.features.table_block import TableBlock, take_rows
from churnviz.features.table_spec import EventFeatureSpec


def build_event_features(
    view: Dataset, nodes: np.ndarray, spec: EventFeatureSpec, peer_groups: np.ndarray | None = None
) -> FeatureBlock:
    """Return the features of `nodes` at the end of `view`, for the table that `spec` names.

    `peer_groups` is the result of `find_peer_groups`.
    """
    rows = next(rows for schema, rows in view.events.items() if schema.name == spec.name)
    builder = _EventFeatureBuilder(view, rows, TableBlock(view, nodes, spec.name), peer_groups)
    builder.add_counts()
    for column in spec.measures:
        builder.add_measure(column, spec.has_extended_features)
    for column, levels in spec.levels.items():
        builder.add_category(column, levels)
    for column, is_scheduled in spec.dates.items():
        builder.add_date(column, is_scheduled)
    return builder.block


class _EventFeatureBuilder:
    def __init__(
        self, view: Dataset, rows: pd.DataFrame, block: TableBlock, peer_groups: np.ndarray | None
    ) -> None:
        self.block, self._rows, self._peer_groups = block, rows, peer_groups
        self._end, self._node_count = view.end, len(view.nodes)
        self._node, self._time = rows["node"].to_numpy(), rows["time"].to_numpy()
        self._spans = dict(zip(SPANS, list_spans(view.rule.calendar, view.end), strict=False))
        self._first_rows = {
            name: int(self._time.searchsorted(view.end - round(span.days * DAY)))
            for name, span in self._spans.items()
        } | {"all": 0}
        self._labels = {name: f"last {s.label}" for name, s in self._spans.items()} | {
            "all": "ever"
        }

    def add_counts(self) -> None:
        add, labels, spans = self.block.add_statistic, self._labels, self._spans
        by_span, last_rows = count_rows(self._node, [*self._first_rows.values()], self._node_count)
        counts = dict(zip(labels, by_span, strict=True))
        days_since = (self._end - take_rows(self._time, last_rows)) / DAY
        add("count", "", "days_since", "days since the last", days_since)
        for name, label in labels.items():
            add("count", "", name, label, counts[name])
        for name in ("short", "window"):
            expected = counts["long"] * spans[name].days / spans["long"].days
            label = f"{labels[name]} against the {labels['long']}"
            add("count", "", f"trend_{name}", label, (counts[name] + 1) / (expected + 1))
        step_ratio = (counts["window"] + 1) / (counts["double"] - counts["window"] + 1)
        add("count", "", "trend_step", "against the period before", step_ratio)
        for name in ("window", "double", "all"):
            self._add_peer_comparison("count", "", name, labels[name], counts[name])

    def add_measure(self, column: str, is_extended: bool) -> None:
        values, window = self._rows[column].to_numpy(), self._labels["window"]
        totals = aggregate_measure(self._node, values, self._first_rows["window"], self._node_count)
        mean = divide_or_nan(totals.total, totals.row_count)
        statistics = {
            "last": ("last value", totals.last),
            "mean": ("mean, ever", mean),
            "mean_window": (
                f"mean, {window}",
                divide_or_nan(totals.recent_total, totals.recent_row_count),
            ),
            "change": ("change since the value before", totals.last - totals.previous),
        }
        if is_extended:
            statistics |= {
                "sum": ("sum, ever", totals.total),
                "sum_window": (f"sum, {window}", totals.recent_total),
                "min": ("lowest value", totals.minimum),
                "max": ("highest value", totals.maximum),
            }
        for statistic, (label, result) in statistics.items():
            self.block.add_statistic("measure", column, statistic, label, result)
            if statistic in ("last", "mean", "sum"):
                self._add_peer_comparison("measure", column, statistic, label, result)

    def add_category(self, column: str, levels: list[str]) -> None:
        codes = get_level_codes(self._rows[column], levels)
        counts = {
            span: count_codes(self._node, codes, len(levels), first_row, self._node_count)
            for span, first_row in self._first_rows.items()
            if span in ("window", "all")
        }
        for code, level in enumerate(levels):
            for span, by_code in counts.items():
                statistic, label = f"{span}={level}", f"“{level}”, {self._labels[span]}"
                self.block.add_statistic("category", column, statistic, label, by_code[:, code])

    def add_date(self, column: str, is_scheduled: bool) -> None:
        seconds = to_float_seconds(self._rows[column])
        totals = aggregate_measure(self._node, seconds, 0, self._node_count)
        self.block.add_date(column, totals.last if is_scheduled else totals.maximum, is_scheduled)
        if not is_scheduled:
            delays = aggregate_measure(
                self._node, (seconds - self._time) / DAY, 0, self._node_count
            )
            mean_delay = divide_or_nan(delays.total, delays.row_count)
            self.block.add_statistic("date", column, "delay", "mean days after the row", mean_delay)
            blank_counts = np.bincount(self._node[np.isnan(seconds)], minlength=self._node_count)
            self.block.add_statistic("date", column, "blank", "rows without one", blank_counts)

    def _add_peer_comparison(
        self, kind: str, column: str, statistic: str, label: str, values: np.ndarray
    ) -> None:
        if self._peer_groups is not None:
            rank = compare_with_peers(values, self._peer_groups)
            label = f"{label}, rank among clients on the same terms"
            self.block.add_statistic(kind, column, f"{statistic}_rank", label, rank)
