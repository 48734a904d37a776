"""Realized value, from a frozen plan to its workbook, against hand-computed figures."""

import io
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from churnviz.cli import app
from churnviz.retention.campaigns import records, value_text
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign, prepare_draft
from churnviz.retention.campaigns.import_files import import_campaign_file
from churnviz.retention.campaigns.intervals import ArmAssignment
from churnviz.retention.campaigns.measurement import measure_campaign
from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.campaigns.realized_value import measure_realized_value
from churnviz.retention.campaigns.retained_margin import compare_margins, sum_retained_margins
from churnviz.retention.campaigns.value_workbook import build_value_workbook
from churnviz.retention.campaigns.worklists import TeamCapacity
from churnviz.retention.planning.scenario import LifetimeValueSettings
from churnviz.retention.presets import build_single_action_scenario
from tests.ui.rendering import render_page

# With 12 undiscounted months, a client who stays to the last horizon is worth exactly 5,000.
OUTREACH = build_single_action_scenario("manager_outreach").copy_with(
    worth=LifetimeValueSettings(months=12, discount=0)
)


def evaluate_cell(sheet, address):
    """Evaluate the workbook's arithmetic and SUMPRODUCT formulas from its input cells."""
    formula = sheet[address].value
    if not isinstance(formula, str) or sheet[address].data_type != "f":
        return formula

    def read_reference(name, reference):
        if not name:
            return evaluate_cell(sheet, reference)
        source = sheet.parent[name]
        return np.array(
            [evaluate_cell(source, cell.coordinate) or 0 for (cell,) in source[reference]]
        )

    expression = re.sub(
        r"(?:(\w+)!)?([A-Z]+\d+(?::[A-Z]+\d+)?)",
        r"read('\1', '\2')",
        formula[1:].replace("$", "").replace("=", "=="),
    )
    return eval(expression, {"read": read_reference, "SUMPRODUCT": np.dot})


def check_workbook(content):
    """Assert that each cached value equals its formula's result. Return the cached workbook."""
    formulas, cached = (openpyxl.load_workbook(io.BytesIO(content), data_only=d) for d in (0, 1))
    cells = [c for sheet in formulas for row in sheet for c in row if c.data_type == "f"]
    assert {cell.parent.title for cell in cells} == {"Actions", "Months", "Measurements"}
    for cell in cells:
        expected = evaluate_cell(cell.parent, cell.coordinate)
        assert cached[cell.parent.title][cell.coordinate].value == pytest.approx(expected, abs=1e-6)
    return cached


