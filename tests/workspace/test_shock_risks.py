import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import churnviz
from churnviz.errors import DamagedRunError
from churnviz.workspace.queries.client_index import ClientIndex
from churnviz.workspace.shock_risks import SHOCK_COLUMNS, split_risks


@pytest.mark.parametrize("included", [0, 0.5, 1])
def test_a_shock_included_in_the_risk_is_not_added_twice(included):
    table = pd.DataFrame({"calm": [0.02, 0.02, 0.05], "excess": [0.18, 0, 0]})
    risk = 1 - np.exp(-(table["calm"] + included * table["excess"]).to_numpy())
    risks = split_risks(table, risk)
    assert risks["risk_calm"].to_numpy() == pytest.approx(1 - np.exp([-0.02, -0.02, -0.05]))
    assert risks["risk_shock"].to_numpy() == pytest.approx(1 - np.exp([-0.2, -0.02, -0.05]))
    assert risks["policy_impact"].to_numpy() == pytest.approx([0.8908, 0, 0], abs=1e-4)


def test_a_client_with_high_baseline_risk_has_a_low_score():
    table = pd.DataFrame({"calm": 0.02, "excess": [0.18] * 50 + [0] * 50})
    risks = split_risks(table, np.array([0.9] + [0.18] * 49 + [0.02] * 50))
    assert risks["policy_impact"][0] < 0.1 < 0.85 < risks["policy_impact"][1]


@given(st.lists(st.sampled_from([0, 1]) | st.floats(0, 1), min_size=4, max_size=4))
def test_any_risk_lies_between_its_calm_and_shock_risks(risk):
    """The team's own model may give exactly 0 or 1."""
    table = pd.DataFrame({"calm": [0.02, 0.5, 0.02, 0.05], "excess": [0.18, 0.01, 0, 0]})
    risks = split_risks(table, np.array(risk))
    assert ((risks["risk_calm"] <= risk) & (risks["risk_shock"] >= risk)).all()
    assert risks.stack().between(0, 1).all()


def test_another_source_gives_the_shock_columns_that_it_would_give_if_served(demo_workspace):
    run = churnviz.open_run(demo_workspace)
    stored = pd.read_parquet(path := run.directory / "scores.parquet")
    stored.assign(risk_tgn=stored["risk"], **dict.fromkeys(SHOCK_COLUMNS, 0.0)).to_parquet(path)
    actual = run.with_risk("tgn").sql("FROM scores ORDER BY node")
    for column in SHOCK_COLUMNS:
        assert actual[column].to_numpy() == pytest.approx(stored[column].to_numpy(), abs=1e-6)


def test_a_missing_policy_table_is_reported_as_damage(demo_workspace):
    run = churnviz.open_run(demo_workspace).with_risk("tgn")
    (run.directory / "policy.parquet").unlink()
    with pytest.raises(DamagedRunError, match=r"policy\.parquet"):
        run.scores()


def test_a_supposed_shock_lowers_no_risk_of_the_tgn(demo_run):
    run = demo_run.with_risk("tgn")
    scores = run.scores().set_index("node")
    is_affected = scores["policy_impact"] > 0
    assert (scores["risk_shock"] >= scores["risk_tgn"]).all()
    assert (scores["risk_shock"] == scores["risk_tgn"])[~is_affected].all()

    scenario = churnviz.plan(run).scenario.copy_with(shock=True)
    planned = churnviz.plan(run, scenario=scenario).clients
    assert planned["risk"].tolist() == pytest.approx(scores["risk_shock"][planned["node"]].tolist())
    filter_values = ClientIndex(run).fields.get_values("Policy impact score").sort_index()
    assert filter_values.tolist() == scores["policy_impact"].tolist()
