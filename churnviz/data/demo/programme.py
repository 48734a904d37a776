"""The first-run bank's year of monthly campaigns, with a holdout for each action."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.data.demo.bank import Bank
from churnviz.data.demo.campaign import PERCEIVED_RISK
from churnviz.data.demo.churn_process import ABSENT, CAUSES, TreatmentEffect
from churnviz.data.demo.settings import create_rng

PROGRAMME_FILE = "past_campaigns.csv"
HOLDOUT_FRACTION = 0.5
_MONTH_COUNT = 12
_WINDOW_DAYS, _COOLDOWN_DAYS = 30, 90
_OUTREACH_MIN_ASSETS = 100_000


@dataclass(frozen=True)
class SimulatedAction:
    risk_reduction: float
    """The true effect, which the pipeline never receives."""
    days: int
    list_fraction: float
    """The size of a monthly list, as a fraction of the current clients."""


SIMULATED_ACTIONS = {
    "manager_outreach": SimulatedAction(0.25, 30, 0.01),
    "referral_bonus": SimulatedAction(0.15, 90, 0.008),
    "automated_notification": SimulatedAction(0.10, 30, 0.03),
    "fee_waiver": SimulatedAction(0.20, 90, 0.025),
    "generic_email": SimulatedAction(0.0, 30, 0.04),
}
"""By the key of a default action, in the order in which the lists are filled."""


class CampaignProgramme:
    """Fills each action's list on the first of every month, and treats in the last 12 months.

    The earlier lists are only observed. Their churn rate is the risk that later plans assume.
    """

    file_name = PROGRAMME_FILE

    def __init__(self, bank: Bank) -> None:
        self._bank = bank
        dates = pd.DatetimeIndex(bank.spec.to_datetime(np.arange(bank.spec.day_count)))
        self.wave_days = np.flatnonzero(dates.is_month_start).tolist()
        self._eligible_from_day = np.where(bank.do_not_contact, np.inf, 0)
        self._observed_lists: dict[int, dict[str, np.ndarray]] = {}
        self._observed_exits: dict[str, list[bool]] = defaultdict(list)
        self._member_tables: list[pd.DataFrame] = []
        self.effects: list[TreatmentEffect] = []

    @property
    def members(self) -> pd.DataFrame:
        """`client_id`, `time`, `action`, `treated`, and the `risk` that the plan assumed."""
        return pd.concat(self._member_tables, ignore_index=True)

    def start_wave(self, day: int, state: np.ndarray) -> list[TreatmentEffect]:
        """Return the effects that start on `day`. `state` holds the previous day's states."""
        for key, clients in self._observed_lists.pop(day - _WINDOW_DAYS, {}).items():
            self._observed_exits[key].extend(state[clients] == ABSENT)
        if day not in self.wave_days:
            return []
        rng = create_rng(self._bank.seed, "programme", day)
        lists = self._select_lists(day, state, rng)
        if day < self.wave_days[-_MONTH_COUNT]:
            self._observed_lists[day] = lists
            return []
        effects = [self._treat_clients(day, key, clients, rng) for key, clients in lists.items()]
        self.effects += effects
        return effects

    def _select_lists(
        self, day: int, state: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        bank, is_client = self._bank, state != ABSENT
        score = PERCEIVED_RISK[state] + 0.3 * bank.profile_score + rng.normal(size=len(state))
        audiences = {
            "manager_outreach": bank.assets >= _OUTREACH_MIN_ASSETS,
            "referral_bonus": bank.population.is_hub,
            "fee_waiver": bank.sensitivity > 0,
        }
        lists = {}
        for key, action in SIMULATED_ACTIONS.items():
            is_eligible = is_client & (self._eligible_from_day <= day) & audiences.get(key, True)
            eligible = np.flatnonzero(is_eligible)
            member_count = round(action.list_fraction * is_client.sum())
            lists[key] = eligible[np.argsort(-score[eligible])[:member_count]]
            self._eligible_from_day[lists[key]] = day + _COOLDOWN_DAYS
        return lists

    def _treat_clients(
        self, day: int, key: str, clients: np.ndarray, rng: np.random.Generator
    ) -> TreatmentEffect:
        bank, action = self._bank, SIMULATED_ACTIONS[key]
        is_treated = rng.permutation(len(clients)) + rng.random() >= HOLDOUT_FRACTION * len(clients)
        members = {
            "client_id": bank.ids.take(clients).to_pandas(),
            "time": bank.spec.to_datetime(day),
            "action": key,
            "treated": is_treated,
            "risk": round(float(np.mean(self._observed_exits[key] or 0)), 4),
        }
        self._member_tables.append(pd.DataFrame(members))
        retained_mask = np.zeros(len(bank.population), dtype=bool)
        retained_mask[clients] = is_treated & (rng.random(len(clients)) < action.risk_reduction)
        causes = tuple(range(len(CAUSES)))
        return TreatmentEffect(retained_mask, causes, range(day, day + action.days))
