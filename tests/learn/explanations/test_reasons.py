import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from churnviz.data.labels import get_exits
from churnviz.data.schema import TRANSACTIONS
from churnviz.data.timestamps import DAY
from churnviz.features import topics
from churnviz.features.snapshot import build_feature_snapshot
from churnviz.features.spec import choose_feature_spec
from churnviz.features.timeline import Timeline
from churnviz.formatting import format_column_label
from churnviz.learn.explanations.facts import Fact, ScoredClients
from churnviz.learn.explanations.reasons import REASON_SEPARATOR, format_reasons, list_facts
from churnviz.learn.models.base import BASE_VALUE_COLUMN


def build_clients(data):
    spec = choose_feature_spec(data)
    timeline = Timeline.from_dataset(data, spec)
    snapshot = build_feature_snapshot(data, timeline, get_exits(data), data.end, spec, 0)
    features = [feature for group in snapshot.features.values() for feature in group]
    return ScoredClients(data, snapshot.rows, features, snapshot.values)


def list_sentences(clients):
    """Return every sentence that could be said of each client, indexed by node."""
    parts = []
    for fact in list_facts(clients):
        rows = np.flatnonzero(~np.isnan(fact.case))
        nodes = clients.rows["node"].to_numpy()[rows]
        parts.append(pd.Series(fact.format_rows(rows, "").to_pylist(), nodes, "str"))
    return pd.concat(parts)


