"""Importing campaigns and measuring their effect."""

import json

import numpy as np
import pandas as pd
import pytest

from churnviz.data import labels
from churnviz.data.timestamps import DAY
from churnviz.errors import InputError
from churnviz.retention.campaigns import pooling, records
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign
from churnviz.retention.campaigns.import_files import import_campaign_file, import_outcomes_file
from churnviz.retention.campaigns.measurement import measure_campaign
from churnviz.retention.campaigns.observations import observe_clients
from churnviz.retention.campaigns.qini import compute_qini_curve
from churnviz.retention.planning.planner import plan
from churnviz.retention.presets import build_single_action_scenario
from tests.retention.campaigns.reference import compute_reference_qini


def import_and_measure(bank, file, day=40, **run_options):
    run = bank.create_run(day, **run_options)
    return measure_campaign(
        run, import_campaign_file(run, f"c{len(records.list_campaigns(run.workspace))}", file)
    )


def simulate_two_arms(
    bank, control_churners, treated_churners, action="Manager outreach", **columns
):
    """Hold out even clients and treat odd ones; return the assignment file."""
    bank.close_accounts(bank.ids[0::2][:control_churners], 10)
    bank.close_accounts(bank.ids[1::2][:treated_churners], 10)
    return bank.write_assignments(["Control", action] * (len(bank.ids) // 2), **columns)


@pytest.mark.parametrize("rule", ["closure", "inactivity"])
def test_observed_outcomes_match_labels_at_each_start(bank_factory, rule):
    bank, rng = bank_factory(300), np.random.default_rng(0)
    # Whole days, so that events fall exactly on the ends of windows.
    purchases = bank.build_purchases(rng.choice(bank.ids, 600), rng.integers(0, 80, 600))
    bank.transactions = pd.concat(
        [bank.transactions, purchases.assign(automatic=rng.random(600) < 0.3)]
    )
    bank.transactions["automatic"] = bank.transactions["automatic"].eq(True)
    endpoints = {end: rng.choice([*bank.ids, "outsider"], 300) for end in ("source", "target")}
    bank.links = pd.DataFrame({**endpoints, "time": bank.to_timestamp(rng.integers(0, 80, 300))})
    bank.clients.loc[:150, "closed_at"] = bank.to_timestamp(rng.integers(0, 80, 151))
    run = bank.create_run(80, rule, delay_days=5)
    data = run.dataset()
    starts = [data.end - days * DAY for days in (70, 50, 35, 34, 30, 29)]
    clients = data.nodes[["id"]].set_axis(["client_id"], axis=1)
    observed = observe_clients(run, clients.merge(pd.Series(starts, name="start"), how="cross"))
    for start, rows in observed.query("joined and present").groupby("start"):
        expected = labels.build_examples(data, start)
        assert rows["node"].tolist() == expected["node"].tolist()
        np.testing.assert_array_equal(
            rows["left"].astype(float).where(rows["finished"]), expected["label"]
        )


def test_measurement_matches_hand_computed_values(bank_factory):
    bank = bank_factory(2000)
    file = simulate_two_arms(bank, 200, 120, cost=[0, 150] * 1000)
    loans = [bank.build_purchases(bank.ids[1::2][-50:], day, "loan", 1000) for day in (3, 35)]
    bank.transactions = pd.concat([bank.transactions, *loans])
    result = import_and_measure(bank, file)
    summary = json.loads(json.dumps(result.to_summary(), allow_nan=False))
    expected = {"effect": 0.08, "saved": 80, "cost_per_saved": 1875, "cut": 0.4}
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert (summary["low"], summary["high"]) == pytest.approx((0.048, 0.112), abs=1e-3)
    assert summary["simulated_cost_per_saved"] == pytest.approx(300 / (0.2 * 0.33))
    assert result.message.startswith("It reduced churn: 12.0% of the treated left, against 20.0%")
    changes = {change.key: change.difference.value for change in result.side_effects}
    # The last client's daily purchases of 10 are in the treated arm too.
    assert changes == pytest.approx({"margin": 400, "value": 50.3, "cross_sell": 0.05})


@pytest.mark.parametrize(("treated_churners", "verdict"), [(160, "harmed"), (100, "inconclusive")])
def test_without_saves_there_is_no_cost_per_save(bank_factory, treated_churners, verdict):
    bank = bank_factory(1000)
    result = import_and_measure(bank, simulate_two_arms(bank, 100, treated_churners, cost=5))
    assert (result.verdict, result.overall.cost_per_saved) == (verdict, None)
    assert result.overall.saved.value == pytest.approx(100 - treated_churners)


def test_payback_compares_the_lifetime_value_of_saves_with_the_cost(bank_factory):
    bank = bank_factory(2000)
    bank.risk[:] = 0.16
    bank.clients["annual_value"] = np.where(np.arange(2000) < 400, 100.0, 1000.0)
    simulate_two_arms(bank, 200, 120)  # All 80 saves are among the clients with a margin of 100.
    run = bank.create_run(40)
    offer = plan(run, scenario=build_single_action_scenario("generic_email"), only=[bank.ids[399]])
    summaries = {}
    for cost in (1, 4, 300, np.nan):
        file = simulate_two_arms(bank, 200, 120, cost=cost)
        result = measure_campaign(run, import_campaign_file(run, f"at {cost}", file))
        summaries[result.payback_verdict] = result.to_summary()
    assert list(summaries) == ["paid back", "inconclusive", "did not pay back", "no costs"]
    assert {summary["verdict"] for summary in summaries.values()} == {"worked"}
    loss = summaries["did not pay back"]
    assert loss["retained_margin"] == pytest.approx(80 * offer.total.value / offer.saved)
    assert loss["net_value"] == pytest.approx(loss["retained_margin"] - 300_000)
    assert loss["actions"][0]["payback_verdict"] == "did not pay back"


def test_it_is_too_early_until_the_window_and_the_reporting_delay_have_passed(bank_factory):
    bank = bank_factory(400)
    file = simulate_two_arms(bank, 100, 20)
    early = import_and_measure(bank, file, 34, delay_days=5)
    assert (early.verdict, early.to_summary()["effect"]) == ("too early", None)
    assert early.to_summary()["ready_on"] == "2025-02-05"
    assert pooling.get_pooled_effects(bank.create_run(34, delay_days=5)) == {}
    assert import_and_measure(bank, file, 35, delay_days=5).verdict == "worked"


def test_churned_unknown_and_censored_members_are_excluded(bank_factory):
    bank = bank_factory(400)
    file = simulate_two_arms(bank, 60, 10, day=[0] * 380 + [25] * 20)
    bank.close_accounts(bank.ids[301:311:2], -1)
    file.write_text(file.read_text() + "nobody,2025-01-01,Control\n")
    result = import_and_measure(bank, file)
    assert (result.overall.holdout_count, result.overall.treated_count) == (190, 185)
    assert [note.rpartition(": ")[2] for note in result.notes] == ["1.", "20.", "5."]


def test_comparison_is_by_intention_to_treat(bank_factory):
    bank = bank_factory(500)
    offer = build_single_action_scenario("rate_lock").with_action("rate_lock", cost=5, payout=120)
    campaign, draft = create_campaign(
        bank.create_run(), "locks", CampaignRequest(offer, holdout=0.5)
    )
    treated = draft.treated["client_id"].tolist()
    bank.close_accounts([*treated[:50], *draft.members.query("not treated")["client_id"][:50]], 10)
    rows = [f"{client};{'no' if k < 150 else 'yes'};" for k, client in enumerate(treated)]
    content = "\n".join(["Client ID;Accepted;Cost", *rows, "stranger;yes;"]).encode()
    summary = import_outcomes_file(bank.workspace, campaign, ("a.csv", content))
    import_outcomes_file(
        bank.workspace, campaign, ("b.csv", f"client_id,cost\n{treated[0]},7".encode())
    )
    result = measure_campaign(bank.create_run(40, name="february"), campaign)
    assert "set aside 1 row" in summary
    assert (result.overall.effect.value, result.accepted_count) == (pytest.approx(0), 100)
    assert result.overall.cost == 250 * 5 + 100 * 120 + 2


def test_equal_costs_of_one_client_add_up(bank_factory):
    run = bank_factory(10).create_run()
    rows = (
        "client_id,time,action,cost\n00002,2025-01-01,control,\n" + "00001,2025-01-01,call,5\n" * 3
    )
    campaign = import_campaign_file(run, "calls", ("c.csv", rows.encode()))
    assert records.load_members(run.workspace, campaign)["cost"].sum() == 15
    import_outcomes_file(run.workspace, campaign, ("o.csv", b"client_id,cost" + b"\n00001,7" * 3))
    assert records.load_outcomes(run.workspace, campaign)["cost"].tolist() == [21]


def test_waves_with_different_holdout_fractions_are_stratified(bank_factory):
    bank = bank_factory(1000)
    bank.close_accounts(
        bank.ids[:250], 5
    )  # Wave 1: high churn, 50% holdout. Wave 2: no churn, 10%.
    actions = ["control", "call"] * 250 + (["control"] + ["call"] * 9) * 50
    result = import_and_measure(bank, bank.write_assignments(actions, [0] * 500 + [7] * 500))
    assert result.overall.effect.value == pytest.approx(0)


def test_unbalanced_holdout_is_inconclusive(bank_factory):
    bank = bank_factory(1000)
    bank.transactions = pd.concat([bank.transactions, bank.build_purchases(bank.ids[1::2], -1)])
    result = import_and_measure(bank, simulate_two_arms(bank, 150, 50))
    assert result.overall.effect.low > 0
    assert result.actions["manager_outreach"].verdict == "inconclusive"
    assert (result.verdict, "differed before" in result.message) == ("inconclusive", True)
    assert pooling.get_pooled_effects(bank.create_run(40)) == {}


def test_a_network_action_is_also_measured_on_contacts(bank_factory):
    bank = bank_factory(400)
    edges = {"source": bank.ids[:200].tolist(), "target": bank.ids[200:].tolist()}
    bank.links = pd.DataFrame({**edges, "time": bank.to_timestamp(-100), "kind": "referral"})
    bank.close_accounts([*bank.ids[200:280:2], *bank.ids[201:221:2]], 10)
    result = import_and_measure(bank, bank.write_assignments(["control", "Referral bonus"] * 100))
    (contacts,) = (change for change in result.side_effects if change.key == "contacts")
    assert (contacts.control, contacts.treated) == pytest.approx((0.4, 0.1))


def test_imported_communities_widen_the_interval(bank_factory):
    bank = bank_factory(400)
    bank.close_accounts([*bank.ids[:60], *bank.ids[200:220]], 10)
    actions = ["control"] * 200 + ["call"] * 200
    individual = import_and_measure(bank, bank.write_assignments(actions))
    clustered = import_and_measure(
        bank, bank.write_assignments(actions, community=np.arange(400) // 20)
    )
    assert (individual.verdict, clustered.verdict) == ("worked", "inconclusive")


def test_pooled_effects_update_the_quoted_one_in_plans(bank_factory):
    bank = bank_factory(2000)
    table = pd.read_csv(simulate_two_arms(bank, 0, 0), dtype=str)
    bank.close_accounts(
        [*bank.ids[0:200:2], *bank.ids[1:101:2], *bank.ids[1000:1200:2], *bank.ids[1001:1061:2]], 10
    )
    run = bank.create_run(40)
    assert plan(run).scenario.get_action("manager_outreach").get_source("cut") == "quoted"
    for name, rows in {"a": table[:1000], "b": table[1000:], "b again": table[1000:]}.items():
        import_campaign_file(run, name, ("c.csv", rows.to_csv(index=False).encode()))
    pooled = pooling.get_pooled_effects(run)["manager_outreach"]
    effect = pooled.result.risk_reduction
    assert (effect.value, pooled.campaign_names) == (pytest.approx(0.6), ["a", "b"])
    half_width = 1.96 * np.sqrt(
        1 / 200 + 1 / 80 - 2 / 1000
    )  # Katz's interval of the log risk ratio.
    assert np.log((1 - effect.low) / (1 - effect.high)) == pytest.approx(2 * half_width, rel=0.02)
    action = plan(run).scenario.get_action("manager_outreach")
    assert 0.5 < action.cut < 0.6 and action.get_source("cut") == "measured"
    cautious = plan(run, scenario="cautious").scenario.get_action("manager_outreach")
    assert cautious.cut_range == action.cut_range == pooled.posterior.bounds


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("00001,2025-01-01,call,\n00002,2025-01-01,email,", "no row has the action 'control'"),
        ("00001,2025-01-01,control,", "1 to 30 actions"),
        ("00001,2025-01-01,call,\n00001,2025-01-02,control,", "client '00001' has both"),
        ("1,2025-01-01,call,\n2,2025-01-01,control,", "no client_id, such as '1', is in the data"),
        ("00001,2025-01-01,call,-5\n00002,2025-01-01,control,", "'00001' is negative"),
        ("00001,2025-01-01,call,\n00002,,control,", "row 3"),
        ("00001,2025-01-01,call,\n00002,9999-12-31,control,", "row 3"),
        ("", "c.csv"),
    ],
)
def test_invalid_assignment_file_is_rejected_with_its_cause(bank_factory, rows, message):
    run = bank_factory(10).create_run()
    with pytest.raises(InputError, match=message):
        import_campaign_file(run, "bad", ("c.csv", f"client_id,time,action,cost\n{rows}".encode()))
    assert records.list_campaigns(run.workspace) == []


def test_hillstroms_arms_and_qini_curve(bank_factory, real_data):
    table = pd.read_csv(real_data / "hillstrom" / "hillstrom.csv.gz")
    bank = bank_factory(len(table))
    bank.close_accounts(bank.ids[table["visit"] == 0], 10)
    result = import_and_measure(
        bank, bank.write_assignments(table["segment"].replace("No E-Mail", "control"))
    )
    men, women = result.actions["mens_e_mail"], result.actions["womens_e_mail"]
    rates = [1 - rate.value for rate in (men.control_rate, men.treated_rate, women.treated_rate)]
    assert np.round(rates, 4).tolist() == [0.1062, 0.1828, 0.1514]
    visits = table.groupby("segment")["visit"].mean()
    assert rates == pytest.approx(visits[["No E-Mail", "Mens E-Mail", "Womens E-Mail"]], abs=1e-12)
    assert result.verdict == "worked"

    table = table[table["segment"] != "Mens E-Mail"]
    visit, treated = table["visit"].to_numpy(), (table["segment"] != "No E-Mail").to_numpy()
    score = (table["womens"] + table["history"].round() / 10_000).to_numpy()
    expected = compute_reference_qini(visit, treated, score)
    np.testing.assert_allclose(compute_qini_curve(visit, treated, score), expected, atol=1e-9)
