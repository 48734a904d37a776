"""The in-memory DuckDB database in which queries run."""

import duckdb


def connect_duckdb(**settings: str | int) -> duckdb.DuckDBPyConnection:
    """Return a connection that downloads nothing and prints no progress bar. It writes no file
    unless `settings` has a `temp_directory`."""
    defaults: dict[str, str | int] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    database = duckdb.connect(config={**defaults, **settings})
    return database.execute("SET enable_progress_bar = false")
