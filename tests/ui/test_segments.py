"""Filters, groups and thresholds on the Segments page, against pandas on the stored tables."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest

from churnviz.ui.campaigns.draft_state import DraftState
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.client_groups import summarize_groups
from churnviz.workspace.queries.client_index import (
    ClientIndex,
    ClientSelection,
    get_stored_thresholds,
)
from churnviz.workspace.queries.drivers import compute_segment_drivers
from churnviz.workspace.run import Run, write_table
from tests.ui.rendering import render_page


@pytest.fixture(scope="module")
def run(small_run, tmp_path_factory):
    """The small bank with date and code columns, and blank margins for the even nodes."""
    workspace = shutil.copytree(small_run.workspace, tmp_path_factory.mktemp("run") / "workspace")
    directory = workspace / "runs" / small_run.id
    attributes = small_run.sql("FROM client_attributes")
    renewal = pd.Timestamp("2026-01-01") + pd.to_timedelta(attributes["node"] % 90, "D")
    attributes["renewal"] = renewal.dt.strftime("%d.%m.%Y").where(attributes["node"] % 7 > 0)
    attributes["phone"] = "020-555-" + attributes["node"].astype(str)
    write_table(directory, "client_attributes", attributes)
    scores = small_run.sql("FROM scores")
    scores["annual_value"] = scores["annual_value"].where(scores["node"] % 2 == 1)
    write_table(directory, "scores", scores)
    return Run(directory)


@pytest.fixture(scope="module")
def index(run):
    return ClientIndex(run)


def test_a_date_column_is_filtered_by_an_inclusive_range(run, index):
    condition = FieldFilter("Renewal", date(2026, 1, 30), date(2026, 2, 2))
    nodes = index.clients["node"]
    expected = (nodes % 90).between(29, 32) & (nodes % 7 > 0)
    assert index.fields.compute_mask((condition,)).tolist() == expected.tolist()
    assert index.fields.get_kind("Phone") == "text"
    draft = DraftState(selection=ClientSelection(get_stored_thresholds(run), (condition,)))
    assert DraftState.model_validate_json(draft.model_dump_json()) == draft
    query = {"filter": "Renewal", "Renewal from": "2026-01-30", "Renewal to": "2026-02-02"}
    tiles = render_page(run, "segments", **query).tiles.values()
    assert sum(int(value.split()[0]) for value, _ in tiles) == expected.sum() > 0


@pytest.mark.parametrize("field", ["Branch", "Product", "Tenure in years", "Renewal", "Assets"])
def test_a_group_has_the_totals_of_the_list_that_it_opens(index, field):
    adults = FieldFilter("Age", low=40)
    groups = summarize_groups(index, field, (adults,))
    assert len(groups) > 2
    for group in groups.dropna(subset="condition").itertuples():
        risks = index.clients["risk"][index.fields.compute_mask((adults, group.condition))]
        assert (group.clients, group.leavers) == (len(risks), pytest.approx(risks.sum()))
    if field != "Product":
        assert groups["clients"].sum() == index.fields.compute_mask((adults,)).sum()


def test_branch_product_and_tenure_match_the_data(run, index):
    scores, data = run.scores(), run.dataset()
    branches = summarize_groups(index, "Branch", ()).set_index("group")["risk"]
    assert branches.to_dict() == pytest.approx(scores.groupby("branch")["risk"].mean().to_dict())
    used = data.transactions[data.transactions["node"].isin(scores["node"])]
    expected = used.groupby(used["product"].map(data.products["id"]))["node"].nunique()
    products = summarize_groups(index, "Product", ()).set_index("group")["clients"]
    assert products.to_dict() == {
        **expected,
        "(Not given)": len(scores) - used["node"].nunique(),
    }
    years = (data.end - data.nodes["joined_at"][scores["node"]]) / (365.25 * 86_400)
    mask = index.fields.compute_mask((FieldFilter("Tenure in years", low=5),))
    assert mask.tolist() == (years >= 5).tolist()


def test_drivers_follow_the_filters(run, index):
    core = run.scores().query("segment == 'core' and branch == 'North'").set_index("node")
    contributions = run.sql("FROM contributions WHERE model = 'served'").set_index("node")
    condition = FieldFilter("Branch", among=("North",))
    drivers = compute_segment_drivers(index, get_stored_thresholds(run), (condition,)).loc["core"]
    expected = np.average(contributions.loc[core.index, drivers.index], 0, core["risk"])
    assert drivers.tolist() == pytest.approx(np.exp(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"filter": "Branch", "Branch is": "Atlantis"}, "no client of this run has “Atlantis”"),
        ({"filter": "Region", "Region is": "North"}, "cannot be filtered by “Region”"),
        ({"filter": "Branch", "Branch from": "3"}, "cannot be filtered by “Branch”"),
        ({"filter": "Age", "Age from": "2020-01-01"}, "cannot be filtered by “Age”"),
    ],
)
def test_a_filter_that_the_run_lacks_lists_nobody_and_says_why(run, query, message):
    page = render_page(run, "segments", **query)
    assert message in page.text
    assert not page.downloads
    assert all(value == "0 clients" for value, _ in page.tiles.values())


def test_the_client_page_has_the_moved_threshold_and_the_imputed_margin(run):
    scores = run.scores()
    client = scores.query("segment != 'hub' and contacts >= 3 and node % 2 == 0").iloc[0]
    page = render_page(run, "client", client=client["client_id"], hub_from="3")
    assert page.tiles["Segment"][0] == "Hub"
    margin, note = page.tiles["Margin a year"]
    assert margin == f"€{scores['annual_value'].median():,.0f}" and "median is assumed" in note
