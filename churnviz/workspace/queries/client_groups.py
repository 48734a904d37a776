"""Totals of the scored clients by the groups of any field."""

import numpy as np
import pandas as pd

from churnviz.workspace.queries.client_fields import FieldFilter, format_bound
from churnviz.workspace.queries.client_index import ClientIndex

MAX_GROUP_COUNT = 500
"""The number of text values that get their own group. Rarer ones share `OTHER_LABEL`."""
OTHER_LABEL, MISSING_LABEL = "(All others)", "(Not given)"
_MAX_DISTINCT_COUNT = 12
"""A number or a date with more distinct values is grouped into quintiles."""


def summarize_groups(
    index: ClientIndex, field: str, conditions: tuple[FieldFilter, ...]
) -> pd.DataFrame:
    """Return the groups of `field` among the clients who meet `conditions`.

    Columns: `group`, `condition` (the `FieldFilter` that selects it, or None), `clients`,
    `leavers`, `risk` and `value_at_risk`. Ranges are in ascending order, and text by mean risk.
    A client counts once for each of their products.
    """
    mask = index.fields.compute_mask(conditions)
    values = index.fields.get_values(field)
    values = values[mask[values.index]]
    is_text = index.fields.get_kind(field) == "text"
    codes, groups = group_values(field, values)
    mask[values.index] = False
    missing_rows = np.flatnonzero(mask)
    rows = np.append(values.index, missing_rows)
    codes = np.append(codes, np.full(len(missing_rows), len(groups)))
    table = pd.DataFrame([*groups, (MISSING_LABEL, None)], columns=["group", "condition"])
    table["clients"] = np.bincount(codes, minlength=len(table))
    for name, column in (("leavers", "risk"), ("value_at_risk", "value_at_risk")):
        table[name] = np.bincount(codes, index.clients[column].to_numpy()[rows], len(table))
    table = table[table["clients"] > 0].assign(risk=lambda t: t["leavers"] / t["clients"])
    return table.sort_values("risk", ascending=False) if is_text else table


type _Grouping = tuple[np.ndarray, list[tuple[str, FieldFilter | None]]]
"""Each value's group index, and each group's label and filter."""


def group_values(field: str, values: pd.Series) -> _Grouping:
    """Group non-null `values`: categories by value, and numbers or dates by range."""
    is_text = isinstance(values.dtype, pd.CategoricalDtype)
    return (_group_text if is_text else _group_ranges)(field, values)


def _group_text(field: str, values: pd.Series) -> _Grouping:
    names = values.value_counts().index[:MAX_GROUP_COUNT].tolist()
    codes = values.cat.set_categories(names).cat.codes.to_numpy(int)
    groups = [(str(name), FieldFilter(field, among=(name,))) for name in names]
    return np.where(codes < 0, len(names), codes), [*groups, (OTHER_LABEL, None)]


def _group_ranges(field: str, values: pd.Series) -> _Grouping:
    """Each range has the group's least and greatest value, so its filter selects it exactly."""
    distinct = np.unique(values.to_numpy())
    highs = distinct
    if len(distinct) > _MAX_DISTINCT_COUNT:
        ranks = np.arange(1, 6) * len(values) // 5 - 1
        highs = np.unique(np.partition(values.to_numpy(), ranks)[ranks])
    lows = np.append(distinct[:1], distinct[np.searchsorted(distinct, highs[:-1], side="right")])
    bounds = np.column_stack([lows, highs])
    groups: list[tuple[str, FieldFilter | None]] = []
    for low, high in (
        bounds.astype("datetime64[D]") if bounds.dtype.kind == "M" else bounds
    ).tolist():
        texts = (format_bound(round(x, 2) if isinstance(x, float) else x) for x in (low, high))
        groups.append((" to ".join(dict.fromkeys(texts)), FieldFilter(field, low, high)))
    return np.searchsorted(highs, values.to_numpy()), groups
