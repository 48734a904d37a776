import re

import pandas as pd
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.charts.report import render_board_pack
from churnviz.cli import app
from churnviz.retention.planning.projection import project_portfolio
from churnviz.retention.presets import BEST
from tests.demo_campaign import add_demo_campaign


def test_the_command_writes_an_offline_pack_that_identifies_no_client(
    demo_workspace, demo_directory, tmp_path
):
    add_demo_campaign(demo_workspace, demo_directory / "data")
    path = tmp_path / "board.html"
    arguments = ["--kind", "board", "--out", str(path), "--workspace", str(demo_workspace)]
    assert CliRunner().invoke(app, ["report", *arguments], catch_exceptions=False).exit_code == 0
    page = path.read_text()
    clients = pd.read_parquet(demo_directory / "data" / "clients.parquet")
    month_start = clients["closed_at"].dt.to_period("M").dt.start_time
    is_churner = month_start.between("2025-10-01", "2025-12-01") & (
        clients["joined_at"] < month_start
    )
    assert f"In Q4 2025, {is_churner.sum()} clients left" in page
    assert re.search("Monthly churn (rose|fell) from .* in Q3 2025 to .* in Q4 2025", page)
    assert all(f"tier {tier}" in page for tier in (1, 2, 3))
    assert "1 campaign cost" in page and "Simulated data" in page
    assert not re.search(r"https?:|<script|src=|href=|\bnan\b|\bNone\b", page)
    assert not set(clients["client_id"]) & set(re.findall(r"\w+", page))


def test_the_pack_has_the_projection_and_its_target(small_run):
    plan = churnviz.plan(small_run)
    projection = project_portfolio(small_run, plan, "count", 777)
    assert "the target of 777" in projection.describe()
    assert projection.describe() in render_board_pack(small_run, plan, {"count": 777})


@pytest.mark.parametrize("changes", [{"budget": 0}, {"actions": ()}, {"shock": True}])
def test_any_scenario_renders_with_its_name_escaped(demo_run, changes):
    plan = churnviz.plan(demo_run, scenario=BEST.copy_with(name="<u>Mine</u>", **changes))
    page = render_board_pack(demo_run, plan)
    assert "&lt;u&gt;Mine" in page and not re.search(r"<u>|\bnan\b|\bNone\b", page)
