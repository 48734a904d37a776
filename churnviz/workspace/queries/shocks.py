"""Queries for the Policy shocks page."""

import numpy as np
import pandas as pd

from churnviz.graph.segments import SEGMENTS
from churnviz.intervals import Z
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.queries.node_lookup import get_client_ids
from churnviz.workspace.queries.value import get_value_measure
from churnviz.workspace.run import Run

SENSITIVITY_THRESHOLD = 0.6
"""The policy impact score above which the paper offers a rate lock."""


def query_shock_forecast(run: Run) -> pd.DataFrame:
    """Return client counts, expected churners and the margin lost to a shock, by segment."""
    return run.sql(
        f"""
        SELECT segment, count(*) AS clients,
            count(*) FILTER (policy_impact > 0) AS affected,
            count(*) FILTER (policy_impact > $sensitive) AS sensitive,
            sum(risk) AS current, sum(risk_calm) AS calm, sum(risk_shock) AS shock,
            sum((risk_shock - risk_calm) * {get_value_measure(run).sql}) AS margin
        FROM scores WHERE policy_impact IS NOT NULL GROUP BY segment ORDER BY segment
        """,
        sensitive=SENSITIVITY_THRESHOLD,
    )


def query_impact_histogram(run: Run) -> pd.DataFrame:
    """Count the clients with a positive `policy_impact` in bins of 0.1 with lower bound `low`."""
    return run.sql(
        """
        SELECT (ceil(policy_impact * 10) - 1) / 10 AS low, count(*) AS clients
        FROM scores WHERE policy_impact > 0 GROUP BY low ORDER BY low
        """
    )


def query_most_affected(
    run: Run, low: float, high: float, limit: int | None = None
) -> pd.DataFrame:
    """Return the clients with `policy_impact` in (`low`, `high`], by descending added risk.

    A `low` under 0 is taken as 0.
    """
    clients = _load_affected_clients(run).iloc[_select_affected_rows(run, low, high)[:limit]]
    clients.insert(1, "client_id", get_client_ids(run, clients["node"].to_numpy()))
    return clients.astype({"segment": "str"}).reset_index(drop=True)


def query_affected_nodes(run: Run, low: float, high: float) -> np.ndarray:
    """Return the nodes of `query_most_affected` without a limit."""
    return _load_affected_clients(run)["node"].to_numpy()[_select_affected_rows(run, low, high)]


def _select_affected_rows(run: Run, low: float, high: float) -> np.ndarray:
    impact = _load_affected_clients(run)["policy_impact"].to_numpy()
    return np.flatnonzero((impact > low) & (impact <= high))


@shared_cache(2)
def _load_affected_clients(run: Run) -> pd.DataFrame:
    return run.sql(f"""
        SELECT node, policy_impact, risk_calm, risk_shock, segment::ENUM{SEGMENTS} AS segment,
            annual_value, {get_value_measure(run).sql} AS annual_margin
        FROM scores WHERE policy_impact > 0 ORDER BY risk_shock - risk_calm DESC, node""")


def compute_segment_rates(run: Run) -> pd.DataFrame:
    """Return `leavers`, `clients` and `rate`, with a 95% interval, by `segment` and `treated`.

    A client's segment is the one at the last stored cutoff up to the period's start.
    """
    rates = run.sql(
        """
        SELECT segment, treated, sum(weight) AS clients,
            count(*) FILTER ("left") AS left_rows, count(*) FILTER (NOT "left") AS stayed_rows,
            coalesce(sum(weight) FILTER ("left"), 0) AS leavers
        FROM policy_periods ASOF JOIN (
            SELECT node, cutoff, segment FROM history SEMI JOIN policy_periods USING (node)
        ) past ON policy_periods.node = past.node AND start >= cutoff
        GROUP BY ALL ORDER BY ALL
        """
    )
    rate = rates["leavers"] / rates["clients"]
    error = np.sqrt(1 / (rates.pop("left_rows") + 0.5) + 1 / (rates.pop("stayed_rows") + 0.5))
    odds = (rates["leavers"] + 0.5) / (rates["clients"] - rates["leavers"] + 0.5)
    low, high = (1 / (1 + np.exp(sign * Z * error) / odds) for sign in (1, -1))
    return rates.assign(rate=rate, low=low.clip(upper=rate), high=high.clip(lower=rate))
