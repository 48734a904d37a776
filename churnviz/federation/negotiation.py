"""Negotiation of a common temporal split and feature spec from the branches' names and counts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from churnviz.data.dataset import Dataset
from churnviz.data.splits import TemporalSplit
from churnviz.features.exclusions import MAX_LEVEL_COUNT
from churnviz.features.spec import LINK_SLOT_COUNT, PRODUCT_SLOT_COUNT, FeatureSpec
from churnviz.features.table_spec import EventFeatureSpec, TableColumns
from churnviz.federation.messages import MIN_CLIENTS, EventTableOffer, FeatureOffer, TrainingTerms
from churnviz.graph.snapshot import REFERRAL_PATTERN

_MAX_OFFERED_NAMES = 50


def create_feature_offer(
    data: Dataset, local_spec: FeatureSpec, split: TemporalSplit
) -> FeatureOffer:
    """Offer the columns of `local_spec`, with only values that at least `MIN_CLIENTS` share."""
    transactions, links = data.transactions[data.transactions["product"] >= 0], data.links
    kinds = _count_common_values(links["kind"], links["source"])
    products = _count_common_values(transactions["product"], transactions["node"])

    def count_levels(rows: pd.DataFrame, columns: Iterable[str]) -> dict[str, dict[str, int]]:
        ids = data.nodes["id"]
        return {
            name: _count_common_values(rows[name][~rows[name].isin(ids)], rows["node"])
            for name in columns
        }

    def offer_columns(rows: pd.DataFrame, spec: TableColumns) -> EventTableOffer:
        levels = count_levels(rows, spec.levels)
        return EventTableOffer.model_validate(dict(spec) | {"levels": levels})

    tables = {schema.name: rows for schema, rows in data.events.items()}
    events = {spec.name: offer_columns(tables[spec.name], spec) for spec in local_spec.events}
    return FeatureOffer(
        start=data.start,
        validation=split.validation,
        test=split.test,
        has_transactions=local_spec.has_transactions,
        has_shocks=local_spec.has_shocks,
        link_kinds={data.metadata.link_kinds[code]: count for code, count in kinds.items()},
        products={data.products["id"][code]: count for code, count in products.items()},
        numbers=local_spec.numbers,
        dated=local_spec.dated,
        # `branch` is constant within a branch, and each branch calibrates its own base rate.
        levels=count_levels(data.attributes, [n for n in local_spec.levels if n != "branch"]),
        dates=local_spec.dates,
        events=events,
        accounts=offer_columns(data.accounts, local_spec.accounts) if local_spec.accounts else None,
    )


def negotiate_terms(offers: list[FeatureOffer], seed: int, rounds: int) -> TrainingTerms:
    """Select the columns that every branch can use, and the periods of the shortest history."""
    first, shortest = offers[0], max(offers, key=lambda offer: offer.start)
    numbers = _intersect_lists([offer.numbers for offer in offers])
    events = []
    for name, table in first.events.items():
        tables = [other.events[name] for other in offers if name in other.events]
        if [other.is_activity for other in tables] == [table.is_activity] * len(offers):
            spec = EventFeatureSpec(
                name=name,
                is_activity=table.is_activity,
                is_snapshot=table.is_snapshot,
                has_extended_features=True,
                **dict(_select_common_columns(tables)),
            )
            events.append(spec)
    accounts = [other.accounts for other in offers if other.accounts]
    feature_spec = FeatureSpec(
        has_transactions=all(other.has_transactions for other in offers),
        has_shocks=any(other.has_shocks for other in offers),
        history_start=shortest.start,
        link_kinds=_select_most_frequent([other.link_kinds for other in offers], LINK_SLOT_COUNT),
        products=_select_most_frequent([other.products for other in offers], PRODUCT_SLOT_COUNT),
        referral_pattern=REFERRAL_PATTERN,
        numbers=numbers,
        dated=[name for name in numbers if any(name in other.dated for other in offers)],
        levels=_select_common_levels([other.levels for other in offers]),
        dates=_intersect_dates([other.dates for other in offers]),
        events=events,
        accounts=_select_common_columns(accounts) if len(accounts) == len(offers) else None,
    )
    periods = shortest.model_dump(include={"validation", "test"})
    return TrainingTerms(vocabulary=feature_spec, seed=seed, rounds=rounds, **periods)


def align_split(local_split: TemporalSplit, terms: TrainingTerms, data: Dataset) -> TemporalSplit:
    """Apply the periods of `terms`, so that no branch trains on another's evaluation period."""
    start = terms.validation[0]
    train = [cutoff for cutoff in local_split.finished if data.rule.get_label_time(cutoff) <= start]
    return replace(local_split, train=train, validation=terms.validation, test=terms.test)


def align_feature_spec(local_spec: FeatureSpec, terms: TrainingTerms) -> FeatureSpec:
    """Return the common feature spec, with this branch's reason for each excluded column."""
    common_spec = terms.vocabulary
    unused_names = [name for name in local_spec.used_names if name not in common_spec.used_names]
    reasons = dict.fromkeys(unused_names, "the branches do not all share it")
    return common_spec.model_copy(update={"left_out": local_spec.left_out | reasons})


def suppress_rare_moments(moments: np.ndarray, values: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Zero the moments of features that fewer than `MIN_CLIENTS` clients have, to avoid a leak."""
    client_counts = pd.DataFrame(np.nan_to_num(values) != 0).groupby(nodes).any().sum().to_numpy()
    return np.where((client_counts == 0) | (client_counts >= MIN_CLIENTS), moments, 0)


def _select_common_columns(tables: list[EventTableOffer]) -> TableColumns:
    return TableColumns(
        measures=_intersect_lists([table.measures for table in tables]),
        levels=_select_common_levels([table.levels for table in tables]),
        dates=_intersect_dates([table.dates for table in tables]),
    )


def _intersect_dates(offered: list[dict[str, bool]]) -> dict[str, bool]:
    return dict(item for item in offered[0].items() if all(item in d.items() for d in offered))


def _intersect_lists(lists: list[list[str]]) -> list[str]:
    return [name for name in lists[0] if all(name in other for other in lists)]


def _count_common_values(values: pd.Series, nodes: pd.Series) -> dict:
    counts = nodes.groupby(values).agg(["size", "nunique"])
    return counts["size"][counts["nunique"] >= MIN_CLIENTS].nlargest(_MAX_OFFERED_NAMES).to_dict()


def _select_common_levels(counts: list[dict[str, dict[str, int]]]) -> dict[str, list[str]]:
    """Return the most frequent values of each text column that every branch offers."""
    levels = {
        name: _select_most_frequent([offered.get(name, {}) for offered in counts], MAX_LEVEL_COUNT)
        for name in counts[0]
    }
    return {name: values for name, values in levels.items() if values}


def _select_most_frequent(counts: list[dict[str, int]], limit: int) -> list[str]:
    if not all(counts):
        return []
    total = sum(map(Counter, counts), Counter[str]())
    return sorted(total, key=lambda name: (-total[name], name))[:limit]
