"""Decides whether a source is a flat table, and proposes the mapping of its columns."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from churnviz.data.churn_names import CHURNED
from churnviz.data.flat.churn_column import MAX_VALUE_COUNT, find_churn_column
from churnviz.data.flat.headers import to_column_name
from churnviz.data.ingest.columns import read_columns
from churnviz.data.ingest.headers import find_columns
from churnviz.data.ingest.mapping_proposal import SheetSample, propose_columns, sample_sheets
from churnviz.data.input_tables import normalize_header
from churnviz.data.question import AmbiguousInputError
from churnviz.data.settings import DatasetSettings, FileMapping
from churnviz.data.sources.discovery import find_table_files, list_data_files
from churnviz.data.sources.formats import create_frame_sheet
from churnviz.errors import InputError

UNDATED_TABLES = {"clients", "products", "shocks", "scores"}
_MAX_REPEATED_SHARE = 0.02
_ID_NAME = re.compile(r"(^|_)(id|uuid|key|msisdn)$|^(account|contract|policy)_(no|num|number)$")


@dataclass(frozen=True)
class FlatSheet:
    sample: SheetSample
    mapping: FileMapping
    """With the proposed columns. It has no `client_id` if the sheet has no id."""
    file: Path | None = None
    has_churn_column: bool = True


def find_flat_sheets(source: object, settings: DatasetSettings) -> list[FlatSheet]:
    """Return the sheets of the flat table in `source`, or none if `source` has dated data."""
    mapping = next(iter(settings.clients), FileMapping())
    if isinstance(source, dict) and source.keys() == {"clients"}:
        source = source["clients"]
    if isinstance(source, pd.DataFrame) and len(source.columns):
        sample = SheetSample.from_sheet(create_frame_sheet(source, "clients"))
        return [sheet] if (sheet := detect_flat_sheet(sample, mapping)) else []
    if not isinstance(source, str | Path):
        return []
    path = Path(source)
    other_files: list[Path] = []
    if path.is_file():
        is_mapped = any(map(settings.get_mappings, set(settings.table_names) - UNDATED_TABLES))
        files = [] if is_mapped else [(path, mapping)]
    elif path.is_dir():
        files, other_files = _list_candidate_files(path, settings)
    else:
        return []
    sheets = []
    for file, mapping in [*files, *((file, FileMapping()) for file in other_files)]:
        name = file.relative_to(path).as_posix() if path in file.parents else file.name
        try:
            samples = sample_sheets(file, name, mapping)
        except InputError:
            if path.is_file():
                raise
            return []  # The reader of dated data reports it.
        for sample in samples:
            if sheet := detect_flat_sheet(sample, mapping, file):
                sheets += [sheet] if file not in other_files else []
            else:
                return []
    sheets = [sheet for sheet in sheets if sheet.has_churn_column] or sheets[:1]
    if len({tuple(sorted(map(normalize_header, s.sample.sheet.headers))) for s in sheets}) > 1:
        _require_explicit_files(sheets, settings)
    return sheets


def detect_flat_sheet(
    sample: SheetSample, mapping: FileMapping, file: Path | None = None
) -> FlatSheet | None:
    """Return None if the sheet is dated: by a time and repeated ids, or by closing dates."""
    mapping = _propose_mapping(sample, mapping)
    dates = _find_date_roles(sample, mapping)
    try:
        has_churn_column = bool(mapping.columns.get(CHURNED)) or (
            find_churn_column(sample.columns, by_header_only="closed_at" in dates) is not None
        )
    except AmbiguousInputError:
        has_churn_column = True
    has_id = bool(mapping.columns["client_id"])
    if not has_churn_column and ("closed_at" in dates or (dates and not has_id)):
        return None
    if dates and has_id and _has_repeated_ids(sample, mapping, read_all=has_churn_column):
        return None
    return FlatSheet(sample, mapping, file, has_churn_column)


def _list_candidate_files(
    directory: Path, settings: DatasetSettings
) -> tuple[list[tuple[Path, FileMapping]], list[Path]]:
    """Return the files that may hold the flat table, and the unmapped ones, which may be dated."""
    default = next((mapping for mapping in settings.clients if not mapping.file), FileMapping())
    named = settings.model_copy(update={"clients": [m for m in settings.clients if m.file]})
    table_files = find_table_files(directory, named)
    if table_files.keys() - UNDATED_TABLES:
        return [], []
    used = {file for files in table_files.values() for file, _ in files}
    used |= {directory / name for name in settings.ignore}
    unmapped = [file for file in list_data_files(directory) if file not in used]
    if files := table_files.get("clients"):
        return [(file, mapping if mapping.file else default) for file, mapping in files], unmapped
    return [(file, default) for file in unmapped], []


def _require_explicit_files(sheets: list[FlatSheet], settings: DatasetSettings) -> None:
    if not any(mapping.file for mapping in settings.clients):
        choices = {
            sheet.sample.sheet.name: {
                "clients": {"file": sheet.file.name}
                | ({"sheet": title} if (title := sheet.sample.sheet.title) else {})
            }
            for sheet in sheets
            if sheet.file
        }
        raise AmbiguousInputError("There are several tables with a churn column.", choices)


def _propose_mapping(sample: SheetSample, mapping: FileMapping) -> FileMapping:
    """Add the proposed columns to those of `mapping`. `client_id` is "" if there is no id."""
    headers, taken = sample.sheet.headers, set(mapping.columns.values())
    proposed = propose_columns(FileMapping(), "clients", sample).columns
    columns = {name: header for name, header in proposed.items() if header not in taken}
    candidates = [
        columns.pop("client_id", ""),
        *(h for h in headers if normalize_header(h) == "clientid"),
    ]
    distinct_counts = {h: len(sample.get_distinct_values(i)) for i, h in enumerate(headers)}
    row_count = len(sample.columns[0].cells)
    ids = [
        h
        for h in candidates
        if distinct_counts.get(str(h), 0) > min(MAX_VALUE_COUNT, row_count / 2)
    ]
    ids += [
        header
        for header, count in distinct_counts.items()
        if _ID_NAME.search(to_column_name(header))
        and (
            count >= (1 - _MAX_REPEATED_SHARE) * row_count
            or normalize_header(header) == "accountid"
        )
    ]
    columns["client_id"] = next(iter(ids), "")
    return mapping.model_copy(update={"columns": columns | mapping.columns})


def _find_date_roles(sample: SheetSample, mapping: FileMapping) -> set[str]:
    """Return those of `time`, `valid_from` and `closed_at` that some column could be."""
    names = {*mapping.columns, *propose_columns(FileMapping(), "links", sample).columns}
    keys = {*map(normalize_header, names), *map(normalize_header, sample.sheet.headers)}
    return {name for name in ("time", "valid_from", "closed_at") if normalize_header(name) in keys}


def _has_repeated_ids(sample: SheetSample, mapping: FileMapping, read_all: bool) -> bool:
    """Without `read_all`, only the sample is read, which may hold one month of snapshots."""
    index = find_columns(sample.sheet, "clients", mapping)["client_id"]
    column = read_columns(sample.sheet, [index])[0][0] if read_all else sample.columns[index]
    filled_count = int((~column.is_in([""])).sum())
    return len(column.distinct[0]) < (1 - _MAX_REPEATED_SHARE) * filled_count
