import subprocess
import sys

import pandas as pd
import pytest
import tomli_w

from churnviz.data.demo import FIRST_RUN_CLIENT_COUNT, Intervention, simulate
from churnviz.retention.campaigns import records
from tests.browser.driver import serve_dashboard
from tests.demo_campaign import add_demo_campaign


def set_campaign_name(tab, name):
    with tab.expect_rerun():
        tab.page.get_by_label("Campaign name").fill(name)
        tab.page.keyboard.press("Enter")


def upload_file(tab, file):
    with tab.expect_rerun():
        tab.page.locator("input[type=file]").last.set_input_files(file)


@pytest.mark.slow
def test_a_campaign_from_plan_to_measured_result(
    open_dashboard, open_url, demo_directory, demo_workspace, tmp_path
):
    add_demo_campaign(demo_workspace, demo_directory / "data")
    ana = open_dashboard(demo_workspace)
    ana.open_page("campaigns")
    assert "of the treated left, against" in ana.get_text()

    # Two people draft at the same time: one from the Simulator, one from Segments.
    ana.switch_page("Simulator")
    ana.click_element("Make a campaign")
    assert "can detect a cut in churn of" in ana.get_text()
    ben = open_url(ana.url)
    ben.open_page("segments")
    ben.click_element("Make a campaign")
    set_campaign_name(ana, "*Plan* [x](y)")
    set_campaign_name(ben, "Everyone else")
    draft_text = ben.get_text().partition("Campaign name")[0]
    ben.page.reload()
    ben.wait_until_idle()
    assert "From a list of" in draft_text
    assert ben.get_text().startswith(draft_text)
    ana.click_element("Freeze campaign")
    ben.click_element("Freeze campaign")
    ana.confirm_dialog("Freeze")
    ben.confirm_dialog("Freeze")
    second, first, *_ = records.list_campaigns(demo_workspace)
    ben.page.close()
    ids = pd.concat(records.load_members(demo_workspace, campaign) for campaign in (first, second))[
        "client_id"
    ]
    assert ids.is_unique
    assert "Too early to tell" in ana.get_text()

    ana.click_element("Export for the CRM")
    treated = pd.read_csv(ana.download_file("List as CSV"))
    holdout = pd.read_csv(ana.download_file("Hold-out as CSV"))
    assert (len(treated), len(holdout)) == (first.treated, first.held_out)
    with ana.expect_rerun():
        ana.page.keyboard.press("Escape")
    treated[["client_id"]].assign(reached="yes", cost=10).to_csv(tmp_path / "back.csv", index=False)
    ana.click_element("Add outcomes")
    upload_file(ana, tmp_path / "back.csv")
    ana.click_element("Save outcomes")
    assert f"{len(treated):,} reached" in ana.get_text()

    # A month passes in which the action keeps everyone, and the new export is scored.
    bank = simulate("bank", FIRST_RUN_CLIENT_COUNT, seed=0)
    later = bank.future(31, [Intervention(treated["client_id"].tolist(), cut=1.0)])
    (tmp_path / "february").mkdir()
    (tmp_path / "february" / "churnviz.toml").write_text('currency = "€"')
    for name, table in later.tables.items():
        table.to_parquet(tmp_path / "february" / f"{name}.parquet")
    score = ["-m", "churnviz", "score", tmp_path / "february", "--workspace", demo_workspace]
    subprocess.run([sys.executable, *score], check=True, capture_output=True)
    ana.open_page("campaigns", campaign=first.name)
    churned = later.truth.loc[holdout["client_id"], "left_at"] < pd.Timestamp("2026-01-31")
    assert (
        f"It reduced churn: 0.0% of the treated left, against {churned.mean():.1%}"
        in ana.get_text()
    )
    assert f"€{10 / churned.mean():,.0f}" in ana.get_text()
    with ana.expect_rerun():
        ana.page.get_by_text("On record: who did what").click()
    assert "Added outcomes" in ana.get_text()
    ana.click_element("What works", "tab")
    assert "Each action, over all its campaigns" in ana.get_text()


@pytest.mark.slow
def test_a_viewer_only_reads_and_an_editors_import_is_recorded_by_name(
    open_url, demo_directory, demo_workspace, tmp_path
):
    access = {"editors": ["ana@bank.example"], "viewers": ["*@bank.example"], "header": "X-User"}
    (tmp_path / "secrets.toml").write_text(tomli_w.dumps({"access": access}))
    with serve_dashboard(demo_workspace, f"--secrets.files={tmp_path / 'secrets.toml'}") as url:
        ana, ben = (
            open_url(url, extra_http_headers={"X-User": f"{name}@bank.example"})
            for name in ("ana", "ben")
        )
        ana.open_page("campaigns", campaigns_tab="Import")
        upload_file(ana, demo_directory / "data" / "past_campaign.csv")
        ana.click_element("Import campaign")
        ana.confirm_dialog("Import")
        campaign = records.find_campaign(demo_workspace, "past_campaign")
        assert records.read_campaign_log(demo_workspace, campaign)[0]["who"] == "ana@bank.example"

        ben.open_page("campaigns", campaigns_tab="New campaign")
        assert "Only editors can create campaigns" in ben.get_text()
        ben.click_element("Import", "tab")
        assert "Only editors can import campaigns" in ben.get_text()
        ben.click_element("Results", "tab")
        assert "of the treated left, against" in ben.get_text()
        ben.click_element("Export for the CRM")
        ben.page.get_by_text("Only editors can export client lists").wait_for()
        assert ben.page.get_by_role("button", name="List as CSV").count() == 0
