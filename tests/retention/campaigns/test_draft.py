"""Creating campaigns: exclusions, holdouts, exports and concurrent writers."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from churnviz.data.timestamps import DAY
from churnviz.errors import InputError
from churnviz.retention.campaigns import crm, records
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign, prepare_draft
from churnviz.retention.campaigns.import_files import import_campaign_file, import_outcomes_file
from churnviz.retention.planning.planner import plan
from churnviz.retention.presets import build_single_action_scenario
from churnviz.workspace.treatments import load_treatments

OUTREACH = build_single_action_scenario("manager_outreach")


def test_each_excluded_client_is_counted_once_and_omitted(bank_factory):
    bank = bank_factory(200)
    ids = bank.ids
    bank.clients.loc[100:104, "do_not_contact"] = True
    bank.close_accounts(ids[110:117], -3)
    run = bank.create_run()
    # Clients 0-19 were treated 60 days ago, and 20-39 held out; 40-59 are in a live campaign.
    actions = ["call"] * 20 + ["control"] * 20 + ["call", "control"] * 10
    past = import_campaign_file(
        run, "past", bank.write_assignments(actions, [-60] * 40 + [-10] * 20)
    )
    import_outcomes_file(run.workspace, past, ("o.csv", b"client_id,reached\n00000,no\n00001,\n"))
    request = CampaignRequest(OUTREACH, frozenset(ids), suppressed=frozenset(ids[103:108]))
    draft = prepare_draft(run, request)
    assert list(draft.exclusions.values()) == [5, 10, 10, 19, 3, 7]
    excluded_rows = np.r_[1:20, 40:60, 100:108, 110:117]
    assert set(draft.members["client_id"]) == set(ids.drop(excluded_rows))


def test_campaign_cannot_start_in_the_past(bank_factory):
    bank = bank_factory(40)
    earlier, latest = bank.create_run(), bank.create_run(day=40)
    today = latest.manifest.as_of
    for run, start in ((earlier, None), (earlier, today), (latest, today - DAY)):
        with pytest.raises(InputError, match="can be imported"):
            create_campaign(run, "late", CampaignRequest(OUTREACH, start=start))
    import_campaign_file(earlier, "past", bank.write_assignments(["call", "control"] * 5))
    assert create_campaign(latest, "now", CampaignRequest(OUTREACH))[0].start == today


def test_campaign_does_not_affect_another_bank_with_the_same_name_and_ids(bank_factory):
    run = bank_factory(40).create_run()
    create_campaign(run, "ours", CampaignRequest(OUTREACH))
    other = bank_factory(40, name="other bank").create_run(day=5, name="bank")
    assert len(load_treatments(run.workspace, run.dataset())) == 40
    assert load_treatments(other.workspace, other.dataset()).empty
    assert len(prepare_draft(other, CampaignRequest(OUTREACH)).members) == 40


def test_suppression_list_without_matches_is_rejected(bank_factory):
    with pytest.raises(InputError, match="leading zeros"):
        prepare_draft(
            bank_factory(20).create_run(),
            CampaignRequest(OUTREACH, suppressed=frozenset(["7", "8"])),
        )


def test_budget_goes_to_unassigned_clients_until_none_remain(bank_factory):
    bank = bank_factory(40)
    bank.risk = np.linspace(0.9, 0.1, 40)
    run, request = bank.create_run(), CampaignRequest(OUTREACH.copy_with(budget=6000))
    treated_plan = plan(
        run, scenario=OUTREACH, only=prepare_draft(run, request).treated["client_id"]
    )
    first, second = (create_campaign(run, name, request)[1] for name in "ab")
    assert set(first.members["client_id"]) == set(bank.ids[:20])
    assert set(second.members["client_id"]) == set(bank.ids[20:])
    assert first.to_summary()["cost"] == 16 * 300
    assert first.to_summary()["net_value"] == pytest.approx(treated_plan.net_value)
    with pytest.raises(InputError, match="in a live hold-out: 8; in a live campaign: 32"):
        create_campaign(run, "c", request)
    records.withdraw_campaign(
        run.workspace, records.find_campaign(run.workspace, "A"), "ana", "never sent"
    )
    assert set(create_campaign(run, "c", request)[1].members["client_id"]) == set(
        first.members["client_id"]
    )


@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 81, "MÄRZ "])
def test_invalid_or_duplicate_name_changes_nothing(bank_factory, name):
    run, request = bank_factory(40).create_run(), CampaignRequest(OUTREACH.copy_with(budget=3000))
    create_campaign(run, "März", request)
    with pytest.raises(InputError, match="name"):
        create_campaign(run, name, request)
    assert len(records.list_campaigns(run.workspace)) == 1


def test_network_actions_hold_out_whole_communities(bank_factory):
    bank = bank_factory(220)
    bank.community[:200] = np.arange(200) // 10
    run = bank.create_run()
    members = prepare_draft(
        run, CampaignRequest(build_single_action_scenario("referral_bonus"))
    ).members
    arms = members.groupby(members["client_id"].astype(int) // 10)["treated"].nunique()
    assert (arms[:20] == 1).all()
    assert members["unit"].nunique() == 40
    assert prepare_draft(run, CampaignRequest(OUTREACH)).members["unit"].is_unique


def test_community_too_large_for_the_holdout_is_split_with_a_note(bank_factory):
    bank = bank_factory(450)
    bank.community[:] = np.maximum(np.arange(450) // 10, 14)
    request = CampaignRequest(build_single_action_scenario("referral_bonus"))
    draft = prepare_draft(bank.create_run(), request)
    assert (draft.to_summary()["control"], draft.members["unit"].nunique()) == (90, 150 + 30)
    assert draft.notes[0].startswith("150 clients in 1 community were drawn one by one")


@pytest.mark.parametrize("name", ["manifest.json", "scores.parquet", "data/nodes.parquet"])
def test_export_skips_a_damaged_newer_run_but_not_its_opt_outs(bank_factory, name):
    bank = bank_factory(50)
    campaign, draft = create_campaign(bank.create_run(), "spring", CampaignRequest(OUTREACH))
    treated = draft.treated["client_id"].tolist()
    bank.clients.loc[bank.ids == treated[0], "do_not_contact"] = True
    (bank.create_run(5).directory / name).write_bytes(b"damaged")
    export = crm.build_contact_export(bank.workspace, campaign, [treated[1]])
    assert export.table["client_id"].tolist() == treated[2:]
    assert "a newer run is damaged" in export.summary


def test_campaign_is_immutable_but_export_rechecks_consent(bank_factory):
    bank = bank_factory(50)
    run = bank.create_run()
    campaign, draft = create_campaign(run, "spring", CampaignRequest(OUTREACH), "ana")
    treated = draft.treated["client_id"].tolist()
    bank.risk[:] = 0.01
    bank.clients.loc[bank.ids == treated[0], "do_not_contact"] = True
    bank.close_accounts([treated[1]], 1)
    bank.create_run(5, name="the next export")

    assert records.find_campaign(run.workspace, "spring") == campaign
    pd.testing.assert_frame_equal(records.load_members(run.workspace, campaign), draft.members)
    export = crm.build_contact_export(run.workspace, campaign, [treated[2]])
    assert export.table["client_id"].tolist() == treated[3:]
    assert list(export.counts.suppressed.values()) == [1, 0, 0, 0, 1, 1]
    first = export.table.iloc[0]
    assert list(first[1:7]) == ["manager_outreach", 4, 0.3, "Quiet lately", "North", "2025-01-01"]
    holdout = crm.build_holdout_export(run.workspace, campaign).table
    assert set(holdout["client_id"]) == set(bank.ids) - set(treated)
    with crm.audit_export(run.workspace, campaign, export, "ben"):
        pass
    log = [
        (entry["who"], entry["did"]) for entry in records.read_campaign_log(run.workspace, campaign)
    ]
    assert log == [("ana", "created"), ("ben", "exported")]
    assert records.list_dependent_campaigns(run.workspace, run.id) == ["spring"]


def test_suppression_expires_by_the_date_of_the_latest_run(bank_factory):
    bank = bank_factory(50)
    first_run = bank.create_run()
    create_campaign(first_run, "spring", CampaignRequest(OUTREACH))
    expected = {
        29: {"live_holdout": 10, "live_campaign": 40},
        30: {"cooling_down": 40},
        89: {"cooling_down": 40},
        90: {},
    }
    for day, counts in expected.items():
        bank.create_run(day)
        assert first_run.scores()["suppression_reason"].value_counts().to_dict() == counts


def test_another_dataset_with_the_same_ids_is_unaffected(bank_factory):
    run, other_run = bank_factory(50).create_run(), bank_factory(50, name="other bank").create_run()
    create_campaign(run, "ours", CampaignRequest(OUTREACH))
    assert len(prepare_draft(other_run, CampaignRequest(OUTREACH)).members) == 50
    assert load_treatments(run.workspace, other_run.dataset()).empty


def test_training_drops_the_treated_and_upweights_the_holdout(bank_factory):
    bank = bank_factory(100)
    run = bank.create_run()
    assert load_treatments(run.workspace, run.dataset()).empty
    _, draft = create_campaign(
        run,
        "offer",
        CampaignRequest(build_single_action_scenario("personalised_offer"), holdout=0.25),
    )
    table = load_treatments(run.workspace, bank.create_run(40, name="renamed").dataset())
    assert table["weight"].tolist() == np.where(draft.members["treated"], 0, 4).tolist()
    assert set(table["start"]) == {run.manifest.as_of}
    assert set(table["stop"] - table["start"]) == {60 * DAY}


CREATE_CAMPAIGNS_SCRIPT = """
import sys
from churnviz import open_run
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign
from churnviz.retention.presets import build_single_action_scenario
scenario = build_single_action_scenario("manager_outreach").copy_with(budget=6000)
run, request = open_run(sys.argv[1]), CampaignRequest(scenario)
print("ready", flush=True)
input()
for turn in range(4):
    create_campaign(run, f"{sys.argv[2]} {turn}", request, sys.argv[2])
"""


def test_concurrent_creation_stores_all_campaigns_without_overlap(bank_factory):
    workspace = bank_factory(200).create_run().workspace
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", CREATE_CAMPAIGNS_SCRIPT, workspace, name], **pipes)
        for name in ("ana", "ben")
    ]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0]
    campaigns = records.list_campaigns(workspace)
    clients = pd.concat(records.load_members(workspace, campaign) for campaign in campaigns)[
        "client_id"
    ]
    assert (len(campaigns), len(clients), clients.is_unique) == (8, 160, True)
