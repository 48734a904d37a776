"""Removes erased clients from data that is read again, since the source may still have them."""

import re
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np

from churnviz.data.dataset import Dataset
from churnviz.data.id_redaction import IdRedactor
from churnviz.data.ingest.report import IngestReport
from churnviz.data.node_removal import remove_nodes
from churnviz.formatting import format_quantity
from churnviz.workspace.erasure.erased_ids import ErasedIds, has_erasures, read_erased_ids
from churnviz.workspace.erasure.names import redact_dataset_names
from churnviz.workspace.fingerprint import DatasetExport
from churnviz.workspace.paths import DATABASE_NAME
from churnviz.workspace.registry import find_dataset_ids, read_run_records, to_relative_source
from churnviz.workspace.store import read_store
lazy from churnviz.workspace.erasure.uploads import UploadIndex


def drop_erased_clients(
    workspace: str | Path, data: Dataset, report: IngestReport | None = None
) -> Dataset:
    """Return `data` without the clients that were erased from its data set, and redact `report`.

    If `data` is an upload of `workspace`, the clients are also erased from its files, which may
    have been uploaded after the erasure.
    """
    workspace = Path(workspace)
    if not (workspace / DATABASE_NAME).exists():
        return data
    source = to_relative_source(workspace, data.metadata.source)
    with read_store(workspace) as store:
        scopes = _list_scopes(store, workspace, data, source) if has_erasures(store) else []
        clients, accounts = (
            read_erased_ids(store, scopes),
            read_erased_ids(store, scopes, "account"),
        )
    if not clients:
        return data
    client_ids = clients.select(data.nodes["id"].tolist())
    nodes = np.flatnonzero(data.nodes["id"].isin(client_ids))
    # An id with no node can still have a consent statement, or be the example of a rejected row.
    unlisted_ids = data.consent["client_id"][~data.consent["client_id"].isin(data.nodes["id"])]
    examples = [text for note in data.metadata.notes for text in re.findall(r"'([^']+)'", note)]
    client_ids += clients.select([*unlisted_ids, *examples])
    redactor = IdRedactor([*client_ids, *accounts.select(examples)], clients.key)
    is_upload = bool(source and Path(source).parts[0] == "datasets")
    if source and is_upload and (redactor.ids or accounts):
        data = _erase_from_upload(workspace, source, data, clients, accounts)
    names = {key: getattr(data.metadata, key) for key in ("name", "input_hashes", "notes")}
    if not is_upload:  # An upload's directory is renamed only by `erase`.
        names["source"] = data.metadata.source
    data = replace(data, metadata=replace(data.metadata, **redact_dataset_names(names, redactor)))
    if report:
        report.warnings = list(map(redactor.redact_text, report.warnings))
        report.examples = {key: redactor.redact_text(text) for key, text in report.examples.items()}
    notes = list(map(redactor.redact_text, data.metadata.notes))
    if len(nodes):
        notes.append(f"Left out {format_quantity(len(nodes), 'erased client')}.")
        if report:
            report.add_warning(notes[-1])
    if client_ids:
        data = remove_nodes(data, nodes, IdRedactor(client_ids))
    if notes != data.metadata.notes:
        data = replace(data, metadata=replace(data.metadata, notes=notes))
    return data


def _list_scopes(
    store: sqlite3.Connection, workspace: Path, data: Dataset, source: str | None
) -> list[str]:
    scopes = find_dataset_ids(store, workspace, DatasetExport.from_dataset(data), data.metadata)
    # Row numbers identify clients in one file only, which `find_dataset_ids` checks.
    if source and not data.metadata.has_row_ids:
        records = read_run_records(store).values()
        scopes += [source, *(record.dataset_id for record in records if record.source == source)]
    return scopes


def _erase_from_upload(
    workspace: Path, source: str, data: Dataset, clients: ErasedIds, accounts: ErasedIds
) -> Dataset:
    """Erase the clients from the upload, and return `data` with the files' new hashes."""
    index = UploadIndex(workspace.resolve().joinpath(*Path(source).parts[:2]))
    client_ids = clients.select(index.list_ids())
    account_ids = accounts.select(index.list_ids(("account_id",)))
    account_ids += index.list_accounts(client_ids)["account_id"].tolist()
    if not (client_ids or account_ids):
        return data
    new_hashes = index.erase_clients(workspace, IdRedactor(client_ids, clients.key), account_ids)
    hashes = {name: new_hashes.get(old, old) for name, old in data.metadata.input_hashes.items()}
    return replace(data, metadata=replace(data.metadata, input_hashes=hashes))
