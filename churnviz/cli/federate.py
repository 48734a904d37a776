"""`churnviz federate`: federated training of the TGN across branches."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.cli.models import exit_if_quarantined
lazy from churnviz.data.load import load
lazy from churnviz.federation import branch, transport
lazy from churnviz.federation.server import FederationServer
lazy from churnviz.federation.trial import run_federation_trial
lazy from churnviz.workspace.documents.federation import FederationReport
lazy from churnviz.workspace.erasure.later_reads import drop_erased_clients

commands = typer.Typer(
    help="Train the TGN across branches that keep their rows.", no_args_is_help=True
)

DEFAULT_ADDRESS = "127.0.0.1:8471"
DEFAULT_ROUNDS = 8
RoundsOption = Annotated[int, typer.Option(min=1, max=1000, help="How often weights are averaged.")]


@commands.command("try")
def run_local_trial(
    data: options.Data,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    as_of: options.AsOf = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    rounds: RoundsOption = DEFAULT_ROUNDS,
    as_json: options.Json = False,
) -> None:
    """Split DATA by `branch`, and train across the partitions on this machine."""
    with show_progress() as progress:
        progress(0, "Reading the data")
        dataset = drop_erased_clients(workspace, load(data, as_of, settings=settings))
        trial = run_federation_trial(dataset, workspace, seed, rounds, progress)
    _print_report(
        trial.report, as_json, {"workspaces": trial.workspaces, "failures": trial.failures}
    )
    if not as_json:
        for name, directory in trial.workspaces.items():
            typer.echo(f"{name}'s dashboard: churnviz app --workspace {directory}")
        for name, reason in trial.failures.items():
            typer.echo(f"{name} has no run. {reason}")


@commands.command("server")
def run_server(
    branches: Annotated[int, typer.Option(min=2, help="The number of branches to wait for.")],
    address: Annotated[
        str, typer.Option(help="Any but loopback needs TLS and a secret.")
    ] = DEFAULT_ADDRESS,
    certificate: Annotated[Path | None, typer.Option(help="The TLS certificate (PEM).")] = None,
    key: Annotated[Path | None, typer.Option(help="Its private key, as PEM.")] = None,
    wait: Annotated[
        float, typer.Option(min=1, help="Seconds to wait for branches to connect.")
    ] = 3_600,
    timeout: Annotated[
        float,
        typer.Option("--patience", min=1, help="Seconds until an unresponsive branch is dropped."),
    ] = 1_800,
    seed: options.Seed = 0,
    rounds: RoundsOption = DEFAULT_ROUNDS,
    workspace: Annotated[Path | None, typer.Option(hidden=True)] = None,
    as_json: options.Json = False,
) -> None:
    """Average the branches' weights. It reads no data and stores nothing."""
    with (
        transport.start_server(address, certificate, key) as (connected, bound_address),
        show_progress() as progress,
    ):
        typer.echo(f"Listening on {bound_address}", err=True)
        federation = FederationServer(connected, timeout, progress)
        deadline = time.monotonic() + wait
        federation.admit_branches(branches, lambda present: time.monotonic() > deadline)
        report = federation.train_model(seed, rounds)
        federation.send_reports(report)
    _print_report(report, as_json, {})


@commands.command("join")
def join_server(
    data: options.Data,
    server: Annotated[str, typer.Option(metavar="HOST:PORT")] = DEFAULT_ADDRESS,
    ca: Annotated[
        Path | None, typer.Option(help="The certificate that signed the server's. Turns TLS on.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: the data set's.")] = None,
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    as_of: options.AsOf = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the server.")] = 600,
    timeout: Annotated[
        float,
        typer.Option(
            min=1, max=86_400, help="Seconds until an unresponsive server counts as lost."
        ),
    ] = 60,
    as_json: options.Json = False,
) -> None:
    """Join as one branch, with its own data directory, and store a run."""
    transport.validate_server_options(server, ca)  # Before the slow import of the model libraries.
    with show_progress() as progress:
        run = branch.join_federation(
            data,
            workspace,
            server,
            name=name,
            ca_file=ca,
            as_of=as_of,
            settings=settings,
            device=device,
            connect_timeout=wait,
            server_timeout=timeout,
            progress=progress,
        )
    _print_report(FederationReport.read(run), as_json, {"run": run.id})
    if not as_json:
        typer.echo(f"Stored as run {run.id}.")
    exit_if_quarantined(run)


def _print_report(report: FederationReport, as_json: bool, extra_fields: dict[str, Any]) -> None:
    total = report.overall
    models = ["federated", "local", *(["central"] if total.central is not None else [])]
    retained_gain = None
    if total.federated is not None and total.central is not None and total.central > 0.5:
        retained_gain = (total.federated - 0.5) / (total.central - 0.5)
    if as_json:
        metrics = total.model_dump(include={"federated", "central", "local"})
        print_json({**metrics, "kept": retained_gain, **report.model_dump(), **extra_fields})
        return
    heading = f"ROC AUC on the {report.period} period"
    typer.echo(f"{heading:<36}{'Leavers':>8}" + "".join(f"{m.title():>11}" for m in models))
    for outcome in (*report.branches, total):
        values = (getattr(outcome, model) for model in models)
        cells = "".join(f"{'–' if v is None else f'{v:.3f}':>11}" for v in values)
        name = "".join(filter(str.isprintable, outcome.name))
        typer.echo(f"{name[:35]:<36}{outcome.leavers:>8,}{cells}")
    if retained_gain is not None:
        typer.echo(
            f"The federated model keeps {retained_gain:.1%} of the central one's gain over 0.5."
        )
    if report.dropped:
        typer.echo(f"Dropped out: {', '.join(map(repr, report.dropped))}.")
