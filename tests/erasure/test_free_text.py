"""Erasure of ids from paths, names and notes, including those in the audit log."""

import io
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import churnviz
from churnviz.data.id_redaction import IdRedactor
from churnviz.retention.campaigns import imports, records
from churnviz.retention.planning import saved_scenarios
from churnviz.retention.presets import BEST
from churnviz.workspace.audit_log import read_audit_entries, verify_audit_log
from churnviz.workspace.datasets import upload_dataset
from churnviz.workspace.export_files import save_export
from churnviz.workspace.paths import DATABASE_NAME
from tests.erasure.search import find_traces
from tests.test_released_formats import run_command


def create_workspace(directory, *client_ids):
    """Return a workspace with one upload, and an export that is named after each client."""
    rows = "".join(f"{client_id},2025-01-01,5\n" for client_id in (*client_ids, "other"))
    content = io.BytesIO(f"client_id,time,amount\n{rows}".encode())
    upload_dataset(workspace := directory / "workspace", "Shop", [("transactions.csv", content)])
    for client_id in client_ids:
        path = directory / f"request_{client_id}-copy.csv"
        save_export(workspace, pd.DataFrame({"risk": range(7)}), path, "run 7", "scores")
    return workspace


@pytest.mark.parametrize("client_id", ["C0020", "7", "alice", "ann@example.com", "A 1"])
def test_an_export_path_is_redacted_and_the_hash_chain_stays_valid(client_id, tmp_path):
    workspace = create_workspace(tmp_path, client_id)
    before = verify_audit_log(workspace)

    for _ in range(2):
        churnviz.erase(client_id, workspace)

    assert find_traces(workspace, f"_{client_id}-") == []
    entries = read_audit_entries(workspace).set_index("sequence")
    assert entries.loc[before.entry_count, "subject"] == "run 7"
    assert entries.loc[before.entry_count, "detail"].endswith("_[erased]-copy.csv: 7 rows of risk")
    assert entries.query("action == 'redacted'")["subject"].tolist() == [
        f"entry {before.entry_count}"
    ]
    after = verify_audit_log(workspace, before.last_hash)
    assert (after.faults, after.redacted_sequences) == ((), (before.entry_count,))


@pytest.mark.parametrize("column", ["actor", "detail", "hash"])
def test_an_edit_of_a_redacted_entry_is_detected(column, tmp_path):
    workspace = create_workspace(tmp_path, "C0020")
    churnviz.erase("C0020", workspace)
    [sequence] = verify_audit_log(workspace).redacted_sequences
    statement = f"UPDATE audit_log SET {column} = 'x' WHERE sequence = {sequence}"
    with closing(sqlite3.connect(workspace / DATABASE_NAME, isolation_level=None)) as database:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            database.execute(statement)
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
        database.execute(statement)
    assert verify_audit_log(workspace).faults[0] == f"Entry {sequence} does not match its hash."


@pytest.mark.parametrize(
    ("client_id", "text", "expected"),
    [
        ("48213", "Knows 48213, not 482130", "Knows [erased], not 482130"),
        ("alice", "Ask alice about malice", "Ask [erased] about malice"),
        ("C020", "client-C020", "client-[erased]"),
        ("7", "7 outcomes from calls_7.csv", "7 outcomes from calls_[erased].csv"),
        ("2025", "May 2025", "May 2025"),
        ("erased", "[erased]", "[erased]"),
        ("C0020", "knows c0020", "knows [erased]"),
        ("48213", "Paid 48213.50, then €48213", "Paid 48213.50, then €48213"),
        (
            "50",
            "Client 50, customer #50, ID: 50",
            "Client [erased], customer #[erased], ID: [erased]",
        ),
        ("50", "Offered the client 50", "Offered the client 50"),
        ("50", "Gave client 50 EUR, and client 50%", "Gave client 50 EUR, and client 50%"),
        ("12", "See calls_2025-12.csv", "See calls_2025-12.csv"),
        ("may", "Client may call", "Client may call"),
    ],
)
def test_free_text_keeps_numbers_that_only_equal_a_short_id(client_id, text, expected):
    assert IdRedactor([client_id]).redact_free_text(text) == expected


