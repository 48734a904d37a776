"""The store's run registry, which assigns each run a `dataset_id` and records its consent.

A record outlives its run, so a data set is recognised after all of its runs are removed.
"""

import hashlib
import io
import sqlite3
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import duckdb
import pandas as pd
from pyarrow import feather
from pydantic import BaseModel

from churnviz.data.consent import read_consent_table
from churnviz.data.metadata import DatasetMetadata
from churnviz.workspace import consent
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.fingerprint import (
    DatasetExport,
    DatasetMatch,
    Fingerprint,
    compare_fingerprints,
)
from churnviz.workspace.integrity import READ_ERRORS
from churnviz.workspace.manifest import Manifest

_READ_ERRORS = (*READ_ERRORS, duckdb.Error)  # Fingerprints read a run's files with SQL.


class RunRecord(BaseModel):
    id: str
    dataset_id: str
    name: str
    as_of: int
    exported_at: int
    """The date of the source files, which is after `as_of` for a run built as of a past date."""
    created: str = ""
    source: str | None = None
    """The source directory; relative to the workspace if it is inside."""
    is_simulated: bool | None = None
    has_client_table: bool = True
    file_hashes: list[str] = []
    has_row_ids: bool = False
    has_feed_break: bool = False


class _DatasetDocument(BaseModel):
    end: int
    about: DatasetMetadata


def list_run_directories(workspace: Path) -> list[Path]:
    runs = workspace / "runs"
    entries = sorted(runs.iterdir()) if runs.is_dir() else []
    return [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]


def read_run_id(directory: Path) -> str:
    """Return the id in the manifest, which a copy shares, or else the directory's name."""
    manifest = _read_manifest(directory)
    return manifest.id if manifest else directory.name


def read_run_records(store: sqlite3.Connection) -> dict[str, RunRecord]:
    rows = store.execute("SELECT json_set(record, '$.dataset_id', dataset_id) FROM runs")
    return {record.id: record for record in (RunRecord.model_validate_json(row[0]) for row in rows)}


def find_unregistered_runs(store: sqlite3.Connection, workspace: Path) -> list[Path]:
    """Return the directories of runs from format 1 or from another workspace."""
    registered_ids = {row[0] for row in store.execute("SELECT id FROM runs")}
    return [
        directory
        for directory in list_run_directories(workspace)
        if directory.name not in registered_ids
        and read_run_id(directory) not in registered_ids
        and (directory / "data").is_dir()
    ]


def register_runs(store: sqlite3.Connection, workspace: Path) -> None:
    """Register each unregistered run in order of creation."""
    for directory in sorted(find_unregistered_runs(store, workspace), key=read_run_id):
        register_run(store, workspace, directory)


def can_register(directory: Path) -> bool:
    return _read_run_data(directory) is not None


def register_run(store: sqlite3.Connection, workspace: Path, directory: Path) -> None:
    """Assign a run to its data set and record its consent, unless that is unreadable.

    Damage to the manifest or to an event table does not prevent it, and so loses no opt-out.
    """
    manifest, run_id = _read_manifest(directory), read_run_id(directory)
    if run_id in read_run_records(store) or not (run_data := _read_run_data(directory)):
        return
    as_of, metadata, nodes, statements = run_data
    try:
        export = DatasetExport.from_directory(directory / "data", metadata.has_client_table)
        fingerprint = export.compute_fingerprint()
    except _READ_ERRORS:
        export = DatasetExport({"nodes": nodes}, (), metadata.has_client_table)
        fingerprint = export.compute_fingerprint()
    matching_ids = find_dataset_ids(store, workspace, export, metadata)
    dataset_id, *merged_ids = matching_ids or [derive_dataset_id(run_id)]
    for merged_id in merged_ids:
        for table in ("runs", "campaigns", "erased_ids"):
            query = f"UPDATE OR REPLACE {table} SET dataset_id = ? WHERE dataset_id = ?"
            store.execute(query, (dataset_id, merged_id))
        consent.copy_consent(store, merged_id, dataset_id)
    record = RunRecord(
        id=run_id,
        dataset_id=dataset_id,
        name=metadata.name,
        as_of=as_of,
        exported_at=max([as_of, *statements["time"][~statements["is_dated"]].head(1)]),
        created=manifest.created if manifest else "",
        source=to_relative_source(workspace, metadata.source),
        is_simulated=metadata.simulated,
        has_client_table=metadata.has_client_table,
        file_hashes=list(metadata.input_hashes.values()),
        has_row_ids=metadata.has_row_ids,
        has_feed_break=manifest is not None and manifest.feed.has_break,
    )
    insert_run(store, record, fingerprint)

    # Format 1 has flags alone, where false may mean a blank. Its live feeds hold some too.
    flagged_ids = [nodes["id"][nodes["do_not_contact"]], *_read_feed_opt_outs(workspace, run_id)]
    ids = pd.concat(flagged_ids, ignore_index=True)
    ids = ids[~is_member(ids, statements["client_id"][statements["is_opted_out"]])]
    consent.record_opt_outs(store, dataset_id, ids, effective_at=as_of, source=f"run {run_id}")
    _record_statements(store, workspace, record, statements)


