"""Erasure from the released workspaces, with runs of formats 1 and 2, campaigns and a stream."""

import json
import shutil
import sqlite3
import tarfile
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from safetensors.numpy import load_file
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.cli import erase as erase_command
from churnviz.data.demo import simulate
from churnviz.data.folds import compute_fold_keys
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.cohort import load_cohort
from churnviz.retention.campaigns.imports import import_outcomes
from churnviz.workspace.audit_log import read_audit_entries
from churnviz.workspace.client_hashes import hash_client_ids
from churnviz.workspace.erasure.later_reads import drop_erased_clients
from churnviz.workspace.opt_outs import get_opted_out_ids
from churnviz.workspace.queries.node_lookup import find_node
from churnviz.workspace.queries.search import find_matching_nodes
from churnviz.workspace.runs import stage_run
from churnviz.workspace.store import read_store, write_store
from tests.erasure.search import find_traces
from tests.flat_tables import simulate_flat_table
from tests.test_released_formats import ARCHIVES, assert_contains, run_command
from tests.ui.rendering import PAGES, render_page

WORKSPACE = Path("models")


@pytest.fixture
def released_run(request, tmp_path, monkeypatch):
    """The default run of `WORKSPACE`, whose source is `bank/` in the working directory."""
    if not (path := ARCHIVES[getattr(request, "param", "format-1")]).exists():
        pytest.skip("the released workspaces are not in ../shared/released")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return churnviz.open_run(WORKSPACE)


@pytest.fixture
def small_copy(small_run, tmp_path):
    return churnviz.open_run(shutil.copytree(small_run.workspace, tmp_path / "workspace"))


def choose_clients(run):
    """Return churners and stayers of each arm of each campaign, and a client who opted out."""
    ids = [get_opted_out_ids(run).iloc[0]]
    for campaign in records.list_campaigns(run.workspace):
        ids += (
            load_cohort(run, campaign)
            .rows.groupby(["treated", "left"])["client_id"]
            .first()
            .tolist()
        )
    return list(dict.fromkeys(ids))


def get_hub_id(run):
    return run.sql("SELECT arg_max(client_id, (contacts, node)) FROM scores").iloc[0, 0]


def read_campaign_results():
    results = [json.loads(run_command("show", "value", "--json"))]
    for name in ("autumn", "summer"):
        measured = json.loads(run_command("campaign", "measure", name, "--json"))
        # The outcome of the members' contacts needs the erased links.
        measured["changes"] = [row for row in measured["changes"] if row["key"] != "contacts"]
        results.append(measured)
    return results


@pytest.mark.parametrize(
    "released_run",
    ["format-1", pytest.param("shared-format-1", marks=pytest.mark.slow)],
    indirect=True,
)
def test_no_trace_remains_and_no_other_result_changes(released_run):
    ids, campaign = choose_clients(released_run), records.find_campaign(WORKSPACE, "autumn")
    members = records.load_members(WORKSPACE, campaign)["client_id"]
    erased_id, other_id = members[members.isin(ids)].iloc[0], members[~members.isin(ids)].iloc[0]
    notes = {"client_id": [erased_id, other_id], "note": ["Is in hospital", f"Knows {erased_id}."]}
    import_outcomes(WORKSPACE, campaign, pd.DataFrame(notes), "calls.csv")
    shutil.copytree("bank", WORKSPACE / "datasets" / "bank")
    for name in ("jobs/1/stderr", "drafts/1/data/x", "studies/1/x.npz", ".0123456789abcdef.tmp"):
        (WORKSPACE / name).parent.mkdir(parents=True, exist_ok=True)
        (WORKSPACE / name).write_text(erased_id)
    scores, results = released_run.scores(), read_campaign_results()
    assert "decisions.sqlite.format-1.backup" in find_traces(WORKSPACE, erased_id)

    output = run_command("erase", *ids)

    assert "trained weights" in output
    assert find_traces(WORKSPACE, *ids, "hospital") == []
    expected = scores[~scores["client_id"].isin(ids)].reset_index(drop=True)
    pd.testing.assert_frame_equal(released_run.scores(), expected)
    assert_contains(read_campaign_results(), results)
    assert records.load_outcomes(WORKSPACE, campaign)["note"][other_id] == "Knows [erased]."
    run_command("campaign", "export", "winter", "--holdout", "--out", "holdout.csv")
    holdout = set(pd.read_csv("expected/winter-holdout.csv")["client_id"])
    assert set(pd.read_csv("holdout.csv")["client_id"]) == holdout - set(ids) != holdout
    summary = import_outcomes(WORKSPACE, campaign, pd.DataFrame(notes), "again.csv")
    assert "left out 1 row of erased clients" in summary
    assert find_traces(WORKSPACE, erased_id) == []


