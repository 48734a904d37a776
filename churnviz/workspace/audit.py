"""The workspace's append-only audit log.

No entry can be removed, so `subject` and `detail` must not contain a client id or free text about
a client. Name a client by the keyed hash of the id. `audit_redaction` covers typed names and paths.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from churnviz.workspace.actor import get_actor
from churnviz.workspace.audit_chain import (
    AuditAction,
    append_event,
    compute_entry_hash,
    sanitize_text,
)
from churnviz.workspace.paths import DATABASE_NAME
lazy from churnviz.workspace.store import write_store

_LOGGER = logging.getLogger(__name__)


def record_event(workspace: Path, action: AuditAction, subject: str, detail: str = "") -> None:
    """Append an entry in its own transaction. Inside `write_store`, call `append_event`.

    `subject` is the object's type and identifier, such as "run 20250301-060000-0001a2b". A
    read-only `workspace` can still be exported from, so its entries go to the process's log.
    """
    paths = filter(Path.exists, (workspace, workspace / DATABASE_NAME))
    if not all(os.access(path, os.W_OK, effective_ids=os.name != "nt") for path in paths):
        entry = sanitize_text(f"{get_actor()} {action} {subject}: {detail}")
        _LOGGER.warning("Not in the audit log, because %s is read-only: %s", workspace, entry)
        return
    with write_store(workspace) as store:
        append_event(store, action, subject, detail)


def format_redaction(row: Sequence[object]) -> tuple[str, str]:
    """Return the subject and the detail of the entry that attests the redacted, complete `row`."""
    return f"entry {row[0]}", f"new digest {compute_entry_hash('', row)}"
