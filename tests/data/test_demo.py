import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.data.demo import (
    FIRST_RUN_CLIENT_COUNT,
    Intervention,
    Mechanisms,
    simulate,
    write_demo,
)
from churnviz.errors import InputError

END = pd.Timestamp("2026-01-01")
MONTH = pd.Timedelta(days=30)


@pytest.fixture(scope="module")
def bank():
    return simulate("bank", FIRST_RUN_CLIENT_COUNT)


def build_contact_pairs(links):
    directions = [links[["source", "target"]].to_numpy(), links[["target", "source"]].to_numpy()]
    return pd.DataFrame(np.vstack(directions), columns=["client", "contact"]).drop_duplicates()


def build_month_examples(simulation, cutoff):
    """Build each at-risk client's contact count, churned contact fraction and label."""
    clients, links = simulation.tables["clients"].set_index("client_id"), simulation.tables["links"]
    at_risk = clients[
        (clients["joined_at"] < cutoff - 3 * MONTH) & ~(clients["closed_at"] < cutoff)
    ]
    pairs = build_contact_pairs(links[links["time"].between(cutoff - 4 * MONTH, cutoff - MONTH)])
    recent_exit = clients["closed_at"].between(cutoff - MONTH / 2, cutoff, inclusive="left")
    contact_exits = pairs["contact"].map(recent_exit).groupby(pairs["client"])
    table = contact_exits.agg(["size", "mean"]).reindex(at_risk.index, fill_value=0)
    return table.set_axis(["contacts", "lost"], axis=1).assign(
        left=at_risk["closed_at"] < cutoff + MONTH
    )


def build_examples(simulation):
    return pd.concat(
        build_month_examples(simulation, END - offset * MONTH) for offset in range(1, 7)
    )


def test_the_bank_has_the_papers_proportions(bank):
    tables, scale = bank.tables, 45_000 / FIRST_RUN_CLIENT_COUNT
    assert len(tables["clients"]) == FIRST_RUN_CLIENT_COUNT
    assert len(tables["shocks"]) == 6
    assert len(tables["transactions"]) * scale == pytest.approx(2_100_000, rel=0.05)
    assert (tables["links"]["kind"] == "referral").sum() * scale == pytest.approx(12_500, rel=0.1)
    assert tables["transactions"]["amount"].isna().mean() == pytest.approx(0.037, abs=0.002)


@pytest.mark.parametrize("kind", ["bank", "telco"])
def test_events_lie_between_join_and_exit(kind):
    tables = simulate(kind, 800).tables
    clients = tables["clients"].drop_duplicates("client_id").set_index("client_id")
    id_columns = [("links", "source"), ("links", "target"), ("transactions", "client_id")]
    for events, column in [(tables[name], column) for name, column in id_columns if name in tables]:
        dates = clients.reindex(events[column])
        assert not (events["time"].to_numpy() < dates["joined_at"].to_numpy()).any()
        assert not (events["time"].to_numpy() >= dates["closed_at"].to_numpy()).any()


@pytest.mark.parametrize("kind", ["bank", "telco"])
def test_future_preserves_past_rows(kind):
    simulation = simulate(kind, 600, seed=3)
    intervention = Intervention(simulation.truth.index, 0.5)
    future_tables = simulation.future(45, [intervention], draw=2, shock=True).tables
    for name, table in simulation.tables.items():
        actual = future_tables[name]
        if name == "clients":
            actual = actual[actual.get("valid_from", actual["joined_at"]) < END]
            actual = actual.assign(closed_at=actual["closed_at"].where(actual["closed_at"] < END))
        elif "time" in actual:
            assert actual["time"].max() >= END
            actual = actual[actual["time"] < END]
        pd.testing.assert_frame_equal(actual.reset_index(drop=True), table)


@pytest.mark.parametrize(
    ("rate", "mechanisms"), [(0.01, None), (0.08, None), (0.03, Mechanisms.only(spread=0.6))]
)
def test_churn_rate_and_margin_match_parameters(rate, mechanisms):
    simulation = simulate("bank", 5_000, churn_rate=rate, margin=123, mechanisms=mechanisms)
    assert build_examples(simulation)["left"].mean() == pytest.approx(rate, rel=0.2)
    assert simulation.tables["clients"]["annual_value"].mean() == pytest.approx(123, rel=0.03)


def test_undated_columns_are_independent_of_churn(bank):
    other = simulate("bank", FIRST_RUN_CLIENT_COUNT, mechanisms=Mechanisms.only(groups=1.0))
    expected, actual = bank.tables["clients"], other.tables["clients"]
    assert not expected["closed_at"].equals(actual["closed_at"])
    pd.testing.assert_frame_equal(
        expected.drop(columns="closed_at"), actual.drop(columns="closed_at")
    )


def test_graph_has_no_signal_without_network_mechanisms():
    rows = build_examples(simulate("bank", 15_000, mechanisms=Mechanisms().without_network()))
    for column in ("contacts", "lost"):
        assert roc_auc_score(rows["left"], rows[column]) == pytest.approx(0.5, abs=0.02)


def test_a_contacts_exit_can_be_the_only_signal():
    simulation = simulate("bank", FIRST_RUN_CLIENT_COUNT, mechanisms=Mechanisms.only(spread=0.6))
    rows = build_examples(simulation)
    assert rows["left"][rows["lost"] > 0.15].mean() > 3 * rows["left"][rows["lost"] == 0].mean()
    assert set(simulation.truth["cause"].dropna()) == {"chance", "spread"}
    assert set(simulation.truth["mood"]) == {"steady", "absent"}


