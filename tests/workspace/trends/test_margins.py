import pandas as pd

from churnviz.data.timestamps import to_seconds
from churnviz.workspace.trends.columns import read_margins
from churnviz.workspace.trends.periods import to_month


def test_margins_are_twelve_times_the_monthly_value_of_the_open_accounts(store_tables):
    accounts = pd.DataFrame(
        [
            ("a", "2025-01-01", None, 10.0),
            ("a", "2025-02-10", "2025-04-10", 5.0),
            ("b", "2025-01-01", "2025-06-10", 20.0),
            ("c", "2025-01-01", "2025-01-20", 1.0),
        ],
        columns=["client_id", "opened_at", "closed_at", "monthly_value"],
    )
    run = store_tables({"accounts": accounts}, churn={"rule": "closure", "months": 1})
    measure, margins = read_margins(run)
    january = to_month(to_seconds("2025-01-01"))
    values = [v[:2].tolist() for v in margins.iter_values(range(january + 1, january + 5))]
    assert measure.basis == "annual_value"
    assert values == [[120, 240], [180, 240], [180, 240], [120, 240]]
