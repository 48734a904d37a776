"""One stored run, queried with SQL. docs/storage.md lists its tables."""

import glob
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType
from duckdb.sqltypes import BIGINT, DOUBLE
from pyarrow import parquet

from churnviz.data.dataset import Dataset, read_schemas
from churnviz.data.schema import TableSchema
from churnviz.data.sql import connect_duckdb
from churnviz.errors import AccessDeniedError, InputError, QuarantinedRunError
from churnviz.graph.segments import SegmentThresholds
from churnviz.workspace.approvals import read_decisions
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.erasure.cache_expiry import expire_caches
from churnviz.workspace.format_1_spending import net_format_1_refunds
from churnviz.workspace.horizons import build_horizon_expression, list_horizon_columns
from churnviz.workspace.integrity import FORMAT_1_FILES, READ_ERRORS, report_damage, verify_files
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.risk_sources import EXTERNAL, SERVED, get_source_column
from churnviz.workspace.scopes.definition import get_source_run_directory, is_scoped, read_scope
from churnviz.workspace.shock_risks import SHOCK_COLUMNS, create_shock_lookup
from churnviz.workspace.store import read_store
lazy from churnviz.workspace.scopes.run_copy import copy_run
lazy from churnviz.workspace.suppression import SuppressionPolicy