def test_first_run_bank_has_candidates_for_every_action(bank):
    truth, links = bank.truth[bank.truth["left_at"].isna()], bank.tables["links"]
    futures = [bank.future(30, draw=draw).truth["left_at"][truth.index] for draw in range(12)]
    risky = truth.index[pd.concat(futures, axis=1).notna().mean(axis=1) > 0.7]
    assert (bank.tables["clients"].set_index("client_id")["assets"][risky] > 100_000).sum() >= 3

    pairs = build_contact_pairs(
        links[(links["time"] >= END - 3 * MONTH) | (links["kind"] == "referral")]
    )
    degree = pairs["client"].value_counts()
    referrals = links[(links["kind"] == "referral") & links["target"].isin(truth.index)]
    referral_counts = referrals["source"].value_counts()
    hubs = degree.index[degree >= 50].intersection(referral_counts.index[referral_counts >= 3])
    assert len(hubs.intersection(truth.index)) >= 30
    assert len(hubs.intersection(risky)) >= 1

    circle = bank.truth["circle"]
    client_circle = pairs["client"].map(circle)
    internal_share = (client_circle == pairs["contact"].map(circle)).groupby(client_circle).mean()
    assert (
        (internal_share > 0.8) & (truth["circle"].value_counts().sort_index() >= 10)
    ).sum() >= 10
    assert (truth["shock_chance"] > 0.1).sum() >= 200
    assert END - bank.tables["shocks"]["time"].max() < pd.Timedelta(days=7)


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["all", "shock", "spread"])
def test_intervention_reduces_exits_of_its_cause_by_cut(cause):
    mechanisms = Mechanisms(spread=0.2 if cause == "spread" else 0)
    simulation = simulate("bank", 8_000, mechanisms=mechanisms, churn_rate=0.06)
    active = simulation.truth.index[simulation.truth["left_at"].isna()]
    treated = active[::2]
    targeted_count, saved_count = 0, 0
    for draw in range(6):
        baseline = simulation.future(30, draw=draw).truth.loc[active]
        outcome = simulation.future(30, [Intervention(treated, 0.4, cause)], draw=draw).truth.loc[
            active
        ]
        assert not (outcome["left_at"].notna() & baseline["left_at"].isna()).any()
        is_targeted = baseline["cause"].notna() if cause == "all" else baseline["cause"] == cause
        is_saved = baseline["left_at"].notna() & outcome["left_at"].isna()
        targeted_count, saved_count = (
            targeted_count + is_targeted[treated].sum(),
            saved_count + is_saved[treated].sum(),
        )
        if cause != "spread":
            assert set(active[is_saved]) <= set(treated[is_targeted[treated]])
    assert saved_count / targeted_count == pytest.approx(0.4, abs=0.09)


def test_past_campaign_reduces_churn_of_treated_clients():
    simulations = [simulate("bank", 15_000, past_campaign=enabled) for enabled in (True, False)]
    members = simulations[0].past_campaign.members
    window_end = (members["time"] + MONTH).to_numpy()
    churned = [
        (simulation.truth["left_at"][members["client_id"]] < window_end).to_numpy()
        for simulation in simulations
    ]
    assert members["client_id"].is_unique
    is_treated = members["action"] != "control"
    assert 1 - churned[0][is_treated].sum() / churned[1][is_treated].sum() == pytest.approx(
        0.33, abs=0.12
    )
    assert churned[0][~is_treated].sum() == pytest.approx(churned[1][~is_treated].sum(), rel=0.05)


@pytest.mark.parametrize("kind", ["bank", "telco"])
def test_command_writes_loadable_tables_without_ground_truth(tmp_path, kind):
    result = CliRunner().invoke(app, ["demo", str(tmp_path), "--kind", kind, "--clients", "300"])
    assert result.exit_code == 0
    data = churnviz.load(tmp_path)
    assert data.metadata.simulated
    assert (data.is_client.sum(), data.rule.kind, data.rule.days) == (300, "closure", 30)
    assert (~data.is_client).any() == (kind == "telco")
    truth_columns = set(simulate(kind, 300).truth) - {"joined_at"}
    assert not any(
        truth_columns & set(pd.read_parquet(file)) for file in tmp_path.glob("*.parquet")
    )


def test_output_is_deterministic_and_replaces_previous_demo(tmp_path):
    def generate_files(kind, seed):
        write_demo(tmp_path, kind, 200, seed)
        return {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    first = generate_files("bank", 1)
    assert "transactions.parquet" not in generate_files("telco", 1)
    assert generate_files("bank", 2) != first
    assert generate_files("bank", 1) == first


@pytest.mark.parametrize(
    "name", ["transactions.parquet", "churnviz.toml", "past_campaign.csv", "notes.txt"]
)
def test_user_file_is_never_overwritten(tmp_path, name):
    write_demo(tmp_path, clients=200)
    table = pd.DataFrame({"client_id": ["1"]})
    (table.to_parquet if name.endswith("parquet") else table.to_csv)(tmp_path / name)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=name):
        write_demo(tmp_path, clients=200, seed=1)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "settings",
    [{"kind": "shop"}, {"clients": 5}, {"churn_rate": 3}, {"churn_rate": np.nan}, {"margin": 0}],
)
def test_invalid_settings_raise_and_create_no_directory(tmp_path, settings):
    with pytest.raises(InputError):
        write_demo(tmp_path / "new", **settings)
    assert not (tmp_path / "new").exists()
