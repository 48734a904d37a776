"""Build as of three dates on each real data set, and compare the risks with what happened next.

python benchmarks/accuracy.py DATA [NAME...], where DATA has a directory for each data set.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.data.labels import get_churn_flags
from churnviz.data.timestamps import to_seconds

EXAMPLES = Path(__file__).parents[1] / "examples"

# Quoted, not measured here: the ROC AUC of a small LightGBM on about 30 engineered features.
BASELINE_ROC_AUC = {
    "online-retail": {"2011-03-01": 0.784, "2011-06-01": 0.790, "2011-09-01": 0.779},
    "mathoverflow": {"2015-06-01": 0.862, "2015-09-01": 0.875, "2015-12-01": 0.861},
    # With the leaking columns removed by hand. churnviz is given every column.
    "oulad": {"2014-12-01": 0.753, "2015-02-01": 0.736, "2015-04-01": 0.733},
    "ola-drivers": {"2020-07-01": 0.774, "2020-09-01": 0.861, "2020-11-01": 0.858},
    "travel-se": {"2016-11-01": 0.886, "2017-02-01": 0.892, "2017-05-01": 0.913},
}
LEAKING_COLUMNS = {
    "oulad": ["final_result"],
    "travel-se": [
        *("reputation", "up_votes", "last_access"),
        *("questions.score", "questions.views", "questions.question_closed"),
    ],
}
RISK_COLUMNS = {"served": "risk", "tgn": "risk_tgn", "lightgbm": "risk_lightgbm"}


def evaluate_build(directory, date):
    settings = EXAMPLES / directory.name / "churnviz.toml"
    with tempfile.TemporaryDirectory() as workspace:
        run = churnviz.build(directory, workspace, as_of=date, settings=settings)
        return evaluate_run(run, churnviz.load(directory, settings=settings), directory.name, date)


def evaluate_run(run, full_data, name, date):
    scores, comparison, cutoff = run.scores(), run.document("ladder"), to_seconds(date)
    nodes = pd.Index(full_data.nodes["id"]).get_indexer(scores["client_id"])
    churned = get_churn_flags(full_data, nodes, cutoff, full_data.rule.calendar.shift(cutoff))
    excluded = {entry["column"] for entry in comparison["columns_left_out"]}
    days_silent = scores["days_silent"].fillna(scores["days_silent"].max()).fillna(0)
    return {
        "at_risk": len(scores),
        "model": comparison["served"],
        "expected": round(scores["risk"].sum()),
        "actual": int(churned.sum()),
        "missed_leaks": len({*LEAKING_COLUMNS.get(name, [])} - excluded),
        "reference": BASELINE_ROC_AUC[name][date],
        **{key: roc_auc_score(churned, scores[column]) for key, column in RISK_COLUMNS.items()},
        "recency": roc_auc_score(churned, days_silent),
    }


if __name__ == "__main__":
    rows = {}
    for name in sys.argv[2:] or BASELINE_ROC_AUC:
        for date in BASELINE_ROC_AUC[name]:
            rows[name, date] = evaluate_build(Path(sys.argv[1]) / name, date)
            print(name, date, rows[name, date], file=sys.stderr, flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(4).to_string())
    gains = table[list(RISK_COLUMNS)].sub(table["reference"], axis=0)
    print("\nMean gain over the reference model")
    print(gains.groupby(level=0, sort=False).mean().round(4).to_string())
