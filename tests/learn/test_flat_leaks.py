"""The leak screens of a flat table, on planted leaks beside a strong honest signal."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.data.roc_auc import compute_roc_auc
from churnviz.learn.flat.column_screen import choose_flat_spec
from tests.flat_tables import simulate_flat_table

HONEST_COLUMNS = {"contract", "support_calls", "monthly_charges", "gave_notice"}
TABLE = simulate_flat_table(2_000)[0]
HAS_LEFT = (TABLE["Churn"] == "Yes").to_numpy()
NOISE = np.random.default_rng(1).normal(size=len(TABLE))


def choose_spec(settings=None, **columns):
    with ThreadPoolExecutor(1) as executor:
        return choose_flat_spec(churnviz.load(TABLE.assign(**columns), settings=settings), executor)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("classifier_output", HAS_LEFT + NOISE / 100),
        ("churn_score", HAS_LEFT + NOISE),
        ("survey", np.where(HAS_LEFT & (NOISE > 0), np.where(NOISE > 1, "Price", "Moved"), None)),
        ("refund", np.where(HAS_LEFT & (NOISE > 0), NOISE, 0)),
        ("last_day", np.where(HAS_LEFT & (NOISE > 0), "2024-03-01", None)),
        ("position", np.argsort(np.argsort(HAS_LEFT + NOISE))),
    ],
)
def test_a_leaking_column_is_excluded_and_honest_ones_are_kept(name, values):
    spec = choose_spec(**{name: values})
    assert set(spec.left_out) == {name}
    assert set(spec.used_names) == HONEST_COLUMNS


def test_columns_that_leak_only_together_lose_one():
    seats = np.random.default_rng(2).integers(2, 12, len(TABLE))
    spec = choose_spec(seats_bought=seats, seats_billed=seats - HAS_LEFT)
    assert len(spec.left_out) == 1 and set(spec.left_out) < {"seats_bought", "seats_billed"}


def test_an_excluded_column_can_be_allowed_by_its_header():
    spec = choose_spec({"sensitive_features": ["ChurnScore"]}, ChurnScore=HAS_LEFT + NOISE)
    assert "churn_score" in spec.used_names


def test_roc_auc_matches_scikit_learn_with_ties():
    score = (HAS_LEFT + NOISE).round()
    assert compute_roc_auc(score, HAS_LEFT) == pytest.approx(roc_auc_score(HAS_LEFT, score))
