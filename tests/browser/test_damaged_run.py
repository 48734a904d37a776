import pytest

import churnviz
from churnviz.workspace.runs import list_run_ids


@pytest.mark.slow
def test_damage_found_inside_a_fragment_offers_removal(open_dashboard, demo_workspace):
    run = churnviz.open_run(demo_workspace)
    client_id = run.scores()["client_id"].iloc[0]
    path = run.directory / "data" / "products.parquet"
    content = path.read_bytes()
    byte_count = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    path.write_bytes(bytes(byte_count) + content[byte_count:])  # The footer stays valid.
    dashboard = open_dashboard(demo_workspace)
    page = dashboard.page
    page.goto(f"{dashboard.url}/client?client={client_id}")
    page.get_by_text("is damaged: data/products.parquet").wait_for()
    assert not page.get_by_test_id("stException").count()
    page.get_by_role("button", name="Remove the damaged run").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove", exact=True).click()
    page.get_by_text("Start with your own data").wait_for()
    assert list_run_ids(demo_workspace) == []
