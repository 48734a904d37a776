"""The typed rows of one file, before the files of its table are combined."""

from dataclasses import dataclass

import pandas as pd

from churnviz.data.settings import FileMapping


@dataclass(frozen=True, eq=False)
class TableFile:
    table: str
    name: str
    """The path in the data directory, followed by the title of any sheet or archive member."""
    rows: pd.DataFrame
    mapping: FileMapping
    file_hash: str = ""
    """The SHA-256 of the file, or "" for a DataFrame."""
    currency: str | None = None
    """The one currency that the file states for its amounts, unless `rates` converted them."""
