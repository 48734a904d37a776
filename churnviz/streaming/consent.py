"""Consent that arrives in a stream's `client` events, recorded for the whole workspace."""

import pandas as pd

from churnviz.streaming.events import Event
from churnviz.workspace.consent import append_consent, record_opt_outs
from churnviz.workspace.live_scores import StreamStatus
from churnviz.workspace.run import Run
from churnviz.workspace.store import write_store


def record_stream_consent(
    run: Run, status: StreamStatus, accepted_events: list[Event], due_events: list[Event]
) -> None:
    """Record each opt-out on arrival, and each explicit "no" once the clock reaches it.

    An event dated before the run carries an enrolment time, not the time of the statement: its
    opt-out takes effect now, and its "no" lifts nothing. Neither does a replay's, which may stand
    for a blank cell.
    """
    events = [event for event in accepted_events if event.get("do_not_contact")]
    if status.replay is None:
        events += [event for event in due_events if event.get("do_not_contact") == 0]
    rows = [
        (event["client_id"], bool(event["do_not_contact"]), event.get("valid_from", event["time"]))
        for event in events
    ]
    if not rows:
        return
    statements = pd.DataFrame(rows, columns=["client_id", "is_opted_out", "time"])
    is_dated = statements["time"] >= run.manifest.as_of
    undated_ids = statements["client_id"][statements["is_opted_out"] & ~is_dated]
    dataset_id, source = run.dataset_id, f"stream: {status.source}"
    with write_store(run.workspace) as store:
        record_opt_outs(store, dataset_id, undated_ids, effective_at=status.clock, source=source)
        append_consent(store, dataset_id, statements[is_dated], source)
