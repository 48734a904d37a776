import json
import re
from urllib.parse import parse_qs, urlsplit

import networkx as nx
import pandas as pd
import pytest
from playwright.sync_api import expect

import churnviz

NAME = '</script><img src="http://a.example/x.png" onerror="window.broken=1"> **b** [c](href)'
UNUSUAL_IDS = ["007", "7", "9007199254740993123", "<b>x</b> *y*"]


def get_canvas_nodes(page):
    """Return the canvas nodes by client id, each with its `screen` position."""
    root = page.locator(".network")
    root.locator("canvas").scroll_into_view_if_needed()
    nodes = root.evaluate("""({ view }) => [...view.nodes.values()].map(node =>
        ({ ...node, screen: view.network.canvasToDOM(view.network.getPosition(node.id)) }))""")
    return {node["client"]: node for node in nodes}


def wait_for_centre(page, client):
    page.wait_for_function(
        "([root, id]) => [...root.view.nodes.values()].some(n => n.centre && n.client === id)",
        arg=[page.locator(".network").element_handle(), client],
    )


def click_node(tab, client):
    position = get_canvas_nodes(tab.page)[client]["screen"]
    with tab.expect_rerun() as page:
        page.locator(".network canvas").click(position=position)
    expect(page).to_have_url(re.compile("client="), timeout=60_000)


def read_tooltip(page, client):
    page.locator(".network canvas").hover(position=get_canvas_nodes(page)[client]["screen"])
    page.locator(".vis-tooltip").wait_for()
    return page.locator(".vis-tooltip").inner_text()


@pytest.fixture
def markup_workspace(demo_workspace):
    """The demo, with `UNUSUAL_IDS` for one client and three contacts, and markup in names."""
    run = churnviz.open_run(demo_workspace)
    nodes = run.sql(
        """SELECT node, list(DISTINCT contact ORDER BY contact) AS contacts FROM ties
        WHERE cutoff = $today AND contact IN (SELECT node FROM scores)
          AND node IN (SELECT node FROM scores WHERE contacts < 8)
        GROUP BY node HAVING count(DISTINCT contact) >= 3 ORDER BY node LIMIT 1""",
        today=run.manifest.as_of,
    ).iloc[0]
    ids = dict(zip([nodes["node"], *nodes["contacts"]], UNUSUAL_IDS, strict=False))
    for path, column in (("data/nodes", "id"), ("scores", "client_id")):
        table = pd.read_parquet(run.directory / f"{path}.parquet")
        table[column] = table["node"].map(ids).fillna(table[column])
        table.to_parquet(run.directory / f"{path}.parquet")
    attributes = run.directory / "client_attributes.parquet"
    pd.read_parquet(attributes).assign(name=NAME).to_parquet(attributes)
    manifest = json.loads((run.directory / "manifest.json").read_text())
    manifest["about"]["link_kinds"] = [f"<i>{kind}</i>" for kind in manifest["about"]["link_kinds"]]
    (run.directory / "manifest.json").write_text(json.dumps(manifest))
    return demo_workspace


def test_a_click_recentres_the_graph_and_markup_is_escaped(
    open_dashboard, markup_workspace, tmp_path
):
    tab = open_dashboard(markup_workspace)
    page = tab.open_page("client", client="007")
    assert [get_canvas_nodes(page)[client]["label"] for client in UNUSUAL_IDS] == UNUSUAL_IDS
    assert read_tooltip(page, "7").splitlines()[:2] == ["7", NAME]
    assert "<i>transfer</i>" in page.locator(".network .legend").inner_text()
    for client in UNUSUAL_IDS[2:]:
        click_node(tab, client)
        wait_for_centre(page, client)
        assert parse_qs(urlsplit(page.url).query)["client"] == [client]
        tab.click_element("Back to 007")
        wait_for_centre(page, "007")

    graph = nx.read_graphml(tab.download_file("GraphML"))
    assert [graph.nodes[f"c:{client}"]["label"] for client in UNUSUAL_IDS] == UNUSUAL_IDS
    assert graph.nodes["c:7"]["name"] == NAME

    path = tmp_path / "network.html"
    path.write_bytes(tab.download_file("HTML").read_bytes())
    assert page.evaluate("window.broken") is None
    tab.context.set_offline(True)
    page.goto(path.as_uri())
    assert page.get_by_role("heading").inner_text() == "The network of 007"
    assert [get_canvas_nodes(page)[client]["label"] for client in UNUSUAL_IDS] == UNUSUAL_IDS
    assert read_tooltip(page, UNUSUAL_IDS[2]).splitlines()[:2] == [UNUSUAL_IDS[2], NAME]
    assert page.evaluate("window.broken") is None


