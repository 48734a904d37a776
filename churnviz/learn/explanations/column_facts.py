"""The facts of the numbers and categories in the clients table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from churnviz.data.sensitive_columns import is_age_column
from churnviz.features import topics
from churnviz.features.block import Feature
from churnviz.learn.explanations.facts import (
    Fact,
    ScoredClients,
    compare_values,
    compute_median,
    restrict_case,
    select_text,
)


def iter_attribute_facts(clients: ScoredClients) -> Iterator[Fact]:
    for topic, features in clients.features_by_topic.items():
        is_date = features[0].key.startswith("date:")
        column = topic.removeprefix(topics.ATTRIBUTE_PREFIX)
        if column != topic and not (is_date or is_age_column(column)):
            yield from _iter_column_facts(clients, topic, features)


def _iter_column_facts(
    clients: ScoredClients, topic: str, features: list[Feature]
) -> Iterator[Fact]:
    """See `features.attributes` for the keys."""
    column, value = topic.removeprefix(topics.ATTRIBUTE_PREFIX), clients[features[0].key]
    if features[0].key.startswith("level:"):
        level = np.zeros(len(value), np.int8)
        for index, feature in enumerate(features, start=1):
            level[clients[feature.key] > 0] = index
        titles = [f"{column} is blank or rare", *(feature.title for feature in features)]
        yield Fact(topic, level + 1, t"{pd.Categorical(titles).take(level)}")
        return
    lead = t"{column} is {value:number}"
    if len(features) > 1:
        step = clients[features[1].key]
        change, previous = select_text(step > 0, "up", "down"), value - step
        case = restrict_case(step != 0, np.sign(step))
        yield Fact(topic, case, lead + t", {change} from {previous:number}")
    typical = compute_median(value)
    text = lead + t"; the typical client's is {typical:number}"
    yield Fact(topic, compare_values(value, typical), text)
    yield Fact(topic, restrict_case(np.isnan(value)), t"{column} is blank")
