"""Subgraphs of the network at a stored date: one client's ego network, or one community."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from churnviz.workspace.queries.node_lookup import get_node_details, get_node_edges
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run

NodeOrder = Literal["strength", "risk", "value", "exit"]

MAX_EXTRA_EDGES = 300
"""The limit on drawn node pairs, beyond each node's strongest edge towards the centre."""
MAX_PRODUCTS = 15

_ORDER_COLUMNS = {"strength": "strength", "risk": "risk", "value": "value", "exit": "left_at"}


@dataclass(frozen=True)
class SubgraphOptions:
    date: int
    value: ValueMeasure | None = None
    hops: int = 1
    kinds: tuple[int, ...] = ()
    """The link kinds to include; empty for all."""
    min_strength: int = 1
    order: NodeOrder = "strength"
    limit: int | None = 150
    """The maximum number of drawn contacts or members. None also lifts the other limits."""
    include_products: bool = False


@dataclass(frozen=True, eq=False)
class Subgraph:
    date: int
    nodes: pd.DataFrame
    """The drawn nodes: `node`, `client_id`, `name`, `hop` (0 for the centre), `strength`,
    `outsider`, `risk`, `segment`, `value`, `left_at`, and `former`: a contact at the previous date
    who has churned."""
    edges: pd.DataFrame
    """Each pair once for each kind: `node`, `contact`, `kind`, `sent`, `received`, `strength`."""
    holdings: pd.DataFrame
    """`node`, `product_id`, `transactions`."""
    all_nodes: pd.DataFrame
    """Every contact or member, drawn or not, in the requested order. Excludes the centre."""
    hidden_edge_count: int
    hidden_product_count: int

    @property
    def drawn_count(self) -> int:
        return int((self.nodes["hop"] > 0).sum())


def list_stored_dates(run: Run) -> list[int]:
    earlier = run.sql("SELECT DISTINCT cutoff FROM history")["cutoff"].tolist()
    return sorted({*earlier, run.manifest.as_of})


def count_contacts_by_date(run: Run, node: int) -> dict[int, int]:
    """Return the contact count of `node` at each stored date at which it has contacts."""
    query = "SELECT cutoff, count(DISTINCT contact) AS n FROM ties WHERE node = $node GROUP BY ALL"
    return run.sql(query, node=node).set_index("cutoff")["n"].sort_index().to_dict()


