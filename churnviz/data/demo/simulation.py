"""A simulated business: its tables, ground truth and future trajectories."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.demo import churn_process as process
from churnviz.data.demo import settings
from churnviz.data.demo.bank import Bank
from churnviz.data.demo.campaign import PastCampaign
from churnviz.data.demo.generator import TableGenerator
from churnviz.data.demo.population import sample_population
from churnviz.data.demo.programme import CampaignProgramme
from churnviz.data.demo.settings import BANK, Intervention, Mechanisms, SimulatedShock, create_rng
from churnviz.data.demo.telco import Telco
from churnviz.data.demo.telco_service import ServiceTelco
from churnviz.data.timestamps import DAY
from churnviz.errors import InputError

MIN_CLIENT_COUNT = 100
_PILOT_CLIENT_COUNT = 10_000
_CAUSE_CODES = {
    "all": tuple(range(len(process.CAUSES))),
    "shock": (process.SHOCK,),
    "spread": (process.SPREAD,),
}


@dataclass(frozen=True, eq=False)
class Simulation:
    """`tables` and `truth` are computed lazily; `truth` does not generate events."""

    generator: TableGenerator
    hazards: process.SimulatedHazard
    risk_scale: float
    shocks: tuple[SimulatedShock, ...]
    past_campaign: PastCampaign | CampaignProgramme | None = None
    extra_days: int = 0
    interventions: Sequence[Intervention] = ()
    draw: int = 0

    @property
    def end(self) -> int:
        """The midnight after the last simulated day."""
        return settings.END_TIMESTAMP + self.extra_days * DAY

    def future(
        self,
        days: int,
        interventions: Sequence[Intervention] = (),
        *,
        draw: int = 0,
        shock: bool = False,
    ) -> Self:
        """Extend the simulation by `days`. Each `draw` is a different future of the same past.

        Futures with the same `draw` share random numbers, so their difference is the effect of
        `interventions`. `shock` adds a shock of size 1 on the first new day.
        """
        spec = self.generator.spec
        extra_shocks = (SimulatedShock(spec.day_count, "Supposed shock", spec.shocks[0].kind, 1.0),)
        shocks = spec.shocks + (extra_shocks if shock else ())
        return replace(self, shocks=shocks, extra_days=days, interventions=interventions, draw=draw)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The input tables, in the form that `churnviz.load` accepts."""
        chunks = defaultdict(list)
        for name, chunk in self.iter_tables():
            chunks[name].append(chunk)
        return {name: pa.concat_tables(tables).to_pandas() for name, tables in chunks.items()}

    @cached_property
    def truth(self) -> pd.DataFrame:
        """The ground truth, indexed by `client_id`. docs/demo.md lists the columns."""
        population, spec, history = self.generator.population, self.generator.spec, self._history
        shock_hazard = self.risk_scale * self.hazards.shock_hazard.astype(float)
        exit_times = spec.to_datetime(history.exit_day)
        columns = {
            "joined_at": spec.to_datetime(population.join_day),
            "left_at": np.where(history.exit_day < 0, np.datetime64("NaT", "s"), exit_times),
            "cause": pd.Categorical.from_codes(history.cause, process.CAUSES),
            "mood": pd.Categorical.from_codes(history.state[spec.day_count - 1], process.STATES),
            "circle": population.circle,
            "tight": population.is_cohesive,
            "hub": population.is_hub,
            "sensitive": self.generator.sensitivity > 0,
            "shock_chance": 1 - (1 - shock_hazard) ** process.SHOCK_DAYS,
        }
        return pd.DataFrame(columns, self._ids)[population.join_day < len(history.state)]

    def iter_tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield (name, table) pairs. A large table is split into chunks."""
        days, names, kinds, sizes = zip(*map(astuple, self.shocks), strict=True)
        times = self.generator.spec.to_datetime(days)
        shocks = {"time": times, "name": names, "kind": kinds, "size": sizes}
        if self.generator.shock_products:
            shocks["products"] = [self.generator.shock_products] * len(self.shocks)
        yield "shocks", pa.table(shocks)
        yield from self.generator.iter_tables(self._history)

    @cached_property
    def _ids(self) -> pd.Index:
        return pd.Index(self.generator.ids.to_pandas(), name="client_id")

    @cached_property
    def _history(self) -> process.ChurnHistory:
        seed, days = self.generator.seed, self.generator.spec.day_count
        daily_seeds = [(seed, 0)] * days + [(seed, self.draw)] * self.extra_days
        effects = [self._sample_effect(*item) for item in enumerate(self.interventions)]
        if self.past_campaign:
            effects += self.past_campaign.effects
        return self._simulate_churn(daily_seeds, effects=effects)

    def _simulate_churn(self, seeds: list[tuple[int, int]], **options: Any) -> process.ChurnHistory:
        return process.simulate_churn(self.hazards, self.risk_scale, self.shocks, seeds, **options)

    def _sample_effect(self, index: int, intervention: Intervention) -> process.TreatmentEffect:
        clients = self._ids.get_indexer(pd.Index(intervention.client_ids))
        if (clients < 0).any():
            raise InputError(
                "Intervention.client_ids contains an id that is not in the simulation."
            )
        risk_reduction = np.zeros(len(self._ids))
        risk_reduction[clients] = intervention.cut
        # One draw per client, not per day, so that the reduction holds over the whole window.
        rng = create_rng(self.generator.seed, "persuasion", self.draw, index)
        retained_mask = rng.random(len(risk_reduction)) < risk_reduction
        first_day = self.generator.spec.day_count + intervention.start
        days = range(first_day, first_day + intervention.days)
        return process.TreatmentEffect(retained_mask, _CAUSE_CODES[intervention.cause], days)


def simulate(
    kind: str = "bank",
    clients: int | None = None,
    seed: int = 0,
    *,
    mechanisms: Mechanisms | None = None,
    churn_rate: float = 0.03,
    margin: float | None = None,
    past_campaign: bool = True,
    service_tables: bool = False,
    programme: bool = False,
) -> Simulation:
    """Simulate a bank or telco with `clients` clients and a 30-day churn of about `churn_rate`.

    `margin` is the mean `annual_value`. `past_campaign` applies only to the bank. `service_tables`
    gives the telco tickets, logins and subscriptions, whose contract ends cause some exits.
    `programme` gives the bank 24 months, and a year of monthly campaigns as its `past_campaign`.
    """
    if not (spec := settings.BUSINESSES.get(kind)):
        raise InputError(f"There is no demo of kind '{kind}'. Choose bank or telco.")
    clients = spec.client_count if clients is None else clients
    margin = spec.margin if margin is None else margin
    if clients < MIN_CLIENT_COUNT:
        raise InputError(f"A demo needs at least {MIN_CLIENT_COUNT} clients, not {clients}.")
    if not 0.001 <= churn_rate <= 0.2:
        raise InputError(f"The monthly churn rate must be from 0.001 to 0.2, not {churn_rate}.")
    if not 0 < margin < np.inf:
        raise InputError(f"The margin must be a number above 0, not {margin}.")
    if service_tables and spec is BANK:
        raise InputError("Only the telco has tickets, logins and subscriptions.")
    if programme and spec is not BANK:
        raise InputError("Only the bank has a programme of campaigns.")
    mechanisms = mechanisms or Mechanisms()
    generator_class = Bank if spec is BANK else ServiceTelco if service_tables else Telco
    spec = settings.FIRST_RUN_BANK if programme else spec

    def build_simulation(client_count: int) -> Simulation:
        population = sample_population(spec, client_count, churn_rate, seed)
        generator = generator_class(spec, population, margin, seed)
        traits = generator.population, generator.profile_score, generator.sensitivity
        hazards = process.build_hazard_model(*traits, mechanisms, seed)
        hazards = replace(hazards, term_days=generator.term_days)
        return Simulation(generator, hazards, churn_rate / 0.03, spec.shocks)

    simulation = build_simulation(clients)
    pilot = simulation if clients <= _PILOT_CLIENT_COUNT else build_simulation(_PILOT_CLIENT_COUNT)
    simulation = replace(simulation, risk_scale=_calibrate_risk_scale(pilot, churn_rate))
    if past_campaign and isinstance(bank := simulation.generator, Bank):
        campaign = CampaignProgramme(bank) if programme else PastCampaign(bank)
        daily_seeds = [(seed, 0)] * (campaign.wave_days[-1] + 1)
        simulation._simulate_churn(daily_seeds, start_wave=campaign.start_wave)
        simulation = replace(simulation, past_campaign=campaign)
    return simulation


def _calibrate_risk_scale(pilot: Simulation, churn_rate: float) -> float:
    """Find the risk scale at which `pilot` has about `churn_rate`, for any mechanisms."""
    risk_scale = pilot.risk_scale
    for _ in range(6):
        observed_rate = replace(pilot, risk_scale=risk_scale)._history.monthly_churn
        ratio = churn_rate / max(observed_rate, churn_rate / 10)
        risk_scale *= ratio
        if abs(ratio - 1) < 0.1:
            break
    return risk_scale
