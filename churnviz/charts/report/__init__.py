"""The plan, board and model reports: each one printable, offline HTML file without scripts."""

from churnviz.charts.report.board import render_board_pack
from churnviz.charts.report.model import render_model_report
from churnviz.charts.report.render import render_report

__all__ = ["render_board_pack", "render_model_report", "render_report"]
