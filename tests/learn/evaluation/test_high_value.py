import pandas as pd

import churnviz
from churnviz.data.timestamps import to_seconds
from churnviz.learn.evaluation.high_value import describe_high_value, select_high_value

IDS = list("abcde")


def list_high_value_ids(clients):
    """Return the ids on 1 March and on 1 June, and the definition. a pays most until March."""
    dates = ["2025-01-05", "2025-04-05", "2025-07-05"]
    transactions = pd.DataFrame([(id_, date, 1) for date in dates for id_ in IDS])
    transactions.columns = ["client_id", "time", "amount"]
    transactions.loc[[0, 6], "amount"] = 50, 900
    data = churnviz.load({"transactions": transactions, "clients": clients})
    cutoffs = [to_seconds("2025-03-01"), to_seconds("2025-06-01")]
    rows = pd.DataFrame([(c, n) for c in cutoffs for n in range(5)], columns=["cutoff", "node"])
    selected = rows[select_high_value(data, rows)]
    ids = data.nodes["id"].to_numpy()
    by_cutoff = [sorted(ids[selected["node"][selected["cutoff"] == c]]) for c in cutoffs]
    return by_cutoff, describe_high_value(data)


def test_dated_assets_count_as_they_were_before_each_cutoff():
    clients = pd.DataFrame(
        {
            "client_id": [*IDS, "c", "d", "e"],
            "valid_from": ["2025-01-01"] * 5 + ["2025-04-01", "2025-04-01", "2025-06-01"],
            "assets": [0, 0, 2e5, 0, 0, 0, 2e5, 2e5],
        }
    )
    ids, definition = list_high_value_ids(clients)
    assert ids == [["c"], ["d"]] and "at the time" in definition


def test_undated_assets_do_not_select_past_rows():
    clients = pd.DataFrame({"client_id": IDS, "assets": [0, 0, 0, 0, 2e5]})
    ids, definition = list_high_value_ids(clients)
    assert ids == [["a"], ["b"]] and "paid in most" in definition
