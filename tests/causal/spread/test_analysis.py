import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from benchmarks.spread_worlds import CLOSURE, START, create_dataset, simulate_spread_scenario
from churnviz.causal.spread import analyse_spread, checks
from churnviz.causal.spread.paper_rates import compute_paper_rates
from churnviz.causal.spread.periods import SpreadPeriods
from churnviz.causal.spread.statistics import (
    compute_expected_homophily,
    compute_homophily,
    compute_mantel_haenszel,
    estimate_rate,
)
from churnviz.data.calendar import Calendar
from churnviz.data.labels import get_exits
from churnviz.data.rule import ChurnRule
from churnviz.data.schema import LINKS
from churnviz.data.timestamps import DAY, NEVER, format_iso_date
from churnviz.errors import InputError
from churnviz.workspace.spread_settings import SpreadSettings

INACTIVITY = ChurnRule("inactivity", 90)
FAST_SETTINGS = SpreadSettings(draws=30)
REFERRAL_SETTINGS = SpreadSettings(kind="referral", draws=20)


@pytest.fixture(scope="module")
def spreading_data():
    return simulate_spread_scenario("spreading", 3_000, seed=0)


def analyse_to_json(data, settings=FAST_SETTINGS):
    return json.loads(analyse_spread(data, settings).model_dump_json())


@pytest.fixture(scope="module")
def spreading_result(spreading_data):
    return analyse_to_json(spreading_data)


@pytest.fixture(scope="module")
def null_case():
    """A data set without spread, and its analysis."""
    data = simulate_spread_scenario("nothing", 4_000, 0)
    return data, analyse_to_json(data)


def make_referral_dataset(closed_day, source, target):
    """Every client and every referral exists from the start."""
    closed = np.where(closed_day < 365, START + closed_day * DAY, NEVER)
    links = pd.DataFrame({"source": source, "target": target, "time": START, "kind": 1})
    purchases = pd.DataFrame({"node": [0], "time": START})
    return create_dataset(np.full(len(closed), START - DAY), closed, links, purchases, CLOSURE)


@pytest.mark.parametrize("rule", [CLOSURE, INACTIVITY], ids=lambda rule: rule.kind)
@pytest.mark.parametrize(
    ("scenario", "verdict"),
    [
        ("nothing", "none"),
        ("come_and_go", "none"),
        ("shared_risk", "clustered"),
        ("local_shocks", "clustered"),
        ("spreading", "spreading"),
    ],
)
def test_each_scenario_gets_its_verdict(scenario, verdict, rule):
    assert analyse_to_json(simulate_spread_scenario(scenario, 8_000, 0, rule))["verdict"] == verdict


@pytest.mark.parametrize(
    ("scenario", "seed", "verdict"),
    # With seed 6, the shared risk is significant even within communities.
    [("referral_spreading", 0, "spreading"), ("shared_risk", 6, "clustered")],
)
def test_referrals_alone_get_the_verdict_of_the_scenario(scenario, seed, verdict):
    data = simulate_spread_scenario(scenario, 12_000, seed, referred_fraction=0.6)
    assert analyse_spread(data, REFERRAL_SETTINGS).verdict == verdict


def test_the_demo_spreads_along_referrals(demo_run):
    """With seed 1, one partition at the finest resolution is inconclusive."""
    analysis = analyse_spread(demo_run.dataset(), replace(REFERRAL_SETTINGS, seed=1))
    assert analysis.verdict == "spreading"


def test_a_check_without_comparable_clients_gives_too_little_data():
    """Disjoint pairs: a client's only contact is also their whole community."""
    closed = np.random.default_rng(0).integers(0, 1_500, 3_000)
    closed[1::4] = closed[::4] + 30
    data = make_referral_dataset(closed, np.arange(0, 3_000, 2), np.arange(1, 3_000, 2))
    analysis = analyse_spread(data, FAST_SETTINGS)
    assert analysis.like_with_like.passed
    assert analysis.within_communities.outcome == "too little data"
    assert (analysis.verdict, analysis.lacking) == ("too_little_data", "power")
    assert analysis.adjusted_lift is None and "cannot be said" in analysis.sentence


def test_random_links_of_another_kind_do_not_hide_a_shared_risk():
    data = simulate_spread_scenario("shared_risk", 4_000, 0)
    source, target = np.random.default_rng(0).integers(0, 4_000, (2, 60_000), np.int32)
    noise = data.links[:1].loc[[0] * 60_000].assign(source=source, target=target, kind=np.int16(1))
    data = data.replace_events(LINKS, pd.concat([noise, data.links], ignore_index=True))
    assert analyse_spread(data, SpreadSettings(kind="call", draws=20)).verdict == "clustered"


