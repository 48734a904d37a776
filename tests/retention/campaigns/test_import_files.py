"""Client ids that a CSV export escapes still match on import."""

import pandas as pd
import pytest

from churnviz import InputError
from churnviz.retention.campaigns import import_files
from churnviz.retention.campaigns.records import load_members
from churnviz.workspace.table_files import TABLE_FORMATS, serialize_tables

IDS = ["=A1", "'=A1", "@anna", "-x7", "+44 (0) 20", "'t Hooft", "'@quoted", "'-5", "-5"]


@pytest.fixture
def run(bank_factory):
    bank = bank_factory(40)
    new_ids = dict(zip(bank.ids, IDS, strict=False))
    bank.ids = bank.ids.replace(new_ids)
    for table in (bank.clients, bank.transactions):
        table["client_id"] = table["client_id"].replace(new_ids)
    return bank.create_run()


def export_file(kind, client_ids, **columns):
    return f"list.{kind}", serialize_tables(
        pd.DataFrame({"client_id": client_ids, **columns}), kind
    )


def test_id_list_matches_exactly_the_exported_client(run):
    for kind in TABLE_FORMATS:
        for client_id in IDS:
            assert import_files.read_client_ids(export_file(kind, [client_id]), run) == {client_id}


def test_unescaped_file_keeps_a_real_apostrophe(run):
    content = b"client_id\n'@quoted\n't Hooft\n@anna\n"
    assert import_files.read_client_ids(("list.csv", content), run) == {
        "'@quoted",
        "'t Hooft",
        "@anna",
    }


def test_imported_campaign_and_its_outcomes_match_every_client(run):
    actions = ["control", "call", "call"] * 3
    file = export_file("csv", IDS, time="2025-01-01", action=actions)
    campaign = import_files.import_campaign_file(run, "winter", file)
    assert set(load_members(run.workspace, campaign)["client_id"]) == set(IDS)
    outcomes = export_file("csv", IDS, reached=True)
    assert (
        import_files.import_outcomes_file(run.workspace, campaign, outcomes)
        == "9 clients from list.csv; reached although held out: 3 clients"
    )


def test_labels_of_the_holdout_are_one_arm_and_an_unclear_one_is_refused(run):
    def import_actions(name, second_label):
        actions = ["control", second_label, "call"] * 3
        file = export_file("csv", IDS, time="2025-01-01", action=actions)
        return import_files.import_campaign_file(run, name, file)

    members = load_members(run.workspace, import_actions("winter", "Hold-out group"))
    assert members["treated"].sum() == 3
    with pytest.raises(InputError, match="'No action' may be a treatment or a hold-out"):
        import_actions("spring", "No action")
