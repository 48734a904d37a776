"""The churn rule that a data set gets when its settings name none."""

import pandas as pd
import pytest

from churnviz import load


def create_tables(client_count, closure_count):
    ids = [f"C{index}" for index in range(client_count)]
    weeks = pd.date_range("2024-01-01", periods=20, freq="7D")
    closed_at = ["2024-03-05"] * closure_count + [None] * (client_count - closure_count)
    return {
        "transactions": pd.DataFrame({"client_id": ids}).merge(
            weeks.to_frame(name="time"), "cross"
        ),
        "clients": pd.DataFrame({"client_id": ids, "closed_at": closed_at}),
    }


@pytest.mark.parametrize(
    ("client_count", "closure_count", "expected_kind"),
    [(300, 1, "inactivity"), (300, 9, "inactivity"), (300, 10, "closure"), (10, 1, "closure")],
)
def test_stray_closures_do_not_switch_the_default_rule(client_count, closure_count, expected_kind):
    data = load(create_tables(client_count, closure_count))
    assert data.rule.kind == expected_kind
    has_note = any("defined by inactivity" in note for note in data.metadata.notes)
    assert has_note == (expected_kind == "inactivity")


def test_an_explicit_closure_rule_takes_any_number_of_closures():
    assert load(create_tables(300, 1), churn={"rule": "closure"}).rule.kind == "closure"