@pytest.mark.parametrize("rule", [CLOSURE, INACTIVITY], ids=lambda rule: rule.kind)
@pytest.mark.parametrize(("kind", "strength"), [(None, 1), ("call", 3), ("referral", 1)])
def test_the_lift_equals_brute_force(rule, kind, strength):
    data = simulate_spread_scenario("spreading", 1_200, 1, rule)
    data = data.replace_events(LINKS, data.links.assign(kind=np.int16(data.links.index % 20 == 0)))
    result = analyse_to_json(data, SpreadSettings(30, kind, strength, draws=20))
    assert not result["lasting_links"]

    events = pd.concat([data.transactions, data.links.rename(columns={"source": "node"})])
    exit_table = get_exits(data)

    def get_outcomes(start):
        if rule.kind == "closure":
            present = set(data.nodes.index.drop(data.closures.query("closed_at < @start")["node"]))
        else:
            ended = exit_table[exit_table["time"] < start].groupby("node")["time"].max()
            last = events[events["time"] < start].groupby("node")["time"].max()
            present = set(last.index[last > ended.reindex(last.index).fillna(0)])
        return present, present & set(
            exit_table.loc[exit_table["time"].between(start, start + 30 * DAY - 1), "node"]
        )

    client_count = churner_count = expected = 0
    for start in range(result["start"], result["stop"] - 30 * DAY, 30 * DAY):
        links = data.links.query("time < @start and (kind == 1 or time >= @start - 90 * @DAY)")
        links = links if kind is None else links[links["kind"] == (kind == "referral")]
        edges = pd.Series(map(frozenset, zip(links["source"], links["target"], strict=True)))
        edges = [tuple(pair) for pair, n in edges.value_counts().items() if n >= strength]
        churners = get_outcomes(start)[1]
        present, churning = get_outcomes(start + 30 * DAY)
        exposed = present & {a for pair in edges for a, b in (pair, pair[::-1]) if b in churners}
        client_count, churner_count = (
            client_count + len(exposed),
            churner_count + len(exposed & churning),
        )
        expected += len(exposed) * len(churning) / len(present)
    assert (result["lagged"]["clients"], result["lagged"]["left"]) == (client_count, churner_count)
    assert result["lift"] == pytest.approx(churner_count / expected)


def test_a_rule_in_months_counts_churn_by_calendar_month_without_deaths(spreading_data):
    is_death = spreading_data.closures.index % 4 == 0
    closures = spreading_data.closures.assign(reason=np.where(is_death, "deceased", ""))
    data = replace(spreading_data, closures=closures, rule=ChurnRule("closure", 30, months=1))
    result = analyse_to_json(data, SpreadSettings(draws=20))
    assert (format_iso_date(result["start"]), result["periods"]) == ("2024-01-31", 11)
    assert result["exits"] == (closures["closed_at"][~is_death] >= result["start"]).sum()


def test_links_between_churners_after_the_first_exit_do_not_count(null_case):
    data, before = null_case
    churners = get_exits(data)
    new_links = pd.DataFrame(
        {"source": churners["node"][60:].to_numpy(), "target": churners["node"][:-60].to_numpy()}
    ).assign(time=churners["time"][:-60].to_numpy() + 1, kind=np.int16(0), weight=np.float32(1))
    links = pd.concat([data.links, new_links]).sort_values("time", ignore_index=True)
    result = analyse_to_json(data.replace_events(LINKS, links))
    assert (result["verdict"], result["lagged"]) == ("none", before["lagged"])


def test_links_that_are_all_old_still_count(spreading_data):
    old = spreading_data.links.assign(time=START - 2_000 * DAY)
    result = analyse_to_json(spreading_data.replace_events(LINKS, old))
    assert (result["verdict"], result["lasting_links"]) == ("spreading", True)
    assert "every earlier link counts" in " ".join(result["notes"])


def test_insufficient_data_reports_the_cause(spreading_data):
    closed = np.random.default_rng(0).integers(0, 900, 2_000)
    closed[0] = 100
    star = make_referral_dataset(closed, 0, np.arange(1, 2_000))
    cases = {
        "links": (spreading_data.replace_events(LINKS, spreading_data.links[:0]), FAST_SETTINGS),
        "periods": (spreading_data, SpreadSettings(period_days=200)),
        "exits": (simulate_spread_scenario("spreading", 80, 0), FAST_SETTINGS),
        "contacts": (spreading_data, SpreadSettings(kind="referral")),
        "room": (star, FAST_SETTINGS),
    }
    for lacking, (data, settings) in cases.items():
        result = analyse_to_json(data, settings)
        assert (result["verdict"], result["lacking"]) == ("too_little_data", lacking)
        assert result["adjusted_lift"] is result["rewired_lift"] is None
    assert "cannot be rewired" in result["sentence"]


def test_the_result_is_deterministic_for_a_seed(spreading_data, spreading_result):
    again, other = (
        analyse_to_json(spreading_data, replace(FAST_SETTINGS, seed=FAST_SETTINGS.seed + k))
        for k in (0, 1)
    )
    assert spreading_result == again
    assert spreading_result["rewired"]["lifts"] != other["rewired"]["lifts"]


