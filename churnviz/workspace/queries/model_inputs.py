"""What a run's models were given and what they rely on, without any value of a single client."""

import pandas as pd

from churnviz.data.sensitive_columns import is_age_column
from churnviz.formatting import format_column_label
from churnviz.workspace.run import Run


def summarize_event_tables(run: Run) -> pd.DataFrame:
    """Return `name`, `is_activity`, `row_count`, `client_count`, `first` and `last` of each."""
    rows = [
        run.sql(
            f"""SELECT count(*) AS row_count, count(DISTINCT {schema.key}) AS client_count,
                       min(time) AS first, max(time) AS last FROM {schema.view_name}"""
        ).assign(name=schema.name, is_activity=schema.is_activity)
        for schema in run.event_schemas
    ]
    return pd.concat(rows).query("row_count > 0")


def count_imputed_amounts(run: Run) -> int:
    return int(run.sql("SELECT count(*) FILTER (filled) FROM transactions").iloc[0, 0])


def compute_topic_shares(run: Run) -> pd.Series:
    """Return each topic's share of the mean absolute contribution to the risk, largest first."""
    means = run.sql(
        """SELECT avg(abs(COLUMNS(*)))
           FROM (SELECT * EXCLUDE (node, model, base) FROM contributions WHERE model = $model)""",
        model=run.risk_source,
    ).iloc[0]
    means.index = run.sql("SELECT * EXCLUDE (node, model, base) FROM contributions LIMIT 0").columns
    means = means.astype(float).dropna()
    return (means[means > 0] / means.sum()).sort_values(ascending=False)


def count_age_reasons(run: Run, used_columns: list[str]) -> int:
    """Return the number of clients with an age column among their reasons, as in older runs."""
    names = (name.rpartition(".")[2] for name in used_columns)
    return sum(
        int(run.sql(query, text=f" | {format_column_label(name)} ").iloc[0, 0])
        for name in filter(is_age_column, names)
        for query in ["SELECT count(*) FROM scores WHERE contains(' | ' || reasons, $text)"]
    )
