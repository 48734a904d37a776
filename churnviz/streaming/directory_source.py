"""An event source that watches a directory. Files are read, never moved, changed or deleted."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from churnviz.data.ingest.clients import fill_start_times, get_listing_times, get_report_times
from churnviz.data.ingest.column_types import parse_date_column
from churnviz.data.ingest.columns import CellError, to_row_array
from churnviz.data.ingest.headers import get_header_keys
from churnviz.data.ingest.overlap import merge_event_files
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.table_file import TableFile
from churnviz.data.ingest.table_reader import TableReader
from churnviz.data.ingest.typed_tables import TypedTables, select_sheets
from churnviz.data.input_tables import INPUT_TABLES, is_event_table
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources.discovery import TABLE_SUFFIXES, is_hidden
from churnviz.data.sources.formats import Sheet, SheetCells, open_sheets
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.errors import InputError
from churnviz.files import compute_file_hash
from churnviz.streaming.events import (
    ADDITIVE_EVENT_TYPES,
    MAX_BATCH_SIZE,
    Event,
    EventBatch,
    parse_product_list,
    to_records,
)

SCAN_INTERVAL_SECONDS = 0.25
DEBOUNCE_SECONDS = 1.0
"""A file is read once it has been unchanged for this long."""
LAST_LINE_TIMEOUT_SECONDS = 600
"""A last line without a line break may be half-written, until the file is unchanged this long."""
MESSAGE_SUFFIXES = (".jsonl", ".ndjson")
_CUT_OFF_REASON = "The last line has no line break and may be half-written, so it is not read yet."
_TABLES = ("transactions", "links", "clients", "products", "shocks")
_TABLE_BY_PREFIX = {name: name for name in _TABLES} | {"exits": "clients"}


class DirectorySource:
    def __init__(self, directory: Path, settings: Path | None = None) -> None:
        if not directory.is_dir():
            raise InputError(f"The directory to watch, {directory}, does not exist.")
        self.directory, self.label = directory.resolve(), f"Folder {directory.resolve().name}"
        if settings is None and (directory / SETTINGS_FILE).is_file():
            settings = directory / SETTINGS_FILE
        self.settings = DatasetSettings.open(settings) if settings else DatasetSettings()
        self.date_columns: list[str] = []
        """The client attributes to parse as dates. One file is too small to infer them from."""
        self._pending_files: dict[Path, tuple[list[int], float]] = {}
        self._retry_times: dict[Path, float] = {}
        self._batches: Iterator[EventBatch] = iter(())
        self._last_scan = self._first_scan = 0.0
        self.restore_position({})

    def restore_position(self, position: dict[str, Any]) -> None:
        self._position = position

    def poll_batch(self, timeout: float) -> EventBatch:
        if batch := next(self._batches, None):
            return batch
        if time.time() > self._last_scan + SCAN_INTERVAL_SECONDS:
            self._scan_directory()
        for file, (signature, changed_at) in self._pending_files.items():
            if self._last_scan >= changed_at + DEBOUNCE_SECONDS:
                del self._pending_files[file]
                self._batches = self._read_file(file, signature, changed_at)
                return next(self._batches)
        time.sleep(timeout)
        # A file that keeps growing must not block queued scoring indefinitely.
        is_starting = self._first_scan in (changed for _, changed in self._pending_files.values())
        if not self.directory.is_dir():
            return EventBatch(
                is_caught_up=False, problem="The folder cannot be reached. Waiting for it."
            )
        return EventBatch(is_caught_up=not is_starting)

    def close(self) -> None:
        pass

    def _scan_directory(self) -> None:
        now, pending = time.time(), {}
        if not self._last_scan:
            self._first_scan = now
        for file in sorted(self.directory.rglob("*")):
            is_readable = file.name.lower().endswith((*TABLE_SUFFIXES, *MESSAGE_SUFFIXES))
            if not is_readable or is_hidden(file, self.directory):
                continue
            try:
                signature = _get_signature(file)
            except OSError:  # Removed since the listing.
                continue
            is_due = now >= self._retry_times.get(file, math.inf)
            if is_due or self._position.get(f"file:{file}") != signature:
                previous, changed_at = self._pending_files.get(file, (None, now))
                pending[file] = signature, changed_at if previous == signature else now
        self._pending_files, self._last_scan = pending, now

    def _read_file(self, file: Path, signature: list[int], arrival: float) -> Iterator[EventBatch]:
        """Yield the batches of `file`. Offsets are keyed by content hash, so copies are skipped."""
        name, batch = file.relative_to(self.directory).as_posix(), EventBatch()
        self._retry_times.pop(file, None)
        # Equal rows within a file are separate events. Across files they are duplicates.
        digest, scope = "", name if self.settings.overlap == "keep" else ""
        settled_at = signature[1] / 1e9 + LAST_LINE_TIMEOUT_SECONDS
        try:
            digest = compute_file_hash(file)
            is_cut_off = time.time() < settled_at and _lacks_final_line_break(file)
            if file.suffix.lower() in MESSAGE_SUFFIXES:
                is_complete = True  # A cut-off message is invalid JSON, and is rejected as such.
                _add_messages(batch, file, name, scope, arrival)
            else:
                is_complete = not is_cut_off
                self._add_table(batch, file, name, scope, arrival, is_cut_off)
            if _get_signature(file) != signature:  # It changed while it was read.
                yield EventBatch(is_caught_up=False)
                return
            if not is_complete:
                batch.malformed.append((name, _CUT_OFF_REASON, ""))
                self._retry_times[file] = settled_at
        except (InputError, OSError) as error:
            batch, is_complete = EventBatch(malformed=[(name, str(error), "")]), False
        yield from self._split_batch(batch, file, signature, digest, is_complete)

    def _split_batch(
        self, batch: EventBatch, file: Path, signature: list[int], digest: str, is_complete: bool
    ) -> Iterator[EventBatch]:
        """Only a complete read is saved in the position, so that a restart retries the others."""
        name = file.relative_to(self.directory).as_posix()
        offset = self._position.get(f"content:{digest}") if is_complete else None
        origins = [name, self._position.get(f"incomplete:{digest}", name)]
        origins += self._position.get(f"rejected:{file}", [])
        event_count, first = len(batch.events), offset or 0
        for start in range(first, max(event_count, first + 1), MAX_BATCH_SIZE):
            rows = slice(start, start + MAX_BATCH_SIZE)
            fields = batch.events[rows], batch.keys[rows], batch.arrival_times[rows]
            result = EventBatch(*fields, is_caught_up=False)
            if offset is None and start == 0:
                result.malformed, result.superseded_origins = batch.malformed, origins
                result.position[f"rejected:{file}"] = [*{row[0] for row in batch.malformed}]
            if not is_complete:
                result.position[f"incomplete:{digest}"] = name
            else:
                result.position[f"content:{digest}"] = min(rows.stop, event_count)
                if rows.stop >= event_count:
                    result.position[f"file:{file}"] = signature
            self._position |= result.position | {f"file:{file}": signature}
            yield result

    def _add_table(
        self, batch: EventBatch, file: Path, name: str, scope: str, arrival: float, is_cut_off: bool
    ) -> None:
        table, mapping = self._resolve_table(name)
        sheets = open_sheets(file, name, mapping, get_header_keys(table, mapping))
        files = []
        for sheet in select_sheets(sheets, table, mapping, IngestReport()):
            rows = _read_valid_rows(sheet, table, mapping, batch, is_cut_off)
            if table == "clients":
                for column in rows.columns.intersection(self.date_columns):
                    rows[column] = parse_date_column(column, rows[column], mapping)
            files.append(TableFile(table, sheet.name, rows, mapping))
        frames = [table_file.rows for table_file in files]
        if is_event_table(table):
            frames = [merge_event_files(files, self.settings, IngestReport())]
        events = [event for rows in frames for event in self._create_events(table, rows, name)]
        if table == "transactions" and "do_not_contact" in frames[0]:
            opt_outs = frames[0].loc[frames[0]["do_not_contact"], ["client_id", "time"]]
            events += to_records("client", dict(opt_outs.assign(do_not_contact=True)))
        for event in sorted(events, key=itemgetter("time")):
            is_additive = event["type"] in ADDITIVE_EVENT_TYPES
            batch.add_event(
                event, batch.compute_row_key(event, scope) if is_additive else None, arrival
            )

    def _resolve_table(self, name: str) -> tuple[str, FileMapping]:
        for table in _TABLES:
            for mapping in self.settings.get_mappings(table):
                if any(fnmatch(name, f) or name.startswith(f"{f}/") for f in mapping.file):
                    return table, mapping
        for prefix, table in _TABLE_BY_PREFIX.items():
            if name.lower().startswith(prefix):
                return table, next(iter(self.settings.get_mappings(table)), FileMapping())
        raise InputError(f"The name should start with one of {', '.join(_TABLE_BY_PREFIX)}.")

    def _create_events(self, table: str, input_rows: pd.DataFrame, name: str) -> list[Event]:
        rows = TypedTables({table: input_rows}).get_table(table)
        if table == "clients":
            return _create_client_events(rows, input_rows, self.settings.churn.delay_days * DAY)
        if table == "transactions":
            if rows["client_id"].isna().any():
                raise InputError(
                    f"{name} needs a client_id in every row: accounts are not looked up."
                )
            rows = rows[["client_id", "time", "product_id", "amount", "automatic"]]
        elif table == "links":
            excluded_ids = self.settings.leave_out
            rows = rows.astype({"source": str, "target": str})
            excluded_mask = rows["target"].isin(excluded_ids)
            rows["target"] = rows["target"].mask(excluded_mask, rows["source"])
            rows["target_off_network"] &= ~excluded_mask
            rows = rows[~rows["source"].isin(excluded_ids)][list(INPUT_TABLES[table].columns)]
        elif table == "products":
            rows = input_rows.assign(time=ALWAYS)
        columns = dict(rows.drop(columns="row", errors="ignore"))
        events = to_records(table.removesuffix("s"), columns)
        if table == "shocks":
            return [event | {"products": parse_product_list(event["products"])} for event in events]
        return events


def _get_signature(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _lacks_final_line_break(file: Path) -> bool:
    if file.suffix.lower() not in (".csv", ".tsv", ".txt", ".asc"):
        return False
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - 4, 0))
        return not stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))  # UTF-16 pads with 0.


def _add_messages(batch: EventBatch, file: Path, name: str, scope: str, arrival: float) -> None:
    lines = file.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    for line_number, line in enumerate(lines, start=1):
        if line.strip():
            batch.add_message(line, f"{name}, line {line_number}", arrival, scope)


def _read_valid_rows(
    sheet: Sheet, table: str, mapping: FileMapping, batch: EventBatch, skip_last_row: bool
) -> pd.DataFrame:
    """Read `sheet`. After a `CellError`, add its rows to `batch.malformed` and retry the rest."""
    cells, source_rows = sheet.read(list(range(len(sheet.headers))), None)
    all_row_numbers, keep_mask = to_row_array(source_rows), np.ones(len(source_rows), bool)
    keep_mask[-1:] = not skip_last_row

    def read_cells(positions: list[int], limit: int | None) -> SheetCells:
        row_numbers: Any = all_row_numbers[keep_mask]
        return [cells[index].filter(keep_mask) for index in positions], row_numbers

    while True:
        report = IngestReport()
        try:
            rows = TableReader(replace(sheet, read=read_cells), table, mapping, report).read()
            break
        except CellError as error:
            bad_rows = np.flatnonzero(np.isin(all_row_numbers, error.rows))
            keep_mask[bad_rows] = False
            texts = zip(*(column.take(bad_rows).to_pylist() for column in cells), strict=True)
            batch.malformed += [
                (f"{sheet.name}, row {number}", str(error), ",".join(map(str, row)))
                for number, row in zip(all_row_numbers[bad_rows], texts, strict=True)
            ]
    for (_, reason), count in report.rejected_rows.items():
        if reason.startswith("no "):
            example = report.examples[table, reason]
            batch.malformed += [(sheet.name, f"The row has {reason} ({example}).", "")] * count
    return rows


def _create_client_events(rows: pd.DataFrame, input_rows: pd.DataFrame, delay: int) -> list[Event]:
    attributes = input_rows.drop(columns=[*INPUT_TABLES["clients"].columns, "row"], errors="ignore")
    attributes = attributes.join(input_rows.filter(["branch", "assets", "annual_value"]))
    clients = {
        "client_id": rows["client_id"],
        "time": get_listing_times(rows),
        "valid_from": fill_start_times(rows["valid_from"]),
        "joined_at": rows["joined_at"].astype(object).where(rows["joined_at"] < NEVER, None),
    }
    if "do_not_contact" in input_rows:
        clients["do_not_contact"] = rows["do_not_contact"]
    if len(attributes.columns):
        clients["attributes"] = pd.Series(to_records(None, dict(attributes)), dtype=object)
    closed = rows[rows["closed_at"] < NEVER]
    exits = {"client_id": closed["client_id"], "time": get_report_times(closed, delay)}
    exits |= dict(closed.filter(["closed_at", "reason"]).items())
    # A table with only closure columns does not say when its clients enrolled.
    exit_columns = {"client_id", "closed_at", "closure_known_at", "reason", "row"}
    has_only_exits = set(input_rows) <= exit_columns and len(closed)
    return [*([] if has_only_exits else to_records("client", clients)), *to_records("exit", exits)]
