"""Maps an uploaded flat table, which needs no review of its columns."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from churnviz.data.churn_names import CHURNED
from churnviz.data.flat.churn_column import find_churn_column
from churnviz.data.flat.detection import UNDATED_TABLES, find_flat_sheets
from churnviz.data.ingest.mapping_reuse import MappingEntry
from churnviz.data.settings import DatasetSettings, FileMapping
from churnviz.errors import InputError


def is_flat_mapping(entries: Sequence[MappingEntry]) -> bool:
    """Return whether `entries` read a clients table with a churn column, and no dated table."""
    has_churn_column = any(table == "clients" and m.columns.get(CHURNED) for table, m in entries)
    return has_churn_column and all(table in (None, *UNDATED_TABLES) for table, _ in entries)


def map_flat_upload(
    directory: Path, names: list[str], entries: Sequence[MappingEntry]
) -> list[MappingEntry] | None:
    """Return the entries with the new files `names` as the flat table, or None if they are not.

    A newer export replaces the earlier one: a client who is no longer in it must not be scored.
    """
    if entries and not is_flat_mapping(entries):
        return None
    earlier = [name for _, mapping in entries for name in mapping.file]
    try:
        sheets = find_flat_sheets(directory, DatasetSettings(ignore=earlier))
    except InputError:
        return None
    if not sheets:
        return None
    saved = next((mapping for table, mapping in entries if table == "clients"), None)
    flat_entries: list[MappingEntry] = []
    for sheet in sheets:
        mapping, headers = sheet.mapping, sheet.sample.sheet.headers
        if saved and all(header in ("", *headers) for header in saved.columns.values()):
            mapping = saved
        elif saved and not sheet.has_churn_column:
            return None
        else:
            with suppress(InputError):  # The check asks which column it is.
                if (index := find_churn_column(sheet.sample.columns)) is not None:
                    columns = mapping.columns | {CHURNED: sheet.sample.get_column_key(index)}
                    mapping = mapping.model_copy(update={"columns": columns})
        assert sheet.file is not None
        location = {"file": [sheet.file.name], "sheet": sheet.sample.sheet.title}
        flat_entries.append(("clients", mapping.model_copy(update=location)))
    used = {mapping.file[0] for _, mapping in flat_entries}
    unused = (name for name in [*earlier, *names] if name not in used)
    return flat_entries + [(None, FileMapping(file=[name])) for name in unused]
