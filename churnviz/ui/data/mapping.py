"""Controls for one file's column mapping, format and row filters."""

from functools import cache
from typing import Any
from zoneinfo import available_timezones

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from churnviz.data.churn_names import CHURNED
from churnviz.data.ingest.headers import EXPLICIT_ONLY_COLUMN, find_column_index
from churnviz.data.ingest.mapping_proposal import SheetSample
from churnviz.data.ingest.table_reader import DEBIT_TOKENS
from churnviz.data.input_tables import INPUT_TABLES
from churnviz.data.settings import FileMapping
from churnviz.errors import InputError
from churnviz.workspace.datasets import WorkspaceDataset

_LABELS = {
    "client_id": "Client id",
    "account_id": "Account id",
    "product_id": "Product",
    "time": "Date or time",
    "direction": "Debit or credit",
    "automatic": "Is automatic",
    "source": "From",
    "target": "To",
    "source_off_network": "From is off network",
    "target_off_network": "To is off network",
    "joined_at": "Joined on",
    "opened_at": "Opened on",
    "closed_at": "Closed on",
    "closure_known_at": "Closure reported on",
    "valid_from": "Row valid from",
    "annual_value": "Margin a year",
    "ends_at": "Contract ends on",
    "monthly_value": "Margin a month",
    "apr": "APR",
}
_ADVANCED_COLUMNS = ("quantity", "price", "debit", "credit", "automatic", "closure_known_at")
_FORMAT_OPTIONS: dict[str, tuple[str, dict[Any, str]]] = {
    "day_first": ("Day first", {True: "Yes: 31/01/2025", False: "No: 01/31/2025"}),
    "time_format": (
        "Time format",
        {"%y%m%d": "YYMMDD", "%y-%m-%d": "YY-MM-DD", "%Y%m": "YYYYMM", "unix": "Unix seconds"}
        | {"unix_ms": "Unix milliseconds", "excel": "Spreadsheet day numbers"},
    ),
    "decimal": ("Decimal", {".": "Point: 1,234.50", ",": "Comma: 1.234,50"}),
    "separator": ("Separator", {",": "Comma", ";": "Semicolon", "\t": "Tab", " ": "Space"}),
    "encoding": ("Encoding", {name: name for name in ("utf-8", "utf-16", "cp1252", "cp1250")}),
}
_MAX_OPTION_COUNT = 50


def persist_edit(key: str) -> dict[str, Any]:
    """Return widget arguments that keep an unsaved edit across tabs and pages.

    `key` starts with the result of `get_edit_key`.
    """

    def mark_unsaved() -> None:
        st.session_state[f"unsaved:{key.partition(':')[0]}"] = True

    return {"key": key, "persist_state": "session", "on_change": mark_unsaved}


def get_edit_key(data: WorkspaceDataset) -> str:
    """Return the widget key prefix, which changes with the saved mapping and on a reset."""
    settings = data.read_settings()
    mappings = [settings.get_mappings(table) for table in settings.table_names]
    return str(hash(repr((data.key, mappings, st.session_state.get(f"resets:{data.key}")))))


def has_unsaved_edits(data: WorkspaceDataset) -> bool:
    return f"unsaved:{get_edit_key(data)}" in st.session_state


def reset_edits(data: WorkspaceDataset) -> None:
    st.session_state[f"resets:{data.key}"] = st.session_state.get(f"resets:{data.key}", 0) + 1


def edit_format(mapping: FileMapping, key: str) -> FileMapping:
    """Render the format controls and return the edited `mapping`. Unset options are detected."""
    changes: dict[str, Any] = {}
    zones = {zone: zone for zone in _list_timezones()}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for name, (label, options) in (
            _FORMAT_OPTIONS | {"timezone": ("Time zone", zones)}
        ).items():
            value = getattr(mapping, name)
            choices = [*options, *([] if value is None or value in options else [value])]
            changes[name] = st.selectbox(
                label,
                choices,
                None if value is None else choices.index(value),
                format_func=lambda choice, options=options: options.get(choice, choice),
                placeholder="UTC" if name == "timezone" else "From the file",
                accept_new_options=name in ("time_format", "encoding"),
                **persist_edit(f"{key}:{name}"),
                width=190,
            )
        changes["time_origin"] = st.date_input(
            "Time origin",
            mapping.time_origin,
            min_value="1970-01-01",
            help="For times that count seconds from a start.",
            **persist_edit(f"{key}:origin"),
            width=190,
        )
        changes["header"] = st.checkbox(
            "Has a header row", mapping.header, **persist_edit(f"{key}:header")
        )
    return mapping.model_copy(update=changes)


