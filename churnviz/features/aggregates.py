"""Compiled per-client event aggregates, from which the history features are derived."""

from typing import NamedTuple

import numba
import numpy as np

from churnviz.data.calendar import Calendar
from churnviz.data.timestamps import DAY
from churnviz.features.spec import LINK_SLOT_COUNT, PRODUCT_SLOT_COUNT
from churnviz.features.timeline import (
    CONTACT_EXIT,
    DECLARED_ACTIVITY,
    KIND_COUNT,
    LINK_IN,
    LINK_OUT,
    REDEMPTION,
    SELF_LINK,
    Timeline,
)

# Channels of `EventTotals.count`. The first KIND_COUNT channels are the event kinds.
SENT_BY_KIND = KIND_COUNT
RECEIVED_BY_KIND = SENT_BY_KIND + LINK_SLOT_COUNT
BY_PRODUCT = RECEIVED_BY_KIND + LINK_SLOT_COUNT
OFF_NETWORK = BY_PRODUCT + PRODUCT_SLOT_COUNT
REFERRER_EXITS = OFF_NETWORK + 1
PRODUCTS, PARTNERS, ACTIVE_DAYS, WEEKEND_DAYS = range(REFERRER_EXITS + 1, REFERRER_EXITS + 5)
_CHANNEL_COUNT = WEEKEND_DAYS + 1

PAST_WINDOW_COUNT = 12
HALF_LIVES = (0.15, 0.5, 1.5, 5.0)
"""In churn windows."""
YEAR = 364 * DAY

type _Arrays = tuple[np.ndarray, ...]


class EventTotals(NamedTuple):
    count: np.ndarray  # type: ignore[assignment]
    """[client, span, channel]: the count in each span before the cutoff. The last is all time."""
    amount: np.ndarray
    """[client, span, kind]"""
    max_amount: np.ndarray
    """[client, span, kind]: the largest absolute amount."""
    days_since: np.ndarray
    """[client, kind]; NaN if there is no such event."""


class ActiveDayStats(NamedTuple):
    """Statistics of the days on which a client was active. Ages and gaps are in days."""

    latest_ages: np.ndarray
    """[client, 4]: the ages of the last four active days."""
    first_age: np.ndarray
    gap_squares: np.ndarray
    longest_gap: np.ndarray
    lapse_count: np.ndarray
    """The number of gaps longer than the churn window."""
    decayed_counts: np.ndarray
    """[client, half-life]: the exponentially decayed count of active days."""
    count_by_window: np.ndarray
    """[client, past window]: the count of active days."""
    volume_by_window: np.ndarray
    """[client, past window]: the sum of absolute amounts."""
    year_ago_count: np.ndarray
    """The count of active days in the next window, shifted back by one year."""
    last_volume: np.ndarray


def compute_event_totals(timeline: Timeline, nodes: np.ndarray, spans: np.ndarray) -> EventTotals:
    """Count and sum the events in each of `spans` (ascending seconds) and over all time."""
    shape = (len(nodes), len(spans) + 1)
    # In Fortran order, each feature reads a contiguous column.
    result = EventTotals(
        np.empty((*shape, _CHANNEL_COUNT), np.float32, "F"),
        np.empty((*shape, KIND_COUNT), np.float32, "F"),
        np.empty((*shape, KIND_COUNT), np.float32, "F"),
        np.full((len(nodes), KIND_COUNT), np.nan, np.float32),
    )
    row_bounds = timeline.starts[nodes], timeline.find_first_rows(nodes, timeline.end)
    outputs = tuple(array.T for array in result[:3]), result.days_since
    _accumulate_totals(row_bounds, timeline.columns, timeline.end, spans, outputs)
    return result


def compute_active_day_stats(
    timeline: Timeline, nodes: np.ndarray, calendar: Calendar
) -> ActiveDayStats:
    def create_zeros(*shape: int) -> np.ndarray:
        return np.zeros((len(nodes), *shape), np.float32)

    result = ActiveDayStats(
        latest_ages=create_zeros(4) + np.nan,
        first_age=create_zeros() + np.nan,
        gap_squares=create_zeros(),
        longest_gap=create_zeros(),
        lapse_count=create_zeros(),
        decayed_counts=create_zeros(len(HALF_LIVES)),
        count_by_window=create_zeros(PAST_WINDOW_COUNT),
        volume_by_window=create_zeros(PAST_WINDOW_COUNT),
        year_ago_count=create_zeros(),
        last_volume=create_zeros(),
    )
    end, window = timeline.end, calendar.mean_length
    row_bounds = timeline.starts[nodes], timeline.find_first_rows(nodes, end)
    period_ages = np.array([end - calendar.shift(end, -k - 1) for k in range(PAST_WINDOW_COUNT)])
    max_gap = calendar.max_activity_gap
    _accumulate_active_days(row_bounds, timeline.columns, end, window, period_ages, max_gap, result)
    return result


