"""Size a campaign by a team's capacity, and give each treated client an agent and a date."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from churnviz.data.timestamps import DAY, format_iso_date
from churnviz.errors import InputError
from churnviz.formatting import format_quantity
from churnviz.retention.campaigns.holdout import choose_holdout_fraction
from churnviz.retention.planning.result import Plan

MAX_WORKING_DAYS = 250
MAX_CALLS_PER_DAY = 100_000
_MIN_ARM_SIZE = 2


class TeamCapacity(BaseModel):
    model_config = ConfigDict(frozen=True)

    agents: tuple[str, ...]
    calls_per_day: int
    """For each agent."""
    days: int
    """Working days, Monday to Friday."""

    @classmethod
    def from_names(cls, names: Iterable[str], calls_per_day: int, days: int) -> Self:
        """Validate user input. Blank `names` are dropped."""
        agents = tuple(filter(None, (" ".join(name.split()) for name in names)))
        if not agents:
            raise InputError("A worklist needs the name of at least one agent.")
        if (duplicate_mask := pd.Index(agents).str.casefold().duplicated()).any():
            raise InputError(f"The agent '{agents[duplicate_mask.argmax()]}' is listed twice.")
        for label, count, maximum in (
            ("calls a day", calls_per_day, MAX_CALLS_PER_DAY),
            ("days", days, MAX_WORKING_DAYS),
        ):
            if not 1 <= count <= maximum:
                raise InputError(f"The {label} must be from 1 to {maximum:,}, not {count:,}.")
        if len(agents) * calls_per_day * days < _MIN_ARM_SIZE:
            raise InputError(f"A campaign needs a capacity of at least {_MIN_ARM_SIZE} calls.")
        return cls(agents=agents, calls_per_day=calls_per_day, days=days)

    @property
    def call_count(self) -> int:
        return len(self.agents) * self.calls_per_day * self.days

    def list_due_dates(self, start: int) -> np.ndarray:
        """Return the timestamps of the first `days` working days from `start` on."""
        dates = np.busday_offset(np.datetime64(start // DAY, "D"), range(self.days), "forward")
        return dates.astype(np.int64) * DAY

    def compute_arm_sizes(self, candidate_count: int, fraction: float) -> tuple[int, int]:
        """Return the sizes of the treated and of a holdout that is `fraction` of both.

        The treated fill the capacity, unless `candidate_count` is too small for both arms.
        """
        if not 0 < fraction < 1:
            raise InputError(f"The hold-out must be a share between 0 and 1, not {fraction:g}.")
        holdout_count = max(round(self.call_count * fraction / (1 - fraction)), _MIN_ARM_SIZE)
        if self.call_count + holdout_count <= candidate_count:
            return self.call_count, holdout_count
        treated_count = min(round(candidate_count * (1 - fraction)), self.call_count)
        treated_count = min(max(treated_count, _MIN_ARM_SIZE), candidate_count - _MIN_ARM_SIZE)
        return treated_count, candidate_count - treated_count

    def assign_calls(self, treated: pd.Series, start: int) -> pd.DataFrame:
        """Return `agent` and `due_at` for the members in rank order, null for the holdout.

        The best clients are due first. The order of the agents reverses in each round, so that
        their lists have about the same value and their results are comparable.
        """
        index = treated.index[treated]
        round_index, offset = np.divmod(np.arange(len(index)), len(self.agents))
        agent = np.where(round_index % 2, len(self.agents) - 1 - offset, offset)
        due_at = self.list_due_dates(start)[round_index // self.calls_per_day]
        calls = {"agent": pd.array(self.agents, "str")[agent], "due_at": pd.array(due_at, "Int64")}
        return pd.DataFrame(calls, index).reindex(treated.index)


def limit_to_capacity(
    plan: Plan, capacity: TeamCapacity, fraction: float | None
) -> tuple[pd.DataFrame, float]:
    """Return the clients with the highest net value, and their holdout probability.

    The probabilities sum to an integer, so the systematic draw holds out exactly that many.
    """
    if fraction is None:
        posterior = plan.candidates.evidence.posteriors.get(plan.scenario.actions[0].key)
        fraction = choose_holdout_fraction(posterior, capacity.call_count)
    treated_count, holdout_count = capacity.compute_arm_sizes(len(plan.clients), fraction)
    member_count = treated_count + holdout_count
    return plan.clients[:member_count], holdout_count / member_count


def describe_worklists(
    plan: Plan,
    capacity: TeamCapacity,
    members: pd.DataFrame,
    window_end: int,
    is_network_action: bool,
) -> tuple[str, ...]:
    treated, notes = members[members["treated"]], []
    if len(treated) < capacity.call_count:
        notes.append(
            f"The list fills only {len(treated):,} of the team's {capacity.call_count:,} calls."
        )
    if loss_count := int((treated["planned_value"] < treated["cost"]).sum()):
        notes.append(
            f"For {loss_count:,} of the {len(treated):,} clients, the action costs more than it is "
            "expected to keep." + " They are last on the lists." * (loss_count < len(treated))
        )
    if late_count := int((treated["due_at"] >= window_end).sum()):
        notes.append(
            f"Calls to {format_quantity(late_count, 'client')} are due after the churn window ends "
            f"on {format_iso_date(window_end)}, so its result will not show their effect."
        )
    if is_network_action:
        notes.append(
            "Worklists are drawn by client, so this action may reach the hold-out through its "
            "contacts and look too weak."
        )
    return tuple(notes)
