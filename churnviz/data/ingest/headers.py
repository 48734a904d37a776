"""Resolves the columns of an input table to positions in a sheet, by header or by mapping."""

from churnviz.data.ingest.report import quote_value
from churnviz.data.input_tables import get_section, normalize_header, to_snake_case
from churnviz.data.settings import SETTINGS_FILE, FileMapping
from churnviz.data.sources.sheet import Sheet
from churnviz.errors import InputError

EXPLICIT_ONLY_COLUMN = ("transactions", "direction")
"""The (table, column) that is read only if mapped, never by its header alone."""


def get_mapped_keys(mapping: FileMapping) -> set[str]:
    sources = filter(None, mapping.columns.values())
    return {normalize_header(source) for source in sources if isinstance(source, str)}


def get_header_keys(table: str, mapping: FileMapping) -> set[str]:
    return {*map(normalize_header, mapping.get_layout(table).columns), *get_mapped_keys(mapping)}


def find_columns(sheet: Sheet, table: str, mapping: FileMapping) -> dict[str, int]:
    """Return the position in `sheet` of each column to read, by its name in `table`."""
    layout = mapping.get_layout(table)
    positions = {name: find_column_index(sheet, h) for name, h in mapping.columns.items() if h}
    keys = {normalize_header(h) for i, h in enumerate(sheet.headers) if i not in positions.values()}
    for column in layout.columns:
        is_implicit = column not in mapping.columns and (table, column) != EXPLICIT_ONLY_COLUMN
        if is_implicit and normalize_header(column) in keys:
            positions[column] = find_column_index(sheet, column)
    for group in layout.required:
        if not positions.keys() & set(group):
            raise InputError(
                f"{sheet.name} has no column '{group[0]}'. Its columns are "
                f"{_format_headers(sheet)}. Say which it is in {SETTINGS_FILE}: "
                f'[{get_section(table)}] columns = {{ {group[0]} = "..." }}.'
            )
    if layout.has_other_columns:
        for index, header in enumerate(sheet.headers):
            name = to_snake_case(header)
            if index not in positions.values() and name and mapping.columns.get(name) != "":
                while name in (*positions, *layout.columns, "node", "row"):
                    name += "_2"
                positions[name] = index
    return positions


def find_column_index(sheet: Sheet, header: str | int) -> int:
    if isinstance(header, int):
        matches = [header - 1] if header <= len(sheet.headers) else []
    elif sheet.headers.count(header) == 1:
        matches = [sheet.headers.index(header)]
    else:
        key = normalize_header(header)
        matches = [i for i, text in enumerate(sheet.headers) if normalize_header(text) == key]
    if not matches:
        raise InputError(f"{sheet.name} has no column {header!r}. It has {_format_headers(sheet)}.")
    if len(matches) > 1:
        raise InputError(
            f"{sheet.name} has {header!r} twice, as columns {matches[0] + 1} and {matches[1] + 1}. "
            f"Rename one, or give the position under columns in {SETTINGS_FILE}."
        )
    return matches[0]


def _format_headers(sheet: Sheet) -> str:
    return ", ".join(map(quote_value, sheet.headers[:25])) + ", …" * (len(sheet.headers) > 25)
