"""Risks with and without a shock, derived from the risks of any source."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.workspace.caching import shared_cache
from churnviz.workspace.integrity import read_run_table
from churnviz.workspace.risk_sources import get_source_column

SHOCK_COLUMNS = ("policy_impact", "risk_calm", "risk_shock")
_EPSILON = 1e-9


def compute_shock_risks(directory: Path, nodes: np.ndarray, risk: np.ndarray) -> pd.DataFrame:
    """Return `SHOCK_COLUMNS` for the `risk` of `nodes`: NaN if the run has no `policy` table."""
    if not (directory / "policy.parquet").exists():
        return pd.DataFrame(np.nan, index=range(len(nodes)), columns=list(SHOCK_COLUMNS))
    return split_risks(_read_hazards(directory, nodes), risk)


def create_shock_lookup(
    directory: Path, source: str, column: str
) -> Callable[[pa.Array], pa.Array]:
    """Return a function from nodes to `column` under `source`, which is computed on first use."""
    return lambda nodes: pa.array(
        _compute_by_node(directory, source)[column][nodes.to_numpy()], from_pandas=True
    )


@shared_cache(3)
def _compute_by_node(directory: Path, source: str) -> dict[str, np.ndarray]:
    """Return an array indexed by node for each of `SHOCK_COLUMNS`."""
    columns = ["node", get_source_column("risk", source), "policy_impact"]
    scores = read_run_table(directory, "scores", columns=columns)
    nodes, risk, served_impact = (column.to_numpy() for column in scores.columns)
    values = np.full((len(SHOCK_COLUMNS), nodes.max(initial=0) + 1), np.nan)
    if (is_known := ~np.isnan(risk + served_impact)).any():
        nodes, risk = nodes[is_known], risk[is_known]
        values[:, nodes] = split_risks(_read_hazards(directory, nodes), risk).to_numpy().T
    return dict(zip(SHOCK_COLUMNS, values, strict=True))


def _read_hazards(directory: Path, nodes: np.ndarray) -> pd.DataFrame:
    return read_run_table(directory, "policy").to_pandas().set_index("node").reindex(nodes)


def split_risks(table: pd.DataFrame, risk: np.ndarray) -> pd.DataFrame:
    """Subtract the fraction of a shock that `risk` already includes, then add one full shock.

    `risk` includes most of a shock just after one, and some in a baseline month too, since the
    model was trained on both kinds. The fraction is estimated from how far sensitive clients' risks
    exceed their baseline, relative to the other clients. `risk_calm <= risk <= risk_shock` holds.
    """
    risk = np.asarray(risk, dtype=float)
    hazard = -np.log1p(-risk.clip(_EPSILON, 1 - _EPSILON))
    baseline, excess = (table[name].to_numpy(dtype=float) for name in ("calm", "excess"))
    affected, unaffected = excess > 0, excess == 0
    if unaffected.any():
        scale = risk[unaffected].sum() / _to_probability(baseline[unaffected]).sum()
        baseline = baseline * max(scale, _EPSILON)
    without = hazard
    if affected.any():
        fractions = np.linspace(0, 1, 11)
        totals = [
            _to_probability(baseline[affected] + fraction * excess[affected]).sum()
            for fraction in fractions
        ]
        included = float(np.interp(risk[affected].sum(), totals, fractions))
        # The effect may be additive or multiplicative, so use the geometric mean of both.
        peer_ratio = hazard / (baseline + included * excess)
        without = hazard - included * excess * peer_ratio.clip(max=2)
        tilt = np.sqrt(peer_ratio).clip(0.5, 2)
        hazard = without + excess * tilt / np.average(tilt[affected], weights=excess[affected])
    risk_calm = np.where(unaffected, risk, _to_probability(without).clip(0, risk))
    risk_shock = np.where(unaffected, risk, _to_probability(hazard).clip(min=risk))
    impact = (risk_shock - risk_calm) / risk_shock.clip(min=_EPSILON)
    return pd.DataFrame(dict(zip(SHOCK_COLUMNS, (impact, risk_calm, risk_shock), strict=True)))


def _to_probability(hazard: np.ndarray) -> np.ndarray:
    return -np.expm1(-hazard)
