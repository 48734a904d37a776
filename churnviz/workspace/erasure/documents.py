"""Redacts ids in JSON documents and other text."""

import json
from pathlib import Path

from churnviz.data.id_redaction import IdRedactor
from churnviz.files import write_file
from churnviz.workspace.erasure.names import redact_dataset_names


def redact_document(text: str, redactor: IdRedactor) -> str:
    """Redact `text`. In a JSON object or array, only strings change, so it stays valid."""
    try:
        value = json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except ValueError:
        value = None
    if value is None:
        return redactor.redact_text(text)
    redacted = value
    match value:
        case {"about": {"name": str()} as metadata}:  # A manifest, or a stored `Dataset`.
            redacted = {**value, "about": redact_dataset_names(dict(metadata), redactor)}
        case {"name": str(), "exported_at": _}:  # A `RunRecord`.
            redacted = redact_dataset_names(dict(value), redactor)
    redacted = redactor.redact_json(redacted)
    return text if redacted == value else json.dumps(redacted)


def redact_file(source: Path, target: Path | None, redactor: IdRedactor) -> bool:
    """Return whether `source` contains an id, and if so, write its redacted text to `target`."""
    text = source.read_bytes().decode(errors="surrogateescape")
    if (redacted := redact_document(text, redactor)) == text:
        return False
    if target:
        write_file(target, redacted.encode(errors="surrogateescape"))
    return True
