"""Atomic file writes, content hashes, permission copying and path containment."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` with `open_atomic`. Text is encoded as UTF-8."""
    with open_atomic(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only if the block succeeds.

    Missing parent directories are created. A replaced file keeps its owner, group and
    permissions, and a symbolic link keeps pointing to the file, which gets the new content.
    """
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    is_replacement = target.exists()
    try:
        temporary_path.touch(0o600 if is_replacement else 0o666, exist_ok=False)
        with temporary_path.open("wb") as stream:
            if is_replacement:
                copy_permissions(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def compute_file_hash(path: Path) -> str:
    """Return the SHA-256 of the file's content."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, ACL, group and owner, as far as the process may."""
    if hasattr(os, "chown"):
        status = source.stat()
        with suppress(OSError):  # Only root may change the owner, so the group is set first.
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    with suppress(PermissionError):  # Some network and FAT file systems have no permissions.
        shutil.copystat(source, destination)  # Unlike copymode, this includes Linux ACLs.
        os.utime(destination)


def is_within(path: Path, parent: Path) -> bool:
    """Whether `path` is `parent` or lies under it, through any link. Neither needs to exist."""
    resolved = path.resolve()
    return resolved.is_relative_to(parent.resolve()) or (
        parent.exists()  # Only `samefile` sees through bind mounts and case-insensitive names.
        and any(
            ancestor.exists() and ancestor.samefile(parent)
            for ancestor in (resolved, *resolved.parents)
        )
    )
