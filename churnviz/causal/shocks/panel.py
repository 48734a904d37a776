"""Client features at the start of each period, ranked so that they do not leak the date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.causal.shocks.periods import ExitIndex, ShockPeriod, get_shock_duration
from churnviz.data.dataset import Dataset
from churnviz.data.timestamps import NEVER
from churnviz.features import topics
from churnviz.features.attributes import build_attribute_features
from churnviz.features.block import FeatureBlock
from churnviz.features.history import HistoryFeatureBuilder
from churnviz.features.spec import FeatureSpec, choose_feature_spec
from churnviz.features.timeline import Timeline

MAX_SAMPLED_CHURNERS = 20_000
"""Over all periods. Churners carry most of the information, so they are oversampled."""
SAMPLE_SIZE_RANGE = (20_000, 40_000)
"""The minimum and maximum over all periods; between them, five clients per churner."""
_MAX_PRODUCT_FEATURES = 16
_RANK_QUANTILES = np.array([0.005, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.995])
_UNRANKED_PREFIXES = ("is:", "level:", "holds:", "touched")


class ShockFeatureBuilder:
    def __init__(
        self, data: Dataset, precomputed: tuple[FeatureSpec, Timeline] | None = None
    ) -> None:
        self._data = data
        self._spec = precomputed[0] if precomputed else choose_feature_spec(data)
        self._timeline = precomputed[1] if precomputed else Timeline.from_dataset(data, self._spec)
        shock_products = {product for products in data.shocks["products"] for product in products}
        product = data.transactions["product"].to_numpy()
        touched = np.flatnonzero(data.products["id"].isin(shock_products))
        usage = np.bincount(product[product >= 0], minlength=len(data.products))
        by_usage = np.argsort(-usage, kind="stable")
        self.touched_products = list(data.products["id"].iloc[touched])
        self._touched_since = self._find_first_use(np.isin(product, touched))
        selected = by_usage[np.isin(by_usage, touched)] if len(touched) else by_usage
        self._held_since = {
            data.products["id"].iloc[index]: self._find_first_use(product == index)
            for index in selected[:_MAX_PRODUCT_FEATURES]
        }

    def build(self, cutoff: int, nodes: np.ndarray) -> FeatureBlock:
        data, spec = self._data, self._spec
        history = HistoryFeatureBuilder(
            self._timeline.truncate_at(cutoff), nodes, data.rule.calendar, spec
        )
        block = history.build_history_features().add_block(history.build_contact_exit_features())
        block.add_block(build_attribute_features(data.before(cutoff), nodes, spec))
        for product, since in self._held_since.items():
            block.add_feature(
                f"holds:{product}", f"Uses “{product}”", topics.PRODUCTS, since[nodes] < cutoff
            )
        label = "Uses a product that shocks touch"
        if len(self.touched_products) <= 3:
            label = "Uses " + " or ".join(f"“{product}”" for product in self.touched_products)
        block.add_feature("touched", label, topics.PRODUCTS, self._touched_since[nodes] < cutoff)
        return block

    def _find_first_use(self, mask: np.ndarray) -> np.ndarray:
        since = np.full(len(self._data.nodes), NEVER)
        node, time = (self._data.transactions[name].to_numpy()[mask] for name in ("node", "time"))
        np.minimum.at(since, node, time)
        return since


def rank_features(features: FeatureBlock, peers: FeatureBlock) -> np.ndarray:
    """Convert `features` to quantile ranks among `peers` at the same cutoff.

    Totals and tenures grow over time. A model that could infer the date from them would learn which
    months had a shock instead of the shock's effect.
    """
    columns = []
    for key, values in features.columns.items():
        peer_values = np.sort(peers[key][~np.isnan(peers[key])])
        if len(peer_values) and not key.startswith(_UNRANKED_PREFIXES):
            rank = np.searchsorted(
                peer_values[(_RANK_QUANTILES * len(peer_values)).astype(int)], values
            )
            values = np.where(np.isnan(values), np.nan, rank)
        columns.append(values)
    return np.column_stack(columns).astype(np.float32)


@dataclass(frozen=True, eq=False)
class ShockPanel:
    """A sample of client-periods."""

    features: np.ndarray
    rows: pd.DataFrame
    """`period`, `node`, `treated`, `touched`, `left` and `weight`: the inverse sampling
    probability, multiplied for a non-churner by the period's length over the shock duration."""
    is_sampled: bool


def sample_shock_panel(
    data: Dataset,
    periods: list[ShockPeriod],
    exits: ExitIndex,
    builder: ShockFeatureBuilder,
    seed: int,
) -> ShockPanel:
    rng = np.random.default_rng(seed)
    features, tables, is_sampled = [], [], False
    for index, period in enumerate(periods):
        nodes, churned = exits.get_outcomes(period.start, period.stop)
        uniform = rng.random(len(nodes))
        sample_size = np.clip(5 * churned.sum() * len(periods), *SAMPLE_SIZE_RANGE)
        fraction = min(1, sample_size / len(periods) / len(nodes))
        churner_fraction = min(1, MAX_SAMPLED_CHURNERS / len(periods) / max(churned.sum(), 1))
        probability = np.where(churned, max(fraction, churner_fraction), fraction)
        mask = uniform < probability
        is_sampled |= bool(fraction < 1)
        block, peers = builder.build(period.start, nodes[mask]), FeatureBlock()
        peers.columns = {
            key: values[uniform[mask] < fraction] for key, values in block.columns.items()
        }
        features.append(rank_features(block, peers))
        length = (period.stop - period.start) / get_shock_duration(data)
        table = {
            "period": index,
            "node": nodes[mask],
            "treated": bool(period.shocks),
            "touched": block["touched"] > 0,
            "left": churned[mask],
            "weight": (np.where(churned, 1, length) / probability)[mask],
        }
        tables.append(pd.DataFrame(table))
    return ShockPanel(np.vstack(features), pd.concat(tables, ignore_index=True), is_sampled)
