"""The board pack's download button."""

from churnviz.charts.report import render_board_pack
from churnviz.data.timestamps import format_iso_date
from churnviz.retention.planning import planner
from churnviz.retention.planning.projection import ProjectedMeasure
from churnviz.ui.simulator.state import get_current_scenario
from churnviz.ui.trends.projection import get_target
from churnviz.ui.widgets.downloads import render_download
from churnviz.workspace.run import Run


def render_board_pack_download(run: Run) -> None:
    """The pack has the Simulator's scenario and the projection's targets, as the page does."""
    scenario = get_current_scenario()
    measures: tuple[ProjectedMeasure, ...] = ("count", "value")
    targets = {measure: get_target(measure) for measure in measures}
    render_download(
        "Board pack",
        lambda: render_board_pack(run, planner.plan(run, scenario=scenario), targets),
        f"board-pack-{format_iso_date(run.manifest.as_of)}.html",
        has_client_data=False,
    )
