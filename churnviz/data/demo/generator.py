"""Table generation shared by the simulated bank and telco."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.demo.churn_process import ChurnHistory
from churnviz.data.demo.population import Population
from churnviz.data.demo.settings import BusinessSpec, create_rng

BRANCHES = ("North", "East", "South", "West")


class TableGenerator(ABC):
    """Converts a ChurnHistory to the tables that the business would export."""

    profile_score: np.ndarray
    """Standardized per-client score: higher with fewer products or a shorter contract."""
    sensitivity: np.ndarray
    """Per-client multiplier of the shock hazard: 0 for most, about 1 for sensitive clients."""
    shock_products: str | None = None
    """Semicolon-separated ids of the products that shocks affect."""
    term_days: np.ndarray | None = None
    """Per-client length of a contract term, or 0. Exits are likelier shortly before a term ends."""

    def __init__(
        self, spec: BusinessSpec, population: Population, margin: float, seed: int
    ) -> None:
        self.spec, self.population, self.margin, self.seed = spec, population, margin, seed
        self.ids = generate_ids("C", len(population))
        self.do_not_contact = create_rng(seed, "consent").random(len(population)) < 0.04

    @abstractmethod
    def iter_tables(self, history: ChurnHistory) -> Iterator[tuple[str, pa.Table]]:
        """Yield (name, table) pairs. A large table is split into chronological chunks."""

    def build_clients_table(
        self, history: ChurnHistory, relative_value: np.ndarray, **columns: np.ndarray
    ) -> pa.Table:
        """Build one row per client, including future joiners. Only `closed_at` depends on churn."""
        to_datetime = self.spec.to_datetime
        return pa.table(
            {
                "client_id": self.ids,
                "joined_at": to_datetime(self.population.join_day),
                "closed_at": pa.array(to_datetime(history.exit_day), mask=history.exit_day < 0),
                "annual_value": np.round(self.margin * relative_value / relative_value.mean(), 2),
                "branch": pa.array(BRANCHES).take(self.population.district % len(BRANCHES)),
                "do_not_contact": self.do_not_contact,
                **columns,
            }
        )

    def sample_timestamps(self, day: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample `count` timestamps on `day`, with a peak in the afternoon."""
        seconds = (3_600 * (6 + 17 * rng.beta(2.2, 2.2, count))).astype(np.int64)
        return self.spec.to_datetime(day) + seconds


class PoissonSampler:
    """Samples one day's events at per-item Poisson rates, without one draw per item."""

    def __init__(self, daily_rates: np.ndarray) -> None:
        self._cumulative_rates = np.cumsum(daily_rates, dtype=np.float64)

    def sample_indices(self, rng: np.random.Generator, scale: float = 1.0) -> np.ndarray:
        total = self._cumulative_rates[-1]
        uniforms = np.sort(rng.random(rng.poisson(scale * total)))
        return np.searchsorted(self._cumulative_rates, uniforms * total)


def generate_ids(prefix: str, count: int) -> pa.Array:
    digits = pa.array(np.arange(1, count + 1)).cast(pa.string())
    return pc.binary_join_element_wise(prefix, pc.utf8_lpad(digits, len(str(count)), "0"), "")


def iter_day_ranges(day_count: int, length: int) -> Iterator[range]:
    return (range(first, min(first + length, day_count)) for first in range(0, day_count, length))
