"""Reads a flat table as a Dataset, through the reader and the assembly of the clients table."""

import re
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.churn_names import CHURNED, REASON_NAME
from churnviz.data.dataset import Dataset
from churnviz.data.flat import churn_column
from churnviz.data.flat.detection import FlatSheet
from churnviz.data.flat.headers import to_column_name
from churnviz.data.flat.outcomes import KNOWN_OUTCOME_COLUMN
from churnviz.data.ingest.assembly import assemble_dataset
from churnviz.data.ingest.columns import NULL_TOKENS, SheetColumn, read_columns, to_row_array
from churnviz.data.ingest.headers import find_column_index
from churnviz.data.ingest.report import IngestReport, quote_value
from churnviz.data.ingest.typed_tables import TypedTables, add_tables
from churnviz.data.ingest.unread_files import report_unread_files
from churnviz.data.input_tables import INPUT_TABLES, normalize_header, to_snake_case
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings, FileMapping
from churnviz.data.sources.sheet import Sheet
from churnviz.data.tenure import is_churn_reason
from churnviz.data.timestamps import DAY, NEVER
from churnviz.errors import InputError
from churnviz.files import compute_file_hash
from churnviz.formatting import format_list

_OUTCOME, _STAYED = "flat_outcome", "stayed"
"""An added column: blank, `_STAYED`, or the churn column's value after `_LEFT_PREFIX`."""
_LEFT_PREFIX = "left:"
_IGNORED_DATES = ("closed_at", "closure_known_at", "valid_from")
_CHARGE_NAME = re.compile(
    r"(avg_|average_)?monthly_?(charge|fee|bill|revenue|spend|price|premium)s?(_amount)?|mrr|arpu"
)


def read_flat_table(
    sheets: list[FlatSheet],
    settings: DatasetSettings,
    metadata: DatasetMetadata,
    as_of: int | None,
    trained_on: DatasetMetadata | None = None,
) -> tuple[Dataset, IngestReport]:
    """`as_of` is the date of the export, by default today.

    Given `trained_on`, the table is only to be scored: it may lack the churn column.
    """
    has_row_ids = not all(sheet.mapping.columns["client_id"] for sheet in sheets)
    _reject_unsupported_input(sheets, settings, has_row_ids)
    typed, sources = TypedTables(is_undated=True), []
    metadata = replace(metadata, is_undated=True, has_row_ids=has_row_ids)
    for flat_sheet in sheets:
        sheet, mapping, header, values = _add_outcome(flat_sheet, typed.report, trained_on)
        metadata = replace(metadata, churn_column=header, churned_values=values)
        file_hash = compute_file_hash(flat_sheet.file) if flat_sheet.file else ""
        typed.file_hashes |= {sheet.name: file_hash} if file_hash else {}
        sources.append((sheet, mapping, file_hash))
    if metadata.source and Path(metadata.source).is_dir():
        files = [
            (sheet.file.parent.resolve() / sheet.file.name, sheet.mapping)
            for sheet in sheets
            if sheet.file
        ]
        report_unread_files(Path(metadata.source), {"clients": files}, settings, typed.report)
    add_tables(typed, {"clients": sources}, settings)
    end = int(time.time()) // DAY * DAY if as_of is None else as_of
    clients = typed.tables["clients"]
    outcome = clients.pop(_OUTCOME).astype("str")
    typed.tables["clients"] = clients = _date_exits(clients, outcome, end)
    typed.is_undated = True
    names = {normalize_header(name): name for name in clients}
    allowed = [names.get(normalize_header(name), name) for name in settings.sensitive_features]
    churn = settings.churn.model_copy(update={"rule": None, "delay_days": 0})
    settings = settings.model_copy(update={"sensitive_features": allowed, "churn": churn})
    if has_row_ids:
        typed.report.add_warning(
            "The table has no id column, so each client's id is the number of its row, from 1. "
            "Campaigns and opt-outs cannot follow such clients into a later file."
        )
    data = assemble_dataset(typed, settings, metadata, end)
    is_known = data.nodes["id"].isin(clients["client_id"][outcome.notna()].astype("str"))
    data = replace(data, nodes=data.nodes.assign(**{KNOWN_OUTCOME_COLUMN: is_known}))
    return _add_values(data, typed.report), typed.report


def _reject_unsupported_input(
    sheets: list[FlatSheet], settings: DatasetSettings, has_row_ids: bool
) -> None:
    if has_row_ids and len(sheets) > 1:
        names = format_list([sheet.sample.sheet.name for sheet in sheets])
        raise InputError(
            f"Without an id column, {names} cannot be joined: a client might count twice. Keep "
            "one of them, or add ids."
        )
    if settings.churn.rule not in (None, "closure", "flag"):
        raise InputError(
            f'{SETTINGS_FILE} sets rule = "{settings.churn.rule}", which needs dated rows, but '
            f"{sheets[0].sample.sheet.name} has one row for each client. Remove the rule."
        )


