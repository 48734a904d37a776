import io
from dataclasses import replace

import networkx as nx
import pandas as pd
import pytest

from churnviz.charts.network import to_graph, to_graphml
from churnviz.data.timestamps import DAY
from churnviz.graph.layout import compute_layout
from churnviz.graph.segments import SegmentThresholds
from churnviz.workspace.queries.communities import (
    query_community_members,
    query_community_numbers,
    rank_hubs,
    summarize_communities,
)
from churnviz.workspace.queries.subgraph import (
    SubgraphOptions,
    build_community_network,
    build_ego_network,
    describe_direct_links,
    list_stored_dates,
)
from churnviz.workspace.queries.value import select_value_measure


@pytest.fixture(scope="module")
def data(demo_run):
    return demo_run.dataset()


@pytest.fixture(scope="module")
def hub(demo_run):
    return int(demo_run.scores().nlargest(1, "contacts")["node"].iloc[0])


def build_expected_graph(data, date, kind=None):
    """Build the multigraph at `date`, with one edge for each link event."""
    links = data.links[(data.links["time"] < date) & (data.links["source"] != data.links["target"])]
    is_permanent = links["kind"] == data.metadata.link_kinds.index("referral")
    links = links[is_permanent | (links["time"] >= date - 90 * DAY)]
    links = links if kind is None else links[links["kind"] == kind]
    return nx.from_pandas_edgelist(links, create_using=nx.MultiGraph)


def test_two_hops_at_an_earlier_date_equal_networkx(demo_run, data):
    date = list_stored_dates(demo_run)[-4]
    graph = build_expected_graph(data, date)
    node = next(n for n in graph if 20 < len(nx.ego_graph(graph, n, 2)) < 60)
    subgraph = build_ego_network(demo_run, node, SubgraphOptions(date, hops=2))
    nodes = subgraph.nodes.set_index("node")
    assert nodes["hop"].to_dict() == nx.single_source_shortest_path_length(graph, node, 2)
    assert len(subgraph.all_nodes) == subgraph.drawn_count == len(nodes) - 1
    assert (subgraph.edges["sent"] + subgraph.edges["received"]).sum() == nx.ego_graph(
        graph, node, 2
    ).size()
    risks = demo_run.sql("FROM history WHERE cutoff = $date", date=date).set_index("node")["risk"]
    pd.testing.assert_series_equal(
        nodes["risk"], risks.reindex(nodes.index), check_index_type=False
    )


def test_an_exit_shows_only_once_it_is_known(demo_run, data, hub):
    dates = list_stored_dates(demo_run)
    for before, date in zip(dates[-4:], dates[-3:], strict=False):
        nodes = build_ego_network(demo_run, hub, SubgraphOptions(date, limit=300), before).nodes
        has_exited = data.nodes.index.isin(data.closures.query("reported_at < @date")["node"])
        assert nodes["left_at"].notna().tolist() == has_exited[nodes["node"]].tolist()
        lost = set(build_expected_graph(data, before)[hub]) - set(
            build_expected_graph(data, date)[hub]
        )
        assert set(nodes.loc[nodes["former"], "node"]) == {
            node for node in lost if has_exited[node]
        }
    assert nodes["left_at"].notna().any()


def test_filters_and_the_node_limit(demo_run, data, hub):
    options = SubgraphOptions(demo_run.manifest.as_of, select_value_measure(demo_run), limit=25)
    graph = build_expected_graph(data, options.date)
    risks = demo_run.scores().set_index("node")["risk"].reindex(list(graph[hub]))
    capped = build_ego_network(demo_run, hub, replace(options, order="risk"))
    assert (capped.drawn_count, len(capped.all_nodes)) == (25, len(graph[hub]))
    assert capped.nodes["risk"][1:].tolist() == risks.nlargest(25).tolist()

    wide = build_ego_network(demo_run, hub, replace(options, hops=2))
    assert len(wide.all_nodes) == len(nx.ego_graph(graph, hub, 2)) - 1
    assert wide.drawn_count == 25
    assert nx.is_weakly_connected(to_graph(wide, data.metadata.link_kinds))

    kind = data.metadata.link_kinds.index("transfer")
    strong = build_ego_network(
        demo_run, hub, replace(options, kinds=(kind,), min_strength=3, limit=300)
    )
    transfers = build_expected_graph(data, options.date, kind)[hub]
    assert set(strong.nodes["node"][1:]) == {n for n in transfers if len(transfers[n]) >= 3}


