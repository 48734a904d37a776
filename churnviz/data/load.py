"""Loads a directory of tables, a flat table or DataFrames as a Dataset. See docs/data-format.md."""

from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.flat.detection import find_flat_sheets
from churnviz.data.flat.reader import read_flat_table
from churnviz.data.ingest import role_inference
from churnviz.data.ingest.assembly import assemble_dataset
from churnviz.data.ingest.proposal_checks import add_proposals_to_choices, check_continuations
from churnviz.data.ingest.report import IngestReport
from churnviz.data.ingest.typed_tables import (
    TypedTables,
    read_directory_tables,
    read_file_tables,
    read_frame_tables,
)
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.question import AmbiguousInputError
from churnviz.data.settings import SETTINGS_FILE, DatasetSettings
from churnviz.data.sources import connections, remote
from churnviz.data.sources.temporary_copy import open_copy_directory
from churnviz.data.timestamps import format_iso_date, to_seconds
from churnviz.errors import InputError

type DataSource = str | Path | pd.DataFrame | dict[str, pd.DataFrame] | Dataset
SettingsSource = str | Path | dict[str, Any] | DatasetSettings | None


def load(
    source: DataSource,
    as_of: str | date | None = None,
    *,
    settings: SettingsSource = None,
    churn: dict[str, Any] | None = None,
    trained_on: DatasetMetadata | None = None,
) -> Dataset:
    """Load the data known strictly before `as_of` (default: the midnight after the last event).

    `source` is a directory, one file, a URL, or DataFrames by table name.

    `settings` is a TOML file or a
    dict of the same shape, and replaces the directory's churnviz.toml. `churn` replaces its [churn]
    section, as in `churn={"rule": "inactivity", "days": 30}`.

    A flat table may also be one DataFrame. `trained_on` describes the data of the
    models that will score it, and then it needs no churn column.
    """
    if not isinstance(source, Dataset):
        return load_with_report(
            source, as_of, settings=settings, churn=churn, trained_on=trained_on
        )[0]
    if settings is not None or churn is not None:
        raise InputError(
            "`settings` and `churn` do not apply to a Dataset. Pass them when loading its files."
        )
    if as_of is None or (source.rule.is_undated and to_seconds(as_of) == source.end):
        return source
    cutoff = to_seconds(as_of)
    if not source.start < cutoff <= source.end:
        raise InputError(
            f"The as-of date {format_iso_date(cutoff)} is outside the data, which runs from "
            f"{format_iso_date(source.start)} to {format_iso_date(source.end)}."
        )
    return source.truncate_as_of(cutoff)


def load_with_report(
    source: str | Path | pd.DataFrame | dict[str, pd.DataFrame],
    as_of: str | date | None = None,
    *,
    settings: SettingsSource = None,
    churn: dict[str, Any] | None = None,
    trained_on: DatasetMetadata | None = None,
    impute: bool = True,
) -> tuple[Dataset, IngestReport]:
    """Load like `load`, and also return the `IngestReport`.

    Without `impute`, missing amounts are flagged and 0, which suffices for a profile.
    """
    settings = resolve_settings(source, settings, churn)
    if isinstance(source, dict | pd.DataFrame) or not remote.is_remote(source):
        path = None if isinstance(source, dict | pd.DataFrame) else Path(source).resolve()
        name = "data" if path is None else path.stem if path.is_file() else path.name
        return _read_source(source, settings, name, path, as_of, trained_on, impute)
    with open_copy_directory() as copy:
        if connections.is_database(source):
            settings = remote.copy_database(source, settings, copy)
        else:
            copy = remote.copy_objects(source, copy)
        name = remote.get_source_name(source)
        return _read_source(copy, settings, name, None, as_of, trained_on, impute)


def resolve_settings(
    source: DataSource, settings: SettingsSource, churn: dict[str, Any] | None = None
) -> DatasetSettings:
    """Return `settings`, or if it is None, those that are stored with `source`."""
    if settings is None and isinstance(source, str | Path) and not connections.is_url(source):
        path = Path(connections.resolve_location(source)).resolve()
        if (path / SETTINGS_FILE).is_file():
            settings = path / SETTINGS_FILE
        elif path.is_file():
            settings = _read_settings_beside(path)
    elif settings is None and isinstance(source, str) and not connections.is_database(source):
        settings = remote.read_store_settings(source)
    if isinstance(settings, str | Path):
        settings = DatasetSettings.open(Path(settings))
    if not isinstance(settings, DatasetSettings):
        settings = DatasetSettings.from_dict(settings or {}, "settings")
    if churn is not None:
        settings = DatasetSettings.from_dict({**settings.model_dump(), "churn": churn}, "settings")
    return settings


def _read_source(
    source: str | Path | pd.DataFrame | dict[str, pd.DataFrame],
    settings: DatasetSettings,
    name: str,
    origin: Path | None,
    as_of: str | date | None,
    trained_on: DatasetMetadata | None,
    impute: bool,
) -> tuple[Dataset, IngestReport]:
    if any(m.table or m.query for t in settings.table_names for m in settings.get_mappings(t)):
        raise InputError("The settings have a `table` or a `query`, but the data is no database.")
    cutoff = None if as_of is None else to_seconds(as_of)
    metadata = DatasetMetadata(
        name=settings.name or name,
        source=str(origin) if origin else None,
        simulated=settings.simulated,
        currency=settings.currency,
        negative_amounts=settings.negative_amounts,
    )
    if flat_sheets := find_flat_sheets(source, settings):
        flat_parent = trained_on if trained_on and trained_on.is_undated else None
        return read_flat_table(flat_sheets, settings, metadata, cutoff, flat_parent)
    if isinstance(source, pd.DataFrame):
        raise InputError(
            "A DataFrame alone must have one row for each client, and a churn column. Pass dated "
            'tables by name, as in {"transactions": frame}.'
        )
    if isinstance(source, dict):
        frames, settings = role_inference.infer_frame_settings(source, settings)
        typed_tables = read_frame_tables(frames, settings)
    else:
        typed_tables, settings = _read_path(Path(source), settings)
    return assemble_dataset(typed_tables, settings, metadata, cutoff, impute), typed_tables.report


def _read_path(path: Path, settings: DatasetSettings) -> tuple[TypedTables, DatasetSettings]:
    """Return the tables of a directory or a file, and `settings` with the inferred mappings."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass a directory of tables, or one file.")
    infer = role_inference.infer_settings if path.is_dir() else role_inference.infer_file_settings
    settings, proposals = infer(path, settings)
    try:
        typed_tables = (read_directory_tables if path.is_dir() else read_file_tables)(
            path, settings
        )
        check_continuations(typed_tables.tables, proposals, settings, typed_tables.report)
    except AmbiguousInputError as error:
        raise add_proposals_to_choices(error, proposals) from None
    typed_tables.report.proposals += proposals
    return typed_tables, settings


def _read_settings_beside(file: Path) -> DatasetSettings | None:
    """Return the settings in the directory of `file`, unless they name other files."""
    if not (settings_file := file.with_name(SETTINGS_FILE)).is_file():
        return None
    settings = DatasetSettings.open(settings_file)
    return settings if set(settings.file_patterns) <= {file.name} else None
