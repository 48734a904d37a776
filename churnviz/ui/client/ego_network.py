"""One client's ego network at any stored date."""

import re
from dataclasses import replace
from functools import partial

import streamlit as st

from churnviz.data.timestamps import format_date
from churnviz.formatting import format_count, format_percent, format_quantity
from churnviz.ui.auth.fragments import authorized_fragment
from churnviz.ui.shell.cache import cache_per_run
from churnviz.ui.shell.page import render_missing_file
from churnviz.ui.shell.url_state import bind_to_url, set_url_state
from churnviz.ui.widgets.downloads import render_list_download
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.ui.widgets.network import describe_omissions, get_cached_value_measure, render_network
from churnviz.ui.widgets.tables import DisplayColumn, build_money_column, render_client_table
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.queries import subgraph as queries
from churnviz.workspace.queries.subgraph import NodeOrder, Subgraph, SubgraphOptions
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import ContactCounts, SuppressionPolicy

ORDER_LABELS: dict[NodeOrder, str] = {
    "strength": "Strongest ties",
    "risk": "Highest risk",
    "value": "Highest value",
    "exit": "Latest exits",
}
NODE_LIMITS = (25, 50, 100, 150, 300)

get_stored_dates = cache_per_run(queries.list_stored_dates)
_get_ego_network = cache_per_run(queries.build_ego_network, max_entries=64)
_get_direct_links = cache_per_run(queries.describe_direct_links)
_get_contact_counts = cache_per_run(queries.count_contacts_by_date)


@authorized_fragment()
def render_ego_network(run: Run, node: int) -> None:
    dates = get_stored_dates(run)
    has_links = has_data(run, "links")
    with st.container(border=True):
        heading = st.container(horizontal=True, vertical_alignment="center")
        options = (
            _select_options(run, dates)
            if has_links
            else SubgraphOptions(dates[-1], get_cached_value_measure(run))
        )
        previous_date = max((date for date in dates if date < options.date), default=None)
        subgraph = _get_ego_network(run, node, options, previous_date)
        if is_isolated := len(subgraph.nodes) == 1:
            _render_no_contacts(run, node, options, has_links)
            options = replace(options, include_products=True)
            subgraph = _get_ego_network(run, node, options, previous_date)
        client_id = subgraph.nodes["client_id"].iloc[0]
        with heading:
            _render_back_button(client_id)
            st.markdown(_format_summary(subgraph, options), width="stretch")
        if is_isolated and subgraph.holdings.empty and not _get_contact_counts(run, node):
            return
        render_downloads = render_network(
            run,
            partial(queries.build_ego_network, run, node, previous_date=previous_date),
            options,
            subgraph,
            layout_key=f"{node}:{options.hops}:{options.include_products}:{options.limit}",
            title=f"The network of {client_id}",
            file_stem=_build_file_stem(client_id, options),
            key="network",
            on_select=partial(_navigate_to_contact, client_id),
        )
        with heading:
            render_downloads()
    if run.is_scoped and has_links:
        st.caption(":material/lock: Contacts outside your branches are not shown or counted here.")
    if not is_isolated:
        _render_contacts(run, subgraph, options)


def _build_file_stem(client_id: str, options: SubgraphOptions) -> str:
    """Return a stem such as "C4988-2-hops", without characters that a file name cannot hold."""
    parts = [client_id, format_quantity(options.hops, "hop")]
    parts += ["filtered"] * bool(options.kinds or options.min_strength > 1)
    return re.sub(r"\W+", "-", " ".join(parts))


def _select_options(run: Run, dates: list[int]) -> SubgraphOptions:
    kinds, value = run.manifest.about.link_kinds, get_cached_value_measure(run)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        date = dates[-1]
        if len(dates) > 1:
            help_text = "Move it to replay how exits travelled. Clients keep their places."
            date = st.select_slider(
                "Date",
                dates,
                date,
                format_func=format_date,
                help=help_text,
                **bind_to_url("ego_date"),
            )
        hops = st.segmented_control(
            "Reach",
            (1, 2),
            default=1,
            required=True,
            format_func=lambda hops: format_quantity(hops, "hop"),
            label_visibility="collapsed",
            **bind_to_url("ego_hops"),
        )
        with st.popover("Filters", icon=":material/tune:"):
            selected_kinds = st.multiselect(
                "Link kinds", kinds, placeholder="All", **bind_to_url("ego_kinds")
            )
            min_strength = st.number_input(
                "Minimum strength",
                1,
                10_000,
                help="The number of links between two clients: referrals ever, others in 90 days.",
                **bind_to_url("ego_strength"),
            )
            orders = [order for order in ORDER_LABELS if value or order != "value"]
            order = st.selectbox(
                "Show first",
                orders,
                format_func=ORDER_LABELS.__getitem__,
                **bind_to_url("ego_order"),
            )
            limit = st.select_slider("Show at most", NODE_LIMITS, 150, **bind_to_url("ego_limit"))
        include_products = _has_products(run) and st.toggle(
            "Products", **bind_to_url("ego_products")
        )
    kind_indices = tuple(kinds.index(kind) for kind in selected_kinds)
    return SubgraphOptions(
        date, value, hops, kind_indices, int(min_strength), order, limit, include_products
    )