@pytest.mark.parametrize("limit", [25, 150])
def test_two_hops_draw_the_riskiest_and_list_everyone(demo_run, data, hub, limit):
    options = SubgraphOptions(demo_run.manifest.as_of, hops=2, order="risk", limit=limit)
    graph = nx.ego_graph(build_expected_graph(data, options.date), hub, 2)
    risks = demo_run.scores().set_index("node")["risk"].reindex(sorted(set(graph) - {hub}))
    subgraph = build_ego_network(demo_run, hub, options)
    assert len(risks) > limit == subgraph.drawn_count
    assert subgraph.all_nodes["risk"].dropna().tolist() == sorted(risks.dropna(), reverse=True)
    # At worst, each of the riskiest needs its own first-hop node.
    assert set(risks.nlargest(limit // 2).index) <= set(subgraph.nodes["node"])
    assert nx.is_weakly_connected(to_graph(subgraph, data.metadata.link_kinds))

    complete = build_ego_network(demo_run, hub, replace(options, limit=None))
    assert set(complete.nodes["node"]) == set(graph)
    assert (complete.edges["sent"] + complete.edges["received"]).sum() == graph.size()


def test_the_links_of_every_direct_contact_are_described(demo_run, data, hub):
    options = SubgraphOptions(demo_run.manifest.as_of, kinds=(0,), limit=25)
    contacts = build_expected_graph(data, options.date, kind=0)[hub]
    descriptions = describe_direct_links(demo_run, hub, options)
    assert descriptions.str.startswith(f"{data.metadata.link_kinds[0]}: ").all()
    counts = descriptions.str.extractall(r"(\d+) (?:in|out)")[0].astype(int).groupby(level=0).sum()
    assert counts.to_dict() == {contact: len(links) for contact, links in contacts.items()}


@pytest.mark.parametrize("source", ["served", "tgn"])
def test_community_numbers_have_no_gaps(demo_run, source):
    stored = sorted(set(demo_run.scores()["community"]) - {-1})
    assert stored[-1] >= len(stored)
    expected = {community: number for number, community in enumerate(stored, 1)}
    assert query_community_numbers(demo_run.with_risk(source)).to_dict() == expected
    summary = summarize_communities(demo_run.with_risk(source), None)
    assert summary.set_index("community")["number"].to_dict() == expected


def test_graphml_contains_clients_products_and_directed_links(demo_run, data, hub):
    options = SubgraphOptions(
        demo_run.manifest.as_of, select_value_measure(demo_run), include_products=True
    )
    subgraph = build_ego_network(demo_run, hub, options)
    subgraph.nodes.loc[1, "name"] = "<b>Ann\x0b & Bo</b>"
    graph = to_graph(subgraph, data.metadata.link_kinds)
    parsed = nx.read_graphml(io.BytesIO(to_graphml(graph, compute_layout(nx.Graph(graph)))))
    centre, first = (f"c:{client}" for client in subgraph.nodes["client_id"][:2])
    assert parsed.nodes[first]["name"] == "<b>Ann\ufffd & Bo</b>"
    out_edges = pd.DataFrame(attributes for *_, attributes in parsed.out_edges(centre, data=True))
    sent = out_edges.groupby("kind")["strength"].sum()
    recent = data.links[data.links["time"] >= options.date - 90 * DAY].query("source == @hub")
    assert sent["transfer"] == (recent["kind"] == data.metadata.link_kinds.index("transfer")).sum()
    assert sent["product"] == len(data.transactions.query("node == @hub and product >= 0"))


def test_community_and_hub_totals_match_the_scores(demo_run, data):
    value, scores = select_value_measure(demo_run), demo_run.scores().set_index("node")
    value_at_risk = scores["risk"] * scores["annual_value"].fillna(scores["annual_value"].median())
    summary = summarize_communities(demo_run, value)
    assert summary["clients"].sum() == (scores["contacts"] > 0).sum()
    largest = summary.iloc[0]
    member_rows = query_community_members(demo_run, int(largest["community"]), value)
    assert largest["value_at_risk"] == pytest.approx(
        value_at_risk[member_rows["node"]].sum(), rel=1e-4
    )
    subgraph = build_community_network(
        demo_run, int(largest["community"]), SubgraphOptions(data.end)
    )
    assert len(subgraph.all_nodes) == len(member_rows)
    assert set(subgraph.nodes["node"]) <= set(member_rows["node"])

    hubs = rank_hubs(demo_run, SegmentThresholds(60, None, "products"), value)
    graph = build_expected_graph(data, data.end)
    expected = [
        value_at_risk.reindex(list(graph[hub])).sum()
        for hub in scores.query("contacts >= 60").index
    ]
    assert hubs["value_around"].tolist() == pytest.approx(sorted(expected, reverse=True), rel=1e-4)
