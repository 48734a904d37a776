"""`churnviz app` and `churnviz first-run`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer
lazy from filelock import FileLock

import churnviz
from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import show_progress
from churnviz.workspace.paths import create_workspace
lazy from churnviz.data.demo import FIRST_RUN_CLIENT_COUNT, write_demo
lazy from churnviz.retention.campaigns.demo import add_demo_programme
lazy from churnviz.workspace.runs import list_run_ids

commands = typer.Typer()

_PACKAGE_DIRECTORY = Path(churnviz.__file__).parent


@commands.command("app")
def serve_dashboard(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8501, or the next free port.")
    ] = None,
    address: Annotated[
        str, typer.Option(help="Any address but loopback needs sign-in: see docs/deployment.md.")
    ] = "127.0.0.1",
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, help="A directory the Data page may read."),
    ] = None,
) -> None:
    """Serve the dashboard."""
    os.environ["CHURNVIZ_WORKSPACE"] = str(workspace.resolve())
    if run_id is not None:
        os.environ["CHURNVIZ_RUN"] = churnviz.open_run(workspace, run_id).id
    if data:
        os.environ["CHURNVIZ_DATA"] = os.pathsep.join(
            str(directory.resolve()) for directory in data
        )
    # The scripts are inside the package in a wheel, and beside it in a checkout.
    app_directory = (
        _PACKAGE_DIRECTORY / "dashboard"
        if (_PACKAGE_DIRECTORY / "dashboard").is_dir()
        else _PACKAGE_DIRECTORY.parent
    )
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(app_directory / "app.py")]
    command.append(f"--server.address={address or '0.0.0.0'}")
    if port is not None:
        command.append(f"--server.port={port}")
    if os.name == "nt":  # On Windows, exec would return to the shell while the server runs.
        raise typer.Exit(subprocess.call(command))
    os.execv(sys.executable, command)


@commands.command("first-run")
def build_first_run(workspace: options.Workspace = DEFAULT_WORKSPACE) -> None:
    """Build a small simulated bank, unless the workspace already has a run."""
    if list_run_ids(workspace):
        return

    create_workspace(workspace)
    directory = workspace / "datasets" / "demo-bank"
    with FileLock(workspace / "first-run.lock"), show_progress() as progress:
        if list_run_ids(workspace):
            return
        progress(0, "Simulating a bank")
        write_demo(directory, "bank", FIRST_RUN_CLIENT_COUNT, programme=True)
        run = churnviz.build(directory, workspace=workspace, progress=progress)
        add_demo_programme(run, directory)
