"""Apply plans inside the demo's simulation, and compare predicted with simulated outcomes.

Each future is simulated with and without a plan on the same random numbers. The simulation gives
each action the risk reduction that the plan assumes, so this tests the risks, the survival model
and the client selection, not the risk reductions.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.demo import Intervention, simulate, write_demo
from churnviz.data.timestamps import DAY
from churnviz.retention.planning.comparisons import compute_baselines
from churnviz.retention.planning.survival import MONTH_DAYS
from churnviz.retention.presets import BEST, PAPER, build_single_action_scenario

WINDOW_DAYS = 30
VALUE_SETTINGS = BEST.worth
HORIZON_DAYS = round(VALUE_SETTINGS.months * MONTH_DAYS)


def create_plans(run, budget):
    """Return the optimised plan, and baseline plans with the same cost."""
    scenario = BEST.copy_with(use_measured=False)
    optimised = churnviz.plan(run, budget, scenario)
    (action, client_count), *_ = compute_baselines(optimised)[0].allocation.items()
    ranked = run.scores().query("suppression_reason.isna()")
    selected_ids = ranked["client_id"][:client_count]
    return {
        "Optimised": optimised,
        "The paper's rules": churnviz.plan(
            run, optimised.cost, PAPER.copy_with(use_measured=False)
        ),
        f"Highest risks first ({action.name})": churnviz.plan(
            run, scenario=build_single_action_scenario(action.key, scenario), only=selected_ids
        ),
    }


def create_interventions(plan):
    clients = plan.clients
    return [
        # Spread from this window's exits occurs up to one window later.
        Intervention(
            clients.loc[clients["action"] == action.key, "client_id"].tolist(),
            action.cut,
            action.acts_on,
            days=WINDOW_DAYS * (2 if action.acts_on == "spread" else 1),
        )
        for action, totals in plan.by_action.items()
        if totals.contacted_count
    ]


simulate_cached = cache(simulate)


def simulate_future(settings, margins, plan_interventions, draw):
    """Return each plan's saves, including contacts' a window later, and retained margin."""
    simulation = simulate_cached(*settings)

    def simulate_survival_days(interventions):
        churned_at = (
            simulation.future(HORIZON_DAYS, interventions, draw=draw)
            .truth["left_at"]
            .reindex(margins.index)
        )
        days = (churned_at - pd.Timestamp(simulation.end, unit="s")).dt.total_seconds() / DAY
        return days.fillna(HORIZON_DAYS).to_numpy()

    def compute_discounted_margin(days):
        rate = np.log1p(VALUE_SETTINGS.discount)
        return margins.to_numpy() @ -np.expm1(-rate * days / 365.25) / rate

    baseline_days, results = simulate_survival_days([]), []
    for interventions in plan_interventions:
        plan_days = simulate_survival_days(interventions)
        is_saved = (baseline_days < WINDOW_DAYS) & (plan_days >= WINDOW_DAYS)
        indirect_saves = (plan_days[~is_saved] >= 2 * WINDOW_DAYS).sum() - (
            baseline_days[~is_saved] >= 2 * WINDOW_DAYS
        ).sum()
        results.append(
            (
                is_saved.sum() + indirect_saves,
                compute_discounted_margin(plan_days) - compute_discounted_margin(baseline_days),
            )
        )
    return results


def compare_plans(run, options):
    plans = create_plans(run, options.budget)
    margins = run.sql("SELECT client_id, annual_value FROM scores").set_index("client_id")
    run_future = partial(
        simulate_future,
        (options.kind, options.clients, options.seed),
        margins["annual_value"],
        [create_interventions(plan) for plan in plans.values()],
    )
    with ProcessPoolExecutor(options.workers) as pool:
        futures = np.array(list(pool.map(run_future, range(1, options.futures + 1))))

    rows = {}
    for index, (name, plan) in enumerate(plans.items()):
        saves, retained = futures[:, index].T
        rows[name] = {
            "cost": plan.cost,
            "saves predicted": plan.saved * len(saves),
            "saves that occurred": saves.sum(),
            "predicted / occurred": plan.saved / saves.mean(),
            "net value predicted": plan.net_value,
            "net value that occurred": retained.mean() - plan.cost,
            "its standard error": retained.std(ddof=1) / np.sqrt(len(retained)),
        }
    table = pd.DataFrame(rows)
    print(f"Simulated {options.kind}: {len(margins):,} clients at risk, {len(futures)} futures.")
    print("Saves are summed over the futures, and money is the mean of one.")
    print(table.to_string(float_format=lambda x: f"{x:,.{2 if abs(x) < 10 else 0}f}"))
    optimised_value, *baseline_values = table.loc["net value that occurred"]
    if max(baseline_values) > 0:
        print(
            f"The optimised plan nets {optimised_value / max(baseline_values):.2f} times the "
            "better rival."
        )
    else:
        print("Both rivals lose money.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", default="bank")
    parser.add_argument("--clients", type=int, default=45_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workspace", type=Path, help="a build of that demo; else one is made")
    parser.add_argument("--budget", type=float, help="default: as much as pays")
    parser.add_argument("--futures", type=int, default=24)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        if options.workspace is None:
            data, options.workspace = (
                Path(temp_directory, "data"),
                Path(temp_directory, "workspace"),
            )
            write_demo(data, options.kind, options.clients, options.seed)
            churnviz.build(data, workspace=options.workspace)
        compare_plans(churnviz.open_run(options.workspace), options)


if __name__ == "__main__":
    main()
