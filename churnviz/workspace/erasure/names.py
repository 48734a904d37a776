"""Redacts ids in the names of uploads and their files, and in each reference to those names."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from churnviz.data.id_redaction import IdRedactor
from churnviz.data.settings import DatasetSettings, FileMapping
from churnviz.errors import InputError
from churnviz.files import write_file
lazy from churnviz.workspace.erasure.upload_sheets import is_table_file

_MAX_SHEET_TITLE_LENGTH = 31


def redact_sheet_title(title: str, redactor: IdRedactor) -> str:
    new_title = redactor.redact_file_name(title)
    return title if new_title == title else new_title[:_MAX_SHEET_TITLE_LENGTH]


def redact_dataset_names(fields: dict[str, Any], redactor: IdRedactor) -> dict[str, Any]:
    """Return the fields of a `DatasetMetadata` or a `RunRecord` with redacted names."""
    fields = fields | {"name": redactor.redact_free_text(fields["name"])}
    if fields.get("source"):
        fields["source"] = redactor.redact_file_name(fields["source"])
    if hashes := fields.get("input_hashes"):
        fields["input_hashes"] = {redactor.redact_file_name(name): hashes[name] for name in hashes}
    if notes := fields.get("notes"):
        fields["notes"] = list(map(redactor.redact_file_references, notes))
    return fields


def redact_settings_file(path: Path, redactor: IdRedactor, is_upload: bool) -> None:
    """Redact the data set's name and `leave_out`, and for an upload the names of its files."""
    with suppress(InputError):  # Invalid settings are redacted as plain text.
        settings = DatasetSettings.open(path)
        changes: dict[str, Any] = {
            "name": settings.name and redactor.redact_free_text(settings.name),
            "leave_out": [item for item in settings.leave_out if item not in redactor.ids],
        }
        if is_upload:
            changes |= _redact_file_settings(settings, path.parent, redactor)
        if (new_settings := settings.model_copy(update=changes)) != settings:
            write_file(path, new_settings.to_toml())


def _redact_file_settings(
    settings: DatasetSettings, directory: Path, redactor: IdRedactor
) -> dict[str, Any]:
    def redact_name(name: str) -> str:
        parts = name.split("/")
        return "/".join(
            _find_new_name(directory.joinpath(*parts[:index]), part, redactor)
            for index, part in enumerate(parts)
        )

    def redact_names(names: list[str]) -> list[str]:
        return list(map(redact_name, names))

    def redact_mapping(mapping: FileMapping) -> FileMapping:
        if (sheet := mapping.sheet) and is_table_file(Path(sheet)):  # A member of an archive.
            sheet = redactor.redact_file_name(sheet)
        elif sheet:
            sheet = redact_sheet_title(sheet, redactor)
        return mapping.model_copy(update={"file": redact_names(mapping.file), "sheet": sheet})

    tables = {t: list(map(redact_mapping, settings.get_mappings(t))) for t in settings.table_names}
    events = {name: tables.pop(name) for name in settings.events}
    file_order = settings.file_order and list(map(redact_names, settings.file_order))
    return tables | {
        "events": events,
        "ignore": redact_names(settings.ignore),
        "file_order": file_order,
    }


def rename_files(directory: Path, redactor: IdRedactor) -> None:
    """Rename each file and subdirectory of `directory` that has an id in its name."""
    for path in sorted(directory.rglob("*"), reverse=True):
        if (name := _find_new_name(path.parent, path.name, redactor)) != path.name:
            path.rename(path.with_name(name))


def _find_new_name(directory: Path, name: str, redactor: IdRedactor) -> str:
    """Return an unused redacted name. An earlier file of the same `name` may have the first."""
    candidates = (redactor.redact_file_name(name, salt) for salt in count())
    return next(new for new in candidates if new == name or not (directory / new).exists())