@pytest.mark.slow
def test_a_hub_is_truncated_and_node_positions_are_stable_across_dates(dashboard, demo_run):
    hub = demo_run.scores().nlargest(1, "contacts").iloc[0]
    page = dashboard.open_page("client", client=hub["client_id"], ego_limit=50)
    assert f"{hub['contacts']} contacts · mean risk" in dashboard.get_text()
    graph = nx.read_graphml(dashboard.download_file("GraphML"))
    assert len(graph) > hub["contacts"] > len(get_canvas_nodes(page))
    assert f"Drawing {len(get_canvas_nodes(page)) - 1} of {len(graph) - 1}" in dashboard.get_text()
    today = get_canvas_nodes(page)
    with dashboard.expect_rerun():
        page.get_by_role("slider", name="Date").press("ArrowLeft")
    earlier = get_canvas_nodes(page)
    shared = today.keys() & earlier.keys()
    assert 10 < len(shared) < len(earlier)
    assert all((today[c]["x"], today[c]["y"]) == (earlier[c]["x"], earlier[c]["y"]) for c in shared)


@pytest.mark.slow
def test_a_client_without_links_is_shown_with_their_products(dashboard, demo_run):
    isolated = demo_run.scores().query("contacts == 0 and products > 0").iloc[0]
    page = dashboard.open_page("client", client=isolated["client_id"])
    assert "No contacts" in dashboard.get_text()
    assert get_canvas_nodes(page)[None]["shape"] == "square"


@pytest.mark.slow
def test_the_map_opens_a_community_and_its_graph_a_client(dashboard, demo_run):
    members = demo_run.scores().groupby("community")["client_id"].agg(set).drop(-1)
    largest = members.map(len).idxmax()
    page = dashboard.open_page("segments", segments_tab="Communities")
    assert "58%" in dashboard.get_text() and "41%" in dashboard.get_text()
    marker = page.locator(".scatterlayer .point").first
    marker.hover(force=True)
    with dashboard.expect_rerun():
        marker.click(force=True)
    assert f"Community {largest + 1}" in dashboard.get_text()
    assert set(get_canvas_nodes(page)) <= members[largest]
    client = next(iter(get_canvas_nodes(page)))
    click_node(dashboard, client)
    expect(page.get_by_role("heading", name=f"Client {client}")).to_be_visible(timeout=60_000)


@pytest.mark.slow
def test_the_spread_tests_rerun_with_other_settings(dashboard, demo_run):
    page = dashboard.open_page("network_effects")
    analysis = demo_run.document("network")
    assert analysis["sentence"] in dashboard.get_text()
    for title, expected in (("By tie", "Where it is strongest"), ("Homophily", "By chance alone")):
        dashboard.click_element(title, role="tab")
        assert expected in dashboard.get_text()
    dashboard.click_element("Test again", role="tab")
    page.get_by_role("spinbutton", name="Period, in days").fill("45")
    page.get_by_role("spinbutton", name="Rewired draws").fill("20")
    dashboard.click_element("Run the tests")
    page.get_by_text("Testing whether leaving spreads").wait_for()
    page.get_by_text("8 periods of 45 days").wait_for()
    page.reload()
    dashboard.click_element("Back to the build's answer")
    page.get_by_text("12 periods of 30 days").wait_for()
