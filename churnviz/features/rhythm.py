"""Features of the rhythm of a client's active days: episodes, lapses and the season."""

import numba
import numpy as np

from churnviz.data.calendar import Calendar
from churnviz.data.timestamps import DAY
from churnviz.features import topics
from churnviz.features.aggregates import YEAR
from churnviz.features.block import FeatureBlock
from churnviz.features.timeline import DECLARED_ACTIVITY, LINK_OUT, Timeline

# Both are in periods.
EPISODE_GAPS = (0.05, 0.15, 0.4)
"""An active day starts a new episode after a gap of this length."""
EPISODE_HALF_LIVES = (0.7, 2.5, 8.0)
MIN_SEASON_DAYS = 300
_FIRST_AGE, _LAST_AGE, _DAY_COUNT, _LAPSED, _RECENTLY_LAPSED, _GAP_SQUARES = range(6)
_LONGER_GAPS, _LAPSING_GAPS, _SEASON, _YEAR_AGO_COUNT, _SUM_COUNT = range(6, 11)


def build_rhythm_features(
    timeline: Timeline, nodes: np.ndarray, calendar: Calendar, history_start: int
) -> FeatureBlock:
    block, period_length = FeatureBlock(), calendar.mean_length
    episodes = np.zeros((len(nodes), len(EPISODE_GAPS), len(EPISODE_HALF_LIVES)), np.float32)
    sums = np.zeros((len(nodes), _SUM_COUNT), np.float32)
    row_bounds = timeline.starts[nodes], timeline.find_first_rows(nodes, timeline.end)
    events = timeline.time, timeline.kind
    _accumulate_rhythm(row_bounds, events, timeline.end, period_length, episodes, sums)

    # Several days in a row say less about a habit than as many separate visits.
    add = block.bind_topic(topics.ACTIVITY_LEVEL)
    for i, gap in enumerate(EPISODE_GAPS):
        for k, half_life in enumerate(EPISODE_HALF_LIVES):
            gap_days, half_life_days = gap * calendar.days, half_life * calendar.days
            label = f"Returns after {gap_days:g} days, fading over {half_life_days:.0f} days"
            add(f"episodes_{i}_{k}", label, episodes[:, i, k])

    add = block.bind_topic(topics.REGULARITY)
    active_span = sums[:, _FIRST_AGE] - sums[:, _LAST_AGE] + 0.5
    label = f"Time in silences of over {calendar.describe()}"
    add("lapsed_share", f"{label}, as a share", sums[:, _LAPSED] / active_span)
    add("lapsed_lately", f"{label}, lately", sums[:, _RECENTLY_LAPSED])
    gap_length = (sums[:, _GAP_SQUARES] + 0.5) / active_span
    add("typical_gap", "The gap around a typical day, in periods", gap_length)
    add("active_span", "Periods from the first active day to the last", active_span - 0.5)
    add = block.bind_topic(topics.SILENCE)
    add("longer_gaps", "Past gaps longer than this silence", sums[:, _LONGER_GAPS])
    share = (sums[:, _LAPSING_GAPS] + 0.5) / (sums[:, _LONGER_GAPS] + 1)
    add("lapsing_share", "Share of such gaps that lasted another period", share)

    first_age = sums[:, _FIRST_AGE].astype(np.float64) * period_length
    add = block.bind_topic(topics.SEASON)
    divisor = np.where(first_age > MIN_SEASON_DAYS * DAY, sums[:, _DAY_COUNT] + 2, np.nan)
    add("season", "Activity in this season, against the opposite one", sums[:, _SEASON] / divisor)
    share = sums[:, _YEAR_AGO_COUNT] / (sums[:, _DAY_COUNT] + 1)
    add("year_ago_share", "Share of activity around this season last year", share)
    # Such a client's history is left-censored: it is longer than the data shows.
    is_censored = first_age > max(timeline.end - history_start - period_length / 2, 0)
    block.add_feature("from_start", "Active since the data's start", topics.TENURE, is_censored)
    return block


@numba.njit(cache=True)
def _accumulate_rhythm(
    row_bounds: tuple,
    events: tuple,
    end: int,
    period_length: int,
    episodes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Walk each client's active days backwards. Ages and gaps are in periods."""
    (starts, stops), (time, kind) = row_bounds, events
    year = YEAR / period_length
    for i in range(len(starts)):
        day, total = -(2**40), sums[i]
        for row in range(stops[i] - 1, starts[i] - 1, -1):
            if (kind[row] > LINK_OUT and kind[row] != DECLARED_ACTIVITY) or time[row] // DAY == day:
                continue
            day, age, gap = time[row] // DAY, (end - time[row]) / period_length, np.inf
            if total[_DAY_COUNT]:
                gap = age - total[_FIRST_AGE]
                if gap > 1:
                    total[_LAPSED] += gap - 1
                    total[_RECENTLY_LAPSED] += (gap - 1) * np.exp2(-total[_FIRST_AGE] / 3)
                total[_GAP_SQUARES] += gap * gap
                total[_LONGER_GAPS] += gap > total[_LAST_AGE]
                total[_LAPSING_GAPS] += gap > total[_LAST_AGE] + 1
            else:
                total[_LAST_AGE] = age
            total[_FIRST_AGE] = age
            total[_DAY_COUNT] += 1
            total[_SEASON] += np.cos(2 * np.pi * (age + 0.5) / year)
            total[_YEAR_AGO_COUNT] += year - 4 / 3 < age < year + 1 / 3
            if gap > EPISODE_GAPS[0]:
                for k in range(len(EPISODE_HALF_LIVES)):
                    weight = np.exp2(-age / EPISODE_HALF_LIVES[k])
                    for j in range(len(EPISODE_GAPS)):
                        episodes[i, j, k] += weight * (gap > EPISODE_GAPS[j])
