"""Features from a client's own timeline rows: event history and contacts' exits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from churnviz.data.calendar import Calendar
from churnviz.data.timestamps import DAY
from churnviz.features import aggregates, topics
from churnviz.features.block import FeatureBlock, divide_or_nan
from churnviz.features.spec import FeatureSpec
from churnviz.features.timeline import (
    AUTOMATIC,
    CONTACT_EXIT,
    DECLARED_ACTIVITY,
    LINK_IN,
    LINK_OUT,
    PURCHASE,
    REDEMPTION,
    SELF_LINK,
    Timeline,
)
from churnviz.graph.snapshot import find_referral_kinds

SPANS = ("brief", "short", "window", "double", "long", "all")
BRIEF, SHORT, WINDOW, DOUBLE, LONG, ALL = range(len(SPANS))


class LookbackSpan(NamedTuple):
    days: float
    label: str


def list_spans(calendar: Calendar, end: int) -> list[LookbackSpan]:
    """Return the `SPANS` before `end`, except "all". Their lengths scale with the churn period."""
    brief = max(1, round(calendar.days / 10))
    short = max(brief, round(calendar.days / 3))
    return [LookbackSpan(days, Calendar(days).describe()) for days in (brief, short)] + [
        LookbackSpan((end - calendar.shift(end, -periods)) / DAY, calendar.describe(periods))
        for periods in (1, 2, 4)
    ]


class HistoryFeatureBuilder:
    """Aggregates the events of `nodes` up to `timeline.end` once, for all their features."""

    def __init__(
        self, timeline: Timeline, nodes: np.ndarray, calendar: Calendar, spec: FeatureSpec
    ) -> None:
        spans = list_spans(calendar, timeline.end)
        self._period_days, self._period_label, self._spec = calendar.days, calendar.describe(), spec
        self._span_labels = [*(f"last {span.label}" for span in spans), "ever"]
        self._span_days = [span.days for span in spans]
        lengths = np.array([round(days * DAY) for days in self._span_days])
        self._totals = aggregates.compute_event_totals(timeline, nodes, lengths)
        self._stats = aggregates.compute_active_day_stats(timeline, nodes, calendar)
        self._count = self._totals.count
        self._active_days = self._count[:, :, aggregates.ACTIVE_DAYS]
        self._event_count = self._count[:, :, : LINK_OUT + 1].sum(axis=2)
        self._event_count += self._count[:, :, DECLARED_ACTIVITY]
        periods = np.ceil(self._stats.first_age / self._period_days)
        self._observed_periods = np.minimum(periods, aggregates.PAST_WINDOW_COUNT)

    def build_history_features(self) -> FeatureBlock:
        block = FeatureBlock()
        self._add_inactivity_features(block)
        self._add_activity_features(block)
        self._add_trend_features(block)
        if self._spec.has_transactions:
            self._add_amount_features(block)
        if self._spec.products:
            self._add_product_features(block)
        if self._spec.link_kinds:
            self._add_link_features(block)
        return block

    def build_contact_exit_features(self) -> FeatureBlock:
        block = FeatureBlock()
        if not self._spec.link_kinds:
            return block
        add, count = self._bind_topic(block, topics.CONTACT_EXITS), self._count
        exits, links, max_links, days_since = (total[..., CONTACT_EXIT] for total in self._totals)
        add("exits", "Contacts who left", exits, BRIEF, SHORT, WINDOW, DOUBLE, ALL)
        add("exit_links", "Links with contacts who left", links, WINDOW, DOUBLE)
        add("exit_tie", "Strongest tie to a contact who left", max_links, WINDOW)
        fraction = divide_or_nan(exits, count[:, [ALL], aggregates.PARTNERS])
        add("exit_share", "Share of contacts who left", fraction, WINDOW, ALL)
        all_links = count[:, [LONG], LINK_OUT] + count[:, [LONG], LINK_IN]
        fraction = links / np.maximum(all_links, np.maximum(links, 1))
        add("exit_weight", "Share of links that were with leavers", fraction, SHORT, WINDOW)
        if find_referral_kinds(self._spec.link_kinds, self._spec.referral_pattern):
            referrer_exits = count[:, :, aggregates.REFERRER_EXITS]
            add("referrer_left", "Their referrer left", referrer_exits, SHORT, WINDOW)
        add("exit_days", "Days since a contact left", days_since)
        return block

    def _bind_topic(self, block: FeatureBlock, topic: str) -> Callable[..., None]:
        def add_features(key: str, label: str, values: np.ndarray, *spans: int) -> None:
            """Add one feature, or given `spans`, one for each of those columns of `values`."""
            if not spans:
                block.add_feature(key, label, topic, values)
            for span in spans:
                span_label = f"{label}, {self._span_labels[span]}"
                block.add_feature(f"{key}_{SPANS[span]}", span_label, topic, values[:, span])

        return add_features

    def _add_inactivity_features(self, block: FeatureBlock) -> None:
        stats, add = self._stats, block.bind_topic(topics.SILENCE)
        inactive_days = stats.latest_ages[:, 0]
        gap_count, total_gap = self._active_days[:, ALL] - 1, stats.first_age - inactive_days
        mean_gap = divide_or_nan(total_gap, gap_count)
        gap_std = np.sqrt(np.maximum(divide_or_nan(stats.gap_squares, gap_count) - mean_gap**2, 0))
        add("days_silent", "Days since the last activity", inactive_days)
        for lag, ordinal in enumerate(("second", "third", "fourth"), start=1):
            label = f"Days since the {ordinal} last active day"
            add(f"days_since_{ordinal}", label, stats.latest_ages[:, lag])
        add("overdue", "Silence against the usual gap", divide_or_nan(inactive_days, mean_gap))
        add("usual_gap", "Usual days between active days", mean_gap)
        add("last_gap", "The latest gap, in days", stats.latest_ages[:, 1] - inactive_days)
        # As in Fader and Hardie's BG/NBD model: the log odds that the inactivity is permanent.
        prior = self._period_days / 3
        log_odds = (gap_count + 0.5) * np.log((stats.first_age + prior) / (total_gap + prior))
        add("unlikely_silence", "How unlikely the silence is", log_odds)
        fraction = divide_or_nan(inactive_days, stats.first_age)
        add("silent_share", "Silence as a share of the time since first seen", fraction)

        add = block.bind_topic(topics.REGULARITY)
        add("longest_gap", "The longest gap, in days", stats.longest_gap)
        add("gap_scatter", "How uneven the gaps are", divide_or_nan(gap_std, mean_gap))
        add("lapses", f"Silences of over {self._period_label}", stats.lapse_count)

    def _add_activity_features(self, block: FeatureBlock) -> None:
        stats, active_days, events = self._stats, self._active_days, self._event_count
        add = self._bind_topic(block, topics.ACTIVITY_LEVEL)
        add("active_days", "Active days", active_days, *range(len(SPANS)))
        add("events", "Events", events, BRIEF, SHORT, WINDOW, LONG, ALL)
        for k, half_life in enumerate(aggregates.HALF_LIVES):
            label = f"Active days, fading over {half_life * self._period_days:.0f} days"
            add(f"faded_{k}", label, stats.decayed_counts[:, k])
        # Add one window to the denominator, so that a single recent event gives no extreme rate.
        activity_rate = active_days[:, ALL] / (stats.first_age / self._period_days + 1)
        add("pace", f"Usual active days in {self._period_label}", activity_rate)
        add("burst", "Events on an active day", divide_or_nan(events, active_days), WINDOW, ALL)
        label = "Days since the first activity"
        block.add_feature("days_seen", label, topics.TENURE, stats.first_age)

        add = block.bind_topic(topics.REGULARITY)
        for count in (4, aggregates.PAST_WINDOW_COUNT):
            active_windows = (stats.count_by_window[:, :count] > 0).sum(axis=1)
            add(f"windows_{count}", f"Active periods of the last {count}", active_windows)
        fraction = divide_or_nan(active_windows, self._observed_periods)
        add("window_share", "Share of periods with activity", fraction)
        fraction = divide_or_nan(self._count[:, ALL, aggregates.WEEKEND_DAYS], active_days[:, ALL])
        add("weekend_share", "Share of activity at weekends", fraction)
        is_observed = stats.first_age * DAY > aggregates.YEAR - self._period_days * DAY
        values = np.where(is_observed, stats.year_ago_count, np.nan)
        block.add_feature("year_ago", "Active days in this season last year", topics.SEASON, values)

    def _add_trend_features(self, block: FeatureBlock) -> None:
        stats, events, add = self._stats, self._event_count, block.bind_topic(topics.TREND)
        for span in (SHORT, WINDOW, DOUBLE):
            # The ratio of the count to its expected value under the client's all-time rate.
            span_fraction = np.minimum(self._span_days[span] / np.maximum(stats.first_age, 1), 1)
            trend = (events[:, span] + 1) / (events[:, ALL] * span_fraction + 1)
            label = f"Activity against the usual, {self._span_labels[span]}"
            add(f"trend_{SPANS[span]}", label, trend)
        for k, label in enumerate(("very recent", "recent")):
            fraction = divide_or_nan(stats.decayed_counts[:, k], stats.decayed_counts[:, k + 2])
            add(f"freshness_{k}", f"Share of activity that is {label}", fraction)
        change = (stats.count_by_window[:, 0] + 1) / (stats.count_by_window[:, 1] + 1)
        add("trend_step", "Active days against the period before", change)

    def _add_amount_features(self, block: FeatureBlock) -> None:
        count, amount, max_amount, days_since = self._totals
        inflow, outflow = amount[:, :, PURCHASE], -amount[:, :, REDEMPTION] + 0.0
        add = self._bind_topic(block, topics.MONEY_IN)
        add("paid", "Money in", inflow, SHORT, WINDOW, LONG, ALL)
        daily_amount = divide_or_nan(inflow[:, ALL], self._active_days[:, ALL])
        add("paid_daily", "Money in on a usual active day", daily_amount)
        add("last_volume", "Money moved on the last active day", self._stats.last_volume)
        mean_inflow = divide_or_nan(inflow[:, ALL], count[:, ALL, PURCHASE])
        add("paid_size", "Usual size of a payment in", mean_inflow)
        add("paid_days", "Days since money came in", days_since[:, PURCHASE])
        fraction = divide_or_nan(inflow[:, WINDOW], inflow[:, LONG])
        add("paid_trend", "Recent share of the money in", fraction)
        add("volatility", "Volatility of the money moved", self._compute_volatility())

        add, volume = self._bind_topic(block, topics.MONEY_OUT), inflow + outflow
        outflow_count, max_outflow = count[:, :, REDEMPTION], max_amount[:, :, REDEMPTION]
        add("taken", "Money out", outflow, BRIEF, SHORT, WINDOW, LONG)
        add("takings", "Withdrawals or returns", outflow_count, BRIEF, SHORT, WINDOW, LONG)
        add("taken_most", "Largest amount out", max_outflow, WINDOW)
        fraction = divide_or_nan(outflow, volume)
        add("taken_share", "Share of money going out", fraction, SHORT, WINDOW, ALL)
        # Relative to the client's mean volume per span of that length, before the last window.
        earlier_days = self._stats.first_age - self._period_days
        daily_amount = divide_or_nan(volume[:, ALL] - volume[:, WINDOW], earlier_days)
        ratio = divide_or_nan(outflow[:, :ALL], daily_amount[:, None] * self._span_days)
        add("taken_surge", "Money out against the usual flow", ratio, BRIEF, SHORT, WINDOW)
        earlier_count = outflow_count[:, ALL] - outflow_count[:, WINDOW]
        mean_outflow = divide_or_nan(outflow[:, ALL] - outflow[:, WINDOW], earlier_count)
        ratio = divide_or_nan(max_outflow[:, WINDOW], mean_outflow)
        add("taken_unusual", "Largest recent amount out against the usual", ratio)
        add("taken_days", "Days since money went out", days_since[:, REDEMPTION])
        balance = inflow - outflow + amount[:, :, AUTOMATIC]
        add("balance", "Money in less money out", balance, WINDOW, ALL)

    def _compute_volatility(self) -> np.ndarray:
        """Return the coefficient of variation of the volume over the client's past windows."""
        volume = self._stats.volume_by_window.astype(np.float64)
        period_count = np.maximum(self._observed_periods, 1)
        mean = volume.sum(axis=1) / period_count
        variance = (volume**2).sum(axis=1) / period_count - mean**2
        return divide_or_nan(np.sqrt(np.maximum(variance, 0)), mean)

    def _add_product_features(self, block: FeatureBlock) -> None:
        count, add = self._count, self._bind_topic(block, topics.PRODUCTS)
        add("products", "Products used", count[:, :, aggregates.PRODUCTS], WINDOW, LONG, ALL)
        transactions = count[:, ALL, PURCHASE] + count[:, ALL, REDEMPTION]
        repeats = divide_or_nan(transactions, count[:, ALL, aggregates.PRODUCTS])
        add("product_repeats", "Transactions for each product", repeats)
        for slot, product in enumerate(self._spec.products):
            fraction = divide_or_nan(count[:, ALL, aggregates.BY_PRODUCT + slot], transactions)
            add(f"product_{slot}", f"Share of transactions in “{product}”", fraction)

    def _add_link_features(self, block: FeatureBlock) -> None:
        count, weight, _, days_since = self._totals
        add = self._bind_topic(block, topics.LINK_ACTIVITY)
        add("sent", "Links made", count[:, :, LINK_OUT], SHORT, WINDOW, LONG)
        add("received", "Links received", count[:, :, LINK_IN], SHORT, WINDOW, LONG, ALL)
        add("sent_weight", "Weight of links made", weight[:, :, LINK_OUT], WINDOW, LONG)
        add("partners", "People in touch", count[:, :, aggregates.PARTNERS], SHORT, WINDOW, ALL)
        add("sent_days", "Days since making a link", days_since[:, LINK_OUT])
        add("received_days", "Days since receiving a link", days_since[:, LINK_IN])
        links = count[:, :, SELF_LINK : LINK_IN + 1].sum(axis=2)
        for key, label, channel in (
            ("received_share", "Share of links received", LINK_IN),
            ("self_share", "Share of links to oneself", SELF_LINK),
            ("outside_share", "Share of links with outsiders", aggregates.OFF_NETWORK),
        ):
            add(key, label, divide_or_nan(count[:, :, channel], links), WINDOW, ALL)
        channels = {"made": aggregates.SENT_BY_KIND, "received": aggregates.RECEIVED_BY_KIND}
        for slot, kind in enumerate(
            self._spec.link_kinds if len(self._spec.link_kinds) > 1 else []
        ):
            for direction, first_channel in channels.items():
                by_span = count[:, :, first_channel + slot]
                add(f"{direction}_{slot}", f"“{kind}” links {direction}", by_span, WINDOW, ALL)
