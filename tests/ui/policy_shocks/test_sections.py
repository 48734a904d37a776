import json
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.workspace.queries.shocks import compute_segment_rates

PAGE = Path(__file__).parents[3] / "pages" / "policy_shocks.py"


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"shocks": []}, "Add a **shocks** file"),
        ({"estimable": False, "reason": "It takes 2 shocks."}, "It takes 2 shocks."),
        ({"found": False}, "no group stands out"),
    ],
)
def test_the_page_explains_a_missing_estimate(demo_workspace, change, expected_text):
    run = churnviz.open_run(demo_workspace)
    path = run.directory / "policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    page = AppTest.from_file(str(PAGE), default_timeout=60)
    page.session_state["current_run"] = run
    page.run()
    assert not page.exception
    assert any(expected_text in text.value for text in [*page.info, *page.subheader])


def test_segment_rates_match_the_period_totals(demo_run):
    rates = compute_segment_rates(demo_run)
    periods = [period for period in demo_run.document("policy")["periods"] if period["shocks"]]
    overall = sum(period["leavers"] for period in periods) / sum(p["clients"] for p in periods)
    treated = rates[rates["treated"]]
    assert treated["leavers"].sum() / treated["clients"].sum() == pytest.approx(overall, rel=0.08)
    assert ((rates["low"] < rates["rate"]) & (rates["rate"] < rates["high"])).all()