def _add_outcome(
    flat_sheet: FlatSheet, report: IngestReport, trained_on: DatasetMetadata | None
) -> tuple[Sheet, FileMapping, str, list[str]]:
    """Return the sheet with `_OUTCOME` and an id, its mapping, the churn header and its values."""
    sheet, mapping = flat_sheet.sample.sheet, flat_sheet.mapping
    columns = _read_data_columns(sheet, report)
    index = _select_churn_column(sheet, columns, mapping, trained_on)
    outcome, header, values = np.full(len(columns[0].cells), "", object), "", []
    if index is None:
        report.add_warning(f"{sheet.name} has no churn column, so every row is scored.")
    else:
        column, remembered = columns[index], trained_on.churned_values if trained_on else []
        values = churn_column.select_churned_values(column, mapping.churned_values, remembered)
        texts, codes = column.distinct
        outcome = np.where(column.is_in(values), (_LEFT_PREFIX + texts).to_numpy()[codes], _STAYED)
        outcome[column.is_in(NULL_TOKENS)], header = "", column.header
        meaning = format_list(list(map(quote_value, values))) or "no value"
        report.add_warning(f"In the column {quote_value(header)}, {meaning} means a client left.")
    added = {_OUTCOME: outcome}
    if not mapping.columns["client_id"]:
        added["client_id"] = np.arange(1, len(outcome) + 1).astype(str)
    cells = [column.cells for column in columns]
    cells += [pa.chunked_array([pa.array(texts, pa.string())]) for texts in added.values()]
    positions = _name_columns(sheet, mapping, index)
    positions |= {name: len(columns) + offset for offset, name in enumerate(added, start=1)}
    extended = replace(
        sheet,
        headers=[*sheet.headers, *added],
        read=lambda indices, _: ([cells[i] for i in indices], list(columns[0].rows)),
    )
    return extended, mapping.model_copy(update={"columns": positions}), header, values


def _read_data_columns(sheet: Sheet, report: IngestReport) -> list[SheetColumn]:
    """Return every column without the empty and the header rows, which must get no number."""
    columns, rows = read_columns(sheet, list(range(len(sheet.headers))))
    is_data = np.ones(len(rows), bool)
    for reason, texts in (("empty", [""] * len(columns)), ("the header again", sheet.headers)):
        mask = is_data.copy()
        for column, text in zip(columns, texts, strict=True):
            if mask.any():
                mask &= column.is_in([text])
        if mask.any():
            example = f"first in {sheet.name}, row {to_row_array(rows)[mask][0]}"
            report.record_rejected("clients", reason, mask.sum(), example)
            report.rows_read["clients", sheet.name] += int(mask.sum())
        is_data &= ~mask
    if not is_data.any():
        raise InputError(f"{sheet.name} has no rows.")
    return [column.filter_rows(is_data) for column in columns]


def _select_churn_column(
    sheet: Sheet,
    columns: list[SheetColumn],
    mapping: FileMapping,
    trained_on: DatasetMetadata | None,
) -> int | None:
    if header := mapping.columns.get(CHURNED):
        return find_column_index(sheet, header)
    if trained_on and trained_on.churn_column in sheet.headers:
        return sheet.headers.index(trained_on.churn_column)
    index = churn_column.find_churn_column(columns, by_header_only=trained_on is not None)
    if index is None and not trained_on:
        raise churn_column.create_column_question(columns)
    return index


def _name_columns(
    sheet: Sheet, mapping: FileMapping, churn_index: int | None
) -> dict[str, int | str]:
    """Return a `FileMapping.columns` that names the attributes, and disables the churn column."""
    disabled = {name for name, header in mapping.columns.items() if not header}
    mapped = {
        find_column_index(sheet, header): name
        for name, header in mapping.columns.items()
        if header and name not in (CHURNED, *_IGNORED_DATES)
    }
    standard = {normalize_header(name): name for name in INPUT_TABLES["clients"].columns}
    columns: dict[str, int | str] = dict.fromkeys([*disabled, *_IGNORED_DATES], "")
    for index, header in sorted(enumerate(sheet.headers), key=lambda pair: pair[0] not in mapped):
        name = mapped.get(index) or standard.get(normalize_header(header)) or to_column_name(header)
        if index == churn_index or (
            index not in mapped and {name, to_snake_case(header)} & disabled
        ):
            columns.setdefault(to_snake_case(header), "")
        elif name:
            name = "reason" if REASON_NAME.fullmatch(name) and "reason" not in columns else name
            name = {"closed_at": "closing_date", "valid_from": "row_date"}.get(name, name)
            while name in (*columns, "node", "row", _OUTCOME) and index not in mapped:
                name += "_2"
            columns[name] = index + 1
    return columns


def _date_exits(clients: pd.DataFrame, outcome: pd.Series, end: int) -> pd.DataFrame:
    """Close those who left just before `end`. A churn value such as "deceased" is their reason."""
    has_left = outcome.str.startswith(_LEFT_PREFIX, na=False)
    clients = clients.assign(closed_at=np.where(has_left, end - 1, NEVER))
    value = outcome.str.removeprefix(_LEFT_PREFIX).fillna("")
    if (is_death := has_left & ~is_churn_reason(value, ())).any():
        stated = clients.get("reason", pd.Series(index=clients.index, dtype="str")).astype("str")
        clients["reason"] = stated.mask(is_death, value).astype("category")
    return clients


def _add_values(data: Dataset, report: IngestReport) -> Dataset:
    """Record a monthly charge, which is revenue, as the basis of an assumed margin."""
    numbers = list(data.attributes.select_dtypes("float"))
    charges = [name for name in numbers if _CHARGE_NAME.fullmatch(name)]
    metadata = data.metadata
    if "monthly_value" in numbers and "annual_value" not in numbers:
        annual_value = 12 * data.attributes["monthly_value"]
        data = replace(data, attributes=data.attributes.assign(annual_value=annual_value))
    elif len(charges) == 1:
        metadata = replace(metadata, charge_column=charges[0])
        report.add_warning(f"A year's payments are taken to be 12 times '{charges[0]}'.")
    return replace(data, metadata=replace(metadata, notes=report.notes))
