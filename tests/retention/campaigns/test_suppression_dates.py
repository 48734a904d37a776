"""The suppression policy over time, between campaigns, and with opt-outs from outcomes."""

import pytest

from churnviz.data.timestamps import DAY
from churnviz.errors import InputError
from churnviz.retention.campaigns import crm, records
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign
from churnviz.retention.campaigns.import_files import import_campaign_file, import_outcomes_file
from churnviz.retention.planning import plan_text
from churnviz.retention.planning.planner import plan
from churnviz.retention.presets import build_single_action_scenario

OUTREACH = build_single_action_scenario("manager_outreach")


def get_planned_ids(run):
    return set(plan(run, scenario=OUTREACH).clients["client_id"])


def get_exported_ids(run, campaign):
    return set(crm.build_contact_export(run.workspace, campaign).table["client_id"])


def add_outcomes(run, campaign, content):
    return import_outcomes_file(run.workspace, campaign, ("o.csv", content.encode()))


def test_outcomes_record_the_opt_out_of_any_client(bank_factory):
    bank = bank_factory(10)
    run = bank.create_run()
    campaign = import_campaign_file(
        run, "a", bank.write_assignments(["call"] * 3 + ["control"] * 2)
    )
    content = "client_id,do_not_contact\n00000,yes\n00000,no\n00001,\n00003,1\n00007,true\nx,yes\n"
    summary = add_outcomes(run, campaign, content)
    assert summary == "4 opt-outs from o.csv; opted out but not in the data: 1 id"
    assert records.load_outcomes(run.workspace, campaign).empty
    content = "client_id,reached,Do Not Contact\n00001,yes,no\n00007,yes,no\n00008,,yes\n"
    assert add_outcomes(run, campaign, content).startswith("1 client and 1 opt-out from o.csv;")
    assert get_exported_ids(run, campaign) == {"00001", "00002"}
    assert get_planned_ids(run) == {"00005", "00006", "00009"}
    records.withdraw_campaign(run.workspace, campaign, None, "never sent")
    assert get_planned_ids(run) == set(bank.ids.drop([0, 3, 7, 8]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("client_id,do_not_contact\n7,yes\n", "leading zeros"),
        ("client_id,do_not_contact\n00007,yes\n00008,maybe\n", "neither yes nor no"),
        ("client_id,reached,do_not_contact\n00007,yes,no\n", "no client_id is in the campaign"),
        ("client_id,comment\n00001,x\n", "cost or do_not_contact"),
    ],
)
def test_invalid_outcomes_are_rejected_and_change_nothing(bank_factory, content, message):
    bank = bank_factory(10)
    run = bank.create_run()
    campaign = import_campaign_file(run, "a", bank.write_assignments(["call", "control"]))
    with pytest.raises(InputError, match=message):
        add_outcomes(run, campaign, content)
    assert get_planned_ids(run) == set(bank.ids[2:])


def test_an_older_run_follows_the_latest_runs_consent_and_exits(bank_factory):
    bank = bank_factory(10)
    older_run = bank.create_run()
    assert get_planned_ids(older_run) == set(bank.ids)
    bank.clients.loc[0, "do_not_contact"] = True
    bank.close_accounts(["00001"], 2)
    later_run = bank.create_run(5)
    assert get_planned_ids(older_run) == set(bank.ids[2:])
    reasons = older_run.scores()["suppression_reason"].dropna()
    assert reasons.to_dict() == {0: "opted_out", 1: "gone"}
    assert later_run.scores()["suppression_reason"].count() == 1


def test_an_overlapping_import_is_blocked_by_the_cooldown(bank_factory):
    bank = bank_factory(10)
    run = bank.create_run()
    import_campaign_file(run, "past", bank.write_assignments(["call", "control"], -60))
    campaign = import_campaign_file(run, "new", bank.write_assignments(["call"] * 3 + ["control"]))
    assert get_exported_ids(run, campaign) == {"00001", "00002"}


def test_consecutive_campaigns_export_the_clients_that_they_froze(bank_factory):
    run = bank_factory(50).create_run()
    requests = [
        CampaignRequest(OUTREACH),
        CampaignRequest(OUTREACH, cooldown_days=0, start=run.manifest.as_of + 30 * DAY),
    ]
    campaigns = [
        create_campaign(run, name, request) for name, request in zip("ab", requests, strict=True)
    ]
    for campaign, draft in campaigns:
        assert len(draft.treated) == 40
        assert get_exported_ids(run, campaign) == set(draft.treated["client_id"])
    assert "already cover 50 clients" in plan_text.format_headline(plan(run))