def test_a_campaign_from_its_plan_to_its_realized_value(bank_factory, tmp_path):
    bank = bank_factory(1000)
    first_run = bank.create_run()
    request = CampaignRequest(OUTREACH, holdout=0.5, capacity=TeamCapacity.from_names("AB", 50, 5))
    campaign, draft = create_campaign(first_run, "=spring", request)
    assert measure_realized_value(first_run).total is None

    def run_command(command, *options):
        arguments = ["campaign", command, "=spring", *options, "--workspace", bank.workspace]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    run_command("export", "--out", tmp_path / "lists.csv")
    worklists = pd.read_csv(tmp_path / "lists.csv", dtype={"client_id": str})
    assert worklists.groupby(["agent", "due_date"]).size().tolist() == [50] * 10
    treated = worklists["client_id"]
    calls = worklists[["client_id", "agent"]].assign(contacted_at=worklists["due_date"], cost=50)
    attempts = [calls.assign(outcome="No answer"), calls.assign(outcome="Accepted")]
    pd.concat(attempts).to_csv(tmp_path / "dialler.csv", index=False)
    run_command("outcomes", tmp_path / "dialler.csv")
    assert records.load_outcomes(bank.workspace, campaign)["accepted"].sum() == 500
    holdout = bank.ids[~bank.ids.isin(treated)]
    # The action keeps 150 clients through the window. 100 of them leave after four months.
    bank.close_accounts([*holdout[:200], *treated[:50]], 10)
    bank.close_accounts(treated[50:150], 121)

    run = bank.create_run(31)
    agents = json.loads(run_command("progress", "--json"))["agents"]
    assert [(a["attempt_count"], a["accepted_count"]) for a in agents] == [(500, 250)] * 2
    # All 50 treated churners were on A's list, and the holdout lost 40%.
    assert [a["saved"]["value"] for a in agents] == pytest.approx([100 - 50, 100])
    [entry] = measure_realized_value(run).entries
    assert (entry.cost, entry.planned_net_value) == (50_000, pytest.approx(draft.net_value))
    assert (
        measure_realized_value(run).total.net_value
        == measure_campaign(run, campaign).overall.net_value
    )
    next_draft = prepare_draft(run, CampaignRequest(OUTREACH, cooldown_days=0, start=campaign.stop))
    assert 0.05 <= next_draft.holdout_fractions["manager_outreach"] < 0.1

    run = bank.create_run(366)
    value = measure_realized_value(run)
    earned = {entry.horizon: entry.earned_margin / 5000 * 12 for entry in value.entries}
    assert earned == pytest.approx({0: 0, 3: 150 * 3, 6: 400 + 50 * 6, 12: 400 + 50 * 12})
    margins = [entry.comparison.retained_margin for entry in value.entries]
    assert margins[2] < margins[1]

    arguments = ["show", "value", "--workspace", str(bank.workspace)]
    output = CliRunner().invoke(app, [*arguments, "--json", "--out", str(tmp_path / "value.xlsx")])
    [action] = json.loads(output.stdout)["actions"]
    assert (action["action"], action["cost"]) == ("manager_outreach", 50_000)
    assert action["retained_margin"] == pytest.approx(1000 * 5000 / 12)
    assert action["net_value"] == pytest.approx(1000 * 5000 / 12 - 50_000)
    # Welch's interval, from each member's months as a client.
    months = np.repeat([0, 4, 12], [50, 100, 350]), np.repeat([0, 12], [200, 300])
    half_width = 1.96 * 5000 / 12 * np.sqrt(500 * sum(arm.var(ddof=1) for arm in months))
    assert action["net_value_high"] - action["net_value_low"] == pytest.approx(
        2 * half_width, rel=0.03
    )
    workbook = check_workbook((tmp_path / "value.xlsx").read_bytes())
    assert workbook["Measurements"]["E2"].value == "=spring"
    assert workbook["Actions"]["E3"].value == pytest.approx(action["net_value"])
    assert "which is a net gain" in CliRunner().invoke(app, arguments).stdout

    measured_text = "Manager outreach: 333 per saved client"  # 50,000 for 150 saves.
    details = render_page(run, "simulator").app.table[0].value
    assert measured_text in details["Measured in your campaigns"][0].replace("\\", "")
    output = CliRunner().invoke(app, ["plan", "--json", "--workspace", str(bank.workspace)])
    [measured] = json.loads(output.stdout)["tiers"][0]["measured"]
    assert measured["cost_per_saved"] == pytest.approx(50_000 / 150)

    page = render_page(run, "campaigns", campaigns_tab="Realized value")
    assert page.tiles["Net value"][0] == "367k"
    assert page.download_file("realized-value.*xlsx").startswith(b"PK")


def test_a_holdout_of_three_churners_has_a_wide_interval():
    # Three clients who each churn with probability 0.6 all do so 22% of the time.
    arms = ArmAssignment.from_treated(np.arange(1003) >= 3)
    loss = np.concatenate([[0.97, 0.98, 0.99], np.repeat([0.98, 0], [600, 400])])
    margin = sum_retained_margins([[compare_margins(arms, np.ones(1003), loss)]])
    assert margin.value == pytest.approx(0.98 * 400) and margin.low < 0


