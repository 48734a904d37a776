"""Completes the settings with the role of each file that they do not name.

A file with `client_id` or `account_id`, and `time`, is an event table, unless it is a campaign's.
The proposals for other files apply only where the directory could not be read without them.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from churnviz.data.ingest.headers import find_columns, get_header_keys
from churnviz.data.ingest.mapping_proposal import (
    SheetSample,
    get_event_table_name,
    propose_columns,
    propose_mappings,
    sample_sheets,
)
from churnviz.data.ingest.report import FileProposal
from churnviz.data.input_tables import INPUT_TABLES, normalize_header
from churnviz.data.settings import DatasetSettings, FileMapping
from churnviz.data.sources.discovery import (
    TABLE_SUFFIXES,
    find_table_files,
    is_hidden,
    list_data_files,
    mentions_table,
)
from churnviz.data.sources.formats import open_sheets
from churnviz.errors import InputError

MAX_SAMPLED_FILES = 200
_ATTRIBUTE_COLUMNS = ("branch", "assets", "annual_value")
"""In a file with a standard name, a column such as `region` keeps its own name and meaning."""
_COPY_NAME = re.compile(r"(?i)(?<![a-z])(backups?|bak|old|copy|archived?|te?mp|readme)(?![a-z])")
_SNAPSHOT_NAME = re.compile(r"snapshot|month|client|customer|member|subscriber")


def infer_settings(
    directory: Path, settings: DatasetSettings
) -> tuple[DatasetSettings, list[FileProposal]]:
    """Return `settings` with the proposals that apply, and all proposals."""
    is_mapped = any(m.file or m.columns for t in INPUT_TABLES for m in settings.get_mappings(t))
    has_accounts_section = bool(settings.accounts)
    settings = _map_subscriptions(directory, settings)
    table_files = find_table_files(directory, settings)
    is_readable = is_mapped or any(
        _has_required_columns(table_files[table][0][0], table, table_files[table][0][1])
        for table in table_files.keys() & {"transactions", "links"}
    )
    proposals = []
    for table, files in table_files.items():
        is_subscriptions = table == "accounts" and not has_accounts_section and settings.accounts
        is_new = is_subscriptions or (table == "snapshots" and not settings.snapshots)
        is_open = is_new or (not is_readable and table in INPUT_TABLES)
        if is_open and (mapping := _propose_standard_columns(table, *files[0])):
            name = files[0][0].relative_to(directory).parts[0]
            proposals.append(FileProposal(table, mapping.model_copy(update={"file": [name]})))
            settings = settings.model_copy(update={table: [mapping]})
    used = {file for files in table_files.values() for file, _ in files}
    used |= {directory / name for name in settings.ignore}
    owners = dict.fromkeys(table_files, "")
    for entry in sorted(directory.iterdir())[:MAX_SAMPLED_FILES]:
        is_sibling = any(mentions_table(entry.name, table) for table in table_files)
        if entry in used or is_sibling or is_hidden(entry, directory):
            continue
        if not _COPY_NAME.search(entry.name) and not any(entry in f.parents for f in used):
            for proposal in _propose_entry(entry, owners, not is_readable):
                proposals.append(proposal)
                settings = add_proposal(settings, proposal) if proposal.is_applied else settings
    return settings, proposals


def infer_file_settings(
    file: Path, settings: DatasetSettings
) -> tuple[DatasetSettings, list[FileProposal]]:
    """Like `infer_settings`, for data that is one file. Mappings in `settings` apply to it."""
    if any(map(settings.get_mappings, settings.table_names)):
        return settings, []
    proposals = [p for p in _propose_entry(file, {}, True) if p.is_applied]
    for proposal in proposals:
        settings = add_proposal(settings, proposal)
    return settings, proposals


def infer_frame_settings(
    frames: dict[str, pd.DataFrame], settings: DatasetSettings
) -> tuple[dict[str, pd.DataFrame], DatasetSettings]:
    """Return `frames` by table, and `settings` with an event table for each unknown name."""
    if "accounts" not in frames and "subscriptions" not in settings.events:
        frames = {"accounts" if name == "subscriptions" else name: frames[name] for name in frames}
    names = (str(name) for name in frames if name not in settings.table_names)
    if events := dict.fromkeys(names, FileMapping()):
        fields = settings.model_dump() | {"events": settings.events | events}
        settings = DatasetSettings.from_dict(fields, "The names of the tables")
    return frames, settings


def _map_subscriptions(directory: Path, settings: DatasetSettings) -> DatasetSettings:
    """Name the subscriptions file under [accounts], unless there is an accounts file."""

    def find_names(stem: str) -> list[str]:
        names = {stem + suffix for suffix in ("", *TABLE_SUFFIXES)}
        paths = (path for path in directory.iterdir() if path.name.lower() in names)
        return sorted(path.name for path in paths if path.name not in settings.ignore)

    names = [name for name in find_names("subscriptions") if name not in settings.file_patterns]
    if not names or find_names("accounts") or "subscriptions" in settings.events:
        return settings
    mappings = settings.accounts or [FileMapping()]
    mappings = [m if m.file else m.model_copy(update={"file": names}) for m in mappings]
    return settings.model_copy(update={"accounts": mappings})


def _has_required_columns(file: Path, table: str, mapping: FileMapping) -> bool:
    try:
        sheets = open_sheets(file, file.name, mapping, get_header_keys(table, mapping))
    except InputError:
        return True  # The reader reports the cause.
    for sheet in sheets:
        with suppress(InputError):
            return bool(find_columns(sheet, table, mapping))
    return False


def _propose_standard_columns(table: str, file: Path, mapping: FileMapping) -> FileMapping | None:
    """Return `mapping` with the proposed columns, or None if it needs or fits none."""
    with suppress(InputError):
        samples = sample_sheets(file, file.name, mapping)
        proposed = propose_columns(mapping, table, samples[0]).columns
        columns = {name: h for name, h in proposed.items() if name not in _ATTRIBUTE_COLUMNS}
        if len(samples) == 1 and columns:
            mapping = mapping.model_copy(update={"columns": columns})
            find_columns(samples[0].sheet, table, mapping)
            return mapping
    return None


def _propose_entry(entry: Path, owners: dict[str, str], can_guess: bool) -> Iterator[FileProposal]:
    """Yield a proposal for each sheet of `entry`, a file or a directory of one table's files.

    `owners` maps each table that has files to their common name, and is updated.
    """
    files = list_data_files(entry) if entry.is_dir() else [entry]
    if not files or not files[0].name.lower().endswith(TABLE_SUFFIXES):
        return
    if entry.is_dir() and not _is_table_directory(entry, files):
        return
    try:
        sheets = propose_mappings(files[0], entry.name)
    except InputError:
        return  # It is listed as skipped.
    for table, mapping, sample in sheets:
        name = get_event_table_name(sample.sheet.title or entry.name)
        proposal = _choose_role(name, table, mapping, sample, can_guess)
        if proposal is None:
            continue
        is_taken = owners.get(proposal.table, name) != name
        if (
            is_taken
            and proposal.table in ("transactions", "snapshots")
            and name not in INPUT_TABLES
        ):
            proposal = FileProposal(name, propose_columns(mapping, name, sample), can_guess)
        elif is_taken:
            proposal = replace(proposal, is_applied=False)
        if proposal.is_applied:
            owners[proposal.table] = name
        yield proposal


def _choose_role(
    name: str, table: str | None, mapping: FileMapping, sample: SheetSample, can_guess: bool
) -> FileProposal | None:
    keys = set(map(normalize_header, sample.sheet.headers))
    if "campaign" in name and "action" in keys:
        return None  # It is for `campaign import`. As a feature, it would teach the treatment.
    is_event_layout = "time" in keys and bool(keys & {"clientid", "accountid"})
    if not is_event_layout or (table in INPUT_TABLES and mentions_table(name, str(table))):
        return FileProposal(table, mapping, can_guess) if table else None
    if name in INPUT_TABLES:
        return None
    if table == "snapshots" and (_SNAPSHOT_NAME.search(name) or any("churn" in k for k in keys)):
        return FileProposal(table, mapping)
    if table == "scores" or (table == "transactions" and name == get_event_table_name("")):
        return FileProposal(table, mapping, can_guess)
    return FileProposal(name, FileMapping(file=mapping.file, sheet=mapping.sheet))


def _is_table_directory(directory: Path, files: list[Path]) -> bool:
    """Return whether `files` are the parts of one table, and not another export or a workspace."""
    names = {get_event_table_name(file.name) for file in files}
    return len(names) == 1 and names.isdisjoint(INPUT_TABLES) and not any(directory.glob("*.toml"))


def add_proposal(settings: DatasetSettings, proposal: FileProposal) -> DatasetSettings:
    table = proposal.table
    if table in INPUT_TABLES:
        return settings.model_copy(
            update={table: [*settings.get_mappings(table), proposal.mapping]}
        )
    mappings = [*settings.events.get(table, []), proposal.mapping]
    return settings.model_copy(update={"events": settings.events | {table: mappings}})
