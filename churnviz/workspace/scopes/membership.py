"""Which clients belong to a scope: those whose branch in the data set's default run is in it."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from churnviz.workspace.client_ids import is_member
from churnviz.workspace.integrity import read_run_table, report_damage
from churnviz.workspace.scopes.definition import get_source_run_directory, read_scope

BRANCH_COLUMN = "branch"


def read_client_branches(run_directory: Path) -> pd.DataFrame:
    """Return `node`, `client_id` and `branch` (null if not given) of current and former clients."""
    with report_damage(run_directory, "client_attributes.parquet") as path:
        columns = [name for name in parquet.read_schema(path).names if name == BRANCH_COLUMN]
    table = read_run_table(run_directory, "client_attributes", columns=["node", *columns])
    ids = read_run_table(run_directory, "data/nodes", columns=["id"])["id"].take(table["node"])
    branches = table[BRANCH_COLUMN] if columns else pa.nulls(len(table))
    return pa.table(
        {"node": table["node"], "client_id": ids, "branch": branches.cast(pa.large_string())}
    ).to_pandas()


@lru_cache(maxsize=32)
def read_visible_ids(scoped_workspace: Path, dataset_id: str) -> pd.Series:
    """Return the ids of the scope's clients in the data set. Do not mutate the result."""
    scope = read_scope(scoped_workspace)
    if (directory_name := scope.reference_runs.get(dataset_id)) is None:
        return pd.Series(dtype="str")
    clients = read_client_branches(get_source_run_directory(scoped_workspace, directory_name))
    return clients["client_id"][clients["branch"].isin(scope.branches)]


def select_visible_nodes(scoped_workspace: Path, directory_name: str) -> np.ndarray:
    """Return the scope's nodes in the source run `directory_name`, in ascending order.

    A client who changed branch belongs to the current one in every run. One whom the reference
    run lacks keeps the branch of this run.
    """
    scope = read_scope(scoped_workspace)
    reference_name = scope.reference_runs[scope.dataset_ids[directory_name]]
    clients = read_client_branches(get_source_run_directory(scoped_workspace, directory_name))
    is_visible = clients["branch"].isin(scope.branches)
    if reference_name != directory_name:
        current = read_client_branches(get_source_run_directory(scoped_workspace, reference_name))
        visible_ids = current["client_id"][current["branch"].isin(scope.branches)]
        is_visible &= ~is_member(clients["client_id"], current["client_id"])
        is_visible |= is_member(clients["client_id"], visible_ids)
    return np.sort(clients["node"][is_visible].to_numpy())
