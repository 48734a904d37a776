"""The URL stores a campaign draft. Freezing, withdrawing and deleting require confirmation."""

import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.retention.campaigns import records
from churnviz.retention.planning.saved_scenarios import list_saved_scenarios
from churnviz.retention.planning.scenario_diff import encode_scenario_diff
from churnviz.retention.presets import BEST, PRESETS
from churnviz.ui.campaigns.draft_state import DraftState
from churnviz.workspace.queries.client_fields import FieldFilter
from churnviz.workspace.queries.client_index import (
    ClientSelection,
    get_stored_thresholds,
)
from tests.ui.widgets.test_confirmation import click_button, get_button_labels


def render_view(view_name):
    import churnviz
    from churnviz.retention.planning.planner import plan
    from churnviz.ui.campaigns import new_campaign, results
    from churnviz.ui.shell.url_state import get_workspace
    from churnviz.ui.simulator import sharing

    run = churnviz.open_run(get_workspace())
    if view_name == "scenarios":
        result = plan(run)
        sharing.render_outputs(run, result.scenario, result)
        sharing.render_saved_scenarios(run, result)
    else:
        {"draft": new_campaign.render_draft, "results": results.render_results}[view_name](run)


@pytest.fixture
def open_view(demo_workspace, monkeypatch):
    monkeypatch.setenv("CHURNVIZ_WORKSPACE", str(demo_workspace))

    def open_view(view_name, **query):
        page = AppTest.from_function(render_view, args=(view_name,), default_timeout=60)
        page.query_params.update(query)
        assert not page.run().exception
        return page

    return open_view


def get_tiles(page):
    return {metric.label: metric.value for metric in page.metric}


@pytest.mark.parametrize("preset", PRESETS)
def test_the_url_reproduces_any_preset(preset):
    scenario = PRESETS[preset].copy_with(shock=True)
    state = DraftState(edits=encode_scenario_diff(BEST, scenario))
    restored = DraftState.model_validate_json(state.model_dump_json(exclude_defaults=True)).scenario
    assert set(restored.actions) == set(scenario.actions)
    assert restored.copy_with(actions=scenario.actions) == scenario


def test_a_reloaded_draft_freezes_what_it_showed_and_can_be_withdrawn(open_view, demo_workspace):
    run = churnviz.open_run(demo_workspace)
    state = DraftState(selection=ClientSelection(get_stored_thresholds(run), first=200))
    page = open_view("draft", draft=state.model_dump_json())
    unlimited_tiles = get_tiles(page)
    page.number_input("campaign:budget").set_value(9_000).run()
    page.number_input("campaign:holdout_percent").set_value(50).run()
    page.text_input("campaign:name").set_value("Spring").run()
    assert get_tiles(page) != unlimited_tiles

    reloaded = open_view("draft", **page.query_params)
    assert get_tiles(reloaded) == get_tiles(page)
    click_button(reloaded, "Freeze campaign")
    assert records.list_campaigns(demo_workspace) == []
    click_button(reloaded, "Freeze")
    [campaign] = records.list_campaigns(demo_workspace)
    assert (campaign.name, campaign.scenario.budget) == ("Spring", 9_000)
    assert f"{campaign.treated:,}" == get_tiles(page)["To contact"]
    assert "the first 200 by risk" in campaign.source
    assert "draft" not in reloaded.query_params

    page = click_button(open_view("results"), "Withdraw")
    assert records.list_campaigns(demo_workspace) == [campaign]
    page.text_input(f"campaign:reason:{campaign.id}").set_value("Never sent")
    page.button(f"confirm:Withdraw:{campaign.id}").click().run()
    assert records.list_campaigns(demo_workspace) == []


def test_a_draft_that_cannot_be_restored_cannot_be_frozen(open_view, demo_run):
    unknown_filter = ClientSelection(
        get_stored_thresholds(demo_run), (FieldFilter("Absent", low=1.0),)
    )
    for draft in (
        '{"budget":',
        '{"budget":-1}',
        '{"edits":"["}',
        DraftState(selection=unknown_filter).model_dump_json(),
    ):
        assert get_button_labels(open_view("draft", draft=draft)) == ["Start a new draft"]
    page = open_view("draft", draft='{"has_suppression_list":true}')
    assert get_button_labels(page) == ["Continue without it"]
    assert "Freeze campaign" in get_button_labels(click_button(page, "Continue without it"))


def test_replacing_and_deleting_a_scenario_require_confirmation(open_view, demo_workspace):
    def get_saved_names():
        return [saved.name for saved in list_saved_scenarios(demo_workspace)]

    page = open_view("scenarios")
    for name in ("a", "b", "A"):
        page.text_input[0].set_value(name)
        click_button(page, "Save with this run")
    assert get_saved_names() == ["a", "b"]
    click_button(page, "Replace")
    assert get_saved_names() == ["b", "a"]  # Oldest first. A replacement keeps the spelling.
    click_button(page, "Delete")
    assert get_saved_names() == ["b", "a"]
    page.button("confirm:Delete:b").click().run()
    assert get_saved_names() == ["a"]
    assert get_button_labels(page).count("Delete") == 1
