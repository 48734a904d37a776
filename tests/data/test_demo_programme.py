"""The first-run bank's campaigns, compared with their planted effects. No model is trained."""

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data.demo import simulate, write_demo
from churnviz.data.demo.programme import SIMULATED_ACTIONS
from churnviz.errors import InputError
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.demo import build_programme_members
from churnviz.retention.campaigns.intervals import (
    estimate_rates,
    estimate_risk_reduction,
    pool_arms,
)
from churnviz.retention.presets import BEST


@pytest.fixture(scope="module")
def bank():
    return simulate("bank", 20_000, programme=True)


@pytest.fixture(scope="module")
def rows(bank):
    members = bank.past_campaign.members
    exit_time = members["client_id"].map(bank.truth["left_at"])
    return members.assign(
        exit_time=exit_time, left=exit_time < members["time"] + pd.Timedelta(days=30)
    )


def is_effect_covered(rows):
    tables = [build_programme_members(table) for _, table in rows.groupby("time")]
    arms = pool_arms([build_arms(table) for table in tables])
    rates = estimate_rates(arms, pd.concat(tables)["left"].to_numpy())
    reduction = estimate_risk_reduction(*rates)
    expected = SIMULATED_ACTIONS[rows["action"].iloc[0]].risk_reduction
    return reduction.low <= expected <= reduction.high


def test_measured_intervals_cover_the_planted_effects(rows):
    """Of 95% intervals, more than 1 in 5 miss with probability 2%, and more than 3 in 20 too."""
    by_year = [is_effect_covered(table) for _, table in rows.groupby("action")]
    quarters = rows.groupby(["action", rows["time"].dt.quarter])
    by_quarter = [is_effect_covered(table) for _, table in quarters]
    assert (len(by_year), len(by_quarter)) == (5, 20)
    assert sum(by_year) >= 4 and sum(by_quarter) >= 17


def test_effects_prevent_the_planted_fraction_of_treated_exits_only(bank, rows):
    client_index = pd.Index(bank.generator.ids.to_pandas())
    lists = rows.groupby(["time", "action"], sort=False)
    retained_masks = [
        effect.retained_mask[client_index.get_indexer(table["client_id"])]
        for (_, table), effect in zip(lists, bank.past_campaign.effects, strict=True)
    ]
    rows = rows.assign(is_retained=np.concatenate(retained_masks))
    assert not (rows["is_retained"] & (rows["left"] | ~rows["treated"])).any()
    for key, is_retained in rows[rows["treated"]].groupby("action")["is_retained"]:
        expected = SIMULATED_ACTIONS[key].risk_reduction
        standard_error = np.sqrt(expected * (1 - expected) / len(is_retained))
        assert is_retained.mean() == pytest.approx(expected, abs=3.5 * standard_error)


def test_every_month_lists_contactable_clients_for_every_tier(bank, rows):
    tiers = rows["action"].map({action.key: action.tier for action in BEST.actions})
    assert tiers.groupby(rows["time"]).agg(set).to_dict() == {
        month: {0, 1, 2, 3} for month in pd.date_range("2025-01-01", "2025-12-01", freq="MS")
    }
    assert not (rows["exit_time"] < rows["time"]).any()
    assert rows.groupby("client_id")["time"].diff().min() >= pd.Timedelta(days=90)
    opted_out_ids = bank.generator.ids.filter(bank.generator.do_not_contact).to_pylist()
    assert not rows["client_id"].isin(opted_out_ids).any()
    assert all(BEST.get_action(key).days == a.days for key, a in SIMULATED_ACTIONS.items())


def test_assumed_risk_is_fixed_before_the_first_campaign(rows):
    risks = rows.groupby("action")["risk"]
    assert (risks.nunique() == 1).all()
    holdout_rates = rows[~rows["treated"]].groupby("action")["left"].mean()
    assert risks.first().to_dict() == pytest.approx(holdout_rates.to_dict(), rel=0.5)


def test_campaign_file_is_not_loaded_as_events(tmp_path):
    write_demo(tmp_path, clients=300, programme=True)
    data = churnviz.load(tmp_path)
    assert (tmp_path / "past_campaigns.csv").exists()
    assert not [schema for schema in data.events if "campaign" in schema.name]
    assert (data.end - data.start) / 86_400 == pytest.approx(731, abs=1)


def test_margin_follows_assets_and_ignores_hubs():
    bank = simulate("bank", 2_000, past_campaign=False)
    clients = bank.tables["clients"].set_index("client_id")
    slope, intercept = np.polyfit(clients["assets"], clients["annual_value"], 1)
    residual = clients["annual_value"] - slope * clients["assets"] - intercept
    assert slope == pytest.approx(0.007, rel=0.15)
    assert abs(residual[bank.truth["hub"]].mean()) < 25


def test_telco_has_no_programme():
    with pytest.raises(InputError, match="Only the bank"):
        simulate("telco", 200, programme=True)
