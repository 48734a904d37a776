"""Saves from targeting by uplift and by risk at the same budget, inside the demo's simulation.

python benchmarks/uplift_targeting.py [--clients 20000] [--months 6]

The planted action cuts churn by 70% in every second branch and does nothing in the others, so
risk says nothing of who responds. Each month a bank tries it on a random half of its clients. It
then learns who responds, and plans the next month.
"""

import argparse
import tempfile

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.demo import Intervention, simulate
from churnviz.data.timestamps import DAY
from churnviz.retention.campaigns import campaign_text
from churnviz.retention.campaigns.imports import import_campaign
from churnviz.retention.presets import build_single_action_scenario
from churnviz.uplift_training import train_uplift_models

ACTION = "manager_outreach"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=20_000)
    parser.add_argument("--months", type=int, default=6)
    options = parser.parse_args()
    bank, days = simulate("bank", options.clients, seed=0, past_campaign=False), 30 * options.months
    branch = bank.tables["clients"].groupby("client_id")["branch"].last()
    risk_reduction = 0.7 * branch.isin(sorted(branch.unique())[::2])
    treated = np.random.default_rng(0).random((options.months, len(risk_reduction))) < 0.5
    trials = [
        Intervention(
            list(risk_reduction.index[arm]), risk_reduction[arm].to_numpy(), start=30 * month
        )
        for month, arm in enumerate(treated)
    ]

    with tempfile.TemporaryDirectory() as workspace:
        churnviz.build(bank.tables, workspace)
        run = churnviz.score(bank.future(days, trials).tables, workspace)
        for trial, arm in zip(trials, treated, strict=True):
            rows = {"client_id": risk_reduction.index, "action": np.where(arm, ACTION, "control")}
            rows = pd.DataFrame(rows).assign(time=bank.end + trial.start * DAY)
            import_campaign(run, f"Day {trial.start}", rows, "simulated")
        scenario = build_single_action_scenario(ACTION).copy_with(offer_to_all=False)

        def create_plans(targeting):
            for fraction in (0.01, 0.025, 0.1):
                budget = scenario.actions[0].expected_cost * round(fraction * options.clients)
                yield (
                    budget,
                    targeting,
                    churnviz.plan(run, budget, scenario, only=risk_reduction.index),
                )

        planned = list(create_plans("risk"))
        (evaluation,) = train_uplift_models(run)
        print(
            campaign_text.describe_uplift_evaluation(evaluation),
            f"Told most: {'; '.join(evaluation.drivers)}.",
        )
        planned += create_plans("uplift")

    def count_churners(*interventions):
        """Count churners.

        The futures share random numbers, so a difference is the plan's effect.
        """
        return bank.future(days + 30, [*trials, *interventions]).truth["left_at"].count()

    baseline_count, rows = count_churners(), []
    for budget, targeting, plan in planned:
        ids = plan.clients["client_id"].tolist()
        saved = baseline_count - count_churners(
            Intervention(ids, risk_reduction[ids].to_numpy(), start=days)
        )
        rows.append((budget, targeting, plan.cost, plan.saved, saved))
    table = pd.DataFrame(rows, columns=["budget", "targeted by", "cost", "predicted", "saved"])
    print(table.sort_values("budget", kind="stable").round(1).to_string(index=False))


if __name__ == "__main__":
    main()
