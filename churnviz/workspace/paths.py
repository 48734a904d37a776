"""The entries that a workspace directory owns, and its creation."""

from contextlib import suppress
from pathlib import Path

from churnviz.errors import InputError
from churnviz.files import is_within
from churnviz.workspace.scopes.definition import SCOPES_DIRECTORY, require_unscoped

STORAGE_DIRECTORIES = (
    "runs",
    "drafts",
    "datasets",
    "mappings",
    "analyses",
    "uplift",
    "live",
    "studies",
    "jobs",
    "branches",
    "inbox",
    SCOPES_DIRECTORY,
)
DATABASE_NAME = "decisions.sqlite"
MARKER_NAME = "workspace.marker"
"""Created with the database, so that a deleted database is not taken for a new one."""


def is_storage_name(name: str) -> bool:
    """Whether the workspace owns its entry `name`. That includes SQLite's journal and backups."""
    return name in (*STORAGE_DIRECTORIES, MARKER_NAME) or name.startswith(DATABASE_NAME)


def find_storage_entry(path: Path, workspace: Path | None = None) -> Path | None:
    """Return the entry of `workspace`, or of any other workspace, that holds `path`."""
    for directory in filter(None, [workspace, *filter(_is_workspace, path.resolve().parents)]):
        names = (*STORAGE_DIRECTORIES, *filter(is_storage_name, [path.resolve().name]))
        for entry in (directory / name for name in names):
            if is_within(path, entry):
                return entry
    return None


def _is_workspace(directory: Path) -> bool:
    return (directory / DATABASE_NAME).exists() or any(directory.glob("runs/*/manifest.json"))


def create_workspace(workspace: Path) -> None:
    """Make a new workspace private to its owner. Call this before storing anything in it.

    A workspace that has a `runs` directory keeps its permissions, so its owner can share it.
    """
    require_unscoped(workspace)
    if (workspace / "runs").exists():
        return
    if (entry := find_storage_entry(workspace)) and entry.name != "branches":
        raise InputError(f"Cannot create a workspace in {entry}, another workspace's own storage.")
    workspace.mkdir(0o700, parents=True, exist_ok=True)
    if all(is_storage_name(path.name) or path.name == "README.md" for path in workspace.iterdir()):
        with suppress(PermissionError):
            workspace.chmod(0o700)
    if workspace.stat().st_mode & 0o077:  # It holds other files, or another user owns it.
        for name in STORAGE_DIRECTORIES:
            (workspace / name).mkdir(0o700, exist_ok=True)


def require_workspace(workspace: Path) -> None:
    """Raise InputError unless `workspace` is a directory."""
    if not workspace.is_dir():
        raise InputError(
            f"There is no workspace at {workspace}. Check the path, or create it with "
            "`churnviz build DATA`."
        )
