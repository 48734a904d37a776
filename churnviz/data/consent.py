"""What one export states about each client's consent. A blank cell is no statement.

The table has one row for each client with a statement, regardless of the as-of date:

- `client_id`, and `is_opted_out` (false for an explicit "no");
- `time`: the row's `valid_from` if `is_dated`, else the midnight after the export's last event;
- `file_hash`: the SHA-256 of the statement's file, or "" for a DataFrame.
"""

from pathlib import Path

import pandas as pd

CONSENT_COLUMNS = {
    "client_id": "str",
    "is_opted_out": "bool",
    "time": "int64",
    "is_dated": "bool",
    "file_hash": "category",
}


def create_empty_consent_table() -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in CONSENT_COLUMNS.items()})


def read_consent_table(data_directory: Path) -> pd.DataFrame:
    """Read the table that `Dataset.save` wrote. A format 1 run has none."""
    path = data_directory / "consent.parquet"
    return pd.read_parquet(path) if path.exists() else create_empty_consent_table()
