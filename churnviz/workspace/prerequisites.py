"""The data that a page or a command needs, and the file that supplies it."""

from typing import Literal

from churnviz.errors import InputError
from churnviz.workspace.run import Run

type Prerequisite = Literal[
    "history", "activity", "segments", "transactions", "links", "shocks", "clients"
]
"""The name of a table; `history` for any dated table, which a flat table lacks; `activity` for any
events of clients, which snapshots are not; or `segments` if some clients are hubs or peripheral."""

_FILES = {
    "history": "a **transactions** or monthly **snapshots** file",
    "activity": "a **transactions** or **links** file",
    "segments": "a **links** file, or a **transactions** file with products,",
}


def has_data(run: Run, prerequisite: Prerequisite) -> bool:
    match prerequisite:
        case "history":
            return not run.manifest.rule.is_undated
        case "activity":
            return (
                any(
                    s.is_declared and s.is_activity and not s.is_snapshot for s in run.event_schemas
                )
                or has_data(run, "links")
                or has_data(run, "transactions")
            )
        case "segments":
            return (run.manifest.hub_contacts, run.manifest.peripheral_limit) != (None, None)
        case "links":
            return bool(run.manifest.about.link_kinds)
        case "clients":
            return run.manifest.about.has_client_table
        case "transactions" | "shocks":
            return not run.sql(f"SELECT 1 FROM {prerequisite} LIMIT 1").empty


def describe_missing_data(run: Run, prerequisite: Prerequisite, purpose: str) -> str:
    """Return the Markdown sentence "Add a ... file to `purpose`." """
    files = _FILES.get(prerequisite, f"a **{prerequisite}** file")
    if prerequisite == "shocks" and not has_data(run, "history"):
        files += f", and {_FILES['history']},"
    return f"Add {files} to {purpose}."


def require_data(run: Run, prerequisite: Prerequisite, purpose: str) -> None:
    """Raise InputError, which names the missing file, unless `run` has `prerequisite`."""
    if not has_data(run, prerequisite):
        raise InputError(describe_missing_data(run, prerequisite, purpose).replace("**", ""))
