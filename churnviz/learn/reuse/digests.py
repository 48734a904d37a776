"""Hashes of a run's inputs. With the same models, equal hashes imply equal results."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_exits
from churnviz.data.memory_map import iter_chunks
from churnviz.data.splits import list_stored_cutoffs
from churnviz.errors import DamagedRunError
from churnviz.features.matrix import StagedDataset
from churnviz.features.spec import FeatureSpec
from churnviz.files import compute_file_hash
from churnviz.software import get_software_versions
from churnviz.workspace.documents.base import Document
from churnviz.workspace.run import Run
from churnviz.workspace.treatments import load_treatments

_NODES_NAME = "data/nodes.parquet"


class InputDigests(Document):
    document_name = "digests"

    whole: str
    """Covers all that any file of the run depends on, except its models and seed."""
    by_cutoff: dict[int, str]
    """For each stored cutoff, covers what the features and logits at that cutoff depend on."""
    nodes_checksum: str
    """Erasing a client changes the run's `nodes`, and thereby invalidates the digests."""

    @classmethod
    def compute(cls, staged: StagedDataset, spec: FeatureSpec, device: str) -> Self:
        return cls(
            whole=compute_whole_digest(staged, device),
            by_cutoff=compute_cutoff_digests(staged.data, spec, device),
            nodes_checksum=compute_file_hash(staged.directory / _NODES_NAME),
        )

    @classmethod
    def find(cls, run: Run) -> Self | None:
        """Return None if `run` has no digests, or they no longer describe its files."""
        try:
            digests = cls.read(run)
        except DamagedRunError:
            return None
        is_valid = digests.nodes_checksum == run.manifest.checksums.get(_NODES_NAME)
        return digests if is_valid else None


def compute_whole_digest(staged: StagedDataset, device: str) -> str:
    data, workspace = staged.data, staged.directory.parent.parent
    tables = [*data.tables.values(), data.accounts, load_treatments(workspace, data)]
    return _compute_digest(data, tables, device)


def compute_cutoff_digests(data: Dataset, spec: FeatureSpec, device: str) -> dict[int, str]:
    """Omit the columns that no feature reads, since exports overwrite balances and consent."""
    if data.rule.is_undated:
        return {}
    digests, exits = {}, get_exits(data)
    used_columns = ["node", "valid_from", *spec.client_columns]
    for cutoff in list_stored_cutoffs(data):
        view = data.before(cutoff)
        # Later rows can show that a node is an outsider, which changes earlier features too.
        nodes = view.nodes.assign(do_not_contact=False, is_client=data.is_client[: len(view.nodes)])
        tables = view.tables | {"nodes": nodes, "attributes": view.attributes.filter(used_columns)}
        del tables["outside_scores"]
        known_exits = exits[exits["known"] < cutoff]
        digests[cutoff] = _compute_digest(
            view, [*tables.values(), view.accounts, known_exits], device
        )
    return digests


def _compute_digest(data: Dataset, tables: Iterable[pd.DataFrame], device: str) -> str:
    metadata = replace(data.metadata, name="", source=None, input_hashes={}, notes=[])
    settings = data.end, data.rule, data.overrides, metadata, list(data.events)
    digest = hashlib.sha256(repr((settings, device, get_software_versions())).encode())
    for table in tables:
        digest.update(repr((len(table), list(table.columns))).encode())
        for chunk in iter_chunks(table):
            for _, column in chunk.items():
                digest.update(_convert_to_bytes(column))
    return digest.hexdigest()


def _convert_to_bytes(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return np.ascontiguousarray(column).view(np.uint8)
    if column.dtype == object:  # Lists, such as the products of a shock.
        column = column.map(lambda value: repr(np.asarray(value).tolist()))
    return pd.util.hash_pandas_object(column, index=False).to_numpy().view(np.uint8)
