"""Audit log tab: the verification result, the latest entries and their export."""

from datetime import UTC, datetime
from typing import get_args

import streamlit as st

from churnviz.formatting import format_quantity
from churnviz.ui.shell.page import render_headline
from churnviz.ui.shell.url_state import bind_to_url, get_workspace
from churnviz.ui.widgets.downloads import render_table_downloads
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace import audit_log
from churnviz.workspace.audit import AuditAction

AUDIT_TAB = "Audit log"
MAX_DISPLAYED_ENTRIES = 1_000


def render_audit_log() -> None:
    workspace = get_workspace()
    verification = audit_log.verify_audit_log(workspace) if workspace.is_dir() else None
    if verification is None or not (verification.entry_count or verification.faults):
        render_headline("The audit log is empty. Each build, download and change adds an entry.")
        return
    if verification.faults:
        render_headline("**The audit log was modified.**")
        st.error(escape_markdown(verification.describe_faults()), icon=":material/gpp_bad:")
    else:
        render_headline(
            f"**{_format_entry_count(verification.entry_count)}** in the audit log, with no sign "
            "of an edit or a removal.",
            "Each entry's hash covers the previous one, and all were just recomputed. To detect a "
            "restored or fully rewritten log, compare the hashes with an earlier download.",
        )
    if verification.redacted_sequences:
        st.caption(verification.describe_redactions())
    with st.container(horizontal=True):
        actors, actions = audit_log.list_audit_actors(workspace), get_args(AuditAction)
        actor = st.selectbox("User", actors, None, placeholder="All", **bind_to_url("audit_user"))
        action = st.selectbox(
            "Action", actions, None, placeholder="All", **bind_to_url("audit_action")
        )
        since = st.date_input("From", None, format="YYYY-MM-DD", **bind_to_url("audit_since"))
    conditions = audit_log.AuditFilter(actor, action, since.isoformat() if since else None)
    if not (match_count := audit_log.count_audit_entries(workspace, conditions)):
        st.caption("No entry matches these filters.")
        return
    entries = audit_log.read_audit_entries(workspace, conditions, MAX_DISPLAYED_ENTRIES)
    st.dataframe(audit_log.format_audit_entries(entries)[::-1], hide_index=True)
    suffix = f" The table shows the latest {len(entries):,}." * (len(entries) < match_count)
    st.caption(f"Download the {_format_entry_count(match_count)}, with hashes.{suffix}")
    render_table_downloads(
        lambda: audit_log.read_audit_entries(workspace, conditions),
        f"audit-log-{datetime.now(UTC):%F}",
        row_count=match_count,
        is_from_run=False,
        subject="audit log",
    )


def _format_entry_count(count: int) -> str:
    return format_quantity(count, "entry", "entries")
