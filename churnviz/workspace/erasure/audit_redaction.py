"""Redacts client ids in the names and paths that audit log entries quote.

A redacted entry keeps its hash, so the chain and every hash kept outside the workspace stay valid.
A later `redacted` entry attests its new text.
"""

import re
from collections.abc import Mapping

from churnviz.data.id_redaction import IdRedactor

_NAMED_SUBJECT = re.compile(r"(?:(?<=^scenario )|(?<=^data set )).*")
_EXPORT_PATH = re.compile(r"(?<= to ).*?(?=: [\d,]+ rows? of |$)")


def redact_audit_entry(entry: Mapping[str, str], redactor: IdRedactor) -> dict[str, str]:
    """Return the redacted `subject` and `detail`. Counts, run ids and hashes are unchanged."""
    subject = _NAMED_SUBJECT.sub(lambda name: redactor.redact_free_text(name[0]), entry["subject"])
    detail = entry["detail"]
    if entry["action"] == "exported":
        detail = _EXPORT_PATH.sub(lambda path: redactor.redact_path(path[0]), detail, count=1)
    elif entry["action"] in ("uploaded", "deleted"):
        detail = redactor.redact_path(detail)
    if entry["action"] in ("exported", "downloaded"):  # Labels and column names.
        detail = redactor.redact_text(detail)
    return {"subject": subject, "detail": detail}
