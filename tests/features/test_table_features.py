"""Features and reasons of snapshots, accounts and dates, against values worked out by hand."""

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.features.accounts import compare_with_peers
from churnviz.features.snapshot import build_timeline_features
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import DECLARED_OTHER, Timeline
from churnviz.learn.explanations.facts import ScoredClients
from churnviz.learn.explanations.reasons import format_reasons, list_facts
from churnviz.learn.explanations.table_facts import get_row_nouns
from churnviz.learn.models.base import BASE_VALUE_COLUMN

MONTHS = pd.period_range("2024-01", periods=14, freq="M").astype(str)
RATINGS = [9, 8, 9, 7, 8, 8, 9, 7, 8, 7, np.nan, 6, 5, 2]


@pytest.fixture(scope="module")
def data():
    """Client a's rating falls, and their second contract ends 14 days after the data."""
    snapshots = pd.DataFrame(
        {
            "client_id": np.repeat(["a", "b", "c"], 14),
            "time": np.tile(MONTHS, 3),
            "rating": [*RATINGS, *[8] * 28],
            "tier": ["gold"] * 13 + ["basic"] + ["gold"] * 28,
        }
    )
    dates = ["opened_at", "ends_at", "closed_at"]
    accounts = pd.DataFrame(
        [
            ["a1", "a", "copper", "2023-01-01", "2024-03-15", "2024-03-15", 20],
            ["a2", "a", "fibre", "2024-03-15", "2025-03-15", None, 35],
            ["a3", "a", "tv", "2024-06-01", "2026-06-01", None, 10],
            ["b1", "b", "fibre", "2023-05-01", "2025-02-19", None, 30],
            ["c1", "c", "fibre", "2023-05-01", None, None, 30],
        ],
        columns=["account_id", "client_id", "product_id", *dates, "monthly_value"],
    )
    tickets = pd.DataFrame(
        {
            "client_id": ["a", "a", "a", "a", "b"],
            "time": ["2024-12-01", "2025-02-10", "2025-02-12", "2025-02-20", "2024-05-01"],
            "topic": ["billing", "outage", "outage", "outage", "billing"],
            "solved_at": ["2024-12-03", "2025-02-14", None, "2025-03-05", "2024-05-01"],
        }
    )
    clients = pd.DataFrame(
        {"client_id": ["a", "b"], "birth_date": "1980-03-01", "notice_date": ["2025-02-24", None]}
    )
    tables = {"snapshots": snapshots, "accounts": accounts, "tickets": tickets, "clients": clients}
    settings = {"churn": {"rule": "closure", "months": 1}, "events": {"tickets": {}}}
    return churnviz.load(tables, "2025-03-01", settings=settings)


def compute_features(data, cutoff=None):
    spec, view = choose_feature_spec(data), data.before(cutoff or data.end)
    timeline = Timeline.from_dataset(data, spec).truncate_at(view.end)
    nodes = pd.Index(view.nodes["id"]).get_indexer(["a", "b", "c"])
    return build_timeline_features(view, timeline, nodes, spec)[0]


def test_features_equal_their_definitions(data):
    mean, filled = np.nanmean(RATINGS), pd.Series(RATINGS).ffill()
    expected = {
        "state:snapshots.rating:last": 2,
        "state:snapshots.rating:change_1": 2 - 5,
        "state:snapshots.rating:change_3": 2 - 7,
        "state:snapshots.rating:change_12": 2 - 8,
        "state:snapshots.rating:trend": np.polyfit(range(6), filled[-6:], 1)[0],
        "state:snapshots.rating:mean_recent": 13 / 3,
        "state:snapshots.rating:against_mean": (2 - mean) / (2 + mean),
        "level:snapshots.tier:is=basic": 1,
        "level:snapshots.tier:changed": 1,
        "accounts:accounts:open": 2,
        "accounts:accounts:closed_days": 351,
        "state:accounts.monthly_value:last": 45,
        "level:accounts.product:is=copper": 0,
        "level:accounts.product:is=tv": 1,
        "date:accounts.ends_at:until": 14,
        "date:accounts.ends_at:within_1": 1,
        "date:notice_date:since": 5,
        "date:tickets.solved_at:since": 15,
        "date:tickets.solved_at:delay": 3,
        "date:tickets.solved_at:blank": 2,
    }
    features = compute_features(data).to_frame()
    assert features.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert features["date:accounts.ends_at:since"].tolist() == pytest.approx(
        [np.nan, 10, np.nan], nan_ok=True
    )


def test_an_earlier_cutoff_sees_no_later_row_account_or_date(data):
    features = compute_features(data, int(pd.Timestamp("2024-03-10").timestamp())).to_frame().loc[0]
    assert features["state:snapshots.rating:last"] == 8
    assert features["state:accounts.monthly_value:last"] == 20
    assert features["date:accounts.ends_at:until"] == 5
    assert np.isnan(features["date:notice_date:since"])


def test_snapshots_and_account_openings_are_messages(data):
    timeline = Timeline.from_dataset(data, choose_feature_spec(data))
    assert (timeline.kind >= DECLARED_OTHER - 1).sum() == 42 + 5 + 5


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("Events: tickets, topic", "3 outage tickets in the last month"),
        ("Events: tickets", "3 tickets in the last month, and 1 in the 3 months before"),
        ("History: snapshots, rating", "Rating fell from 5 to 2 in 1 month"),
        ("History: snapshots, tier", "Tier is “basic”"),
        ("Terms: accounts, ends at", "Contract ends in 14 days"),
        ("Profile: Notice date", "Notice date was 5 days ago"),
        ("Profile: Birth date", ""),
    ],
)
def test_reasons_use_the_words_of_the_table(data, topic, expected):
    block, rows = compute_features(data), pd.DataFrame({"node": range(3), "community": -1})
    assert topic in {feature.topic for feature in block.features}
    clients = ScoredClients(data, rows, block.features, block.to_frame().to_numpy())
    contributions = pd.DataFrame({BASE_VALUE_COLUMN: 0, topic: [2, -1, -1]})
    assert format_reasons(contributions, list_facts(clients), "")[0] == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("votes_received", "vote received"),
        ("deliveries", "delivery"),
        ("searches", "search"),
        ("status", "status record"),
        ("nps", "nps record"),
    ],
)
def test_the_singular_of_a_table_name(table, expected):
    assert get_row_nouns(table)[0] == expected


def test_peers_are_ranked_within_groups_that_are_large_enough():
    groups = np.array([0] * 10 + [1] * 9 + [-1])
    ranks = compare_with_peers(np.array([1.0, *[5] * 9, *range(10)]), groups)
    np.testing.assert_allclose(ranks, [-0.9, *[0.1] * 9, *[np.nan] * 10])
