import numpy as np
import pandas as pd

from churnviz.data.imputation import impute_amounts
from churnviz.data.timestamps import WEEK


def create_transactions(seed=0, row_count=6000):
    """Even clients deposit about 1,000, and odd ones withdraw about 10."""
    rng = np.random.default_rng(seed)
    node = rng.integers(100, size=row_count)
    true_amounts = np.where(node % 2, -10, 1000) * rng.lognormal(0, 0.2, row_count)
    filled = rng.random(row_count) < 0.05
    time = np.sort(rng.integers(0, 12 * WEEK, row_count))
    table = {"node": node, "time": time, "product": -1, "filled": filled}
    return pd.DataFrame(table).assign(amount=np.where(filled, 0, true_amounts)), true_amounts


def test_estimates_come_from_similar_clients():
    table, true_amounts = create_transactions()
    amounts = impute_amounts(table)
    assert (amounts == true_amounts)[~table["filled"]].all()
    ratio = (amounts / true_amounts)[table["filled"] & (table["time"] > 3 * WEEK)]
    assert len(ratio) > 200 and ratio.min() > 0.5 and ratio.max() < 2


def test_later_rows_change_no_estimate():
    table, _ = create_transactions()
    expected = impute_amounts(table)
    for row_count in (1, 700, 3333):
        np.testing.assert_array_equal(impute_amounts(table[:row_count]), expected[:row_count])
