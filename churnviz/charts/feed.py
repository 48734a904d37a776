"""A table's history, with its gaps and breaks marked."""

import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, BAD, WARM, create_figure, to_rgba
from churnviz.data.feed.report import FeedFinding, FeedSeries
from churnviz.data.timestamps import format_iso_date


def plot_feed_series(series: FeedSeries, findings: list[FeedFinding]) -> go.Figure:
    """Plot `series` as steps, and shade the time range of each of `findings` that has one."""
    value_format = ".0%" if series.is_share else ",.4~r"
    line = go.Scatter(
        x=series.dates,
        y=[*series.values, *series.values[-1:]],
        mode="lines",
        line={"color": ACCENT, "width": 2, "shape": "hv"},
        fill="tozeroy",
        fillcolor=to_rgba(ACCENT),
        hovertemplate=f"From %{{x|%e %b %Y}}: %{{y:{value_format}}}<extra></extra>",
    )
    ranges = {
        (finding.start, finding.stop): finding.is_break
        for finding in sorted(findings, key=lambda finding: finding.is_break)
        if finding.start is not None and finding.stop is not None
    }
    shapes = [
        {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line_width": 0, "layer": "below"}
        | {"x0": format_iso_date(start), "x1": format_iso_date(stop)}
        | {"fillcolor": to_rgba(BAD if is_break else WARM, 0.3)}
        for (start, stop), is_break in ranges.items()
    ]
    return create_figure(line, height=200, shapes=shapes, yaxis_tickformat=value_format)
