"""The facts of the built-in topics, most informative first within a topic.

No two topics state the same quantity, and no sentence names another client.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from churnviz.data.dataset import slice_events
from churnviz.data.labels import get_exits
from churnviz.data.timestamps import DAY
from churnviz.features import topics
from churnviz.graph.snapshot import find_referral_kinds
from churnviz.learn.explanations.facts import (
    Fact,
    ScoredClients,
    compare_counts,
    compare_values,
    compute_median,
    restrict_case,
    select_text,
)

MIN_PRODUCT_FRACTION = 0.1
MIN_COMMUNITY_SIZE = 50
"""Below this size, the feature `group_left` is too far shrunk towards the mean to be quoted."""


def iter_topic_facts(clients: ScoredClients) -> Iterator[Fact]:
    """Yield the facts of the topics whose features `clients` has."""
    for key, iter_facts in (
        ("days_silent", _iter_activity_facts),
        ("tenure", _iter_tenure_facts),
        ("paid_all", _iter_money_facts),
        ("products_all", _iter_product_facts),
        ("peer_left", _iter_peer_facts),
        ("shock", _iter_shock_facts),
        ("partners_window", _iter_link_facts),
        ("exit_days", _iter_contact_exit_facts),
        ("degree", _iter_network_facts),
    ):
        if key in clients:
            yield from iter_facts(clients)


def _round_days(days: np.ndarray) -> np.ndarray:
    return np.maximum(days.round(), 1)


def _mask_observed(clients: ScoredClients, period_count: int) -> np.ndarray:
    """Return whether each client was first active at least `period_count` periods ago."""
    data = clients.data
    return clients["days_seen"] * DAY >= data.end - data.rule.calendar.shift(
        data.end, -period_count
    )


def _iter_activity_facts(clients: ScoredClients) -> Iterator[Fact]:
    if topics.SILENCE not in clients.features_by_topic:  # The data has only snapshots.
        return
    period, _, long = clients.span_labels
    total, silent = clients["active_days_all"], _round_days(clients["days_silent"])
    gap, typical = _round_days(clients["usual_gap"]), compute_median(silent)
    lead = t"Last active {silent:day} ago"
    case = restrict_case(total >= 4, compare_values(silent, gap))
    yield Fact(topics.SILENCE, case, lead + t"; usually active every {gap:day}", is_monotonic=True)
    case = compare_values(silent, typical)
    yield Fact(
        topics.SILENCE, case, lead + t"; the typical client, {typical:day} ago", is_monotonic=True
    )
    yield Fact(topics.SILENCE, restrict_case(total == 0), t"No activity on record")

    recent = clients["active_days_window"]
    previous = clients["active_days_double"] - recent
    change = select_text(recent < previous, "down", "up")
    case = restrict_case(
        _mask_observed(clients, 2) & (abs(recent - previous) > 1), compare_values(recent, previous)
    )
    lead = t"Active on {recent:day} in the last {period}"
    yield Fact(
        topics.TREND, case, lead + t", {change} from {previous:count} in the {period} before"
    )

    for count, span in ((total, "in all"), (clients["active_days_long"], f"in the last {long}")):
        typical = compute_median(count)
        text = t"Active on {count:day} {span}; the typical client, on {typical:count}"
        yield Fact(
            topics.ACTIVITY_LEVEL, restrict_case(total > 0, compare_values(count, typical)), text
        )

    longest = _round_days(clients["longest_gap"])
    typical = compute_median(longest[total > 1])
    case = restrict_case(total > 1, compare_values(longest, typical))
    text = t"Longest break in activity was {longest:day}; the typical client's, {typical:count}"
    yield Fact(topics.REGULARITY, case, text)

    year_ago = clients["year_ago"]
    text = t"A year ago, was active on {year_ago:day} in the following {period}"
    yield Fact(topics.SEASON, 2 * np.sign(year_ago) - 1, text)


def _iter_tenure_facts(clients: ScoredClients) -> Iterator[Fact]:
    days_seen = clients["days_seen"] if "days_seen" in clients else np.nan  # noqa: SIM401
    tenure = clients["tenure"]
    for verb, days in (
        ("Joined", tenure),
        ("First seen", np.where(np.isnan(tenure), days_seen, np.nan)),
    ):
        case, days = compare_values(days, compute_median(days)), _round_days(days)
        for mask in (days < 90, (days >= 90) & (days < 730), days >= 730):
            yield Fact(topics.TENURE, restrict_case(mask, case), t"{verb} {days:duration} ago")


def _iter_money_facts(clients: ScoredClients) -> Iterator[Fact]:
    """The money features exclude automatic postings, and include imputed amounts.

    Money going out and none coming in are one story, which the sentence on money out tells.
    """
    data, calendar = clients.data, clients.data.rule.calendar
    period, _, long = clients.span_labels
    rows = slice_events(data.transactions, calendar.shift(data.end, -4), data.end)

    def annotate_clients(row_mask: pd.Series, text: str) -> pd.Categorical:
        counts = np.bincount(rows["node"][row_mask], minlength=len(data.nodes))
        return select_text(counts[clients.rows["node"]] > 0, text)

    is_observed, earlier = _mask_observed(clients, 4), calendar.describe(3)
    is_recent = rows["time"] >= calendar.shift(data.end, -1)
    inflow_count = np.bincount(
        rows["node"][is_recent & (rows["amount"] > 0)], minlength=len(data.nodes)
    )
    is_draining = (inflow_count[clients.rows["node"]] == 0) & (clients["taken_window"] > 0)
    is_draining &= clients["paid_all"] > 0
    for topic, key, verb, has_sign in (
        (topics.MONEY_IN, "paid", "Paid in", rows["amount"] > 0),
        (topics.MONEY_OUT, "taken", "Withdrew or returned", rows["amount"] < 0),
    ):
        recent, total = clients[f"{key}_window"], clients[f"{key}_long"]
        if not total.any():
            continue
        is_imputed = has_sign & rows["filled"] & ~rows["automatic"]
        note = annotate_clients(has_sign & rows["automatic"], ", automatic postings aside")
        about = annotate_clients(is_imputed & is_recent, "about ")
        lead = t"{verb} {about}{recent:money} in the last {period}{note}"
        usual = (total - recent) / 3
        case = restrict_case(is_observed & (usual > 0), compare_values(recent, usual))
        text = t", against about {usual:money} per {period} in the {earlier} before"
        suffix = select_text(is_draining & (topic == topics.MONEY_OUT), "; paid in nothing")
        yield Fact(topic, case, lead + text + t"{suffix}", group=topics.MONEY_OUT)
        about = annotate_clients(is_imputed, "about ")
        long_lead = t"{verb} {about}{total:money} in the last {long}{note}"
        for amount, text, ending in ((recent, lead, suffix), (total, long_lead, "")):
            typical = compute_median(amount)
            text += t"; the typical client, {typical:money}{ending}"
            yield Fact(topic, compare_values(amount, typical), text, group=topics.MONEY_OUT)


def _iter_product_facts(clients: ScoredClients) -> Iterator[Fact]:
    count = clients["products_all"]
    typical = compute_median(count)
    text = t"Has used {count:product}; the typical client, {typical:count}"
    case = compare_counts(count, typical)
    yield Fact(topics.PRODUCTS, restrict_case(case != 0, case), text)
    for feature in clients.features:
        if feature.key.removeprefix("product_").isdigit():
            fraction = clients[feature.key].round(3)
            typical = compute_median(fraction)
            case = restrict_case(
                fraction >= MIN_PRODUCT_FRACTION, compare_values(fraction, typical)
            )
            text = t"{feature.title} is {fraction:percent}; the typical client's, {typical:percent}"
            yield Fact(topics.PRODUCTS, case, text, has_priority=False)


def _iter_peer_facts(clients: ScoredClients) -> Iterator[Fact]:
    ratio = clients["peer_left"].round(1)
    text = (
        t"Users of the same products have lately left at about {ratio:number} times the usual rate"
    )
    yield Fact(topics.PEERS, compare_values(ratio, 1), text, is_monotonic=True)


def _iter_shock_facts(clients: ScoredClients) -> Iterator[Fact]:
    exposure, latest = clients["shock_exposure"], clients["shock"]
    days = _round_days((1 - np.where(exposure, exposure, latest)) * clients.data.rule.calendar.days)
    text = t"The policy shock of {days:day} ago "
    yield Fact(topics.SHOCKS, restrict_case(exposure > 0), text + t"affects them")
    case = restrict_case((latest > 0) & (exposure == 0))
    yield Fact(topics.SHOCKS, case, text + t"spares their products")


def _iter_link_facts(clients: ScoredClients) -> Iterator[Fact]:
    count, period = clients["partners_window"], clients.span_labels[0]
    typical = compute_median(count)
    yield Fact(
        topics.LINK_ACTIVITY,
        compare_counts(count, typical),
        t"In touch with {count:contact} in the last {period}; "
        t"the typical client, with {typical:count}",
    )


def _iter_contact_exit_facts(clients: ScoredClients) -> Iterator[Fact]:
    period, double, _ = clients.span_labels
    # The features date an exit by when it became known.
    exits, topic = get_exits(clients.data), topics.CONTACT_EXITS
    verb = "became known to have left" if (exits["known"] - exits["time"] > DAY).any() else "left"
    if "referrer_left_window" in clients and find_referral_kinds(clients.data.metadata.link_kinds):
        case = restrict_case(clients["referrer_left_window"] > 0)
        yield Fact(topic, case, t"The client who referred them {verb} in the last {period}")
    count, days = clients["exits_double"], _round_days(clients["exit_days"])
    text = t"{count:contact} {verb} in the last {double}, the latest {days:day} ago"
    yield Fact(topic, restrict_case(count > 1), text)
    yield Fact(topic, restrict_case(count == 1), t"A contact {verb} {days:day} ago")
    yield Fact(topic, restrict_case(count == 0), t"No contact {verb} in the last {double}")


def _iter_network_facts(clients: ScoredClients) -> Iterator[Fact]:
    degree, period = clients["degree"], clients.span_labels[0]
    typical = compute_median(degree)
    text = t"Has {degree:current contact}; the typical client, {typical:count}"
    yield Fact(topics.POSITION, compare_counts(degree, typical), text)

    days = _round_days(clients["mean_days_silent"])
    typical = compute_median(days)
    yield Fact(
        topics.CONTACTS,
        compare_values(days, typical),
        t"Their contacts were last active about {days:day} ago; "
        t"the typical client's, {typical:day} ago",
        is_monotonic=True,
    )
    fraction = clients["outside_contacts"]
    case = restrict_case(fraction > 0, compare_values(fraction, compute_median(fraction)))
    yield Fact(topics.CONTACTS, case, t"{fraction:percent} of their contacts are not clients")

    # As on the Communities tab, members are scored clients. `community_size` counts all nodes.
    community = clients.rows["community"].to_numpy()
    size = np.bincount(community + 1)[community + 1]
    is_quotable = (community >= 0) & (size >= MIN_COMMUNITY_SIZE)
    for fraction, group in (
        (np.where(is_quotable, clients["group_left"], np.nan), t"their community of {size:client}"),
        (np.maximum(clients["far_left"], 0), t"their contacts' contacts"),
    ):
        fraction = fraction.round(3)
        typical = compute_median(fraction)
        yield Fact(
            topics.NEARBY_EXITS,
            compare_values(fraction, typical),
            t"About {fraction:percent} of "
            + group
            + t" left in the last {period}; for the typical client, {typical:percent}",
            is_monotonic=True,
        )
