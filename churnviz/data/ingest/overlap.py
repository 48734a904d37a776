"""Combines the files of an event table, so that an event in several exports counts once."""

from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from churnviz.data.ingest import file_order
from churnviz.data.ingest.concatenation import concatenate_frames
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.question import AmbiguousInputError
from churnviz.data.settings import DatasetSettings
from churnviz.data.timestamps import DAY

_KEY_COLUMNS = ("client_id", "account_id", "source", "target", "time")
_MIN_SHARE = 0.8
_MIN_SAMPLE_ROWS = 200

type RowPairs = tuple[np.ndarray, np.ndarray]
"""Indices into the concatenated events: of rows in one file, and of their copies in another."""


def merge_event_files(
    files: list[TableFile], settings: DatasetSettings, report: IngestReport
) -> pd.DataFrame:
    """Concatenate `files`. Equal rows within one file are distinct events.

    Two files are exports of the same events if they share most rows in their common time range.
    Then a row of both counts once, with the newer file's values. Shards of a table lose no row.
    """
    events = concatenate_frames([file.rows for file in files])
    if len(files) == 1 or settings.overlap == "keep":
        return events
    time, is_kept = events["time"].to_numpy(), np.ones(len(events), bool)
    edges = np.cumsum([0, *(len(file.rows) for file in files)])
    slices = {f: slice(*edges[i : i + 2]) for i, f in enumerate(files) if len(f.rows)}
    spans = {file: (time[rows].min(), time[rows].max()) for file, rows in slices.items()}
    ordered, restated_count = sorted(spans, key=lambda file: spans[file][::-1]), 0

    def select_rows(file: TableFile, first: int, last: int) -> np.ndarray:
        times = time[slices[file]]
        return slices[file].start + np.flatnonzero((times >= first) & (times <= last))

    for pair in combinations(ordered, 2):
        first, last = max(spans[f][0] for f in pair), min(spans[f][1] for f in pair)
        if first > last or not is_kept[slices[pair[0]]].any():
            continue
        middle = (first + last) // 2, (first + last) // 2 + (last - first) // 50
        sample = _Overlap(events, *(select_rows(file, *middle) for file in pair))
        is_large = settings.overlap != "once" and sample.size > _MIN_SAMPLE_ROWS
        if not (is_large and sample.classify() == "distinct"):
            overlap = _Overlap(events, *(select_rows(file, first, last) for file in pair))
            relation = overlap.classify() if overlap.size else "distinct"
            if relation == "ambiguous" and settings.overlap == "auto":
                raise _create_overlap_error(*pair)
            if relation == "distinct" and settings.overlap != "once":
                continue
            if relation == "ambiguous" and settings.overlap == "newest":
                first, last = first - DAY, last + DAY  # The files may differ in their time zone.
                overlap = _Overlap(events, *(select_rows(file, first, last) for file in pair))
            old, new = overlap.pair_rows(overlap.columns)
            if relation == "same" or settings.overlap == "newest":
                stale, current = overlap.pair_restated_rows((old, new), first, last)
                if len(stale) and _is_first_newer(pair, ordered, spans, settings, len(stale)):
                    stale, current = current, stale
                restated_count += int(is_kept[stale].sum())
                old, new = np.append(old, stale), np.append(new, current)
            _fill_blanks(events, old, new)
            is_kept[old] = False
    table, repeated_count = files[0].table, int((~is_kept).sum()) - restated_count
    report.record_rejected(table, "already in another file, so counted once", repeated_count)
    report.record_rejected(table, "corrected by a newer file", restated_count)
    return events if is_kept.all() else events[is_kept].reset_index(drop=True)