def insert_run(store: sqlite3.Connection, record: RunRecord, fingerprint: Fingerprint) -> None:
    row = record.id, record.dataset_id, record.model_dump_json(exclude={"dataset_id"})
    store.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?)", row)
    parquet = fingerprint.to_parquet(index=False, compression="zstd")
    store.execute("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", (record.id, parquet))


def add_file_hash(store: sqlite3.Connection, old_hash: str, new_hash: str) -> None:
    """Record that an erasure changed a source file, so that it does not pass for a newer export."""
    store.execute(
        """UPDATE runs SET record = json_insert(record, '$.file_hashes[#]', ?)
           WHERE ? IN (SELECT value FROM json_each(record, '$.file_hashes'))""",
        (new_hash, old_hash),
    )


def derive_dataset_id(first_run_id: str) -> str:
    """Hash `first_run_id`, so that an upgrade in memory derives the same id as one on disk."""
    return hashlib.sha256(first_run_id.encode()).hexdigest()[:16]


def find_dataset_ids(
    store: sqlite3.Connection, workspace: Path, export: DatasetExport, metadata: DatasetMetadata
) -> list[str]:
    """Return the ids of the data sets that `export` continues, oldest first.

    Several ids mean that `export` merges them. If the comparison is undecided, shared client ids
    count as the same clients, so that no opt-out is lost.
    """
    records = read_run_records(store)
    rows = store.execute("SELECT run_id, parquet FROM fingerprints")
    samples = {run_id: pd.read_parquet(io.BytesIO(parquet)) for run_id, parquet in rows}
    if not samples:
        return []
    sampled_ids = set().union(*(sample["client_id"].unique() for sample in samples.values()))
    fingerprint = export.compute_fingerprint(list(sampled_ids))
    matches: dict[str, DatasetMatch] = defaultdict(lambda: DatasetMatch.DISJOINT)
    for record in reversed(records.values()):
        if matches[record.dataset_id] != DatasetMatch.SAME:
            match = compare_fingerprints(samples[record.id], fingerprint)
            if match == DatasetMatch.DISJOINT:  # A small subset of the clients misses the sample.
                match = _compare_with_run(export, workspace, record)
            elif match == DatasetMatch.DIFFERENT and not export.has_sequential_ids:
                is_shared = is_member(samples[record.id]["client_id"], fingerprint["client_id"])
                match = DatasetMatch.SAME if is_shared.mean() > 0.5 else match
            if metadata.has_row_ids or record.has_row_ids:  # They name clients only in one file.
                is_same_file = set(record.file_hashes) & set(metadata.input_hashes.values())
                match = DatasetMatch.SAME if is_same_file else DatasetMatch.DIFFERENT
            is_same_kind = record.is_simulated in (None, metadata.simulated)
            if match == DatasetMatch.UNDECIDED and not is_same_kind:
                match = DatasetMatch.DIFFERENT
            matches[record.dataset_id] = max(matches[record.dataset_id], match)
    dataset_ids = dict.fromkeys(record.dataset_id for record in records.values())
    if same_ids := [item for item in dataset_ids if matches[item] == DatasetMatch.SAME]:
        return same_ids
    source = to_relative_source(workspace, metadata.source)
    undecided = [r for r in records.values() if matches[r.dataset_id] == DatasetMatch.UNDECIDED]
    undecided.sort(key=lambda item: (item.source == source, item.name == metadata.name, item.as_of))
    return [record.dataset_id for record in undecided[-1:]]


