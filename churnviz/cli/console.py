"""JSON output and the progress bar."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from churnviz.progress import ProgressCallback


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, allow_nan=False))


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Show progress on standard error, and append it to CHURNVIZ_PROGRESS_FILE if that is set."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bars:
        task = bars.add_task("Starting", total=1)

        def report_progress(fraction: float, message: str) -> None:
            if not console.is_terminal and message != bars.tasks[0].description:
                console.print(f"{fraction:4.0%} {message}")
            bars.update(task, completed=fraction, description=message)
            if file := os.environ.get("CHURNVIZ_PROGRESS_FILE"):
                with Path(file).open("a") as log:
                    log.write(json.dumps({"share": fraction, "message": message}) + "\n")

        yield report_progress
