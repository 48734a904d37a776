"""Uplift models learned from campaigns, and their use in plans."""

import numpy as np
import pandas as pd
import pytest

from churnviz.errors import InputError
from churnviz.retention.campaigns import pooling, records
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign
from churnviz.retention.planning.planner import plan
from churnviz.retention.presets import build_single_action_scenario
from churnviz.uplift_training import train_uplift_models
from churnviz.workspace.runs import remove_run

OUTREACH = build_single_action_scenario("manager_outreach")


def simulate_campaign(bank_factory, client_count, get_reduction, name="test"):
    """Simulate a finished campaign on all clients. Those of the `app` channel have lower risk."""
    bank, rng = bank_factory(client_count), np.random.default_rng(0)
    on_app = rng.random(client_count) < 0.5
    bank.clients["channel"] = np.where(on_app, "app", "branch")
    bank.risk = np.where(on_app, 0.1, 0.2) + rng.random(client_count) / 5
    campaign, draft = create_campaign(
        bank.create_run(), name, CampaignRequest(OUTREACH, holdout=0.5)
    )
    treated, reduction = bank.ids.isin(draft.treated["client_id"]), get_reduction(on_app)
    bank.close_accounts(
        bank.ids[rng.random(client_count) < bank.risk * (1 - reduction * treated)], 10
    )
    # After the cooldown, so that plans may choose the treated too.
    return bank, bank.create_run(100), campaign, bank.risk * reduction


def test_uplift_saves_more_than_risk_where_responders_are_not_the_riskiest(bank_factory):
    bank, run, campaign, saves = simulate_campaign(
        bank_factory, 6000, lambda on_app: np.where(on_app, 0.7, 0.05)
    )
    scenario = OUTREACH.copy_with(use_measured=True, budget=300 * 1000)

    def compute_true_saves():
        result = plan(run, scenario=scenario)
        assert result.cost == scenario.budget
        return saves[result.clients["client_id"].astype(int)].sum(), result.saved

    by_risk, _ = compute_true_saves()
    (evaluation,) = train_uplift_models(run)
    by_uplift, predicted = compute_true_saves()
    assert evaluation.beats_risk
    assert evaluation.drivers[0].startswith("Channel is")
    assert by_uplift > 5 * by_risk
    assert predicted == pytest.approx(by_uplift, rel=0.2)
    assert evaluation.by_uplift[20] > evaluation.by_risk[20]

    # A later run has other node numbers, and outlives the run that the model was trained on.
    bank.ids = pd.concat([bank.ids, pd.Series(["0"])], ignore_index=True)
    newcomer = bank.clients[:1].assign(client_id="0", closed_at=pd.NaT)
    bank.clients = pd.concat([bank.clients, newcomer], ignore_index=True)
    bank.transactions = pd.concat([bank.build_purchases(["0"], [-130]), bank.transactions])
    for name in ("risk", "community", "segment"):
        setattr(bank, name, np.append(getattr(bank, name), getattr(bank, name)[0]))
    trained_run, run = run, bank.create_run(130)
    remove_run(run.workspace, trained_run.id)
    assert compute_true_saves()[0] == pytest.approx(by_uplift, rel=0.01)
    newcomer_plan = plan(run, scenario=scenario, only=["0"])
    assert newcomer_plan.saved == pytest.approx(
        bank.risk[0] * newcomer_plan.scenario.actions[0].cut
    )
    records.withdraw_campaign(run.workspace, campaign, None, "wrong")
    assert pooling.load_learned_uplift(run) == {}


def test_plans_rank_by_risk_when_the_effect_is_homogeneous(bank_factory):
    _, run, _, _ = simulate_campaign(bank_factory, 3000, lambda on_app: np.full(len(on_app), 0.3))
    (evaluation,) = train_uplift_models(run)
    assert not evaluation.beats_risk
    assert pooling.load_learned_uplift(run) == {}


def test_uplift_training_rejects_a_small_campaign(bank_factory):
    _, run, _, _ = simulate_campaign(bank_factory, 100, lambda on_app: 0.5 * on_app)
    with pytest.raises(InputError, match="enough data"):
        train_uplift_models(run)
