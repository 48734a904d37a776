"""A client's annual margin and its currency, from the transactions to the pages and exports."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.spending import classify_negative_amounts, compute_spending, select_last_year
from churnviz.errors import InputError
from churnviz.retention.presets import BEST
from churnviz.workspace.export import build_scores_export
from churnviz.workspace.queries.client_index import ClientIndex
from churnviz.workspace.queries.value import get_value_measure
from churnviz.workspace.run import Run, write_table
from tests.ui.rendering import render_page


def build_transactions(*amounts_by_node):
    rows = [(node, amount) for node, amounts in enumerate(amounts_by_node) for amount in amounts]
    table = pd.DataFrame(rows, columns=["node", "amount"]).assign(product=-1)
    return duckdb.from_df(table.astype({"amount": float}))


def copy_run(run, directory, change_scores, format=2, **metadata):
    """Return a copy of `run` with changed scores, format and data set metadata."""
    workspace = shutil.copytree(run.workspace, directory / "workspace")
    run_directory = workspace / "runs" / run.id
    write_table(run_directory, "scores", change_scores(run.sql("FROM scores")))
    manifest = run.manifest.model_dump()
    manifest |= {"format": format, "about": manifest["about"] | metadata}
    type(run.manifest).model_validate(manifest).save(run_directory)
    return Run(run_directory)


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        ([[10] * 9, [5, 77_000, -77_000]], [90, 5]),
        ([[10] * 9 + [-3], [-1, 0.5], [20] * 9 + [-7]], [87, 0, 173]),
        ([[40, 25, -40], [30, -30, 60, -60]], [25, 0]),
        ([[1000, -200, -300, -45], [500, -500, 500, -20]], [1000, 1000]),
        ([[100] * 11 + [-800]], [1100]),
    ],
    ids=["cancelled order", "partial refunds", "frequent returns", "current account", "savings"],
)
def test_refunds_are_netted_and_withdrawals_are_not(amounts, expected):
    assert compute_spending(build_transactions(*amounts)).sort_index().tolist() == expected


def test_the_setting_overrides_the_inference():
    assert compute_spending(build_transactions([100, -30]), "refunds").tolist() == [70]
    assert compute_spending(build_transactions([100, -100]), "withdrawals").tolist() == [100]


def test_real_shop_has_refunds_and_real_bank_has_withdrawals(real_data):
    shop = duckdb.read_parquet(str(real_data / "online-retail" / "*.parquet"))
    shop = shop.filter("CustomerID IS NOT NULL").select("""CustomerID::INT AS node,
        epoch(InvoiceDate) AS time, StockCode AS product, Quantity * UnitPrice AS amount""")
    end = int(pd.Timestamp("2011-03-01").timestamp())
    assert compute_spending(select_last_year(shop.filter(f"time < {end}"), end))[12346] < 200
    bank = duckdb.read_csv(str(real_data / "berka" / "trans.asc")).select(
        "account_id AS node, 0 AS product, if(type = 'PRIJEM', amount, -amount) AS amount"
    )
    assert classify_negative_amounts(bank) == "withdrawals"


def test_format_1_spending_is_netted_when_read(small_run, tmp_path):
    run = copy_run(
        small_run,
        tmp_path,
        lambda scores: scores.assign(annual_value=np.nan, assets=np.nan, spend_year=9_050.0),
        format=1,
    )
    node, client_id = small_run.sql("SELECT node, client_id FROM scores").iloc[3]
    order = {"node": node, "time": run.manifest.as_of - 1, "product": 0}
    transactions = pd.DataFrame(order | {"amount": [50.0, 9_000, -9_000]})
    write_table(run.directory / "data", "transactions", transactions.assign(automatic=False))
    exported = build_scores_export(run).set_index("client_id")
    assert exported["annual_margin"][client_id] == exported["annual_margin"].sum() == 5
    assert exported["is_margin_assumed"].all()


@pytest.mark.parametrize("column", ["annual_value", "assets", "spend_year"])
def test_list_export_and_plan_share_one_margin(small_run, tmp_path, column):
    def keep_column(scores):
        values = np.resize([np.nan, -50, 1_000, 2_000, 7_000], len(scores))
        blanks = dict.fromkeys(["annual_value", "assets", "spend_year"], np.nan)
        return scores.assign(**blanks | {column: values if column != "spend_year" else 700.0})

    run = copy_run(small_run, tmp_path, keep_column)
    stored = run.sql("FROM scores").set_index("client_id")[column]
    expected = stored.fillna(stored.median())
    if column != "annual_value":
        expected = expected.clip(lower=0) * {"assets": 0.01, "spend_year": 0.1}[column]
    exported = build_scores_export(run).set_index("client_id")
    forecast = churnviz.plan(run).candidates.forecast
    planned = pd.Series(forecast.margins.yearly, forecast.portfolio.client_id)
    for margins in (exported["annual_margin"], planned):
        assert margins[expected.index].tolist() == pytest.approx(expected.tolist())
    assert ClientIndex(run).clients["value_at_risk"].tolist() == pytest.approx(
        (exported["risk"] * exported["annual_margin"]).tolist()
    )
    assert "assumed" in get_value_measure(run).note


@pytest.mark.parametrize(
    ("currency", "label", "expected"),
    [("£", "", "£"), ("£", "$", "£"), ("", "", ""), ("", "€", ""), ("", "$", "$")],
)
def test_a_plan_uses_the_currency_of_the_data_set(small_run, tmp_path, currency, label, expected):
    run = copy_run(small_run, tmp_path, lambda scores: scores, currency=currency, simulated=False)
    plan = churnviz.plan(run, 100, BEST.copy_with(currency=label))
    assert plan.to_summary()["currency"] == expected
    assert get_value_measure(run).format(1_250) == f"{currency}1,250"


def test_currency_setting_is_validated(small_bank):
    assert churnviz.load(small_bank, settings={"currency": "Kč"}).metadata.currency == "Kč"
    with pytest.raises(InputError, match="currency"):
        churnviz.load(small_bank, settings={"currency": "<b>"})


def test_every_page_marks_an_assumed_margin_and_has_the_currency(small_run, tmp_path):
    run = copy_run(small_run, tmp_path, lambda s: s.assign(annual_value=np.nan), currency="£")
    for name, query in (("overview", {}), ("segments", {}), ("client", {"client_tab": "Activity"})):
        tiles = render_page(run, name, **query).tiles.items()
        texts = [" ".join([label, *tile]) for label, tile in tiles]
        money_texts = [text for text in texts if "£" in text]
        assert money_texts and all("assumed" in text for text in money_texts), name
