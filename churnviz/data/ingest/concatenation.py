"""Concatenates the files of one table."""

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from churnviz.data.ingest.report import IngestReport
from churnviz.data.timestamps import NEVER

_BLANK_BY_KIND = {"time": NEVER, "number": np.nan, "flag": False}
_KIND_BY_DTYPE = {"i": "time", "f": "number", "b": "flag", "O": "text"}


def concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `frames`. A column is blank in the rows of a frame that lacks it."""
    if len(frames) == 1:
        return frames[0]
    columns = {}
    kinds = {name: _KIND_BY_DTYPE[frame[name].dtype.kind] for frame in frames for name in frame}
    for name, kind in kinds.items():
        if len({frame[name].dtype.kind for frame in frames if name in frame}) > 1:
            # Floats in a Parquet file, and text of a type still to be inferred in a CSV file.
            kind, dtypes = "text", ({name: "str"}, {name: "category"})
            frames = [f.astype(dtypes[0]).astype(dtypes[1]) if name in f else f for f in frames]
        chunks = [f[name] if name in f else create_blank_column(kind, len(f)) for f in frames]
        concatenate = np.concatenate if kind in _BLANK_BY_KIND else union_categoricals
        columns[name] = concatenate(chunks)
    return pd.DataFrame(columns, copy=False)


def create_blank_column(kind: str, row_count: int) -> np.ndarray | pd.Categorical:
    if kind in _BLANK_BY_KIND:
        return np.full(row_count, _BLANK_BY_KIND[kind])
    return pd.Categorical.from_codes(np.full(row_count, -1, np.int8), pd.Index([], dtype="str"))


def merge_latest_rows(
    table: str, frames: list[pd.DataFrame], keys: list[str], report: IngestReport
) -> pd.DataFrame:
    """Return one row per key. Each value comes from the last file with that key and column."""
    rows = concatenate_frames(frames)
    if len(frames) == 1 or rows.empty:
        return rows
    group = rows.groupby([key for key in keys if key in rows], dropna=False, sort=False).ngroup()
    file_index = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    merged = {}
    for name in rows:
        has_column = np.array([name in frame for frame in frames])[file_index]
        latest = group.iloc[np.argsort(has_column, kind="stable")].drop_duplicates(keep="last")
        merged[name] = rows[name].iloc[latest.sort_values().index].reset_index(drop=True)
    report.record_rejected(table, "updated by a later file", int(group.duplicated().sum()))
    return pd.DataFrame(merged)
