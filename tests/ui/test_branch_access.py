"""Renders every page, tab and download for a user who is limited to one branch."""

import io
import re
import zipfile
from contextlib import contextmanager
from unittest.mock import patch

import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.errors import InputError
from churnviz.ui.auth import access
from churnviz.ui.auth.settings import parse_sign_in
from churnviz.ui.shell.dashboard import SCOPED_PAGES
from tests.branch_workspaces import (
    add_stream,
    create_workspace_copy,
    find_client_ids,
    open_scoped_run,
    read_branches,
)
from tests.ui.rendering import PAGES, assert_tile, render_page

ACCESS = {"header": "X-User", "editors": ["*"]}
BRANCHES = {"Ana@bank.example": ["North"], "*@bank.example": ["*"], "*@east.example": [7, "East"]}
TAB_KEYS = {
    "trends": "trends_tab",
    "segments": "segments_tab",
    "simulator": "plan_view",
    "campaigns": "campaigns_tab",
    "client": "client_tab",
}
OPEN_SECTIONS = ("campaign:download", "campaign:record", "campaign:all", "live:download")


@pytest.fixture(scope="module")
def workspace(small_bank, tmp_path_factory):
    workspace = create_workspace_copy(small_bank, tmp_path_factory.mktemp("branches"))
    add_stream(churnviz.open_run(workspace))
    return workspace


@pytest.fixture(scope="module")
def foreign_ids(small_bank):
    branches = read_branches(small_bank)
    return set(branches.index[branches != "North"])


@contextmanager
def sign_in(workspace, name, branches=BRANCHES):
    settings = parse_sign_in({"access": ACCESS | {"branches": branches}})
    with (
        patch.dict("os.environ", CHURNVIZ_WORKSPACE=str(workspace)),
        patch.object(access, "get_sign_in_settings", lambda: settings),
        patch.object(access, "get_user_name", lambda: name),
    ):
        yield


def read_page_content(page):
    """Return all that the browser receives, and the content of every download."""
    texts = [repr(page.components)]
    for element in page.app.main:
        is_table = element.type in ("dataframe", "arrow_data_frame", "table", "arrow_table")
        texts.append(element.value.to_csv() if is_table else str(element.proto))
    for name, build_content in page.downloads.items():
        content = build_content()
        if name.endswith(".parquet"):
            content = pd.read_parquet(io.BytesIO(content)).to_csv()
        elif name.endswith(".xlsx"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                sheets = [
                    archive.read(n).decode() for n in archive.namelist() if n.endswith(".xml")
                ]
            content = " ".join(re.findall(r"<t[ >][^<]*", "".join(sheets)))
        texts.append(content if isinstance(content, str) else content.decode())
    return re.sub(r' d="[^"]*"', "", "\n".join(texts))  # SVG paths have commands such as C123.


def read_every_tab(run, name, **query):
    def render_tab(**tab):
        return render_page(run, name, dict.fromkeys(OPEN_SECTIONS, True) | tab, **query)

    pages = [render_tab()]
    pages += [render_tab(**{TAB_KEYS[name]: tab.label}) for tab in pages[0].app.tabs[1:]]
    assert len({page.text + repr(page.components) for page in pages}) > len(pages) / 2
    return "\n".join(map(read_page_content, pages))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SCOPED_PAGES))
def test_no_page_tab_or_download_names_a_client_of_another_branch(workspace, foreign_ids, name):
    query = {"ego_hops": "2", "ego_limit": "300"}
    with sign_in(workspace, "ana@bank.example"):
        content = read_every_tab(open_scoped_run(workspace, "North"), name, **query)
    assert "(North)" in content.replace("\\", "")
    assert not find_client_ids(content) & foreign_ids
    assert find_client_ids(content) or name in ("trends", "policy_shocks")  # The scan finds ids.


def test_counts_and_lists_equal_a_pandas_filter(workspace, foreign_ids):
    unscoped_run = churnviz.open_run(workspace)
    scores = unscoped_run.scores().query("branch == 'North'")
    with sign_in(workspace, "ana@bank.example"):
        page = render_page(open_scoped_run(workspace, "North"), "overview")
        assert not find_client_ids(read_page_content(page)) & foreign_ids
    assert_tile(page, "Clients scored", len(scores))
    assert_tile(page, "Expected leavers", scores["risk"].sum())
    risers = scores.query("risk > previous_risk and suppression_reason.isna()")
    assert set(page.download_ids("risk-up")) == set(risers["client_id"])
    with sign_in(workspace, "lead@bank.example"):
        page = render_page(unscoped_run, "overview")
        assert find_client_ids(read_page_content(page)) & foreign_ids


def test_a_link_to_another_branchs_client_gets_the_answer_for_an_unknown_id(workspace, foreign_ids):
    def read_answer(client_id):
        page = render_page(open_scoped_run(workspace, "North"), "client", client=client_id)
        return page.headline, [info.value.replace(client_id, "") for info in page.app.info]

    assert read_answer(min(foreign_ids)) == read_answer("C999")
    assert "No client" in read_answer("C999")[1][0]


def render_shell(pages_directory):
    from churnviz.ui.shell.dashboard import render_dashboard

    render_dashboard(pages_directory)


def test_the_shell_shows_nobody_for_a_misspelt_branch(workspace):
    with sign_in(workspace, "ana@bank.example", {"*": ["Nrth"]}):
        page = AppTest.from_function(render_shell, args=[PAGES], default_timeout=60).run()
    assert not page.exception
    assert not page.metric
    assert "check the spelling" in page.info[0].value


def test_the_most_specific_entry_applies_and_an_unlisted_user_has_no_role():
    settings = parse_sign_in({"access": ACCESS | {"branches": BRANCHES}})
    expected = {
        "ana@BANK.example": ("North",),
        "b@bank.example": None,
        "c@east.example": ("7", "East"),
    }
    assert {name: settings.get_branches(name) for name in expected} == expected
    assert settings.get_role("c@east.example") == "editor"
    assert settings.get_role("d@other.example") is None


@pytest.mark.parametrize(
    "branches", [{"a": "North"}, {"a": [""]}, {"a": ["*", "North"]}, {"a": ["*"], "A": ["North"]}]
)
def test_ambiguous_branches_are_refused(branches):
    with pytest.raises(InputError, match=r"access\.branches"):
        parse_sign_in({"access": ACCESS | {"branches": branches}})
