"""The lifetime value of saving each member of a campaign, under a plan's assumptions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, floor

import numpy as np
import pandas as pd

from churnviz.data.calendar import MONTH_DAYS, Calendar
from churnviz.data.ranges import find_sorted_rows
from churnviz.data.timestamps import NEVER
from churnviz.retention.campaigns.erased_members import read_frozen_observations
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.campaigns.valuation import read_margin_basis, read_member_survival
from churnviz.retention.planning.scenario import LifetimeValueSettings
from churnviz.retention.planning.survival import SurvivalModel, get_risk_band
from churnviz.workspace.outcomes import read_tenures
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run


@dataclass(frozen=True)
class FollowUpValues:
    """One entry per member, at one horizon."""

    potential: np.ndarray
    """The lifetime value of a member who is a client from the start to the horizon."""
    loss_fraction: np.ndarray
    """The fraction of `potential` that churn removed."""
    past_loss_fraction: np.ndarray
    """The part of `loss_fraction` that is margin of the months before the horizon."""


def estimate_member_values(
    run: Run, campaign: Campaign, rows: pd.DataFrame
) -> tuple[ValueMeasure, dict[str, np.ndarray]]:
    """Return the margin's measure, and the columns `annual_margin`, `risk_band` and
    `lifetime_value` for the observed `rows`."""
    settings, basis = campaign.scenario.worth, read_margin_basis(run, campaign, rows["node"])
    measure, margin = basis.measure, np.full(len(rows), np.nan)
    if not measure.is_assumed:
        # An import reads today's values, which exports often reset to zero for churners.
        is_reset = rows["left"] & (rows["annual_value"] <= 0) & (campaign.origin == "imported")
        margin = rows["annual_value"].mask(is_reset).to_numpy(float, na_value=np.nan)
    margin = np.nan_to_num(margin, nan=basis.default_margin)
    risk = rows["risk"].fillna(rows["left"].mean()).to_numpy(float)
    monthly = read_member_survival(run).compute_discounted_margin(
        settings.months, settings.discount
    )
    band = get_risk_band(risk)
    lifetime_value = margin * monthly.sum(axis=1)[band]
    return measure, {"annual_margin": margin, "risk_band": band, "lifetime_value": lifetime_value}


def follow_member_values(
    run: Run, campaign: Campaign, rows: pd.DataFrame, horizons: list[int]
) -> dict[int, FollowUpValues]:
    """Return the values of a cohort's `rows` at the window's end (key 0) and at `horizons`."""
    lifetime_value, churned = rows["lifetime_value"].to_numpy(), rows["left"].to_numpy(float)
    results = {0: FollowUpValues(lifetime_value, churned, np.zeros(len(rows)))}
    if not horizons:
        return results
    get_absence_mask = create_absence_lookup(run, rows)
    return results | compute_follow_up_values(
        read_member_survival(run), campaign.scenario.worth, rows, horizons, get_absence_mask
    )


def create_absence_lookup(run: Run, rows: pd.DataFrame) -> Callable[[float], np.ndarray]:
    """Return the `get_absence_mask` of `compute_follow_up_values` for a cohort's `rows`."""
    nodes, start = rows["node"].to_numpy(np.int64), rows["start"].to_numpy()
    tenures, calendar = read_tenures(run, nodes), Calendar.from_months(1)
    tenure_rows, member = find_sorted_rows(tenures.node, nodes)
    first = tenures.start[tenure_rows]
    last = np.where(tenures.is_churn, tenures.end, NEVER)[tenure_rows]
    frozen_observations = read_frozen_observations(rows)

    def get_absence_mask(months: float) -> np.ndarray:
        time = (calendar.shift(start, floor(months)) + calendar.shift(start, ceil(months))) // 2
        is_current = (first < time[member]) & (last >= time[member])
        is_absent = np.bincount(member[is_current], minlength=len(rows)) == 0
        for position, observation in frozen_observations.items():
            is_absent[position] = months in observation.absent_months
        return is_absent

    return get_absence_mask


def compute_follow_up_values(
    model: SurvivalModel,
    settings: LifetimeValueSettings,
    rows: pd.DataFrame,
    horizons: Sequence[int],
    get_absence_mask: Callable[[float], np.ndarray],
) -> dict[int, FollowUpValues]:
    """Return the values of `rows` (`annual_margin`, `risk_band`) at `horizons` months.

    `get_absence_mask(months)` marks the members who are no clients at that whole or half month. Up
    to a horizon it replaces `model`, which then projects those who are still clients.
    """
    monthly = model.compute_discounted_margin(settings.months, settings.discount)
    results, past_value, past_loss = {}, 0.0, np.zeros(len(rows))
    for month in range(1, max(horizons) + 1):
        if month <= settings.months:
            month_value = (1 + settings.discount) ** (-(month - 0.5) / 12) / 12
            past_value += month_value
            past_loss = past_loss + month_value * get_absence_mask(month - 0.5)
        if month in horizons:
            survival = model.compute_survival(
                np.array([month * MONTH_DAYS + model.window_days / 2])
            )
            future = (monthly[:, month:].sum(axis=1) / survival[:, 0])[rows["risk_band"]]
            total = past_value + future
            results[month] = FollowUpValues(
                rows["annual_margin"].to_numpy() * total,
                (past_loss + future * get_absence_mask(month)) / total,
                past_loss / total,
            )
    return results