def build_ego_network(
    run: Run, node: int, options: SubgraphOptions, previous_date: int | None = None
) -> Subgraph:
    """Return `node` and its contacts within `options.hops`, sorted by `options.order`.

    Contacts at `previous_date` who have since churned are added, to distinguish an exit from an
    expired edge.
    """
    centre = pd.DataFrame({"node": [node], "strength": 0, "hop": 0, "former": False})
    direct = _find_contacts(run, options, centre).assign(hop=1, former=False)
    candidates = [centre, direct]
    if options.hops > 1:
        candidates.append(_find_contacts(run, options, direct).assign(hop=2, former=False))
    if previous_date is not None:
        earlier = _find_contacts(run, replace(options, date=previous_date), centre)
        candidates.append(earlier.assign(hop=1, former=True))
    nodes = _add_node_details(run, options, pd.concat(candidates).drop_duplicates("node"))
    contacts = nodes[(nodes["hop"] > 0) & (~nodes["former"] | nodes["left_at"].notna())]
    drawn = [nodes[nodes["hop"] == 0], contacts]
    if options.limit is not None:
        drawn[1:] = [
            _select_connected_nodes(run, options, contacts[~contacts["former"]]),
            contacts[contacts["former"]].head(options.limit // 5),
        ]
    return _assemble_subgraph(
        run, options, pd.concat(drawn, ignore_index=True), contacts, previous_date
    )


def build_community_network(run: Run, community: int, options: SubgraphOptions) -> Subgraph:
    """Return the current members of `community`, of which those with most contacts are drawn."""
    members = run.sql(
        "SELECT node, contacts AS strength FROM scores WHERE community = $community",
        community=community,
    )
    nodes = _add_node_details(run, options, members).assign(hop=1, former=False)
    return _assemble_subgraph(run, options, nodes[: options.limit], nodes, None)


def describe_direct_links(run: Run, node: int, options: SubgraphOptions) -> pd.Series:
    """Return the link counts of `node`, indexed by contact: "call: 3 out, 1 in"."""
    return run.sql(
        """SELECT contact, string_agg(coalesce(($kinds::VARCHAR[])[kind + 1], 'link') || ': '
                      || concat_ws(', ', format('{:,} out', nullif(sent, 0)),
                                   format('{:,} in', nullif(received, 0))),
                      ' · ' ORDER BY kind) AS links
           FROM edges GROUP BY contact""",
        edges=_filter_edges(run, options, pd.DataFrame({"node": [node]})),
        kinds=run.manifest.about.link_kinds,
    ).set_index("contact")["links"]


def _select_connected_nodes(
    run: Run, options: SubgraphOptions, contacts: pd.DataFrame
) -> pd.DataFrame:
    """Select the first `options.limit` of `contacts`, so that each has a path to the centre.

    A second-hop node promotes one of its first-hop contacts to the position just before its own.
    """
    ranks = pd.Index(contacts["node"])
    priority = np.arange(len(contacts), dtype=float)
    if options.hops > 1:
        is_first_hop = (contacts["hop"] == 1).to_numpy()
        edges = _filter_edges(run, options, contacts[is_first_hop])
        edges = edges.assign(
            parent=ranks.get_indexer(edges["node"]), child=ranks.get_indexer(edges["contact"])
        )
        edges = edges[(edges["child"] >= 0) & ~is_first_hop[edges["child"]]]
        edges = edges[edges["child"] < options.limit].sort_values("parent")
        if options.order == "strength":
            edges = edges.sort_values("strength", ascending=False, kind="stable")
        edges = edges.drop_duplicates("child")
        np.minimum.at(priority, edges["parent"].to_numpy(), edges["child"].to_numpy() - 0.5)
    return contacts.iloc[np.sort(np.argsort(priority, kind="stable")[: options.limit])]


def _find_contacts(run: Run, options: SubgraphOptions, nodes: pd.DataFrame) -> pd.DataFrame:
    strongest = _filter_edges(run, options, nodes).groupby("contact")["strength"].max()
    return strongest.rename_axis("node").reset_index()


def _filter_edges(
    run: Run, options: SubgraphOptions, nodes: pd.DataFrame, induced: bool = False
) -> pd.DataFrame:
    """Return the edges of `nodes` that match `options`; if `induced`, only internal ones, once."""
    node_ids = nodes["node"].to_numpy()
    edges = get_node_edges(run, options.date, node_ids)
    if induced:
        edges = edges[edges["contact"].isin(node_ids) & (edges["node"] < edges["contact"])]
    if options.kinds:
        edges = edges[edges["kind"].isin(options.kinds)]
    pair = np.cumsum(np.diff(edges[["node", "contact"]].to_numpy(), axis=0, prepend=-1).any(axis=1))
    strength = np.bincount(pair, edges["sent"] + edges["received"]).astype(int)[pair]
    return edges.assign(strength=strength)[strength >= options.min_strength]


def _add_node_details(run: Run, options: SubgraphOptions, nodes: pd.DataFrame) -> pd.DataFrame:
    """Join the node details at `options.date`, and sort by `options.order`."""
    details = get_node_details(run, options.date, options.value, nodes["node"].to_numpy())
    nodes = nodes.reset_index(drop=True).join(details)
    order = np.lexsort((nodes["node"], -nodes["strength"], -nodes[_ORDER_COLUMNS[options.order]]))
    return nodes.take(order).reset_index(drop=True)


def _assemble_subgraph(
    run: Run,
    options: SubgraphOptions,
    nodes: pd.DataFrame,
    all_nodes: pd.DataFrame,
    previous_date: int | None,
) -> Subgraph:
    edges = _filter_edges(run, options, nodes, induced=True)
    if previous_date is not None and len(former := nodes.loc[nodes["former"], "node"]):
        earlier = _filter_edges(run, replace(options, date=previous_date), nodes, induced=True)
        edges = pd.concat(
            [edges, earlier[earlier["node"].isin(former) | earlier["contact"].isin(former)]]
        )
        edges = edges.drop_duplicates(["node", "contact", "kind"])
    edges = edges.sort_values(["node", "contact", "kind"], ignore_index=True)
    pairs = edges.drop_duplicates(["node", "contact"])
    visible = pairs
    if options.limit is not None:
        visible = _select_visible_pairs(pairs, nodes.set_index("node")["hop"])
        edges = edges.merge(visible[["node", "contact"]])
    holdings, hidden_product_count = pd.DataFrame(), 0
    if options.include_products:
        holdings = _query_holdings(run, options, nodes)
        product_count = max(holdings.pop("product_count"), default=0)
        hidden_product_count = product_count - holdings["product_id"].nunique()
    hidden_edge_count = len(pairs) - len(visible)
    return Subgraph(
        options.date, nodes, edges, holdings, all_nodes, hidden_edge_count, hidden_product_count
    )


def _select_visible_pairs(pairs: pd.DataFrame, hop: pd.Series) -> pd.DataFrame:
    """Select each node's strongest edge towards the centre, then the strongest other edges."""
    pairs = pairs.sort_values("strength", ascending=False, kind="stable")
    near, far = (pairs[end].map(hop) for end in ("node", "contact"))
    outer = pairs["contact"].where(far > near, pairs["node"]).where(far != near)
    is_parent_edge = outer.notna() & ~outer.duplicated()
    return pd.concat([pairs[is_parent_edge], pairs[~is_parent_edge].head(MAX_EXTRA_EDGES)])


def _query_holdings(run: Run, options: SubgraphOptions, nodes: pd.DataFrame) -> pd.DataFrame:
    """Return the holdings of `MAX_PRODUCTS` products: the centre's, then the most widely held."""
    return run.sql(
        """
        WITH held AS (
            SELECT node, hop, product, count(*) AS transactions
            FROM transactions JOIN people USING (node)
            WHERE time < $date AND product >= 0 GROUP BY ALL
        ), drawn AS (
            SELECT product, count(*) OVER () AS product_count FROM held GROUP BY product
            ORDER BY min(hop) > 0, count(*) DESC, sum(transactions) DESC, product LIMIT $limit
        )
        SELECT node, id AS product_id, transactions, product_count
        FROM held JOIN drawn USING (product) JOIN products USING (product)
        ORDER BY product, node""",
        people=nodes[["node", "hop"]],
        date=options.date,
        limit=None if options.limit is None else MAX_PRODUCTS,
    )
