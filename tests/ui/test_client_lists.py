"""Compare the client lists and the Client page with the run's scores, plan and campaigns."""

import io

import networkx as nx
import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.formatting import format_percent
from tests.ui.rendering import render_page


@pytest.mark.parametrize(
    ("page_name", "key", "state", "condition"),
    [
        ("overview", "movers", {}, "risk > previous_risk"),
        ("segments", "ranked", {}, "risk >= 0"),
        ("segments", "members", {"segments_tab": "Communities"}, "community == 0"),
        ("policy_shocks", "shock_clients", {"shock_tab": "Who is sensitive"}, "policy_impact > 0"),
    ],
)
def test_a_sort_and_the_footer_cover_the_whole_list(demo_run, page_name, key, state, condition):
    client_ids = sorted(demo_run.scores().query(condition)["client_id"], reverse=True)
    page = render_page(demo_run, page_name, state, community="1", **{f"sort_{key}": "-client_id"})
    key = key.replace("_", "%5F")
    assert page.get_table_texts(key)["Client"] == client_ids[:200]
    assert f"first 200 of {len(client_ids):,} rows" in page.components[f"clients:{key}"]["footer"]


def test_network_totals_and_files_cover_the_nodes_that_are_not_drawn(demo_run):
    scores = demo_run.scores().set_index("node")
    hub = scores.nlargest(1, "contacts").iloc[0]
    edges = demo_run.sql("FROM ties WHERE cutoff = $date", date=demo_run.manifest.as_of)
    contacts = scores.reindex(edges["contact"][edges["node"] == hub.name].unique())
    page = render_page(demo_run, "client", {"ego_limit": 25}, client=hub["client_id"])
    mean_risk = format_percent(contacts["risk"].mean())
    assert f"**{len(contacts)} contacts** · mean risk {mean_risk}" in page.text

    stem, client_ids = f"{hub['client_id']}-1-hop", set(contacts["client_id"].dropna())
    graph = nx.read_graphml(io.BytesIO(page.download_file(f"network-{stem}.*graphml")))
    assert client_ids <= {label for _, label in graph.nodes(data="label")}
    html = page.download_file(f"network-{stem}.*html")
    assert all(f"<td>{client_id}</td>" in html for client_id in client_ids)
    contactable_ids = contacts["client_id"].dropna()[contacts["suppression_reason"].isna()]
    assert set(page.download_ids(f"contacts-{stem}")) == set(contactable_ids)


def test_the_client_page_shows_the_planned_action_and_past_campaigns(demo_workspace, tmp_path):
    run = churnviz.open_run(demo_workspace)
    planned_ids = churnviz.plan(run).clients["client_id"]
    unplanned = run.scores().query("suppression_reason.isna() and client_id not in @planned_ids")
    treated_id, holdout_id = planned_ids[0], unplanned["client_id"].iloc[0]
    client_ids = [treated_id, holdout_id, *planned_ids[1:39]]
    table = {"client_id": client_ids, "time": "2025-03-01", "action": ["Call", "control"] * 20}
    pd.DataFrame(table).to_csv(tmp_path / "past.csv", index=False)
    (tmp_path / "outcomes.csv").write_text(f"client_id,reached\n{treated_id},no\n")
    for command, file in (("import", "past.csv"), ("outcomes", "outcomes.csv")):
        arguments = [command, "past", str(tmp_path / file), f"--workspace={demo_workspace}"]
        assert CliRunner().invoke(app, ["campaign", *arguments]).exit_code == 0

    plan = churnviz.plan(run)
    offer = plan.clients.set_index("client_id").loc[treated_id]
    [action] = [action for action in plan.by_action if action.key == offer["action"]]
    treated, held_out = (
        render_page(run, "client", {"client_tab": "Details"}, client=client_id).text.replace(
            "\\", ""
        )
        for client_id in (treated_id, holdout_id)
    )
    assert f"**{action.name}.**" in treated and f"{offer['value']:,.0f} of lifetime" in treated
    assert "1 Mar 2025 · Call · not reached" in treated
    assert "qualifies for no action" in held_out and "1 Mar 2025 · held out" in held_out
