"""The columns that no model reads: personal data, sensitive traits, free text and ids."""

import re

import pandas as pd

from churnviz.data.sensitive_columns import is_sensitive_trait, split_column_name

MAX_LEVEL_COUNT = 12

_PERSONAL_PATTERN = re.compile(
    r"\b(names?|surname|(first|last|full|user)name|e ?mail( address)?|(tele)?phone( n(o|umber))?"
    r"|mobile( n(o|umber))?|msisdn|address|street|iban|ssn|passport)$"
)


def get_exclusion_reason(
    name: str, values: pd.Series, is_dated: bool, is_allowed: bool
) -> str | None:
    """Return why the column `name` is excluded on account of its meaning, or None."""
    normalized_name = split_column_name(name)
    # Low-cardinality columns such as "plan name" or "has phone" are not personal data.
    if _PERSONAL_PATTERN.search(normalized_name) and (
        values.nunique() > MAX_LEVEL_COUNT or "name" not in normalized_name
    ):
        return None if values.nunique() <= 2 else "it is a name or a contact detail"
    if name == "reason" and not is_dated:
        return "it is the reason for leaving"
    if is_allowed:
        return None
    if is_sensitive_trait(name):
        return "it is a sensitive trait"
    if name in ("assets", "annual_value") and not is_dated:
        return "it has no date, so it serves value and targeting only"
    return None


def get_text_exclusion_reason(values: pd.Series, levels: list[str], ids: pd.Series) -> str | None:
    if not levels:
        return "it is free text or a code, with no value shared by many clients"
    distinct = values.dropna().drop_duplicates()
    if len(distinct) > 2 * MAX_LEVEL_COUNT and distinct.isin(ids).mean() > 0.9:
        return "it names other clients"
    return None


def get_common_levels(values: pd.Series) -> list[str]:
    frequencies = values.value_counts(normalize=True).sort_index()
    return list(frequencies[frequencies >= 0.01].nlargest(MAX_LEVEL_COUNT).index)
