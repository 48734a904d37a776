"""Top-N selection from a whole list by one of its columns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def select_first_rows(values: pd.Series, is_descending: bool, limit: int) -> np.ndarray:
    """Return the indices of the first `limit` of the sorted `values`. Stable, with nulls last.

    Text is compared without case, and a trailing number by magnitude: "c9" precedes "C10".
    """
    is_null = values.isna().to_numpy()
    rows = np.flatnonzero(~is_null)
    if values.dtype.kind in "biufM":
        keys = {"value": pa.array(values[~is_null])}
    else:
        text = pc.utf8_lower(pa.array(values[~is_null].astype("str"), pa.large_string()))
        prefix = pc.ascii_rtrim(text, "0123456789")
        keys = {"prefix": prefix, "length": pc.binary_length(text), "text": text}
    direction = "descending" if is_descending else "ascending"
    sort_keys = [*((name, direction) for name in keys), ("row", "ascending")]
    if len(rows):
        rows = rows[pc.select_k_unstable(pa.table(keys | {"row": rows}), limit, sort_keys)]
    return np.append(rows, np.flatnonzero(is_null)[: limit - len(rows)])
