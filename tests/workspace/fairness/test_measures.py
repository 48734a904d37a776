import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from churnviz.workspace.fairness import text
from churnviz.workspace.fairness.groups import group_clients
from churnviz.workspace.fairness.risks import backtest_groups
from churnviz.workspace.fairness.selection import assess_selection

ACTION_NAMES = {"call": "Call", "gift": "Gift", "unused": "Unused"}


def create_column(values):
    return group_clients(pd.Series(values, name="religion").dropna(), len(values), 0)


def assess_counts(**counts):
    """Assess groups of (selected count, client count). The group `blank` has no value."""
    values = [
        None if name == "blank" else name for name, (_, n) in counts.items() for _ in range(n)
    ]
    mask = np.concatenate([np.arange(n) < k for k, n in counts.values()])
    selected = pd.DataFrame({"node": np.flatnonzero(mask), "action": "call", "cost": 5.0})
    return assess_selection([create_column(values)], np.arange(len(mask)), selected, ACTION_NAMES)


def get_bounds(interval):
    return interval.low, interval.high


def test_selection_matches_pandas_and_statsmodels():
    rng = np.random.default_rng(0)
    clients = pd.DataFrame({"node": range(6_000), "group": rng.choice(list("abc"), 6_000)})
    clients["action"] = rng.choice(["call", "gift"], 6_000)
    clients["is_selected"] = rng.random(6_000) < clients["group"].map(
        {"a": 0.3, "b": 0.29, "c": 0.1}
    )
    clients["cost"] = rng.uniform(5, 50, 6_000) * clients["is_selected"]
    scored = clients.iloc[500:]
    column = create_column(clients["group"])
    result = assess_selection(
        [column], scored["node"].to_numpy(), scored.query("is_selected"), ACTION_NAMES
    )
    assert result.is_flagged and list(result.action_names) == ["call", "gift"]
    [assessed] = result.columns
    assert [(g.is_flagged, g.is_conclusive) for g in assessed.groups] == [
        (False, False), (False, False), (True, True),
    ]  # fmt: skip
    for action, groups in [(None, assessed.groups), *assessed.actions.items()]:
        spend = scored["cost"] * (scored["action"] == action if action else 1)
        counts = (spend > 0).groupby(scored["group"]).agg(["sum", "size"])
        highest = counts.loc[(counts["sum"] / counts["size"]).idxmax()]
        for group in groups:
            own, (k, n) = spend[scored["group"] == group.group], counts.loc[group.group]
            assert (group.selected_count, group.client_count) == (k, n)
            assert get_bounds(group.share_selected) == pytest.approx(
                proportion_confint(k, n, method="wilson")
            )
            assert group.spend == pytest.approx(own.sum())
            normal = own.mean() + np.array([-1.96, 1.96]) * own.sem()
            assert get_bounds(group.spend_per_client) == pytest.approx(normal, abs=0.3 * own.sem())
            assert group.ratio_to_highest.value == pytest.approx(
                k / n * highest["size"] / highest["sum"]
            )
            if group.group != highest.name:
                assert get_bounds(group.ratio_to_highest) == pytest.approx(
                    confint_proportions_2indep(k, n, *highest, "log-adjusted", "ratio")
                )
    frame = result.to_frame()
    assert frame.groupby("action")["spend"].sum().sum() == pytest.approx(scored["cost"].sum())


@pytest.mark.parametrize(("selected_count", "is_flagged"), [(279, True), (280, False)])
def test_four_fifths_is_the_limit(selected_count, is_flagged):
    result = assess_counts(a=(350, 1_000), b=(selected_count, 1_000))
    assert result.is_flagged == is_flagged
    row = text.build_selection_table("religion", result.columns[0].groups).iloc[1]
    assert row["Against the highest"].startswith("0.79" if is_flagged else "0.80")
    assert ("too wide to be sure" in text.describe_selection(result)) == is_flagged


def test_small_and_missing_groups_neither_flag_nor_are_flagged():
    result = assess_counts(
        a=(20, 100), b=(19, 100), c=(29, 29), d=(0, 29), rare=(3, 3), blank=(0, 100)
    )
    assert not result.is_flagged
    table = text.build_selection_table("religion", result.columns[0].groups, "€")
    assert list(table["Four fifths"]) == [
        "Highest",
        "Met",
        *["Too few clients"] * 3,
        "Not compared",
    ]
    assert set(table.iloc[4]) == {"(Rarer values)", "3", "–", "Too few clients"}
    assert result.columns[0].groups[3].spend_per_client.high > 0


def test_nothing_to_compare_is_not_reported_as_fair():
    assert "too few clients" in text.describe_selection(assess_counts(a=(20, 100), b=(0, 12)))
    assert "too few clients" in text.describe_selection(assess_counts(a=(9, 100), b=(0, 100)))
    assert "nobody" in text.describe_selection(assess_counts(a=(0, 100), b=(0, 100)))


def simulate_cases(seed, true_risk_factor=1.0, client_count=6_000):
    """All risks are 30% too high, and the true risk of group c is multiplied by the factor."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(list("abc"), client_count)
    cases = pd.DataFrame({"cutoff": np.repeat([0, 1], client_count)})
    cases = cases.assign(node=cases.index % client_count, risk=rng.beta(1, 14, len(cases)))
    cases["group"] = groups[cases["node"]]
    true_risk = cases["risk"] / 1.3 * np.where(cases["group"] == "c", true_risk_factor, 1)
    return create_column(groups), cases.assign(label=rng.random(len(cases)) < true_risk)


def test_backtest_matches_pandas_and_finds_a_planted_miscalibration():
    column, cases = simulate_cases(0, true_risk_factor=2)
    backtests, overall = backtest_groups([column], cases)
    cases["is_top"] = cases.groupby("cutoff")["risk"].rank(pct=True) > 0.9
    assert overall.calibration.value == pytest.approx(cases["risk"].sum() / cases["label"].sum())
    for group, (name, rows) in zip(backtests["religion"], cases.groupby("group"), strict=True):
        churners = rows[rows["label"]]
        assert (group.group, group.churner_count) == (name, len(churners))
        high, low = rows["risk"].mean() / np.array(
            proportion_confint(len(churners), len(rows), method="wilson")
        )
        assert get_bounds(group.calibration) == pytest.approx((low, high))
        assert get_bounds(group.recall) == pytest.approx(
            proportion_confint(churners["is_top"].sum(), len(churners), method="wilson")
        )
    planted = backtests["religion"][2]
    assert planted.calibration_differs and not planted.recall_differs
    assert planted.calibration.low < 1.3 / 2 < planted.calibration.high


def test_planted_loss_of_recall_is_found():
    column, cases = simulate_cases(1, client_count=20_000)
    is_planted = cases["group"] == "c"
    cases.loc[is_planted, "risk"] = cases["risk"][is_planted].mean()
    planted = backtest_groups([column], cases)[0]["religion"][2]
    assert planted.recall_differs and not planted.calibration_differs


def test_shared_error_in_the_level_is_rarely_a_difference():
    alarm_count = 0
    for seed in range(40):
        column, cases = simulate_cases(seed, client_count=2_000)
        groups = backtest_groups([column], cases)[0]["religion"]
        alarm_count += any(group.calibration_differs or group.recall_differs for group in groups)
    assert alarm_count <= 4
