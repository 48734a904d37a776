"""Validation of the paths that commands write their output to."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from churnviz.data.settings import SETTINGS_FILE, DatasetSettings
from churnviz.data.sources.discovery import is_table_path
from churnviz.errors import InputError
from churnviz.files import is_within
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.paths import find_storage_entry
from churnviz.workspace.registry import list_run_directories, read_run_records
from churnviz.workspace.store import read_store


def validate_output_path(
    path: Path,
    workspace: Path,
    inputs: Iterable[Path | None] = (),
    data_directory: Path | None = None,
    settings_path: Path | None = None,
) -> None:
    """Raise InputError if writing `path` would change an input or a workspace's storage.

    `inputs` are the other files and directories that the command reads. `data_directory`, read
    with `settings_path`, is protected like the source directories of the workspace's runs.
    """

    def build_error(reason: str) -> InputError:
        return InputError(f"Cannot write {path}: {reason}. Choose another path for --out.")

    if path.is_dir():
        raise build_error("it is a directory")
    if entry := find_storage_entry(path, workspace):
        raise build_error(f"{entry} is a workspace's own storage")
    for input_path in filter(None, inputs):
        if is_within(path, input_path):
            raise build_error(f"this command reads {input_path}")
    if data_directory and _is_source_path(path, data_directory, set(), settings_path):
        raise build_error(f"this command reads it as a table of {data_directory}")
    for directory, file_names in _list_sources(workspace).items():
        if _is_source_path(path, directory, file_names):
            raise build_error(f"a build of {directory} reads that path as a source table")


def _list_sources(workspace: Path) -> dict[Path, set[str]]:
    """Return each directory that a run was built from, with the names of the files read there."""
    with read_store(workspace) as store:  # Its records outlive removed and damaged runs.
        records = read_run_records(store).values()
    sources = {workspace / record.source: set[str]() for record in records if record.source}
    for run_directory in list_run_directories(workspace):
        with suppress(InputError):
            metadata = Manifest.open(run_directory).about
            if metadata.source:
                sources.setdefault(Path(metadata.source), set()).update(metadata.input_hashes)
    return sources


def _is_source_path(
    path: Path, directory: Path, file_names: set[str], settings_path: Path | None = None
) -> bool:
    settings = DatasetSettings()
    with suppress(InputError):
        settings = DatasetSettings.open(settings_path or directory / SETTINGS_FILE)
    # A run does not store its --settings, which may have named a whole subdirectory.
    subdirectories = {name.rpartition("/")[0] for name in file_names if "/" in name}
    return is_table_path(path, directory, settings) or any(
        is_within(path, directory / name) for name in (SETTINGS_FILE, *file_names, *subdirectories)
    )
