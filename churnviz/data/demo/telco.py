"""The simulated telco's calls and monthly account rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from churnviz.data.demo import generator
from churnviz.data.demo.churn_process import ABSENT, ChurnHistory
from churnviz.data.demo.generator import PoissonSampler, TableGenerator, iter_day_ranges
from churnviz.data.demo.population import Population
from churnviz.data.demo.settings import BusinessSpec, create_rng

PLANS = ("two-year contract", "one-year contract", "rolling", "prepaid")
_PRICES = np.array([38.0, 32.0, 27.0, 14.0])

# Indexed by state: steady, cooling, winding down, absent.
_USAGE_FACTOR = np.array([1.0, 0.5, 0.15, 0.0])
_COMPLAINT_RATE = np.array([0.04, 0.5, 2.5, 0.0]) / 30
_EXTERNAL_CONTACT_COUNT = 3


class Telco(TableGenerator):
    def __init__(
        self, spec: BusinessSpec, population: Population, margin: float, seed: int
    ) -> None:
        no_referrals = replace(population, referrals=population.referrals.iloc[:0])
        super().__init__(spec, no_referrals, margin, seed)
        rng, client_count = create_rng(seed, "telco"), len(population)
        self.plan = rng.choice(len(PLANS), client_count, p=[0.35, 0.27, 0.15, 0.23])
        self.profile_score = (self.plan - self.plan.mean()) / self.plan.std()
        # Contracts fix their price, and prepaid bundles do not change.
        is_rolling = self.plan == PLANS.index("rolling")
        self.sensitivity = is_rolling * rng.uniform(0.6, 1.4, client_count)
        self.age = rng.normal(41, 14, client_count).clip(18, 90).round()
        self.data_gb = rng.lognormal(1.8, 0.7, client_count)
        self.external_call_rate = rng.gamma(2.0, 1.0, client_count) / 30
        outsider_count = client_count // 4 + 1
        shape = client_count, _EXTERNAL_CONTACT_COUNT
        self.external_contacts = client_count + rng.integers(0, outsider_count, shape, np.int32)
        self.node_ids = pa.concat_arrays([self.ids, generator.generate_ids("X", outsider_count)])

    def iter_tables(self, history: ChurnHistory) -> Iterator[tuple[str, pa.Table]]:
        for rows in self._iter_account_rows(history):
            yield "clients", rows
        edge_sampler = PoissonSampler(self.population.edges["strength"].to_numpy() * 0.9 / 30)
        samplers = edge_sampler, PoissonSampler(self.external_call_rate)
        for days in iter_day_ranges(len(history.state), max(1, 14_000_000 // len(self.population))):
            calls = (self._sample_calls(day, history.state[day], *samplers) for day in days)
            yield "links", pa.concat_tables(calls)

    def _iter_account_rows(self, history: ChurnHistory) -> Iterator[pa.Table]:
        """Yield a row per client on joining, then one every 30 days with that month's usage."""
        join_day, client_count = self.population.join_day, len(self.population)
        relative_value = _PRICES[self.plan] + self.data_gb
        plan = pa.array(PLANS).take(self.plan)
        static_table = self.build_clients_table(history, relative_value, age=self.age, plan=plan)

        def build_rows(days: np.ndarray, data_gb: np.ndarray, complaints: np.ndarray) -> pa.Table:
            table = static_table.append_column("valid_from", pa.array(self.spec.to_datetime(days)))
            table = table.append_column("data_gb", pa.array(data_gb.round(1), from_pandas=True))
            return table.append_column("complaints", pa.array(complaints, from_pandas=True))

        missing = np.full(client_count, np.nan)
        yield build_rows(join_day, missing, missing).filter(join_day < len(history.state))
        for day in range(30, len(history.state), 30):
            rng = create_rng(self.seed, "billing", day)
            usage, complaints = np.zeros(client_count), np.zeros(client_count)
            for state in history.state[day - 30 : day]:
                usage += _USAGE_FACTOR[state]
                complaints += _COMPLAINT_RATE[state]
            data_gb = self.data_gb * usage / 30 * rng.lognormal(0, 0.25, client_count)
            counts = rng.poisson(complaints).astype(float)
            month = build_rows(np.full(client_count, day), data_gb, counts)
            yield month.filter((history.state[day] != ABSENT) & (join_day < day))

    def _sample_calls(
        self, day: int, state: np.ndarray, internal: PoissonSampler, external: PoissonSampler
    ) -> pa.Table:
        rng, client_count = create_rng(self.seed, "calls", day), len(self.population)
        first, second = self.population.get_endpoints(internal.sample_indices(rng))
        callers = external.sample_indices(rng)
        slots = rng.integers(0, _EXTERNAL_CONTACT_COUNT, len(callers))
        first = np.concatenate([first, callers])
        second = np.concatenate([second, self.external_contacts[callers, slots]])
        is_forward = rng.random(len(first)) < 0.5
        source, target = np.where(is_forward, first, second), np.where(is_forward, second, first)
        state = np.pad(state, (0, len(self.node_ids) - client_count))  # Outsiders are steady.
        keep_mask = rng.random(len(first)) < _USAGE_FACTOR[state[source]]
        keep_mask &= state[target] != ABSENT
        time = self.sample_timestamps(day, len(first), rng)
        order = np.flatnonzero(keep_mask)[np.argsort(time[keep_mask], kind="stable")]
        return pa.table(
            {
                "source": self.node_ids.take(source[order]),
                "target": self.node_ids.take(target[order]),
                "time": time[order],
                "kind": pa.repeat("call", len(order)),
                "weight": np.ceil(rng.lognormal(0.7, 0.9, len(order))).astype(np.float32),
                "source_off_network": source[order] >= client_count,
                "target_off_network": target[order] >= client_count,
            }
        )
