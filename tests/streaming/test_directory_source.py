import json
import time

import pandas as pd
import pytest

from churnviz.data.timestamps import to_seconds
from churnviz.streaming import directory_source as source_module
from churnviz.streaming.directory_source import DirectorySource
from churnviz.streaming.events import EventBatch
from churnviz.streaming.service import run_stream


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.setattr(source_module, "SCAN_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(source_module, "DEBOUNCE_SECONDS", 0.02)
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def drain_source(source):
    batches = [source.poll_batch(0.01)]
    while not batches[-1].is_caught_up:
        batches.append(source.poll_batch(0.01))
    return [e for batch in batches for e in batch.events], [
        m for batch in batches for m in batch.malformed
    ]


def test_risks_from_overlapping_exports_match_score(scenario, run, inbox):
    for file in scenario.data.glob("*.parquet"):
        table = pd.read_parquet(file)
        if file.stem in ("transactions", "links"):
            table[table["time"].between("2025-12-30", "2026-01-13")].to_parquet(inbox / file.name)
            table = table[table["time"] >= "2026-01-10"]
        table.to_csv(inbox / f"{file.stem}-later.csv", index=False)
    live = run_stream(run, DirectorySource(inbox), once=True, until=to_seconds(scenario.until))
    status = live.read_status()
    assert status.repeated > 100 and status.before_run > 100 and status.malformed == 0
    scenario.assert_matches(live)
    # Events after `until` were deferred, and are applied when the stream resumes.
    assert (
        run_stream(run, DirectorySource(inbox), once=True).read_status().refreshed
        > status.refreshed + 86_400
    )


def test_a_restart_reads_only_new_events(run, inbox):
    def format_line(second):
        event = {"type": "transaction", "client_id": "a", "time": f"2026-01-01T10:00:0{second}"}
        return json.dumps(event) + "\n"

    (inbox / "a.jsonl").write_text(format_line(1) + format_line(2))
    assert run_stream(run, DirectorySource(inbox), once=True).read_status().events == 2
    (inbox / "copy.jsonl").write_text(format_line(1) + format_line(2))
    (inbox / "a.jsonl").write_text(format_line(1) + format_line(2) + format_line(3))
    status = run_stream(run, DirectorySource(inbox), once=True).read_status()
    assert (status.events, status.repeated) == (3, 2)


def test_invalid_rows_and_files_are_rejected_and_the_rest_is_read(inbox):
    (inbox / "transactions-1.csv").write_text(
        "client_id,time,amount\n007,2026-01-02,5\n007,2026-01-02,5\n8,never,5\n9,2026-01-02,lots\n"
        ",2026-01-02,1\n"
    )
    (inbox / "transactions-2.parquet").write_text("cut short")
    (inbox / "notes.csv").write_text("a,b\n1,2\n")
    (inbox / "transactions-3.csv.part").write_text("client_id,time\nx,2026-01-02\n")
    events, malformed = drain_source(DirectorySource(inbox))
    assert [(event["client_id"], event["amount"]) for event in events] == [("007", 5), ("007", 5)]
    reasons = {origin: reason for origin, reason, _ in malformed}
    assert "not a date" in reasons.pop("transactions-1.csv, row 4")
    assert "lots" in reasons.pop("transactions-1.csv, row 5")
    assert "no client_id" in reasons.pop("transactions-1.csv")
    assert "should start with" in reasons.pop("notes.csv")
    assert list(reasons) == ["transactions-2.parquet"]


def test_files_are_parsed_with_the_settings(inbox):
    (inbox / "churnviz.toml").write_text(
        '[transactions]\nfile = "export-*.csv"\nday_first = true\n'
        'columns = { client_id = "Kunde", time = "Datum", amount = "Betrag" }\n'
    )
    (inbox / "export-1.csv").write_text("Kunde;Datum;Betrag\nK1;02.01.2026;-1.234,50\n")
    (inbox / "exits.csv").write_text("client_id,closed_at\nK2,2026-01-03\n")
    (exit_event, transaction), _ = drain_source(DirectorySource(inbox))
    assert (exit_event["type"], exit_event["time"]) == ("exit", to_seconds("2026-01-03"))
    assert (transaction["time"], transaction["amount"]) == (to_seconds("2026-01-02"), -1234.5)


def test_a_file_of_exits_carries_their_reasons(inbox):
    (inbox / "exits.csv").write_text(
        "client_id,closed_at,reason\na,2026-01-02,died\nb,2026-01-03,\n"
    )
    events, malformed = drain_source(DirectorySource(inbox))
    assert [(e["type"], e.get("reason")) for e in events] == [("exit", "died"), ("exit", None)]
    assert not malformed


def stream_once(run, inbox):
    status = run_stream(run, DirectorySource(inbox), once=True).read_status()
    return status.events, status.malformed


def test_every_sheet_of_a_workbook_is_read(inbox):
    with pd.ExcelWriter(inbox / "transactions.xlsx") as writer:
        pd.DataFrame({"note": ["for the board"]}).to_excel(writer, sheet_name="Cover", index=False)
        for day in (2, 3):
            rows = pd.DataFrame({"client_id": ["a"], "time": [f"2026-01-0{day}"], "amount": [day]})
            rows.to_excel(writer, sheet_name=f"Day {day}", index=False)
    events, malformed = drain_source(DirectorySource(inbox))
    assert [event["amount"] for event in events] == [2, 3] and not malformed


def test_a_half_written_line_is_read_when_it_is_complete_or_old(inbox, monkeypatch):
    def read_amounts():
        time.sleep(0.02)
        source.poll_batch(0)  # Scans the directory.
        time.sleep(0.03)
        return [event["amount"] for event in drain_source(source)[0]]

    file, source = inbox / "transactions.csv", DirectorySource(inbox)
    file.write_text("client_id,time,amount\na,2026-01-02,5\na,2026-01-03,12")
    assert read_amounts() == [5]
    file.write_text(file.read_text() + "34.5\na,2026-01-04,7")
    assert read_amounts() == [5, 1234.5]
    monkeypatch.setattr(source_module, "LAST_LINE_TIMEOUT_SECONDS", 0)
    source = DirectorySource(inbox)
    assert read_amounts() == [5, 1234.5, 7]


def test_a_growing_file_counts_once_if_overlaps_are_kept(inbox):
    (inbox / "churnviz.toml").write_text('overlap = "keep"')
    header, row = "client_id,time,amount\n", "a,2026-01-02,5\n"
    keys = set()
    for name, row_count, expected_count in (("a", 1, 1), ("a", 3, 3), ("b", 2, 5)):
        (inbox / f"transactions-{name}.csv").write_text(header + row * row_count)
        source = DirectorySource(inbox)
        while not (batch := source.poll_batch(0.01)).is_caught_up:
            keys.update(batch.keys)
        assert len(keys) == expected_count


def test_equal_messages_are_separate_events_unless_they_share_an_event_id():
    event = {"type": "transaction", "client_id": "a", "time": "2026-01-01T00:00:00", "amount": 3}
    batch = EventBatch()
    for message in (event, event, event | {"event_id": 1}, event | {"event_id": 1}):
        batch.add_message(json.dumps(message).encode(), "a.jsonl", 0, scope="")
    assert len(set(batch.keys)) == 3


def test_a_file_that_is_read_later_is_no_longer_reported(run, inbox):
    rows = pd.DataFrame({"client_id": ["a"], "time": ["2026-01-01 10:00"]})
    (inbox / "transactions.parquet").write_bytes(rows.to_parquet()[:20])
    rows.assign(client_id="b").to_csv(inbox / "misnamed.csv", index=False)
    (inbox / "a.jsonl").write_text('{"type": "transaction", "client_id": "c", ')
    assert stream_once(run, inbox) == (0, 3)
    rows.to_parquet(inbox / "transactions.parquet")
    (inbox / "misnamed.csv").rename(inbox / "transactions-2.csv")
    (inbox / "a.jsonl").write_text((inbox / "a.jsonl").read_text() + '"time": "2026-01-01"}\n')
    assert stream_once(run, inbox) == (3, 0)


def test_an_opt_out_in_a_file_of_transactions_is_kept(inbox):
    (inbox / "transactions.csv").write_text(
        "client_id,time,do_not_contact\na,2026-01-02,yes\nb,2026-01-02,no\n"
    )
    events, _ = drain_source(DirectorySource(inbox))
    assert [event["client_id"] for event in events if event.get("do_not_contact")] == ["a"]