def test_unequal_holdout_probabilities_do_not_confound_the_result(bank_factory):
    bank = bank_factory(3000)
    bank.close_accounts(bank.ids[:2], 10)
    pilot = bank.write_assignments(["control", "manager_outreach"] * 10)
    # The action does nothing. Everyone with a low margin leaves, and those are held out most.
    bank.clients["annual_value"] = np.linspace(1000, 5000, 3000)
    run = bank.create_run(130)
    import_campaign_file(run, "pilot", pilot)
    campaign, draft = create_campaign(run, "main", CampaignRequest(OUTREACH))
    marginal_ids = draft.members.query("chance == 0.5")["client_id"]
    assert marginal_ids.max() < draft.members.query("chance == 0.05")["client_id"].min()
    bank.close_accounts(marginal_ids, 140)
    run = bank.create_run(161)
    assert measure_campaign(run, campaign).overall.effect.value == pytest.approx(0, abs=0.005)
    total = measure_realized_value(run).total.select(lambda entry: entry.campaign == campaign)
    assert abs(total.retained_margin.value) < 0.01 * total.entries[0].comparison.treated.value
    assert get_pooled_effects(run)["manager_outreach"].posterior.mean == pytest.approx(0, abs=0.02)


def test_imports_share_their_holdout_and_count_once(bank_factory):
    bank = bank_factory(900)
    bank.close_accounts([*bank.ids[0:300:3], *bank.ids[1:100:3], *bank.ids[2:200:3]], 10)
    bank.close_accounts(bank.ids[-2:-1], -5)
    file = bank.write_assignments(["control", "call", "gift*"] * 300, cost=[0, 10, 20] * 300)
    run = bank.create_run(40)
    campaign = import_campaign_file(run, "once", file)
    import_campaign_file(run, "twice", file)
    value = measure_realized_value(run)
    assert {key: total.cost for key, total in value.by_action.items()} == {
        "call": 2990,
        "gift": 6000,
    }
    assert (value.unmeasured_cost, value.total.planned_net_value) == (10, None)
    overall = measure_campaign(run, campaign).overall.net_value
    assert value.total.net_value.value == pytest.approx(overall.value)
    assert value.total.net_value.bounds == pytest.approx(overall.bounds, rel=0.01)
    check_workbook(build_value_workbook(run, value))


def test_an_import_without_costs_has_a_margin_and_no_net_value(bank_factory):
    bank = bank_factory(200)
    bank.close_accounts(bank.ids[0:100:2], 10)
    run = bank.create_run(40)
    import_campaign_file(run, "free", bank.write_assignments(["control", "call"] * 100))
    value = measure_realized_value(run)
    [action] = value.to_summary()["actions"]
    assert action["retained_margin"] > 0 and (action["cost"], action["net_value"]) == (None, None)
    assert value_text.describe_realized_value(value).endswith("at an unknown cost.")
    check_workbook(build_value_workbook(run, value))


def test_under_inactivity_a_horizon_waits_until_its_exits_are_visible(bank_factory):
    bank = bank_factory(200)
    # Even clients are held out, and half of them lapse at once. All others stay active.
    active_ids = bank.ids.drop(range(0, 100, 2))
    purchases = [bank.build_purchases(active_ids, np.full(150, day)) for day in range(1, 125, 20)]
    recent = bank.build_purchases(bank.ids, np.full(200, -1))
    bank.transactions = pd.concat([bank.transactions, recent, *purchases])
    run = bank.create_run(110, "inactivity")
    import_campaign_file(run, "calls", bank.write_assignments(["control", "call"] * 100))
    assert [entry.horizon for entry in measure_realized_value(run).entries] == [0]
    latest = measure_realized_value(bank.create_run(125, "inactivity")).entries[-1]
    assert (latest.horizon, latest.earned_margin) == (3, pytest.approx(50 * 5000 / 4, rel=0.02))