class _Overlap:
    """The rows `old` and `new` of two files in a common time range."""

    def __init__(self, events: pd.DataFrame, old: np.ndarray, new: np.ndarray) -> None:
        self.events, self.old, self.new = events, old, new
        self.size = min(len(old), len(new))
        self.columns = [
            name
            for name, values in events.items()
            if all(values.iloc[rows].notna().any() for rows in (old, new))
        ]
        self.keys = [name for name in self.columns if name in _KEY_COLUMNS]

    def classify(self) -> Literal["same", "distinct", "ambiguous"]:
        if len(self.keys) < 2:
            return "distinct"
        equal_share = self._get_share(self.columns)
        if equal_share >= _MIN_SHARE:
            return "same"
        if self.size >= 5 and self._get_share(self.keys) >= _MIN_SHARE:
            # With dates alone, different events of one client coincide by chance.
            has_clock = len(np.unique(self.events["time"].to_numpy()[self.new] % DAY)) > 3
            labels = [name for name in self.columns if self.events[name].dtype != np.float64]
            if has_clock and equal_share >= 0.5:
                return "same"
            if has_clock or equal_share >= 0.5 or self._get_share(labels) >= 0.98:
                return "ambiguous"
        # The same events in another time zone, or with the time of day removed.
        values = [name for name in self.columns if name != "time"]
        if self.size >= 20 and len(values) >= len(self.keys):
            is_varied = self._hash_rows(self.new, values).nunique() >= 0.9 * len(self.new)
            if is_varied and self._get_share(values) >= _MIN_SHARE:
                return "ambiguous"
        return "distinct"

    def pair_rows(self, columns: list[str], rows: RowPairs | None = None) -> RowPairs:
        """Pair the rows that are equal in `columns`, each row at most once."""
        old, new = rows or (self.old, self.new)
        hashes = (self._hash_rows(indices, columns) for indices in (old, new))
        keys = [h.to_numpy() + h.groupby(h).cumcount().to_numpy(np.uint64) for h in hashes]
        _, old_indices, new_indices = np.intersect1d(keys[0], keys[1], return_indices=True)
        return old[old_indices], new[new_indices]

    def pair_restated_rows(self, equal: RowPairs, first: int, last: int) -> RowPairs:
        """Pair the rows outside `equal` that have the same ids and time, or differ in one cell."""
        old, new = np.setdiff1d(self.old, equal[0]), np.setdiff1d(self.new, equal[1])
        subsets = [[name for name in self.columns if name != other] for other in self.columns]
        subsets = [s for s in subsets if len(s) >= 2]
        subsets.sort(key=lambda columns: not set(self.keys) <= set(columns))
        subsets.insert(len(self.columns) - len(self.keys), self.keys)
        time, pairs = self.events["time"].to_numpy(), []
        for columns in subsets:
            if "time" not in columns:  # An export may hold only a part of its first or last day.
                old, new = (rows[(time[rows] > first) & (time[rows] < last)] for rows in (old, new))
            pairs.append(self.pair_rows(columns, (old, new)))
            old, new = np.setdiff1d(old, pairs[-1][0]), np.setdiff1d(new, pairs[-1][1])
        return np.concatenate([p[0] for p in pairs]), np.concatenate([p[1] for p in pairs])

    def _get_share(self, columns: list[str]) -> float:
        return len(self.pair_rows(columns)[0]) / self.size

    def _hash_rows(self, rows: np.ndarray, columns: list[str]) -> pd.Series:
        cells = {name: self.events[name].iloc[rows] for name in columns}
        encoded = {n: c.cat.codes if c.dtype == "category" else c for n, c in cells.items()}
        return pd.util.hash_pandas_object(pd.DataFrame(encoded), index=False)


def _fill_blanks(events: pd.DataFrame, dropped: np.ndarray, kept: np.ndarray) -> None:
    """Copy into the blank cells of the `kept` rows the values of their `dropped` copies."""
    for index, name in enumerate(events):
        is_blank = events[name].iloc[kept].isna().to_numpy()
        if is_blank.any():
            events.iloc[kept[is_blank], index] = events[name].iloc[dropped[is_blank]].array


def _is_first_newer(
    pair: tuple[TableFile, TableFile],
    files: list[TableFile],
    spans: dict[TableFile, tuple[int, int]],
    settings: DatasetSettings,
    row_count: int,
) -> bool:
    """`pair` is sorted by last event. A file within the other's span may be a later re-export."""
    (start, stop), (other_start, other_stop) = (spans[file] for file in pair)
    for ranks in (
        file_order.rank_by_name([file.name for file in pair]),
        [0, 1] if other_stop > stop and other_start >= start else None,
        file_order.rank_by_settings(list(pair), settings) if settings.file_order else None,
    ):
        if ranks and ranks[0] != ranks[1]:
            return ranks[0] > ranks[1]
    stated = file_order.rank_by_settings(files, settings) if settings.file_order else None
    known = dict(zip(files, stated or [0] * len(files), strict=True))
    raise AmbiguousInputError(
        file_order.describe_conflict(pair, f"{row_count:,} of their rows"),
        file_order.create_order_choices(known, pair, settings),
    )


def _create_overlap_error(first: TableFile, second: TableFile) -> AmbiguousInputError:
    return AmbiguousInputError(
        f"In the time that {first.name} and {second.name} both cover, most rows agree in some "
        "cells and differ in others. If they are the same events, those would count twice.",
        {
            "They are the same events, and the newer file is right": {"overlap": "newest"},
            "They are different events, unless all cells are equal": {"overlap": "once"},
        },
    )
