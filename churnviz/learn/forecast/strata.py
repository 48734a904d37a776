"""Coarse classes of clients by activity, tenure and contract, from what is known at a cutoff."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from churnviz.data.calendar import MONTH_DAYS
from churnviz.data.dataset import Dataset, iter_activity
from churnviz.data.timestamps import ALWAYS, DAY
from churnviz.learn.forecast.series import YEAR

_ACTIVE_DAY_EDGES = (1, 2, 3, 5, 9, 17)
_RECENCY_EDGES = (1 / 6, 1 / 3, 2 / 3)
"""As fractions of a period."""
_TENURE_MONTH_EDGES = (1, 2, 3, 4, 6, 9, 12, 18, 24, 36)

ACTIVITY_CLASS_COUNT = (len(_ACTIVE_DAY_EDGES) + 1) * (len(_RECENCY_EDGES) + 1)
TENURE_CLASS_COUNT = len(_TENURE_MONTH_EDGES) + 1
CONTRACT_CLASS_COUNT = 6
NO_CONTRACT, ANNIVERSARY, RUNNING, ENDING, JUST_ENDED, ENDED = range(CONTRACT_CLASS_COUNT)


@dataclass(frozen=True, eq=False)
class ClientDates:
    """The dates that determine the classes of some clients in every period from a cutoff on."""

    data: Dataset
    start: np.ndarray
    """The start of the current tenure interval, or `ALWAYS` if it precedes what the data shows."""
    contract_end: np.ndarray
    """`ALWAYS` for a client without one."""

    @classmethod
    def from_nodes(cls, data: Dataset, nodes: np.ndarray, cutoff: int) -> Self:
        tenures, start = data.tenures, np.full(len(data.nodes), ALWAYS)
        is_current = (tenures.start < cutoff) & (tenures.reported_at >= cutoff)
        start[tenures.node[is_current]] = tenures.start[is_current]
        start = start[nodes]
        # A first event in the data's first period is not the date on which the client joined.
        is_censored = (start >= data.start) & (start < data.rule.calendar.shift(data.start))
        start[is_censored & (start != data.nodes["joined_at"].to_numpy()[nodes])] = ALWAYS
        return cls(data, start, _get_contract_ends(data, cutoff)[nodes])

    def classify_tenure(self, cutoff: int) -> np.ndarray:
        return np.digitize((float(cutoff) - self.start) / (MONTH_DAYS * DAY), _TENURE_MONTH_EDGES)

    def classify_contract(self, cutoff: int) -> np.ndarray:
        """Classify the period from `cutoff`. Without a contract's end, an anniversary stands in."""
        calendar, end = self.data.rule.calendar, self.contract_end
        stop = calendar.shift(cutoff)
        years_before, years_after = ((float(time) - self.start) // YEAR for time in (cutoff, stop))
        has_anniversary = (self.start > ALWAYS) & (years_after > years_before)
        by_end = np.array([ENDED, JUST_ENDED, ENDING, RUNNING])[
            np.digitize(end, [calendar.shift(cutoff, -1), cutoff, stop])
        ]
        is_anniversary = has_anniversary & (self.data.rule.kind == "closure")
        return np.where(end > ALWAYS, by_end, np.where(is_anniversary, ANNIVERSARY, NO_CONTRACT))


def classify_activity(data: Dataset, nodes: np.ndarray, cutoff: int) -> np.ndarray:
    """Classify by the number of active days in the period before `cutoff`, and the last of them."""
    start = data.rule.calendar.shift(cutoff, -1)
    is_active = np.zeros((len(data.nodes), -((start - cutoff) // DAY)), bool)
    for node, time in iter_activity(data, start, cutoff):
        is_active[node, (cutoff - 1 - time) // DAY] = True
    is_active = is_active[nodes]
    frequency = np.digitize(is_active.sum(axis=1), _ACTIVE_DAY_EDGES)
    recency = np.digitize(is_active.argmax(axis=1) / is_active.shape[1], _RECENCY_EDGES)
    return frequency * (len(_RECENCY_EDGES) + 1) + recency


def _get_contract_ends(data: Dataset, cutoff: int) -> np.ndarray:
    """Return each node's latest `ends_at` among the accounts that are open at `cutoff`."""
    accounts, ends = data.accounts, np.full(len(data.nodes), ALWAYS)
    is_open = (accounts["opened_at"] < cutoff) & (accounts["closed_at"] >= cutoff)
    accounts = accounts.loc[is_open & accounts["ends_at"].notna(), ["node", "ends_at"]]
    accounts = accounts[accounts["node"] < len(ends)]
    np.maximum.at(ends, accounts["node"], accounts["ends_at"].to_numpy("M8[s]").astype(np.int64))
    return ends
