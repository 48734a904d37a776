from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import churnviz
from churnviz.erasure import erase
from churnviz.errors import AccessDeniedError, InputError
from churnviz.retention.campaigns import crm, records
from churnviz.retention.campaigns.draft import CampaignRequest, create_campaign
from churnviz.retention.campaigns.imports import import_campaign, import_outcomes
from churnviz.retention.planning.saved_scenarios import (
    delete_scenario,
    list_saved_scenarios,
    save_scenario,
)
from churnviz.retention.presets import BEST, build_single_action_scenario
from churnviz.workspace.audit import record_event
from churnviz.workspace.datasets import create_dataset
from churnviz.workspace.jobs import start_job
from churnviz.workspace.opt_outs import get_opted_out_ids
from churnviz.workspace.queries.client import find_client
from churnviz.workspace.runs import approve_run, remove_run
from churnviz.workspace.scopes.live import open_live_scores
from churnviz.workspace.scopes.run_copy import PLACEHOLDER_ID
from churnviz.workspace.store import read_store
from churnviz.workspace.trends.flows import summarize_churn
from tests.branch_workspaces import (
    add_later_run,
    add_stream,
    create_workspace_copy,
    find_client_ids,
    open_scoped_run,
    read_branches,
)
from tests.demo_campaign import CAMPAIGN_NAME


@pytest.fixture(scope="module")
def branches(small_bank):
    return read_branches(small_bank)


@pytest.fixture(scope="module")
def north_ids(branches):
    return set(branches.index[branches == "North"])


@pytest.fixture(scope="module")
def shared_workspace(small_bank, tmp_path_factory):
    """For tests that store nothing that another test reads."""
    return create_workspace_copy(small_bank, tmp_path_factory.mktemp("scopes"))


@pytest.fixture(scope="module")
def north_run(shared_workspace):
    return open_scoped_run(shared_workspace, "North")


@pytest.fixture
def workspace(small_bank, tmp_path):
    return create_workspace_copy(small_bank, tmp_path)


def read_with_ids(directory, file_name):
    """Read a table with client ids in place of node numbers."""
    ids = pd.read_parquet(directory / "data" / "nodes.parquet")["id"].to_numpy()
    table = pd.read_parquet(directory / file_name)
    columns = list(table.columns.intersection(["node", "contact", "source", "target"]))
    return table.assign(**{column: ids[table[column]] for column in columns}), columns


def test_each_table_equals_a_pandas_filter_of_the_source(north_run, north_ids, small_run):
    checked_names = set()
    for path in north_run.directory.rglob("*.parquet"):
        name = path.relative_to(north_run.directory)
        actual, columns = read_with_ids(north_run.directory, name)
        expected, _ = read_with_ids(small_run.directory, name)
        if not columns:
            continue
        is_visible = expected[columns].isin(north_ids)
        if path.stem == "links":
            expected[columns] = expected[columns].where(is_visible, PLACEHOLDER_ID)
        expected = expected[
            is_visible.any(axis=1) if path.stem == "links" else is_visible.all(axis=1)
        ]
        actual = actual[:-1] if path.stem == "nodes" else actual
        pd.testing.assert_frame_equal(
            actual, expected.reset_index(drop=True), check_categorical=False, check_dtype=False
        )
        checked_names.add(path.stem)
    assert {"scores", "history", "ties", "links", "transactions", "tenures"} <= checked_names


def test_no_file_or_store_row_names_another_branch(north_run, north_ids):
    texts = [path.read_text() for path in north_run.directory.rglob("*.json")]
    for path in north_run.directory.rglob("*.parquet"):
        texts.append(pd.read_parquet(path).select_dtypes(["str", "category"]).to_csv())
    with read_store(north_run.workspace) as store:
        texts.extend(line for line in store.iterdump() if ",X'" not in line)
    campaign = records.find_campaign(north_run.workspace, CAMPAIGN_NAME)
    for load_table in (records.load_members, records.load_outcomes):
        texts.append(load_table(north_run.workspace, campaign).to_csv())
    assert find_client_ids("\n".join(texts)) <= north_ids
    assert set(north_run.scores()["client_id"]) <= find_client_ids("\n".join(texts))


