"""Vectorized membership test for client ids."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def is_member(ids: pd.Series, others: pd.Series | pd.Index) -> pd.Series:
    """Return `ids.isin(others)`, without the Python loop that pandas uses for strings."""
    values, value_set = (pa.array(array, pa.large_string()) for array in (ids, others))
    if len(values) < len(value_set):
        # Hashing costs far more than probing, so only the shorter array is hashed.
        value_set = value_set.filter(pc.is_in(value_set, values))
    return pd.Series(pc.is_in(values, value_set).to_numpy(zero_copy_only=False), ids.index)
