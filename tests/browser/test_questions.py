"""The Data page settles an ambiguous export with a control."""

import pandas as pd
import pytest

from tests.browser import data_page


@pytest.mark.slow
def test_answers_are_saved_and_the_files_checked_again(open_dashboard, tmp_path):
    rows = pd.DataFrame(
        {
            "client_id": [f"C{index % 50}" for index in range(1000)],
            "time": pd.date_range("2024-01-01", periods=1000, freq="9h"),
            "amount": [10, 2000] * 500,
            "currency": ["EUR", "JPY"] * 500,
            "status": ["paid"] * 9 * 100 + ["failed", "paid"] * 50,
        }
    )
    rows.to_csv(tmp_path / "transactions.csv", index=False)
    dashboard = open_dashboard(tmp_path / "workspace")
    data_page.upload_dataset(dashboard, "shop", [tmp_path / "transactions.csv"])
    dashboard.click_element("Save and check")
    page = dashboard.page
    for label in ("Skip the rows with 'failed'", "Convert to JPY"):
        data_page.wait_for_text(dashboard, label)
        with dashboard.expect_rerun():
            page.get_by_text(label).click()
        if label.startswith("Convert"):
            assert page.get_by_role("button", name="Save and check again").is_disabled()
            with dashboard.expect_rerun():
                page.get_by_role("spinbutton", name="EUR").fill("163.25")
                page.keyboard.press("Enter")
        dashboard.click_element("Save and check again")
    data_page.wait_for_text(dashboard, "with 950 transactions")
    settings = (tmp_path / "workspace/datasets/shop/churnviz.toml").read_text()
    assert "EUR = 163.25" in settings
    page.get_by_text("Saved answers").click()
    with dashboard.expect_rerun():
        page.get_by_role("button", name="Remove").last.click()
    data_page.wait_for_text(dashboard, "Convert to JPY")
