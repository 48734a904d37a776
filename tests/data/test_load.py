"""`load` against a reference implementation, and its independence of future rows."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from churnviz import InputError, load
from churnviz.data import labels
from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import ALWAYS, DAY, NEVER, format_iso_date, to_seconds

START = to_seconds("2024-01-01")
IDS = ["007", "7", "NA", "1e5", "9007199254740993001", "9007199254740993002", "é", "a b", "x,y"]
FEW_EXAMPLES = settings(max_examples=10, phases=[Phase.generate])  # Seeds cannot be shrunk.


def to_timestamps(seconds):
    return pd.to_datetime(pd.Series(seconds, dtype="float64"), unit="s")


def create_random_tables(seed):
    """Return every table, with equal times, blanks, outsiders, and values that appear late."""
    rng = np.random.default_rng(seed)

    def sample_times(n, low=0, blank_rate=0.0):
        seconds = START + rng.integers(low * 2, 120, n) * DAY // 2
        return to_timestamps(np.where(rng.random(n) < blank_rate, np.nan, seconds))

    def sample_values(options, n):
        return [options[i] for i in rng.integers(len(options), size=n)]

    time = sample_times(150)
    by_account = rng.random(150) < 0.3
    transactions = pd.DataFrame(
        {
            "client_id": pd.Series(sample_values([*IDS, None], 150)).mask(by_account),
            "account_id": pd.Series(sample_values(["A1", "A2", "A3", "A9"], 150)).where(by_account),
            "time": time,
            "product_id": np.where(
                time > "2024-02-10", "new", sample_values(["loan", "fund", None], 150)
            ),
            "amount": sample_values([np.nan, -20.5, 3.0, 1000.25, 77.0], 150),
        }
    )
    time = sample_times(60)
    links = pd.DataFrame(
        {
            "source": sample_values([*IDS, "out"], 60),
            "target": sample_values([*IDS, "out", "far"], 60),
            "time": time,
            "kind": np.where(
                time > "2024-02-05", "a late kind", sample_values(["sms", "call"], 60)
            ),
            "target_off_network": rng.random(60) < 0.1,
        }
    )
    clients = pd.DataFrame(
        {"client_id": sample_values(IDS[:7], 14), "valid_from": sample_times(14, low=-5)}
    )
    clients = clients.drop_duplicates().assign(
        closed_at=sample_times(14, blank_rate=0.7),
        calls=lambda rows: np.where(rows["valid_from"] > "2024-02-15", "many", "3"),
        survey=lambda rows: np.where(rows["valid_from"] > "2024-02-01", 4.5, np.nan),
    )
    accounts = pd.DataFrame(
        {
            "account_id": ["A1", "A2", "A3"],
            "client_id": sample_values(["7", "holder"], 3),
            "product_id": "current",
            "opened_at": sample_times(3, low=-30),
            "closed_at": sample_times(3, blank_rate=0.4),
        }
    )
    scores = pd.DataFrame(
        {"client_id": sample_values(IDS, 9), "time": sample_times(9)}
    ).drop_duplicates()
    return {
        "transactions": transactions,
        "links": links,
        "clients": clients,
        "accounts": accounts,
        "products": pd.DataFrame({"product_id": ["fund", "unsold"], "apr": [0.02, 0.05]}),
        "shocks": pd.DataFrame(
            {"time": sample_times(3), "name": list("abc"), "products": "fund;loan"}
        ),
        "scores": scores.assign(risk=rng.random(len(scores))),
    }


def simulate_export(tables, timestamp, seed):
    """Return `tables` as exported at `timestamp`, with shuffled rows."""
    truncated = {}
    for name, table in tables.items():
        for column in {"time", "valid_from", "opened_at"} & set(table):
            table = table[
                table[column] <= timestamp if name == "scores" else table[column] < timestamp
            ]
        if "closed_at" in table:
            table = table.assign(closed_at=table["closed_at"].where(table["closed_at"] < timestamp))
        truncated[name] = table.sample(frac=1, random_state=seed)
    return truncated


def assert_tables_equal(left, right, tables=None):
    for name in tables or left.tables:
        frames = (data.tables[name].reset_index(drop=True) for data in (left, right))
        pd.testing.assert_frame_equal(*frames, check_exact=True, obj=name)


@FEW_EXAMPLES
@given(st.integers(0, 10**6), st.integers(10, 59))
def test_as_of_equals_loading_truncated_files(seed, day):
    tables, as_of = create_random_tables(seed), format_iso_date(START + day * DAY)
    # The random ids that are not listed as clients can resemble deleted leavers.
    full, truncated = (
        load(export, as_of, settings={"unlisted_clients": "keep"})
        for export in (tables, simulate_export(tables, pd.Timestamp(as_of), seed))
    )
    assert_tables_equal(full, truncated)
    assert (full.rule, full.metadata.link_kinds) == (truncated.rule, truncated.metadata.link_kinds)


@FEW_EXAMPLES
@given(st.integers(0, 10**6), st.integers(10, 55))
def test_an_earlier_load_is_a_prefix_of_a_later_one(seed, day):
    tables = create_random_tables(seed)
    del tables["accounts"]  # A transaction before its account's opening has no owner yet.
    as_of = format_iso_date(START + day * DAY)
    early, full = load(tables, as_of), load(tables)
    assume(early.transactions["amount"].any())
    view = load(full, as_of)
    assert_tables_equal(
        early, view, ("nodes", "closures", "transactions", "links", "products", "outside_scores")
    )
    assert full.metadata.link_kinds[: len(early.metadata.link_kinds)] == early.metadata.link_kinds


@FEW_EXAMPLES
@given(st.integers(0, 10**6))
def test_events_and_clients_equal_the_reference(seed):
    tables = create_random_tables(seed)
    data = load(tables, "2024-03-02")
    owner = dict(
        zip(tables["accounts"]["account_id"], tables["accounts"]["client_id"], strict=True)
    )
    expected = []
    for row in tables["transactions"].itertuples():
        client = owner.get(row.account_id) if pd.isna(row.client_id) else row.client_id
        product = (
            "current" if pd.isna(row.product_id) and row.account_id in owner else row.product_id
        )
        if client is not None:
            amount = None if np.isnan(row.amount) else row.amount
            expected.append(
                (client, int(row.time.timestamp()), None if pd.isna(product) else product, amount)
            )
    ids, products = list(data.nodes["id"]), [*data.products["id"], None]
    actual = [
        (ids[row.node], row.time, products[row.product], None if row.filled else row.amount)
        for row in data.transactions.itertuples()
    ]
    assert sorted(actual, key=repr) == sorted(expected, key=repr)
    assert sorted(
        (ids[row.source], ids[row.target], row.time, data.metadata.link_kinds[row.kind])
        for row in data.links.itertuples()
    ) == sorted(
        (row.source, row.target, int(row.time.timestamp()), row.kind)
        for row in tables["links"].itertuples()
    )
    clients = {*tables["clients"]["client_id"], *owner.values(), *(row[0] for row in expected)}
    assert set(data.nodes["id"][data.is_client]) == clients
    order = list(zip(data.nodes["first_seen"], ids, strict=True))
    assert order == sorted(order)
    assert data.transactions["time"].is_monotonic_increasing


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "xlsx", "parquet"])
def test_every_format_reads_like_the_frames(suffix, tmp_path):
    tables = create_random_tables(3)
    for name, table in tables.items():
        file = tmp_path / f"{name}.{suffix}"
        if suffix == "xlsx":
            table.to_excel(file, index=False, engine="xlsxwriter")
        elif suffix == "parquet":
            table.to_parquet(file)
        else:
            table.to_csv(file, index=False, sep="\t" if suffix == "tsv" else ",")
    data = load(tmp_path)
    assert_tables_equal(data, load(tables))
    data.save(tmp_path / "saved")
    assert_tables_equal(data, Dataset.open(tmp_path / "saved"), set(data.tables) - {"shocks"})


def create_daily_events(ids, day_count=100):
    rows = [
        (client, format_iso_date(START + day * DAY)) for client in ids for day in range(day_count)
    ]
    return pd.DataFrame(rows, columns=["client_id", "time"])


def get_closure_times(data, name):
    return dict(zip(data.nodes["id"][data.closures["node"]], data.closures[name], strict=True))


def get_node_column(data, name):
    return dict(zip(data.nodes["id"], data.nodes[name], strict=True))


def test_the_default_date_follows_the_events_and_not_later_client_rows():
    clients = pd.DataFrame(
        {
            "client_id": ["a", "b", "late"],
            "joined_at": ["2020-01-01", None, "2024-06-01"],
            "closed_at": ["2024-05-20", "9999-12-31", None],
        }
    )
    data = load({"transactions": create_daily_events("ab"), "clients": clients})
    assert format_iso_date(data.end) == "2024-04-10"
    assert data.closures.empty
    assert get_node_column(data, "joined_at") == {"a": to_seconds("2020-01-01"), "b": ALWAYS}
    assert any("1 closure dated or reported after" in note for note in data.metadata.notes)


def test_as_of_dates_outside_the_data_are_rejected():
    tables = {"transactions": create_daily_events("ab")}
    assert load(tables, date(2024, 4, 15)).end == to_seconds("2024-04-15")
    with pytest.raises(InputError, match=r"look silent\. Use 2024-04-10"):
        load(tables, "2024-06-01")
    with pytest.raises(InputError, match="Nothing happened before"):
        load(tables, "2024-01-01")
    with pytest.raises(InputError, match="outside the data"):
        load(load(tables), "2024-06-01")


@pytest.mark.parametrize(
    "outlier", ["1900-01-01", "1970-01-01", "2025-02-01", "2099-12-31", "9999-12-31"]
)
def test_an_outlier_date_is_rejected(outlier):
    events = create_daily_events("ab")
    events.loc[len(events)] = ["z", outlier]
    data = load({"transactions": events})
    assert (data.start, format_iso_date(data.end), len(data.nodes)) == (START, "2024-04-10", 2)
    assert (
        f"1 row of transactions: a stray date, far from all the others (such as {outlier})"
        in data.metadata.notes[0]
    )


def test_a_history_past_the_limit_is_rejected():
    events = pd.DataFrame(
        {"client_id": "a", "time": [f"{year}-01-01" for year in range(1971, 2026)]}
    )
    with pytest.raises(InputError, match="limit is 50 years"):
        load({"transactions": events})


def test_a_client_churns_when_the_last_account_closes():
    accounts = pd.DataFrame(
        [
            ("1", "gone", "2023-01-01", "2024-02-01"),
            ("2", "gone", "2023-06-01", "2024-03-01"),
            ("3", "stays", "2023-01-01", "2024-02-01"),
            ("4", "stays", "2023-01-01", None),
            ("5", "back", "2023-01-01", "2024-02-01"),
            ("6", "back", "2024-03-15", None),
        ],
        columns=["account_id", "client_id", "opened_at", "closed_at"],
    )
    tables = {
        "transactions": create_daily_events("4").rename(columns={"client_id": "account_id"}),
        "accounts": accounts,
    }
    data = load(tables, churn={"delay_days": 5})
    assert get_closure_times(data, "closed_at") == {
        "gone": to_seconds("2024-03-01"),
        "back": to_seconds("2024-02-01"),
    }
    assert get_closure_times(data, "reported_at")["gone"] == to_seconds("2024-03-06")
    assert get_closure_times(data, "reopened_at") == {
        "gone": NEVER,
        "back": to_seconds("2024-03-15"),
    }
    assert set(data.nodes["id"][data.transactions["node"]]) == {"stays"}
    assert get_closure_times(load(tables, "2024-03-10"), "reopened_at")["back"] == NEVER


def test_a_blank_or_a_missing_column_keeps_an_opt_out(tmp_path):
    create_daily_events("abc").to_csv(tmp_path / "transactions.csv", index=False)
    (tmp_path / "clients").mkdir()
    (tmp_path / "clients/1.csv").write_text(
        "client_id,do_not_contact,city\na,yes,Brno\nb,yes,Linz\nc,no,Pisa\n"
    )
    (tmp_path / "clients/2.csv").write_text("client_id,assets\na,10\n")
    (tmp_path / "clients/3.csv").write_text(
        "client_id,valid_from,do_not_contact,bill\na,2024-02-01,,5\nb,2024-02-01,no,6\nc,2024-04-01,yes,7\n"
    )
    data = load(tmp_path, "2024-03-01")
    # The opt-out of b is undated and in another file, so its "no" is not known to be later.
    assert get_node_column(data, "do_not_contact") == {"a": True, "b": True, "c": True}
    assert data.get_latest_attributes().loc[0].to_dict() == {
        "assets": 10,
        "bill": 5,
        "city": "Brno",
    }


@pytest.mark.parametrize(
    ("closed", "still_open"),
    [
        (20240301, 99991231),
        (1709251200, 253402300799),
        (45352, 2958465),
        (2024030100, 0),
        ("1/3/2024", "31/12/9999"),
    ],
)
def test_placeholder_closing_dates_mean_still_open(closed, still_open):
    clients = pd.DataFrame(
        {"client_id": list("abc"), "closed_at": [closed, still_open, still_open]}
    )
    data = load({"transactions": create_daily_events("abc"), "clients": clients})
    assert get_closure_times(data, "closed_at") == {"a": to_seconds("2024-03-01")}


@pytest.mark.parametrize(
    "products", ["a; b", "a|b", '["a", "b"]', ["a", "b"], np.array(["a", "b"])]
)
def test_shock_product_lists_are_parsed(products):
    shocks = pd.DataFrame({"time": ["2024-02-01", "2024-03-01"], "products": [products, None]})
    data = load({"transactions": create_daily_events("x"), "shocks": shocks})
    assert list(data.shocks["products"]) == [["a", "b"], []]


def test_attribute_types_are_inferred():
    clients = pd.DataFrame(
        {
            "client_id": list("abc"),
            "Monthly Fee": ["1.234,50", "7,25", "n/a"],
            "area": ["007", "12", "13"],
            "phone": ["44123", "44124", "44125"],
            "age": ["31", "45", "forty"],
        }
    )
    data = load({"transactions": create_daily_events("abc"), "clients": clients})
    attributes = data.get_latest_attributes()
    np.testing.assert_equal(attributes["monthly_fee"].to_numpy(), [1234.5, 7.25, np.nan])
    for name in ("area", "phone", "age"):
        assert list(attributes[name]) == list(clients[name])
    assert any(
        "'age' is read as text" in note and "'forty'" in note for note in data.metadata.notes
    )


def test_with_only_links_every_on_network_node_is_a_client():
    calls = (
        create_daily_events("abx", 120).rename(columns={"client_id": "source"}).assign(target="a")
    )
    data = load({"links": calls.assign(source_off_network=calls["source"] == "x")})
    assert list(data.nodes["id"][labels.get_at_risk_nodes(data)]) == ["a", "b"]
    assert (data.rule.kind, data.rule.days) == ("inactivity", 30)


def test_links_to_an_excluded_hub_become_self_loops():
    calls = pd.DataFrame(
        {"source": ["a", "desk", "b"], "target": ["desk", "b", "a"], "time": "2024-01-01"}
    )
    data = load({"links": calls}, settings={"leave_out": ["desk"]})
    assert list(data.nodes["id"]) == ["a", "b"]
    assert data.links[["source", "target"]].to_numpy().tolist() == [[0, 0], [1, 0]]
