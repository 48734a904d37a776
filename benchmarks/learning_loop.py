"""Net value over 24 monthly campaigns whose true effects differ from the assumed ones.

python benchmarks/learning_loop.py [--workspace DIRECTORY] [--seeds 200] [--coverage] [--relapse R]

The portfolio is the scored clients of the workspace's default run, or of a newly built demo. Each
of them stands for the same number of identical clients, so one call of the product's planner, with
no budget, plans a month exactly. The portfolio is the same every month: there is no cool-down, no
spread between clients, and no change in the risk model.

For each seed, each of five actions has 0, 0.5, 1 or 1.5 times its assumed effect. Each month's true
risks are the scores times a common lognormal error. A policy earns the expected net value of the
clients whom it treats, so a holdout earns nothing. The oracle plans with the true effects and holds
nobody out.

By default, holdouts and churners are binomial counts for each scored client, and are reduced to the
product's `ArmOutcome`. With --coverage, every client is a row instead, and goes through the
product's `draw_holdout`, `build_trials` and `compare_margins`. Realized value is then measured
again at 3, 6 and 12 months, through `compute_follow_up_values`. Churners exit at a uniform time in
the window, and the others as the run's survival model says, except that the fraction --relapse of
the saved clients exits between days 30 and 90. The true value is a sum over the days of the plan's
36 months, and so the same at every horizon.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.calendar import MONTH_DAYS
from churnviz.data.demo import FIRST_RUN_CLIENT_COUNT, write_demo
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.holdout import allocate_holdout, draw_holdout
from churnviz.retention.campaigns.member_values import compute_follow_up_values
from churnviz.retention.campaigns.pooling import build_trials
from churnviz.retention.campaigns.realized_value import HORIZONS
from churnviz.retention.campaigns.retained_margin import compare_margins, sum_retained_margins
from churnviz.retention.campaigns.value_text import format_horizon
from churnviz.retention.planning.comparisons import compute_baselines
from churnviz.retention.planning.evidence import CampaignEvidence
from churnviz.retention.planning.planner import plan_portfolio
from churnviz.retention.planning.portfolio_reader import read_portfolio
from churnviz.retention.planning.posterior import ArmOutcome, EffectPosterior, EffectTrial
from churnviz.retention.presets import BEST

MONTH_COUNT = 24
CLIENT_COUNTS = (45_000, 500_000)
TRUTH_FACTORS = (0, 0.5, 1, 1.5)
RISK_ERROR = 0.15
RELAPSE_DAYS = (30, 90)
SCENARIO = BEST.copy_with(
    actions=[a for a in BEST.actions if a.acts_on == "all" and a.audience in ("anyone", "hubs")]
)
RELEASED_HOLDOUT_FRACTION, RELEASED_MIN_CHURNER_COUNT = 0.2, 10


def replace_effects(effects):
    actions = [a.copy_with(cut=effects.get(a.key, a.cut)) for a in SCENARIO.actions]
    return SCENARIO.copy_with(actions=actions)


def get_lists(plan):
    """Return the portfolio indices of each action that `plan` uses."""
    return {action.key: offers.client for action, offers in plan.offers.items() if len(offers)}


@dataclass
class World:
    """One seed's true effects and monthly risks."""

    portfolio: object
    lifetime_value: np.ndarray
    copy_count: int
    effects: dict
    risks: np.ndarray
    seed: int

    @classmethod
    def from_seed(cls, portfolio, client_count, seed):
        rng = np.random.default_rng(seed)
        effects = {a.key: a.cut * rng.choice(TRUTH_FACTORS) for a in SCENARIO.actions}
        levels = rng.lognormal(-(RISK_ERROR**2) / 2, RISK_ERROR, MONTH_COUNT)
        risks = np.minimum(np.outer(levels, portfolio.risk), 1)
        value = plan_portfolio(portfolio, SCENARIO).candidates.forecast.lifetime_value
        return cls(portfolio, value, round(client_count / len(portfolio)), effects, risks, seed)

    def compute_net_value(self, month, key, clients, treated_counts):
        value = self.effects[key] * self.risks[month, clients] * self.lifetime_value[clients]
        return np.sum(treated_counts * (value - SCENARIO.get_action(key).expected_cost))

    def draw_counts(self, rng, month, key, clients, holdout_fraction):
        """Return (member counts, churner counts) by client, for the treated and the holdout."""
        held_out = np.floor(self.copy_count * holdout_fraction + rng.random(len(clients)))
        sizes = self.copy_count - held_out.astype(int), held_out.astype(int)
        risks = np.outer([1 - self.effects[key], 1], self.risks[month, clients])
        return [(size, rng.binomial(size, risk)) for size, risk in zip(sizes, risks, strict=True)]


def summarise_counts(sizes, churners, risk):
    """Return what `ArmOutcome.from_members` gives for `sizes` copies of each client."""
    exposure = sizes @ risk
    expected = np.minimum(risk * churners.sum() / exposure, 1)
    squares = churners * (1 - expected) ** 2 + (sizes - churners) * expected**2
    variance = np.sum(squares / (1 - np.minimum(risk / exposure, 0.5)))
    return ArmOutcome(churners.sum(), exposure, variance)


