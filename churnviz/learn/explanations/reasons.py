"""Selects each client's reasons: the facts of three different topics that move their risk most."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churnviz.data.memory_map import iter_slices
from churnviz.features import topics
from churnviz.learn.explanations.column_facts import iter_attribute_facts
from churnviz.learn.explanations.facts import Fact, ScoredClients
from churnviz.learn.explanations.table_facts import iter_table_facts
from churnviz.learn.explanations.topic_facts import iter_topic_facts
from churnviz.learn.models.base import BASE_VALUE_COLUMN

REASON_COUNT = 3
REASON_SEPARATOR = " | "
LOWERS_RISK_SUFFIX = " (lowers the risk)"
_BATCH_SIZE = 50_000
"""Sorting and formatting take about a kilobyte for each client."""

_SUBSTITUTE_TOPICS = {
    topics.EVENT_SEQUENCE: [topics.TREND],
    topics.NEIGHBOURS: [topics.LINK_ACTIVITY, topics.PRODUCTS],
    topics.CONTACTS: [topics.CONTACTS, topics.PEERS],
}
"""A network's learned state has no facts, so it counts towards the first of these that has."""


def list_facts(clients: ScoredClients) -> list[Fact]:
    return [*iter_topic_facts(clients), *iter_attribute_facts(clients), *iter_table_facts(clients)]


def get_reason_topic(topic: str, facts: list[Fact]) -> str:
    """Return the topic whose facts describe the contribution of `topic`."""
    described = {fact.topic for fact in facts}
    return next((name for name in _SUBSTITUTE_TOPICS.get(topic, []) if name in described), topic)


def select_facts(contributions: pd.DataFrame, facts: list[Fact]) -> tuple[np.ndarray, np.ndarray]:
    """Return [client, reason] indices into `facts` (-1 for none), and their contributions.

    Topics with an explanatory fact come first: those in the direction of the client's total, then
    the others, each by magnitude. Topics with a fact that is merely true fill any remainder. Of
    the topics in one group, only the first is used.
    """
    by_topic: dict[str, np.ndarray] = {}
    for name, column in contributions.drop(columns=BASE_VALUE_COLUMN).items():
        topic = get_reason_topic(str(name), facts)
        by_topic[topic] = by_topic.get(topic, 0) + column.to_numpy(np.float32)
    values = np.column_stack(list(by_topic.values()))
    indices, weights = np.full(values.shape, -1, np.int16), np.full_like(values, -1)
    for index, fact in enumerate(facts):
        if fact.topic in by_topic:
            k = list(by_topic).index(fact.topic)
            weight = _weigh_fact(fact, by_topic[fact.topic])
            is_better = weight > weights[:, k]
            if fact.has_priority:
                is_better &= weights[:, k] <= 0
            indices[is_better, k], weights[is_better, k] = index, weight[is_better]
    group_by_topic = {fact.topic: fact.group for fact in facts}
    groups = np.array([group_by_topic.get(topic) or topic for topic in by_topic])
    batches = iter_slices(len(values), _BATCH_SIZE)
    selections = [_rank_topics(indices[r], values[r], weights[r], groups) for r in batches]
    return np.vstack([pair[0] for pair in selections]), np.vstack([pair[1] for pair in selections])


def _rank_topics(
    indices: np.ndarray, values: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `select_facts`, from each topic's best fact as [client, topic]."""
    is_aligned = (values >= 0) == (values.sum(axis=1, keepdims=True) >= 0)
    order = np.lexsort((-abs(values), ~is_aligned, -np.sign(weights)), axis=1)
    indices = np.take_along_axis(indices, order, axis=1)
    for group in np.unique(groups):
        if (is_member := groups == group).sum() > 1:
            is_member = is_member[order]
            indices[is_member & (is_member.cumsum(axis=1, dtype=np.int16) > 1)] = -1
    kept = np.argsort(indices < 0, axis=1, kind="stable")[:, :REASON_COUNT]
    order = np.take_along_axis(order, kept, axis=1)
    return np.take_along_axis(indices, kept, axis=1), np.take_along_axis(values, order, axis=1)


def format_reasons(contributions: pd.DataFrame, facts: list[Fact], currency: str) -> pd.Series:
    """Return one text per row of `contributions`."""
    indices, values = select_facts(contributions, facts)
    batches = (
        _format_batch(indices[rows], values[rows], rows.start, facts, currency)
        for rows in iter_slices(len(indices), _BATCH_SIZE)
    )
    return pd.concat(batches, ignore_index=True)


def _format_batch(
    indices: np.ndarray, values: np.ndarray, first_row: int, facts: list[Fact], currency: str
) -> pd.Series:
    reasons = pd.Series("", range(len(indices)), "str")
    for position, (selected, value) in enumerate(zip(indices.T, values.T, strict=True)):
        groups = pd.Series(selected).groupby(selected).indices
        chunks = [
            facts[k].format_rows(first_row + rows, currency)
            if k >= 0
            else pa.nulls(len(rows), pa.string())
            for k, rows in groups.items()
        ]
        order = np.argsort(np.concatenate(list(groups.values())))
        sentences = pc.replace_substring(pa.chunked_array(chunks), REASON_SEPARATOR, " / ")
        texts = pd.Series(sentences.take(order), dtype="str")
        texts = texts.mask(value < 0, texts + LOWERS_RISK_SUFFIX)
        reasons += (REASON_SEPARATOR * (position > 0) + texts).fillna("")
    return reasons


def _weigh_fact(fact: Fact, contribution: np.ndarray) -> np.ndarray:
    """Return how much of `contribution` `fact` explains: 0 if it is only true, NaN if not even so.

    That is the size of the mean contribution among the clients of whom it says the same, if the
    fact is notable and that mean has the sign of the client's own. So "more products than most" is
    no reason for a higher risk where the model generally takes it for a lower one.
    """
    case_mean = pd.Series(contribution).groupby(fact.case).transform("mean").to_numpy()
    is_explanatory = (fact.case != 0) & (case_mean * contribution > 0)
    if fact.is_monotonic:
        is_explanatory &= fact.case * contribution > 0
    return abs(case_mean) * is_explanatory
