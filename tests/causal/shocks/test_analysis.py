import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.causal.shocks.analysis import analyse_shocks, estimate_policy_impact
from churnviz.causal.shocks.periods import choose_periods
from churnviz.data.labels import get_at_risk_nodes
from churnviz.data.timestamps import DAY
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.features.spec import choose_feature_spec
from churnviz.workspace.documents.policy import ShockHistory
from churnviz.workspace.shock_risks import compute_shock_risks

START = pd.Timestamp("2024-01-01")
SHOCKS = (70, 150, 215, 300)


def to_dates(days):
    return START + pd.to_timedelta(np.asarray(days), unit="D")


def simulate_shocks(
    ratio, *, client_count=5_000, shocks=SHOCKS, season=None, closures=True, named=False, seed=0
):
    """Simulate shocks that multiply the hazard of product 0's users (20%) by `ratio` for 30 days.

    `season(day, sensitive)` also multiplies it. Return the data and the sensitive mask by id.
    """
    rng, day = np.random.default_rng(seed), np.arange(365)[:, None]
    sensitive, frailty = rng.random(client_count) < 0.2, rng.normal(size=client_count)
    after = sum((shock <= day) & (day < shock + 30) for shock in shocks) > 0
    hazard = 0.0008 * np.exp(0.4 * frailty) * np.where(after & sensitive, ratio, 1)
    churns = rng.random(hazard.shape) < hazard * (season(day, sensitive) if season else 1)
    exit_day = np.where(churns.any(axis=0), churns.argmax(axis=0), np.nan)
    days, actors = np.nonzero((rng.random(hazard.shape) < 0.2) & ~(day >= exit_day))
    product = np.where(sensitive[actors] & (rng.random(len(actors)) < 0.5), 0, 1 + actors % 3)
    ids = np.arange(client_count).astype(str)
    tables = {
        "transactions": {
            "client_id": ids[actors],
            "time": to_dates(days),
            "product_id": product.astype(str),
        },
        "clients": {"client_id": ids, "frailty": frailty}
        | ({"closed_at": to_dates(exit_day)} if closures else {}),
        "shocks": {"time": to_dates(shocks)} | ({"products": "0"} if named else {}),
    }
    data = churnviz.load({name: pd.DataFrame(table) for name, table in tables.items()})
    return data, pd.Series(sensitive, ids)


def score_clients(data, sensitive):
    document, tables = estimate_policy_impact(data)
    table = tables["policy"]
    return document, table["policy_impact"], sensitive[data.nodes["id"][table["node"]]].to_numpy()


@pytest.mark.parametrize("named", [True, False])
def test_a_planted_effect_is_found_with_its_size(named):
    document, score, sensitive = score_clients(*simulate_shocks(5, named=named))
    assert document.reference == ("untouched" if named else "least_affected")
    assert roc_auc_score(sensitive, score) > 0.95
    assert score[sensitive].mean() == pytest.approx(1 - 1 / 5, abs=0.08)
    assert score[~sensitive].mean() < 0.05
    assert document.excess.low < 0.014 < document.excess.high
    assert document.placebo.p_value < 0.05


@pytest.mark.slow
def test_the_effect_is_detected_under_the_inactivity_rule():
    data, sensitive = simulate_shocks(6, closures=False, shocks=(100, 160, 235))
    assert data.rule.kind == "inactivity"
    _, score, sensitive = score_clients(data, sensitive)
    assert roc_auc_score(sensitive, score) > 0.9


def test_seasonality_on_shock_dates_gives_an_excess_but_zero_scores():
    def get_multiplier(day, _):
        return 1 + 2 * (sum((shock <= day) & (day < shock + 30) for shock in SHOCKS) > 0)

    document, score, _ = score_clients(*simulate_shocks(1, season=get_multiplier))
    assert document.excess.low > 0
    assert (score == 0).all()


def test_group_seasonality_is_not_attributed_to_shocks():
    def get_multiplier(day, sensitive):
        return np.where(sensitive & (day >= 150) & (day < 300), 6, 1)

    _, score, _ = score_clients(
        *simulate_shocks(1, season=get_multiplier, shocks=(160, 225, 265), client_count=8_000)
    )
    assert (score == 0).all()


@pytest.mark.parametrize(
    ("shocks", "client_count", "message"),
    [
        ((100, 350), 200, "2 shocks"),
        (range(20, 360, 25), 200, "3 calm periods"),
        (SHOCKS, 100, "30 leavers"),
    ],
)
def test_insufficient_data_gives_a_reason_and_nan_scores(tmp_path, shocks, client_count, message):
    data, _ = simulate_shocks(1, client_count=client_count, shocks=list(shocks))
    run_shock_stage(tmp_path, data)
    document = ShockHistory.model_validate_json((tmp_path / "policy.json").read_text())
    assert not document.estimable
    assert message in document.reason
    assert document.shock_now == (max(shocks) >= 350)
    nodes = get_at_risk_nodes(data)
    assert compute_shock_risks(tmp_path, nodes, np.full(len(nodes), 0.1)).isna().all(axis=None)


def run_shock_stage(directory, data):
    feature_spec = choose_feature_spec(data)
    spec = FeatureMatrixSpec(feature_spec, data.start, [data.end], seed=0)
    with ThreadPoolExecutor(1) as executor:
        build_matrix(stage_dataset(directory, data), spec, executor)
    analyse_shocks(directory, 0, feature_spec)


@pytest.mark.slow
def test_sharing_the_builds_timeline_gives_the_same_result(tmp_path):
    data, _ = simulate_shocks(10, client_count=1_200, named=True)
    run_shock_stage(tmp_path, data)
    expected = estimate_policy_impact(data)[1]["policy"]
    assert expected["policy_impact"].max() > 0.6
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "policy.parquet"), expected)


def test_periods_are_disjoint_and_baseline_periods_exclude_shocks():
    data, _ = simulate_shocks(1, client_count=50, shocks=(5, 100, 102, 120, 250, 355))
    days = [
        ((period.start - data.start) // DAY, (period.stop - data.start) // DAY, period.shocks)
        for period in choose_periods(data)
    ]
    assert [period for period in days if period[2]] == [
        (100, 120, (1, 2)),
        (120, 150, (3,)),
        (250, 280, (4,)),
    ]
    baseline = [day for start, stop, shocks in days if not shocks for day in range(start, stop)]
    assert baseline == [*range(35, 100), *range(150, 250), *range(280, 355)]


def test_importing_the_module_does_not_load_lightgbm():
    script = "import sys, churnviz.causal.shocks.analysis; sys.exit('lightgbm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
