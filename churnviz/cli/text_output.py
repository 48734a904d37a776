"""Plain text output that the plan and campaign commands share."""

import pandas as pd
import typer

from churnviz.data.timestamps import format_date
from churnviz.workspace.fairness.selection import SelectionFairness
from churnviz.workspace.fairness.text import build_selection_table, describe_selection
from churnviz.workspace.manifest import Manifest


def print_blocks(*blocks: str | pd.DataFrame) -> None:
    """Print paragraphs and tables, skipping empty ones."""
    for block in filter(len, blocks):
        typer.echo(block if isinstance(block, str) else f"\n{block.to_string(index=False)}\n")


def list_fairness_blocks(
    fairness: SelectionFairness, currency: str, subject: str
) -> list[str | pd.DataFrame]:
    """Return the verdict, and the table of each column that has a flagged group."""
    tables = [
        build_selection_table(column.column, column.groups, currency).replace(
            "\u00a0", " ", regex=True
        )
        for column in fairness.columns
        if any(group.is_flagged for group in column.groups)
    ]
    return [f"\n{describe_selection(fairness, subject)}", *tables]


def format_data_footer(manifest: Manifest) -> str:
    subject = "Risk is the chance" if manifest.rule.is_undated else "Leaving means"
    return (
        f"{'Simulated data' if manifest.about.simulated else 'Data'} as of "
        f"{format_date(manifest.as_of)}. {subject} that a client {manifest.rule.description}."
    )
