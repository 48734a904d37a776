"""The contributions of topics to the selected risk, for one client and for each segment."""

import numpy as np
import pandas as pd
from scipy.special import expit

from churnviz.graph.segments import SegmentThresholds
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.client_index import ClientIndex
from churnviz.workspace.run import Run

OTHER_TOPICS_LABEL = "Everything else"


def compute_risk_steps(run: Run, node: int, max_topics: int = 6) -> pd.DataFrame:
    """Return waterfall steps from the base risk to the node's: `topic`, `before` and `after`.

    The result is empty for external scores, which have no contributions.
    """
    contributions = run.sql(
        "SELECT * EXCLUDE (node, model) FROM contributions WHERE node = $node AND model = $model",
        node=node,
        model=run.risk_source,
    )
    if contributions.empty:
        return pd.DataFrame(columns=["topic", "before", "after"])
    row = contributions.astype(float).iloc[0].dropna()
    topics = row.drop("base")
    largest = topics[topics != 0].abs().nlargest(max_topics).index
    # Negative contributions come first, so that the topic steps rise to the final risk.
    steps = topics[largest].sort_values()
    steps = pd.concat([pd.Series({OTHER_TOPICS_LABEL: topics.drop(largest).sum()}), steps])
    risks = expit(row["base"] + np.concatenate([[0], steps.cumsum()]))
    return pd.DataFrame({"topic": steps.index, "before": risks[:-1], "after": risks[1:]})


def compute_segment_drivers(
    index: ClientIndex, thresholds: SegmentThresholds, conditions: tuple[FieldFilter, ...] = ()
) -> pd.DataFrame:
    """Return churn odds ratios by segment (rows) and topic (columns), weighting clients by risk."""
    run, mask = index.run, index.fields.compute_mask(conditions)
    contributions = run.sql(
        f"""SELECT shown.segment,
                   sum(shown.risk * COLUMNS(parts.* EXCLUDE (node, model, base))) / sum(shown.risk)
            FROM contributions parts
            JOIN (SELECT node, risk, {thresholds.sql} AS segment FROM matching) shown USING (node)
            WHERE model = $model GROUP BY shown.segment""",
        matching=index.clients.loc[mask, ["node", "risk", "contacts", "products"]],
        model=run.risk_source,
    ).set_index("segment")
    contributions.columns = run.sql(
        "SELECT * EXCLUDE (node, model, base) FROM contributions LIMIT 0"
    ).columns
    return np.exp(contributions.astype(float).dropna(axis="columns", how="all"))
