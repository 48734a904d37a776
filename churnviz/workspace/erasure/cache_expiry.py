"""Expires a process's caches after an erasure, the only operation that modifies a stored run."""

import sys
import threading
import time
from pathlib import Path

from churnviz.files import write_file
from churnviz.workspace.scopes.definition import get_source_workspace, is_scoped

_seen_revisions: dict[Path, str] = {}
_lock = threading.Lock()


def publish_erasure(workspace: Path) -> None:
    """Change the revision that `expire_caches` reads, in every process."""
    write_file(_get_revision_file(workspace), str(time.time_ns()))


def expire_caches(workspace: Path) -> str:
    """Return the workspace's erasure revision. If it changed, clear the package's LRU caches."""
    workspace = get_source_workspace(workspace) if is_scoped(workspace) else workspace
    try:
        revision = _get_revision_file(workspace).read_text()
    except FileNotFoundError, NotADirectoryError:
        revision = ""
    with _lock:
        if _seen_revisions.setdefault(workspace, revision) != revision:
            _clear_lru_caches()
            _seen_revisions[workspace] = revision
    return revision


def _get_revision_file(workspace: Path) -> Path:
    return workspace / "jobs" / "erasure.revision"


def _clear_lru_caches() -> None:
    """Clear every bounded module-level cache. Unbounded ones hold only the package's assets."""
    for name, module in sys.modules.copy().items():
        if name.startswith("churnviz."):
            # Iterating `vars` does not resolve lazy imports, as `getattr` would.
            for value in list(vars(module).values()):
                if hasattr(type(value), "cache_clear") and value.cache_info().maxsize:
                    value.cache_clear()