def compute_expected_values(clients):
    """Map a pattern with one number to that number for each node, from the raw events."""
    data, days = clients.data, clients.data.rule.days
    own, links = data.transactions.query("not automatic"), data.links
    active = pd.concat([own, links.rename(columns={"source": "node"})])
    active = active.assign(day=active["time"] // DAY)
    contacts = pd.concat([links, links.rename(columns={"source": "target", "target": "source"})])
    contacts = contacts.query("source != target").rename(columns={"source": "node"})
    last_times = active.groupby(["node", "day"])["time"].max()

    def group_periods(table, first, last=0):
        start, stop = (data.end - count * days * DAY for count in (first, last))
        return table[table["time"].between(start, stop - 1)].groupby("node")

    community = clients.rows.set_index("node")["community"]
    expected = {
        "^Last active # day": ((data.end - active.groupby("node")["time"].max()) / DAY).clip(1),
        "^Active on # days? in all": active.groupby("node")["day"].nunique(),
        f"^Active on # days? in the last {days} ": group_periods(active, 1)["day"].nunique(),
        f"^Active on # days? in the last {4 * days} ": group_periods(active, 4)["day"].nunique(),
        "^Active on .* from # in": group_periods(active, 2, 1)["day"].nunique(),
        "^Longest break in activity was #": (
            last_times.groupby("node").diff().groupby("node").max() / DAY
        ).clip(1),
        "^Has used # product": own.query("product >= 0").groupby("node")["product"].nunique(),
    }
    for verb, sign in (("Paid in", 1), ("Withdrew or returned", -1)):
        money = own.assign(amount=(sign * own["amount"]).clip(0))
        for count in (1, 4):
            pattern = f"^{verb} (?:about )?# in the last {count * days} "
            expected[pattern] = group_periods(money, count)["amount"].sum()
        expected[f"^{verb} .* against about # per"] = group_periods(money, 4, 1)["amount"].sum() / 3
    if len(links):
        expected["^In touch with # contact"] = group_periods(contacts, 1)["target"].nunique()
        expected["community of # clients"] = community.map(community.value_counts())
    return expected


def assert_sentences_match_events(clients):
    sentences = list_sentences(clients)
    assert not sentences.str.contains(r"\b(?:nan|inf)\b|–").any()
    for pattern, expected in compute_expected_values(clients).items():
        texts = sentences.str.extract(pattern.replace("#", r"([\d,.]+|nothing)"))[0].dropna()
        stated = texts.replace("nothing", "0").str.replace(",", "").astype(float)
        assert len(stated), pattern
        expected = expected.reindex(stated.index).fillna(0)
        np.testing.assert_allclose(stated, expected, rtol=1e-5, atol=0.51, err_msg=pattern)


@pytest.fixture(scope="module")
def clients(small_run):
    """The small bank, where every credit to a third of the clients is an automatic posting."""
    data = small_run.dataset()
    rows = data.transactions
    rows = rows.assign(automatic=(rows["node"] % 3 == 0) & (rows["amount"] > 0))
    return build_clients(data.replace_events(TRANSACTIONS, rows))


def test_sentences_match_the_raw_events(clients):
    assert_sentences_match_events(clients)


def test_no_payment_is_denied_to_a_client_with_an_automatic_credit(clients):
    data, sentences = clients.data, list_sentences(clients)
    credited = data.transactions.query("amount > 0 and time >= @data.end - 30 * @DAY")["node"]
    denials = sentences[
        sentences.str.startswith("Paid in nothing") & sentences.index.isin(credited)
    ]
    assert len(denials) and denials.str.contains("automatic postings aside").all()


def test_age_is_a_feature_but_never_a_fact(clients):
    data, age = clients.data, clients.data.attributes["age"]
    ages = {
        "age_years": age,
        "age_range": pd.Series(np.where(age < 45, "young", "old"), age.index, "str"),
        "senior_citizen": 1.0 * (age > 64),
        "birthdate": (pd.Timestamp("2025") - pd.to_timedelta(365 * age, "D")).dt.as_unit("us"),
    }
    attributes = data.attributes.assign(**ages, handset_age=age / 10)
    clients = build_clients(replace(data, attributes=attributes))
    age_topics = {topics.ATTRIBUTE_PREFIX + format_column_label(name) for name in ("age", *ages)}
    fact_topics = {fact.topic for fact in list_facts(clients)}
    assert age_topics <= set(clients.features_by_topic) and not age_topics & fact_topics
    assert f"{topics.ATTRIBUTE_PREFIX}Handset age" in fact_topics


def test_data_without_amounts_has_no_sentence_about_money(clients):
    data = clients.data.replace_events(TRANSACTIONS, clients.data.transactions.assign(amount=0.0))
    fact_topics = {fact.topic for fact in list_facts(build_clients(data))}
    assert not fact_topics & {topics.MONEY_IN, topics.MONEY_OUT}


def test_each_client_gets_three_reasons_about_different_quantities(clients, small_run):
    contributions = small_run.sql(
        "SELECT * EXCLUDE (node, model) FROM contributions WHERE model = 'tgn' ORDER BY node"
    ).dropna(axis="columns")
    texts = format_reasons(contributions, list_facts(clients), "€")
    assert texts.str.contains("Paid in €").any()
    for text in texts:
        subjects = {re.split("[;,] ", reason)[0] for reason in text.split(REASON_SEPARATOR)}
        assert len(subjects) == 3, text
        assert len(re.findall("Paid in|Withdrew", text)) <= 1, text


def test_a_product_count_next_to_the_typical_one_is_no_fact(clients):
    counts = list_sentences(clients).str.extract(r"^Has used (\d+) .* client, (\d+)").dropna()
    assert counts.astype(int).diff(axis="columns")[1].abs().min() == 2


def test_only_the_strongest_topic_of_a_group_is_a_reason():
    groups = {"a": "x", "b": "x", "c": "", "d": ""}
    facts = [Fact(name, np.ones(2), t"{name}", group=group) for name, group in groups.items()]
    contributions = pd.DataFrame(
        [[0, 5, 4, 3, 2], [0, 2, 3, 5, 1]], columns=[BASE_VALUE_COLUMN, *groups]
    )
    assert format_reasons(contributions, facts, "").tolist() == ["a | c | d", "c | b | d"]


def test_a_fact_that_is_not_notable_or_points_the_other_way_is_skipped():
    """For the last client, "a" is typical, and "b" is a value that generally lowers the risk."""
    name = np.array(["high", "low", "low"], object)
    facts = [
        Fact("a", np.array([1.0, -1, 0]), t"a"),
        Fact("b", np.array([1.0, -1, -1]), t"b is {name}"),
        *(Fact(topic, np.array([1.0, -1, 1]), t"{topic} | {topic}") for topic in "cde"),
    ]
    contributions = pd.DataFrame(
        [[0, 5, 4, 3, 2, 1], [0, -5, -9, -3, -2, -1], [0, 5, 4, 1, 2, 3]],
        columns=[BASE_VALUE_COLUMN, *"abcde"],
    )
    assert format_reasons(contributions, facts, "").tolist() == [
        "a | b is high | c / c",
        "b is low (lowers the risk) | a (lowers the risk) | c / c (lowers the risk)",
        "e / e | d / d | c / c",
    ]
    only = [replace(facts[0], case=np.array([1, np.nan, 1]))]
    assert format_reasons(contributions, only, "").tolist() == ["a", "", "a"]
