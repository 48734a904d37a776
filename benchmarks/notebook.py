"""What a team would write in place of churnviz: pandas features and LightGBM, for the demo bank.

python benchmarks/notebook.py DATA SCORES.csv

It computes 31 history features and 3 of contacts' exits at ten monthly cutoffs, fits LightGBM with
and without the latter, selects on the last labelled month, and scores the current clients. Both
libraries keep their default thread counts. `benchmarks.build_speed` times it beside a build.
"""

import sys
from pathlib import Path

import lightgbm
import pandas as pd
from sklearn.metrics import roc_auc_score

PERIOD = pd.Timedelta(days=30)
CUTOFF_COUNT = 10
WINDOW_DAYS = (7, 30, 90)
EXIT_FEATURES = ["contacts_left", "contacts_left_30", "contacts_left_share"]


def read_tables(directory):
    """Return clients, transactions and links in both directions, with integer client codes."""
    clients, transactions, links = (
        pd.read_parquet(directory / f"{name}.parquet")
        for name in ("clients", "transactions", "links")
    )
    ids = pd.Index(clients["client_id"])
    clients = clients.astype({"branch": "category", "channel": "category"})
    transactions = transactions.assign(
        client=ids.get_indexer(transactions.pop("client_id")),
        product=pd.factorize(transactions.pop("product_id"))[0],
        day=transactions["time"].dt.normalize(),
        outflow=-transactions["amount"].clip(upper=0),
    )
    source, target = ids.get_indexer(links["source"]), ids.get_indexer(links["target"])
    contacts = pd.concat(
        pd.DataFrame({"client": client, "contact": contact, "time": links["time"]})
        for client, contact in ((source, target), (target, source))
    )
    return clients, transactions, contacts


def build_features(clients, transactions, contacts, cutoff):
    """Return one row for each client at risk at `cutoff`, from the rows before it."""
    at_risk = clients[(clients["joined_at"] < cutoff) & ~(clients["closed_at"] < cutoff)]
    table = at_risk[["assets", "annual_value", "age", "branch", "channel"]].copy()
    table["tenure"] = (cutoff - at_risk["joined_at"]).dt.days
    past = transactions[transactions["time"] < cutoff]
    totals = past.groupby("client").agg(
        count=("time", "size"),
        first=("time", "min"),
        last=("time", "max"),
        amount_mean=("amount", "mean"),
        amount_std=("amount", "std"),
        products=("product", "nunique"),
    )
    first, last = totals.pop("first"), totals.pop("last")
    totals["recency"] = (cutoff - last).dt.days
    totals["mean_gap"] = (last - first).dt.days / (totals["count"] - 1).clip(lower=1)
    table = table.join(totals)
    for days in WINDOW_DAYS:
        recent = past[past["time"] >= cutoff - pd.Timedelta(days=days)]
        window = recent.groupby("client").agg(
            count=("time", "size"),
            active_days=("day", "nunique"),
            amount=("amount", "sum"),
            outflow=("outflow", "sum"),
            products=("product", "nunique"),
        )
        table = table.join(window.reindex(table.index, fill_value=0).add_suffix(f"_{days}"))
    table["count_trend"] = table["count_30"] / (table["count_90"] + 1)
    table["outflow_trend"] = table["outflow_30"] / (table["outflow_90"] + 1)
    table["overdue"] = table["recency"] / (table["mean_gap"] + 1)

    pairs = contacts.loc[contacts["time"] < cutoff, ["client", "contact"]].drop_duplicates()
    closed_at = clients["closed_at"].reindex(pairs["contact"]).to_numpy()
    pairs["left"] = closed_at < cutoff
    pairs["left_30"] = pairs["left"] & (closed_at >= cutoff - PERIOD)
    exits = pairs.groupby("client").agg(
        contacts=("left", "size"),
        contacts_left=("left", "sum"),
        contacts_left_30=("left_30", "sum"),
        contacts_left_share=("left", "mean"),
    )
    table = table.join(exits.reindex(table.index, fill_value=0))
    return table.assign(cutoff=cutoff, label=at_risk["closed_at"] < cutoff + PERIOD)


def score_clients(directory, output_path):
    clients, transactions, contacts = read_tables(directory)
    end = transactions["day"].max() + pd.Timedelta(days=1)
    cutoffs = [end - index * PERIOD for index in range(CUTOFF_COUNT, -1, -1)]
    *train, validation, latest = (
        build_features(clients, transactions, contacts, cutoff) for cutoff in cutoffs
    )
    train = pd.concat(train)
    all_features = list(train.columns.drop(["cutoff", "label"]))
    fits = []
    for features in ([name for name in all_features if name not in EXIT_FEATURES], all_features):
        model = lightgbm.LGBMClassifier(
            n_estimators=300, learning_rate=0.05, colsample_bytree=0.8, verbosity=-1
        ).fit(train[features], train["label"])
        auc = roc_auc_score(validation["label"], model.predict_proba(validation[features])[:, 1])
        print(f"{len(features)} features: validation ROC AUC {auc:.3f}")
        fits.append((auc, model, features))
    _, model, features = max(fits, key=lambda fit: fit[0])
    scores = clients.loc[latest.index, ["client_id"]]
    scores.assign(risk=model.predict_proba(latest[features])[:, 1]).to_csv(output_path, index=False)


if __name__ == "__main__":
    score_clients(Path(sys.argv[1]), Path(sys.argv[2]))
