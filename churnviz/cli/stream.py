"""`churnviz stream`: update risks from an event stream."""

import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from churnviz import DEFAULT_WORKSPACE
from churnviz.cli import options
from churnviz.cli.console import print_json, show_progress
from churnviz.errors import InputError
lazy from churnviz.data.timestamps import NEVER, format_iso_date, to_datetime, to_seconds
lazy from churnviz.formatting import format_percent
lazy from churnviz.streaming import service
lazy from churnviz.streaming.directory_source import DirectorySource
lazy from churnviz.streaming.events import EventSource
lazy from churnviz.streaming.kafka_source import KafkaSource, read_properties
lazy from churnviz.streaming.replay_source import open_replay
lazy from churnviz.workspace.export_files import save_export
lazy from churnviz.workspace.live_scores import IRREGULAR_EVENT_LABELS, LiveScores, describe_alert
lazy from churnviz.workspace.output_paths import validate_output_path
lazy from churnviz.workspace.runs import open_run
lazy from churnviz.workspace.suppression import REASON_LABELS
lazy from churnviz.workspace.table_files import get_table_format

commands = typer.Typer()


@commands.command("stream")
def stream_events(
    workspace: options.Workspace = DEFAULT_WORKSPACE,
    run_id: options.Run = None,
    inbox: Annotated[
        Path | None,
        typer.Option("--folder", metavar="DIR", help="Read files here. Default: WORKSPACE/inbox."),
    ] = None,
    kafka: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Read JSON from these Kafka brokers.")
    ] = None,
    topic: Annotated[
        list[str] | None, typer.Option(help="A Kafka topic. Repeat it for several.")
    ] = None,
    kafka_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="name=value lines for the Kafka client: TLS, SASL, ..."),
    ] = None,
    accept_data_loss: Annotated[
        bool,
        typer.Option("--accept-data-loss", help="Continue when unread Kafka messages are gone."),
    ] = False,
    replay: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Play DATA's events from the run's date on.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Play the demo's next month.")] = False,
    settings: Annotated[
        Path | None, typer.Option(help="A churnviz.toml outside DIR or DATA.")
    ] = None,
    speed: Annotated[
        float | None,
        typer.Option(min=1, help="Replay speed: 3600 is an hour per second. Default: unlimited."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="Stop with the risks as of this day.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Stop at the end of the input.")] = False,
    threshold: Annotated[
        float, typer.Option(min=0, help="A larger transaction is scored at once.")
    ] = 50_000,
    out: Annotated[
        Path | None, typer.Option(help="Write the risks here on stopping: .csv, .xlsx, .parquet.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Keep the TGN's risks current from new transactions, links, exits and shocks."""
    if sum(map(bool, (inbox, kafka, replay, demo))) > 1:
        raise InputError("Choose one source: --folder, --kafka, --replay or --demo.")
    if bool(kafka) != bool(topic) or (kafka_config and not kafka):
        raise InputError("--kafka and --topic go together, and --kafka-config needs both.")
    if accept_data_loss and not kafka:
        raise InputError("--accept-data-loss is for --kafka.")
    if speed and not (replay or demo):
        raise InputError("--speed is for --replay and --demo.")
    if out:
        get_table_format(out)
        validate_output_path(out, workspace, [inbox, kafka_config, settings], replay, settings)
    run, end = open_run(workspace, run_id), to_seconds(until) if until else NEVER
    if end < run.manifest.as_of:
        raise InputError(
            f"--until {until} is before the date of run {run.id}, "
            f"{format_iso_date(run.manifest.as_of)}."
        )

    with show_progress() as progress:
        progress(0, "Loading the TGN")
        source: EventSource
        if replay or demo:
            source = open_replay(run, replay, until, settings, speed)
            end = source.until
        elif kafka:
            properties = read_properties(kafka_config) if kafka_config else {}
            source = KafkaSource(kafka, topic or [], properties, accept_data_loss)
        else:
            if inbox is None:
                (inbox := workspace / "inbox").mkdir(exist_ok=True)
            source = DirectorySource(inbox, settings)

        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        is_quiet = as_json or once or (bool(replay or demo) and not speed)
        live = service.run_stream(
            run,
            source,
            threshold=threshold,
            until=end,
            once=once,
            stop=stop_event,
            on_alerts=(lambda live, alerts: None) if is_quiet else _print_alerts,
            progress=progress,
        )
    if stop_event.is_set() and end < NEVER:
        typer.echo(
            f"Stopped before {format_iso_date(end)}. The same command goes on from here.", err=True
        )
        raise typer.Exit(130)
    if out:
        save_export(workspace, live.build_export(), out, f"run {run.id}", "live risks")
    _print_status(live, as_json)


def _print_alerts(live: LiveScores, alerts: list[dict[str, Any]]) -> None:

    reasons = live.mark_clients(pd.DataFrame(alerts))["suppression_reason"]
    for alert, reason in zip(alerts, reasons, strict=True):
        change = f"{format_percent(alert['previous_risk'])} to {format_percent(alert['risk'])}"
        cause = describe_alert(alert, live.run.manifest.currency)
        line = f"{to_datetime(alert['time'])}  {alert['client_id']}  {cause}"
        line += f"  risk {change}" if alert["risk"] is not None else ""
        line += f"  [{REASON_LABELS[reason]}]" if reason in REASON_LABELS else ""
        typer.echo("".join(filter(str.isprintable, line)))


def _print_status(live: LiveScores, as_json: bool) -> None:
    status = live.read_status()
    assert status
    latest_time = to_datetime(max(status.clock, status.refreshed))
    if as_json:
        health_fields = {"problem", "backlog", "data_losses"}
        fields = status.model_dump(
            include={"events", "urgent", *IRREGULAR_EVENT_LABELS, *health_fields}
        )
        print_json({"run": live.run.id, "time": latest_time.isoformat(), **fields})
        return
    typer.echo(
        f"Run {live.run.id}: {status.events:,} events up to {latest_time}, "
        f"of which {status.urgent:,} were urgent."
    )
    for name, description in IRREGULAR_EVENT_LABELS.items():
        if count := getattr(status, name):
            typer.echo(f"{count:,} {description}.")
    if status.backlog:
        typer.echo(f"{status.backlog:,} are still waiting at the source.")
    if status.problem:
        typer.echo(f"The stream was not caught up. {status.problem}")
    for description in status.data_losses:
        typer.echo(f"Some risks may be wrong. {description}")
    for row in live.read_malformed_events(5).itertuples():
        typer.echo(f"Set aside: {row.origin!r}: {row.reason}")