def test_the_branches_add_up_to_the_whole_when_opened_concurrently(
    shared_workspace, branches, small_run
):
    def count_churn(names):
        table = summarize_churn(
            open_scoped_run(shared_workspace, *names), "quarter", has_value=False
        )
        return table.set_index("period")[["opening_count", "new_count", "churned_count"]]

    scopes = [{"North"}, set(branches) - {"North"}]
    with ThreadPoolExecutor(4) as executor:
        tables = list(executor.map(count_churn, scopes * 2))
    expected = summarize_churn(small_run, "quarter", has_value=False).set_index("period")[
        tables[0].columns
    ]
    pd.testing.assert_frame_equal(sum(tables), 2 * expected)


def test_a_client_of_another_branch_is_unknown_and_a_former_one_is_not(
    north_run, north_ids, small_run
):
    former_ids = set(small_run.sql("SELECT id FROM exits JOIN nodes USING (node)")["id"])
    assert find_client(north_run, min(former_ids & north_ids)).status == "left"
    assert find_client(north_run, min(former_ids - north_ids)) is None
    assert find_client(north_run, min(set(small_run.scores()["client_id"]) - north_ids)) is None


def test_a_moved_client_follows_the_default_run_and_one_without_a_branch_is_hidden(workspace):
    old_run, outdated_run = churnviz.open_run(workspace), open_scoped_run(workspace, "North")
    moved_id, blank_id, absent_id = outdated_run.scores()["client_id"][:3]

    def edit_attributes(table):
        table.loc[[moved_id, blank_id], "branch"] = ["South", None]
        return table.drop(absent_id)

    add_later_run(old_run, edit_attributes)
    for branch, expected in (("North", {absent_id}), ("South", {moved_id})):
        ids = open_scoped_run(workspace, branch, run_id=old_run.id).scores()["client_id"]
        assert set(ids) & {moved_id, blank_id, absent_id} == expected
    with pytest.raises(AccessDeniedError, match="Reload"):
        outdated_run.sql("FROM scores")
    remove_run(workspace, old_run.id)
    assert not list(workspace.rglob(f"*{old_run.id}*"))


@pytest.mark.slow
def test_an_erased_client_leaves_the_scope_and_an_open_run(workspace):
    run = open_scoped_run(workspace, "North")
    client_id, *other_ids = run.scores()["client_id"]
    erase(workspace=workspace, client_ids=[client_id])
    assert not list(workspace.glob("scopes/*/runs"))
    with pytest.raises(AccessDeniedError, match="Reload"):
        run.scores()
    run = open_scoped_run(workspace, "North")
    assert run.scores()["client_id"].tolist() == other_ids
    assert client_id not in churnviz.plan(run).clients["client_id"].tolist()


def test_an_unknown_branch_or_a_missing_column_shows_nobody(workspace):
    for branches in (["north"], []):
        with pytest.raises(AccessDeniedError, match="check the spelling"):
            open_scoped_run(workspace, *branches)
    add_later_run(churnviz.open_run(workspace), lambda table: table.drop(columns="branch"))
    with pytest.raises(AccessDeniedError, match="branch column"):
        open_scoped_run(workspace, "North")


def query_audit_log(run):
    with read_store(run.workspace) as store:
        store.execute("SELECT * FROM audit_log")


@pytest.mark.parametrize(
    "operation",
    [
        lambda run: run.document("ladder"),
        lambda run: run.document("network"),
        lambda run: run.sql("FROM consent"),
        lambda run: start_job(run.workspace, ["--help"], kind="help", title="Help"),
        lambda run: create_dataset(run.workspace, "Upload"),
        lambda run: approve_run(run.workspace, run.id),
        lambda run: remove_run(run.workspace, run.id),
        lambda run: save_scenario(run, BEST.copy_with(name="Mine"), {}),
        lambda run: delete_scenario(run.workspace, "Mine"),
        query_audit_log,
    ],
)
def test_whatever_is_not_allowlisted_is_refused(north_run, operation):
    with pytest.raises(AccessDeniedError):
        operation(north_run)


