"""Map a newly uploaded file like the earlier files of its data set, even if its columns changed."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from churnviz.data.ingest.headers import EXPLICIT_ONLY_COLUMN
from churnviz.data.ingest.mapping_proposal import SheetSample, propose_mappings, sample_sheets
from churnviz.data.input_tables import is_event_table, normalize_header
from churnviz.data.settings import FileMapping
from churnviz.errors import InputError

PROTECTED_COLUMNS = {"do_not_contact": "opt-outs", "closed_at": "closures"}
"""Columns whose loss must be reported, with what each holds."""
_HIGH_JACCARD_INDEX = 0.6

type MappingEntry = tuple[str | None, FileMapping]
"""A table name and the mapping of its files. The name is None for unused files."""
type HeaderId = tuple[str, int]
"""A normalized header, and its occurrence number among equal headers."""


@dataclass(frozen=True)
class MappedSheet:
    table: str | None
    mapping: FileMapping
    sample: SheetSample

    @cached_property
    def header_ids(self) -> list[HeaderId]:
        counts: Counter[str] = Counter()
        header_ids = []
        for key in map(normalize_header, self.sample.sheet.headers):
            header_ids.append((key, counts[key]))
            counts[key] += 1
        return header_ids

    @cached_property
    def read_columns(self) -> dict[str, HeaderId]:
        """The source of each column that is read, by the mapping or by its own name."""
        names = self.mapping.get_layout(self.table).columns if self.table else {}
        own = {name: name for name in names if (self.table, name) != EXPLICIT_ONLY_COLUMN}
        header_ids = {n: self._find_header(s) for n, s in (own | self.mapping.columns).items()}
        return {name: header_id for name, header_id in header_ids.items() if header_id}

    def _find_header(self, source: str | int) -> HeaderId | None:
        headers = self.sample.sheet.headers
        if isinstance(source, int):
            return self.header_ids[source - 1] if source <= len(headers) else None
        if source and source in headers:
            return self.header_ids[headers.index(source)]
        header_id = normalize_header(source), 0
        return header_id if header_id[0] and header_id in self.header_ids else None


def read_sample(directory: Path, mapping: FileMapping) -> SheetSample:
    return sample_sheets(directory / mapping.file[0], mapping.file[0], mapping)[0]


def map_files(directory: Path, names: list[str], entries: list[MappingEntry]) -> bool:
    """Add the files `names` to `entries`. Return True if none of them needs review."""
    saved_sheets, is_all_reused = sample_entries(directory, entries), True
    new_sheets: list[MappedSheet] = []
    for name in names:
        try:
            proposals = propose_mappings(directory / name, name)
        except InputError:  # The page shows the cause beside the file.
            entries.append((None, FileMapping(file=[name])))
            is_all_reused = False
            continue
        for proposal in proposals:
            sheet = _resample_sheet(directory, MappedSheet(*proposal), saved_sheets)
            # Mappings from this upload are unreviewed, so only an equal layout shares one.
            same_layout = [new for new in new_sheets if new.header_ids == sheet.header_ids]
            sheet, is_reused = _reuse_mapping(sheet, [*saved_sheets, *same_layout])
            is_all_reused &= is_reused or (sheet.table is None and len(proposals) > 1)
            _add_entry(entries, sheet, [*saved_sheets, *new_sheets])
            if sheet.table:
                new_sheets.append(sheet)
    return is_all_reused


def _add_entry(entries: list[MappingEntry], sheet: MappedSheet, earlier: list[MappedSheet]) -> None:
    """Extend an entry with the same layout and mapping, or else append one."""
    [name] = sheet.mapping.file
    similar_files = {old.mapping.file[0] for old in earlier if old.header_ids == sheet.header_ids}
    for index, (table, mapping) in reversed(list(enumerate(entries))):
        if table is None or table != sheet.table:
            continue
        is_same_layout = mapping.file[0] in similar_files and name not in mapping.file
        if is_same_layout and mapping.model_copy(update={"file": [name]}) == sheet.mapping:
            entries[index] = table, mapping.model_copy(update={"file": [*mapping.file, name]})
            return
        if not is_event_table(table):
            break  # Later rows replace earlier ones, so the files must stay in upload order.
    entries.append((sheet.table, sheet.mapping))


def sample_entries(directory: Path, entries: Sequence[MappingEntry]) -> list[MappedSheet]:
    """Skip entries that are unused or unreadable."""
    sheets = []
    for table, mapping in entries:
        with suppress(InputError):
            if table:
                sheets.append(MappedSheet(table, mapping, read_sample(directory, mapping)))
    return sheets


def _resample_sheet(
    directory: Path, sheet: MappedSheet, saved_sheets: list[MappedSheet]
) -> MappedSheet:
    """Read `sheet` with a saved encoding or separator, if that gives more of its headers."""
    for saved in reversed(saved_sheets):
        options = saved.mapping.model_dump(include={"encoding", "separator"}, exclude_none=True)
        if options:
            with suppress(InputError):
                sample = read_sample(directory, sheet.mapping.model_copy(update=options))
                other, expected = replace(sheet, sample=sample), set(saved.header_ids)
                if len(expected & {*other.header_ids}) > len(expected & {*sheet.header_ids}):
                    return other
    return sheet


def _reuse_mapping(new: MappedSheet, earlier: Sequence[MappedSheet]) -> tuple[MappedSheet, bool]:
    """Return `new` with the mapping of the most similar sheet in `earlier`, or else unchanged.

    `new` holds the proposed table and mapping. The flag is True if the result needs no review.
    """
    matches = [sheet for sheet in earlier if _is_same_export(new, sheet)]
    matches.sort(key=lambda sheet: _compute_similarity(new, sheet))
    if not matches:
        return new, False
    best = matches[-1]
    same_table = [sheet for sheet in matches if sheet.table == best.table]
    similarity = _compute_similarity(new, best)
    if any(m.table != best.table and _compute_similarity(new, m) == similarity for m in matches):
        return new, False
    has_same_layout = new.header_ids == best.header_ids
    mapping = best.mapping if has_same_layout else _adapt_mapping(new, same_table)
    file_fields = {"file": new.mapping.file, "sheet": new.mapping.sheet}
    result = MappedSheet(best.table, mapping.model_copy(update=file_fields), new.sample)
    is_complete = (
        result.read_columns == best.read_columns
        and _get_filters(mapping) == _get_filters(best.mapping)
        and not find_lost_columns(result, earlier)
    )
    is_certain = has_same_layout or new.table == best.table or _has_similar_name(new, best)
    return result, is_complete and is_certain


def find_lost_columns(sheet: MappedSheet, earlier: Sequence[MappedSheet]) -> list[str]:
    """Describe each protected column that `sheet` lacks and an earlier file of its table has."""
    messages = {}
    for other in earlier:
        for name, content in PROTECTED_COLUMNS.items():
            is_lost = name in other.read_columns and name not in sheet.read_columns
            if other.table == sheet.table and is_lost:
                index = other.header_ids.index(other.read_columns[name])
                messages[name] = (
                    f"No {content} are read from {sheet.mapping.file[0]}. In "
                    f"{other.mapping.file[0]} they are in the column "
                    f"'{other.sample.sheet.headers[index]}'."
                )
    return list(messages.values())


def _is_same_export(new: MappedSheet, saved: MappedSheet) -> bool:
    mapping, has_similar_name = saved.mapping, _has_similar_name(new, saved)
    # Calls and texts may share a layout, and headerless files have no headers to compare.
    needs_name = mapping.kind is not None or not mapping.header
    has_kind_in_name = mapping.kind is not None and mapping.kind in new.mapping.file[0].lower()
    if needs_name and not (has_similar_name or has_kind_in_name):
        return False
    if new.header_ids == saved.header_ids:
        return True
    shared = set(new.header_ids) & set(saved.header_ids)
    if not (shared and mapping.header and new.mapping.header):
        return False
    if saved.read_columns.get("do_not_contact") in shared:
        return True
    column_count = min(len(new.header_ids), len(saved.header_ids))
    signals = (
        new.table in (None, saved.table),
        has_similar_name and new.mapping.sheet == mapping.sheet,
        len(shared) > max(column_count / 2, 1),
        _compute_similarity(new, saved)[1] >= _HIGH_JACCARD_INDEX,
    )
    return sum(signals) >= 2


def _adapt_mapping(new: MappedSheet, matches: Sequence[MappedSheet]) -> FileMapping:
    """Keep the saved columns that `new` still has. The last of `matches` takes precedence."""
    best = matches[-1]
    sources: dict[str, HeaderId] = {}
    for sheet in matches:
        present = {name: id_ for name, id_ in sheet.read_columns.items() if id_ in new.header_ids}
        sources = {n: id_ for n, id_ in sources.items() if id_ not in present.values()} | present
    disabled = {name: "" for name, source in best.mapping.columns.items() if source == ""}
    sources = {name: id_ for name, id_ in sources.items() if name not in disabled}
    if new.table == best.table:  # A renamed column, or a new consent or closure column.
        for name, header_id in new.read_columns.items():
            is_new = header_id not in (*best.header_ids, *sources.values())
            is_needed = name in best.read_columns or name in PROTECTED_COLUMNS
            if is_new and is_needed and name not in disabled:
                sources.setdefault(name, header_id)
    columns = disabled | {
        name: new.sample.get_column_key(new.header_ids.index(header_id))
        for name, header_id in sources.items()
        if header_id != (normalize_header(name), 0) or name in best.mapping.columns
    }
    filters = {
        field: {h: v for h, v in conditions.items() if (normalize_header(h), 0) in new.header_ids}
        for field, conditions in _get_filters(best.mapping).items()
    }
    debits = best.mapping.debits if columns.get("direction") else []
    return best.mapping.model_copy(update={"columns": columns, "debits": debits, **filters})


def _get_filters(mapping: FileMapping) -> dict[str, dict[str, list[str]]]:
    return {"only": mapping.only, "skip": mapping.skip, "automatic": mapping.automatic}


def _compute_similarity(new: MappedSheet, saved: MappedSheet) -> tuple[bool, float]:
    """A sort key: whether the layouts are equal, then the Jaccard index of the headers."""
    new_ids, saved_ids = set(new.header_ids), set(saved.header_ids)
    return new.header_ids == saved.header_ids, len(new_ids & saved_ids) / len(new_ids | saved_ids)


def _has_similar_name(new: MappedSheet, saved: MappedSheet) -> bool:
    """Whether the file names differ only in digits, punctuation and suffix."""
    new_letters, saved_letters = (
        re.sub(r"[\W\d_]+", "", Path(sheet.mapping.file[0]).name.lower().split(".")[0])
        for sheet in (new, saved)
    )
    return new_letters == saved_letters