def run_fixed_lists(world, lists):
    return sum(
        world.compute_net_value(month, key, clients, world.copy_count)
        for month in range(MONTH_COUNT)
        for key, clients in lists.items()
    )


def run_oracle(world):
    plan = plan_portfolio(world.portfolio, replace_effects(world.effects))
    return run_fixed_lists(world, get_lists(plan))


def run_unmeasured(world):
    return run_fixed_lists(world, get_lists(plan_portfolio(world.portfolio, SCENARIO)))


def run_highest_risk_first(world):
    """The Simulator's baseline, with the money that the unmeasured plan spends."""
    plan = plan_portfolio(world.portfolio, SCENARIO)
    allocation = compute_baselines(plan)[0].allocation
    lists = np.split(plan.candidates.forecast.ranked_clients, np.cumsum([*allocation.values()]))
    return run_fixed_lists(world, {a.key: c for a, c in zip(allocation, lists, strict=False)})


def run_released_rule(world):
    """Release 0.1.0: the Mantel-Haenszel estimate replaces the assumed effect."""
    rng, effects, net_value = np.random.default_rng([world.seed, 1]), {}, 0
    totals = defaultdict(lambda: np.zeros((3, 2)))
    for month in range(MONTH_COUNT):
        lists = get_lists(plan_portfolio(world.portfolio, replace_effects(effects)))
        for key, clients in lists.items():
            arms = world.draw_counts(rng, month, key, clients, RELEASED_HOLDOUT_FRACTION)
            net_value += world.compute_net_value(month, key, clients, arms[0][0])
            sizes, churners = np.sum(arms, axis=2).T
            totals[key] += sizes, churners, churners * sizes[::-1] / sizes.sum()
            sizes, churners, weighted = totals[key]
            expected_count = churners.sum() / sizes.sum() * sizes.min()
            if weighted[1] and expected_count >= RELEASED_MIN_CHURNER_COUNT:
                effects[key] = max(1 - weighted[0] / weighted[1], -10)
    return net_value


def add_trials(posteriors, key, trials):
    prior = posteriors.get(key) or EffectPosterior.from_assumption(SCENARIO.get_action(key).cut)
    return posteriors | {key: prior.add_trials(trials)}


def iter_default_holdouts(world, posteriors):
    """Plan a month. Yield each action's key, its clients, and their copies' holdout probability."""
    plan = plan_portfolio(world.portfolio, SCENARIO, CampaignEvidence(posteriors))
    for action, offers in plan.offers.items():
        if len(offers):
            forgone_value = (offers.value - offers.cost) / world.portfolio.risk[offers.client]
            order = np.argsort(forgone_value)
            copies = np.repeat(forgone_value[order], world.copy_count)
            probability = allocate_holdout(posteriors.get(action.key), copies)
            yield action.key, offers.client[order], probability


