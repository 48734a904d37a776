"""The location and the definition of a scoped workspace: `WORKSPACE/scopes/scope-*/scope.json`."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from churnviz.errors import AccessDeniedError

SCOPES_DIRECTORY = "scopes"
SCOPE_PREFIX = "scope-"
DEFINITION_NAME = "scope.json"


class BranchScope(BaseModel):
    model_config = ConfigDict(frozen=True)

    branches: tuple[str, ...]
    unmatched_branches: tuple[str, ...]
    """Those of `branches` that no client has, for example because of a typo."""
    reference_runs: dict[str, str]
    """By `dataset_id`, the directory name of the run that decides each client's branch."""
    dataset_ids: dict[str, str]
    """By the directory name of each included run."""


def hash_branches(branches: Collection[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(set(branches))).encode()).hexdigest()[:20]


def is_scoped(workspace: Path) -> bool:
    """Decide by the path alone, so that a deleted scoped workspace stays restricted."""
    return workspace.name.startswith(SCOPE_PREFIX) and workspace.parent.name == SCOPES_DIRECTORY


def get_source_workspace(scoped_workspace: Path) -> Path:
    return scoped_workspace.parent.parent


def get_source_run_directory(scoped_workspace: Path, directory_name: str) -> Path:
    return get_source_workspace(scoped_workspace) / "runs" / directory_name


def read_scope(scoped_workspace: Path) -> BranchScope:
    """Raise AccessDeniedError if the scoped workspace was deleted because its source changed."""
    try:
        return BranchScope.model_validate_json((scoped_workspace / DEFINITION_NAME).read_bytes())
    except FileNotFoundError:
        raise AccessDeniedError("The data has changed. Reload the page.") from None


def require_unscoped(workspace: Path) -> None:
    """Raise AccessDeniedError for a scoped workspace."""
    if is_scoped(workspace):
        raise AccessDeniedError
