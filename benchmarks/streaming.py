"""The stream's speed, and hybrid updates beside an update on every event.

Needs a run built on the demo bank:

    churnviz demo bank && churnviz build bank --workspace models
    python benchmarks/streaming.py models
"""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import Executor, Future
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.data.demo.writer import reopen_demo
from churnviz.data.timestamps import DAY, to_datetime
from churnviz.streaming.engine import StreamEngine
from churnviz.streaming.events import EventBatch, get_node_ids
from churnviz.streaming.replay_source import ReplaySource
from churnviz.streaming.service import run_stream
from churnviz.workspace.live_scores import DEFAULT_AMOUNT_THRESHOLD, LiveScores

ATTRIBUTE_COLUMNS = ["age", "branch", "channel"]


class SynchronousExecutor(Executor):
    def submit(self, task, *arguments, **keywords):
        future = Future()
        future.set_result(task(*arguments, **keywords))
        return future


def measure_throughput(run, run_data, new_data, rate, seconds):
    unpaced = ReplaySource(run_data, new_data, ATTRIBUTE_COLUMNS, None)
    started_at = time.perf_counter()
    run_stream(run, unpaced)
    duration = time.perf_counter() - started_at
    print(
        f"At full speed: {unpaced.event_count:,} events in {duration:.1f} s with the start and the "
        f"last refresh, or {60 * unpaced.event_count / duration:,.0f} a minute"
    )

    pace = rate / 60 * (new_data.end - run_data.end) / unpaced.event_count
    paced = ReplaySource(
        run_data,
        new_data.before(min(run_data.end + int(pace * seconds), new_data.end)),
        ATTRIBUTE_COLUMNS,
        pace,
    )
    live = run_stream(run, paced)
    throughput, latency = live.read_throughput(3_600), 1000 * live.read_alerts(10_000)["latency"]
    active_seconds = throughput["second"][throughput["events"] > 0]
    print(
        "Paced: "
        f"{60 * paced.event_count / (active_seconds.max() - active_seconds.min() + 1):,.0f} "
        f"events a minute, with {live.read_status().scored:,} clients re-scored and "
        f"{len(live.read_refreshes()) - 1} refreshes\n  {len(latency):,} urgent events, from due "
        f"at the source to scored: median {latency.median():.0f} ms, 99th percentile "
        f"{latency.quantile(0.99):.0f} ms, most {latency.max():.0f} ms"
    )


def run_update_policy(run, run_data, new_data, timestamps, scores_every_event):
    """Process events one by one. Return the CPU time, the status and the risks at `timestamps`."""
    live = LiveScores(run, "feed")
    shutil.rmtree(live.directory, ignore_errors=True)
    live.directory.mkdir(parents=True)
    engine, snapshots, cpu_seconds = (
        StreamEngine(run, live.directory, SynchronousExecutor(), DEFAULT_AMOUNT_THRESHOLD),
        [],
        0.0,
    )
    replay = ReplaySource(run_data, new_data, ATTRIBUTE_COLUMNS, None)
    with closing(engine.journal):
        for replay.until in timestamps:
            events = []
            while replay.cursor < replay.until:
                events += replay.poll_batch(0).events
            started_at = time.process_time()
            for event in events:
                engine.process_batch(EventBatch([event], [None], [0.0]))
                if scores_every_event:
                    engine.score_queue |= {
                        n: None for n in get_node_ids(event) if n in engine.stale_ids
                    }
                while engine.is_busy:
                    engine.process_batch(EventBatch())
            cpu_seconds += time.process_time() - started_at
            snapshots.append(live.read_risks().set_index("client_id")["risk_tgn"])
    return cpu_seconds, engine.status, snapshots


def compare_update_policies(run, run_data, new_data, churned_at, event_count):
    times = np.sort(np.concatenate([new_data.transactions["time"], new_data.links["time"]]))
    timestamps = times[times >= run_data.end][
        np.linspace(0, event_count, 13, dtype=int)[1:]
    ].tolist()
    hours = (timestamps[-1] - run_data.end) / 3600
    print(
        f"The first {event_count:,} events ({hours:.0f} hours), judged at {len(timestamps)} "
        "moments:"
    )
    stale = run.scores().set_index("client_id")["risk_tgn"]
    for label, scores_every_event in (("Hybrid", False), ("On every event", True)):
        cpu_seconds, status, snapshots = run_update_policy(
            run, run_data, new_data, timestamps, scores_every_event
        )
        print(
            f"  {label:<15} ROC AUC "
            f"{compute_mean_roc_auc(snapshots, timestamps, churned_at, run_data):.4f}, "
            f"{cpu_seconds:.1f} s of CPU, {1000 * cpu_seconds / status.events:.2f} ms an event, "
            f"{status.scored:,} re-scored"
        )
    stale_snapshots = [stale.reindex(risks.index).fillna(stale.median()) for risks in snapshots]
    print(
        f"  {'Never updated':<15} ROC AUC "
        f"{compute_mean_roc_auc(stale_snapshots, timestamps, churned_at, run_data):.4f}"
    )


def compute_mean_roc_auc(snapshots, timestamps, churned_at, run_data):
    ends = pd.to_datetime(run_data.rule.calendar.shift(np.array(timestamps)), unit="s")
    pairs = zip(snapshots, ends, strict=True)
    return np.mean([roc_auc_score(churned_at[risks.index] < end, risks) for risks, end in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--rate", type=int, default=62_000, help="events a minute, when paced")
    parser.add_argument("--seconds", type=int, default=60, help="of the paced replay; 0 skips it")
    parser.add_argument("--events", type=int, default=3_000, help="for the two ways to update")
    options = parser.parse_args()
    original = churnviz.open_run(options.workspace)
    with tempfile.TemporaryDirectory() as workspace:
        shutil.copytree(original.directory, Path(workspace, "runs", original.id))
        run = churnviz.open_run(workspace)
        run_data, simulation = run.dataset(), reopen_demo(Path(run.manifest.about.source))
        new_data = churnviz.load(simulation.future(30).tables, to_datetime(run_data.end + 30 * DAY))
        print(f"{len(run_data.nodes):,} simulated clients")
        if options.seconds:
            measure_throughput(run, run_data, new_data, options.rate, options.seconds)
        if options.events:
            torch.set_num_threads(1)
            compare_update_policies(
                run, run_data, new_data, simulation.future(60).truth["left_at"], options.events
            )


if __name__ == "__main__":
    main()
