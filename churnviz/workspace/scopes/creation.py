"""Create the scoped workspace for a set of branches, and replace it when the runs change."""

import hashlib
import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from churnviz.errors import AccessDeniedError, InputError
from churnviz.files import write_file
from churnviz.formatting import format_list
from churnviz.workspace.integrity import MANIFEST_NAME, read_run_table
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.registry import read_run_records
from churnviz.workspace.runs import list_runs
from churnviz.workspace.scopes.definition import (
    DEFINITION_NAME,
    SCOPE_PREFIX,
    SCOPES_DIRECTORY,
    BranchScope,
    hash_branches,
    require_unscoped,
)
from churnviz.workspace.scopes.membership import read_client_branches
from churnviz.workspace.scopes.run_copy import redact_manifest
from churnviz.workspace.store import read_store

COPY_VERSION = 1
"""Part of the directory name. Increment it when the content of a scoped workspace changes."""


def open_scoped_workspace(workspace: Path, branches: Collection[str]) -> Path:
    """Return the path of a workspace that has only the clients of `branches`.

    The path changes with the runs of `workspace` and with its default runs. Raise
    AccessDeniedError if no data set has a scored client in `branches`.
    """
    require_unscoped(workspace)
    workspace, branches = workspace.resolve(), tuple(sorted(set(branches)))
    path = _get_scope_path(workspace, branches, list_runs(workspace))
    return path if (path / DEFINITION_NAME).exists() else _create_scope(workspace, branches)


def _get_scope_path(workspace: Path, branches: tuple[str, ...], runs: dict[str, Path]) -> Path:
    versions: list[object] = [COPY_VERSION]
    for directory in runs.values():
        with suppress(FileNotFoundError):
            versions.append((directory.name, (directory / MANIFEST_NAME).stat().st_mtime_ns))
    version = hashlib.sha256(json.dumps(versions).encode()).hexdigest()[:20]
    return workspace / SCOPES_DIRECTORY / f"{SCOPE_PREFIX}{hash_branches(branches)}-{version}"


def _create_scope(workspace: Path, branches: tuple[str, ...]) -> Path:
    """Write the manifests and the definition. `copy_run` adds a run's tables on first use."""
    root = workspace / SCOPES_DIRECTORY
    try:
        root.mkdir(0o700, exist_ok=True)
        with FileLock(root / ".lock"):
            runs = list_runs(workspace)
            path = _get_scope_path(workspace, branches, runs)
            if (path / DEFINITION_NAME).exists():
                return path
            _remove_outdated_scopes(path)
            scope = _define_scope(workspace, branches, runs)
            for name in scope.dataset_ids:
                with suppress(InputError):  # An unreadable run is omitted.
                    manifest = redact_manifest(Manifest.open(workspace / "runs" / name), branches)
                    write_file(path / "runs" / name / MANIFEST_NAME, manifest.model_dump_json())
            write_file(path / DEFINITION_NAME, scope.model_dump_json())
            return path
    except OSError as error:
        raise InputError(
            f"The clients of your branches cannot be prepared in the workspace: {error.strerror}. "
            "Tell whoever runs this dashboard."
        ) from error


def _remove_outdated_scopes(current_path: Path) -> None:
    """Delete the scoped workspaces, of any branches, that were made from other runs."""
    version = current_path.name.rpartition("-")[2]
    for path in current_path.parent.glob(f"{SCOPE_PREFIX}*"):
        if not path.name.endswith(version):
            shutil.rmtree(path, ignore_errors=True)


def _define_scope(workspace: Path, branches: tuple[str, ...], runs: dict[str, Path]) -> BranchScope:
    with read_store(workspace) as store:
        records = read_run_records(store)
    dataset_ids = {runs[key].name: records[key].dataset_id for key in runs if key in records}
    default_runs = {dataset_id: name for name, dataset_id in reversed(dataset_ids.items())}
    reference_runs, matched_branches = {}, set()
    for dataset_id, name in default_runs.items():
        clients = read_client_branches(workspace / "runs" / name)
        clients = clients[clients["branch"].isin(branches)]
        scored_nodes = read_run_table(workspace / "runs" / name, "scores", columns=["node"])["node"]
        if clients["node"].isin(scored_nodes.to_numpy()).any():
            reference_runs[dataset_id] = name
            matched_branches.update(clients["branch"].unique())
    if not reference_runs:
        names = format_list([f"“{branch}”" for branch in branches])
        raise AccessDeniedError(
            f"Your access is limited to {names}, and no current client has such a branch. "
            "Ask whoever runs this dashboard to check the spelling, and the data's branch column."
        )
    return BranchScope(
        branches=branches,
        unmatched_branches=tuple(branch for branch in branches if branch not in matched_branches),
        reference_runs=reference_runs,
        dataset_ids={name: key for name, key in dataset_ids.items() if key in reference_runs},
    )
