"""Churn scores from a temporal graph network, and a dashboard to act on them."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from churnviz.errors import InputError

if TYPE_CHECKING:
    from churnviz.charts.report import render_model_report
    from churnviz.data.load import load
    from churnviz.erasure import erase
    from churnviz.pipeline import build, score
    from churnviz.retention.planning.planner import plan
    from churnviz.workspace.erasure.client_export import export_client
    from churnviz.workspace.runs import open_run

__all__ = [
    "InputError",
    "build",
    "erase",
    "export_client",
    "load",
    "open_run",
    "plan",
    "render_model_report",
    "score",
]

DEFAULT_WORKSPACE = Path("models")

# Imported on first use, so that `--help` and the dashboard do not load the model libraries.
_LAZY_EXPORTS = {
    "load": "churnviz.data.load",
    "build": "churnviz.pipeline",
    "score": "churnviz.pipeline",
    "erase": "churnviz.erasure",
    "export_client": "churnviz.workspace.erasure.client_export",
    "open_run": "churnviz.workspace.runs",
    "plan": "churnviz.retention.planning.planner",
    "render_model_report": "churnviz.charts.report",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'churnviz' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
