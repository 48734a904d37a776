"""The time span of the events without outliers, and validation of the as-of date against it."""

import numpy as np
import pandas as pd

from churnviz.data.ingest.report import IngestReport
from churnviz.data.input_tables import MAX_YEARS
from churnviz.data.memory_map import iter_slices
from churnviz.data.question import AmbiguousInputError
from churnviz.data.timestamps import DAY, NEVER, format_iso_date, get_next_midnight
from churnviz.errors import InputError
from churnviz.formatting import format_quantity

# (Maximum fraction of the events, minimum gap in days) at which those events are outliers. The late
# limits are stricter, because late outliers would set the as-of date.
_EARLY_OUTLIER_LIMITS = ((0.1, 730), (0.01, 366))
_LATE_OUTLIER_LIMITS = ((0.1, 730), (0.01, 60), (0.001, 14))


def compute_event_span(times: list[np.ndarray]) -> tuple[int, int]:
    """Return the midnights around `times`, without outliers such as 1900-01-01 or a mistyped year.

    Outliers lie beyond a gap of ten years, or beyond a shorter gap if they are few.
    """
    days, counts = _count_events_by_day(times)
    gaps, middle = np.diff(days), _find_central_day(days, counts)
    fraction_before = np.cumsum(counts)[:-1] / counts.sum()
    normal_gap = 5 * np.median(gaps) if len(gaps) else 0

    def mark_outlier_gaps(fraction: np.ndarray, limits: tuple) -> np.ndarray:
        masks = [(fraction <= limit) & (gaps > max(gap, normal_gap)) for limit, gap in limits]
        return np.any(masks, axis=0) | (gaps > 3650)

    is_early_gap = mark_outlier_gaps(fraction_before, _EARLY_OUTLIER_LIMITS)
    is_late_gap = mark_outlier_gaps(1 - fraction_before, _LATE_OUTLIER_LIMITS)
    first_day = days[max(np.flatnonzero(is_early_gap[:middle]) + 1, default=0)]
    last_day = days[min(np.flatnonzero(is_late_gap[middle:]) + middle, default=len(days) - 1)]
    if last_day - first_day > MAX_YEARS * 366:
        raise InputError(
            f"The events run from {format_iso_date(first_day * DAY)} to "
            f"{format_iso_date(last_day * DAY)}, and the limit is {MAX_YEARS} years. Check the "
            "date columns, or leave out the oldest rows."
        )
    return int(first_day) * DAY, get_next_midnight(last_day * DAY)


def compute_tenure_end(
    clients: pd.DataFrame, accounts: pd.DataFrame, as_of: int | None, report: IngestReport
) -> int:
    """Return the as-of date of data without events, from its opening and closing dates."""
    opened_at = np.concatenate([clients["joined_at"], accounts["opened_at"]])
    closed_at = np.concatenate([clients["closed_at"], accounts["closed_at"]])
    opened_at, closed_at = (times[times < (as_of or NEVER)] for times in (opened_at, closed_at))
    if not len(closed_at):
        period = f" before {format_iso_date(as_of)}" if as_of else ""
        raise InputError(
            f"The data has no events, no snapshots and no closure{period}, so it does not show who "
            "leaves. Add closed_at to the clients or the accounts, or add a dated table such as "
            "transactions.csv with client_id and time."
        )
    if as_of is not None:
        reject_late_as_of([opened_at, closed_at], as_of)
        return as_of
    # Only the last years, since the first clients may have joined more than `MAX_YEARS` ago.
    opened_at = opened_at[opened_at > np.median(closed_at) - 3650 * DAY]
    end = compute_event_span([opened_at, closed_at])[1]
    opening_end = compute_event_span([opened_at])[1] if len(opened_at) else end
    if end - opening_end <= 14 * DAY:
        return end
    # Closures after the last opening are either scheduled, and so few, or the later history of a
    # cohort that takes no new clients.
    recent_count = ((closed_at >= opening_end - 60 * DAY) & (closed_at < opening_end)).sum()
    is_scheduled = (closed_at >= opening_end).sum() < recent_count
    # If every account has a closing date, the latest ones are the ends of current terms.
    is_scheduled |= len(accounts) > 0 and (accounts["closed_at"] < NEVER).all()
    chosen, other = (opening_end, end) if is_scheduled else (end, opening_end)
    report.add_warning(
        f"The last client joined before {format_iso_date(opening_end)}, and closures run to "
        f"{format_iso_date(end - 1)}. The as-of date is taken to be {format_iso_date(chosen)}. If "
        f"the export was made on another day, such as {format_iso_date(other)}, set the as-of date."
    )
    return chosen


