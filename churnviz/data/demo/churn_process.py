"""The daily stochastic process of client states, exits and their causes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from churnviz.data.demo.population import Population
from churnviz.data.demo.settings import Mechanisms, SimulatedShock, create_rng

STATES = ("steady", "cooling", "winding down", "absent")
STEADY, COOLING, WINDING_DOWN, ABSENT = range(4)
CAUSES = ("chance", "fading", "shock", "spread")
CHANCE, FADING, SHOCK, SPREAD = range(4)
SHOCK_DAYS = 28
SPREAD_DAYS = 30
RENEWAL_DAYS = 14
NOTICE_DAYS = 10
"""The minimum number of days in the WINDING_DOWN state before an exit by fading."""
WARM_UP_DAYS = 150
"""Days of state transitions before day 0, so that the data starts in steady state."""

# Daily probabilities.
_RANDOM_EXIT_RATE, _COOLING_RATE = 0.00013, 0.00085
_RECOVERY_RATES = np.array([0, 1 / 90, 1 / 150, 0], dtype=np.float32)
_NON_RENEWAL_RATE = 0.008
_WIND_DOWN_RATE, _CLOSURE_RATE = 1 / 70, 1 / 11


@dataclass(frozen=True, eq=False)
class SimulatedHazard:
    """Per-client hazard parameters, which the pipeline never receives."""

    join_day: np.ndarray
    frailty: np.ndarray
    """Multiplies the probabilities of a random exit and of entering COOLING."""
    fading: float
    shock_hazard: np.ndarray
    """The daily hazard after a shock of size 1."""
    influence: sparse.csr_array
    """Row i: the daily hazard that the exit of i adds to each contact."""
    referrer: np.ndarray
    referral_day: np.ndarray
    referrer_hazard: float
    term_days: np.ndarray | None = None

    def compute_renewal_hazard(self, day: int) -> np.ndarray | float:
        """Return the hazard that the last `RENEWAL_DAYS` of a contract term add."""
        if self.term_days is None:
            return 0
        days_left = self.term_days - (day - self.join_day) % np.maximum(self.term_days, 1)
        return _NON_RENEWAL_RATE * ((self.term_days > 0) & (days_left <= RENEWAL_DAYS))


@dataclass(frozen=True, eq=False)
class TreatmentEffect:
    """Prevents the exits of clients in `retained_mask` that have one of `causes`, on `days`."""

    retained_mask: np.ndarray
    causes: tuple[int, ...]
    days: range


@dataclass(frozen=True, eq=False)
class ChurnHistory:
    state: np.ndarray
    """Shape (days, clients). A churner is ABSENT from the day of the exit."""
    exit_day: np.ndarray
    """-1 for a client who has not churned."""
    cause: np.ndarray

    @property
    def monthly_churn(self) -> float:
        client_days = sum(np.count_nonzero(day != ABSENT) for day in self.state)
        return float(1 - np.exp(-30 * np.count_nonzero(self.exit_day >= 0) / max(client_days, 1)))


def build_hazard_model(
    population: Population,
    profile_score: np.ndarray,
    sensitivity: np.ndarray,
    mechanisms: Mechanisms,
    seed: int,
) -> SimulatedHazard:
    client_count = len(population)
    circle_effects = create_rng(seed, "circles").normal(size=population.circle[-1] + 1)
    circle_effect = circle_effects[population.circle]
    frailty = np.exp(mechanisms.profile * profile_score + mechanisms.groups * circle_effect)
    frailty *= 1 + mechanisms.hubs * population.is_hub
    first, second, strength = (population.edges[name].to_numpy() for name in population.edges)
    churner, contact = np.concatenate([first, second]), np.concatenate([second, first])
    strength = np.tile(strength, 2)
    # Weight each edge by its fraction of the contact's total edge strength.
    weight = strength / np.bincount(contact, strength, client_count)[contact]
    daily_hazard = mechanisms.spread / SPREAD_DAYS
    referrer, referral_day = np.full(client_count, -1), np.zeros(client_count, dtype=np.int32)
    referrer[population.referrals["target"]] = population.referrals["source"]
    referral_day[population.referrals["target"]] = population.referrals["day"]
    return SimulatedHazard(
        join_day=population.join_day,
        frailty=(frailty / frailty.mean()).astype(np.float32),
        fading=mechanisms.fading,
        shock_hazard=(mechanisms.shocks * sensitivity / SHOCK_DAYS).astype(np.float32),
        influence=sparse.csr_array(
            (daily_hazard * weight, (churner, contact)), (client_count,) * 2
        ),
        referrer=referrer,
        referral_day=referral_day,
        referrer_hazard=daily_hazard,
    )


def simulate_churn(
    hazards: SimulatedHazard,
    risk_scale: float,
    shocks: Sequence[SimulatedShock],
    daily_seeds: Sequence[tuple[int, int]],
    effects: Sequence[TreatmentEffect] = (),
    start_wave: Callable[[int, np.ndarray], list[TreatmentEffect]] | None = None,
) -> ChurnHistory:
    """Simulate one day per (seed, draw) in `daily_seeds`.

    `risk_scale` multiplies all risk except spread. `start_wave` may add effects each day. Random
    numbers do not depend on earlier outcomes, so two simulations that differ in an intervention
    differ only where it had an effect.
    """
    client_count = len(hazards.join_day)
    states = _ClientStates(hazards, risk_scale)
    for day in range(-WARM_UP_DAYS, 0):
        rng = create_rng(daily_seeds[0][0], "warm-up", -day)
        uniforms = rng.random((2, client_count), dtype=np.float32)
        states.advance_day(day, uniforms[0])
        states.current[uniforms[1] < states.compute_closure_hazard(day)] = STEADY
    states.current[hazards.join_day >= 0] = ABSENT

    state = np.empty((len(daily_seeds), client_count), np.int8)
    history = ChurnHistory(state, np.full(client_count, -1), np.full(client_count, -1))
    random_hazard = np.minimum(risk_scale * _RANDOM_EXIT_RATE * hazards.frailty, 0.1)
    spread_hazard = np.zeros(client_count)
    increments: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for day, (seed, draw) in enumerate(daily_seeds):
        if start_wave:
            effects = [*effects, *start_wave(day, states.current)]
        uniforms = create_rng(seed, "day", draw, day).random((2, client_count), dtype=np.float32)
        states.advance_day(day, uniforms[0])
        shock_size = sum(shock.size for shock in shocks if 0 <= day - shock.day < SHOCK_DAYS)
        # Each cause uses its own quarter of [0, 1), so that one cannot displace another.
        cause, remainder = (uniforms[1] * 4).astype(np.int8), uniforms[1] % 0.25
        shock_hazard = risk_scale * shock_size * hazards.shock_hazard
        chance_hazard = random_hazard + risk_scale * hazards.compute_renewal_hazard(day)
        by_cause = chance_hazard, states.compute_closure_hazard(day), shock_hazard, spread_hazard
        is_exit = remainder < np.choose(cause, by_cause)
        churners = np.flatnonzero(is_exit & (states.current != ABSENT))
        for effect in effects:
            if day in effect.days:
                is_preventable = np.isin(cause[churners], effect.causes)
                is_retained = effect.retained_mask[churners] & is_preventable
                states.retain_clients(churners[is_retained])
                churners = churners[~is_retained]
        history.exit_day[churners], history.cause[churners] = day, cause[churners]
        states.current[churners] = ABSENT
        states.current[hazards.join_day == day] = STEADY
        history.state[day] = states.current

        increments[day] = _compute_spread(hazards, churners, day)
        np.add.at(spread_hazard, *increments[day])
        if day >= SPREAD_DAYS:
            np.subtract.at(spread_hazard, *increments.pop(day - SPREAD_DAYS))
    return history


def _compute_spread(
    hazards: SimulatedHazard, churners: np.ndarray, day: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the contacts of `churners` and the hazard added to each."""
    influence = hazards.influence[churners].tocoo()
    churner, contact = churners[influence.row], influence.col
    is_referred = (hazards.referrer[contact] == churner) & (hazards.referral_day[contact] < day)
    hazard = np.where(is_referred, hazards.referrer_hazard, influence.data)
    return contact, hazard * (hazards.join_day[contact] < day)


