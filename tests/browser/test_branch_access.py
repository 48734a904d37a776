import io

import pandas as pd
import pytest

import churnviz
from tests.branch_workspaces import create_workspace_copy, find_client_ids, read_branches
from tests.browser.driver import serve_dashboard
from tests.browser.test_sign_in import write_secrets

ACCESS = {
    "header": "X-User",
    "editors": ["*"],
    "branches": {"north": ["North"], "south": ["South", "Wset"], "lead": ["*"]},
}


@pytest.mark.slow
def test_users_of_one_server_each_get_their_own_branch(open_url, small_bank, tmp_path):
    workspace, branches = create_workspace_copy(small_bank, tmp_path), read_branches(small_bank)
    scores = churnviz.open_run(workspace).scores()
    with serve_dashboard(workspace, write_secrets(tmp_path, access=ACCESS)) as url:
        tabs = {
            name: open_url(url, extra_http_headers={"X-User": name}) for name in ACCESS["branches"]
        }
        north = tabs["north"]
        for name, tab in tabs.items():
            expected = scores if name == "lead" else scores[scores["branch"] == name.title()]
            tab.open_page()
            assert f"of {len(expected)} clients" in tab.get_text()
            tab.switch_page("Segments")
            tab.page.get_by_role("button", name="Download list").click()
            with tab.page.expect_download() as download:
                tab.page.get_by_role("button", name="CSV").click()
            contactable_ids = expected["client_id"][expected["suppression_reason"].isna()]
            # Chromium's own download lacks the X-User header, so the file is fetched again.
            content = io.BytesIO(tab.context.request.get(download.value.url).body())
            assert set(pd.read_csv(content)["client_id"]) == set(contactable_ids)
            # Checked at once, because Streamlit soon deletes a downloaded file.
            if name != "north":
                assert north.context.request.get(download.value.url).status == 403

        assert "Wset" in tabs["south"].page.get_by_test_id("stSidebar").inner_text()
        assert "Models" not in north.page.get_by_test_id("stSidebar").inner_text()
        for path in ("data", "models", "network_effects"):
            north.open_page(path)
            assert "takes access to all branches" in north.get_text()
        assert north.page.evaluate("[...document.fonts].every(font => font.status != 'error')")
        north.open_page("client", client="C0")
        assert set(branches[list(find_client_ids(north.get_text()))]) == {"North"}
