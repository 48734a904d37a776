"""Figures of fairness."""

import plotly.graph_objects as go

from churnviz.charts.theme import ACCENT, BAD, MUTED, create_figure, escape_text
from churnviz.workspace.fairness.selection import MIN_SELECTION_RATIO, GroupSelection


def plot_selection_rates(groups: list[GroupSelection]) -> go.Figure:
    """Plot each group's share selected with its interval, and a line at the four-fifths limit."""
    groups = [group for group in groups if group.share_selected.value is not None]
    figure = create_figure(
        height=90 + 34 * len(groups),
        showlegend=False,
        xaxis={"title": "Share selected", "tickformat": ".1~%", "rangemode": "tozero"},
        yaxis={"type": "category", "range": [len(groups) - 0.5, -0.5]},
    )
    for group in groups:
        share, is_compared = group.share_selected, group.ratio_to_highest.value is not None
        value, colour = share.value or 0, BAD if group.is_flagged else ACCENT
        figure.add_scatter(
            x=[value],
            y=[escape_text(group.group)],
            mode="markers",
            marker={"size": 11, "color": colour if is_compared else MUTED},
            error_x={
                "array": [(share.high or 0) - value],
                "arrayminus": [value - (share.low or 0)],
                "color": colour if is_compared else MUTED,
                "width": 0,
            },
            hovertemplate=f"%{{x:.1%}} of {group.client_count:,} clients<extra></extra>",
        )
    shares = [g.share_selected.value or 0 for g in groups if g.ratio_to_highest.value is not None]
    if shares:
        figure.add_vline(MIN_SELECTION_RATIO * max(shares), line={"color": MUTED, "dash": "dot"})
    return figure
