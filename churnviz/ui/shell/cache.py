"""Per-run result cache that all sessions share."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

import streamlit as st

from churnviz.workspace.erasure.cache_expiry import expire_caches
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy

_seen_revisions: dict[Path, str] = {}


def expire_page_caches(workspace: Path) -> None:
    """After an erasure, clear every cache that sessions share, such as previews of uploads."""
    revision = expire_caches(workspace)
    if _seen_revisions.setdefault(workspace, revision) != revision:
        st.cache_resource.clear()
        _seen_revisions[workspace] = revision


def cache_per_run[**Arguments, Result](
    function: Callable[Arguments, Result], *, max_entries: int = 64
) -> Callable[Arguments, Result]:
    """Cache `function` by its Run, policy and plain arguments. Never mutate the shared result."""
    cache = st.cache_resource(
        max_entries=max_entries,
        show_spinner=False,
        hash_funcs={Run: lambda run: run.cache_key, SuppressionPolicy: hash},
    )
    return cast(Callable[Arguments, Result], cache(function))