def test_a_run_loses_every_row_of_the_client(small_copy):
    client_id = get_hub_id(small_copy)
    node, directory = find_node(small_copy, client_id), small_copy.directory
    pd.DataFrame({"node": [node, node + 1], "value": 1.0}).to_parquet(
        directory / "data" / "added_later.parquet"
    )
    tables = {path: pd.read_parquet(path) for path in directory.rglob("*.parquet")}
    [memory_file] = directory.glob("models/*.memory.safetensors")
    memory, cache_key = load_file(memory_file)["table"], small_copy.cache_key
    export = churnviz.export_client(client_id, small_copy.workspace)

    churnviz.erase(client_id, small_copy.workspace)

    del tables[directory / "data" / "nodes.parquet"]
    for path, table in tables.items():
        is_own = (
            table.filter(["node", "source", "contact", "client_id"])
            .isin([node, client_id])
            .any(axis="columns")
        )
        expected = table[~is_own].reset_index(drop=True)
        if "target" in table:
            expected["target"] = expected["target"].mask(lambda t: t == node, expected["source"])
        pd.testing.assert_frame_equal(pd.read_parquet(path), expected, check_categorical=False)
        exported = export.tables.get(path.relative_to(small_copy.workspace).as_posix(), [])
        keys = table.filter(["node", "source", "target", "client_id"])
        assert len(exported) == keys.isin([node, client_id]).any(axis="columns").sum()
    assert memory[:, node].any()
    memory[:, node] = 0
    np.testing.assert_array_equal(load_file(memory_file)["table"], memory)
    churnviz.open_run(small_copy.workspace).verify()
    assert small_copy.cache_key != cache_key
    assert find_node(small_copy, client_id) is None
    assert node not in find_matching_nodes(small_copy, "erased")
    assert not small_copy.dataset().is_client[node]
    with read_store(small_copy.workspace) as store:
        [client_hash] = hash_client_ids(store, [client_id])
        entries = store.execute("SELECT action, subject FROM audit_log").fetchall()
    assert [*map(tuple, entries[-3:])] == [
        (action, f"client {client_hash}") for action in ("exported", "erased", "erased")
    ]


def test_later_reads_drop_the_client_from_this_data_set_only(small_copy, small_bank):
    client_id, workspace = get_hub_id(small_copy), small_copy.workspace
    original_data = shutil.copytree(small_copy.directory / "data", workspace.parent / "original")
    churnviz.erase(client_id, workspace)
    data = churnviz.load(small_bank)
    remaining = drop_erased_clients(workspace, data)
    assert set(data.nodes["id"]) - set(remaining.nodes["id"]) == {client_id}
    profile = json.loads(
        run_command("check", str(small_bank), f"--workspace={workspace}", "--json")
    )
    assert profile["clients"] == data.is_client.sum() - 1
    assert not any(finding["is_break"] for finding in profile["feed"]["findings"])
    other_bank = churnviz.load(simulate("bank", 700, seed=9).tables)
    assert client_id in set(drop_erased_clients(workspace, other_bank).nodes["id"])
    # A build that read the data before the erasure must not store it afterwards.
    with pytest.raises(churnviz.InputError, match="was erased"), stage_run(workspace) as directory:
        shutil.copytree(original_data, directory / "data")
    assert find_traces(workspace, client_id) == []


def test_an_opt_out_survives_and_applies_to_a_restored_run(small_copy, small_run):
    client_id = small_copy.scores().query("do_not_contact")["client_id"].iloc[0]
    churnviz.erase(client_id, small_copy.workspace)
    export = churnviz.export_client(client_id, small_copy.workspace)
    assert export.erased_at
    assert [row["is_opted_out"] for row in export.tables["decisions.sqlite [consent]"]] == [1]
    with (
        pytest.raises(sqlite3.IntegrityError, match="append-only"),
        write_store(small_copy.workspace) as store,
    ):
        store.execute("DELETE FROM consent")
    shutil.copytree(small_run.directory, small_copy.directory, dirs_exist_ok=True)
    scores = churnviz.open_run(small_copy.workspace).scores().set_index("client_id")
    assert scores.loc[client_id, "suppression_reason"] == "opted_out"


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 4, 9, 22])
def test_a_killed_erasure_is_completed_by_repeating_it(released_run, monkeypatch, step):
    ids, results = choose_clients(released_run)[:3], read_campaign_results()
    replace_file, steps = Path.replace, count(1)

    def replace_until_killed(path, target):
        if "erasure" not in target.parts and next(steps) >= step:
            raise KeyboardInterrupt
        return replace_file(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_killed)
        churnviz.erase(ids, WORKSPACE)
    assert read_audit_entries(WORKSPACE)["detail"].tolist().count("started") == len(ids)
    churnviz.erase(ids, WORKSPACE)
    assert find_traces(WORKSPACE, *ids) == []
    assert_contains(read_campaign_results(), results)


def test_a_terminal_is_asked_once_and_a_running_build_blocks(small_copy, monkeypatch):
    client_id, workspace = get_hub_id(small_copy), small_copy.workspace
    command = ["erase", client_id, f"--workspace={workspace}"]
    monkeypatch.setattr(erase_command, "_is_interactive", lambda: True)
    monkeypatch.setattr("churnviz.erasure.LOCK_TIMEOUT_SECONDS", 0)
    declined = CliRunner().invoke(app, command, input="n\n")
    assert declined.exit_code == 1
    assert f"Client '{client_id}' is in the data set 'Demo bank'" in declined.output
    with FileLock(workspace / "drafts" / "1.lock"):
        assert "A build" in str(CliRunner().invoke(app, [*command, "--yes"]).exception)
    assert find_node(small_copy, client_id) is not None
    assert "was erased from" in CliRunner().invoke(app, command, input="y\n").output
    assert "already erased" in run_command(*command, "--yes")


