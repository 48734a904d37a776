"""Questions about files whose roles were inferred, and not set by the user."""

from typing import Any

import pandas as pd

from churnviz.data.ingest.report import FileProposal, IngestReport
from churnviz.data.input_tables import INPUT_TABLES
from churnviz.data.question import AmbiguousInputError, create_table_patch, merge_patches
from churnviz.data.settings import DatasetSettings


def check_continuations(
    tables: dict[str, pd.DataFrame],
    proposals: list[FileProposal],
    settings: DatasetSettings,
    report: IngestReport,
) -> None:
    """Raise if an inferred event table has the columns of transactions, for another time span."""
    transactions = tables.get("transactions", pd.DataFrame())
    for proposal in proposals if len(transactions) else ():
        rows, names = tables.get(proposal.table, pd.DataFrame()), proposal.mapping.file
        if proposal.table in INPUT_TABLES or rows.empty or not set(transactions) <= set(rows):
            continue
        if "amount" not in transactions and set(transactions) != set(rows):
            continue
        time, other_time = transactions["time"], rows["time"]
        is_outside = ~other_time.between(time.min(), time.max())
        is_covered = time.between(other_time.min(), other_time.max())
        if is_outside.mean() >= 0.3 and is_covered.mean() < 0.5:
            own = {
                name.split(" [")[0].split("/")[0]
                for t, name in report.rows_read
                if t == "transactions"
            }
            raise AmbiguousInputError(
                f"{names[0]} has the columns of the transactions, and events from before or after "
                "them. It may be another part of the same export.",
                {
                    "Read as transactions too": {"transactions": {"file": [*sorted(own), *names]}},
                    "It is a table of its own": create_table_patch(proposal.table, file=names),
                    "Do not read": {"ignore": [*settings.ignore, *names]},
                },
            )


def add_proposals_to_choices(
    error: AmbiguousInputError, proposals: list[FileProposal]
) -> AmbiguousInputError:
    """Return `error` with the inferred mappings in each choice that sets a key of such a table.

    A section in the settings ends the inference, so it must name the files and the columns too.
    """
    sections: dict[str, dict[str, Any]] = {}
    for proposal in (proposal for proposal in proposals if proposal.is_applied):
        section = proposal.mapping.model_dump(mode="json", exclude_defaults=True)
        sections.setdefault(proposal.table, section | {"file": []})["file"] += proposal.mapping.file
    choices = {}
    for label, patch in error.question.choices.items():
        events = patch.get("events")
        changed = sections.keys() & {*patch, *(events if isinstance(events, dict) else ())}
        inferred = (
            create_table_patch(table, **section)
            for table, section in sections.items()
            if table in changed or (changed and (table in INPUT_TABLES or "columns" in section))
        )
        choices[label] = merge_patches(*inferred, patch)
    return AmbiguousInputError(error.question.cause, choices, error.question.file)
