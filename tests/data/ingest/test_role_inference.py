"""The role and the columns of files that no setting names."""

import pandas as pd
import pytest

from churnviz.data.ingest.mapping_proposal import get_event_table_name, propose_mappings
from churnviz.data.load import load, load_with_report
from churnviz.data.profile import add_every_rule, build_profile
from churnviz.workspace.datasets import upload_dataset
from tests.data.panels import create_tables

TABLES = create_tables(0)
EVENTS = TABLES["transactions"]
POSTINGS = EVENTS.set_axis(["Customer No", "Booked", "Amount"], axis="columns").assign(Purpose="x")
MONTHLY = TABLES["snapshots"].rename(columns={"client_id": "customer_id", "time": "Month"})
CONTRACTS = TABLES["subscriptions"].rename(
    columns={"opened_at": "Start date", "closed_at": "Cancelled on", "ends_at": "End date"}
)


def write_files(directory, files):
    for name, rows in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        rows.to_csv(directory / name, index=False)


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("postings.csv", POSTINGS, "transactions"),
        ("export.csv", POSTINGS, "transactions"),
        ("customer_monthly.csv", MONTHLY, "snapshots"),
        ("plans.csv", CONTRACTS.assign(subscription_id=range(60)), "accounts"),
        ("subscriptions.csv", CONTRACTS, "accounts"),
        ("customer_tickets.csv", TABLES["tickets"], "customer_tickets"),
        ("surveys.csv", EVENTS.rename(columns={"amount": "score"}), "surveys"),
        ("people.csv", TABLES["clients"], "clients"),
    ],
)
def test_the_proposed_role(tmp_path, name, rows, expected):
    write_files(tmp_path, {name: rows})
    assert propose_mappings(tmp_path / name, name)[0][0] == expected


@pytest.mark.parametrize(
    "name", ["Tickets 2025-03.csv", "2025_tickets (2).CSV.GZ", "tickets_jan.xlsx", "tickets202503"]
)
def test_an_event_table_is_named_without_its_date(name):
    assert get_event_table_name(name) == "tickets"


def test_other_files_with_an_id_and_a_time_are_event_tables(tmp_path):
    tickets, logins = TABLES["tickets"].query("time < '2024-10'"), EVENTS[["client_id", "time"]]
    files = {
        "transactions.csv": EVENTS,
        "tickets-2024-1.csv": tickets[:100],
        "tickets-2024-2.csv": tickets[100:],
        "tickets_old.csv": tickets,
        "logins/2024.csv": logins,
        "visits.csv": logins.set_axis(["Customer ID", "Date"], axis="columns"),
    }
    write_files(tmp_path, files | {"clients.csv": TABLES["clients"]})
    data, report = load_with_report(tmp_path)
    schemas = {schema.name: schema for schema in data.events if schema.is_declared}
    assert list(schemas) == ["logins", "tickets"]
    assert not any(schema.is_activity for schema in schemas.values())
    columns = schemas["tickets"].measures, schemas["tickets"].categories, schemas["tickets"].dates
    assert columns == (("wait",), ("topic",), ("solved_on",))
    profile = build_profile(data, report)
    assert (profile.event_counts["tickets"], profile.snapshots) == (len(tickets), 0)
    [unread] = (proposal for proposal in profile.proposals if not proposal.is_applied)
    assert (unread.table, unread.columns) == (
        "visits",
        {"client_id": "Customer ID", "time": "Date"},
    )


def test_ordinary_headers_need_no_settings(tmp_path):
    files = {"postings.csv": POSTINGS, "monthly.csv": MONTHLY, "subscriptions.csv": CONTRACTS}
    write_files(tmp_path, files)
    data, report = load_with_report(tmp_path)
    expected = load({n: TABLES[n] for n in ("transactions", "snapshots", "subscriptions")})
    for name in ("transactions", "snapshots", "accounts", "closures"):
        pd.testing.assert_frame_equal(getattr(data, name), getattr(expected, name))
    assert any("postings.csv is read as transactions" in note for note in data.metadata.notes)
    rules = add_every_rule(build_profile(data, report), data).default_periods
    assert list(rules) == ["closure", "flag", "absence", "inactivity"]


def test_one_file_is_read_without_its_neighbours(tmp_path):
    write_files(tmp_path, {"monthly.csv": MONTHLY, "transactions.csv": EVENTS})
    data = load(tmp_path / "monthly.csv")
    assert (data.rule.name, len(data.snapshots), len(data.transactions)) == (
        "flag",
        len(MONTHLY),
        0,
    )


def test_a_file_that_the_page_marks_as_unused_stays_unread(tmp_path):
    write_files(tmp_path, {"postings.csv": POSTINGS, "tickets.csv": TABLES["tickets"]})
    with (
        (tmp_path / "postings.csv").open("rb") as one,
        (tmp_path / "tickets.csv").open("rb") as two,
    ):
        data = upload_dataset(tmp_path / "w", "toy", [("postings.csv", one), ("tickets.csv", two)])
    postings, tickets = data.list_entries()
    assert (postings[0], tickets[0]) == ("transactions", "tickets")
    data.save_entries([postings, (None, tickets[1])])
    assert not any(schema.is_declared for schema in load(data.directory).events)