def test_a_large_graph_is_rewired_on_a_stated_sample(spreading_data, spreading_result, monkeypatch):
    monkeypatch.setattr(checks, "MAX_REWIRED_EDGES", 4_000)
    result = analyse_to_json(spreading_data)
    assert result["rewired"]["edges"] == pytest.approx(4_000, rel=0.1)
    assert result["rewired_lift"] == pytest.approx(spreading_result["rewired_lift"], abs=0.1)
    assert (result["verdict"], result["lift"]) == ("spreading", spreading_result["lift"])
    assert "follows a random" in " ".join(result["notes"])


def test_breakdowns_partition_the_exposed_clients(spreading_result):
    for dimension in ("strength", "segment", "kind"):
        assert (
            sum(group["left"] for group in spreading_result["by"][dimension])
            == spreading_result["lagged"]["left"]
        )
    same, following, *_, last = (group["lift"] for group in spreading_result["by"]["lag"])
    assert (same, following) == (spreading_result["same_period"]["lift"], spreading_result["lift"])
    assert last < following / 1.3


def test_bad_settings_name_the_cause(spreading_data):
    with pytest.raises(InputError, match=r"no links of the kind 'fax'\. Its kinds are: 'call'"):
        analyse_to_json(spreading_data, SpreadSettings(kind="fax"))
    with pytest.raises(InputError, match="draws must be from 20"):
        SpreadSettings(draws=0)


def test_pooling_identical_partitions_adds_no_precision():
    stratum, exposed, churned = np.random.default_rng(0).integers(0, 2, (3, 200))
    columns = stratum, exposed > 0, churned > 0
    pooled = np.concatenate([stratum, stratum + 2]), *(np.tile(c, 2) for c in columns[1:])
    expected = compute_mantel_haenszel(*columns).model_dump()
    assert compute_mantel_haenszel(*pooled, copy_count=2).model_dump() == pytest.approx(expected)


def test_mantel_haenszel_matches_a_manual_calculation():
    """Exposed 8 of 100 and 30 of 50, against 8 of 200 and 3 of 10: a ratio of 2 in both."""
    sizes = [8, 92, 8, 192, 30, 20, 3, 7]
    stratum, exposed, churned = (
        np.repeat(values, sizes)
        for values in ([0] * 4 + [1] * 4, [True, True, False, False] * 2, [True, False] * 4)
    )
    result = compute_mantel_haenszel(stratum, exposed, churned)
    numerator, denominator = 8 * 200 / 300 + 30 * 10 / 60, 8 * 100 / 300 + 3 * 50 / 60
    dispersion = (100 * 200 * 16 - 8 * 8 * 300) / 300**2 + (50 * 10 * 33 - 30 * 3 * 60) / 60**2
    assert result.lift == pytest.approx(2)
    assert result.high == pytest.approx(
        2 * np.exp(1.96 * (dispersion / numerator / denominator) ** 0.5), 1e-4
    )
    adjusted = compute_mantel_haenszel(stratum, exposed, churned, np.where(exposed, 2.0, 1.0))
    assert (adjusted.lift, adjusted.p) == pytest.approx((1, 0.5))


def test_wilson_interval_equals_scipy():
    result, expected = estimate_rate(7, 40), binomtest(7, 40).proportion_ci(method="wilson")
    assert (result.low, result.high) == pytest.approx(tuple(expected))


def test_independent_outcomes_give_high_raw_homophily(null_case):
    assert compute_expected_homophily(0.03) == pytest.approx(0.9418)
    result = null_case[1]["homophily"]
    assert result["edge"] == pytest.approx(0.9418, abs=0.005)
    assert result["chance"] == pytest.approx(0.9418, abs=0.005)
    assert result["adjusted"] == pytest.approx(0, abs=0.01)


def test_homophily_on_tolokers_is_as_published(real_data):
    with np.load(real_data / "tolokers" / "tolokers.npz") as file:
        ends = file["node_labels"][file["edges"]]
    result = compute_homophily(len(ends), int((ends[:, 0] != ends[:, 1]).sum()), int(ends.sum()))
    assert np.round(result, 2).tolist() == [0.59, 0.09]


def test_paper_rates_match_a_manual_calculation():
    """Nodes 0 to 3 are hubs with 60 referrals each. Periods start on day 5, 35, 65, ..."""
    closed = np.full(244, 999)
    closed[[4, 0]] = 100, 120  # Hub 0 churns within 30 days of a contact.
    closed[[64, 1]] = 200, 250  # Hub 1 churns more than 30 days after one.
    closed[[124, 125]] = 150, 181
    data = make_referral_dataset(closed, np.repeat(range(4), 60), np.arange(4, 244))
    shocks = pd.DataFrame({"time": START + np.array([20, 95]) * DAY, "size": [0.1, -2.0]})
    rates = compute_paper_rates(SpreadPeriods(replace(data, shocks=shocks), Calendar(30)))

    def get_counts(estimate):
        return estimate.left, estimate.clients

    assert get_counts(rates.hubs.after) == (1, 4)
    # Hubs are there at the start of 4, 9, 12 and 12 periods, of which 3 follow a contact's exit.
    assert get_counts(rates.hubs.without) == (2, 37 - 3)
    assert get_counts(rates.peripheral.after) == (1, 240)
    assert rates.peripheral.without.left == 3
