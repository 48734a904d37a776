"""The Data page, from an upload to next month's scores."""

import pandas as pd

import churnviz
from churnviz.data.demo import simulate
from churnviz.workspace.jobs import list_jobs
from churnviz.workspace.runs import list_run_ids
from tests.browser import data_page

NAME = "![x](https://example.invalid/x.png) bank"


def write_exports(directory):
    """Write two overlapping monthly exports in German CSV format, and return the row count."""
    tables = simulate("bank", 600, churn_rate=0.12).tables
    payments = tables["transactions"].dropna(subset="amount")
    payments = payments[payments["time"] >= "2025-07-01"]
    export = pd.DataFrame(
        {
            "Who": payments["client_id"],
            "Datum": payments["time"],
            "Betrag": payments["amount"].round(2),
        }
    )
    csv_options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S", "index": False}
    export[payments["time"] < "2025-12-01"].to_csv(directory / "november.csv", **csv_options)
    export[payments["time"] >= "2025-11-15"].to_csv(directory / "december.csv", **csv_options)
    crm = tables["clients"][["client_id", "joined_at", "closed_at"]].drop_duplicates()
    crm.columns = ["Customer No", "Customer since", "Closed on"]
    crm.to_excel(directory / "crm.xlsx", index=False, engine="xlsxwriter")
    return len(export)


def test_upload_build_and_rescore_with_the_next_export(open_dashboard, tmp_path):
    row_count, workspace = write_exports(tmp_path), tmp_path / "workspace"
    # One worker in each pool: at this size, a worker's imports cost more than its tasks.
    dashboard = open_dashboard(workspace, environment={"LOKY_MAX_CPU_COUNT": "1"})
    data_page.upload_dataset(dashboard, NAME, [tmp_path / "november.csv", tmp_path / "crm.xlsx"])
    card = data_page.get_file_card(dashboard, "november.csv")
    data_page.select_options(dashboard, card, "This file holds", "transactions")
    assert "has no column 'client_id'" in card.inner_text()
    data_page.select_options(dashboard, card, "Client id", "Who")
    dashboard.click_element("Check and build", role="tab")
    assert "are not saved" in dashboard.get_text()
    dashboard.click_element("Files and columns", role="tab")
    assert card.get_by_role("combobox", name="Client id").input_value() == "Who"
    data_page.save_and_check(dashboard)
    assert "A leaver closes within 30 days" in dashboard.get_text()
    data_page.select_options(dashboard, dashboard.page, "Period", "1 month")
    assert "A leaver closes within 1 month" in dashboard.get_text()

    dashboard.page.get_by_role("button", name="Build", exact=True).dblclick()
    data_page.wait_for_text(dashboard, "Cancel")
    assert len([job for job in list_jobs(workspace) if job.title == "Building"]) == 1
    dashboard.page.goto("about:blank")
    dashboard.open_page("data")
    data_page.wait_for_text(dashboard, "The run is ready", timeout_minutes=10)
    dashboard.click_element("Open the Overview")
    assert "data as of 1 Dec 2025" in dashboard.get_text()
    assert "to leave in the next month" in dashboard.get_text()

    dashboard.switch_page("Data")
    dashboard.page.get_by_role("button", name="Add new files").click()
    popover = dashboard.page.get_by_test_id("stPopoverBody")
    data_page.choose_files(dashboard, popover, [tmp_path / "december.csv"])
    dashboard.click_element("Add and re-score")
    data_page.wait_for_text(dashboard, "The run is ready", timeout_minutes=10)
    latest = churnviz.open_run(workspace)
    assert (latest.manifest.made_by, len(latest.dataset().transactions)) == ("score", row_count)
    assert len(churnviz.load(latest.manifest.about.source).transactions) == row_count

    dashboard.click_element("Runs", role="tab")
    dashboard.click_element("Remove this run")
    dashboard.confirm_dialog("Remove")
    assert list_run_ids(workspace) == [latest.id]
    assert dashboard.page.get_by_role("dialog").count() == 0
