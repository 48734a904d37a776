"""Selects and removes the rows of clients in any Parquet table, by column name and type."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churnviz.data.id_redaction import IdRedactor, decode_dictionary, encode_like
from churnviz.files import open_atomic
from churnviz.workspace.erasure.documents import redact_document

NODE_COLUMNS = ("node", "source", "target", "contact")
"""An integer column with one of these names holds nodes. A user's columns are never integers."""
_EMBEDDING_NAME_COLUMN, _EMBEDDING_NODE_PREFIX = "name", "n"


@dataclass(frozen=True)
class RowFilter:
    """Matches the rows with one of `redactor.ids` in `client_id`, or one of `nodes`."""

    redactor: IdRedactor
    nodes: list[int]

    def list_key_columns(self, schema: pa.Schema) -> list[str]:
        names = [f.name for f in schema if f.name in NODE_COLUMNS and pa.types.is_integer(f.type)]
        names += ["client_id"] * ("client_id" in schema.names)
        # The index of a stored `EmbeddingSpace`.
        if (schema.pandas_metadata or {}).get("index_columns") == [_EMBEDDING_NAME_COLUMN]:
            names.append(_EMBEDDING_NAME_COLUMN)
        return [name for name in names if name in schema.names]

    def match_column(self, table: pa.Table, name: str) -> pa.ChunkedArray:
        column = decode_dictionary(table[name])
        if name in NODE_COLUMNS:
            return pc.is_in(column, pa.array(self.nodes, column.type))
        prefix = _EMBEDDING_NODE_PREFIX * (name == _EMBEDDING_NAME_COLUMN)
        ids = pa.array([prefix + client_id for client_id in self.redactor.ids], pa.large_string())
        return pc.is_in(column.cast(pa.large_string()), ids)

    def select_rows(self, table: pa.Table) -> pa.Table:
        mask = pa.repeat(False, len(table))
        for name in self.list_key_columns(table.schema):
            mask = pc.or_(mask, self.match_column(table, name))
        return table.filter(mask)

    def remove_rows(self, table: pa.Table) -> pa.Table:
        """Return `table` itself if nothing matches. Links are treated as by `remove_nodes`."""
        keys = self.list_key_columns(table.schema)
        for name in keys:
            if not pc.any(mask := self.match_column(table, name)).as_py():
                continue
            if name == "target" and "source" in keys:
                targets = pc.if_else(mask, table["source"], table[name])
                table = table.set_column(table.schema.get_field_index(name), name, targets)
            else:
                table = table.filter(pc.invert(mask))
        for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
            redacted = (
                column if field.name in keys else self.redactor.redact_column(field.name, column)
            )
            if redacted is not column:
                table = table.set_column(index, field, redacted)
        return table

    def is_in_file(self, path: Path) -> bool:
        """Return whether `remove_rows` would change the file. It reads only the needed columns."""
        schema = pq.read_schema(path)
        if redact_metadata(schema, self.redactor) is not schema:
            return True
        keys = self.list_key_columns(schema)
        names = [
            f.name for f in schema if f.name in keys or self.redactor.is_searched(f.name, f.type)
        ]
        return any(self.remove_rows(table) is not table for table in iter_row_groups(path, names))


def iter_row_groups(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        for index in range(file.num_row_groups):
            yield file.read_row_group(index, columns)


def redact_metadata(schema: pa.Schema, redactor: IdRedactor) -> pa.Schema:
    """Return `schema` itself if its key-value metadata contains no id."""
    metadata = {k: v.decode(errors="replace") for k, v in (schema.metadata or {}).items()}
    redacted = {key: redact_document(text, redactor) for key, text in metadata.items()}
    return schema if redacted == metadata else schema.with_metadata(redacted)


def rewrite_parquet(
    source: Path, target: Path, edit: Callable[[pa.Table], pa.Table], redactor: IdRedactor
) -> None:
    """Write `edit` of each row group, in order. Statistics and dictionaries are computed again."""
    schema = redact_metadata(pq.read_schema(source), redactor)
    with open_atomic(target) as stream, pq.ParquetWriter(stream, schema) as writer:
        for table in map(edit, iter_row_groups(source)):
            columns = [encode_like(decode_dictionary(c), c.type) for c in table.columns]
            if len(table):
                writer.write_table(pa.table(columns, schema=schema), row_group_size=len(table))
