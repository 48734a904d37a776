"""Realized value: what each finished campaign retained against its holdout, less its cost."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from churnviz.data.calendar import MONTH_DAYS, Calendar
from churnviz.data.timestamps import format_iso_date
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.cohort import list_measurable_campaigns, load_cohort
from churnviz.retention.campaigns.intervals import IntervalEstimate
from churnviz.retention.campaigns.member_values import follow_member_values
from churnviz.retention.campaigns.pooling import get_pooled_effects
from churnviz.retention.campaigns.records import Campaign
from churnviz.retention.campaigns.retained_margin import (
    MarginComparison,
    compare_margins,
    sum_retained_margins,
)
from churnviz.workspace.assignments import get_campaign_revision
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.run import Run

WINDOW_END = 0
HORIZONS = (WINDOW_END, 3, 6, 12)
"""In months from each member's start."""
_MONTH = Calendar.from_months(1)


@dataclass(frozen=True)
class ValueEntry:
    """One action of one campaign, measured at one horizon."""

    action: str
    action_name: str
    campaign: Campaign
    horizon: int
    treated_count: int
    holdout_count: int
    cost: float | None
    """None if neither the import nor the outcomes give one."""
    planned_net_value: float | None
    """For the same treated clients. None for an import, which had no plan."""
    comparison: MarginComparison
    earned_margin: float
    """The part of the retained margin that lies before the horizon. The rest is projected."""

    @property
    def month(self) -> str:
        return format_iso_date(self.campaign.start)[:7]


@dataclass(frozen=True)
class ValueTotal:
    """The sum of one or more entries."""

    entries: tuple[ValueEntry, ...]

    @property
    def cost(self) -> float | None:
        """None unless every entry has a cost."""
        costs = [entry.cost for entry in self.entries if entry.cost is not None]
        return sum(costs) if len(costs) == len(self.entries) else None

    @cached_property
    def retained_margin(self) -> IntervalEstimate:
        by_holdout = self.group_by(
            lambda entry: (entry.campaign.id, entry.campaign.origin == "imported" or entry.action)
        )
        return sum_retained_margins(
            [[entry.comparison for entry in total.entries] for total in by_holdout.values()]
        )

    @property
    def net_value(self) -> IntervalEstimate | None:
        if (cost := self.cost) is None:
            return None
        return self.retained_margin.subtract(IntervalEstimate(cost, cost, cost))

    @property
    def earned_margin(self) -> float:
        return sum(entry.earned_margin for entry in self.entries)

    @property
    def planned_net_value(self) -> float | None:
        """None unless every entry had a plan, so that it is comparable with `net_value`."""
        values = [e.planned_net_value for e in self.entries if e.planned_net_value is not None]
        return sum(values) if len(values) == len(self.entries) else None

    def select(self, predicate: Callable[[ValueEntry], bool]) -> ValueTotal | None:
        entries = tuple(filter(predicate, self.entries))
        return ValueTotal(entries) if entries else None

    def group_by[K](self, get_key: Callable[[ValueEntry], K]) -> dict[K, ValueTotal]:
        groups: dict[K, list[ValueEntry]] = {}
        for entry in self.entries:
            groups.setdefault(get_key(entry), []).append(entry)
        return {key: ValueTotal(tuple(entries)) for key, entries in groups.items()}

    def to_summary(self) -> dict[str, Any]:
        margin, net = self.retained_margin, self.net_value
        return {
            "treated": sum(entry.treated_count for entry in self.entries),
            "cost": self.cost,
            "retained_margin": margin.value,
            "retained_margin_low": margin.low,
            "retained_margin_high": margin.high,
            "earned_margin": self.earned_margin,
            "net_value": net and net.value,
            "net_value_low": net and net.low,
            "net_value_high": net and net.high,
            "planned_net_value": self.planned_net_value,
        }


