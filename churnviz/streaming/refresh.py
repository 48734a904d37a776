"""The full refresh: appends new events, advances the TGN memory and scores every client."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from churnviz.data.dataset import Dataset, get_activity
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.timestamps import ALWAYS
from churnviz.features.temporal_graph import TemporalGraph
from churnviz.features.timeline import Timeline, build_event_tables
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.evaluation.calibration import find_logit_shift
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.streaming.checkpoint import CheckpointMetadata, StreamCheckpoint, write_checkpoint
from churnviz.streaming.dataset_updates import append_events
from churnviz.streaming.ensemble import TgnEnsemble, TgnMemory
from churnviz.streaming.journal import read_pending_events
from churnviz.workspace.live_scores import RefreshSummary, summarize_refresh
from churnviz.workspace.run import Run
from churnviz.workspace.treatments import load_treatments


def write_initial_checkpoint(run: Run, ensemble: TgnEnsemble, directory: Path) -> RefreshSummary:
    """Write a checkpoint with the run's stored memory and risks."""
    data = _load_run_dataset(run.directory, ensemble.bundle)
    graph, stored = _build_graph(data, ensemble.bundle), ensemble.load_memory()
    # A new node's memory is not zero: it has passed through every empty step and every shock.
    empty_graph = replace(graph, timeline=replace(graph.timeline, starts=np.zeros(2, np.int64)))
    template = TgnMemory.create_empty(len(ensemble.networks), 1)
    template = ensemble.advance_memory(empty_graph, template)
    memory = TgnMemory(np.concatenate([stored.rows, template.rows], axis=2), stored.first_step)
    scores = run.sql("SELECT node, risk_tgn FROM scores")
    risk = np.full(len(data.nodes), np.nan)
    risk[scores["node"]] = scores["risk_tgn"]
    has_amounts = bool(data.transactions["amount"].any())
    return _save_checkpoint(directory, data, graph, memory, risk, risk, 0, has_amounts)


def refresh_checkpoint(
    run_directory: Path, previous: Path, directory: Path, batch_number: int, end: int
) -> RefreshSummary:
    """Write the checkpoint at `end` from `previous` and the journal up to `batch_number`."""
    ensemble, old = TgnEnsemble(run_directory), StreamCheckpoint(previous)
    pending = read_pending_events(previous.parent, old.metadata.parcel, old.metadata.end)
    events = [event for number, event in pending if number <= batch_number and event["time"] < end]
    data = load_checkpoint_dataset(run_directory, old)
    has_amounts = old.metadata.has_amounts
    data, old_indices = append_events(data, events, end, has_amounts)
    data.save(directory / "data")

    graph = _build_graph(data, ensemble.bundle)
    memory = _restore_valid_memory(old, graph, np.append(old_indices, -1))
    memory = ensemble.advance_memory(graph, memory)
    nodes, risk = get_at_risk_nodes(data), np.full(len(data.nodes), np.nan)
    logits = ensemble.predict_logits(data, graph, memory, nodes)
    treatments = load_treatments(run_directory.parent.parent, data)
    forecast = BaseRateModel.from_dataset(data, treatments).forecast_period(data.end)
    shift = find_logit_shift(logits, forecast.rate) if forecast else 0.0
    risk[nodes] = expit(logits + shift)
    start_risk = np.append(old.get_column("start_risk"), np.nan)[old_indices]
    return _save_checkpoint(
        directory, data, graph, memory, risk, start_risk, batch_number, has_amounts, shift
    )


def load_checkpoint_dataset(run_directory: Path, checkpoint: StreamCheckpoint) -> Dataset:
    """The initial checkpoint stores no Dataset, because it has that of the run."""
    if (checkpoint.directory / "data").exists():
        return Dataset.open(checkpoint.directory / "data")
    return _load_run_dataset(run_directory, ModelBundle.open(run_directory))


def save_node_subset(
    run_directory: Path, old: StreamCheckpoint, directory: Path, data: Dataset, nodes: np.ndarray
) -> None:
    """Write the checkpoint of `data`, which has `nodes` of `old`, with their memory and risks."""
    data.save(directory / "data")
    graph, metadata = _build_graph(data, ModelBundle.open(run_directory)), old.metadata
    memory = replace(old.memory, rows=old.memory.rows.take(np.append(nodes, -1), axis=2))
    risk, start_risk = (old.get_column(name)[nodes] for name in ("risk", "start_risk"))
    state = metadata.parcel, metadata.has_amounts, metadata.logit_shift
    _save_checkpoint(directory, data, graph, memory, risk, start_risk, *state)


def warm_up_worker() -> None:
    """Do nothing. Submitting this task makes a worker process import its libraries."""


def _load_run_dataset(run_directory: Path, bundle: ModelBundle) -> Dataset:
    """Load the run's Dataset without the columns that the TGN never reads, such as names."""
    data, spec = Run(run_directory).dataset().impute_gaps(), bundle.vocabulary
    attributes = data.attributes[["node", "valid_from", *spec.client_columns]]
    return replace(data, attributes=attributes, outside_scores=data.outside_scores[:0])


def _build_graph(data: Dataset, bundle: ModelBundle) -> TemporalGraph:
    tables = build_event_tables(data, bundle.vocabulary)
    timeline = Timeline.from_tables(tables, len(data.nodes) + 1, data.end)
    return TemporalGraph.from_dataset(data, timeline, bundle.origin)


def _restore_valid_memory(
    old: StreamCheckpoint, graph: TemporalGraph, old_indices: np.ndarray
) -> TgnMemory:
    """Return the steps of `old.memory` that no late event invalidated, or an empty memory."""
    first_step = old.memory.first_step
    for row in reversed(range(len(old.metadata.pasts))):
        if _compute_history_checksum(graph, first_step + row) == old.metadata.pasts[row]:
            return TgnMemory(old.memory.rows[:, : row + 1].take(old_indices, axis=2), first_step)
    return TgnMemory.create_empty(len(old.memory.rows), len(old_indices))


def _compute_history_checksum(graph: TemporalGraph, step: int) -> list[float]:
    timeline, start = graph.timeline, graph.grid.get_start(step)
    is_earlier = timeline.time < start
    return [
        int(is_earlier.sum()),
        int(timeline.time.sum(where=is_earlier)) % 2**48,
        int(timeline.flag.sum(where=is_earlier)),
        int((graph.shocks[:, 0] < start).sum()),
        round(float(graph.products[:step].sum(dtype=np.float64)), 5),
    ]


def _save_checkpoint(
    directory: Path,
    data: Dataset,
    graph: TemporalGraph,
    memory: TgnMemory,
    risk: np.ndarray,
    start_risk: np.ndarray,
    batch_number: int,
    has_amounts: bool,
    logit_shift: float = 0.0,
) -> RefreshSummary:
    last_active = np.full(len(data.nodes), ALWAYS)
    start = data.end - data.rule.calendar.max_activity_gap
    np.maximum.at(last_active, *get_activity(data, start, data.end))
    steps = range(memory.first_step, memory.first_step + memory.rows.shape[1])
    metadata = CheckpointMetadata(
        end=data.end,
        parcel=batch_number,
        has_amounts=has_amounts,
        first_step=memory.first_step,
        pasts=[_compute_history_checksum(graph, step) for step in steps],
        logit_shift=logit_shift,
    )
    per_node = {"risk": risk, "start_risk": start_risk, "last_active": last_active}
    write_checkpoint(directory, data, graph, memory, per_node, metadata)
    return summarize_refresh(pd.DataFrame({"client_id": data.nodes["id"], **per_node}))
