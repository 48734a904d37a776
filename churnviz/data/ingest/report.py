"""The ingest report: rows read, rows rejected and assumptions made."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt

from churnviz.data.input_tables import INPUT_TABLES, get_section
from churnviz.data.settings import SETTINGS_FILE, FileMapping
from churnviz.formatting import format_quantity


@dataclass(frozen=True)
class FileProposal:
    """The role and the columns of a file that the settings do not describe."""

    table: str
    mapping: FileMapping
    is_applied: bool = True

    def describe(self) -> str:
        """Return a sentence that names the section of churnviz.toml that decides the matter."""
        mapping, section = self.mapping, f"[{get_section(self.table)}] in {SETTINGS_FILE}"
        name = ", ".join(mapping.file) + (f" [{mapping.sheet}]" if mapping.sheet else "")
        pairs = (f"{key} from {quote_value(header)}" for key, header in mapping.columns.items())
        role = self.table + ", with " * bool(mapping.columns) + ", ".join(pairs)
        if self.is_applied:
            return f"{name} is read as {role}. If that is wrong, map it under {section}."
        return f"{name} is not read, but looks like {role}. To read it, map it under {section}."


@dataclass
class IngestReport:
    rows_read: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Row count by (table, file)."""
    rejected_rows: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Row count by (table, reason)."""
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    skipped_files: dict[str, str] = field(default_factory=dict)
    """The reason by the name of each file, sheet or archive member that is not read."""
    proposals: list[FileProposal] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guest_ids: set[str] = field(default_factory=set)

    def record_rejected(
        self, table: str, reason: str, row_count: SupportsInt, example: str = ""
    ) -> None:
        if row_count:
            self.rejected_rows[table, reason] += int(row_count)
            self.examples.setdefault((table, reason), example)

    def add_warning(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    @property
    def notes(self) -> list[str]:
        rejections = [
            f"Set aside {format_quantity(row_count, 'row')} of {table}: {reason}"
            + (f" ({example})." if (example := self.examples[table, reason]) else ".")
            for (table, reason), row_count in self.rejected_rows.items()
        ]
        # An event table that is read by its own name and headers needs no note.
        guesses = [
            proposal.describe()
            for proposal in self.proposals
            if proposal.table in INPUT_TABLES or proposal.mapping.columns or not proposal.is_applied
        ]
        return guesses + rejections + self.warnings


def quote_value(value: object) -> str:
    """Quote a cell or a header for a message, truncated to 60 characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:60] + "…")
