"""Keeps erased clients out of a stream's events, and removes clients from its checkpoint."""

import secrets
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from churnviz.data.id_redaction import IdRedactor
from churnviz.data.node_removal import remove_nodes
from churnviz.streaming.checkpoint import StreamCheckpoint
from churnviz.streaming.events import EventBatch
from churnviz.streaming.refresh import load_checkpoint_dataset, save_node_subset
from churnviz.workspace.erasure.databases import edit_event, has_id_token, open_database
from churnviz.workspace.erasure.erased_ids import ErasedIds
from churnviz.workspace.live_scores import JOURNAL_FILE, LiveScores


def drop_erased_events(batch: EventBatch, erased_ids: ErasedIds) -> EventBatch:
    """Return `batch` without the events and the malformed messages of `erased_ids`."""
    if not erased_ids:
        return batch
    events = [edit_event(event, erased_ids) for event in batch.events]
    indices = [index for index, event in enumerate(events) if event]
    return replace(
        batch,
        events=list(filter(None, events)),
        keys=[batch.keys[index] for index in indices],
        arrival_times=[batch.arrival_times[index] for index in indices],
        malformed=[row for row in batch.malformed if not has_id_token(row[2], erased_ids)],
    )


def erase_from_checkpoints(live: LiveScores, redactor: IdRedactor) -> None:
    """Replace the current checkpoint with one that lacks the clients, and delete all others.

    The other clients keep their risks and their memory. The caller holds the stream's lock.
    """
    current_name = status.checkpoint if (status := live.read_status()) else None
    if current_name:
        checkpoint = StreamCheckpoint(live.directory / current_name)
        nodes = checkpoint.find_nodes(redactor.ids)
        if len(nodes := nodes[nodes >= 0]):
            current_name = f"checkpoint-{secrets.token_hex(4)}"
            _write_without_nodes(live, checkpoint, live.directory / current_name, nodes, redactor)
            with open_database(live.directory / JOURNAL_FILE) as journal:
                query = "UPDATE status SET status = json_set(status, '$.checkpoint', ?)"
                journal.execute(query, (current_name,))
    for directory in live.directory.glob("checkpoint-*"):
        if directory.name != current_name:
            shutil.rmtree(directory)


def _write_without_nodes(
    live: LiveScores,
    checkpoint: StreamCheckpoint,
    directory: Path,
    nodes: np.ndarray,
    redactor: IdRedactor,
) -> None:
    data = load_checkpoint_dataset(live.run.directory, checkpoint)
    kept_nodes = np.delete(np.arange(len(data.nodes)), nodes)
    data = remove_nodes(data, nodes, redactor)
    notes = list(map(redactor.redact_text, data.metadata.notes))
    data = replace(data, metadata=replace(data.metadata, notes=notes))
    save_node_subset(live.run.directory, checkpoint, directory, data, kept_nodes)
