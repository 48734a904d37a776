"""Read a `ClientPortfolio` from a run."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from churnviz.graph.snapshot import find_referral_kinds
from churnviz.retention.planning.lead_time import read_lead_time
from churnviz.retention.planning.portfolio import (
    ASSUMED_RISK_ERROR,
    SCORE_DEFAULTS,
    ClientPortfolio,
)
from churnviz.retention.planning.survival import SurvivalModel, fit_survival_model
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.documents.forecast import read_forecast
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.documents.network import SpreadAnalysis
from churnviz.workspace.documents.policy import read_policy
from churnviz.workspace.fairness.groups import read_sensitive_columns
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.run import Run

# Enough clients to estimate every hazard, whatever the portfolio's size.
_SURVIVAL_SAMPLE_SIZE = 200_000


def read_portfolio(run: Run) -> ClientPortfolio:
    return _read_portfolio_cached(run.directory, run.risk_source)


@shared_cache(3)
def _read_portfolio_cached(run_directory: Path, risk_source: str) -> ClientPortfolio:
    run = Run(run_directory, risk_source)
    columns = ", ".join(name for name in SCORE_DEFAULTS if name != "hub")
    scores = run.sql(
        f"SELECT node, client_id, risk, segment = 'hub' AS hub, {columns} FROM scores ORDER BY node"
    )
    policy = read_policy(run.open_unscoped())
    return ClientPortfolio.from_scores(
        scores,
        read_survival_model(run),
        shock_now=policy is not None and policy.shock_now,
        lead_time=read_lead_time(run),
        get_sensitive_columns=partial(read_sensitive_columns, run),
        **_read_network_fields(run, scores["node"].to_numpy()),
        **_read_risk_error(run),
    )


def read_survival_model(run: Run) -> SurvivalModel:
    return _read_survival_model_cached(run.directory, run.risk_source)


@shared_cache(3)
def _read_survival_model_cached(run_directory: Path, risk_source: str) -> SurvivalModel:
    run = Run(run_directory, risk_source)
    scores = run.sql("SELECT risk FROM scores")
    rule = run.manifest.rule
    history = run.sql(
        """SELECT node, round(($as_of - cutoff) / $window)::INT AS age, risk, label::FLOAT AS label
           FROM history WHERE label IS NOT NULL AND node % $every = 0""",
        as_of=run.manifest.as_of,
        window=rule.calendar.mean_length,
        every=len(scores) // _SURVIVAL_SAMPLE_SIZE + 1,
    )
    row, nodes = pd.factorize(history["node"])
    age = history["age"].to_numpy()
    column = age.max(initial=0) - age
    risk, churned = np.full((2, len(nodes), column.max(initial=0) + 1), np.nan, dtype=np.float32)
    risk[row, column], churned[row, column] = history["risk"], history["label"]
    base_rate = float(scores["risk"].sum()) / max(len(scores), 1)
    if rule.is_undated:
        # The stayers' mean risk is below the table's churn rate, and would overvalue a save.
        clients = ModelComparison.read(run.open_unscoped()).reference.groups["all"]
        base_rate = clients.leavers / clients.rows
    model = fit_survival_model(risk, churned, rule.days, base_rate)
    return replace(model, is_window_assumed=rule.is_undated)


def _read_risk_error(run: Run) -> dict[str, Any]:
    """Return the relative error of the riskiest 20%'s churn count, whom plans mostly select.

    It combines the error of the base rate's forecast with that of their share of all churn.
    """
    periods = run.sql(
        """WITH tested AS (FROM history WHERE label IS NOT NULL AND NOT in_sample),
                bar AS (SELECT cutoff, quantile_disc(risk, 0.8) AS bar FROM tested GROUP BY 1)
           SELECT sum(label::DOUBLE) / sum(risk) AS total_ratio,
                  sum(label::DOUBLE) FILTER (risk >= bar) / sum(risk) FILTER (risk >= bar) AS ratio
           FROM tested JOIN bar USING (cutoff) GROUP BY cutoff HAVING sum(risk) > 0 ORDER BY 1"""
    )
    if forecast := read_forecast(run):
        misses = (periods["ratio"] / periods["total_ratio"] - 1).dropna()
        share_error = np.sqrt((misses**2).sum() / max(len(misses), 1))
        return {
            "risk_error": round(float(np.hypot(forecast.upcoming.relative_error, share_error)), 4),
            "tracked_periods": len(forecast.backtests),
            "churn_forecast": forecast.upcoming,
        }
    # `ASSUMED_RISK_ERROR` is a prior of one period, so few periods cannot imply certainty.
    error = float(np.sqrt(np.mean(np.append(periods["ratio"] - 1, ASSUMED_RISK_ERROR) ** 2)))
    return {"risk_error": round(error, 4), "tracked_periods": len(periods)}


def _read_network_fields(run: Run, nodes: np.ndarray) -> dict[str, Any]:
    if not (unscoped_run := run.open_unscoped()).has("network"):
        return {}
    analysis = SpreadAnalysis.read(unscoped_run)
    fields = {"verdict": analysis.verdict, "adjusted_lift": analysis.adjusted_lift}
    communities = run.sql("SELECT community, internal_share FROM communities WHERE community >= 0")
    if communities.empty:
        return fields
    inside_share = np.zeros(communities["community"].max() + 1)
    inside_share[communities["community"]] = communities["internal_share"].fillna(0)

    kinds = find_referral_kinds(run.manifest.about.link_kinds) or [-1]
    referrals = _read_adjacency(run, nodes, ("kind", "in", kinds), ("sent", ">", 0))
    edges = (
        _read_adjacency(run, nodes)
        if analysis.verdict == "spreading" or not referrals.nnz
        else None
    )
    referrals = referrals if referrals.nnz else edges
    return {**fields, "inside_share": inside_share, "edges": edges, "referrals": referrals}


def _read_adjacency(run: Run, nodes: np.ndarray, *conditions: tuple[str, str, Any]) -> csr_array:
    """Read the edges between `nodes` at the run's `as_of` that match `conditions`."""
    filters = [("cutoff", "=", run.manifest.as_of), *conditions]
    pairs = read_run_table(run.directory, "ties", columns=["node", "contact"], filters=filters)
    node, contact = (column.to_numpy() for column in pairs.columns)
    position = np.full(max(ids.max(initial=0) for ids in (nodes, node, contact)) + 1, -1, np.int32)
    position[nodes] = np.arange(len(nodes))
    rows, columns = position[node], position[contact]
    edge_mask = (rows >= 0) & (columns >= 0)
    # Edges are sorted by node and contact. Two link kinds between a pair count as one edge.
    edge_mask[1:] &= (node[1:] != node[:-1]) | (contact[1:] != contact[:-1])
    indptr = np.append(0, np.bincount(rows[edge_mask], minlength=len(nodes)).cumsum())
    csr_arrays = np.ones(indptr[-1]), columns[edge_mask], indptr
    return csr_array(csr_arrays, shape=(len(nodes), len(nodes)))