def test_an_outcome_is_free_text_unless_it_is_a_number():
    outcomes = pd.DataFrame({"outcome": ["1", "Ask client 1"]})
    redacted = IdRedactor(["1"], is_exhaustive=True).redact_frame(outcomes)
    assert redacted["outcome"].tolist() == ["1", "Ask client [erased]"]


def test_a_short_id_is_redacted_where_certain_and_reported_elsewhere(bank_factory):
    bank = bank_factory(20)
    numbers = {client_id: str(int(client_id)) for client_id in bank.ids}
    for table in (bank.clients, bank.transactions):
        table["client_id"] = table["client_id"].map(numbers)
    bank.ids = bank.clients["client_id"]
    run = bank.create_run()
    rows = pd.DataFrame({"client_id": bank.ids[1:15], "action": ["call", "control"] * 7})
    campaign = imports.import_campaign(run, "Wave 7", rows.assign(time=run.manifest.as_of), "a.csv")
    notes = {"7": "Is in hospital", "1": "Son of client 7", "3": "Owes 7.50", "5": "Knows 7"}
    outcomes = pd.DataFrame(notes.items(), columns=["client_id", "note"])
    imports.import_outcomes(run.workspace, campaign, outcomes, "calls.csv")
    log = records.read_campaign_log(run.workspace, campaign)
    assert log[0]["detail"] == "7 to contact, 7 held out"

    def read_notes():
        return records.load_outcomes(run.workspace, campaign)["note"].dropna().to_dict()

    output = run_command("erase", "7", f"--workspace={run.workspace}")

    assert output.endswith("- decisions.sqlite: 'Knows 7'\n- decisions.sqlite: 'Wave 7'\n")
    expected = {"1": "Son of client [erased]", "3": "Owes 7.50", "5": "Knows 7"}
    assert read_notes() == expected
    output = run_command("erase", "7", "--redact-ambiguous", f"--workspace={run.workspace}")
    assert "decisions.sqlite" not in output
    assert read_notes() == expected | {"5": "Knows [erased]"}
    assert find_traces(run.workspace, "hospital", "Wave 7", "Knows 7", "client 7") == []
    assert records.read_campaign_log(run.workspace, campaign) == log
    churnviz.open_run(run.workspace).verify()


def test_campaigns_and_scenarios_lose_the_id_and_keep_unique_names(small_run, tmp_path):
    run = churnviz.open_run(shutil.copytree(small_run.workspace, tmp_path / "workspace"))
    ids = run.sql("SELECT client_id FROM scores WHERE NOT do_not_contact LIMIT 8")["client_id"]
    for index, client_id in enumerate(ids[:2]):
        rows = pd.DataFrame({"client_id": ids[index::2], "action": ["call", "control"] * 2})
        rows["time"] = run.manifest.as_of
        campaign = imports.import_campaign(run, f"For {client_id}", rows, f"{client_id}.csv")
        outcomes = rows[["client_id"]].assign(note=f"see_{client_id}", do_not_contact=True)
        imports.import_outcomes(run.workspace, campaign, outcomes, f"calls-{client_id}.csv")
        saved_scenarios.save_scenario(run, BEST.copy_with(name=f"{client_id} ".ljust(80, "x")), {})

    churnviz.erase(ids[:2], run.workspace)

    assert find_traces(run.workspace, *ids[:2]) == []
    names = {campaign.name for campaign in records.list_campaigns(run.workspace)}
    assert sum(name.startswith("For [erased] #") for name in names) == 2
    assert len(saved_scenarios.list_saved_scenarios(run.workspace)) == 2
    assert verify_audit_log(run.workspace).faults == ()
