"""Temporary directories for copies of a source, which do not outlive a killed process."""

import secrets
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _TOKEN_BYTE_COUNT = "churnviz-copy-", 8
_CLEANUP_SCRIPT = """import pathlib, shutil, sys
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
pathlib.Path(sys.argv[1] + ".lock").unlink(missing_ok=True)"""
"""Its standard input ends when the parent process does, whatever the cause."""


class _CopyRoot:
    """The parent of all open copies, so that they share one lock and one cleanup process."""

    def __init__(self, parent: Path) -> None:
        _remove_stale_roots(parent)
        self.directory = parent / f"{_PREFIX}{secrets.token_hex(_TOKEN_BYTE_COUNT)}"
        command = [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, str(self.directory)]
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        # In its own session, it survives a signal to this process's group.
        cleaner = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        stack.enter_context(cleaner)
        stack.callback(cleaner.kill)
        stack.callback(_remove_root, self.directory)
        stack.enter_context(_create_lock(self.directory))
        self.directory.mkdir(0o700)


_roots: weakref.WeakValueDictionary[Path, _CopyRoot] = weakref.WeakValueDictionary()


@contextmanager
def open_copy_directory() -> Iterator[Path]:
    """Yield a private directory in TMPDIR, which is deleted when the block ends.

    If this process is killed, a cleanup process deletes it. If that is killed too, as in a power
    failure, the next process that makes a copy does.
    """
    parent = Path(tempfile.gettempdir())
    _roots[parent] = root = _roots.get(parent) or _CopyRoot(parent)
    with tempfile.TemporaryDirectory(dir=root.directory, ignore_cleanup_errors=True) as directory:
        yield Path(directory)


def _remove_stale_roots(parent: Path) -> None:
    """Delete the directories whose lock is free. A running process holds its lock."""
    for directory in parent.glob(_PREFIX + "[0-9a-f]" * 2 * _TOKEN_BYTE_COUNT):
        with suppress(OSError):  # The lock's Timeout, or the files of another user.
            with _create_lock(directory):
                pass
            _remove_root(directory)


def _create_lock(directory: Path) -> FileLock:
    return FileLock(directory.with_suffix(".lock"), timeout=0, mode=0o600, thread_local=False)


def _remove_root(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        directory.with_suffix(".lock").unlink()
