"""Checks the model comparison on a simulated bank whose mechanisms are known.

python benchmarks/ladder_truths.py [CLIENTS]
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.demo import Mechanisms, simulate

FUTURE_COUNT = 10


def print_network_gain(comparison):
    validation = {model["name"]: model["validation"] for model in comparison["models"]}
    test_metrics = {
        model["name"]: np.array([model["pr_auc"], model["roc_auc"]])
        for model in comparison["models"]
    }
    baseline = validation["own_history"]
    for name in ("contact_churn", "tgn"):
        print(
            f"  {name} over own history, PR AUC: "
            f"{validation[name]['pr_auc'] - baseline['pr_auc']:+.4f} (seed spread "
            f"{max(validation[name]['spread'], baseline['spread']):.4f}); test PR and ROC AUC "
            f"{(test_metrics[name] - test_metrics['own_history']).round(4)}"
        )
    print(f"  {comparison['graph_verdict']}\n  {comparison['verdict']}")


def print_risk_ratio(label, rows):
    top = rows[rows["risk"] >= rows["risk"].quantile(0.9)]
    overall, top_decile = (subset["risk"].sum() / subset["label"].sum() for subset in (rows, top))
    print(
        f"  Summed risk over leavers, {label}: {overall:.3f} overall, {top_decile:.3f} in the top "
        "tenth"
    )


def print_calibration(run, simulation):
    print_risk_ratio(
        "test period", run.sql("FROM history WHERE NOT in_sample AND label IS NOT NULL")
    )
    scores = run.scores()
    futures = [simulation.future(30, draw=draw).truth["left_at"] for draw in range(FUTURE_COUNT)]
    label = np.mean([churned_at[scores["client_id"]].notna() for churned_at in futures], axis=0)
    print_risk_ratio(
        f"the next month ({FUTURE_COUNT} futures)",
        pd.DataFrame({"risk": scores["risk"], "label": label}),
    )


if __name__ == "__main__":
    client_count = int(sys.argv[1]) if len(sys.argv) > 1 else 45_000
    for title, mechanisms in (
        ("All on", Mechanisms()),
        ("Network off", Mechanisms().without_network()),
    ):
        simulation = simulate("bank", client_count, mechanisms=mechanisms)
        with tempfile.TemporaryDirectory() as workspace:
            run = churnviz.build(simulation.tables, workspace)
            print(title)
            print_network_gain(run.document("ladder"))
            print_calibration(run, simulation)
