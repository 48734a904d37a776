"""Treatment periods and label weights, so that training does not read a save as low risk."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.workspace.assignments import list_active_campaigns, read_members
from churnviz.workspace.fingerprint import DatasetExport
from churnviz.workspace.registry import find_dataset_ids
from churnviz.workspace.store import read_store

_COLUMNS = {"client_id": "str", "start": "int64", "stop": "int64", "weight": "float64"}


def load_treatments(workspace: Path, data: Dataset) -> pd.DataFrame:
    """Return the members of every campaign on `data`, with a weight for labels in [start, stop).

    The treated have weight 0. The holdout represents their untreated outcome, and so is weighted by
    the inverse of its probability. `node` is -1 for a client who is not in `data`.
    """
    tables = [pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)]
    with read_store(workspace) as store:
        campaigns = list_active_campaigns(store)
        export = DatasetExport.from_dataset(data)
        dataset_ids = find_dataset_ids(store, workspace, export, data.metadata) if campaigns else []
        for campaign_id, dataset_id, _ in campaigns:
            if dataset_id in dataset_ids:
                columns = ["client_id", "start", "stop", "treated", "chance"]
                table = read_members(store, campaign_id, columns)
                weight = (1 / table["chance"]).mask(table["treated"], 0.0)
                tables.append(table.assign(weight=weight)[list(_COLUMNS)])
    table = pd.concat(tables, ignore_index=True)
    return table.assign(node=pd.Index(data.nodes["id"]).get_indexer(table["client_id"]))


def compute_label_weights(
    treatments: pd.DataFrame, nodes: pd.Series, start: int, stop: int
) -> pd.Series:
    """Return the weight of each node's label in the period [start, stop)."""
    overlapping = treatments[(treatments["start"] < stop) & (treatments["stop"] > start)]
    return nodes.map(overlapping.groupby("node")["weight"].prod()).fillna(1).astype(np.float32)
