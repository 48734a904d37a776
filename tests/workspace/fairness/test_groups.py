import numpy as np
import pandas as pd
import pytest

from churnviz.data.timestamps import to_seconds
from churnviz.workspace.fairness.groups import MISSING_LABEL, POOLED_LABEL, group_clients

AS_OF = to_seconds("2025-06-15")
DATES = ["1995-06-16", "1995-06-15", "1965-06-15", "1900-01-01"]


def get_labels(name, values):
    """Return the group of each of `values`, when 10 clients have each."""
    series = pd.Series(values, name=name).repeat(10).reset_index(drop=True)
    column = group_clients(series, len(series), AS_OF)
    return [column.labels[code] for code in column.codes[::10]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", [29.9, 30.0, 60.0, 999.0]),
        ("age", ["29", "30", "60", "unknown"]),
        ("birth_year", [1996.0, 1995.0, 1965.0, 0.0]),
        ("date_of_birth", pd.to_datetime(DATES)),
    ],
)
def test_age_bands_come_from_any_form_of_age(name, values):
    assert get_labels(name, values) == ["Under 30", "30 to 39", "60 and over", MISSING_LABEL]


def test_codes_and_bands_are_kept():
    assert get_labels("age_group", [1.0, 2.0, 10.0]) == ["1", "2", "10"]
    assert get_labels("age_band", ["0-35", "55<="]) == ["0-35", "55<="]
    assert get_labels("senior_citizen", [0.0, 1.0]) == ["0", "1"]


def test_continuous_trait_is_split_into_quartiles():
    labels = get_labels("health_index", np.linspace(0, 1, 40))
    assert pd.Series(labels).value_counts().tolist() == [10] * 4 and labels[0] == "Lowest quarter"


def test_rare_values_are_not_named_and_spellings_are_merged():
    values = (
        ["Female"] * 8 + [" female"] * 2 + ["Male"] * 10 + ["Dr Jane Roe"] * 9 + [" ", "Unknown"]
    )
    column = group_clients(pd.Series(values, name="gender"), 32, AS_OF)
    counts = dict(zip(column.labels, column.sum_by_group(np.arange(32)), strict=True))
    assert counts == {"Female": 10, "Male": 10, POOLED_LABEL: 9, MISSING_LABEL: 3}
