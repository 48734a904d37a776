"""Finds the rows of clients in a directory of uploaded files, and erases them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.id_redaction import IdRedactor, decode_dictionary, is_text_type
from churnviz.data.ingest.columns import to_row_array
from churnviz.data.ingest.identity import unify_spellings
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings
from churnviz.errors import InputError
from churnviz.files import compute_file_hash, copy_permissions
from churnviz.workspace.erasure.names import redact_settings_file, rename_files
from churnviz.workspace.erasure.upload_sheets import UNMAPPED, SheetKey, UploadReader, UploadSheet
from churnviz.workspace.erasure.upload_writers import SheetEdits, UploadWriter
from churnviz.workspace.registry import add_file_hash
from churnviz.workspace.store import write_store

TEMPORARY_NAME = re.compile(r"\.([0-9a-f]{16}|erasure)(\.tmp)?")
"""The name of a file or directory that a killed write, upload or removal left behind."""


class UploadIndex:
    """The ids in every row of a directory's files. Other columns are read one file at a time."""

    def __init__(self, directory: Path) -> None:
        self.directory, settings = directory, DatasetSettings()
        with suppress(InputError, OSError):
            settings = DatasetSettings.open(directory / SETTINGS_FILE)
        self._reader = UploadReader(directory, settings)
        self.files = sorted(
            p
            for p in directory.rglob("*")
            if p.is_file() and not (p.is_symlink() or TEMPORARY_NAME.fullmatch(p.name))
        )
        self.errors: dict[Path, str] = {}
        """The reason for each of `files` that cannot be read as a table."""
        tables: dict[tuple[SheetKey, str], TableFile] = {}
        for file in self.files:
            for sheet in self._iter_sheets(file):
                rows = sheet.parse_ids()
                tables[sheet.key, sheet.table] = TableFile(sheet.table, "", rows, sheet.mapping)
        table_files = list(tables.values())
        if settings.match_ids or settings.phone_region:
            table_files = unify_spellings(table_files, settings, IngestReport())
        self._ids = {key: file.rows for key, file in zip(tables, table_files, strict=True)}
        holders = [
            rows[["account_id", "client_id"]].dropna().astype("str")
            for (_, table), rows in self._ids.items()
            if table == "accounts" and {"account_id", "client_id"} <= set(rows)
        ]
        self._holders = pd.concat([pd.DataFrame(columns=["account_id", "client_id"]), *holders])
        if not holders:  # The reader then counts each account as one client.
            for key, rows in self._ids.items():
                if "client_id" not in rows:
                    self._ids[key] = rows.rename(columns={"account_id": "client_id"})

    def list_ids(self, names: tuple[str, ...] = ("client_id", "source", "target")) -> set[str]:
        columns = (rows[name] for rows in self._ids.values() for name in names if name in rows)
        return set().union(*(column.cat.categories.tolist() for column in columns))

    def list_accounts(self, client_ids: list[str]) -> pd.DataFrame:
        """Return `account_id` and `client_id` of the accounts that only `client_ids` hold."""
        is_erased = self._holders["client_id"].isin(client_ids)
        is_shared = self._holders["account_id"].isin(self._holders["account_id"][~is_erased])
        return self._holders[is_erased & ~is_shared].drop_duplicates()

    def iter_client_rows(self, client_id: str) -> Iterator[tuple[SheetKey, pd.DataFrame]]:
        """Yield the client's rows of each sheet as text, without the other ends of links."""
        redactor = IdRedactor([client_id])
        account_ids = self.list_accounts([client_id])["account_id"].tolist()
        for sheet in (sheet for file in self.files for sheet in self._iter_sheets(file)):
            own, incoming = self._match_rows(sheet, redactor, account_ids)
            if len(rows := np.union1d(own, incoming)):
                cells = [
                    column.distinct[0].iloc[column.distinct[1][rows]] for column in sheet.columns
                ]
                table = pd.DataFrame(dict(enumerate(values.to_numpy() for values in cells)))
                for name, is_other in (
                    ("source", ~np.isin(rows, own)),
                    ("target", ~np.isin(rows, incoming)),
                ):
                    if name in self._ids[sheet.key, sheet.table]:
                        table.loc[is_other, sheet.positions[name]] = None
                headers = [f"{c.header} ({i + 1})" for i, c in enumerate(sheet.columns)]
                if len({column.header for column in sheet.columns}) == len(headers):
                    headers = [column.header for column in sheet.columns]
                yield sheet.key, table.set_axis(headers, axis="columns")

    def erase_clients(
        self, workspace: Path, redactor: IdRedactor, account_ids: list[str]
    ) -> dict[str, str]:
        """Rewrite and rename each affected file. Return the new SHA-256 by the old one."""
        new_hashes, settings_file = {}, self.directory / SETTINGS_FILE
        # The settings come last, so that they still map the unchanged files after a kill.
        for file in sorted(self.files, key=lambda file: file == settings_file):
            if file == settings_file:
                redact_settings_file(file, redactor, is_upload=True)
            writer = self._create_writer(file, redactor, account_ids)
            if file in self.errors or not writer.is_affected(file, self._get_key(file)):
                continue
            temporary_file = file.with_name(".erasure.tmp")
            writer.write_file(file, temporary_file, self._get_key(file))
            old_hash, new_hash = compute_file_hash(file), compute_file_hash(temporary_file)
            with write_store(workspace) as store:
                add_file_hash(store, old_hash, new_hash)
            copy_permissions(file, temporary_file)
            temporary_file.replace(file)
            new_hashes[old_hash] = new_hash
        rename_files(self.directory, redactor)
        return new_hashes

    def is_affected(self, file: Path, redactor: IdRedactor) -> bool:
        """Return whether the content of the readable `file` has one of `redactor.ids`."""
        return self._create_writer(file, redactor, []).is_affected(file, self._get_key(file))

    def _get_key(self, file: Path) -> SheetKey:
        return (file.relative_to(self.directory).as_posix(),)

    def _iter_sheets(self, file: Path) -> Iterator[UploadSheet]:
        try:
            yield from self._reader.iter_sheets(file)
        except InputError as error:
            self.errors[file] = str(error)

    def _match_rows(
        self, sheet: UploadSheet, redactor: IdRedactor, account_ids: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the clients' own rows, and of the links to them."""
        ids = self._ids[sheet.key, sheet.table]
        is_own = ids.filter(["client_id", "source"]).isin(redactor.ids).any(axis="columns")
        if "account_id" in ids:
            has_no_client = ids["client_id"].isna() if "client_id" in ids else True
            is_own |= ids["account_id"].isin(account_ids) & has_no_client
        own = ids.index[is_own].to_numpy()
        if sheet.table == UNMAPPED:  # Any column may be its key.
            for column in (c for c in sheet.columns if is_text_type(c.cells.type)):
                is_id = column.match_rows(lambda texts: texts.isin(redactor.code_ids))
                own = np.union1d(own, np.flatnonzero(is_id))
        is_incoming = ids.filter(["target"]).isin(redactor.ids).any(axis="columns")
        return own, ids.index[is_incoming].to_numpy()

    def _create_writer(
        self, file: Path, redactor: IdRedactor, account_ids: list[str]
    ) -> UploadWriter:
        edits: dict[SheetKey, SheetEdits] = {}
        for sheet in self._iter_sheets(file):
            row_numbers = to_row_array(sheet.columns[0].rows)
            first_row = int(row_numbers[0]) if len(row_numbers) else None
            sheet_edits = edits.setdefault(
                sheet.key, SheetEdits(sheet.encoding, sheet.separator, first_row)
            )
            own, incoming = self._match_rows(sheet, redactor, account_ids)
            cells = _redact_cells(sheet, redactor)
            if sheet.has_row_ids:
                cells |= {row: _blank_row(sheet, row) for row in own}
            elif sheet.table == UNMAPPED:
                sheet_edits.removed_rows.update(row_numbers[np.union1d(own, incoming)].tolist())
            else:
                sheet_edits.removed_rows.update(row_numbers[own].tolist())
                for row in incoming:  # As in `remove_nodes`.
                    source = sheet.columns[sheet.positions["source"]].cells[row].as_py()
                    cells[row][sheet.positions["target"]] = source
                    if (index := sheet.positions.get("target_off_network")) is not None:
                        cells[row][index] = None
            sheet_edits.cells |= {int(row_numbers[row]): new for row, new in cells.items() if new}
        return UploadWriter(edits, redactor)


def _redact_cells(sheet: UploadSheet, redactor: IdRedactor) -> dict[int, dict[int, object]]:
    """Return the new values by row and column position, for the columns of free text."""
    kinds = sheet.mapping.get_layout(sheet.table).columns
    typed = {index for name, index in sheet.positions.items() if kinds.get(name, "text") != "text"}
    cells: dict[int, dict[int, object]] = defaultdict(dict)
    for index, column in enumerate(sheet.columns):
        if index in typed or (sheet.table == UNMAPPED and index in sheet.positions.values()):
            continue
        if (redacted := redactor.redact_column(column.header, column.cells)) is not column.cells:
            old, new = (
                decode_dictionary(values).to_pandas() for values in (column.cells, redacted)
            )
            for row in np.flatnonzero(old.notna() & (new.isna() | (old != new))).tolist():
                cells[row][index] = redacted[row].as_py()
    return cells


def _blank_row(sheet: UploadSheet, row: int) -> dict[int, object]:
    """Return the edits that clear `row` of a table whose ids are row numbers.

    Removing the row, or emptying it entirely, would renumber the following clients. It keeps one
    constant: the most frequent value of the column with the fewest distinct values.
    """
    filled = [(i, column) for i, column in enumerate(sheet.columns) if not column.is_in([""]).all()]
    constant_index, column = min(filled, key=lambda pair: pair[1].distinct[0].ne("").sum())
    texts, codes = column.distinct
    mode = int((np.bincount(codes) * texts.ne("").to_numpy()).argmax())
    edits: dict[int, object] = {
        index: None
        for index, other in filled
        if index != constant_index and other.distinct[0].iloc[other.distinct[1][row]]
    }
    if codes[row] != mode:
        edits[constant_index] = column.cells[int((codes == mode).argmax())].as_py()
    return edits
