"""Model monitoring across runs: feature drift, and the observed outcomes of earlier predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data import roc_auc
from churnviz.data.timestamps import DAY
from churnviz.workspace.outcomes import read_churn_outcomes
from churnviz.workspace.queries.overview import compute_top_decile_rate
from churnviz.workspace.run import Run

# The conventional thresholds of the population stability index (PSI).
MODERATE_DRIFT_PSI, HIGH_DRIFT_PSI = 0.1, 0.25


@dataclass(frozen=True)
class RunEvaluation:
    as_of: int
    client_count: int
    missing_count: int
    """Clients that the earlier run scored and that the current data lacks."""
    expected_churners: float
    churner_count: int
    top_decile_rate: float
    """The churn rate of the riskiest 10%."""
    roc_auc: float | None


def list_comparable_runs(run: Run, runs: list[Run]) -> list[Run]:
    """Return the approved runs with the data set, rule and source of `run`, as created."""
    return [
        other
        for other in sorted(runs, key=lambda other: (other.manifest.created, other.id))
        if other.manifest.rule.description == run.manifest.rule.description
        and other.dataset_id == run.dataset_id
        and run.risk_source in other.manifest.risk_sources
        and not other.is_quarantined
    ]


def select_earlier_runs(run: Run, runs: list[Run]) -> list[Run]:
    """Return the newest comparable run for each earlier date, latest date first."""
    by_date = {other.manifest.as_of: other for other in list_comparable_runs(run, runs)}
    dates = sorted((date for date in by_date if date < run.manifest.as_of), reverse=True)
    return [by_date[date].with_risk(run.risk_source) for date in dates]


def select_earlier_model_runs(run: Run, runs: list[Run]) -> list[Run]:
    """Return those of `select_earlier_runs` that have the models of `run`."""
    earlier = select_earlier_runs(run, runs)
    return [other for other in earlier if other.manifest.trained_in == run.manifest.trained_in]


def evaluate_earlier_run(run: Run, earlier: Run) -> RunEvaluation | None:
    """Evaluate the risks of `earlier`. Return None unless `run` covers its full churn window."""
    start, rule = earlier.manifest.as_of, run.manifest.rule
    if rule.get_label_time(start) > run.manifest.as_of:
        return None
    if rule.kind == "inactivity":
        first_event_time = run.sql("SELECT min(time) FROM activity").iloc[0, 0]
        if first_event_time >= start + DAY:
            return None  # The data starts too late to determine inactivity at `start`.
    scored = earlier.sql("SELECT client_id AS id, risk::DOUBLE AS risk FROM scores")
    matched = scored.merge(run.sql("SELECT id, node FROM nodes"), on="id")
    if matched.empty:
        return None
    matched["gone"] = read_churn_outcomes(
        run, matched["node"].to_numpy(), np.full(len(matched), start)
    )[1]
    return RunEvaluation(
        as_of=start,
        client_count=len(matched),
        missing_count=len(scored) - len(matched),
        expected_churners=matched["risk"].sum(),
        churner_count=int(matched["gone"].sum()),
        top_decile_rate=compute_top_decile_rate(matched["risk"], matched["gone"]),
        roc_auc=compute_roc_auc(matched["risk"], matched["gone"]),
    )


def compute_drift(run: Run, earlier: Run) -> pd.DataFrame:
    """Return `name`, `stability` (PSI) and the means `before` and `now` of risk and
    each feature."""
    query = """SELECT 'Risk' AS feature, risk::DOUBLE AS value, true AS is_risk FROM scores
               UNION ALL SELECT feature, value, false FROM inputs"""
    before, now = (
        dict(iter(source.sql(query).groupby(["is_risk", "feature"])["value"]))
        for source in (earlier, run)
    )
    rows = [
        (key[1], key[0], compute_psi(before[key], now[key]), before[key].mean(), now[key].mean())
        for key in now
        if key in before
    ]
    table = pd.DataFrame(rows, columns=["name", "is_risk", "stability", "before", "now"])
    return table.sort_values(["is_risk", "stability"], ascending=False, ignore_index=True)


def compute_psi(before: pd.Series, now: pd.Series) -> float:
    """Compute the population stability index over the deciles of `before`, with a bin for NaN."""
    edges = compute_decile_edges(before)
    return compare_bin_shares(compute_bin_shares(before, edges), compute_bin_shares(now, edges))


def compute_decile_edges(values: pd.Series) -> list[float]:
    finite = values.to_numpy(float)[np.isfinite(values.to_numpy(float))]
    return np.unique(np.quantile(finite, np.arange(1, 10) / 10)).tolist() if len(finite) else []


def compute_bin_shares(values: pd.Series, edges: list[float]) -> list[float]:
    """Give each edge a separate bin, so that drift in a mostly-zero feature is detected."""
    array = values.to_numpy(float)
    bins = np.searchsorted(edges, array, "left") + np.searchsorted(edges, array, "right")
    bins[np.isnan(array)] = 2 * len(edges) + 1
    return np.maximum(np.bincount(bins, minlength=2 * len(edges) + 2) / len(array), 1e-3).tolist()


def compare_bin_shares(before: list[float], now: list[float]) -> float:
    return float(np.subtract(now, before) @ np.log(np.divide(now, before)))


def compute_roc_auc(risk: pd.Series, churned: pd.Series) -> float | None:
    if churned.all() or not churned.any():
        return None
    return roc_auc.compute_roc_auc(risk.to_numpy(), churned.to_numpy())
