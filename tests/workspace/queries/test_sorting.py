import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from churnviz.workspace.queries.sorting import select_first_rows


@given(st.lists(st.none() | st.integers(-3, 3)), st.booleans(), st.integers(1, 12))
def test_numbers_equal_a_stable_sort_with_nulls_last(numbers, is_descending, limit):
    values = pd.Series(numbers, dtype=float)
    expected = values.sort_values(ascending=not is_descending, kind="stable").index[:limit]
    assert select_first_rows(values, is_descending, limit).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_text_ignores_case_and_orders_trailing_numbers_by_magnitude(dtype):
    values = pd.Series(["C10", None, "c9", "100", "B", "20"], dtype=dtype)
    assert select_first_rows(values, False, 9).tolist() == [5, 3, 4, 2, 0, 1]
    assert select_first_rows(values, True, 2).tolist() == [0, 2]
