"""The simulated telco with support tickets, app logins and contracts that end."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from churnviz.data.demo.churn_process import ChurnHistory
from churnviz.data.demo.population import Population
from churnviz.data.demo.settings import BusinessSpec, create_rng
from churnviz.data.demo.telco import PLANS, Telco

TOPICS = ("billing", "device", "coverage", "outage")
_TERM_DAYS = np.array([730, 365, 0, 0])
"""By plan. 0 for a plan without a contract."""

# Indexed by state: steady, cooling, winding down, absent.
_TICKET_RATE = np.array([0.08, 0.3, 0.6, 0.0]) / 30
_OUTAGE_SHARE = np.array([0.1, 0.4, 0.5, 0.0])
_LOGIN_FACTOR = np.array([1.0, 0.6, 0.3, 0.0])


class ServiceTelco(Telco):
    term_days: np.ndarray

    def __init__(
        self, spec: BusinessSpec, population: Population, margin: float, seed: int
    ) -> None:
        super().__init__(spec, population, margin, seed)
        self.term_days = _TERM_DAYS[self.plan]

    def iter_tables(self, history: ChurnHistory) -> Iterator[tuple[str, pa.Table]]:
        yield from super().iter_tables(history)
        yield "subscriptions", self._build_subscriptions(history)
        login_rate = create_rng(self.seed, "app").gamma(1.5, 1.5, len(self.population)) / 30
        for first_day in range(0, len(history.state), 30):
            states = list(enumerate(history.state[first_day : first_day + 30], first_day))
            yield "tickets", pa.concat_tables(self._sample_tickets(*pair) for pair in states)
            yield "logins", pa.concat_tables(self._sample_logins(*p, login_rate) for p in states)

    def _build_subscriptions(self, history: ChurnHistory) -> pa.Table:
        """Return a row for each contract term that overlaps the data. A renewal is a new row."""
        join_day, term, day_count = self.population.join_day, self.term_days, len(history.state)
        length = np.where(term > 0, term, 10**6)
        stop_day = np.where(history.exit_day < 0, day_count, history.exit_day)
        first_term = np.maximum(-join_day // length, 0)
        last_term = np.maximum((stop_day - 1 - join_day) // length, first_term)
        counts = np.where(join_day < day_count, last_term - first_term + 1, 0)
        client = np.repeat(np.arange(len(counts)), counts)
        number = first_term[client] + np.arange(len(client)) - (counts.cumsum() - counts)[client]
        opened = join_day[client] + number * length[client]
        ends = opened + term[client]
        closed = np.where(number < last_term[client], ends, history.exit_day[client])
        return pa.table(
            {
                "client_id": self.ids.take(client),
                "product_id": pa.array(PLANS).take(self.plan[client]),
                "opened_at": self.spec.to_datetime(opened),
                "ends_at": pa.array(self.spec.to_datetime(ends), mask=term[client] == 0),
                "closed_at": pa.array(self.spec.to_datetime(closed), mask=closed < 0),
            }
        )

    def _sample_tickets(self, day: int, state: np.ndarray) -> pa.Table:
        rng = create_rng(self.seed, "tickets", day)
        clients = np.flatnonzero(rng.random(len(state)) < _TICKET_RATE[state])
        is_outage = rng.random(len(clients)) < _OUTAGE_SHARE[state[clients]]
        topics = np.where(is_outage, len(TOPICS) - 1, rng.integers(3, size=len(clients)))
        return pa.table(
            {
                "client_id": self.ids.take(clients),
                "time": self.sample_timestamps(day, len(clients), rng),
                "topic": pa.array(TOPICS).take(topics),
                "wait_minutes": rng.lognormal(1.8, 0.8, len(clients)).round(),
            }
        )

    def _sample_logins(self, day: int, state: np.ndarray, rate: np.ndarray) -> pa.Table:
        rng = create_rng(self.seed, "logins", day)
        clients = np.flatnonzero(rng.random(len(state)) < rate * _LOGIN_FACTOR[state])
        return pa.table(
            {
                "client_id": self.ids.take(clients),
                "time": self.sample_timestamps(day, len(clients), rng),
                "channel": pa.array(["app", "web"]).take((rng.random(len(clients)) < 0.2) * 1),
            }
        )
