import pytest
from hypothesis import given
from hypothesis import strategies as st

from churnviz import formatting


@pytest.mark.parametrize(
    ("formatter", "value", "expected"),
    [
        (formatting.format_count, 12345.4, "12,345"),
        (formatting.format_count, 2.44, "2.4"),
        (formatting.format_money, -1_250_000, "−1.25M"),
        (formatting.format_money, -0.001, "0"),
        (formatting.format_percent, 0.031, "3.1%"),
        (formatting.format_percent, 0.999, ">99%"),
        (formatting.format_percent, 0.0001, "<0.1%"),
        (formatting.format_points, -0.018, "−1.8 points"),
        (formatting.format_points, -0.0001, "0.0 points"),
        (formatting.format_frequency, 0.41, "4 in 10"),
        (formatting.format_frequency, 0.14, "14 in 100"),
        (formatting.format_frequency, 0.003, "3 in 1,000"),
        (formatting.format_ratio, float("nan"), "–"),
        (formatting.format_list, ["a", "b", "c"], "a, b and c"),
    ],
)
def test_formatters_return_expected_text(formatter, value, expected):
    assert formatter(value) == expected


@given(st.floats(1e-6, 0.994))
def test_frequency_approximates_fraction_and_excludes_0_and_1(share):
    numerator, denominator = (
        int(number.replace(",", "")) for number in formatting.format_frequency(share).split(" in ")
    )
    assert 0 < numerator < denominator
    assert abs(numerator / denominator - share) <= 0.2 * share
