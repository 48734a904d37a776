"""The share of exits that occur before the team can act, by risk band."""

from dataclasses import dataclass, field

import numpy as np

from churnviz.data.timestamps import DAY
from churnviz.retention.planning.survival import BAND_RISKS, get_risk_band
from churnviz.workspace.outcomes import read_exit_times
from churnviz.workspace.run import Run

# The prior weighs as much as this many observed exits.
_PRIOR_WEIGHT = 20


@dataclass(frozen=True, eq=False)
class LeadTime:
    days: int = 0
    savable_share: np.ndarray = field(default_factory=lambda: np.ones(len(BAND_RISKS)))
    """Per risk band, the fraction of a period's exits that occur after `days`."""
    exit_count: int = 0
    """The exits behind the estimate. With none, exits are assumed uniform over the period."""


def read_lead_days(run: Run) -> int:
    """Return `[churn] lead_days` of the run's data. Runs from before that key have 0."""
    return run.document("data/dataset")["choice"].get("lead_days", 0)


def read_lead_time(run: Run) -> LeadTime:
    if not (lead_days := read_lead_days(run)):
        return LeadTime()
    rule = run.manifest.rule
    risk = exit_days = np.empty(0)
    if not (rule.is_undated or rule.snapshot_rule):  # Neither dates an exit within its period.
        rows = run.sql("SELECT node, cutoff, risk FROM history WHERE label::INT = 1")
        cutoff = rows["cutoff"].to_numpy(np.int64)
        exit_days = (read_exit_times(run, rows["node"].to_numpy(), cutoff) - cutoff) / DAY
        risk = rows["risk"].to_numpy(float)
    return fit_lead_time(risk, exit_days, lead_days, rule.days)


def fit_lead_time(
    risk: np.ndarray, exit_days: np.ndarray, lead_days: int, period_days: int
) -> LeadTime:
    """Estimate from past churners' `risk` at a cutoff and their `exit_days` after it.

    Each band is shrunk towards the share of all churners, and that towards uniform exits.
    """
    if lead_days >= period_days:
        return LeadTime(lead_days, np.zeros(len(BAND_RISKS)))
    band, is_savable = get_risk_band(risk), exit_days >= lead_days
    uniform_share = 1 - lead_days / period_days
    overall = (is_savable.sum() + _PRIOR_WEIGHT * uniform_share) / (len(risk) + _PRIOR_WEIGHT)
    savable_counts = np.bincount(band[is_savable], minlength=len(BAND_RISKS))
    exit_counts = np.bincount(band, minlength=len(BAND_RISKS))
    share = (savable_counts + _PRIOR_WEIGHT * overall) / (exit_counts + _PRIOR_WEIGHT)
    return LeadTime(lead_days, share, len(risk))
