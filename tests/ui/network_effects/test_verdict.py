import pytest
from streamlit.testing.v1 import AppTest

from churnviz.causal.spread.statistics import compute_homophily
from churnviz.workspace.documents.network import Homophily, SpreadAnalysis


def render_verdict_script(analysis, build_analysis):
    from churnviz.ui.network_effects.sections import render_verdict

    render_verdict(analysis, build_analysis)


@pytest.mark.parametrize(
    ("rerun_verdict", "build_verdict", "expected"),
    [
        ("none", "spreading", "follows the build's answer, and credits saves"),
        ("spreading", "clustered", "follows the build's answer, and credits no saves"),
        ("spreading", "spreading", "The Simulator credits saves"),
    ],
)
def test_the_simulator_statement_follows_the_build(
    demo_run, rerun_verdict, build_verdict, expected
):
    stored = SpreadAnalysis.read(demo_run)
    analyses = tuple(stored.copy_with(verdict=name) for name in (rerun_verdict, build_verdict))
    app = AppTest.from_function(render_verdict_script, args=analyses, default_timeout=60).run()
    assert expected in " ".join(element.value for element in app.markdown)


def test_the_homophily_scale_is_that_of_a_doubled_churn_rate():
    """Of 10,000 edges at 10% churn, 200 join two churners: twice the 100 by chance."""
    edge, adjusted = compute_homophily(10_000, mixed_count=1_600, churner_end_count=2_000)
    homophily = Homophily(edge=edge, adjusted=adjusted, chance=0.82, churn_rate=0.1)
    assert homophily.describe_scale().endswith(f"about {adjusted:.3f}.")