class Run:
    """A directory of results, which only an erasure modifies. Thread-safe.

    Each Parquet file is a SQL view of the same name. In `scores` and `history`, `risk` and all
    that derives from it come from `risk_source`, so every query follows the user's choice of model.
    `segment` comes from `thresholds`, if given.
    """

    def __init__(
        self,
        directory: Path,
        risk_source: str = SERVED,
        thresholds: SegmentThresholds | None = None,
    ) -> None:
        self._directory = directory
        self.is_scoped = is_scoped(directory.parent.parent)
        """Whether the run has only some branches' clients: see `workspace.scopes`."""
        self.risk_source = risk_source
        self.thresholds = thresholds
        self.manifest = Manifest.open(directory)
        if risk_source not in self.manifest.risk_sources:
            choices = ", ".join(self.manifest.risk_sources)
            raise InputError(f"Run {self.id} has no risk from '{risk_source}'. It has: {choices}.")
        self._lock = threading.Lock()
        self._erasure_revision = expire_caches(self.workspace)

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def __eq__(self, other: object) -> bool:
        """Equal runs give equal query results, so a run is a cache key."""
        return isinstance(other, Run) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Path, str, SegmentThresholds | None]:
        return self._directory, self.risk_source, self.thresholds

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def directory(self) -> Path:
        """For a scoped run, the first access copies its tables."""
        if self.is_scoped:
            copy_run(self._directory)
        return self._directory

    @property
    def cache_key(self) -> str:
        revision = expire_caches(self.workspace)
        return f"{self._directory}:{self.risk_source}:{self.thresholds}:{revision}"

    @property
    def workspace(self) -> Path:
        return self._directory.parent.parent

    @property
    def branches(self) -> tuple[str, ...]:
        """The branches of a scoped run. Empty for any other."""
        return read_scope(self.workspace).branches if self.is_scoped else ()

    @property
    def dataset_id(self) -> str:
        """The id that the workspace issued to the run's data set."""
        return self._query_record("dataset_id") or self.id

    @property
    def source_directory(self) -> Path | None:
        """The directory that the data was read from. One inside the workspace moves with it."""
        source = self._query_record("record ->> 'source'")
        return self.workspace / source if source else None

    @property
    def is_quarantined(self) -> bool:
        """Whether the feed checks found a break, and nobody has approved the run."""
        if not self.manifest.feed.has_break:
            return False
        with read_store(self.workspace) as store:
            return self.id not in read_decisions(store)

    def require_approved(self) -> None:
        """Raise QuarantinedRunError if quarantined. Call it before any export or freeze."""
        if self.is_quarantined:
            raise QuarantinedRunError(self._directory)

    def _query_record(self, expression: str) -> str | None:
        """Return None for a run that is not registered, because its data is unreadable."""
        with read_store(self.workspace) as store:
            query = f"SELECT max({expression}) FROM runs WHERE id = ?"
            return store.execute(query, (self.id,)).fetchone()[0]

    def with_risk(self, source: str) -> Run:
        return Run(self._directory, source, self.thresholds)

    def open_unscoped(self) -> Run:
        """Return the run with all clients. Take from it only estimates, never a count or an id."""
        if not self.is_scoped:
            return self
        return Run(get_source_run_directory(self.workspace, self._directory.name), self.risk_source)

    def sql(self, query: str, **values: Any) -> pd.DataFrame:
        """Run `query`. Each value is bound to `$name`, or to the table `name` if a DataFrame."""
        with self._lock, self._diagnose_errors():
            if (revision := expire_caches(self.workspace)) != self._erasure_revision:
                self.__dict__.pop("_database", None)  # It caches the replaced files' metadata.
                self._erasure_revision = revision
            cursor = self._database.cursor()
        with cursor, self._diagnose_errors():
            for name in [name for name, value in values.items() if isinstance(value, pd.DataFrame)]:
                cursor.register(name, values.pop(name))
            return cursor.execute(query, values).df()

    def scores(self) -> pd.DataFrame:
        """Return the scored clients in descending order of risk, with current contact status."""
        self.require_approved()
        table = self.sql("FROM scores ORDER BY risk DESC, node")
        return SuppressionPolicy.from_run(self).mark_clients(table)

    def has(self, name: str) -> bool:
        """Return whether the run was written with this table or document, even if now missing."""
        written_files = () if self.is_scoped else self.manifest.checksums or FORMAT_1_FILES
        file_names = f"{name}.parquet", f"{name}.json"
        return any(file in written_files or (self.directory / file).exists() for file in file_names)

    def document(self, name: str) -> Any:
        with report_damage(self.directory, f"{name}.json") as path:
            return json.loads(path.read_bytes())

    @cached_property
    def event_schemas(self) -> tuple[TableSchema, ...]:
        with report_damage(self.directory, "data/dataset.json") as path:
            return read_schemas(path.parent)

    def dataset(self) -> Dataset:
        """Load the complete data set as of the run's date. `sql` queries it without loading."""
        with self._diagnose_errors():
            return Dataset.open(self.directory / "data")

    def verify(self) -> None:
        """Read every file, and raise DamagedRunError if one is damaged or missing."""
        run = self.open_unscoped()
        verify_files(run.directory, run.manifest.checksums)

    @contextmanager
    def _diagnose_errors(self) -> Iterator[None]:
        """After a failure, raise DamagedRunError in its place if a file is the cause."""
        try:
            yield
        except InputError:
            raise
        except (duckdb.Error, *READ_ERRORS) as error:
            self.__dict__.pop("_database", None)  # It has no view for a file that is restored.
            if self.is_scoped:
                read_scope(self.workspace)
                if isinstance(error, duckdb.CatalogException):  # `copy_run` left the table out.
                    raise AccessDeniedError from error
            self.verify()
            raise

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        database = connect_duckdb()
        database.execute("SET GLOBAL parquet_metadata_cache = true")
        for file in [*self.directory.glob("*.parquet"), *self.directory.glob("data/*.parquet")]:
            table = database.read_parquet(glob.escape(str(file)), hive_partitioning=False)
            if file.stem == "scores" and self.manifest.format == 1:
                table = net_format_1_refunds(database, table, self.directory, self.manifest.as_of)
            if file.stem in ("scores", "history") and self.risk_source != SERVED:
                replacements = self._list_replacements(database, file.stem, table.columns)
                table = table.select(f"* REPLACE ({', '.join(replacements)})")
                table = table.filter("risk IS NOT NULL")
            if file.stem in ("scores", "history") and self.thresholds:
                table = table.select(f"* REPLACE ({self.thresholds.sql} AS segment)")
            table.create_view(file.stem)
        if (self.directory / "data").is_dir():
            query = " UNION ALL ".join(schema.activity_query for schema in self.event_schemas)
            database.execute(f"CREATE VIEW activity AS {query}")
        return database

    def _list_replacements(
        self, database: duckdb.DuckDBPyConnection, table: str, stored_columns: list[str]
    ) -> list[str]:
        """Return SQL for every column of `table` that depends on the risk source."""
        source = self.risk_source
        columns = ["risk", "previous_risk", "reasons"] if table == "scores" else ["risk"]
        replacements = [f"{get_source_column(name, source)} AS {name}" for name in columns]
        if table == "history":
            # The team's scores are dated, and were not trained on this run's periods.
            return [*replacements, *["false AS in_sample"] * (source == EXTERNAL)]
        for name in list_horizon_columns(stored_columns):
            expression = build_horizon_expression(name, get_source_column("risk", source))
            replacements.append(f"{expression} AS {name}")
        # Unlike a join, a function costs nothing in a query that does not use its column.
        for name in SHOCK_COLUMNS:
            lookup = create_shock_lookup(self.directory, source, name)
            database.create_function(
                f"get_{name}",
                lookup,
                [BIGINT],
                DOUBLE,
                type=PythonUDFType.ARROW,
                null_handling=FunctionNullHandling.SPECIAL,
            )
            replacements.append(f"get_{name}(node) AS {name}")
        return replacements


@shared_cache(4)
def open_shared_run(directory: Path) -> Run:
    """Return one instance for repeated queries, since each opens its own database."""
    return Run(directory)


def write_table(directory: Path, name: str, table: pd.DataFrame | pa.Table) -> None:
    """Write `<name>.parquet` with small row groups, so that lookups in sorted rows are fast."""
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    # A dictionary of floats or nodes would mostly be built and then discarded.
    encoded = [
        f.name for f in table.schema if not pa.types.is_floating(f.type) and f.name != "node"
    ]
    row_group_size = max(4_096, len(table) // 256)
    parquet.write_table(
        table, directory / f"{name}.parquet", row_group_size=row_group_size, use_dictionary=encoded
    )


def write_document(directory: Path, name: str, document: Any) -> None:
    """Write `<name>.json`. NaN raises ValueError: use None for an unknown value."""
    (directory / f"{name}.json").write_text(json.dumps(document, allow_nan=False), "utf-8")