def _compare_with_run(export: DatasetExport, workspace: Path, record: RunRecord) -> DatasetMatch:
    with suppress(*_READ_ERRORS):
        directory = workspace / "runs" / record.id / "data"
        stored = DatasetExport.from_directory(directory, record.has_client_table)
        sample = export.compute_fingerprint()
        client_ids = sample["client_id"].unique().tolist()
        return compare_fingerprints(sample, stored.compute_fingerprint(client_ids))
    return DatasetMatch.DISJOINT


def _record_statements(
    store: sqlite3.Connection, workspace: Path, record: RunRecord, statements: pd.DataFrame
) -> None:
    """Record a run's consent, then reapply later exports', which may revoke its opt-outs."""
    related = [r for r in read_run_records(store).values() if r.dataset_id == record.dataset_id]
    related.sort(key=lambda other: other.exported_at)
    later = [other for other in related if other.exported_at > record.exported_at]
    for current in (record, *later):
        if current is not record:
            try:
                statements = read_consent_table(workspace / "runs" / current.id / "data")
            except _READ_ERRORS:
                continue
        earlier = [other for other in related if other.exported_at < current.exported_at]
        # A clients file that the previous export also had is no newer than it was then.
        is_stale = statements["file_hash"].isin(earlier[-1].file_hashes if earlier else [])
        is_current = statements["is_opted_out"] | statements["is_dated"] | ~is_stale
        source = f"run {current.id}"
        consent.append_consent(store, record.dataset_id, statements[is_current], source)
        # An opt-out in a backdated row still holds on the date of the export that shows it.
        dated = statements[statements["is_opted_out"] & statements["is_dated"]]
        if len(dated):
            opted_out_ids = consent.query_opted_out_ids(store, record.dataset_id)
            outranked = dated[~is_member(dated["client_id"], opted_out_ids)]
            outranked = outranked.assign(time=current.exported_at)
            consent.append_consent(store, record.dataset_id, outranked, source)


def _read_run_data(
    directory: Path,
) -> tuple[int, DatasetMetadata, pd.DataFrame, pd.DataFrame] | None:
    """Return a run's as-of date, metadata, nodes and consent table; None if one is unreadable."""
    data_directory = directory / "data"
    with suppress(*_READ_ERRORS):
        if manifest := _read_manifest(directory):
            as_of, metadata = manifest.as_of, manifest.about
        else:
            text = (data_directory / "dataset.json").read_bytes()
            document = _DatasetDocument.model_validate_json(text)
            as_of, metadata = document.end, document.about
        nodes = pd.read_parquet(data_directory / "nodes.parquet")
        return as_of, metadata, nodes, read_consent_table(data_directory)
    return None


def _read_feed_opt_outs(workspace: Path, run_id: str) -> list[pd.Series]:
    opted_out_ids = []
    for path in (workspace / "live" / run_id).glob("feed/checkpoint-*/nodes.arrow"):
        with suppress(*_READ_ERRORS):
            nodes = feather.read_feather(path, columns=["id", "do_not_contact"])
            opted_out_ids.append(nodes["id"][nodes["do_not_contact"]])
    return opted_out_ids


def _read_manifest(directory: Path) -> Manifest | None:
    with suppress(*READ_ERRORS):
        return Manifest.open(directory)
    return None


def to_relative_source(workspace: Path, source: str | None) -> str | None:
    if source is None:
        return None
    path, workspace = Path(source).absolute(), workspace.resolve()
    if path.is_relative_to(workspace):
        return path.relative_to(workspace).as_posix()
    # A format 1 workspace may have been moved before its migration.
    if path.parent.name == "datasets" and (workspace / "datasets" / path.name).is_dir():
        return f"datasets/{path.name}"
    return str(path)
