"""Client search box."""

import streamlit as st

from churnviz.formatting import format_quantity
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import get_url_state, set_url_state
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.tables import LazyTable, render_client_table
from churnviz.workspace.queries.client import ClientProfile, find_client, find_default_client_id
from churnviz.workspace.queries.search import find_matching_nodes, query_match_details
from churnviz.workspace.run import Run

_find_client = cache_per_run(find_client, max_entries=512)
get_riskiest_id = cache_per_run(find_default_client_id)
_find_matching_nodes = cache_per_run(find_matching_nodes, max_entries=16)


def select_client(run: Run) -> ClientProfile:
    """Return the URL's client, else the riskiest. For an unknown id, list matches and stop."""
    search_text = st.session_state["client_search"] = get_url_state("client")
    st.text_input(
        "Find a client",
        key="client_search",
        on_change=lambda: set_url_state("client", st.session_state["client_search"].strip()),
        placeholder="Search by id, name, phone or customer number",
        icon=":material/search:",
        label_visibility="collapsed",
        width=420,
    )
    client = _find_client(run, search_text or get_riskiest_id(run))
    if client is None:
        _render_matches(run, search_text)
        st.stop()
    return client


def _render_matches(run: Run, search_text: str) -> None:
    nodes, phrase = _find_matching_nodes(run, search_text), escape_markdown(search_text)
    if not len(nodes):
        st.info(f"No client in this run matches “{phrase}”.", icon=":material/search_off:")
        return
    st.markdown(
        f"No client has the id “{phrase}”. **{format_quantity(len(nodes), 'match', 'matches')}**: "
        "click a row to open the client."
    )
    matches = LazyTable(len(nodes), lambda limit: query_match_details(run, nodes[:limit]))
    render_client_table(run, matches, "matches")
