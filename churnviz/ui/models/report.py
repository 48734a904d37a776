"""The download button of the model's validation document."""

from churnviz.charts.report import render_model_report
from churnviz.data.timestamps import format_iso_date
from churnviz.retention.planning import planner
from churnviz.ui.simulator.state import get_current_scenario
from churnviz.ui.widgets.downloads import render_download
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run


def render_model_report_download(run: Run) -> None:
    """The document covers the served model, and the plan of the Simulator's scenario."""
    scenario = get_current_scenario()
    render_download(
        "Validation report",
        lambda: render_model_report(run, planner.plan(run.with_risk(SERVED), scenario=scenario)),
        f"model-validation-{format_iso_date(run.manifest.as_of)}.html",
        has_client_data=False,
    )
