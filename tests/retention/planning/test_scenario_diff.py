"""Scenario diffs, custom actions and currency formatting."""

import pytest

from churnviz.errors import InputError
from churnviz.retention.currency import MoneyFormatter
from churnviz.retention.planning.scenario import LifetimeValueSettings
from churnviz.retention.planning.scenario_diff import (
    add_custom_action,
    apply_scenario_diff,
    encode_scenario_diff,
)
from churnviz.retention.presets import BEST, PAPER

WITH_CUSTOM_ACTION = add_custom_action(BEST, "Café voucher", cut=0.1, cost=8)


@pytest.mark.parametrize(
    ("base", "edited"),
    [
        (BEST, BEST),
        (BEST, PAPER),
        (BEST, WITH_CUSTOM_ACTION),
        (WITH_CUSTOM_ACTION, BEST),
        (
            BEST.copy_with(budget=5),
            BEST.copy_with(worth=LifetimeValueSettings(months=6), tiers_off=(2,)),
        ),
    ],
)
def test_diff_round_trips_the_scenario(base, edited):
    assert apply_scenario_diff(base, encode_scenario_diff(base, edited)) == edited


def test_diff_contains_only_changed_fields():
    edited = BEST.with_action("rate_lock", cut=0.2)
    assert encode_scenario_diff(BEST, edited) == '{"actions":{"rate_lock":{"cut":0.2}}}'


@pytest.mark.parametrize(
    "diff", ['{"budget":', "[1]", '{"budget":-1}', '{"actions":3}', '{"budget":{"a":1}}']
)
def test_malformed_diff_is_rejected(diff):
    with pytest.raises(InputError, match="damaged"):
        apply_scenario_diff(BEST, diff)


@pytest.mark.parametrize("name", ["", "?!", "Control", "rate lock"])
def test_custom_action_requires_a_valid_unique_name(name):
    with pytest.raises(InputError):
        add_custom_action(BEST, name, cut=0.1, cost=1)


def test_money_formatter_rounds_and_prefixes_amounts():
    formatted = [
        MoneyFormatter("€").format_short(amount)
        for amount in (None, 4.5, -1234.4, 12_345, 999_700, -2_345_678)
    ]
    assert formatted == ["–", "€4.50", "−\u2060€1,234", "€12.3k", "€1.00M", "−\u2060€2.35M"]
    assert MoneyFormatter("CHF").format_full(12_345) == "CHF\u00a012,345"
