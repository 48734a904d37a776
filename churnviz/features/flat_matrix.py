"""The feature matrix of a flat table: its labelled rows, then the rows of the clients to score."""

import numpy as np
import pandas as pd

from churnviz.data.flat.outcomes import get_labels, get_training_cutoff
from churnviz.data.folds import compute_fold_keys
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.memory_map import save_mappable_table
from churnviz.features.attributes import build_attribute_features
from churnviz.features.matrix import FeatureMatrix, StagedDataset
from churnviz.features.spec import FeatureSpec

FLAT_GROUP = "own"


def build_flat_matrix(staged: StagedDataset, spec: FeatureSpec) -> FeatureMatrix:
    """A stayer has two rows with the same values and `fold_key`, and so the same held-out fold."""
    data, matrix = staged.data, FeatureMatrix(staged.directory)
    block = build_attribute_features(data, np.arange(len(data.nodes)), spec)
    features, labels = block.to_frame(), get_labels(data)
    rows = pd.concat(
        [
            pd.DataFrame({"node": labels.index, "cutoff": get_training_cutoff(data)}),
            pd.DataFrame({"node": get_at_risk_nodes(data), "cutoff": data.end}),
        ],
        ignore_index=True,
    )
    nodes = rows["node"].to_numpy()
    # A row number identifies no client in a later file, but an unchanged row does.
    identity = features if data.metadata.has_row_ids else data.nodes["id"]
    rows = rows.assign(
        label=pd.Series(labels.to_numpy()),
        weight=np.float32(1),
        fold_key=compute_fold_keys(identity)[nodes],
        contacts=np.int32(0),
        products=np.int32(0),
        community=np.int32(-1),
        days_silent=np.float32(np.nan),
        shock=np.float32(0),
        sparse=False,
    )
    save_mappable_table(rows, matrix.scratch_directory / "rows.arrow")
    np.save(matrix.values_path, features.to_numpy(np.float32)[nodes])
    matrix.save_groups({FLAT_GROUP: block.features})
    return matrix
