"""The ranked client list, for CRM export or a campaign."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from churnviz.charts.theme import SEGMENT_LABELS
from churnviz.formatting import format_count, format_frequency, format_quantity
from churnviz.graph.segments import SEGMENTS, SegmentThresholds
from churnviz.ui.campaigns.draft_state import render_list_draft_button
from churnviz.ui.segments.filters import get_client_index, get_list_policy
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.downloads import render_list_download
from churnviz.ui.widgets.tables import LazyTable, build_money_column, render_client_table
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.client_index import ClientSelection
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy


@dataclass(frozen=True)
class _RankedList:
    rows: np.ndarray
    """Indices into the `ClientIndex`."""
    counts: ContactCounts
    expected_churners: float
    """The sum of the contactable clients' risks."""


def render_ranked_list(
    run: Run, thresholds: SegmentThresholds, conditions: tuple[FieldFilter, ...], is_visible: bool
) -> None:
    """Unless `is_visible`, render only the controls, which keeps their values in the URL."""
    client_index = get_client_index(run)
    card = st.card("Ranked list", caption="Click a row to open the client")
    with card:
        selection = _render_selection_controls(run, thresholds, conditions)
        policy = get_list_policy(run, selection)
        is_contactable_only = st.toggle("Only clients to contact", **bind_to_url("contactable"))
        if not is_visible:
            return
        ranked = _build_ranked_list(run, selection, policy, is_contactable_only)
        if not len(ranked.rows):
            st.info("No client meets these filters.")
            return
        st.markdown(_describe_list(ranked))
        columns = {}
        if value := client_index.value:
            label = value.qualify("Value at risk")
            columns["value_at_risk"] = build_money_column(label, value.explanation)
        clients = LazyTable(
            len(ranked.rows),
            lambda limit: client_index.build_table(ranked.rows[:limit], thresholds),
        )
        render_client_table(run, clients, "ranked", columns, policy)

    def build_full_list() -> pd.DataFrame:
        return client_index.build_table(
            client_index.select_rows(selection, get_list_policy(run, selection)), thresholds
        )

    with card.header_extras:
        render_list_download(
            run,
            build_full_list,
            "clients-at-risk",
            ranked.counts,
            include_probably_gone=policy.include_probably_gone,
        )
        render_list_draft_button(selection)


def _describe_list(ranked: _RankedList) -> str:
    contactable_count = ranked.counts.contactable
    text = f"**{format_quantity(contactable_count, 'client')}** to contact"
    if contactable_count:
        text += (
            f", of whom about {format_count(ranked.expected_churners)} "
            f"({format_frequency(ranked.expected_churners / contactable_count)}) are expected to "
            "leave"
        )
    if suppressed_count := sum(ranked.counts.suppressed.values()):
        text += f". Downloads leave out {suppressed_count:,} more, who may not be contacted"
    return f"{text}."


def _render_selection_controls(
    run: Run, thresholds: SegmentThresholds, conditions: tuple[FieldFilter, ...]
) -> ClientSelection:
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        segments = []
        if has_data(run, "segments"):
            segments = st.pills(
                "Segment",
                SEGMENTS,
                selection_mode="multi",
                format_func=SEGMENT_LABELS.__getitem__,
                **bind_to_url("segment"),
            )
        risk_range = st.slider(
            "Risk", 0, 100, (0, 100), format="%d%%", width=220, **bind_to_url("risk_range")
        )
        order = "Risk"
        if get_client_index(run).value:
            order = st.segmented_control(
                "Rank by",
                ["Risk", "Value at risk"],
                default="Risk",
                required=True,
                **bind_to_url("rank"),
            )
        limit = st.number_input(
            "Keep the first", min_value=1, value=None, step=100, placeholder="All", width=150,
            help="Counts only clients who may be contacted.", **bind_to_url("first"),
        )  # fmt: skip
        include_gone = run.manifest.rule.kind == "closure" or st.toggle(
            "Include the probably gone",
            help="Clients who have been silent far beyond their own habit.",
            **bind_to_url("probably_gone"),
        )
    return ClientSelection(
        thresholds, conditions, tuple(segments), risk_range, include_gone, order != "Risk", limit
    )


@partial(cache_per_run, max_entries=16)
def _build_ranked_list(
    run: Run, selection: ClientSelection, policy: SuppressionPolicy, is_contactable_only: bool
) -> _RankedList:
    client_index = get_client_index(run)
    rows = client_index.select_rows(selection, policy)
    reasons = client_index.get_suppression_reasons(rows, policy)
    contactable_rows = rows[reasons.isna().to_numpy()]
    rows = contactable_rows if is_contactable_only else rows
    expected_churners = client_index.sum_column("risk", contactable_rows)
    return _RankedList(rows, ContactCounts.from_reasons(reasons), expected_churners)
