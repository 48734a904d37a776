import shutil
from urllib.parse import parse_qs, urlsplit

import pytest

import churnviz
from churnviz.workspace.documents.study import find_study, read_comparison_with_study
from churnviz.workspace.paper_claims import select_sun_group

CLAIMS_TAB = "The papers' claims"


@pytest.mark.slow
def test_the_button_runs_the_study_and_the_page_shows_it(open_dashboard, small_run, tmp_path):
    run = churnviz.open_run(shutil.copytree(small_run.workspace, tmp_path / "workspace"))
    dashboard = open_dashboard(run.workspace)
    page = dashboard.open_page("models", models_tab=CLAIMS_TAB)
    assert "Light: about" in dashboard.get_text()
    dashboard.click_element("Run the comparisons")
    page.get_by_text("Which grain?").wait_for(timeout=600_000)
    page.locator(".heatmap-label").nth(15).wait_for()
    dashboard.wait_until_idle()
    study, text = find_study(run), dashboard.get_text()
    for model in study.table[select_sun_group(study)].models:
        assert f"{model.roc_auc.value:.3f}" in text
    assert "quoted from the paper" in text
    assert "0.854" in text
    added = [model.name for model in read_comparison_with_study(run).models[-4:]]
    assert added == ["lstm", "gcn", "node2vec", "embedding"]


@pytest.mark.slow
def test_a_point_of_the_map_opens_its_client_who_has_similar_ones(dashboard):
    page = dashboard.open_page("models", models_tab="Client map")
    dashboard.click_element("Segment", role="radio")
    assert "Peripheral" in dashboard.get_text()
    point = page.locator(".scatterlayer .point").last
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    hovered = page.locator(".hovertext tspan").first.text_content()
    with dashboard.expect_rerun():
        page.mouse.down()
        page.mouse.up()
    page.wait_for_url("**/client?*")
    assert parse_qs(urlsplit(page.url).query)["client"] == [hovered]
    page.get_by_role("tab", name="Similar clients").click()
    page.get_by_text("of 20 similar clients left").wait_for()
