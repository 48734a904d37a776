"""Unpacks archives and compressed files with fsspec."""

import lzma
import tarfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

lazy import fsspec
lazy from fsspec.compression import compr

from churnviz.data import input_tables
from churnviz.data.sources.sheet import check_limit, translate_read_errors
from churnviz.errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}


def is_archive(file: Path) -> bool:
    return file.name.lower().endswith(ARCHIVE_SUFFIXES)


def list_members(file: Path, include_hidden: bool = False) -> list[str]:
    """Return the paths of the files in the archive `file`."""
    with _open_archive(file) as archive:
        paths = archive.find("")
    if include_hidden:
        return paths
    return [p for p in paths if not any(s[0] in "._" for s in PurePosixPath(p).parts)]


def unpack_file(file: Path, member: str | None, target: Path) -> None:
    """Write to `target` the `member` of an archive, or without one, the decompressed `file`."""
    if member is None:
        with _open_file(file) as raw, compr[get_compression(file)](raw, mode="rb") as source:
            _copy_stream(source, target, file.name)
    else:
        with _open_archive(file) as archive, archive.open(member) as source:
            _copy_stream(source, target, f"{file.name} [{member}]")


def get_compression(file: Path) -> str | None:
    return COMPRESSIONS.get(file.suffix.lower().replace(".tgz", ".gz"))


@contextmanager
def _open_file(file: Path) -> Iterator[BinaryIO]:
    """Open `file` here, since fsspec would read `::` and `[1]` in a path as a chain and a glob."""
    try:
        with translate_read_errors(file.name), file.open("rb") as raw:
            yield raw
    except (
        tarfile.TarError,
        lzma.LZMAError,
        zlib.error,
        ZstdError,
        EOFError,
        RuntimeError,
    ) as error:
        raise InputError(f"{file.name} cannot be unpacked: {str(error)[:200]}") from None


@contextmanager
def _open_archive(file: Path) -> Iterator[fsspec.AbstractFileSystem]:
    with _open_file(file) as raw:
        if file.suffix.lower() == ".zip":
            yield fsspec.filesystem("zip", fo=raw, skip_instance_cache=True)
        else:
            compression = get_compression(file)
            yield fsspec.filesystem(
                "tar", fo=raw, compression=compression, skip_instance_cache=True
            )


def _copy_stream(source: BinaryIO, target: Path, name: str) -> None:
    with target.open("wb") as output:
        while chunk := source.read(2**24):
            output.write(chunk)
            check_limit(name, output.tell(), input_tables.MAX_FILE_BYTES, "bytes when unpacked")
