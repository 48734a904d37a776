"""The two conditional churn rates of Sun 2025, compared with this run's."""

import streamlit as st

from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.ui.widgets.markdown import format_badge
from churnviz.workspace.documents.network import ConditionalRates, PaperRates

QUOTED_HUB_RATE, QUOTED_PERIPHERAL_RATE = 0.58, 0.41

_HELP_TEXT = (
    "Rates with 95% intervals. They are not adjusted, so a difference proves no cause: "
    "the Network effects and Policy shocks pages test that."
)


def render_paper_rates(rates: PaperRates) -> None:
    hubs, peripheral = rates.hubs, rates.peripheral
    left, right = st.columns(2)
    caption = f"A close contact is one joined by {hubs.close}" if hubs else None
    title = "Hubs who leave within 30 days of a close contact's exit"
    with left, st.card(title, caption=caption, help=_HELP_TEXT, height="stretch"):
        _render_rates(hubs, "an exit", "links", QUOTED_HUB_RATE)
    caption = (
        f"After {format_quantity(peripheral.shocks, 'shock')}: the larger half"
        if peripheral
        else None
    )
    title = "Peripheral clients who leave within 30 days of a large shock"
    with right, st.card(title, caption=caption, help=_HELP_TEXT, height="stretch"):
        _render_rates(peripheral, "a shock", "shocks", QUOTED_PERIPHERAL_RATE)


def _render_rates(
    rates: ConditionalRates | None, event: str, table: str, quoted_rate: float
) -> None:
    *measured_columns, paper_column = st.columns(3 if rates else (2, 1))
    if rates is None:
        measured_columns[0].markdown(f"Add a **{table}** file to measure this.")
    else:
        conditions = {"After": rates.after, "Without": rates.without}
        for column, (condition, rate) in zip(measured_columns, conditions.items(), strict=True):
            column.metric(f"{condition} {event}", format_percent(rate.rate))
            caption = "Never seen"
            if rate.clients:
                caption = (
                    f"{format_percent(rate.low)} to {format_percent(rate.high)}  "
                    f"\n{format_count(rate.left)} of {format_count(rate.clients)}  "
                    f"\n{format_badge('measured')}"
                )
            column.caption(caption)
    paper_column.metric(f"Sun 2025, after {event}", format_percent(quoted_rate))
    paper_column.caption(format_badge("quoted"))
