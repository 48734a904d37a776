"""The stability of a run's models: their results in each period, and the shift of their inputs."""

from dataclasses import dataclass

import pandas as pd

from churnviz.workspace.documents.stability import FeatureStability
from churnviz.workspace.queries import monitoring
from churnviz.workspace.run import Run

MAX_CLIENT_COUNT = 100_000
"""ROC AUC and the stability index use a sample of about this many clients."""


@dataclass(frozen=True, eq=False)
class InputShifts:
    reference_dates: list[int]
    is_from_earlier_run: bool
    """The reference is the first run with these models, and not the training periods."""
    table: pd.DataFrame
    """`name`, `stability`, `before` and `now`, by descending `stability`."""


def summarize_periods(run: Run) -> pd.DataFrame:
    """Return one row for each stored cutoff, oldest first.

    Columns: `cutoff`, `in_sample`, `client_count`, `expected_count`, `churner_count` and `roc_auc`
    (NaN without outcomes), and `stability`: the index of the risks against the previous cutoff's.
    Where some outcomes are known, the counts cover only those clients.
    """
    periods = run.sql(
        """SELECT cutoff, bool_or(in_sample) AS in_sample, sum(label::DOUBLE) AS churner_count,
                  coalesce(nullif(count(label), 0), count(*)) AS client_count,
                  coalesce(sum(risk) FILTER (label IS NOT NULL), sum(risk)) AS expected_count
           FROM history GROUP BY cutoff ORDER BY cutoff"""
    )
    sample = run.sql(
        "SELECT cutoff, risk, label::DOUBLE AS label FROM history WHERE node % $stride = 0",
        stride=int(periods["client_count"].max()) // MAX_CLIENT_COUNT + 1,
    )
    rows = []
    previous_risk: pd.Series | None = None
    for cutoff, cases in sample.groupby("cutoff"):
        known = cases.dropna()
        psi = (
            None if previous_risk is None else monitoring.compute_psi(previous_risk, cases["risk"])
        )
        rows.append((cutoff, monitoring.compute_roc_auc(known["risk"], known["label"] == 1), psi))
        previous_risk = cases["risk"]
    metrics = pd.DataFrame(rows, columns=["cutoff", "roc_auc", "stability"])
    return periods.merge(metrics.astype({"roc_auc": float, "stability": float}), how="left")


def read_input_shifts(run: Run, runs: list[Run]) -> InputShifts | None:
    """Return None if the run has no `stability` document, and `runs` none with an earlier date."""
    if run.has(FeatureStability.document_name):
        document = FeatureStability.read(run)
        columns = ["name", "stability", "before", "now"]
        table = pd.DataFrame(map(dict, document.features), columns=columns)
        table = table.sort_values("stability", ascending=False, kind="stable")
        return InputShifts(document.reference_cutoffs, False, table)
    if not (earlier := monitoring.select_earlier_model_runs(run, runs)):
        return None
    drift = monitoring.compute_drift(run, earlier[-1])
    return InputShifts([earlier[-1].manifest.as_of], True, drift[~drift["is_risk"]])