@numba.njit(cache=True)
def _accumulate_totals(
    row_bounds: _Arrays, columns: _Arrays, end: int, spans: np.ndarray, outputs: tuple
) -> None:
    (starts, stops), (time, kind, other, slot, amount, flag) = row_bounds, columns
    (counts, amount_sums, max_amounts), days_since = outputs
    count = np.zeros((len(spans) + 1, _CHANNEL_COUNT), np.float32)
    amount_sum = np.zeros((len(spans) + 1, KIND_COUNT), np.float32)
    max_amount = np.zeros((len(spans) + 1, KIND_COUNT), np.float32)
    other_count = 0
    for i in range(len(starts)):
        for row in range(starts[i], stops[i]):
            other_count = max(other_count, (other[row] + 1) * (kind[row] <= LINK_IN))
    # The last client that referenced each product and partner, so that each is counted once.
    last_seen_by = np.zeros((2, other_count), np.int32)
    for i in range(len(starts)):
        span, day = 0, -(2**40)
        for row in range(stops[i] - 1, starts[i] - 1, -1):
            event_kind = kind[row]
            while span < len(spans) and end - time[row] > spans[span]:
                span += 1
            count[span, event_kind] += 1
            amount_sum[span, event_kind] += amount[row]
            max_amount[span, event_kind] = max(max_amount[span, event_kind], abs(amount[row]))
            if np.isnan(days_since[i, event_kind]):
                days_since[i, event_kind] = (end - time[row]) / DAY
            is_activity = event_kind <= LINK_OUT or event_kind == DECLARED_ACTIVITY
            if is_activity and time[row] // DAY != day:
                day = time[row] // DAY
                count[span, ACTIVE_DAYS] += 1
                count[span, WEEKEND_DAYS] += (day + 3) % 7 >= 5
            if event_kind > LINK_IN:
                count[span, REFERRER_EXITS] += event_kind == CONTACT_EXIT and flag[row]
                continue
            is_link = int(event_kind >= SELF_LINK)
            if slot[row] >= 0 and event_kind != SELF_LINK:
                first_channel = RECEIVED_BY_KIND if event_kind == LINK_IN else SENT_BY_KIND
                count[span, (first_channel if is_link else BY_PRODUCT) + slot[row]] += 1
            if is_link and flag[row]:
                count[span, OFF_NETWORK] += 1
            has_counterpart = other[row] >= 0 and event_kind != SELF_LINK
            if has_counterpart and last_seen_by[is_link, other[row]] != i + 1:
                last_seen_by[is_link, other[row]] = i + 1
                count[span, PRODUCTS + is_link] += 1
        # Each span includes the shorter ones. This also resets the accumulators.
        for channel in range(_CHANNEL_COUNT):
            total = np.float32(0)
            for span in range(len(count)):
                total += count[span, channel]
                counts[channel, span, i], count[span, channel] = total, 0
        for channel in range(KIND_COUNT):
            total = largest = np.float32(0)
            for span in range(len(count)):
                total += amount_sum[span, channel]
                largest = max(largest, max_amount[span, channel])
                amount_sums[channel, span, i], amount_sum[span, channel] = total, 0
                max_amounts[channel, span, i], max_amount[span, channel] = largest, 0


@numba.njit(cache=True)
def _accumulate_active_days(
    row_bounds: _Arrays,
    columns: _Arrays,
    end: int,
    window: int,
    period_ages: np.ndarray,
    max_gap: int,
    result: ActiveDayStats,
) -> None:
    (starts, stops), (time, kind, _, _, amount, _) = row_bounds, columns
    latest_ages, first_age, gap_squares, longest_gap, lapse_count, decayed_counts = result[:6]
    count_by_window, volume_by_window, year_ago_count, last_volume = result[6:]
    for i in range(len(starts)):
        day_count, day, window_index = 0, -(2**40), 0
        for row in range(stops[i] - 1, starts[i] - 1, -1):
            if kind[row] > LINK_OUT and kind[row] != DECLARED_ACTIVITY:
                continue
            age = end - time[row]
            while window_index < PAST_WINDOW_COUNT and age > period_ages[window_index]:
                window_index += 1
            if time[row] // DAY != day:
                day = time[row] // DAY
                if day_count:
                    gap = age / DAY - first_age[i]
                    gap_squares[i] += gap * gap
                    longest_gap[i] = max(longest_gap[i], gap)
                    lapse_count[i] += gap * DAY > max_gap
                if day_count < latest_ages.shape[1]:
                    latest_ages[i, day_count] = age / DAY
                first_age[i] = age / DAY
                day_count += 1
                for k in range(len(HALF_LIVES)):
                    decayed_counts[i, k] += np.exp2(-age / (HALF_LIVES[k] * window))
                if window_index < PAST_WINDOW_COUNT:
                    count_by_window[i, window_index] += 1
                year_ago_count[i] += YEAR - window < age <= YEAR
            if kind[row] <= REDEMPTION or kind[row] == LINK_OUT:
                if window_index < PAST_WINDOW_COUNT:
                    volume_by_window[i, window_index] += abs(amount[row])
                if day_count == 1:
                    last_volume[i] += abs(amount[row])
