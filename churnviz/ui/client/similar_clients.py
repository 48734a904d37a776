"""A client's nearest neighbours by embedding, and their churn outcomes."""

import numpy as np
import streamlit as st

from churnviz.data.timestamps import format_date
from churnviz.formatting import format_percent, format_quantity
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import check_data
from churnviz.ui.widgets.tables import DisplayColumn, build_risk_column, render_client_table
from churnviz.workspace.queries import embeddings as likeness
from churnviz.workspace.run import Run

SIMILAR_CLIENT_COUNT = 20
get_labelled_embeddings = cache_per_run(likeness.build_similarity_index, max_entries=4)


def render_similar_clients(run: Run, node: int) -> None:
    if not check_data(run, "history", "find clients who behaved like this one"):
        return
    embeddings = get_labelled_embeddings(run) if run.has("embeddings") else None
    if embeddings is None:
        st.info("Similar clients appear once the data covers a whole churn window.")
        return
    latest_embedding = likeness.query_latest_embedding(run, node)
    cutoff_date, today = format_date(embeddings.cutoff), format_date(run.manifest.as_of)
    if latest_embedding is None:
        st.info(f"Only clients who were at risk on {cutoff_date} or on {today} can be compared.")
        return
    timestamp, vector = latest_embedding
    similar = embeddings.find_nearest(vector, excluded_node=node, count=SIMILAR_CLIENT_COUNT)
    churned_count = similar["label"].sum()
    date_text = "today" if timestamp == run.manifest.as_of else "on that day"
    caption = (
        f"The clients who on {cutoff_date} looked most like this one {date_text}, as the TGN sees "
        "them. They show what the risk rests on, and are too few to be a second estimate of it."
    )
    with st.card("Similar clients", caption=caption):
        st.markdown(
            f"**{churned_count:.0f} of {format_quantity(len(similar), 'similar client')} left** "
            f"within {run.manifest.rule.calendar.describe()}, against "
            f"{format_percent(embeddings.clients['label'].mean())} of all clients."
        )
        current_risks = run.sql(
            "SELECT node, risk FROM scores SEMI JOIN alike USING (node)", alike=similar[["node"]]
        )
        table = similar[["node", "client_id", "segment", "risk"]].assign(
            outcome=np.where(similar["label"] == 1, "Left", "Stayed"),
            risk_today=similar["node"].map(current_risks.set_index("node")["risk"]),
        )
        columns = {
            "risk": build_risk_column("Risk then"),
            "outcome": DisplayColumn("What became of them"),
            "risk_today": build_risk_column("Risk today"),
        }
        render_client_table(run, table, key="similar", columns=columns)
