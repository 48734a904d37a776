"""The Trends page's tabs and lists, on the demo."""

import json

import pandas as pd
import pytest

from churnviz.data.timestamps import to_seconds
from churnviz.workspace.trends.periods import to_month
from tests.ui.rendering import render_page


def render_tab(run, tab, unit="Month", **query):
    state = {"trends_tab": tab, "trend_unit": unit}
    return render_page(run, "trends", state, **state, **query)


@pytest.mark.parametrize(
    ("tab", "unit", "query", "figure_count"),
    [
        ("Churn", "Year", {"trend_by": "Segment", "trend_measure": "Value"}, 1),
        ("Waterfall", "Quarter", {"step": '{"kind": "changed", "month": 5}'}, 2),
        ("Why it changed", "Quarter", {"trend_from": "Q4 2025", "trend_to": "Q1 2025"}, 2),
        ("Why it changed", "Year", {}, 0),
        ("Cohorts", "Quarter", {"cohort": "not JSON"}, 1),
        ("Tenure", "Month", {"trend_by": "Branch", "at_risk": '{"kind":"new","column":"x"}'}, 1),
    ],
)
def test_each_tab_renders_for_any_link(demo_run, tab, unit, query, figure_count):
    components = render_tab(demo_run, tab, unit, **query).components
    assert sum(key.startswith("figure:") for key in components) == figure_count


def test_a_list_downloads_every_client_of_its_bar(demo_run, demo_directory):
    clients = pd.read_parquet(demo_directory / "data" / "clients.parquet")
    month_start = clients["closed_at"].dt.to_period("M").dt.start_time
    expected = clients[(clients["joined_at"] < month_start) & (clients["branch"] == "North")]
    selection = {"kind": "churned", "unit": "year", "column": "branch", "group": "North"}
    selection["month"] = to_month(to_seconds("2025-01-01"))
    page = render_tab(demo_run, "Churn", churned=json.dumps(selection))
    assert f"{len(expected)} clients. Click" in page.text
    assert len(page.get_table_texts("churned")["Client"]) == 200 < len(expected)
    downloaded = page.download_table("clients-churned").set_index("client_id")
    closed_on = expected.set_index("client_id")["closed_at"].dt.strftime("%Y-%m-%d")
    assert downloaded["ended_on"].to_dict() == closed_on.to_dict()
    assert downloaded["suppression_reason"].notna().all()
    assert "Board pack: Demo bank" in page.download_file("board-pack.*")