def run_posterior(world):
    rng, posteriors, net_value = np.random.default_rng([world.seed, 1]), {}, 0
    for month in range(MONTH_COUNT):
        for key, listed, probability in iter_default_holdouts(world, posteriors):
            probability = probability[world.copy_count // 2 :: world.copy_count]
            for fraction in np.unique(probability):
                clients = listed[probability == fraction]
                arms = world.draw_counts(rng, month, key, clients, fraction)
                net_value += world.compute_net_value(month, key, clients, arms[0][0])
                if min(sizes.sum() for sizes, _ in arms) >= 2:
                    risk = world.portfolio.risk[clients]
                    trial = EffectTrial(*(summarise_counts(*arm, risk) for arm in arms))
                    posteriors = add_trials(posteriors, key, [trial])
    return net_value


def compute_presence(model, days):
    """Return [fate, band, day]: the probability of being a client on each of `days`.

    The fates are 0 (stays through the window), 1 (churns in it) and 2 (is saved, but relapses).
    """
    staying = model.compute_survival(days)
    churning = np.broadcast_to(np.interp(days, [0, model.window_days], [1, 0]), staying.shape)
    return np.stack([staying, churning, staying * np.interp(days, RELAPSE_DAYS, [1, 0])])


def compute_save_values(model, relapse_rate):
    """Return, by risk band, the true present value of saving a yearly margin of 1."""
    days, year_days = np.arange(SCENARIO.worth.months * MONTH_DAYS) + 0.5, 12 * MONTH_DAYS
    daily_value = (1 + SCENARIO.worth.discount) ** (-days / year_days) / year_days
    return [1 - relapse_rate, -1, relapse_rate] @ (compute_presence(model, days) @ daily_value)


def compare_follow_ups(rng, model, arms, rows):
    """Draw each member's exit from their `fate`, and compare the arms at the later horizons."""
    presence = compute_presence(model, np.arange(2 * HORIZONS[-1] + 1) * MONTH_DAYS / 2)
    presence = presence[rows["fate"].to_numpy(), rows["risk_band"].to_numpy()]
    is_absent = rng.random((len(rows), 1)) >= presence
    follow_ups = compute_follow_up_values(
        model, SCENARIO.worth, rows, HORIZONS[1:], lambda months: is_absent[:, round(2 * months)]
    )
    return {h: compare_margins(arms, v.potential, v.loss_fraction) for h, v in follow_ups.items()}


def run_posterior_on_rows(world, relapse_rate):
    """Return the net value, and for each kind of interval whether each one covers the truth."""
    rng, follow_up_rng = (np.random.default_rng([world.seed, stream]) for stream in (2, 3))
    portfolio, posteriors, net_value, results = world.portfolio, {}, 0, []
    margin = plan_portfolio(portfolio, SCENARIO).candidates.forecast.margins.yearly
    model = portfolio.survival_model
    save_value = margin * compute_save_values(model, relapse_rate)[portfolio.band]
    for month in range(MONTH_COUNT):
        for key, listed, probability in iter_default_holdouts(world, posteriors):
            clients = np.repeat(listed, world.copy_count)
            risk, value = portfolio.risk[clients], world.lifetime_value[clients]
            unit = np.arange(len(risk))
            fractions, group = np.unique(probability, return_inverse=True)
            draw = draw_holdout(risk, unit, group, fractions, rng.integers(2**30))
            treated, true_risk = ~draw.held_out, world.risks[month, clients]
            saved_risk, quantile = true_risk * world.effects[key] * treated, rng.random(len(risk))
            churned = quantile < true_risk - saved_risk
            relapsed = quantile < true_risk - saved_risk * (1 - relapse_rate)
            rows = pd.DataFrame(
                {"treated": treated, "left": churned, "risk": risk, "unit": unit}
                | {"stratum": draw.stratum, "chance": draw.probability}
                | {"annual_margin": margin[clients], "risk_band": portfolio.band[clients]}
                | {"fate": np.select([churned, relapsed], [1, 2])}
            )
            net_value += world.compute_net_value(month, key, clients, treated)
            if comparison := compare_margins(arms := build_arms(rows), value, churned):
                posteriors = add_trials(posteriors, key, build_trials(rows))
                by_horizon = {0: comparison} | compare_follow_ups(follow_up_rng, model, arms, rows)
                results.append((key, by_horizon, saved_risk @ save_value[clients]))

    def is_covered(subset, horizon):
        interval = sum_retained_margins([[by_horizon[horizon]] for _, by_horizon, _ in subset])
        return interval.low <= sum(truth for *_, truth in subset) <= interval.high

    subsets = {
        "an action's month": [[result] for result in results],
        "an action's total": [[r for r in results if r[0] == key] for key in posteriors],
        "the total": [results],
    }
    coverage = {
        f"{format_horizon(horizon)}, {name}": [is_covered(subset, horizon) for subset in group]
        for name, group in subsets.items()
        for horizon in HORIZONS
    }
    coverage["Final posterior of an effect"] = [
        p.bounds[0] <= world.effects[key] <= p.bounds[1] for key, p in posteriors.items()
    ]
    return net_value, coverage


POLICIES = {
    "Posterior": run_posterior,
    "Never measure": run_unmeasured,
    "Released rule": run_released_rule,
    "Highest risks first": run_highest_risk_first,
}


def format_share(values, oracle_values):
    """Format the ratio of the sums over seeds, with its standard error."""
    values, oracle_values = np.array(values), np.array(oracle_values)
    share = values.sum() / oracle_values.sum()
    error = np.std(values - share * oracle_values, ddof=1) / np.sqrt(len(values))
    return f"{share:.3f} ± {error / oracle_values.mean():.3f}"


def load_portfolio(workspace):
    with tempfile.TemporaryDirectory() as directory:
        if workspace is None:
            write_demo(Path(directory, "data"), "bank", FIRST_RUN_CLIENT_COUNT, programme=True)
            workspace = Path(directory, "workspace")
            churnviz.build(Path(directory, "data"), workspace)
        return replace(read_portfolio(churnviz.open_run(workspace)), adjusted_lift=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--coverage", action="store_true", help="at the smaller size only")
    parser.add_argument("--relapse", type=float, default=0, help="changes only the coverage")
    options = parser.parse_args()
    portfolio = load_portfolio(options.workspace)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for client_count in CLIENT_COUNTS[: 1 if options.coverage else None]:
        worlds = [World.from_seed(portfolio, client_count, seed) for seed in seeds]
        oracle_values = [run_oracle(world) for world in worlds]
        print(f"{worlds[0].copy_count} copies of {len(portfolio):,} clients, {len(seeds)} seeds")
        if not options.coverage:
            for name, run_policy in POLICIES.items():
                print(f"{name:36}{format_share([*map(run_policy, worlds)], oracle_values)}")
            continue
        results = [run_posterior_on_rows(world, options.relapse) for world in worlds]
        values, coverages = zip(*results, strict=True)
        print(f"{'Posterior':36}{format_share(values, oracle_values)}")
        for name in coverages[0]:
            covered = np.concatenate([coverage[name] for coverage in coverages])
            print(f"{name:36}{covered.mean():.1%} of {len(covered):,} intervals")


if __name__ == "__main__":
    main()
