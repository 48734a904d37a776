"""Shared page layout: header, headline, metric tiles, tabs and notices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from churnviz.data.timestamps import format_date
from churnviz.ui.shell.first_run import render_welcome
from churnviz.ui.shell.run_picker import get_current_run, get_run_error
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.prerequisites import Prerequisite, describe_missing_data, has_data
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run


def start_page(title: str) -> Run:
    """Render the header and return the selected run. With no run, render the welcome and stop."""
    if error := get_run_error():
        raise error
    run = get_current_run()
    if run is None:
        render_welcome()
        st.stop()
    render_header(title, run)
    return run


def render_header(title: str, run: Run | None) -> None:
    header = st.container(gap=None)
    header.title(title, anchor=False)
    if run is None:
        return
    manifest = run.manifest
    name = manifest.about.name
    data_label = "Data" if name.lower() == "data" else f"{escape_markdown(name)} · data"
    subtitle = (
        f":gray[{data_label} as of {format_date(manifest.as_of)} · "
        f"risk is the chance that a client {manifest.rule.description}]"
    )
    if manifest.about.simulated:
        subtitle += " &nbsp; :orange-badge[:material/science: Simulated data]"
    if run.risk_source != SERVED:
        source = escape_markdown(manifest.describe_source(run.risk_source))
        subtitle += f" &nbsp; :blue-badge[Showing {source}'s risk]"
    header.markdown(subtitle)
    if run.is_quarantined:
        header.space("small")
        header.error(
            "**This run is quarantined**, so its figures may be wrong and nothing is exported from "
            f"it. {escape_markdown(manifest.feed.alerts[0])} An editor can approve it on the Data "
            "page, under Runs.",
            icon=":material/report:",
        )


def render_headline(text: str, detail: str | None = None) -> None:
    """Render Markdown `text` as the page's main result, with `detail` in a tooltip."""
    st.subheader(text, help=detail, anchor=False)


@dataclass(frozen=True)
class MetricTile:
    """A headline metric. All fields are Markdown."""

    label: str
    value: str
    note: str | None = None
    help: str | None = None
    delta: str | None = None
    """A change in `value`, colored so that an increase is bad."""


def render_tiles(*tiles: MetricTile | None) -> None:
    labels = [tile.label for tile in tiles if tile]
    with st.container(horizontal=True, key=f"card_row:{labels}"):  # Styled in assets/frame.html.
        for tile in filter(None, tiles):
            st.metric(
                tile.label, tile.value, tile.delta, delta_color="inverse", help=tile.help,
                delta_description=tile.note, border=True, height="stretch",
            )  # fmt: skip


def render_tabs(
    views: Mapping[str, Callable[..., None]], key: str, *arguments: Any
) -> Sequence[DeltaGenerator]:
    """Call the open tab's view with `arguments`, and return the tabs.

    The URL parameter and session key `key` hold the open tab's title.
    """
    tabs = st.tabs(list(views), key=key, on_change="rerun", bind="query-params")
    for tab, render_view in zip(tabs, views.values(), strict=True):
        with tab.container():  # Also when closed, so that elements added after it never move.
            if tab.open:
                render_view(*arguments)
    return tabs


def check_data(run: Run, prerequisite: Prerequisite, purpose: str) -> bool:
    """Return whether `run` has `prerequisite`. If not, render which file would supply it."""
    if not (is_present := has_data(run, prerequisite)):
        render_missing_file(run, prerequisite, purpose)
    return is_present


def render_missing_file(run: Run, prerequisite: Prerequisite, purpose: str) -> None:
    """Render the notice "Add a ... file to `purpose`." """
    st.info(
        f"{describe_missing_data(run, prerequisite, purpose)} The Data page has a template for it.",
        icon=":material/upload_file:",
    )
