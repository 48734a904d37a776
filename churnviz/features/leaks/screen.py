"""Applies the leak screens that suit a column: undated, in dated rows, or in event rows."""

from functools import cached_property

import numpy as np
import pandas as pd

from churnviz.data.churn_names import LABEL_NAME
from churnviz.data.dataset import Dataset
from churnviz.data.date_columns import is_date_column, is_known_in_advance, to_float_seconds
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.timestamps import DAY
from churnviz.features.leaks import names, summaries
from churnviz.features.leaks.panel import OutcomePanel, SplitCounts, sample_clients

MAX_ODDS_RATIO = 10
"""A valid attribute rarely multiplies one period's odds of churn by more."""
MAX_STRONG_ODDS_RATIO = 50
"""The limit where valid values are stronger: a contract, a dated value, or all periods at once."""
MAX_PRECISION = 0.95
MAX_RECALL, MAX_STATE_RECALL = 0.9, 0.2
MIN_CHANGING_SHARE = 0.02
_LATEST_PERIOD_COUNT = 3


class LeakScreen:
    """Each `screen_` method returns the exclusion reason of a leaking column, or None."""

    def __init__(self, view: Dataset) -> None:
        self._view = view

    def screen_undated(self, name: str, values: pd.Series) -> str | None:
        """Screen `values`, which has one value for each node and was written at the export."""
        if is_date_column(values):
            return self._screen_undated_date(name, to_float_seconds(values))
        if self._separates_churners(name, values):
            return "it has no date and gives away who has already left"
        if pd.api.types.is_float_dtype(values):
            sample, table = values.iloc[self._nodes], self._summaries
            is_current = self._is_at_risk[self._nodes]
            if summary := summaries.find_tracked_summary(sample[is_current], table[is_current]):
                return f"it has no date and follows {summary} up to the day of the export"
            if summaries.is_running_total(sample, table, self._view.start):
                return "it has no date and is a total that grows up to the day of the export"
        if not names.CONTRACT.search(name) and self._predicts_exit_time(values):
            return "it has no date and gives away when past clients left"
        return None

    def screen_dated(self, rows: pd.DataFrame, time_column: str) -> DatedRowScreen:
        """Return the screen for the columns of `rows`, which is sorted by `time_column`."""
        return DatedRowScreen(self, rows, time_column, len(self._view.nodes))

    @cached_property
    def panel(self) -> OutcomePanel:
        return OutcomePanel.from_dataset(self._view, self._nodes)

    def _separates_churners(self, name: str, values: pd.Series) -> bool:
        limit = MAX_STRONG_ODDS_RATIO if names.CONTRACT.search(name) else MAX_ODDS_RATIO
        counts = self.panel.count_splits(values.iloc[self.panel.node])
        if any((counts.compute_odds_ratios(group) > limit).any() for group in self._period_groups):
            return True
        nodes = np.union1d(self._nodes[self._is_at_risk[self._nodes]], self._exits["node"])
        has_left, stratum = ~self._is_at_risk[nodes], np.zeros(len(nodes), int)
        counts = SplitCounts.from_values(values.iloc[nodes], has_left, stratum)
        return bool((counts.compute_odds_ratios() > limit / 10 * MAX_STRONG_ODDS_RATIO).any())

    def _screen_undated_date(self, name: str, seconds: np.ndarray) -> str | None:
        if names.NOTICE.search(name):
            return None
        panel = self.panel
        days = (panel.cutoffs[panel.period] - seconds[panel.node]) / DAY
        if is_known_in_advance(name, self._view.metadata.advance_dates):
            # If each renewal overwrites the date, then only churners' dates are ever reached.
            is_reached = days > -self._view.rule.days
            counts = panel.count_splits(pd.Series(is_reached, dtype=float))
            reached_nodes = np.unique(panel.node[is_reached])
            is_overwritten = self._is_at_risk[reached_nodes].sum() < 0.1 * len(reached_nodes)
            is_leak = is_overwritten and (counts.compute_odds_ratios() > MAX_ODDS_RATIO).any()
        else:
            counts = panel.count_splits(pd.Series(np.where(days > 0, days, np.nan)))
            is_leak = (counts.compute_odds_ratios() > MAX_ODDS_RATIO).any()
            is_leak = is_leak or self._predicts_exit_time(pd.Series(seconds))
        return "it is the latest date at the export, and gives away who left" if is_leak else None

    def _predicts_exit_time(self, values: pd.Series) -> bool:
        node, start, end = (self._exits[name].to_numpy() for name in ("node", "start", "end"))
        return summaries.predicts_exit_time(values.iloc[node], end, start)

    @cached_property
    def _period_groups(self) -> list[np.ndarray]:
        """All periods; the latest, in which a leak is strongest; and all but the highest churn
        rates, which may be other ends such as a term's."""
        sizes = np.bincount(self.panel.period)
        rates = np.bincount(self.panel.period, self.panel.churned) / np.maximum(sizes, 1)
        periods = np.arange(len(sizes))
        return [periods, periods[-_LATEST_PERIOD_COUNT:], rates.argsort()[: len(rates) * 3 // 4]]

    @cached_property
    def _nodes(self) -> np.ndarray:
        return sample_clients(self._view)

    @cached_property
    def _is_at_risk(self) -> np.ndarray:
        return np.bincount(get_at_risk_nodes(self._view), minlength=len(self._view.nodes)) > 0

    @cached_property
    def _exits(self) -> pd.DataFrame:
        """The last tenure interval of each sampled client who has churned and not returned."""
        tenures = self._view.tenures
        is_exit = tenures.is_churn & ~self._is_at_risk[tenures.node]
        is_exit &= np.isin(tenures.node, self._nodes)
        table = pd.DataFrame({name: getattr(tenures, name) for name in ("node", "start", "end")})
        return table[is_exit].drop_duplicates("node", keep="last")

    @cached_property
    def _summaries(self) -> pd.DataFrame:
        return summaries.compute_event_summaries(self._view).iloc[self._nodes]


class DatedRowScreen:
    """Screens the columns of one table whose rows have a node and a time."""

    def __init__(
        self, screen: LeakScreen, rows: pd.DataFrame, time_column: str, node_count: int
    ) -> None:
        self._screen, self._rows, self._node_count = screen, rows, node_count
        self._node, self._time = rows["node"].to_numpy(), rows[time_column].to_numpy()

    def screen_column(self, name: str) -> str | None:
        values = self._rows[name]
        if (constants := self._get_constant_values(values)) is not None:
            # A value that is copied into all of a client's rows is as of the export.
            return self._screen.screen_undated(name, constants)
        return self.screen_next_period(name)

    def screen_next_period(self, name: str) -> str | None:
        """Test whether the value in a client's latest row is the label of the next period."""
        panel, rows = self._examples
        values = self._rows[name].iloc[rows]
        if is_date_column(values):
            days = (panel.cutoffs[panel.period] - to_float_seconds(values)) / DAY
            values = pd.Series(np.where(days > 0, days, np.nan))
        is_label = bool(LABEL_NAME.search(name))
        if not is_label and is_announcement(name, values[panel.churned]):
            return None
        counts = panel.count_splits(values)
        min_recall = MAX_STATE_RECALL if names.STATE.search(name) else MAX_RECALL
        is_certain = (counts.precision >= MAX_PRECISION) & (counts.recall >= min_recall)
        is_strong = counts.compute_odds_ratios() > MAX_STRONG_ODDS_RATIO
        if (is_strong & (is_certain | is_label)).any():
            return "it gives away who leaves in the period after its row"
        return None

    @cached_property
    def _examples(self) -> tuple[OutcomePanel, np.ndarray]:
        """The examples that have an earlier row, and the latest such row of each."""
        rows = self._screen.panel.find_latest_rows(self._node, self._time, self._node_count)
        return self._screen.panel.select_rows(rows >= 0), rows[rows >= 0]

    @cached_property
    def _sampled_rows(self) -> np.ndarray:
        """The rows of the panel's clients, or an even sample of a million of them."""
        is_sampled = np.bincount(self._screen.panel.node, minlength=self._node_count) > 0
        rows = np.flatnonzero(is_sampled[self._node])
        return rows[:: len(rows) // 1_000_000 + 1]

    def _get_constant_values(self, values: pd.Series) -> pd.Series | None:
        """Return each node's first value if hardly any client's value changes, blanks aside."""
        rows = self._sampled_rows
        table = pd.DataFrame({"code": pd.factorize(values.iloc[rows])[0], "node": self._node[rows]})
        is_filled = table["code"] >= 0
        codes = table[is_filled].groupby("node")["code"].agg(["size", "min", "max"])
        # Of the clients with a value, many must repeat it, and few may have blanks beside it.
        row_counts = table.groupby("node").size()[codes.index]
        is_repeated = codes["size"] > 1
        if is_repeated.sum() <= len(codes) / 4 or codes["size"].sum() < 0.9 * row_counts.sum():
            return None
        is_changing = (codes["min"] != codes["max"])[is_repeated]
        # A rare flag changes for few clients, but for nearly all who ever have it.
        is_unusual = codes[["min", "max"]].ne(codes["min"].mode()[0]).any(axis=1)[is_repeated]
        if is_changing.sum() > MIN_CHANGING_SHARE * is_unusual.sum():
            return None
        first_rows = pd.Series(self._node).where(values.notna().to_numpy()).dropna()
        first_rows = first_rows.drop_duplicates()
        constants = values.iloc[first_rows.index].set_axis(first_rows.astype(int))
        return constants.reindex(pd.RangeIndex(self._node_count))


def is_announcement(name: str, churner_values: pd.Series) -> bool:
    """Return whether `name`, or the usual text among churners, is a notice or a contract term."""
    is_text = pd.api.types.is_string_dtype(churner_values)
    texts = [name, *(churner_values.mode()[:1] if is_text else [])]
    return any(names.NOTICE.search(text) or names.CONTRACT.search(text) for text in texts)
