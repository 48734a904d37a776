"""Queries for a run of a flat table: its main columns, and who left by each."""

import numpy as np
import pandas as pd

from churnviz.data.flat.outcomes import KNOWN_OUTCOME_COLUMN
from churnviz.data.timestamps import NEVER
from churnviz.workspace.queries.client_fields import ClientFields
from churnviz.workspace.queries.client_groups import MISSING_LABEL, group_values
from churnviz.workspace.run import Run


def rank_client_fields(run: Run) -> list[str]:
    """Return the labels of the client columns that the models read, the most influential first."""
    topics = run.sql("""
        SELECT topic FROM (SELECT topic, node, sum(shap) AS effect FROM inputs GROUP BY ALL)
        GROUP BY topic ORDER BY avg(abs(effect)) DESC, topic""")["topic"]
    sources = ClientFields(run, pd.Series()).sources
    labels = (topic.partition(": ")[2] for topic in topics)
    return [label for label in labels if label in sources]


def summarize_outcomes(run: Run, field: str) -> pd.DataFrame:
    """Return `group`, `clients` and the churn `rate` by `field`, among known outcomes."""
    outcomes = run.sql(f"""
        SELECT node, is_churn FROM tenures JOIN nodes USING (node)
        WHERE is_churn OR ("end" = {NEVER} AND {KNOWN_OUTCOME_COLUMN})""")
    fields = ClientFields(run, outcomes["node"])
    values = fields.get_values(field)
    codes, groups = group_values(field, values)
    labels = np.array([*(label for label, _ in groups), MISSING_LABEL], object)
    group = pd.Series(codes, values.index).reindex(outcomes.index, fill_value=len(groups))
    table = outcomes["is_churn"].groupby(group).agg(clients="size", rate="mean")
    table = table.assign(group=labels[table.index])
    return table.sort_values("rate", ascending=False) if fields.get_kind(field) == "text" else table


def query_riskiest_clients(run: Run, limit: int | None = None) -> pd.DataFrame:
    query = "SELECT node, client_id, risk, reasons FROM scores ORDER BY risk DESC, node LIMIT $rows"
    return run.sql(query, rows=limit)
