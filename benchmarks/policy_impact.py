"""Policy impact against simulated ground truth, placebo shocks and two real experiments.

python benchmarks/policy_impact.py [--real DIRECTORY] [--quick]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.causal.doubly_robust import cross_fit
from churnviz.causal.shocks.analysis import estimate_policy_impact
from churnviz.data.demo import FIRST_RUN_CLIENT_COUNT, Mechanisms, simulate
from churnviz.data.timestamps import DAY


def compute_impact_scores(data):
    started = time.process_time()
    document, tables = estimate_policy_impact(data)
    seconds = time.process_time() - started
    if not tables:
        return document, pd.Series(dtype=float), seconds
    table = tables["policy"]
    ids = data.nodes["id"].to_numpy()[table["node"]]
    return document, table["policy_impact"].set_axis(ids), seconds


def evaluate_simulation(label, kind, client_count, seed_count, hidden_columns=(), **settings):
    """Print the scores beside the truth: 1 - baseline / post-shock churn of sensitive clients."""
    results = []
    for seed in range(seed_count):
        simulation = simulate(kind, client_count, seed, **settings)
        tables = dict(
            simulation.tables, shocks=simulation.tables["shocks"].drop(columns=list(hidden_columns))
        )
        document, score, seconds = compute_impact_scores(churnviz.load(tables))
        truth = simulation.truth.loc[score.index]
        sensitive = truth["sensitive"]
        added = truth["shock_chance"][sensitive].mean()
        baseline = _simulate_baseline_churn(simulation, truth.index[sensitive])
        results.append(
            {
                "found": document.found,
                "ROC AUC": roc_auc_score(sensitive, score),
                "sensitive": score[sensitive].mean(),
                "true": 1 - baseline / (baseline + added * (1 - baseline)),
                "others": score[~sensitive].mean(),
                "over 0.6": np.mean(score > 0.6),
                "CPU s": seconds,
            }
        )
    table = pd.DataFrame(results)
    means = "  ".join(f"{name} {value:.3f}" for name, value in table.mean().items())
    worst = f"lowest AUC {table['ROC AUC'].min():.3f}, most over 0.6 {table['over 0.6'].max():.3f}"
    print(f"{label}, {seed_count} seeds\n    {means}  ({worst})", flush=True)


def _simulate_baseline_churn(simulation, clients):
    """Return the churn rate in the second month after the data, once the last shock has decayed."""
    churned_at = pd.concat(
        simulation.future(60, draw=draw).truth["left_at"][clients] for draw in range(3)
    )
    churned_at = churned_at[~(churned_at < pd.Timestamp(simulation.end + 30 * DAY, unit="s"))]
    return churned_at.notna().mean()


def evaluate_placebo_shocks(directory, replicate_count):
    rows = pd.read_parquet(directory / "online-retail" / "online_retail_ii.parquet").dropna(
        subset="CustomerID"
    )
    transactions = {
        "client_id": rows["CustomerID"].astype(str),
        "time": rows["InvoiceDate"],
        "product_id": rows["StockCode"].astype(str),
        "amount": rows["Quantity"] * rows["UnitPrice"],
    }
    data = churnviz.load({"transactions": pd.DataFrame(transactions)})
    results = []
    for draw in range(replicate_count):
        rng = np.random.default_rng(draw)
        times = np.sort(rng.integers(data.start + 90 * DAY, data.end - 90 * DAY, 6))
        shocks = {
            "time": times,
            "name": "Made up",
            "kind": "",
            "size": np.nan,
            "products": [[]] * 6,
        }
        document, score, _ = compute_impact_scores(replace(data, shocks=pd.DataFrame(shocks)))
        excess = document.excess
        results.append(
            {
                "found": document.found,
                "over 0.6": np.mean(score > 0.6),
                "excess": excess.value,
                "interval leaves out 0": excess.low > 0 or excess.high < 0,
            }
        )
    print(f"Online Retail, six made-up dates, {replicate_count} draws")
    print(pd.DataFrame(results).astype(float).agg(["mean", "min", "max"]).round(4).to_string())


def evaluate_experiments(directory):
    trial, survey = (
        pd.read_stata(directory / "lalonde" / f"{n}_mixtape.dta") for n in ("nsw", "cps")
    )
    rows = pd.concat([trial[trial["treat"] == 1], survey])
    covariates = rows.drop(columns=["data_id", "treat", "re78"])
    effect = cross_fit(covariates, rows["treat"], rows["re78"]).effect_on_treated()
    print(f"LaLonde: {effect.value:,.0f} ({effect.low:,.0f} to {effect.high:,.0f}); trial 1,794")

    rows = pd.read_csv(directory / "hillstrom" / "hillstrom.csv.gz")
    covariates = pd.get_dummies(rows.drop(columns=["segment", "visit", "conversion", "spend"]))
    rates = rows.groupby("segment")["visit"].mean()
    for arm in ("Mens E-Mail", "Womens E-Mail"):
        pair = rows["segment"].isin([arm, "No E-Mail"])
        fit = cross_fit(covariates[pair], rows["segment"][pair] == arm, rows["visit"][pair])
        effect = fit.average_effect()
        print(
            f"Hillstrom, {arm}: {effect.value:.4f} ({effect.low:.4f} to {effect.high:.4f}); "
            f"randomised {rates[arm] - rates['No E-Mail']:.4f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=Path, help="holds online-retail, lalonde and hillstrom")
    parser.add_argument("--quick", action="store_true", help="one seed, and no large bank")
    options = parser.parse_args()
    seed_count, client_count = 1 if options.quick else 5, FIRST_RUN_CLIENT_COUNT
    evaluate_simulation("Small bank", "bank", client_count, seed_count)
    evaluate_simulation(
        "Small bank, touched products not named",
        "bank",
        client_count,
        seed_count,
        hidden_columns=["products"],
    )
    evaluate_simulation("Telco", "telco", 20_000, min(seed_count, 3))
    no_shocks = Mechanisms(shocks=0)
    evaluate_simulation(
        "Small bank, shocks do nothing", "bank", client_count, seed_count, mechanisms=no_shocks
    )
    evaluate_simulation(
        "The same, products not named",
        "bank",
        client_count,
        seed_count,
        ["products"],
        mechanisms=no_shocks,
    )
    if not options.quick:
        evaluate_simulation("Bank of the paper's size", "bank", None, 1)
    if options.real:
        evaluate_placebo_shocks(options.real, 2 if options.quick else 20)
        evaluate_experiments(options.real)


if __name__ == "__main__":
    main()
