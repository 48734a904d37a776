"""The Trends page's controls. The URL holds each one's value."""

import streamlit as st

from churnviz.formatting import format_column_label
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import bind_to_url, get_url_state, set_url_state
from churnviz.ui.widgets.binding import bind_value
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.run import Run
from churnviz.workspace.trends import columns, flows
from churnviz.workspace.trends.periods import UNIT_MONTHS, Period, PeriodUnit

_UNIT_KEY = "trend_unit"
_NO_COLUMN = "All clients"

get_churn_table = cache_per_run(flows.summarize_churn)
get_excluded_columns = cache_per_run(columns.get_excluded_columns)
_list_columns = cache_per_run(columns.list_group_columns)


def select_unit() -> PeriodUnit:
    options = [unit.capitalize() for unit in UNIT_MONTHS]
    st.segmented_control(
        "Period",
        options,
        default=options[0],
        required=True,
        label_visibility="collapsed",
        **bind_to_url(_UNIT_KEY),
    )
    return get_unit()


def get_unit() -> PeriodUnit:
    """Return the value of `select_unit`, which has been rendered."""
    return next(unit for unit in UNIT_MONTHS if unit.capitalize() == st.session_state[_UNIT_KEY])


def select_option[T](label: str, key: str, options: dict[str, T], default: str) -> T:
    """Return the option named by URL parameter `key`. The options may change between reruns."""
    name = get_url_state(key)
    name = name if name in options else default
    binding = bind_value(f"select:{key}", name, lambda value: set_url_state(key, value))
    st.selectbox(label, options, width=220, **binding)
    return options[name]


def select_period(label: str, key: str, periods: list[Period], default: Period) -> Period:
    return select_option(label, key, {p.label: p for p in reversed(periods)}, default.label)


def select_column(run: Run) -> str | None:
    options: dict[str, str | None] = {_NO_COLUMN: None}
    for name in _list_columns(run):
        label = format_column_label(name)
        options[f"{label} ({name})" if label in options else label] = name
    return select_option("Group by", "trend_by", options, _NO_COLUMN)


def render_column_caveat(run: Run, column: str | None) -> None:
    if column and (reason := get_excluded_columns(run).get(column)):
        st.caption(escape_markdown(f"The models do not read this column, because {reason}."))
