"""Upload the raw Online Retail II and Berka files in a browser, map them, build, see the Overview.

python -m benchmarks.uploads DATA [--only berka] [--screenshots DIR]

DATA holds the directories online-retail/ and berka/. No file is edited by hand, and the page's
mapping must read the same events as the one in examples/.
"""

import argparse
import tempfile
import time
from pathlib import Path

import churnviz
from tests.browser import data_page
from tests.browser.driver import ROOT, DashboardDriver, launch_chromium, serve_dashboard


def configure_berka_mapping(dashboard: DashboardDriver) -> None:
    """Set the mappings that need domain knowledge: the debits and the automatic postings."""
    card = data_page.get_file_card(dashboard, "trans.asc")
    data_page.select_options(dashboard, card, "Debit or credit", "type")
    data_page.select_options(dashboard, card, "Values that mean a debit", "VYDAJ", "VYBER")
    card.get_by_text("More: dates").click()
    data_page.select_options(dashboard, card, "Not activity (interest, fees): column", "k_symbol")
    postings = ("UROK", "SANKC. UROK", "SLUZBY")
    data_page.select_options(dashboard, card, "Not activity (interest, fees): values", *postings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["online-retail", "berka"])
    parser.add_argument("--screenshots", type=Path)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as workspace,
        serve_dashboard(workspace) as url,
        launch_chromium() as browser,
    ):
        for name in [options.only] if options.only else ["online-retail", "berka"]:
            dashboard, started = DashboardDriver(browser, url), time.perf_counter()

            def save_screenshot(
                step: str, dashboard: DashboardDriver = dashboard, name: str = name
            ) -> None:
                if options.screenshots:
                    dashboard.save_screenshot(options.screenshots / f"{name}-{step}.png")

            data_page.upload_dataset(dashboard, name, sorted((options.data / name).iterdir()))
            if name == "berka":
                configure_berka_mapping(dashboard)
            save_screenshot("files")
            data_page.save_and_check(dashboard)
            if name == "berka":  # With a longer window, almost no client is inactive.
                dashboard.page.get_by_role("combobox", name="Days").click()
                dashboard.click_element("14", role="option")
            save_screenshot("check")
            data_page.build_run(dashboard, timeout_minutes=15)
            dashboard.click_element("Open the Overview")
            save_screenshot("overview")
            assert "expected to" in dashboard.get_text() and not dashboard.problems, (
                dashboard.problems
            )

            run = churnviz.open_run(workspace)
            example = churnviz.load(
                options.data / name, settings=ROOT / "examples" / name / "churnviz.toml"
            )
            uploaded = run.dataset()
            rows = [
                data.transactions.assign(id=data.nodes["id"].to_numpy()[data.transactions["node"]])[
                    ["time", "id", "amount", "automatic"]
                ].sort_values(["time", "id", "amount", "automatic"], ignore_index=True)
                for data in (uploaded, example)
            ]
            assert rows[0].equals(rows[1])
            print(
                f"{name}: {len(rows[0]):,} transactions, {len(run.scores()):,} clients scored, "
                f"{time.perf_counter() - started:.0f} s from upload to Overview"
            )


if __name__ == "__main__":
    main()
