"""The parent run's logits at the cutoffs before which the data is unchanged."""

import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.labels import build_examples
from churnviz.errors import DamagedRunError
from churnviz.features.matrix import StagedDataset
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.reuse.digests import InputDigests, compute_cutoff_digests
from churnviz.learn.scoring import LOGITS_TABLE, list_embedded_cutoffs
from churnviz.workspace.integrity import read_run_table, verify_files
from churnviz.workspace.run import Run
from churnviz.workspace.treatments import compute_label_weights, load_treatments


def load_past_rows(
    parent: Run, staged: StagedDataset, bundle: ModelBundle, device: str
) -> dict[int, pd.DataFrame]:
    """Return rows of `LOGITS_TABLE` by cutoff, with `label` and `weight` from the new data."""
    data, stored = staged.data, InputDigests.find(parent)
    if stored is None:
        return {}
    try:
        verify_files(parent.directory, parent.manifest.checksums, LOGITS_TABLE)
    except DamagedRunError:
        return {}
    digests = compute_cutoff_digests(data, bundle.vocabulary, device)
    cutoffs = {cutoff for cutoff in digests if digests[cutoff] == stored.by_cutoff.get(cutoff)}
    treatments = load_treatments(parent.workspace, data)
    return {
        cutoff: _read_rows(parent, data, cutoff, treatments)
        for cutoff in sorted(cutoffs.difference(list_embedded_cutoffs(data)))
    }


def _read_rows(parent: Run, data: Dataset, cutoff: int, treatments: pd.DataFrame) -> pd.DataFrame:
    table = read_run_table(parent.directory, LOGITS_TABLE, filters=[("cutoff", "=", cutoff)])
    rows = build_examples(data, cutoff).merge(table.to_pandas(), on=["cutoff", "node"])
    stop = data.rule.calendar.shift(cutoff)
    return rows.assign(weight=compute_label_weights(treatments, rows["node"], cutoff, stop))
