"""The steps of the Data page, for its tests and for benchmarks/uploads.py."""


def upload_dataset(dashboard, name, files):
    page = dashboard.open_page("data", data_tab="New data set")
    with dashboard.expect_rerun():
        page.get_by_role("textbox", name="Name").fill(name)
        page.keyboard.press("Enter")
    choose_files(dashboard, page.get_by_role("tabpanel"), files)
    dashboard.click_element("Read the files")
    wait_for_text(dashboard, "Save and check")


def upload_flat_table(dashboard, file):
    """A flat table needs no review of its columns. The New data set tab must be open."""
    choose_files(dashboard, dashboard.page.get_by_role("tabpanel"), [file])
    dashboard.click_element("Read the files")
    wait_for_text(dashboard, "What counts as leaving")


def choose_files(dashboard, container, files):
    with dashboard.expect_rerun():
        container.locator("input[type=file]").set_input_files(files)


def get_file_card(dashboard, file_name):
    return dashboard.page.locator("[class*=st-key-file_]").filter(has_text=file_name).first


def select_options(dashboard, container, label, *options):
    for option in options:
        box = container.get_by_role("combobox", name=label).first
        box.click()
        box.fill(option)
        with dashboard.expect_rerun() as page:
            page.get_by_role("option", name=option, exact=True).click()
        page.keyboard.press("Escape")


def save_and_check(dashboard):
    dashboard.click_element("Save and check")
    wait_for_text(dashboard, "What counts as leaving")


def build_run(dashboard, timeout_minutes=3):
    dashboard.page.get_by_role("button", name="Build", exact=True).click()
    wait_for_text(dashboard, "The run is ready", timeout_minutes)


def wait_for_text(dashboard, text, timeout_minutes=1.5):
    """Wait for `text`, and fail as soon as the page shows an error."""
    page = dashboard.page
    errors = page.locator("[data-testid=stAlertContentError], [data-testid=stException]")
    page.get_by_text(text).or_(errors).first.wait_for(timeout=timeout_minutes * 60_000)
    assert page.get_by_text(text).count(), errors.all_inner_texts()
    dashboard.wait_until_idle()
