import getpass
import hashlib
import io
import json
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import psutil
import pytest
from typer.testing import CliRunner

import churnviz
from churnviz.cli import app
from churnviz.errors import InputError
from churnviz.retention.campaigns import imports, records
from churnviz.retention.planning import saved_scenarios
from churnviz.retention.presets import BEST
from churnviz.workspace import jobs, store
from churnviz.workspace.actor import override_actor
from churnviz.workspace.audit import append_event, record_event
from churnviz.workspace.audit_log import read_audit_entries, verify_audit_log
from churnviz.workspace.datasets import upload_dataset
from churnviz.workspace.export_files import save_export
from churnviz.workspace.paths import DATABASE_NAME
from churnviz.workspace.runs import approve_run, remove_run


@pytest.fixture
def workspace(tmp_path):
    """A workspace without runs, whose log has four entries."""
    (workspace := tmp_path / "workspace").mkdir()
    for index, actor in enumerate(["ana", "ben", "=1+1", "ana"]):
        with override_actor(actor):
            record_event(workspace, "scored" if index else "built", f"run {index}", "é")
    return workspace


@pytest.fixture
def run(small_run, tmp_path):
    return churnviz.open_run(shutil.copytree(small_run.workspace, tmp_path / "copy"))


def execute_sql(workspace, script, *, bypass_triggers=False):
    with closing(sqlite3.connect(workspace / DATABASE_NAME, isolation_level=None)) as database:
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, not bypass_triggers)
        database.executescript(script)


def invoke_cli(workspace, *arguments):
    return CliRunner().invoke(app, [*map(str, arguments), f"--workspace={workspace}"])


def read_new_entries(workspace, start):
    return read_audit_entries(workspace).iloc[start:]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit_log SET actor = 'eve'",
        "DELETE FROM audit_log",
        "REPLACE INTO audit_log SELECT * FROM audit_log WHERE sequence = 2",
    ],
)
def test_triggers_refuse_modification(workspace, statement):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute_sql(workspace, statement)
    assert verify_audit_log(workspace).faults == ()


@pytest.mark.parametrize(
    ("statement", "expected_fault"),
    [
        *(
            (f"UPDATE audit_log SET {column} = 'x' WHERE sequence = 2", "Entry 2 does not match")
            for column in ("recorded_at", "actor", "os_user", "action", "subject", "detail", "hash")
        ),
        ("UPDATE audit_log SET detail = x'00' WHERE sequence = 4", "Entry 4 does not match"),
        ("DELETE FROM audit_log WHERE sequence = 1", "Entry 1 is missing"),
        ("DELETE FROM audit_log WHERE sequence IN (2, 3)", "Entries 2 to 3 are missing"),
        ("DELETE FROM audit_log WHERE sequence = 4", "Entry 4 is missing"),
        ("DELETE FROM audit_log", "Entries 1 to 4 are missing"),
        ("DROP TRIGGER refuse_audit_log_delete", "refuse_audit_log_delete was dropped"),
    ],
)
def test_verification_detects_a_modification_also_after_an_append(
    workspace, statement, expected_fault
):
    execute_sql(workspace, statement, bypass_triggers=True)
    assert expected_fault in verify_audit_log(workspace).faults[0]
    record_event(workspace, "built", "run 5")
    assert expected_fault in verify_audit_log(workspace).faults[0]


def test_a_dropped_table_is_reported(workspace):
    execute_sql(workspace, "DROP TABLE audit_log")
    with pytest.raises(InputError, match="audit log was removed"):
        verify_audit_log(workspace)


def test_an_expected_hash_detects_a_restored_backup(workspace, tmp_path):
    backup = shutil.copy(workspace / DATABASE_NAME, tmp_path)
    record_event(workspace, "deleted", "run 0")
    last_hash = json.loads(invoke_cli(workspace, "show", "audit", "--json").stdout)["last_hash"]
    record_event(workspace, "deleted", "run 1")
    assert invoke_cli(workspace, "show", "audit", "--expected-hash", last_hash).exit_code == 0
    shutil.copy(backup, workspace)
    result = invoke_cli(workspace, "show", "audit", "--expected-hash", last_hash)
    assert (result.exit_code, "was modified" in result.stderr) == (1, True)


def test_an_export_verifies_by_the_documented_formula_and_escapes_formulas(workspace, tmp_path):
    for suffix in ("parquet", "csv"):
        invoke_cli(workspace, "export", "audit", "--out", tmp_path / f"log.{suffix}")
    rows, previous_hash = pd.read_parquet(tmp_path / "log.parquet").loc[:, :"hash"], ""
    assert rows["actor"].tolist() == ["ana", "ben", "=1+1", "ana"]
    for *values, entry_hash in rows.to_numpy().tolist():
        text = json.dumps([previous_hash, *values])
        previous_hash = hashlib.sha256(text.encode()).hexdigest()
        assert previous_hash == entry_hash
    rows = pd.read_csv(tmp_path / "log.csv")
    assert rows["actor"].tolist() == ["ana", "ben", "'=1+1", "ana", getpass.getuser()]
    assert rows["detail"][4].startswith(f"entries to {tmp_path / 'log.parquet'}: 4 rows")


@pytest.mark.parametrize(
    ("options", "expected_sequences", "match_count"),
    [
        (["--actor=ANA"], [1, 4], 2),
        (["--action=scored", "--limit=2"], [3, 4], 3),
        (["--since=2000-01-01", "--actor=ben"], [2], 1),
        (["--since=2999-01-01"], [], 0),
    ],
)
def test_show_audit_filters_entries(workspace, options, expected_sequences, match_count):
    summary = json.loads(invoke_cli(workspace, "show", "audit", *options, "--json").stdout)
    assert [entry["sequence"] for entry in summary["entries"]] == expected_sequences
    text = invoke_cli(workspace, "show", "audit", *options).stdout
    assert f"Showing {len(expected_sequences)} of {match_count} matching" in text


