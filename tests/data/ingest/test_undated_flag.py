"""An undated churn flag beside dated events."""

import pandas as pd
import pytest

import churnviz
from churnviz.data.labels import build_examples, get_at_risk_nodes
from churnviz.data.timestamps import to_seconds

CHURN = {"rule": "inactivity", "days": 30}
IDS = [f"c{number}" for number in range(30)]


def create_tables(header):
    days = pd.date_range("2025-01-01", "2025-06-30", freq="5D")
    rows = [(client_id, day) for client_id in IDS for day in days]
    return {
        "transactions": pd.DataFrame(rows, columns=["client_id", "time"]),
        "clients": pd.DataFrame({"client_id": IDS, header: ["yes"] * 5 + ["no"] * 25}),
    }


def get_at_risk_ids(data):
    return set(data.nodes["id"].iloc[get_at_risk_nodes(data)])


@pytest.mark.parametrize("header", ["churned", "Exited"])
def test_flagged_clients_are_not_at_risk_and_the_flag_is_no_attribute(header):
    data = churnviz.load(create_tables(header), churn=CHURN)
    assert get_at_risk_ids(data) == set(IDS[5:])
    assert list(data.attributes) == ["node", "valid_from"]
    assert any("5 clients" in note and "closed_at" in note for note in data.metadata.notes)
    examples = build_examples(data, to_seconds("2025-05-01"))
    assert (len(examples), examples["label"].sum()) == (30, 0)


def test_the_flag_is_ignored_at_an_earlier_as_of_date():
    data = churnviz.load(create_tables("churned"), "2025-05-01", churn=CHURN)
    assert get_at_risk_ids(data) == set(IDS)
    assert "churned" not in data.attributes


def test_an_empty_mapping_disables_the_flag():
    settings = {"churn": CHURN, "clients": {"columns": {"churned": ""}}}
    assert get_at_risk_ids(churnviz.load(create_tables("Exited"), settings=settings)) == set(IDS)