def test_audit_entries_reach_the_real_store_and_saved_results_stay_there(
    north_run, shared_workspace
):
    record_event(north_run.workspace, "downloaded", "a scoped list")
    with read_store(shared_workspace) as store:
        assert "a scoped list" in [row[0] for row in store.execute("SELECT subject FROM audit_log")]
    save_scenario(churnviz.open_run(shared_workspace), BEST.copy_with(name="Q1"), {"contacted": 9})
    assert [(s.name, s.results) for s in list_saved_scenarios(north_run.workspace)] == [("Q1", {})]


def test_a_campaign_across_branches_shows_and_accepts_only_the_scopes_clients(
    workspace, small_bank, north_ids
):
    run, rows = open_scoped_run(workspace, "North"), pd.read_csv(small_bank / "past_campaign.csv")
    campaign = records.find_campaign(run.workspace, CAMPAIGN_NAME)
    own_rows = rows[rows["client_id"].isin(north_ids)]
    holdout_ids = set(own_rows["client_id"][own_rows["action"] == "control"])
    assert (campaign.treated, campaign.held_out) == (
        len(own_rows) - len(holdout_ids),
        len(holdout_ids),
    )
    assert set(crm.build_holdout_export(run.workspace, campaign).table["client_id"]) == holdout_ids
    assert {entry["detail"] for entry in records.read_campaign_log(run.workspace, campaign)} == {""}

    treated_ids = set(rows["client_id"][rows["action"] != "control"])
    own_id, other_id = min(treated_ids & north_ids), min(treated_ids - north_ids)
    outcomes = pd.DataFrame({"client_id": [own_id, other_id], "cost": 7.0})
    assert "set aside 1 row" in import_outcomes(run.workspace, campaign, outcomes, "calls.csv")
    costs = records.load_outcomes(workspace, campaign)["cost"].dropna()
    assert costs.to_dict() == {own_id: 7.0}

    for foreign_id in (other_id, "unknown"):
        opt_outs = pd.DataFrame({"client_id": [own_id, foreign_id], "do_not_contact": True})
        with pytest.raises(AccessDeniedError, match="not clients of your branches"):
            import_outcomes(run.workspace, campaign, opt_outs, "calls.csv")
    import_outcomes(run.workspace, campaign, opt_outs[:1], "calls.csv")
    assert own_id in set(get_opted_out_ids(run)) & set(get_opted_out_ids(run.open_unscoped()))
    with pytest.raises(AccessDeniedError, match="cannot withdraw"):
        records.withdraw_campaign(run.workspace, campaign, None, "")
    with pytest.raises(AccessDeniedError, match="not clients of your branches"):
        import_campaign(run, "Wider", rows.assign(time=campaign.start), "wider.csv")


def test_a_branchs_own_campaign_binds_head_office_and_is_hidden_from_others(workspace, north_ids):
    run = open_scoped_run(workspace, "North")
    scenario = build_single_action_scenario(BEST.actions[0].key, BEST)
    request = CampaignRequest(scenario, only=frozenset(north_ids), holdout=0.5)
    campaign, draft = create_campaign(run, "North calls", request)

    scores = churnviz.open_run(workspace).scores()
    live_ids = scores["client_id"][scores["suppression_reason"].str.startswith("live", na=False)]
    assert set(live_ids) == set(draft.members["client_id"]) <= north_ids
    with pytest.raises(InputError, match="There is no campaign"):
        records.find_campaign(open_scoped_run(workspace, "South").workspace, campaign.name)
    assert not records.find_campaign(run.workspace, campaign.name).is_partial
    records.withdraw_campaign(run.workspace, campaign, None, "")
    assert records.find_campaign(workspace, campaign.name).withdrawn


def test_a_stream_has_only_the_scopes_clients(north_run, north_ids, shared_workspace):
    add_stream(churnviz.open_run(shared_workspace))
    live, expected = open_live_scores(north_run, "feed"), set(north_run.scores()["client_id"])
    for table in (live.read_alerts(None), live.read_risers(500), live.build_export()):
        assert set(table["client_id"]) == expected
        assert find_client_ids(table.to_csv()) <= north_ids
    assert live.count_alerts() == len(expected)
    assert live.read_refreshes().empty
