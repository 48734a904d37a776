"""Reading a flat table: its churn column, its ids, and the questions that it raises."""

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.flat.detection import find_flat_sheets
from churnviz.data.flat.outcomes import get_labels
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.question import AmbiguousInputError
from churnviz.data.settings import DatasetSettings

IDS = [f"K{number:02}" for number in range(12)]


def create_table(**columns):
    return pd.DataFrame({"Customer ID": IDS, "Age": range(30, 42), **columns})


def read_labels(data):
    labels = get_labels(data)
    return dict(zip(data.nodes["id"][labels.index], labels, strict=True))


def read_scored_ids(data):
    return set(data.nodes["id"][get_at_risk_nodes(data)])


@pytest.mark.parametrize(
    ("header", "left", "stayed"),
    [
        ("Churn", "Yes", "No"),
        ("Churn?", "True.", "False."),
        ("Exited", 1, 0),
        ("churned", True, False),
        ("Attrition_Flag", "Attrited Customer", "Existing Customer"),
        ("Customer Status", "Churned", "Stayed"),
        ("state", "cancelled", "active"),
        ("Churn", "churned", "not churned"),
        ("retained", 0, 1),
        ("target", 1, 0),
        ("Abgewandert", "ja", "nein"),
    ],
)
def test_churn_column_is_found_and_blanks_are_scored_without_a_label(header, left, stayed):
    outcomes = pd.Series([left] * 3 + [stayed] * 7 + [None] * 2, dtype=object)
    data = churnviz.load(create_table(IsActiveMember=[0, 1] * 6, **{header: outcomes}))

    assert read_labels(data) == dict(zip(IDS, [1] * 3 + [0] * 7, strict=False))
    assert read_scored_ids(data) == set(IDS[3:])
    assert list(data.attributes)[2:] == ["age", "is_active_member"]
    assert data.rule.description == "leaves within an assumed period of 12 months"


def test_rows_without_an_id_are_numbered_past_empty_and_header_rows(tmp_path):
    file = tmp_path / "Any name.csv"
    file.write_text("Calls,Total,Churn\n4,1.5,1\n,,\n2, ,0\nCalls,Total,Churn\n2,3.5,0\n")
    for source in (file, tmp_path):
        data = churnviz.load(source)
        assert read_labels(data) == {"1": 1, "2": 0, "3": 0}
        np.testing.assert_array_equal(data.attributes["total"], [1.5, np.nan, 3.5])


@pytest.mark.parametrize(
    ("columns", "setting"),
    [
        ({"Result": ["A"] * 4 + ["B"] * 8}, "churned = "),
        ({"Churn": [2] * 4 + [1] * 8}, "churned_values = "),
        ({"Cancelled": [1, 0] * 6, "Exited": [1] * 4 + [0] * 8}, "churned = "),
    ],
)
def test_an_unclear_outcome_is_asked_about_and_the_answers_settle_it(columns, setting):
    table, settings, counts = create_table(**columns), DatasetSettings(), set()
    with pytest.raises(AmbiguousInputError, match=setting):
        churnviz.load(table)
    pending = [settings]
    while pending:
        settings = pending.pop()
        try:
            counts.add(sum(read_labels(churnviz.load(table, settings=settings)).values()))
        except AmbiguousInputError as error:
            question = error.question
            pending += [question.apply_patch(settings, p) for p in question.choices.values()]
    assert 4 in counts and len(counts) == 2


def test_a_stray_value_in_the_churn_column_is_not_read_as_staying():
    with pytest.raises(churnviz.InputError, match="'maybe'"):
        churnviz.load(create_table(Churn=["Yes", "No", "No"] * 3 + ["No", "No", "maybe"]))


def test_a_death_is_neither_churn_nor_scored():
    reasons = ["Price", "Deceased", *[None] * 10]
    data = churnviz.load(create_table(Churn=[1, 1] + [0] * 10, ChurnReason=reasons))
    assert read_labels(data) == dict.fromkeys(IDS[2:], 0) | {IDS[0]: 1}
    assert read_scored_ids(data) == set(IDS[2:])


def test_monthly_rows_and_tables_beside_events_are_not_flat(tmp_path):
    table = create_table(Churn=[1, 0] * 6)
    months = pd.concat([table.assign(month=month) for month in ("2025-01", "2025-02")])
    assert not find_flat_sheets(months, DatasetSettings())

    table.to_csv(tmp_path / "clients.csv", index=False)
    assert find_flat_sheets(tmp_path, DatasetSettings())
    tickets = pd.DataFrame({"client_id": IDS * 2, "time": "2025-01-03"})
    tickets.to_csv(tmp_path / "tickets.csv", index=False)
    assert not find_flat_sheets(tmp_path, DatasetSettings())


def test_different_flat_files_in_one_directory_are_asked_about(tmp_path):
    create_table(Churn=[1, 0] * 6).to_csv(tmp_path / "a.csv", index=False)
    create_table(Exited=[1, 0] * 6).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(AmbiguousInputError, match=r'file = "b\.csv"'):
        churnviz.load(tmp_path)
    assert churnviz.load(tmp_path, settings={"clients": {"file": "b.csv"}}).metadata.is_undated
