"""The nine default actions, with the figures of Sun (2025) where given, and three presets."""

from typing import Any

from churnviz.retention.planning.scenario import (
    Action,
    LifetimeValueSettings,
    Scenario,
    to_action_key,
)


def _build_action(
    key: str, name: str, tier: int, quoted: dict[str, float], **assumed: Any
) -> Action:
    labels = {"key": key, "name": name, "tier": tier, "quoted": tuple(quoted.items())}
    return Action.model_validate(labels | quoted | assumed)


ACTIONS = (
    _build_action(
        "personalised_offer",
        "Personalised offer",
        1,
        {"cut": 0.18, "cost": 150, "payout_chance": 0.24, "days": 60, "min_risk": 0.7},
    ),
    _build_action(
        "manager_outreach",
        "Manager outreach",
        1,
        {"cut": 0.33, "cost": 300, "days": 30, "min_risk": 0.7, "min_assets": 100_000},
    ),
    _build_action(
        "automated_notification",
        "Automated notification",
        1,
        {"cut": 0.09, "cost": 20},
        min_risk=0.5,
    ),
    _build_action(
        "referral_bonus",
        "Referral bonus",
        2,
        {"cut": 0.27, "cost": 50, "days": 90, "min_referred": 3},
        audience="hubs",
    ),
    _build_action(
        "loyalty_reward",
        "Loyalty reward",
        2,
        {"cut": 0.62},
        audience="hub_referrals",
        acts_on="spread",
        cost=15,
        days=60,
        min_risk=0.2,
    ),
    _build_action(
        "community_bonus",
        "Community bonus",
        2,
        {"min_staying": 0.8},
        audience="communities",
        cut=0.10,
        cost=1,
        payout=15,
        days=90,
        min_members=10,
        min_inside=0.8,
    ),
    _build_action(
        "rate_lock",
        "Rate lock",
        3,
        {"cut": 0.29, "min_impact": 0.6},
        audience="shock_sensitive",
        acts_on="shock",
        cost=2,
        payout=80,
        payout_chance=0.4,
        days=90,
    ),
    _build_action(
        "fee_waiver",
        "Fee waiver",
        3,
        {"cut": 0.19, "days": 90, "min_impact": 0.7},
        audience="shock_sensitive",
        cost=2,
        payout=30,
    ),
    _build_action("generic_email", "Generic e-mail", 0, {"cut": 0.06}, cost=2),
)

# The fee waiver keeps `min_impact`: its `cut` is of all churn, observed only above that score.
BEST = Scenario(
    name="Best within a budget",
    actions=tuple(
        action.copy_with(
            min_risk=0,
            min_assets=0,
            min_impact=0 if action.acts_on == "shock" else action.min_impact,
        )
        for action in ACTIONS
    ),
)
CAUTIOUS = BEST.copy_with(
    name="Cautious",
    actions=[action.copy_with(cut=action.cut / 2) for action in BEST.actions],
    worth=LifetimeValueSettings(months=24),
)
PAPER = Scenario(name="The paper’s rules", actions=ACTIONS, goal="saves", tiers_off=(0,))

PRESETS = {"best": BEST, "cautious": CAUTIOUS, "paper": PAPER}


def find_preset(name: str) -> Scenario | None:
    """Return the preset with this key or displayed name, ignoring case and punctuation."""
    labels = {to_action_key(label): p for key, p in PRESETS.items() for label in (key, p.name)}
    return labels.get(to_action_key(name))


def build_single_action_scenario(key: str, scenario: Scenario = BEST) -> Scenario:
    """Return a scenario that offers action `key` to every contactable client."""
    action = scenario.get_action(key).drop_eligibility_rules().copy_with(capacity=None)
    return scenario.copy_with(
        actions=[action], goal="saves", offer_to_all=True, budget=None, tiers_off=()
    )
