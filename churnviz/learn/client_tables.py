"""Builds the `scores`, `history` and `client_attributes` tables of a run."""

from collections.abc import Iterable

import duckdb
import numpy as np
import pandas as pd

from churnviz.data.client_value import get_client_columns
from churnviz.data.dataset import Dataset
from churnviz.data.spending import compute_spending, select_last_year
from churnviz.data.splits import list_stored_cutoffs
from churnviz.features.matrix import FeatureMatrix
from churnviz.graph.segments import SegmentThresholds, assign_segments, compute_thresholds
from churnviz.learn.scoring import ScoringResult
from churnviz.workspace.risk_sources import EXTERNAL, get_source_column

EXTERNAL_REASON_TEXT = "Your own model gave this risk, and gives no reasons"
INACTIVE_GAP_MULTIPLE = 4
"""`probably_gone` requires inactivity above this many mean gaps, and twice the longest gap."""

_GRAPH_COLUMNS = ["segment", "contacts", "products", "community"]


def build_client_tables(
    matrix: FeatureMatrix, data: Dataset, result: ScoringResult
) -> tuple[dict[str, pd.DataFrame], SegmentThresholds]:
    """Return the tables by name, and the segment thresholds at the latest cutoff."""
    segments = []
    for _, rows in result.history.groupby("cutoff"):
        counts = rows["contacts"].to_numpy(), rows["products"].to_numpy()
        thresholds = compute_thresholds(*counts, has_products=len(data.products) > 0)
        segments.append(pd.Series(assign_segments(*counts, thresholds), rows.index, dtype="str"))
    history = result.history.assign(segment=pd.concat(segments))
    risks = _get_risk_columns(result.bundle.mixes)
    columns = ["cutoff", "node", *risks, *_GRAPH_COLUMNS, "days_silent", "label", "in_sample"]
    attributes = get_client_columns(data)
    scores = _build_scores(matrix, data, history, result, attributes)
    tables = {
        "scores": scores.reset_index(drop=True),
        "history": history[columns].sort_values("node", kind="stable"),
        "client_attributes": attributes[data.is_client].reset_index(names="node"),
    }
    return tables, thresholds


def _get_risk_columns(sources: Iterable[str]) -> list[str]:
    return [get_source_column("risk", source) for source in (*sources, EXTERNAL)]


def _build_scores(
    matrix: FeatureMatrix,
    data: Dataset,
    history: pd.DataFrame,
    result: ScoringResult,
    attributes: pd.DataFrame,
) -> pd.DataFrame:
    """Return one row for each client at risk at the latest cutoff."""
    latest_rows = history.loc[result.reasons.index]
    nodes = latest_rows["node"].to_numpy()
    previous_rows = history[history["cutoff"].isin(list_stored_cutoffs(data)[-2:-1])]
    previous = previous_rows.set_index("node").reindex(nodes)
    value_columns = attributes.reindex(index=nodes, columns=["assets", "annual_value", "branch"])
    with duckdb.connect() as database:
        last_year = select_last_year(database.from_df(data.transactions), data.end)
        spending = compute_spending(last_year, data.metadata.negative_amounts)
    if charge_column := data.metadata.charge_column:
        charges = attributes[charge_column]
        spending = 12 * charges.fillna(charges.median())

    keys = [feature.key for feature in matrix.features]
    mean_gap, longest_gap, active_days = (
        matrix.values[latest_rows.index, keys.index(key)]
        if key in keys
        else np.full(len(nodes), np.nan, np.float32)
        for key in ("usual_gap", "longest_gap", "active_days_all")
    )
    threshold = np.maximum(INACTIVE_GAP_MULTIPLE * mean_gap, 2 * longest_gap)
    is_lapsed = latest_rows["days_silent"] > np.maximum(threshold, data.rule.days / 3)
    risk_columns = _get_risk_columns(result.bundle.mixes)
    explained_columns = _get_risk_columns(result.bundle.explained_sources)
    return latest_rows[["node", *risk_columns, *_GRAPH_COLUMNS, "days_silent", "sparse"]].assign(
        client_id=data.nodes["id"].array.take(nodes),
        **{f"previous_{name}": previous[name].to_numpy() for name in explained_columns},
        **dict(result.reasons.items()),
        reasons_current=EXTERNAL_REASON_TEXT,
        assets=value_columns["assets"].to_numpy(np.float64),
        annual_value=value_columns["annual_value"].to_numpy(np.float64),
        branch=value_columns["branch"].astype("str").array,
        spend_year=spending.reindex(nodes, fill_value=0).to_numpy(),
        do_not_contact=data.nodes["do_not_contact"].to_numpy(bool)[nodes],
        usual_gap=mean_gap,
        probably_gone=(data.rule.kind == "inactivity") & (active_days >= 4) & is_lapsed,
    )
