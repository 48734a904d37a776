"""The simulated bank's products, transactions, transfers and referrals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from churnviz.data.demo.churn_process import ABSENT, WINDING_DOWN, ChurnHistory
from churnviz.data.demo.generator import PoissonSampler, TableGenerator, iter_day_ranges
from churnviz.data.demo.population import Population
from churnviz.data.demo.settings import BusinessSpec, create_rng

PRODUCTS = pd.DataFrame(
    [
        ("Current account", 0.1, 1, 1.0, 1.0, 1.0),
        ("Easy saver", 1.6, 1, 0.9, 0.45, 2.0),
        ("Tracker saver", 3.1, 1, 0.8, 0.13, 3.0),
        ("Variable mortgage", 4.4, 2, 0.1, 0.06, 4.0),
        ("Fixed deposit", 2.9, 1, 0.2, 0.25, 5.0),
        ("Credit card", 17.9, 3, 0.9, 0.4, 0.6),
        ("Personal loan", 7.5, 3, 0.3, 0.15, 1.5),
        ("Bond fund", 3.4, 2, 0.6, 0.18, 3.0),
        ("Equity fund", 6.2, 4, 0.6, 0.2, 3.0),
        ("Share dealing", 7.0, 5, 0.7, 0.1, 4.0),
        ("Pension plan", 4.6, 3, 0.05, 0.18, 1.5),
    ],
    columns=["product_id", "apr", "risk_level", "liquidity", "held_by", "ticket"],
)
VARIABLE_RATE_MASK = PRODUCTS["product_id"].isin(["Tracker saver", "Variable mortgage"]).to_numpy()
MISSING_AMOUNT_RATE = 0.037
_ASSETS_MARGIN, _PRODUCT_FEE = 0.007, 30
"""The yearly margin per unit of assets and per product, before scaling to the mean `margin`."""

# Indexed by state: steady, cooling, winding down, absent.
_USAGE_FACTOR = np.array([1.0, 0.4, 0.25, 0.0])
_WITHDRAWAL_PROBABILITY = np.array([0.42, 0.62, 0.8, 0.0])
_LARGE_WITHDRAWAL_PROBABILITY = 0.22
"""Per day, in the WINDING_DOWN state."""


class Bank(TableGenerator):
    shock_products = ";".join(PRODUCTS["product_id"][VARIABLE_RATE_MASK])

    def __init__(
        self, spec: BusinessSpec, population: Population, margin: float, seed: int
    ) -> None:
        super().__init__(spec, population, margin, seed)
        rng, client_count = create_rng(seed, "bank"), len(population)
        wealth = rng.normal(size=client_count)
        self.assets = np.round(38_000 * np.exp(1.15 * wealth), -1)
        self.age = (46 + 4 * wealth + rng.normal(0, 13, client_count)).clip(18, 90).round()
        self.channel = rng.choice(["app", "web", "branch"], client_count, p=[0.55, 0.25, 0.2])
        demand = np.exp(0.25 * wealth + rng.normal(0, 0.45, client_count))
        holding_rates = PRODUCTS["held_by"].to_numpy() * demand[:, None]
        self.holdings_mask = rng.random(holding_rates.shape) < holding_rates
        self.holdings_mask[:, 0] = True
        product_count = self.holdings_mask.sum(axis=1)
        self.profile_score = (product_count.mean() - product_count) / product_count.std()
        # Clients with more than five products are insensitive to shocks.
        is_sensitive = self.holdings_mask[:, VARIABLE_RATE_MASK].any(axis=1) & (product_count <= 5)
        variation = rng.uniform(0.6, 1.4, client_count)
        self.sensitivity = is_sensitive * variation * (1.7 - 0.2 * product_count)
        monthly_rate = np.where(rng.random(client_count) < 0.23, 1.6, 6.2)  # Low or normal usage.
        self.daily_rate = monthly_rate * rng.lognormal(0, 0.3, client_count) / 30

    def iter_tables(self, history: ChurnHistory) -> Iterator[tuple[str, pa.Table]]:
        relative_value = _ASSETS_MARGIN * self.assets + _PRODUCT_FEE * self.holdings_mask.sum(
            axis=1
        )
        clients = self.build_clients_table(
            history, relative_value, assets=self.assets, age=self.age, channel=self.channel
        )
        yield "clients", clients.filter(self.population.join_day < len(history.state))
        yield "products", pa.Table.from_pandas(PRODUCTS.iloc[:, :4], preserve_index=False)
        product_weights = self.holdings_mask / self.holdings_mask.sum(axis=1, keepdims=True)
        holding_sampler = PoissonSampler((self.daily_rate[:, None] * product_weights).ravel())
        edge_sampler = PoissonSampler(self.population.edges["strength"].to_numpy() * 0.45 / 30)
        for days in iter_day_ranges(len(history.state), max(1, 30_000_000 // len(self.population))):
            for name, sample_day, sampler in [
                ("transactions", self._sample_transactions, holding_sampler),
                ("links", self._sample_links, edge_sampler),
            ]:
                tables = (sample_day(day, history.state[day], sampler) for day in days)
                yield name, pa.concat_tables(tables).sort_by("time")

    def _sample_transactions(
        self, day: int, state: np.ndarray, sampler: PoissonSampler
    ) -> pa.Table:
        rng = create_rng(self.seed, "transactions", day)
        is_weekend = not np.is_busday(self.spec.to_datetime(day).astype("datetime64[D]"))
        holdings = sampler.sample_indices(rng, 0.6 if is_weekend else 1.16)
        client, product = np.divmod(holdings, len(PRODUCTS))
        keep_mask = rng.random(len(client)) < _USAGE_FACTOR[state[client]]
        client, product = client[keep_mask], product[keep_mask]
        amount = 0.9 * np.sqrt(self.assets[client]) * PRODUCTS["ticket"].to_numpy()[product]
        amount *= np.where(rng.random(len(client)) < _WITHDRAWAL_PROBABILITY[state[client]], -1, 1)

        withdrawers = np.flatnonzero(state == WINDING_DOWN)
        withdrawers = withdrawers[rng.random(len(withdrawers)) < _LARGE_WITHDRAWAL_PROBABILITY]
        priority = self.holdings_mask[withdrawers] * rng.random((len(withdrawers), len(PRODUCTS)))
        drained = priority.argmax(axis=1)
        client, product = np.concatenate([client, withdrawers]), np.concatenate([product, drained])
        amount = np.concatenate([amount, -0.12 * self.assets[withdrawers]])
        amount = np.round(amount * rng.lognormal(0, 0.8, len(client)), 2)
        transactions = {
            "client_id": self.ids.take(client),
            "time": self.sample_timestamps(day, len(client), rng),
            "product_id": _PRODUCT_IDS.take(product),
            "amount": pa.array(amount, mask=rng.random(len(client)) < MISSING_AMOUNT_RATE),
        }
        return pa.table(transactions)

    def _sample_links(self, day: int, state: np.ndarray, sampler: PoissonSampler) -> pa.Table:
        """Sample links among present clients, ignoring their state so that it does not leak."""
        rng = create_rng(self.seed, "links", day)
        edge_index = sampler.sample_indices(rng)
        first, second = self.population.get_endpoints(edge_index)
        is_forward = rng.random(len(edge_index)) < 0.5
        referrals = self.population.referrals.to_numpy()
        referrals = referrals[referrals[:, 2] == day]
        source = np.concatenate([np.where(is_forward, first, second), referrals[:, 0]])
        target = np.concatenate([np.where(is_forward, second, first), referrals[:, 1]])
        links = {
            "source": self.ids.take(source),
            "target": self.ids.take(target),
            "time": self.sample_timestamps(day, len(source), rng),
            "kind": _LINK_KINDS.take(np.repeat([0, 1], [len(edge_index), len(referrals)])),
        }
        return pa.table(links).filter((state[source] != ABSENT) & (state[target] != ABSENT))


_PRODUCT_IDS = pa.array(PRODUCTS["product_id"].tolist())
_LINK_KINDS = pa.array(["transfer", "referral"])