def test_what_keeps_the_id_is_reported(small_copy):
    client_id, workspace = get_hub_id(small_copy), small_copy.workspace
    (other_file := workspace / "datasets" / "other" / "clients.csv").parent.mkdir(parents=True)
    other_file.write_text(f"client_id\n{client_id}\n")
    churnviz.erase(client_id, workspace, run_id=small_copy.id)
    assert find_traces(workspace, client_id) == ["datasets/other/clients.csv"]
    (small_copy.directory / "notes.txt").write_text(f"Ask {client_id}")
    with pytest.raises(churnviz.InputError, match=r"notes\.txt still has the client"):
        churnviz.erase(client_id, small_copy.workspace)


@pytest.mark.slow
def test_pages_open_and_a_later_run_keeps_the_campaigns_results(released_run, warm_workers):
    ids = [*choose_clients(released_run), get_hub_id(released_run)]
    results = read_campaign_results()

    def render_text(name):
        page = render_page(released_run, name)
        return str([page.text, page.components])

    ids.append(released_run.scores().query("suppression_reason.isna()")["client_id"].iloc[0])
    assert ids[-1] in render_text("segments")  # This fills the caches.
    churnviz.erase(ids, WORKSPACE)
    for page in sorted(PAGES.glob("*.py")):
        text = render_text(page.stem)
        assert [client_id for client_id in [*ids, "erased:"] if client_id in text] == []
    assert not render_page(released_run, "client", client=ids[-1]).tiles
    assert render_page(released_run, "client", client=get_hub_id(released_run)).tiles
    run = churnviz.score("bank", WORKSPACE, run_id=released_run.id)
    assert (run.dataset_id, run.is_quarantined) == (released_run.dataset_id, False)
    assert find_traces(WORKSPACE, *ids) == []
    for actual, expected in zip(read_campaign_results()[1:], results[1:], strict=True):
        assert actual["effect"] == pytest.approx(expected["effect"])


@pytest.mark.slow
def test_a_stream_keeps_other_risks_and_resumes_without_the_client(small_copy):
    from churnviz.streaming.directory_source import DirectorySource
    from churnviz.streaming.service import run_stream

    client_id, other_id = get_hub_id(small_copy), small_copy.scores()["client_id"].iloc[-1]
    (inbox := small_copy.workspace.parent / "inbox").mkdir()

    def stream_day(day):
        time = f"2025-11-{day:02}T10:00:00"
        events = [
            {"type": "transaction", "client_id": client_id, "amount": 90_000},
            {"type": "transaction", "client_id": client_id, "amount": "invalid"},
            {"type": "link", "source": other_id, "target": client_id, "weight": 90_000},
        ]
        lines = (json.dumps(event | {"time": time}) + "\n" for event in events)
        (inbox / f"{day}.jsonl").write_text("".join(lines))
        return run_stream(small_copy, DirectorySource(inbox), once=True)

    (named_file := inbox / f"for_{client_id}.jsonl").write_text("invalid\n")
    live = stream_day(2)
    named_file.unlink()
    risks = live.read_risks()
    assert any(
        name.startswith("live")
        for name in churnviz.export_client(client_id, small_copy.workspace).tables
    )
    churnviz.erase(client_id, small_copy.workspace)
    assert find_traces(small_copy.workspace, client_id) == []
    expected = risks[risks["client_id"] != client_id].reset_index(drop=True)
    pd.testing.assert_frame_equal(live.read_risks(), expected)
    assert set(stream_day(3).read_risks()["client_id"]) == set(expected["client_id"])
    assert live.read_status().events == 3
    assert find_traces(small_copy.workspace, client_id) == []


@pytest.mark.slow
def test_a_flat_run_loses_the_fold_key_and_scores_the_others_alike(tmp_path, warm_workers):
    table = simulate_flat_table(500)[0]
    run = churnviz.build(table, tmp_path, as_of="2025-01-01")
    risks = run.scores().set_index("client_id")["risk"]
    client_id = risks.index[0]
    [key] = compute_fold_keys(pd.Series([client_id], dtype="str"))

    def count_keys():
        files = map(load_file, run.directory.glob("models/*.safetensors"))
        return sum(key in arrays.get("key", ()) for arrays in files)

    assert count_keys()
    churnviz.erase(client_id, tmp_path)
    assert not count_keys()
    for page in sorted(PAGES.glob("*.py")):
        render_page(run, page.stem)
    later = churnviz.score(table, tmp_path, as_of="2025-01-01").scores().set_index("client_id")
    assert later["risk"].to_dict() == pytest.approx(risks.drop(client_id).to_dict())
    assert find_traces(tmp_path, client_id) == []
