"""Build three flat tables as found, and compare them out of fold with a tuned LightGBM.

python -m benchmarks.flat_tables DIRECTORY [--upload] [--screenshots DIR]

The baseline gets every column but the id and BankChurners' two leaks, which are removed by hand.
It is tuned by nested cross-validation: inside each of 5 outer folds, a random search with early
stopping on 3 inner folds. --upload instead times BankChurners from upload to Overview in Chromium.
"""

import argparse
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterSampler, StratifiedKFold

import churnviz
from churnviz.workspace.documents.model_comparison import ModelComparison
from tests.browser import data_page
from tests.browser.driver import DashboardDriver, launch_chromium, serve_dashboard

# The churn column, the value that means left, and a pattern of the columns to remove.
TABLES = {
    "Telco-Customer-Churn.csv": ("Churn", "Yes", "customerID"),
    "Customer Churn.csv": ("Churn", 1, "^$"),
    "BankChurners.csv": ("Attrition_Flag", "Attrited Customer", "CLIENTNUM|Naive_Bayes"),
}
SEARCH_SPACE = {
    "num_leaves": [4, 8, 16, 31, 63],
    "min_data_in_leaf": [5, 20, 60],
    "feature_fraction": [0.3, 0.6, 1.0],
    "bagging_fraction": [0.7, 1.0],
    "lambda_l2": [0, 1, 10],
}
FIXED_PARAMETERS = {"objective": "binary", "learning_rate": 0.06, "bagging_freq": 1}
FIXED_PARAMETERS |= {"metric": "auc", "num_threads": 1, "verbosity": -1}
TRIAL_COUNT = 8


def read_examples(file):
    churn_column, churned_value, removed = TABLES[file.name]
    table = pd.read_csv(file, na_values=[" "])
    label = (table.pop(churn_column) == churned_value).to_numpy(int)
    table = table.drop(columns=table.filter(regex=removed).columns)
    return table.astype(dict.fromkeys(table.select_dtypes("str"), "category")), label


def fit_tuned_model(features, label, seed):
    rows, trials = lightgbm.Dataset(features, label, params={"feature_pre_filter": False}), []
    for sampled in ParameterSampler(SEARCH_SPACE, TRIAL_COUNT, random_state=seed):
        parameters = FIXED_PARAMETERS | sampled
        stopping = lightgbm.early_stopping(30, verbose=False)
        aucs = lightgbm.cv(parameters, rows, 1_000, nfold=3, callbacks=[stopping])["valid auc-mean"]
        trials.append((aucs[-1], len(aucs), parameters))
    _, tree_count, parameters = max(trials, key=lambda trial: trial[0])
    return lightgbm.train(parameters, lightgbm.Dataset(features, label), tree_count)


def evaluate_baseline(file):
    features, label = read_examples(file)
    risk, folds = np.empty(len(label)), StratifiedKFold(5, shuffle=True, random_state=0)
    for seed, (train, test) in enumerate(folds.split(features, label)):
        model = fit_tuned_model(features.iloc[train], label[train], seed)
        risk[test] = model.predict(features.iloc[test])
    return roc_auc_score(label, risk)


def compare_models(directory):
    for name in TABLES:
        with tempfile.TemporaryDirectory() as workspace:
            comparison = ModelComparison.read(churnviz.build(directory / name, workspace))
        print(
            f"{name}: churnviz {comparison.roc_auc:.4f} ({comparison.served}), "
            f"tuned LightGBM {evaluate_baseline(directory / name):.4f}",
            *(
                f"  left out: {item.column[:40]}: {item.reason}"
                for item in comparison.columns_left_out
            ),
            sep="\n",
            flush=True,
        )


def time_upload(file, screenshots):
    with (
        tempfile.TemporaryDirectory() as workspace,
        serve_dashboard(workspace) as url,
        launch_chromium() as browser,
    ):
        dashboard = DashboardDriver(browser, url)
        dashboard.open_page("data")
        started_at = time.perf_counter()
        data_page.upload_flat_table(dashboard, file)
        print(f"Uploaded and checked after {time.perf_counter() - started_at:.1f} s")
        data_page.build_run(dashboard)
        print(f"Built after {time.perf_counter() - started_at:.1f} s")
        dashboard.click_element("Open the Overview")
        assert "expected to leave" in dashboard.get_text() and not dashboard.problems
        print(f"{file.name}: {time.perf_counter() - started_at:.1f} s from upload to Overview")
        if screenshots:
            dashboard.save_screenshot(screenshots / "overview.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--upload", action="store_true")
    parser.add_argument("--screenshots", type=Path)
    options = parser.parse_args()
    if options.upload:
        time_upload(options.directory / "BankChurners.csv", options.screenshots)
    else:
        compare_models(options.directory)