def trim_sparse_tail(times: list[np.ndarray], stop: int, late_events: str | None) -> int:
    """Return `stop`, or with `late_events="skip"` the midnight before a few events from clocks that
    run ahead. Raise if there are such events and `late_events` is None."""
    tables = [_count_events_by_day([table]) for table in times]
    tables = [
        (days[is_past], counts[is_past])
        for days, counts in tables
        if (is_past := days * DAY < stop).any()
    ]
    dense_stop = (
        stop if late_events == "keep" else max(_find_dense_stop(*table) for table in tables)
    )
    days, counts = map(np.concatenate, zip(*tables, strict=True))
    is_tail = days * DAY >= dense_stop
    # Stragglers on scattered days are outliers like those of `compute_event_span`.
    is_stray = counts[is_tail].sum() <= 0.001 * counts.sum()
    is_stray &= 2 * len(np.unique(days[is_tail])) * DAY <= stop - dense_stop
    if not is_stray and late_events is None:
        count = format_quantity(counts[is_tail].sum(), "event")
        raise AmbiguousInputError(
            f"The data all but ends on {format_iso_date(dense_stop - 1)}, with only {count} from "
            f"then to {format_iso_date(stop - 1)}. These may come from clocks that run ahead, or "
            "from an unfinished export. If they set the as-of date, most clients look silent.",
            {
                "Skip the few events after the end of the data": {"late_events": "skip"},
                "Activity has really stopped": {"late_events": "keep"},
            },
        )
    return dense_stop


def _find_dense_stop(days: np.ndarray, counts: np.ndarray) -> int:
    """Return the midnight after the last event, or before a tail that is far sparser than almost
    every earlier span of its length."""
    is_recent = days > days[-1] - 730
    daily = np.bincount(days[is_recent] - days[is_recent][0], counts[is_recent])
    length = int(np.cumsum(0.3 * daily.mean() - daily[::-1]).argmax()) + 1
    tail, totals = daily[-length:], np.cumsum(daily[:-length])
    stop = get_next_midnight(days[-1] * DAY)
    if length < 3 or len(totals) < length + 28 or tail.sum() > 0.02 * daily.sum():
        return stop
    # A feed that has thinned out still has events on most days, and is left to the feed checks.
    max_share = 0.2 if length >= 7 and (tail == 0).mean() >= 0.25 else 0.03
    usual_count = np.quantile(totals[length:] - totals[:-length], 0.05)
    return stop - length * DAY if tail.sum() < max_share * usual_count else stop


def reject_late_as_of(times: list[np.ndarray], as_of: int) -> None:
    """Raise if `as_of` is so long after the last event that every client would appear inactive."""
    days = _count_events_by_day(times)[0]
    # The gap that a typical day lies in, if it recurs. A few old gaps say nothing of the rhythm.
    gaps = np.sort(np.diff(days))
    typical_gap = gaps[np.cumsum(gaps).searchsorted(gaps.sum() / 2)] if len(gaps) else 0
    normal_gap = 1.5 * min(typical_gap, gaps[-2:].min(initial=typical_gap))
    max_gap = max(3, normal_gap, min(14, (days[-1] - days[0]) / 8))
    if as_of // DAY - days[-1] - 1 > max_gap:
        raise InputError(
            f"The as-of date {format_iso_date(as_of)} is long after the last event before it, on "
            f"{format_iso_date(days[-1] * DAY)}, so every client would look silent. Use "
            f"{format_iso_date(get_next_midnight(days[-1] * DAY))} or earlier, or add the newer "
            "data."
        )


def _find_central_day(days: np.ndarray, counts: np.ndarray) -> int:
    """Return the index of a median day, weighted so that a placeholder date cannot dominate."""
    is_plausible = (days > 0) & (days < 47_000)
    weight = np.cumsum(np.log1p(counts) * np.where(is_plausible, 1, 1e-6))
    return int(np.searchsorted(weight, weight[-1] / 2))


def _count_events_by_day(times: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    chunk_days, chunk_counts = [], []
    for chunk in (table[rows] for table in times if len(table) for rows in iter_slices(len(table))):
        days = np.clip(chunk // DAY, -719_162, 2_932_896)  # The years 1 to 9999.
        counts = np.bincount(days - (first_day := days.min()))
        chunk_days.append(np.flatnonzero(counts) + first_day)
        chunk_counts.append(counts[counts > 0])
    days, inverse = np.unique(np.concatenate(chunk_days), return_inverse=True)
    return days, np.bincount(inverse, np.concatenate(chunk_counts)).astype(np.int64)
