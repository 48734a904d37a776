"""Lists by capacity, a dialler's outcomes, and the lead time of a run."""

import shutil

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

from churnviz.errors import InputError
from churnviz.retention.campaigns import crm, records
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign, prepare_draft
from churnviz.retention.campaigns.import_files import import_outcomes_file
from churnviz.retention.campaigns.progress import measure_progress
from churnviz.retention.campaigns.worklists import TeamCapacity
from churnviz.retention.planning import lead_time
from churnviz.retention.presets import build_single_action_scenario
from churnviz.workspace.opt_outs import get_opted_out_ids
from churnviz.workspace.runs import open_run
from tests.ui.rendering import PAGES, render_page

OUTREACH = build_single_action_scenario("manager_outreach")
REQUEST = CampaignRequest(OUTREACH, capacity=TeamCapacity.from_names(["Ana", " Ben"], 3, 4))


def test_the_most_valuable_clients_fill_the_capacity_exactly(bank_factory):
    bank = bank_factory(100)
    bank.clients["annual_value"] = np.linspace(100, 9000, 100)
    run = bank.create_run()
    for seed, holdout in enumerate([0.01, 0.13, 0.5]):
        request = CampaignRequest(OUTREACH, holdout=holdout, seed=seed, capacity=REQUEST.capacity)
        assert len(prepare_draft(run, request).treated) == 24
    large_team = CampaignRequest(OUTREACH, capacity=TeamCapacity.from_names("AB", 100, 1))
    assert "only 80 of the team's 200" in prepare_draft(run, large_team).notes[0]

    campaign, draft = create_campaign(run, "calls", REQUEST)
    assert set(draft.members["client_id"]) == set(bank.ids[70:])
    table = crm.build_contact_export(bank.workspace, campaign, agent="Ben").table
    assert table["due_date"].tolist() == [f"2025-01-0{day}" for day in "111222333666"]
    assert table["max_offer_cost"].tolist() == pytest.approx(
        (0.3 * 0.33 * table["client_value"]).tolist(), abs=0.02
    )
    with pytest.raises(InputError, match="'ana' is listed twice"):
        TeamCapacity.from_names(["Ana", "ana"], 1, 1)


def test_attempts_accumulate_across_overlapping_files(bank_factory):
    run = bank_factory(100).create_run()
    campaign, draft = create_campaign(run, "calls", REQUEST)
    first, second, third = draft.treated.query("agent == 'Ana'")["client_id"][:3]
    rows = [
        "client_id,outcome,agent,contacted_at,cost,Queue",
        f"{first},SALE,ana,2025-01-02 09:00,5,x",
        f"{second},DO_NOT_CALL,Ben,2025-01-02 09:05,5,x",
        f"{first},No answer,ana,2025-01-03 09:00,1,x",
        f"{third},Code 17,,2025-01-03 09:10,,x",
    ]
    for row_count in (3, 5, 5):
        file = "dialler.csv", "\n".join(rows[:row_count]).encode()
        summary = import_outcomes_file(run.workspace, campaign, file)
    assert "'Code 17'; ignored the columns 'Queue'" in summary
    outcome = records.load_outcomes(run.workspace, campaign).loc[first]
    assert outcome[["reached", "accepted", "cost"]].tolist() == [1, 1, 6]
    assert get_opted_out_ids(run).tolist() == [second]
    ana, ben = measure_progress(run, campaign)
    assert (ana.remaining_count, ana.attempt_count, ana.accepted_count) == (9, 3, 1)
    assert (ben.remaining_count, ben.called_count) == (12, 1)


def test_an_editor_records_an_outcome_on_the_client_page(small_run, tmp_path):
    run = open_run(shutil.copytree(small_run.workspace, tmp_path / "workspace"))
    draft_json = '{"agents":"Ana,Ben","calls_per_day":3,"days":4}'
    preview = render_page(run, "campaigns", campaigns_tab="New campaign", draft=draft_json)
    assert preview.tiles["To contact"][0] == "24"
    _, draft = create_campaign(run, "calls", REQUEST)
    page = AppTest.from_file(str(PAGES / "client.py"), default_timeout=120)
    page.session_state["current_run"] = run
    page.query_params["client"] = client_id = draft.treated["client_id"].iloc[0]
    page.run().selectbox(key=f"outcome:calls:{client_id}:outcome").select("Accepted")
    next(button for button in page.button if button.label == "Save outcome").click().run()
    assert not page.exception
    text = render_page(run, "campaigns", campaign="calls").text
    assert "1 of 24 clients called, 1 reached, 1 accepted." in text


def test_the_savable_share_follows_the_dates_of_past_exits(small_run, monkeypatch):
    assert lead_time.read_lead_time(small_run).savable_share.min() == 1
    monkeypatch.setattr(lead_time, "read_lead_days", lambda run: 10)
    exits = small_run.sql("""SELECT risk, (min(closed_at) - cutoff) / 86400 AS days
        FROM history JOIN closures USING (node) WHERE label::INT = 1 AND reported_at >= cutoff
        GROUP BY node, cutoff, risk""")
    expected = lead_time.fit_lead_time(
        exits["risk"].to_numpy(), exits["days"].to_numpy(), 10, small_run.manifest.rule.days
    )
    actual = lead_time.read_lead_time(small_run)
    assert actual.exit_count == len(exits) > 0
    assert actual.savable_share == pytest.approx(expected.savable_share)