@cache_per_run
def _has_products(run: Run) -> bool:
    return not run.sql("FROM products LIMIT 1").empty


def _format_summary(subgraph: Subgraph, options: SubgraphOptions) -> str:
    """Return the totals of all contacts, and on a second line what the drawing omits."""
    all_nodes = subgraph.all_nodes
    contacts = all_nodes[~all_nodes["former"]]
    if all_nodes.empty:
        has_products = not subgraph.holdings.empty
        totals = ["**No contacts**" + ", so these are their products" * has_products]
    else:
        reach_text = " within 2 hops" * (options.hops > 1)
        filter_text = ", filtered" * bool(options.kinds or options.min_strength > 1)
        totals = [f"**{format_quantity(len(contacts), 'contact')}{reach_text}**{filter_text}"]
    if contacts["risk"].notna().any():
        totals.append(f"mean risk {format_percent(contacts['risk'].mean())}")
    if churned_count := int(contacts["left_at"].notna().sum()):
        totals.append(f"{churned_count:,} gone")
    if former_count := len(all_nodes) - len(contacts):
        totals.append(f"also {format_quantity(former_count, 'former contact')} who left")
    omissions = describe_omissions(subgraph, ORDER_LABELS[options.order].lower())
    return " · ".join(totals) + f"  \n:gray[{omissions}]" * bool(omissions)


def _render_no_contacts(run: Run, node: int, options: SubgraphOptions, has_links: bool) -> None:
    if not has_links:
        render_missing_file(run, "links", "see who is connected to this client")
        return
    contact_counts = _get_contact_counts(run, node)
    if options.date in contact_counts:
        message = (
            "The filters hide all of this client's "
            f"{format_quantity(contact_counts[options.date], 'contact')}."
        )
    elif contact_counts:
        date = min(contact_counts, key=lambda date: abs(date - options.date))
        message = (
            f"This client had no contacts on {format_date(options.date)}. Move the date to "
            f"{format_date(date)} to see {format_quantity(contact_counts[date], 'contact')}."
        )
    elif run.is_scoped:
        message = "This client has no contacts in your branches at any stored date."
    else:
        message = "This client has no links at any stored date, so no exit can reach them that way."
    st.info(message, icon=":material/info:")


def _navigate_to_contact(current_id: str, client_id: str) -> None:
    history = st.session_state.get("ego_trail", [])
    st.session_state["ego_trail"] = [
        *(history if history[-1:] == [current_id] else [current_id]),
        client_id,
    ]
    set_url_state("client", client_id)
    st.rerun()


def _render_back_button(client_id: str) -> None:
    history = st.session_state.get("ego_trail", [])
    if len(history) > 1 and history[-1] == client_id:
        label = f"Back to {escape_markdown(history[-2])}"
        st.button(label, icon=":material/arrow_back:", on_click=_navigate_back, key="ego_back")


def _navigate_back() -> None:
    history = st.session_state["ego_trail"]
    if len(history) > 1:
        history.pop()
    set_url_state("client", history[-1])
    st.rerun()


def _render_contacts(run: Run, subgraph: Subgraph, options: SubgraphOptions) -> None:
    contacts, centre = subgraph.all_nodes, subgraph.nodes.iloc[0]
    table = contacts[["node", "client_id", "name", "risk", "segment", "value", "hop", "strength"]]
    table = table.assign(
        links=contacts["node"].map(_get_direct_links(run, int(centre["node"]), options)),
        left_at=contacts["left_at"],
    )
    hidden_columns = [name for name in ("name", "value", "left_at") if table[name].isna().all()]
    table = table.drop(columns=hidden_columns + ["hop"] * (options.hops == 1))
    reasons = SuppressionPolicy.from_run(run).get_node_reasons(table["node"])
    labels = reasons.astype("str").mask(contacts["outsider"].to_numpy(), "Not a client")
    columns = {
        "value": build_money_column(options.value.label if options.value else "Value"),
        "hop": DisplayColumn("Hops away", format_count, "number"),
        "links": DisplayColumn("Links with this client"),
        "left_at": DisplayColumn("Left on", format_date, "number"),
    }
    render_client_table(run, table.assign(suppression_reason=labels.array), "contacts", columns)
    # A list for the CRM is labelled with the run's date, so it must hold today's risks.
    if options.date == run.manifest.as_of:
        render_list_download(
            run,
            lambda: table.drop(columns="left_at", errors="ignore").rename(
                columns={"value": "annual_margin"}
            ),
            f"contacts-{_build_file_stem(centre['client_id'], options)}",
            ContactCounts.from_reasons(reasons),
        )