class _ClientStates:
    """State machine: STEADY -> COOLING -> WINDING_DOWN, with recovery to STEADY from either."""

    def __init__(self, hazards: SimulatedHazard, risk_scale: float) -> None:
        self.current = np.full(len(hazards.join_day), STEADY, dtype=np.int8)
        self._wind_down_day = np.zeros(len(self.current), dtype=np.int32)
        self._cooling_rate = risk_scale * hazards.fading * _COOLING_RATE * hazards.frailty

    def advance_day(self, day: int, uniforms: np.ndarray) -> None:
        cooling_mask = (self.current == STEADY) & (uniforms < self._cooling_rate)
        wind_down_mask = (self.current == COOLING) & (uniforms < _WIND_DOWN_RATE)
        self.current[uniforms > 1 - _RECOVERY_RATES[self.current]] = STEADY
        self.current[cooling_mask] = COOLING
        self.current[wind_down_mask], self._wind_down_day[wind_down_mask] = WINDING_DOWN, day

    def compute_closure_hazard(self, day: int) -> np.ndarray:
        can_close = (self.current == WINDING_DOWN) & (self._wind_down_day <= day - NOTICE_DAYS)
        return can_close * np.float32(_CLOSURE_RATE)

    def retain_clients(self, clients: np.ndarray) -> None:
        """Move those of `clients` who are WINDING_DOWN back to COOLING, not to STEADY."""
        self.current[clients] = np.minimum(self.current[clients], COOLING)
