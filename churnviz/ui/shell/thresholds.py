"""The segment thresholds that the user has moved. They follow the user to other pages."""

from functools import partial

import streamlit as st

from churnviz.formatting import format_quantity
from churnviz.graph.segments import PAPER_HUB_CONTACTS, SegmentThresholds
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import get_url_state, set_url_state
from churnviz.workspace.queries.client_index import get_stored_thresholds
from churnviz.workspace.run import Run

_MAX_THRESHOLD = 10**9


def get_thresholds(run: Run) -> SegmentThresholds:
    """Return the run's stored thresholds, replaced by those in the URL."""
    stored = get_stored_thresholds(run)
    hub_contacts, limit = _read_threshold("hub_from"), _read_threshold("peripheral_to")
    return SegmentThresholds(
        stored.hub_contacts and (hub_contacts or stored.hub_contacts),
        stored.peripheral_limit if limit is None else limit,
        stored.peripheral_by,
    )


def apply_thresholds(run: Run) -> Run:
    """Return `run` with the segments of `get_thresholds`, and render a notice if they differ."""
    thresholds = get_thresholds(run)
    if thresholds == get_stored_thresholds(run):
        return run
    rules = [
        f"{subject} has {describe_segment(segment, thresholds)}"
        for segment, subject, limit in (
            ("hub", "a hub", thresholds.hub_contacts),
            ("peripheral", "a peripheral client", thresholds.peripheral_limit),
        )
        if limit is not None
    ]
    st.caption(f"With the thresholds that were moved on Segments: {', and '.join(rules)}.")
    return _open_with_thresholds(run, thresholds)


def select_thresholds(run: Run) -> SegmentThresholds:
    """Render the threshold inputs. A blank input keeps the run's stored threshold."""
    stored = get_stored_thresholds(run)
    with st.popover("Segment thresholds", icon=":material/tune:"):
        if stored.hub_contacts is not None:
            help_text = (
                f"The paper uses {PAPER_HUB_CONTACTS}. A build moves that as far as it must for "
                "1% to 5% of clients to be hubs. A plan’s actions have their own hub threshold."
            )
            label = "A hub has at least this many contacts"
            _render_input(label, "hub_from", 1, stored.hub_contacts, help_text)
        label = f"A peripheral client has at most this many {stored.peripheral_by}"
        _render_input(label, "peripheral_to", 0, stored.peripheral_limit)
    return get_thresholds(run)


def describe_segment(segment: str, thresholds: SegmentThresholds) -> str:
    if segment == "core":
        return "everyone else"
    if segment == "hub":
        limit = thresholds.hub_contacts
        return "add a links file to find them" if limit is None else f"{limit:,} or more contacts"
    if thresholds.peripheral_limit is None:
        return "no client stands apart"
    return f"at most {format_quantity(thresholds.peripheral_limit, thresholds.peripheral_by[:-1])}"


def _read_threshold(parameter: str) -> int | None:
    text = get_url_state(parameter)
    return int(text) if text.isdecimal() and len(text) < len(str(_MAX_THRESHOLD)) else None


def _render_input(
    label: str, parameter: str, minimum: int, default: int | None, help_text: str | None = None
) -> None:
    key, value = f"threshold:{parameter}", _read_threshold(parameter)
    st.session_state[key] = None if value is None or value < minimum else value

    def store_value() -> None:
        set_url_state(
            parameter, "" if st.session_state[key] is None else str(st.session_state[key])
        )

    st.number_input(
        label, minimum, _MAX_THRESHOLD - 1, None, key=key, on_change=store_value,
        placeholder=None if default is None else str(default), help=help_text,
    )  # fmt: skip


@partial(cache_per_run, max_entries=4)
def _open_with_thresholds(run: Run, thresholds: SegmentThresholds) -> Run:
    return Run(run.directory, run.risk_source, thresholds)
