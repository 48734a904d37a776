"""Maps ids, which are categorical text, to dense indices in order of first appearance."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.memory_map import iter_slices
from churnviz.data.spill import map_chunks
from churnviz.data.timestamps import NEVER

type IdOccurrences = list[tuple[pd.Series, pd.Series | np.ndarray]]
"""Columns of ids, each with the times at which its rows became known."""


class IdIndex:
    def __init__(self, occurrences: IdOccurrences) -> None:
        categories = [ids.cat.categories for ids, _ in occurrences]
        codes, names = pd.factorize(
            categories[0].astype("str").append([c.astype("str") for c in categories[1:]])
        )
        first_seen = np.full(len(names), NEVER)
        first_times = np.concatenate([_compute_first_times(*pair) for pair in occurrences])
        np.minimum.at(first_seen, codes, first_times)
        keys = pa.table({"first_seen": first_seen, "id": _to_arrow(names)})
        order = pc.sort_indices(keys, [("first_seen", "ascending"), ("id", "ascending")])
        order = order.to_numpy()[: np.count_nonzero(first_seen < NEVER)].astype(np.int64)
        self.ids, self.first_seen = names.take(order), first_seen[order]
        indices = np.full(len(names), -1, np.int32)
        indices[order] = np.arange(len(order))
        bounds = np.cumsum(list(map(len, categories)))[:-1]
        self._known = list(zip(categories, np.split(indices[codes], bounds), strict=True))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"id": self.ids, "first_seen": self.first_seen})

    def encode(self, ids: pd.Series) -> np.ndarray:
        """Return the index of each of `ids` as int32, or -1."""
        indices = np.append(self._find_categories(ids.cat.categories), np.int32(-1))
        return map_chunks(indices.take, get_codes(ids))

    def compute_earliest_times(self, occurrences: IdOccurrences) -> np.ndarray:
        """Return each id's earliest time in `occurrences`, or `NEVER`."""
        earliest = np.full(len(self.ids) + 1, NEVER)
        for ids, times in occurrences:
            indices = self._find_categories(ids.cat.categories)
            np.minimum.at(earliest, indices, _compute_first_times(ids, times))
        return earliest[:-1]

    def _find_categories(self, categories: pd.Index) -> np.ndarray:
        known = (indices for names, indices in self._known if names is categories)
        return find_ids(self.ids, categories) if (indices := next(known, None)) is None else indices


def find_ids(index: pd.Index, ids: pd.Index | pd.Series) -> np.ndarray:
    """Return `index.get_indexer(ids)`, which would convert both to Python strings."""
    if not len(ids):
        return np.zeros(0, np.int32)
    return pc.index_in(_to_arrow(ids), _to_arrow(index)).fill_null(-1).to_numpy()


def get_codes(values: pd.Series) -> np.ndarray:
    """Return the codes of categorical `values`, without a copy."""
    return pd.Categorical(values, copy=False).codes


def _to_arrow(ids: pd.Index | pd.Series) -> pa.Array:
    return pa.array(ids.astype("str"), pa.large_string())


def _compute_first_times(ids: pd.Series, times: pd.Series | np.ndarray) -> np.ndarray:
    """Return the earliest of `times` for each category of `ids`."""
    first_times = np.full(len(ids.cat.categories) + 1, NEVER)  # The last is for blank ids.
    codes, times = get_codes(ids), np.asarray(times, np.int64)
    for rows in iter_slices(len(codes)):
        np.minimum.at(first_times, codes[rows], times[rows])
    return first_times[:-1]
