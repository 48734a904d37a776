"""The clients at risk as arrays: the planner's input, independent of any run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from churnviz.retention.planning.lead_time import LeadTime
from churnviz.retention.planning.survival import SurvivalModel, get_risk_band
from churnviz.workspace.client_ids import is_member
from churnviz.workspace.documents.forecast import PeriodForecast
from churnviz.workspace.fairness.groups import SensitiveColumn
from churnviz.workspace.suppression import REASON_DTYPE, ContactCounts

ASSUMED_RISK_ERROR = 0.25

# The `scores` columns that the planner reads, with the default for missing values.
SCORE_DEFAULTS = {
    "risk_calm": np.nan,
    "risk_shock": np.nan,
    "policy_impact": np.nan,
    "assets": np.nan,
    "annual_value": np.nan,
    "spend_year": 0.0,
    "hub": False,
    "contacts": 0,
    "community": -1,
    "probably_gone": False,
}


@dataclass(frozen=True, eq=False)
class ClientPortfolio:
    """Arrays have one entry per client; matrices have one row and one column per client."""

    node: np.ndarray
    client_id: pd.Index
    risk: np.ndarray
    risk_calm: np.ndarray
    risk_shock: np.ndarray
    policy_impact: np.ndarray
    assets: np.ndarray
    annual_value: np.ndarray
    spend_year: np.ndarray
    hub: np.ndarray
    contacts: np.ndarray
    community: np.ndarray
    suppression_reason: pd.Series
    """Null for a client who may be contacted."""
    probably_gone: np.ndarray
    survival_model: SurvivalModel
    edges: csr_array | None = None
    """Symmetric adjacency matrix of contacts."""
    referrals: csr_array | None = None
    """Adjacency matrix from referrer to referred client; `edges` if there are no referrals."""
    inside_share: np.ndarray | None = None
    """Per community, the fraction of its edges that are internal."""
    verdict: str = "too_little_data"
    adjusted_lift: float | None = None
    shock_now: bool = False
    """Whether the coming window follows a real shock."""
    risk_error: float = ASSUMED_RISK_ERROR
    """Relative standard error of a period's total predicted risk."""
    tracked_periods: int = 0
    churn_forecast: PeriodForecast | None = None
    """The total of the risks, with its interval."""
    lead_time: LeadTime = field(default_factory=LeadTime)
    get_sensitive_columns: Callable[[], list[SensitiveColumn]] = list
    """For assessing a plan afterwards. No plan depends on them, so they are read on first use."""

    @classmethod
    def from_scores(
        cls, scores: pd.DataFrame, survival_model: SurvivalModel, **fields: Any
    ) -> Self:
        """Build from a table with `risk` and any of the `SCORE_DEFAULTS` columns."""
        client_count = len(scores)
        columns: dict[str, Any] = {
            name: scores[name].to_numpy(dtype=type(default), na_value=default)
            if name in scores
            else np.full(client_count, default)
            for name, default in SCORE_DEFAULTS.items()
        }
        reasons = scores.get("suppression_reason")
        columns["suppression_reason"] = pd.Series(reasons, scores.index, REASON_DTYPE)
        node = scores["node"].to_numpy() if "node" in scores else np.arange(client_count)
        client_id = pd.Index(scores["client_id"] if "client_id" in scores else node.astype(str))
        risk = scores["risk"].to_numpy(dtype=float)
        return cls(
            node=node,
            client_id=client_id,
            risk=risk,
            survival_model=survival_model,
            **columns,
            **fields,
        )

    def __len__(self) -> int:
        return len(self.risk)

    @property
    def spread_lift(self) -> float:
        """The factor by which an exit multiplies a contact's risk; 1 unless churn spreads."""
        is_spreading = self.verdict == "spreading" and self.edges is not None
        return max(self.adjusted_lift or 1, 1) if is_spreading else 1

    @cached_property
    def contact_counts(self) -> ContactCounts:
        return ContactCounts.from_reasons(self.suppression_reason)

    @cached_property
    def band(self) -> np.ndarray:
        return get_risk_band(self.risk)

    @cached_property
    def risk_order(self) -> np.ndarray:
        return np.argsort(-self.risk, kind="stable")

    @cached_property
    def has_shock_estimates(self) -> bool:
        return bool(np.isfinite(self.risk_shock).any())

    def get_savable_share(self, clients: np.ndarray) -> np.ndarray:
        """Return the fraction of each client's risk that falls after the lead time."""
        return self.lead_time.savable_share[self.band[clients]]

    def match_client_ids(self, client_ids: Iterable[str]) -> np.ndarray:
        """Return a mask of the clients whose id is in `client_ids`."""
        return is_member(
            pd.Series(self.client_id), pd.Index(list(client_ids), dtype="str")
        ).to_numpy()
