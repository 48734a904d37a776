"""A run of snapshots alone has no activity and no segments, and its pages name neither."""

import re

import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.charts.report import render_report
from churnviz.charts.report.model import render_model_report
from churnviz.workspace.documents.model_comparison import ModelComparison
from tests.ui.rendering import render_page

pytestmark = pytest.mark.slow

MEANINGLESS = (
    r"[Ss]ilen(t|ce)|[Ll]ast active|Active on|Events (in|a day)|\b[Cc]ore\b|of activity|[Rr]ecency"
)


@pytest.fixture(scope="module")
def snapshot_run(tmp_path_factory, warm_workers):
    rng = np.random.default_rng(0)
    client, month = np.nonzero(np.arange(10) < rng.geometric(0.07, 400)[:, None])
    snapshots = {
        "client_id": client,
        "time": [f"2024-{index + 1:02}" for index in month],
        "rating": rng.integers(1, 5, len(client)),
    }
    return churnviz.build({"snapshots": pd.DataFrame(snapshots)}, tmp_path_factory.mktemp("run"))


def list_texts(run, name, **query):
    page = render_page(run, name, **query)
    return f"{page.headline} {page.text} {page.tiles} {page.components}"


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("overview", {}),
        ("segments", {}),
        ("segments", {"segments_tab": "Main drivers"}),
        ("client", {"client_tab": "Activity"}),
        ("models", {}),
    ],
)
def test_only_a_run_with_events_names_silence_and_segments(snapshot_run, small_run, name, query):
    assert re.search(MEANINGLESS, list_texts(small_run, name, **query))
    # A bar's click data holds the stored segment, which is not displayed.
    texts = re.sub(r"""\\?["']core\\?["']""", "", list_texts(snapshot_run, name, **query))
    assert not re.findall(f".{{0,40}}(?:{MEANINGLESS})", texts)


def test_models_are_compared_with_chance(snapshot_run):
    cases = ModelComparison.read(snapshot_run).reference.groups["all"]
    notes = [note for _, note in render_page(snapshot_run, "models").tiles.values()]
    churn_rate = cases.leavers / cases.rows
    assert notes[:3] == ["at random: 1.0×", "at random: 0.500", f"at random: {churn_rate:.3f}"]


def test_only_the_reports_of_a_run_with_events_name_recency(snapshot_run, small_run):
    for run, has_recency in ((small_run, True), (snapshot_run, False)):
        assert ("Recency alone" in render_model_report(run)) == has_recency
        assert ("last activity alone" in render_report(run, churnviz.plan(run))) == has_recency