def test_concurrent_writers_form_one_chain(workspace):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: record_event(workspace, "built", f"run {index}"), range(12)))
    verification = verify_audit_log(workspace)
    assert (verification.entry_count, verification.faults) == (16, ())


def test_an_entry_rolls_back_with_its_transaction(workspace):
    with pytest.raises(RuntimeError), store.write_store(workspace) as connection:
        append_event(connection, "changed", "scenario A")
        raise RuntimeError
    verification = verify_audit_log(workspace)
    assert (verification.entry_count, verification.faults) == (4, ())


def test_credentials_and_control_characters_are_not_stored(workspace):
    record_event(workspace, "exported", "a\nb\x1b", "to postgresql://u:p@s/s@db/x?password=s now")
    entry = read_audit_entries(workspace).iloc[-1]
    assert (entry["subject"], entry["detail"]) == (r"a\nb\x1b", "to postgresql://db/x now")


def test_no_file_is_exported_while_the_log_is_locked(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "LOCK_TIMEOUT_SECONDS", 0)
    with store.write_store(workspace), pytest.raises(InputError, match="locked"):
        save_export(workspace, "C1", tmp_path / "list.html", "run 0", "report")
    assert list(tmp_path.iterdir()) == [workspace]


def test_a_read_only_workspace_logs_an_export_to_the_process(
    workspace, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    save_export(workspace, "text", tmp_path / "report.html", "run 0", "report")
    assert (tmp_path / "report.html").read_text() == "text"
    assert f"{getpass.getuser()} exported run 0: report to" in caplog.text


def test_a_job_is_attributed_to_the_user_who_started_it(workspace, tmp_path):
    command = ["export", "audit", "--out", tmp_path / "log.csv", "--workspace", workspace]
    with override_actor("ana@bank.example"):
        job = jobs.start_job(workspace, command, kind="export", title="Exporting")
    psutil.wait_procs([psutil.Process(job.pid)], timeout=90)
    entry = read_audit_entries(workspace).iloc[-1]
    assert (entry["actor"], entry["os_user"]) == ("ana@bank.example", getpass.getuser())


def test_operations_are_recorded_without_client_ids_and_outlive_the_run(run, tmp_path):
    workspace, start = run.workspace, verify_audit_log(run.workspace).entry_count
    ids = run.sql("SELECT client_id FROM scores WHERE NOT do_not_contact LIMIT 40")["client_id"]
    approve_run(workspace, run.id, "ana")
    for replace in (False, True):
        saved_scenarios.save_scenario(run, BEST.copy_with(name="Q1"), {}, "ana", replace)
    for _ in range(2):
        saved_scenarios.delete_scenario(workspace, "Q1")
    rows = pd.DataFrame({"client_id": ids, "action": ["call", "control"] * 20})
    rows["time"] = run.manifest.as_of
    campaign = imports.import_campaign(run, f"For {ids[0]}", rows, f"{ids[0]}.csv", "ben")
    outcomes = pd.DataFrame({"client_id": ids[:2], "outcome": ids[0], "do_not_contact": True})
    imports.import_outcomes(workspace, campaign, outcomes, f"{ids[0]}.csv", "ben")
    for command in (
        ["campaign", "export", campaign.name, "--out", tmp_path / "list.csv"],
        ["export", "scores", "--out", tmp_path / "scores.csv"],
        ["plan", "--out", tmp_path / "plan.csv"],
        ["export", "scores", "--out", f"sqlite:///{tmp_path}/out.db", "--table=scores"],
    ):
        assert invoke_cli(workspace, *command).exit_code == 0
    records.withdraw_campaign(workspace, campaign, "ben", f"{ids[0]} complained")
    remove_run(workspace, run.id, "pruned")

    entries, user = read_new_entries(workspace, start), getpass.getuser()
    run_subject, campaign_subject = f"run {run.id}", f"campaign {campaign.id}"
    assert entries[["actor", "action", "subject"]].to_numpy().tolist() == [
        ["ana", "approved", run_subject],
        ["ana", "created", "scenario Q1"],
        ["ana", "changed", "scenario Q1"],
        [user, "deleted", "scenario Q1"],
        ["ben", "created", campaign_subject],
        ["ben", "changed", campaign_subject],
        ["ben", "changed", f"consent of data set {campaign.dataset_id}"],
        [user, "exported", campaign_subject],
        *[[user, "exported", run_subject]] * 3,
        ["ben", "changed", campaign_subject],
        [user, "pruned", run_subject],
    ]
    assert "2 opt-outs, 0 opt-ins" in entries["detail"].tolist()
    assert set(entries["subject_name"].dropna()) == {campaign.name}
    stored_text = entries.drop(columns="subject_name").to_csv()
    assert not any(client_id in stored_text for client_id in ids)


def test_uploads_and_settings_are_recorded_without_values(workspace):
    content = io.BytesIO(b"client_id,time,amount\nC77,2025-01-01,5\n")
    data = upload_dataset(workspace, "Shop", [("transactions.csv", content)])
    assert read_audit_entries(workspace).iloc[-1]["detail"] == "transactions.csv"
    start = verify_audit_log(workspace).entry_count
    for _ in range(2):
        data.save_settings(data.read_settings().model_copy(update={"leave_out": ["C77"]}))
    data.remove()
    assert read_new_entries(workspace, start)[["action", "detail"]].to_numpy().tolist() == [
        ["changed", "settings: leave_out"],
        ["deleted", "all files"],
    ]
