"""Copies the parent run's results, if all of their inputs are unchanged."""

import shutil
from pathlib import Path

import pandas as pd

from churnviz.data.splits import list_stored_cutoffs
from churnviz.errors import DamagedRunError
from churnviz.features.matrix import StagedDataset
from churnviz.learn.reuse.digests import InputDigests, compute_whole_digest
from churnviz.learn.scoring import REFIT_RISKS_TABLE
from churnviz.workspace.run import Run, write_table

_REFIT_RISKS_NAME = f"{REFIT_RISKS_TABLE}.parquet"
_TRAINING_FILES = {_REFIT_RISKS_NAME, "fold_risks.parquet"}


def has_same_inputs(parent: Run, staged: StagedDataset, device: str) -> bool:
    """Return False too if a file of `parent` is damaged, so that its results are recomputed."""
    stored = InputDigests.find(parent)
    if stored is None or parent.manifest.as_of != staged.data.end:
        return False
    if stored.whole != compute_whole_digest(staged, device):
        return False
    try:
        parent.verify()
    except DamagedRunError:
        return False
    return True


def copy_results(parent: Run, staged: StagedDataset) -> None:
    """Copy the files of `parent` that the staging directory lacks."""
    directory = staged.directory
    for name in parent.manifest.checksums.keys() - _TRAINING_FILES:
        if not (directory / name).exists():
            shutil.copyfile(parent.directory / name, directory / name)
    if parent.has(REFIT_RISKS_TABLE):
        risks = pd.read_parquet(parent.directory / _REFIT_RISKS_NAME)
        _replace_risks(directory, risks, list_stored_cutoffs(staged.data)[-2])


def _replace_risks(directory: Path, risks: pd.DataFrame, previous_cutoff: int) -> None:
    """Replace a build's holdout risks with the final models', which `score` would compute."""
    history, scores = (pd.read_parquet(directory / f"{n}.parquet") for n in ("history", "scores"))
    keys = ["cutoff", "node"]
    rows = history.set_index(keys).index.get_indexer(risks.set_index(keys).index)
    for name in risks.columns.drop(keys):
        history.loc[rows, name] = risks[name].to_numpy()
    previous = history[history["cutoff"] == previous_cutoff].set_index("node")
    for name, values in previous.reindex(scores["node"]).add_prefix("previous_").items():
        if name in scores:
            scores[name] = values.to_numpy()
    write_table(directory, "history", history)
    write_table(directory, "scores", scores)
