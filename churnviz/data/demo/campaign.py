"""The simulated bank's past randomised campaign."""

import numpy as np
import pandas as pd

from churnviz.data.demo.churn_process import ABSENT, CAUSES, TreatmentEffect
from churnviz.data.demo.generator import TableGenerator
from churnviz.data.demo.settings import create_rng

RISK_REDUCTION = 0.33
_WAVE_FRACTION = 0.055
PERCEIVED_RISK = np.array([0.0, 2.0, 5.0, 0.0])
"""A manager's risk score, indexed by client state."""


class PastCampaign:
    """Monthly waves that enrol the riskiest clients not yet enrolled and call a random half."""

    file_name = "past_campaign.csv"
    wave_days = (120, 151, 181, 212, 243)
    """The first of each month from May to September."""

    def __init__(self, generator: TableGenerator) -> None:
        self._generator = generator
        self._eligible_mask = ~generator.do_not_contact
        self._waves: list[pd.DataFrame] = []
        self.effects: list[TreatmentEffect] = []

    @property
    def members(self) -> pd.DataFrame:
        """`client_id`, `time`, `action` and `cost`, as `churnviz campaign import` reads them."""
        return pd.concat(self._waves, ignore_index=True)

    def start_wave(self, day: int, state: np.ndarray) -> list[TreatmentEffect]:
        """Start a wave if `day` is in `wave_days`. `state` holds the previous day's states."""
        if day not in self.wave_days:
            return []
        generator, rng = self._generator, create_rng(self._generator.seed, "campaign", day)
        score = PERCEIVED_RISK[state] + 0.3 * generator.profile_score + rng.normal(size=len(state))
        eligible = np.flatnonzero(self._eligible_mask & (state != ABSENT))
        member_count = round(_WAVE_FRACTION * np.count_nonzero(state != ABSENT))
        members = np.sort(eligible[np.argsort(-score[eligible])[:member_count]])
        self._eligible_mask[members] = False
        is_treated = rng.permutation(len(members)) % 2 == 0
        wave = {
            "client_id": generator.ids.take(members).to_pandas(),
            "time": generator.spec.to_datetime(day),
            "action": np.where(is_treated, "manager_outreach", "control"),
            "cost": 300 * is_treated,
        }
        self._waves.append(pd.DataFrame(wave))
        retained_mask = np.zeros(len(state), dtype=bool)
        retained_mask[members] = is_treated & (rng.random(len(members)) < RISK_REDUCTION)
        causes = tuple(range(len(CAUSES)))
        self.effects.append(TreatmentEffect(retained_mask, causes, range(day, day + 30)))
        return self.effects[-1:]
