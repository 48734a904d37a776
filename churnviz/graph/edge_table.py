"""The contacts at a cutoff, as a table that pages query by node."""

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.data.dataset import Dataset
from churnviz.graph.pair_counts import count_pairs, list_rows, sum_matrices
from churnviz.graph.snapshot import find_referral_kinds, iter_current_links


def build_edge_table(view: Dataset) -> pd.DataFrame:
    """Build one row per (node, contact, link kind), in both directions, sorted by that key."""
    kind_count = max(len(view.metadata.link_kinds), 1)
    shape = len(view.nodes), len(view.nodes) * kind_count

    def count_links(links: pd.DataFrame) -> sparse.csr_array:
        """Count the sent events in the real part, and the received ones in the imaginary part."""
        source, target, kind = (links[n].to_numpy(np.int64) for n in ("source", "target", "kind"))
        sent = count_pairs(source, target * kind_count + kind, shape)
        return sent + np.complex64(1j) * count_pairs(target, source * kind_count + kind, shape)

    counts = sum_matrices(map(count_links, iter_current_links(view)), shape)
    kind = (counts.indices % kind_count).astype(np.int16)
    columns = {
        "cutoff": np.full(counts.nnz, view.end, dtype=np.int64),
        "node": list_rows(counts),
        "contact": (counts.indices // kind_count).astype(np.int32, copy=False),
        "kind": kind,
        "sent": counts.data.real.astype(np.int32),
        "received": counts.data.imag.astype(np.int32),
        "referral": np.isin(kind, find_referral_kinds(view.metadata.link_kinds), kind="sort"),
    }
    return pd.DataFrame(columns, copy=False)
