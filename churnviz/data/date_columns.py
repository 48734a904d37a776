"""Date columns of clients, accounts, snapshots and events: their type, and when they are known."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from churnviz.data.timestamps import NEVER

DATE_DTYPE = "datetime64[us]"
"""The dtype of a date column, in UTC with NaT for a blank. Parquet and DuckDB preserve it."""

_ADVANCE_PATTERN = re.compile(
    r"^ends_at$|renew|expir|matur|(^|_)(due|next|until)(_|$)"
    r"|(contract|commitment|term|trial|promo|promotion|discount|lock_in|fixed_rate)_?end"
    r"|end_of_(contract|commitment|term|trial)"
)
_PAST_PATTERN = re.compile(r"(^|_)(last|latest|previous|prior|renewed|expired|matured)(_|$)")


def is_date_column(values: pd.Series) -> bool:
    return values.dtype.kind == "M"


def is_known_in_advance(name: str, declared_names: Collection[str] = ()) -> bool:
    """Return whether the date column `name` is scheduled, as a contract's end is."""
    is_scheduled = _ADVANCE_PATTERN.search(name) and not _PAST_PATTERN.search(name)
    return name in declared_names or bool(is_scheduled)


def to_dates(seconds: np.ndarray | pd.Series) -> np.ndarray:
    """Convert int64 `seconds` to `DATE_DTYPE`. `NEVER` and `ALWAYS` become NaT."""
    seconds = np.asarray(seconds, np.int64)
    dates = np.where(np.abs(seconds) < NEVER, seconds, np.iinfo(np.int64).min)
    return dates.astype("datetime64[s]").astype(DATE_DTYPE)


def to_float_seconds(dates: pd.Series) -> np.ndarray:
    """Return the seconds since 1970 of a date column, with NaN for NaT."""
    return (dates.to_numpy(DATE_DTYPE) - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def hide_future_dates(
    table: pd.DataFrame, cutoff: int, declared_names: Collection[str]
) -> pd.DataFrame:
    """Blank the dates from `cutoff` on, except in the columns that are known in advance."""
    limit = np.datetime64(int(cutoff), "s")
    hidden = {
        str(name): table[name].mask(table[name] >= limit)
        for name, dtype in table.dtypes.items()
        if dtype.kind == "M" and not is_known_in_advance(str(name), declared_names)
    }
    return table.assign(**hidden) if hidden else table
