"""Checksums of a run's files, and conversion of read errors to DamagedRunError."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet
lazy from safetensors import SafetensorError, safe_open

from churnviz.errors import AccessDeniedError, DamagedRunError, InputError
from churnviz.files import compute_file_hash
from churnviz.workspace.scopes.definition import is_scoped, read_scope

MANIFEST_NAME = "manifest.json"
READ_ERRORS = (OSError, ValueError, LookupError, TypeError, pa.ArrowException)
_FORMAT_1_TABLES = """scores history exits client_attributes contributions inputs ties communities
    community_links data/nodes data/transactions data/links data/products data/shocks
    data/attributes data/outside_scores"""
FORMAT_1_FILES = {f"{name}.parquet" for name in _FORMAT_1_TABLES.split()} | {
    f"{name}.json" for name in ("network", "policy", "data/dataset", "models/recipe")
}
"""The files of a run whose manifest has no `checksums`."""


@contextmanager
def report_damage(run_directory: Path, name: str) -> Iterator[Path]:
    """Yield the path of the run's file `name`. Raise DamagedRunError if reading it fails."""
    try:
        yield run_directory / name
    except InputError, PermissionError, MemoryError:
        raise
    except READ_ERRORS as error:
        if isinstance(error, FileNotFoundError) and is_scoped(run_directory.parent.parent):
            read_scope(run_directory.parent.parent)
            raise AccessDeniedError from None  # `copy_run` left the file out.
        raise DamagedRunError(run_directory, name) from error


@contextmanager
def report_damaged_result(path: Path) -> Iterator[None]:
    """Like `report_damage`, for a result that was computed later, at `KIND/RUN_ID/NAME`."""
    try:
        with report_damage(path.parent, path.name):
            yield
    except DamagedRunError as error:
        raise InputError(
            f"A stored result of run {path.parent.name} is damaged. Delete {path}: the run itself "
            "is unaffected, and the result can be computed again."
        ) from error


def read_run_table(run_directory: Path, name: str, **options: Any) -> pa.Table:
    """Read `<name>.parquet` without SQL. `options` go to `pyarrow.parquet.read_table`."""
    with report_damage(run_directory, f"{name}.parquet") as path:
        return parquet.read_table(path, **options)


def compute_checksums(run_directory: Path) -> dict[str, str]:
    names = (name for name in _list_files(run_directory) if name != MANIFEST_NAME)
    return {name: compute_file_hash(run_directory / name) for name in names}


def verify_files(run_directory: Path, checksums: Mapping[str, str], prefix: str = "") -> None:
    """Raise DamagedRunError for the first bad file whose name starts with `prefix`.

    This reads whole files, so queries call it only after a failure. Format 1 has no `checksums`,
    and its files are parsed instead.
    """
    for name in checksums or _infer_file_names(run_directory):
        if name.startswith(prefix):
            with report_damage(run_directory, name) as path:
                if not checksums:
                    _parse_file(path)
                elif compute_file_hash(path) != checksums[name]:
                    raise ValueError(f"The checksum of {path} differs from the manifest's.")


def _list_files(run_directory: Path) -> list[str]:
    paths = filter(Path.is_file, run_directory.rglob("[!.]*"))
    return sorted(path.relative_to(run_directory).as_posix() for path in paths)


def _infer_file_names(run_directory: Path) -> list[str]:
    """List a format 1 run's files, including those that one seed has and another lacks."""
    names = FORMAT_1_FILES.union(_list_files(run_directory))
    matches = [match for name in names if (match := re.fullmatch(r"(models/.+-)(\d+)(\..+)", name))]
    return sorted({*names, *(file[1] + seed[2] + file[3] for file in matches for seed in matches)})


def _parse_file(path: Path) -> None:
    match path.suffix:
        case ".parquet":
            with parquet.ParquetFile(path) as file:
                file.scan_contents()
        case ".json":
            json.loads(path.read_bytes())
        case ".txt":  # LightGBM aborts the process on some truncated models.
            if "end of parameters" not in (text := path.read_text()) or "\0" in text:
                raise ValueError(f"{path} is not a complete LightGBM model.")
        case ".safetensors":
            try:
                safe_open(path, "numpy")
            except SafetensorError as error:
                raise ValueError(f"{path} is not a safetensors file.") from error
