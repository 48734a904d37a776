"""Database URLs and connections. No password leaves this module, not even in an error."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

lazy import adbc_driver_postgresql.dbapi as adbc_postgresql
lazy import adbc_driver_sqlite.dbapi as adbc_sqlite
lazy import fsspec
lazy import sqlalchemy as sa
lazy from adbc_driver_manager import dbapi

from churnviz.errors import InputError

CONNECTION_PREFIX = "connection:"
_VARIABLE_PREFIX = "CHURNVIZ_CONNECTION_"
_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_SQLITE_TIMEOUT_SECONDS = 60
_SECRET_KEY = re.compile(r"(?i)pass|pwd|secret|token|key|odbc_connect")
_READ_ONLY_STATEMENTS = {
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "mysql": "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
    "mariadb": "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
    "sqlite": "BEGIN",
}


class QueryError(Exception):
    """A database failed while it sent rows. `open_arrow_cursor` converts it to an InputError."""


def list_connection_names() -> list[str]:
    """Return the names of the connections that the operator configured in the environment."""
    variables = (name for name in os.environ if name.startswith(_VARIABLE_PREFIX))
    return sorted(name.removeprefix(_VARIABLE_PREFIX).lower() for name in variables)


def resolve_location(location: str | Path) -> str:
    """Return the URL of `connection:NAME`, and any other `location` as it is."""
    if not (text := str(location)).startswith(CONNECTION_PREFIX):
        return text
    variable = _VARIABLE_PREFIX + text.removeprefix(CONNECTION_PREFIX).upper()
    if variable not in os.environ:
        raise InputError(f"There is no such connection: set {variable} to its URL.")
    return os.environ[variable]


def is_url(location: str | Path) -> bool:
    return bool(re.match(r"[\w+.-]{2,}://", resolve_location(location)))


def is_database(location: str | Path) -> bool:
    """Return whether `location` is a SQLAlchemy URL or the path of a SQLite file."""
    text = resolve_location(location)
    if is_url(text):
        return text.partition("://")[0] not in fsspec.available_protocols()
    return text.lower().endswith(_SQLITE_SUFFIXES) and not Path(text).is_dir()


def parse_url(location: str | Path) -> sa.URL:
    """Parse `location`. A password of the form `${NAME}` is read from that variable."""
    if not is_url(text := resolve_location(location)):
        return sa.URL.create("sqlite", database=text)
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        url = None
    # An unescaped @ in a password would put the rest of it in the host name.
    if url is None or "@" in (url.host or "") + (url.database or "") * bool(url.host):
        raise InputError(
            "The database URL is invalid. Write it as postgresql://user:${VARIABLE}@host/name."
        )
    if match := re.fullmatch(r"\$\{(\w+)\}", url.password or ""):
        if match[1] not in os.environ:
            raise InputError(f"The password's environment variable {match[1]} is not set.")
        url = url.set(password=os.environ[match[1]])
    is_postgresql = url.drivername in ("postgres", "postgresql")
    return url.set(drivername="postgresql+psycopg") if is_postgresql else url


def describe_database(location: str | Path) -> str:
    """Return the URL without its user, password and options."""
    url = parse_url(location)
    return f"{url.get_backend_name()}://{url.host or ''}/{url.database or ''}"


@contextmanager
def open_transaction(location: str | Path, *, is_read_only: bool) -> Iterator[sa.Connection]:
    """Yield a connection in one transaction. Only a writable one that succeeds is committed."""
    url = parse_url(location)
    try:
        engine = _create_engine(url, is_read_only)
    except ImportError, sa.exc.NoSuchModuleError:
        raise _create_driver_error(url) from None
    try:
        with engine.connect() as connection:
            if is_read_only and (statement := _READ_ONLY_STATEMENTS.get(engine.name)):
                connection.exec_driver_sql(statement)
            elif engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # Also covers CREATE TABLE.
            yield connection
            if not is_read_only:
                connection.commit()
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        raise _create_database_error(location, getattr(error, "orig", error)) from None
    finally:
        engine.dispose()


@contextmanager
def open_arrow_cursor(location: str | Path) -> Iterator[dbapi.Cursor]:
    """Yield an ADBC cursor on SQLite or PostgreSQL, in one read-only transaction."""
    url = parse_url(location)
    try:
        if url.get_backend_name() == "sqlite":
            connection = adbc_sqlite.connect(_get_sqlite_uri(url, is_read_only=True))
            statement = f"PRAGMA busy_timeout = {1000 * _SQLITE_TIMEOUT_SECONDS}"
        else:
            connection = adbc_postgresql.connect(_format_libpq_options(url))
            statement = _READ_ONLY_STATEMENTS["postgresql"]
        with connection, connection.cursor() as cursor:
            cursor.execute(statement)
            yield cursor
    except ImportError:
        raise _create_driver_error(url) from None
    except (dbapi.Error, QueryError) as error:
        raise _create_database_error(location, error) from None


def _format_libpq_options(url: sa.URL) -> str:
    options = {**url.get_dialect()().create_connect_args(url)[1], "client_encoding": "UTF8"}
    return " ".join(
        "{}='{}'".format(key, re.sub(r"['\\]", r"\\\g<0>", str(value)))
        for key, value in options.items()
        if isinstance(value, str | int)
    )


def _create_driver_error(url: sa.URL) -> InputError:
    return InputError(
        f"The driver for {url.drivername} is not installed. For PostgreSQL, install churnviz "
        "with its [postgresql] extra."
    )


def _create_database_error(location: str | Path, error: BaseException) -> InputError:
    url, message = parse_url(location), str(error).strip().partition("\n")[0]
    options = (value for key, value in url.query.items() if _SECRET_KEY.search(key))
    for secret in filter(None, [url.password, *options]):
        message = message.replace(str(secret), "***")
    return InputError(f"{describe_database(location)}: {message}")


def _get_sqlite_uri(url: sa.URL, is_read_only: bool) -> str:
    file = Path(url.database or "").resolve()
    if is_read_only and not file.is_file():
        raise InputError(f"There is no SQLite file {file}.")
    return f"{file.as_uri()}?mode={'ro' if is_read_only else 'rwc'}"


def _create_engine(url: sa.URL, is_read_only: bool) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        return sa.create_engine(url, hide_parameters=True)
    uri, timeout = _get_sqlite_uri(url, is_read_only), _SQLITE_TIMEOUT_SECONDS
    connect = partial(sqlite3.connect, uri, uri=True, timeout=timeout, isolation_level=None)
    return sa.create_engine("sqlite://", creator=connect, hide_parameters=True)