@dataclass(frozen=True)
class RealizedValue:
    entries: tuple[ValueEntry, ...]
    """By campaign start, action and ascending horizon."""
    unmeasured_cost: float
    """Spent in finished campaigns on clients who are in no entry."""
    currency: str
    is_margin_assumed: bool

    @cached_property
    def total(self) -> ValueTotal | None:
        """Each campaign's actions at their latest horizon. None if nothing is measured yet."""
        latest = {(entry.campaign.id, entry.action): entry for entry in self.entries}
        return ValueTotal(tuple(latest.values())) if latest else None

    @cached_property
    def by_action(self) -> dict[str, ValueTotal]:
        return self.total.group_by(lambda entry: entry.action) if self.total else {}

    @cached_property
    def by_month(self) -> dict[tuple[str, str, int], ValueTotal]:
        """Every measurement, keyed by month, action key and horizon."""
        groups = ValueTotal(self.entries).group_by(lambda e: (e.month, e.action, e.horizon))
        return dict(sorted(groups.items()))

    def to_summary(self) -> dict[str, Any]:
        """Return the results as JSON-serialisable values."""
        return {
            "currency": self.currency,
            "is_margin_assumed": self.is_margin_assumed,
            "unmeasured_cost": self.unmeasured_cost,
            "total": self.total and self.total.to_summary(),
            "actions": [{"action": key} | t.to_summary() for key, t in self.by_action.items()],
            "months": [
                {"month": month, "action": key, "horizon_months": horizon or None}
                | total.to_summary()
                for (month, key, horizon), total in self.by_month.items()
            ],
        }


def measure_realized_value(run: Run) -> RealizedValue:
    """Measure every finished campaign of the run's data set, in the data of `run`."""
    return _measure_cached(run.directory, get_campaign_revision(run.workspace))


@shared_cache(4)
def _measure_cached(run_directory: Path, _revision: Hashable) -> RealizedValue:
    run = Run(run_directory)
    effects = get_pooled_effects(run)
    entries: list[ValueEntry] = []
    measured_tables = []
    for key, pooled in effects.items():
        for campaign, rows in zip(pooled.campaigns, pooled.member_tables, strict=True):
            if new_entries := list(_measure_action(run, campaign, key, pooled.action_name, rows)):
                entries += new_entries
                measured_tables.append(rows)
    return RealizedValue(
        tuple(
            sorted(entries, key=lambda e: (e.campaign.start, e.campaign.id, e.action, e.horizon))
        ),
        _sum_unmeasured_cost(run, measured_tables),
        run.manifest.currency,
        any(pooled.value_measure.is_assumed for pooled in effects.values()),
    )


def _measure_action(
    run: Run, campaign: Campaign, key: str, name: str, rows: pd.DataFrame
) -> Iterator[ValueEntry]:
    arms, treated = build_arms(rows), rows[rows["treated"]]
    cost = treated["cost"].sum(skipna=False)
    planned_net_value = None
    if campaign.origin == "drawn":
        # Campaigns of formats 1 and 2 froze their saves, but not the value of a save.
        planned = treated.get("planned_value", treated["saved"] * treated["lifetime_value"])
        planned_net_value = float(planned.sum() - treated["simulated_cost"].sum())
    horizons = _list_horizons(run, int(rows["start"].max()))
    for horizon, values in follow_member_values(run, campaign, rows, horizons).items():
        if (comparison := compare_margins(arms, values.potential, values.loss_fraction)) is None:
            return
        earned = compare_margins(arms, values.potential, values.past_loss_fraction)
        yield ValueEntry(
            key,
            name,
            campaign,
            horizon,
            len(treated),
            len(rows) - len(treated),
            None if np.isnan(cost) else float(cost),
            planned_net_value,
            comparison,
            earned.retained_margin if earned else 0,
        )


def _list_horizons(run: Run, last_start: int) -> list[int]:
    """Return the horizons after the churn window at which every member's status is final."""
    rule = run.manifest.rule
    horizons = []
    for months in HORIZONS[1:]:
        time = _MONTH.shift(last_start, months)
        # Unless closures are recorded, an exit becomes visible only one period later.
        known_at = time + rule.label_delay if rule.kind == "closure" else rule.get_label_time(time)
        if known_at <= run.manifest.as_of and round(rule.days / MONTH_DAYS) < months:
            horizons.append(months)
    return horizons


def _sum_unmeasured_cost(run: Run, measured_tables: Sequence[pd.DataFrame]) -> float:
    """Return the treated members' cost outside `measured_tables`. A repeated import counts once."""
    all_tables = [
        load_cohort(run, campaign, has_activity=False).rows
        for campaign in list_measurable_campaigns(run)
    ]
    keys = ["client_id", "action", "start"]
    tables = [
        table.loc[table["treated"], [*keys, "cost"]].assign(is_measured=is_measured)
        for is_measured, group in ((True, measured_tables), (False, all_tables))
        for table in group
    ]
    if not tables:
        return 0
    offers = pd.concat(tables).drop_duplicates(keys)
    return float(offers.loc[~offers["is_measured"], "cost"].sum())
