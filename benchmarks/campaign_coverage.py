"""Coverage of the true effect by a campaign's 95% interval, on simulated data.

python benchmarks/campaign_coverage.py [--campaigns 2000]
"""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from churnviz.retention.campaigns.holdout import draw_holdout, select_clustered_clients
from churnviz.retention.campaigns.intervals import (
    ArmAssignment,
    estimate_rates,
    estimate_risk_reduction,
    pool_arms,
)
from churnviz.retention.campaigns.power import PowerAnalysis


@dataclass(frozen=True)
class CampaignScenario:
    client_count: int
    risk: float
    holdout_fraction: float
    risk_reduction: float
    community_count: int = 0


SCENARIOS = {
    "8,000 clients, half held out, 18% cut": [CampaignScenario(8000, 0.10, 0.5, 0.18)],
    "1,000 clients, 10% held out, 5% risk": [CampaignScenario(1000, 0.05, 0.1, 0.18)],
    "300 clients, 20% held out, 40% risk": [CampaignScenario(300, 0.40, 0.2, 0.33)],
    "No effect": [CampaignScenario(3000, 0.10, 0.2, 0.0)],
    "Harmful: 40% more churn": [CampaignScenario(8000, 0.10, 0.3, -0.4)],
    "300 whole communities": [CampaignScenario(6000, 0.10, 0.2, 0.27, 300)],
    "40 whole communities": [CampaignScenario(4000, 0.10, 0.3, 0.27, 40)],
    "Harmful, 300 whole communities": [CampaignScenario(9000, 0.10, 0.5, -0.6, 300)],
    "12 communities, the largest split": [CampaignScenario(2000, 0.10, 0.2, 0.27, 12)],
    "Three campaigns pooled": [
        CampaignScenario(1500, 0.05, 0.1, 0.2),
        CampaignScenario(800, 0.30, 0.5, 0.2),
        CampaignScenario(2000, 0.10, 0.2, 0.2),
    ],
}


def simulate_campaign(scenario, rng):
    """Return the arms, the churn mask and each client's true churn probability if untreated."""
    unit, community_effect = np.arange(scenario.client_count), 0.0
    whole_mask = np.zeros(scenario.client_count, dtype=bool)
    if scenario.community_count:
        sizes = rng.lognormal(0, 0.8, scenario.community_count)
        communities = rng.choice(
            scenario.community_count, scenario.client_count, p=sizes / sizes.sum()
        )
        _, whole_mask = select_clustered_clients(
            communities, communities >= 0, scenario.holdout_fraction
        )
        unit = np.unique(np.where(whole_mask, -1 - communities, unit), return_inverse=True)[1]
        community_effect = rng.normal(0, 0.5, scenario.community_count)[communities]
    predicted_logit = logit(scenario.risk) - 0.3 + rng.normal(0, 0.8, scenario.client_count)
    # The model observes neither the community effect nor all of a client's own risk.
    true_risk = np.minimum(
        expit(predicted_logit + community_effect + rng.normal(0, 0.3, scenario.client_count)),
        1 / (1 - scenario.risk_reduction),
    )
    holdout = draw_holdout(
        expit(predicted_logit),
        unit,
        whole_mask.astype(int),
        scenario.holdout_fraction,
        rng.integers(2**30),
    )
    churned = rng.random(scenario.client_count) < true_risk * np.where(
        holdout.held_out, 1, 1 - scenario.risk_reduction
    )
    return ArmAssignment.from_treated(~holdout.held_out, unit, holdout.stratum), churned, true_risk


def measure_coverage(scenarios, campaign_count, seed=0):
    """Return the fractions that cover the effect, cover the reduction, "worked" and "harmed"."""
    rng, reduction, rows = np.random.default_rng(seed), scenarios[0].risk_reduction, []
    for _ in range(campaign_count):
        arms, churned, true_risk = zip(
            *(simulate_campaign(scenario, rng) for scenario in scenarios), strict=True
        )
        weights = [len(arm.treated) * arm.treated.mean() * (1 - arm.treated.mean()) for arm in arms]
        true_effect = reduction * np.average([risk.mean() for risk in true_risk], weights=weights)
        control, treated = estimate_rates(pool_arms(arms), np.concatenate(churned))
        effect, relative = control.subtract(treated), estimate_risk_reduction(control, treated)
        covers_reduction = relative is None or relative.low <= reduction <= relative.high
        rows.append(
            (
                effect.low <= true_effect <= effect.high,
                covers_reduction,
                effect.low > 0,
                effect.high < 0,
            )
        )
    return np.mean(rows, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=2000)
    campaign_count = parser.parse_args().campaigns
    print(f"{campaign_count:,} campaigns each{'':20} effect     cut  worked  harmed")
    for seed, (name, scenarios) in enumerate(SCENARIOS.items()):
        print(
            f"{name:40}"
            + "".join(
                f"{fraction:8.1%}" for fraction in measure_coverage(scenarios, campaign_count, seed)
            )
        )
    scenario = next(iter(SCENARIOS.values()))[0]
    arms, _, true_risk = simulate_campaign(scenario, np.random.default_rng(0))
    power = PowerAnalysis.from_draw(true_risk, arms).compute_power(scenario.risk_reduction)
    print(f'Power shown before launch for the first row: {power:.1%} "worked"')


if __name__ == "__main__":
    main()
