"""Controls for the filters on client fields, which apply to every tab but Communities."""

from datetime import date
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from churnviz.formatting import format_list
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.url_state import bind_to_url
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.queries.client_fields import ClientFields, FieldFilter, format_bound
from churnviz.workspace.queries.client_groups import MAX_GROUP_COUNT
from churnviz.workspace.queries.client_index import ClientIndex, ClientSelection
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy

_RANGE_SUFFIXES = ("from", "to")
_TEXT_SUFFIXES = ("is", "contains")


def _load_client_index(run: Run) -> ClientIndex:
    return ClientIndex(run)


get_client_index = cache_per_run(_load_client_index, max_entries=4)


def get_list_policy(run: Run, selection: ClientSelection) -> SuppressionPolicy:
    # The "probably gone" toggle exists only under the inactivity rule.
    include_gone = selection.with_probably_gone and run.manifest.rule.kind != "closure"
    return SuppressionPolicy.from_run(run, include_probably_gone=include_gone)


def select_conditions(fields: ClientFields, toolbar: DeltaGenerator) -> tuple[FieldFilter, ...]:
    """Render the filters. If the run cannot apply one, warn and stop, rather than list everyone."""
    labels = toolbar.multiselect(
        "Filter by",
        list(dict.fromkeys([*fields.sources, *get_requested_values("filter")])),
        placeholder="Filter by any client attribute",
        label_visibility="collapsed",
        **bind_to_url("filter"),
    )
    unusable = [label for label in labels if not _can_filter(fields, label)]
    for label in set(st.session_state.get("unusable_filters", ())) - set(labels):
        for suffix in (*_RANGE_SUFFIXES, *_TEXT_SUFFIXES):  # No widget removes these parameters.
            st.query_params.pop(f"{label} {suffix}", None)
    st.session_state["unusable_filters"] = unusable
    conditions = []
    if labels:
        grid = st.grid(3)
        for label in labels:
            if label not in unusable:
                with grid.cell():
                    conditions.append(_select_condition(fields, label))
    if unusable:
        st.warning(
            f"This run cannot be filtered by {_quote_all(unusable)} as the link asks. Remove the "
            "filter above, or choose another run in the sidebar."
        )
        st.stop()
    for condition in conditions:
        if condition.among:
            known = fields.get_values(condition.field).cat.categories
            if absent := [value for value in condition.among if value not in known]:
                subject = escape_markdown(condition.field)
                st.warning(f"{subject}: no client of this run has {_quote_all(absent)}.")
    return tuple(condition for condition in conditions if condition != FieldFilter(condition.field))


def add_condition(condition: FieldFilter) -> None:
    """From a callback, set the controls of `condition`, replacing any filter on its field."""
    state, field = st.session_state, condition.field
    values: dict[str, Any] = (
        {"is": list(condition.among)}
        if condition.among
        else {"from": condition.low, "to": condition.high}
    )
    state.update({f"{field} {suffix}": value for suffix, value in values.items()})
    if field not in state["filter"]:
        state["filter"] = [*state["filter"], field]
        # Streamlit does not write the initial value of a new widget to the URL.
        st.query_params.update({f"{field} {suffix}": value for suffix, value in values.items()})


def get_requested_values(key: str) -> list[str]:
    """Return the values of the widget `key` in the URL and the session.

    A widget silently drops a value that is not among its options, so these must be added to them.
    """
    selected = st.session_state.get(key) or []
    values = [
        *st.query_params.get_all(key),
        *([selected] if isinstance(selected, str) else selected),
    ]
    return [value for value in values if value]


def _can_filter(fields: ClientFields, label: str) -> bool:
    """Return whether the run has the field, with the type that the URL's parameters imply."""
    kind = fields.get_kind(label)
    if kind is None or kind == "text":
        return bool(kind) and not any(st.query_params.get(f"{label} {s}") for s in _RANGE_SUFFIXES)
    try:
        for suffix in _RANGE_SUFFIXES:
            if text := st.query_params.get(f"{label} {suffix}"):
                (date.fromisoformat if kind == "date" else float)(text)
    except ValueError:
        return False
    return not any(st.query_params.get(f"{label} {suffix}") for suffix in _TEXT_SUFFIXES)


def _select_condition(fields: ClientFields, field: str) -> FieldFilter:
    values, label = fields.get_values(field), escape_markdown(field)
    if (kind := fields.get_kind(field)) != "text":
        bounds: list[Any] = []
        columns = st.columns(2, vertical_alignment="bottom")
        extremes = values.min(), values.max()
        for column, suffix, extreme in zip(columns, _RANGE_SUFFIXES, extremes, strict=True):
            options = {"label": f"{label} {suffix}", **bind_to_url(f"{field} {suffix}")}
            if kind == "date":
                options |= {"min_value": date.min, "max_value": date.max}
            else:
                options |= {"step": 1.0, "format": "%.10g", "placeholder": format_bound(extreme)}
            render_input = column.date_input if kind == "date" else column.number_input
            bounds.append(render_input(value=None, **options))
        return FieldFilter(field, bounds[0], bounds[1])
    requested, categories = get_requested_values(f"{field} is"), values.cat.categories
    is_listable = len(categories) <= MAX_GROUP_COUNT
    if requested or (is_listable and not get_requested_values(f"{field} contains")):
        choices = list(dict.fromkeys([*(categories if is_listable else ()), *requested]))
        selected = st.multiselect(label, choices, placeholder="Any", **bind_to_url(f"{field} is"))
        return FieldFilter(field, among=tuple(selected))
    substring = st.text_input(f"{label} contains", **bind_to_url(f"{field} contains"))
    return FieldFilter(field, containing=substring.strip())


def _quote_all(texts: list[str]) -> str:
    return format_list([f"“{escape_markdown(text)}”" for text in texts])
