"""Writes the files that leave a workspace, each with an entry in the audit log."""

from pathlib import Path

import pandas as pd

from churnviz.files import open_atomic
from churnviz.formatting import format_quantity
from churnviz.workspace.audit import record_event
from churnviz.workspace.table_files import Tables, get_table_format, write_tables


def save_export(
    workspace: Path, content: pd.DataFrame | str | bytes, path: Path, subject: str, description: str
) -> None:
    """Write `content` atomically. A table takes the format that the suffix of `path` names.

    The entry is recorded before `path` is replaced, so no file is exported without one.
    """
    detail = f"{description} to {path.absolute()}"
    with open_atomic(path) as stream:
        if isinstance(content, pd.DataFrame):
            write_tables(content, get_table_format(path), stream)
            detail += f": {describe_tables(content)}"
        else:
            stream.write(content.encode() if isinstance(content, str) else content)
        stream.flush()
        record_event(workspace, "exported", subject, detail)


def describe_tables(tables: Tables) -> str:
    """Return the row count and the column names of each table, without any cell's value."""
    return "; ".join(
        f"{format_quantity(len(table), 'row')} of {', '.join(map(str, table.columns))}"
        for table in ([tables] if isinstance(tables, pd.DataFrame) else tables.values())
    )
