"""The error of the expected churn count on real data, and of longer horizons in simulation.

python -m benchmarks.forecast real DATA    DATA holds the data sets of `REAL_DATA`.
python -m benchmarks.forecast simulated [--build]

`real` calls the forecast that `build` and `score` use, on the data as of the first day of each
month. It trains no model: the served risks are shifted to sum to this count, whatever the model.
`simulated` stands the true hazards plus noise in for a trained model, unless `--build` is given.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.labels import get_at_risk_nodes, get_churn_flags
from churnviz.data.splits import split_cutoffs
from churnviz.data.timestamps import to_seconds
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.workspace.horizons import HORIZON_COLUMNS
from tests.learn.forecast.simulation import NO_TREATMENTS, Mechanisms, simulate_business

EXAMPLES = Path(__file__).parents[1] / "examples"
REAL_DATA = ("online-retail", "mathoverflow", "travel-se", "oulad", "ola-drivers")
WORLDS = {
    "steady": Mechanisms(),
    "season": Mechanisms(season=0.5),
    "trend": Mechanisms(trend=0.25),
    "new clients leave": Mechanisms(new_client=1.5),
    "contracts": Mechanisms(contract_end=3),
    "all, and deaths": Mechanisms(0.5, 0.25, 1.5, 3, other_exit_rate=0.005),
}
HISTORY_MONTHS = (18, 27, 36)
CLIENT_COUNT = 10_000
SEED = 271


def get_labels(data, cutoff):
    """Unlike training labels, these include the periods that touch a feed gap."""
    nodes = get_at_risk_nodes(data.before(cutoff))
    return get_churn_flags(data, nodes, cutoff, data.rule.calendar.shift(cutoff))


def evaluate_cutoffs(directory):
    """Yield a row for each month's start that has an outcome, and enough history for a build."""
    data = churnviz.load(directory, settings=EXAMPLES / directory.name / "churnviz.toml")
    dates = pd.date_range(
        *pd.to_datetime([data.start + 1, data.end], unit="s"), freq="MS", normalize=True
    )
    for cutoff in map(to_seconds, dates):
        if cutoff <= data.start or data.rule.get_label_time(cutoff) > data.end:
            continue
        view = data.truncate_as_of(cutoff)
        try:
            split_cutoffs(view, dense=True)
        except churnviz.InputError:
            continue
        forecast = BaseRateModel.from_dataset(view, NO_TREATMENTS).forecast_period(cutoff)
        if forecast is None:  # Too few churners for a build.
            continue
        labels = get_labels(data, cutoff)
        # The baseline gets the last period's final rate, even where it was not yet known.
        previous = get_labels(data, data.rule.calendar.shift(cutoff, -1))
        yield {
            "data": directory.name,
            "actual": labels.sum(),
            "expected": forecast.expected_count,
            "naive": previous.mean() * len(labels),
            "is_covered": forecast.low <= labels.sum() <= forecast.high,
        }


def summarize_errors(rows):
    errors = rows[["expected", "naive"]].sub(rows["actual"], axis=0).abs()
    pooled = errors.sum() / rows["actual"].sum()
    relative = errors.div(rows["actual"], axis=0)[rows["actual"] > 0]
    return pd.Series(
        {
            "cutoffs": len(rows),
            "error": pooled["expected"],
            "naive": pooled["naive"],
            "reduction": 1 - pooled["expected"] / pooled["naive"],
            "mean_error": relative["expected"].mean(),
            "mean_naive": relative["naive"].mean(),
            "median_error": relative["expected"].median(),
            "median_naive": relative["naive"].median(),
            "coverage": rows["is_covered"].mean(),
        }
    )


def report_real_data(directory):
    rows = pd.DataFrame(row for name in REAL_DATA for row in evaluate_cutoffs(directory / name))
    table = rows.groupby("data", sort=False).apply(summarize_errors)
    table.loc["all cutoffs"] = summarize_errors(rows)
    print("error: the sum of absolute errors over the sum of churners. mean_, median_: of each")
    print("cutoff's relative error, where anybody churned.")
    print(table.round(3).to_string())


def evaluate_world(mechanisms, month, workspace):
    """Return each forecast over what happened, minus 1."""
    business = simulate_business(
        mechanisms, month + 13, CLIENT_COUNT // (4 if workspace else 1), SEED + month
    )
    if workspace:
        run = churnviz.build(business.load(month), workspace)
        risks = run.sql("FROM scores")[["risk", *HORIZON_COLUMNS.values()]]
    else:
        result, risk = business.forecast(month)
        risks = pd.DataFrame({"risk": risk}).join(result.risks)
    assert (np.diff(risks, axis=1) >= 0).all()
    return risks.sum() / [business.count_churners(month, n) for n in (1, *HORIZON_COLUMNS)] - 1


def report_simulations(is_built):
    rows = {}
    for name in list(WORLDS)[-1 if is_built else 0 :]:
        for month in HISTORY_MONTHS[1:2] if is_built else HISTORY_MONTHS:
            with tempfile.TemporaryDirectory() as workspace:
                rows[name, month] = evaluate_world(WORLDS[name], month, is_built and workspace)
    table = pd.DataFrame(rows).T.rename_axis(["world", "months of history"])
    print(table.round(3).to_string())
    print(table.abs().agg(["mean", "max"]).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["real", "simulated"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--build", action="store_true")
    arguments = parser.parse_args()
    if arguments.part == "real":
        report_real_data(arguments.data)
    else:
        report_simulations(arguments.build)
