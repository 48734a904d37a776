"""The mappings in examples/, on the real data sets."""

from pathlib import Path

import pandas as pd
import pytest

from churnviz import load
from churnviz.data.labels import build_examples
from churnviz.data.timestamps import to_seconds

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED_COUNTS = {
    "online-retail": {
        "2011-03-01": (1749, 0.425),
        "2011-06-01": (1993, 0.422),
        "2011-09-01": (1958, 0.315),
    },
    "mathoverflow": {
        "2015-06-01": (2308, 0.581),
        "2015-09-01": (2095, 0.521),
        "2015-12-01": (2329, 0.568),
    },
}


def load_example(real_data, name):
    return load(real_data / name, settings=EXAMPLES / name / "churnviz.toml")


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_at_risk_counts_and_churn_rates_match_the_published_values(real_data, name):
    data = load_example(real_data, name)
    for cutoff, expected in EXPECTED_COUNTS[name].items():
        labels = build_examples(data, to_seconds(cutoff))["label"]
        assert (len(labels), round(float(labels.mean()), 3)) == expected


@pytest.mark.parametrize(
    ("name", "cutoff", "expected"),
    [
        ("oulad", "2014-12-01", (8815, 286)),
        ("oulad", "2015-04-01", (7716, 104)),
        ("ola-drivers", "2020-07-01", (745, 137)),
        ("ola-drivers", "2020-11-01", (783, 73)),
        ("travel-se", "2017-02-01", (2295, 1701)),
    ],
)
def test_data_sets_of_several_tables_match_the_published_counts(real_data, name, cutoff, expected):
    labels = build_examples(load_example(real_data, name), to_seconds(cutoff))["label"]
    assert (len(labels), labels.sum()) == expected


def test_oulad_enrolments_are_at_risk_from_their_registration(real_data):
    rows, date = pd.read_csv(real_data / "oulad/accounts.csv.gz"), "2013-06-01"
    is_open = ~(rows["opened_at"] >= date) & ~(rows["closed_at"] < date)
    examples = build_examples(load_example(real_data, "oulad"), to_seconds(date))
    # The difference is in accounts that never started.
    assert len(examples) == pytest.approx(is_open.sum(), abs=10)


def test_berka_total_equals_deposits_minus_withdrawals(real_data):
    data, raw = (
        load_example(real_data, "berka"),
        pd.read_csv(real_data / "berka/trans.asc", sep=";"),
    )
    signed = raw["amount"].where(raw["type"] == "PRIJEM", -raw["amount"])
    assert data.transactions["amount"].sum() == pytest.approx(signed.sum())
    assert data.transactions["automatic"].sum() == 8305 + 55 + 4563
    assert (len(data.transactions), data.is_client.sum()) == (len(raw), 5369)


def test_copenhagen_defaults_to_a_7_day_period(real_data):
    data = load_example(real_data, "copenhagen")
    assert (data.is_client.sum(), data.rule.days) == (608, 7)
