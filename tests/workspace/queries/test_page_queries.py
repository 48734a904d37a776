"""Compare the queries of the Overview, Segments, Client and Models pages with plain pandas."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.data.dataset import get_activity
from churnviz.data.labels import get_exits
from churnviz.data.rule import ChurnRule
from churnviz.data.timestamps import DAY, NEVER
from churnviz.workspace.queries import client, monitoring, overview
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.client_index import (
    ClientIndex,
    ClientSelection,
    get_stored_thresholds,
)
from churnviz.workspace.queries.drivers import compute_risk_steps
from churnviz.workspace.queries.search import find_matching_nodes
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy


def copy_run(run, name, manifest=None, **tables):
    """Copy `run` to the id `name`, replacing `manifest` fields and `tables`."""
    directory = shutil.copytree(run.directory, run.directory.with_name(name))
    run.manifest.model_copy(update={"id": name, **(manifest or {})}).save(directory)
    for table, rows in tables.items():
        rows.to_parquet(directory / f"{table}.parquet")
    return Run(directory)


def test_the_top_decile_rate_averages_over_ties():
    score = pd.Series([9, 5, 5, 5, 5] + [0] * 15)
    churned = pd.Series([1, 1, 0, 0, 0] + [1] * 15)
    assert overview.compute_top_decile_rate(score, churned) == (1 + 0.25) / 2


def test_the_backtest_ignores_training_periods(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    history = run.sql("FROM history")
    finished = history.dropna(subset="label")
    unseen = sorted(finished["cutoff"].unique())[-3]
    history["in_sample"] = history["cutoff"] != unseen
    run = copy_run(run, "other", history=history)
    period = finished[finished["cutoff"] == unseen]
    record = overview.compute_backtest(run)
    assert record.start == unseen
    assert record.base_rate == pytest.approx(period["label"].mean())
    assert record.by_risk == pytest.approx(
        period.nlargest(record.selected_count, "risk")["label"].mean()
    )


def test_totals_sum_the_selected_risk(demo_run):
    scores, result = demo_run.scores(), overview.compute_totals(demo_run.with_risk("tgn"))
    margin = scores["annual_value"].fillna(scores["annual_value"].median()).clip(lower=0)
    assert result.expected_churners == pytest.approx(scores["risk_tgn"].sum())
    assert result.value_at_risk == pytest.approx((scores["risk_tgn"] * margin).sum())


def test_a_filtered_list_equals_the_same_filter_in_pandas(demo_run):
    scores, index = demo_run.scores(), ClientIndex(demo_run)
    branch = scores["branch"].mode()[0]
    thresholds = replace(get_stored_thresholds(demo_run), hub_contacts=6)
    conditions = (FieldFilter("Branch", among=(branch,)), FieldFilter("Assets", low=2000))
    matching = scores[(scores["branch"] == branch) & (scores["assets"] >= 2000)]
    hubs = matching[matching["contacts"] >= 6]
    expected = hubs[(hubs["risk"] >= 0.01) & (hubs["risk"] < 0.05)]

    selection = ClientSelection(thresholds, conditions, ("hub",), (1, 5))
    table = index.build_table(
        index.select_rows(selection, SuppressionPolicy.from_run(demo_run)), thresholds
    )
    assert len(expected) > 20
    assert table["client_id"].tolist() == expected["client_id"].tolist()
    bins = index.compute_distribution(thresholds, conditions)
    assert bins["leavers"].sum() == pytest.approx(matching["risk"].sum())
    assert bins.query("segment == 'hub' and low >= 1 and high <= 5")["clients"].sum() == len(
        expected
    )


def test_the_community_filter_is_one_based(demo_run):
    index, thresholds = ClientIndex(demo_run), get_stored_thresholds(demo_run)
    selection = ClientSelection(thresholds, (FieldFilter("Community", among=("1",)),))
    rows = index.select_rows(selection, SuppressionPolicy.from_run(demo_run))
    expected = demo_run.scores().query("community == 0")["client_id"]
    assert index.build_table(rows, thresholds)["client_id"].tolist() == expected.tolist() != []


def test_the_row_limit_counts_only_contactable_clients(demo_run):
    index, thresholds = ClientIndex(demo_run), get_stored_thresholds(demo_run)
    selection = ClientSelection(thresholds, by_value=True, first=300)
    table = index.build_table(
        index.select_rows(selection, SuppressionPolicy.from_run(demo_run)), thresholds
    )
    consenting_nodes = demo_run.sql("SELECT node FROM nodes WHERE NOT do_not_contact")["node"]
    assert table["node"].isin(consenting_nodes).sum() == 300 < len(table)
    assert table["value_at_risk"].is_monotonic_decreasing
    stored = demo_run.scores().set_index("client_id")["segment"]
    assert table["segment"].tolist() == stored[table["client_id"]].tolist()


def test_any_column_name_can_be_filtered_on_and_searched(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    nodes = run.scores()["node"]
    columns = {"risk": 1.0, 'a" FROM $x; --': "Ann O'Neil 100%", "community": "north"}
    run = copy_run(run, "other", client_attributes=pd.DataFrame({"node": nodes[:2], **columns}))
    index, thresholds = ClientIndex(run), get_stored_thresholds(run)
    for condition in (
        FieldFilter("Risk", low=1),
        FieldFilter('A" FROM $x; --', containing="o'neil 100%"),
        FieldFilter("Community (clients table)", among=("north",)),
    ):
        rows = index.select_rows(
            ClientSelection(thresholds, (condition,)), SuppressionPolicy.from_run(run)
        )
        assert rows.tolist() == [0, 1]
    assert len(find_matching_nodes(run, "O'Neil")) == 2


@pytest.mark.parametrize("source", ["served", "tgn"])
def test_the_waterfall_ends_at_the_selected_risk(demo_run, source):
    run = demo_run.with_risk(source)
    for row in run.scores().iloc[[0, 50, -1]].itertuples():
        assert compute_risk_steps(run, row.node)["after"].iloc[-1] == pytest.approx(
            row.risk, rel=0.01
        )


def test_external_scores_order_the_list(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    scores = run.scores().assign(reasons_current="")
    scores["risk_current"] = (1 - scores["risk"]).where(scores.index > 0)
    run = copy_run(run, "other", scores=scores).with_risk("current")
    assert ClientIndex(run).clients["risk"].iloc[0] == scores["risk_current"].max()
    assert client.find_client(run, scores["client_id"][0]).status == "unscored"
    assert compute_risk_steps(run, int(scores["node"][1])).empty


def test_a_churner_has_an_exit_date_and_all_events(demo_run):
    data = demo_run.dataset()
    node, closed_at = map(int, data.closures[["node", "closed_at"]].iloc[-1])
    result = client.find_client(demo_run, data.nodes["id"][node])
    assert (result.status, result.churned_at) == ("left", closed_at)
    links = data.links[["source", "target"]].eq(node).any(axis="columns").sum()
    events = client.query_activity(demo_run, node)["events"].sum()
    assert events == (data.transactions["node"] == node).sum() + links
    assert client.find_client(demo_run, "nobody") is None


def test_a_node_seen_only_in_links_is_an_outsider(demo_workspace):
    path = churnviz.open_run(demo_workspace).directory / "data" / "nodes.parquet"
    nodes = pd.read_parquet(path)
    caller = nodes.tail(1).assign(node=len(nodes), id="a rival's", enrolled_at=NEVER)
    pd.concat([nodes, caller]).to_parquet(path)
    assert client.find_client(churnviz.open_run(demo_workspace), "a rival's").status == "outsider"


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("rule", [ChurnRule("closure", 30), ChurnRule("inactivity", 14)])
def test_an_earlier_run_is_evaluated_by_id_against_the_labels(demo_workspace, rule, is_format_1):
    original = churnviz.open_run(demo_workspace)
    data, start = replace(original.dataset(), rule=rule), original.manifest.as_of - 60 * DAY
    run = copy_run(original, "now", {"rule": rule}, exits=get_exits(data))
    data.tenures.to_frame().to_parquet(tenures_path := run.directory / "data" / "tenures.parquet")
    if is_format_1:
        tenures_path.unlink()
    past_scores = run.sql("SELECT node, risk FROM history WHERE cutoff = $start", start=start)
    stop = start + rule.days * DAY
    churned = past_scores["node"].isin(data.closures["node"][data.closures["closed_at"] < stop])
    if rule.kind == "inactivity":
        churned = ~past_scores["node"].isin(get_activity(data, start, stop)[0])
    scores = past_scores.assign(
        client_id=data.nodes["id"].to_numpy()[past_scores["node"]], node=past_scores.index
    )
    scores.loc[len(scores)] = {"node": len(scores), "risk": 0.9, "client_id": "erased since"}
    earlier = copy_run(run, "before", {"as_of": start}, scores=scores)

    assert [other.id for other in monitoring.select_earlier_runs(run, [run, earlier])] == ["before"]
    result = monitoring.evaluate_earlier_run(run, earlier)
    assert (result.client_count, result.missing_count, result.churner_count) == (
        len(past_scores),
        1,
        churned.sum(),
    )
    assert result.roc_auc == pytest.approx(roc_auc_score(churned, past_scores["risk"]))
    unfinished = copy_run(run, "recent", {"as_of": run.manifest.as_of - DAY})
    assert monitoring.evaluate_earlier_run(run, unfinished) is None


def test_drift_detects_only_the_changed_feature(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    features = run.sql("FROM inputs")
    changed = features.groupby("feature")["value"].nunique().idxmax()
    features.loc[features["feature"] == changed, "value"] = None
    table = monitoring.compute_drift(run, copy_run(run, "before", inputs=features))
    assert table.loc[table["stability"] > 0.001, "name"].tolist() == [changed]


def test_psi_ignores_noise_and_detects_drift_in_a_mostly_zero_feature():
    rng = np.random.default_rng(0)
    one, other = (pd.Series(rng.normal(size=5000)) for _ in range(2))
    assert monitoring.compute_psi(one, other) < 0.02 < 0.25 < monitoring.compute_psi(one, other + 1)
    assert monitoring.compute_psi((one > 2) * 1.0, (other > 0) * 1.0) > 0.25
