"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A directory of tables, or one file.")]
Source = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A directory of tables, one file, or a database or object store URL."
    ),
]
Table = Annotated[str | None, typer.Option(metavar="NAME", help="The table in the --out database.")]
Workspace = Annotated[Path, typer.Option("--workspace", help="The directory that stores runs.")]
Run = Annotated[
    str | None, typer.Option("--run", help="A run's id. Default: the latest as-of date.")
]
DatasetRun = Annotated[
    str | None, typer.Option("--run", help="Only this run's data set. Default: every data set.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**30, help="The same seed gives the same result.")
]
AsOf = Annotated[
    str | None,
    typer.Option(
        "--as-of",
        metavar="DATE",
        help="Use only what happened before this day. Default: the day after the last event.",
    ),
]
Settings = Annotated[Path | None, typer.Option("--settings", help="A churnviz.toml outside DATA.")]
Device = Annotated[str, typer.Option(help="Where networks run: auto, cpu or cuda.")]
Partitions = Annotated[
    int | None,
    typer.Option(min=1, help="More partitions of the clients need less memory. Default: by size."),
]
Cluster = Annotated[
    str | None, typer.Option(metavar="URL", help="The address of a Dask scheduler.")
]
