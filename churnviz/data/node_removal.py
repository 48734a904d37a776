"""Removes nodes from a Dataset, and renumbers the remaining ones."""

from dataclasses import replace

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.id_redaction import IdRedactor
from churnviz.data.memory_map import iter_chunks
from churnviz.data.schema import TableSchema
from churnviz.data.spill import concatenate_columns


def remove_nodes(data: Dataset, nodes: np.ndarray, redactor: IdRedactor) -> Dataset:
    """Return `data` without `nodes`, and without `redactor.ids` in the other clients' columns.

    A link to a removed node becomes a self-loop, as for `leave_out`: it is still the source's
    activity, so that the removal of one client cannot make another inactive.
    """
    is_kept = np.ones(len(data.nodes), bool)
    is_kept[nodes] = False
    new_indices = (is_kept.cumsum() - 1).astype(np.int32)

    def filter_rows(rows: pd.DataFrame, columns: tuple[str, ...] = ("node",)) -> pd.DataFrame:
        rows = rows[is_kept[rows[columns[0]].to_numpy()]].reset_index(drop=True)
        key = rows[columns[0]].to_numpy()
        for name in columns:
            values = rows[name].to_numpy()
            rows[name] = new_indices[np.where(is_kept[values], values, key)]
        return redactor.redact_frame(rows)

    def filter_events(schema: TableSchema, rows: pd.DataFrame) -> pd.DataFrame:
        if schema.is_declared:
            return filter_rows(rows)
        chunks = (filter_rows(chunk, schema.node_columns) for chunk in iter_chunks(rows))
        arrays = ({name: chunk[name].to_numpy() for name in rows} for chunk in chunks)
        return pd.DataFrame(concatenate_columns(arrays, len(rows)), copy=False)

    is_other_client = ~data.consent["client_id"].isin(redactor.ids)
    return replace(
        data,
        nodes=data.nodes[is_kept].reset_index(drop=True),
        events={s: filter_events(s, rows) for s, rows in data.events.items()},
        closures=filter_rows(data.closures),
        attributes=filter_rows(data.attributes),
        accounts=filter_rows(data.accounts),
        outside_scores=filter_rows(data.outside_scores),
        consent=data.consent[is_other_client].reset_index(drop=True),
    )
