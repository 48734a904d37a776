"""Sun's two conditional churn rates, each with the same segment's rate without the event."""

import numpy as np
import pandas as pd

from churnviz.causal.spread.periods import SpreadPeriods, is_in_period
from churnviz.causal.spread.statistics import estimate_rate
from churnviz.data.labels import has_missing_exits
from churnviz.data.timestamps import DAY, NEVER
from churnviz.graph.snapshot import ContactGraph, find_referral_kinds, iter_current_links
from churnviz.workspace.documents.network import ChurnRate, ConditionalRates, PaperRates

HORIZON = 30 * DAY
MIN_CLOSE_STRENGTH = 3


def compute_paper_rates(periods: SpreadPeriods) -> PaperRates:
    """Compute both rates. `hubs` is None without links, and `peripheral` without shocks."""
    data = periods.data
    return PaperRates(
        hubs=None if data.links.empty else _compute_hub_rates(periods),
        peripheral=None if data.shocks.empty else _compute_peripheral_rates(periods),
    )


def _compute_hub_rates(periods: SpreadPeriods) -> ConditionalRates:
    """Follow hubs from the first exit of a close contact in each period.

    For the rate without the event, follow them from the start of a period that no such exit
    preceded.
    """
    referrals = find_referral_kinds(periods.data.metadata.link_kinds)
    last = periods.bounds[-1] - HORIZON
    exits = periods.tenures.loc[periods.tenures["is_churn"], ["node", "left"]]
    exits = exits.set_axis(["contact", "exit"], axis=1)
    after, without = [], []
    for period, start in enumerate(periods.starts[periods.starts <= last]):
        stop = min(periods.bounds[period + 1], last + 1)
        if has_missing_exits(periods.data, start - HORIZON, stop + HORIZON):
            continue
        hubs = _get_members(periods, "hub", period, start)
        close = _find_close_contacts(periods, start, hubs["node"].to_numpy(), referrals)
        close = close.merge(exits[exits["exit"].between(start - HORIZON, stop, inclusive="left")])
        first = close[close["exit"] >= start].groupby("node")["exit"].min().reset_index()
        remaining = hubs.merge(first).eval("left - exit")
        after.append(remaining[remaining > 0].to_numpy())
        baseline = ~hubs["node"].isin(close.loc[close["exit"] < start, "node"])
        without.append(hubs.loc[baseline, "left"].to_numpy() - start)
    definition = "a referral" if referrals else f"{MIN_CLOSE_STRENGTH} or more links"
    return ConditionalRates(
        after=_estimate_horizon_rate(after),
        without=_estimate_horizon_rate(without),
        close=definition,
    )


def _find_close_contacts(
    periods: SpreadPeriods, start: int, hubs: np.ndarray, referrals: list[int]
) -> pd.DataFrame:
    view = periods.data.before(start)
    is_hub = np.zeros(len(view.nodes), dtype=bool)
    is_hub[hubs] = True

    def select_hub_links(links: pd.DataFrame) -> pd.DataFrame:
        mask = is_hub[links["source"]] | is_hub[links["target"]]
        return links.loc[
            mask & links["kind"].isin(referrals) if referrals else mask, ["source", "target"]
        ]

    hub_links = map(select_hub_links, iter_current_links(view))
    edges = ContactGraph.from_links(hub_links, len(is_hub)).adjacency.tocoo()
    close = is_hub[edges.row] & (edges.data >= (1 if referrals else MIN_CLOSE_STRENGTH))
    return pd.DataFrame({"node": edges.row[close], "contact": edges.col[close]})


def _compute_peripheral_rates(periods: SpreadPeriods) -> ConditionalRates:
    """Compare the 30 days after shocks of at least median size with 30-day spans clear of them."""
    size = periods.data.shocks["size"].abs()
    large = np.unique(periods.data.shocks.loc[size.isna().all() | (size >= size.median()), "time"])
    first, last = periods.bounds[0], periods.bounds[-1] - HORIZON
    finished = large[(large >= first) & (large <= last)]
    baseline, time = [], first
    while time <= last:
        near = large[np.abs(large - time) < HORIZON]
        if not len(near):
            baseline.append(time)
        time = (near[-1] if len(near) else time) + HORIZON
    finished_times, baseline = (
        [time for time in times if not has_missing_exits(periods.data, time, time + HORIZON)]
        for times in (finished.tolist(), baseline)
    )

    def get_remaining(time: int) -> np.ndarray:
        period = int(np.searchsorted(periods.starts, time, side="right")) - 1
        return _get_members(periods, "peripheral", period, time)["left"].to_numpy() - time

    return ConditionalRates(
        after=_estimate_horizon_rate([get_remaining(time) for time in finished_times]),
        without=_estimate_horizon_rate([get_remaining(time) for time in baseline]),
        shocks=len(finished_times),
    )


def _get_members(periods: SpreadPeriods, segment: str, period: int, timestamp: int) -> pd.DataFrame:
    tenures = periods.get_tenures_at(timestamp)
    tenures = tenures[is_in_period(periods.segments[segment][tenures["node"]], period)]
    return tenures.assign(left=tenures["left"].where(tenures["is_churn"], NEVER))


def _estimate_horizon_rate(remaining: list[np.ndarray]) -> ChurnRate:
    return estimate_rate(
        sum(int((times < HORIZON).sum()) for times in remaining), sum(map(len, remaining))
    )