def edit_columns(
    table: str, mapping: FileMapping, sample: SheetSample, key: str, advanced: DeltaGenerator
) -> FileMapping:
    """Render the column controls, rare ones in `advanced`, and return the edited `mapping`."""
    headers, columns = sample.sheet.headers, dict(mapping.columns)
    layout = mapping.get_layout(table)
    default_indices = {
        column: _find_column_index(sample, column)
        for column in layout.columns
        if (table, column) != EXPLICIT_ONLY_COLUMN
    }
    mapped_indices = {
        column: _find_column_index(sample, header) for column, header in columns.items()
    }
    indices = {
        column: index
        for column, index in default_indices.items()
        if index not in mapped_indices.values()
    } | mapped_indices
    required_columns = [
        max(group, key=lambda column: indices.get(column) is not None) for group in layout.required
    ]
    main_row, advanced_row = st.container(horizontal=True), advanced.container(horizontal=True)
    for column in layout.columns:
        label = _LABELS.get(column, column.replace("_", " ").capitalize())
        label = f"**{label}**" if column in required_columns else label
        with (
            advanced_row
            if column in _ADVANCED_COLUMNS and indices.get(column) is None
            else main_row
        ):
            index = indices[column] = _select_column(
                label, headers, indices.get(column), f"{key}:{column}"
            )
        columns.pop(column, None)
        if index != default_indices.get(column):
            columns[column] = "" if index is None else sample.get_column_key(index)
    changes: dict[str, Any] = {"columns": columns}
    if table == "transactions":
        changes["debits"] = []
        if (index := indices["direction"]) is not None:
            debit_values = [
                value
                for value in sample.get_distinct_values(index)[:_MAX_OPTION_COUNT]
                if value.lower() in DEBIT_TOKENS
            ]
            with main_row:
                changes["debits"] = _select_values(
                    "Values that mean a debit",
                    sample,
                    index,
                    mapping.debits or debit_values,
                    f"{key}:debits",
                )
        with advanced:
            changes["automatic"] = _edit_filter(
                "Not activity (interest, fees)", mapping.automatic, sample, f"{key}:fees"
            )
    if table not in INPUT_TABLES:
        options = {None: "If there are no transactions or links", True: "Yes", False: "No"}
        answer = main_row.selectbox(
            "Counts as activity",
            list(options.values()),
            list(options).index(mapping.is_activity),
            help="Whether a row shows that the client is still active, as a purchase does.",
            **persist_edit(f"{key}:is_activity"),
            width=300,
        )
        changes["is_activity"] = {v: k for k, v in options.items()}[answer]
    if table == "clients":
        with main_row:
            index = _select_column("Has left", headers, mapped_indices.get(CHURNED), f"{key}:left")
            columns.pop(CHURNED, None)
            changes["churned_values"] = []
            if index is not None:
                columns[CHURNED] = sample.get_column_key(index)
                label = "Values that mean left, if not plain"
                saved = mapping.churned_values if index == mapped_indices.get(CHURNED) else []
                changes["churned_values"] = _select_values(label, sample, index, saved, f"{key}:as")
    if table == "links":
        kind = main_row.text_input(
            "Kind, where none is given", mapping.kind, **persist_edit(f"{key}:all"), width=190
        )
        changes["kind"] = kind or None
    with advanced:
        changes["only"] = _edit_filter("Keep only rows", mapping.only, sample, f"{key}:only")
        changes["skip"] = _edit_filter("Skip rows", mapping.skip, sample, f"{key}:skip")
    return mapping.model_copy(update=changes)


def render_preview(sample: SheetSample) -> None:
    cells = sample.get_head(3)
    labels = {
        str(index): header or f"Column {index + 1}"
        for index, header in enumerate(sample.sheet.headers)
    }
    st.dataframe(
        pd.DataFrame(dict(zip(labels, cells, strict=True))),
        hide_index=True,
        column_config=labels,
        row_height=28,
    )


def _edit_filter(
    label: str, conditions: dict[str, list[str]], sample: SheetSample, key: str
) -> dict[str, list[str]]:
    """Edit the first of `conditions`. Others come from a settings file and are preserved."""
    (header, values), *others = conditions.items() or [("", [])]
    with st.container(horizontal=True):
        index = _select_column(
            f"{label}: column", sample.sheet.headers, _find_column_index(sample, header), key, 260
        )
        if index is None:
            return dict(others)
        is_same_column = index == _find_column_index(sample, header)
        values = _select_values(
            f"{label}: values", sample, index, values if is_same_column else [], key
        )
    return ({sample.sheet.headers[index]: values} if values else {}) | dict(others)


def _select_column(
    label: str, headers: list[str], index: int | None, key: str, width: int = 190
) -> int | None:
    selected = st.selectbox(
        label,
        range(-1, len(headers)),
        0 if index is None else index + 1,
        format_func=lambda index: "–" if index < 0 else _format_header(headers, index),
        **persist_edit(key),
        width=width,
    )
    return None if selected < 0 else selected


def _format_header(headers: list[str], index: int) -> str:
    header = headers[index]
    is_unambiguous = header not in ("", str(index + 1), "–") and headers.count(header) == 1
    return header if is_unambiguous else f"Column {index + 1}"


def _select_values(
    label: str, sample: SheetSample, index: int, defaults: list[str], key: str
) -> list[str]:
    options = sorted({*sample.get_distinct_values(index)[:_MAX_OPTION_COUNT], *defaults})
    return st.multiselect(
        label,
        options,
        defaults,
        accept_new_options=True,
        **persist_edit(f"{key}:{index}"),
        width=395,
    )


def _find_column_index(sample: SheetSample, header: str | int) -> int | None:
    try:
        return find_column_index(sample.sheet, header) if header else None
    except InputError:
        return None


@cache
def _list_timezones() -> list[str]:
    return sorted(available_timezones())
