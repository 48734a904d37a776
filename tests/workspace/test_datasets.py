from io import BytesIO

import pytest

from churnviz import InputError, load
from churnviz.data.settings import FileMapping
from churnviz.data.templates import TEMPLATES
from churnviz.workspace.datasets import list_datasets, upload_dataset
from churnviz.workspace.paths import DATABASE_NAME, MARKER_NAME

HEADER = "Kundennummer;Booking date;Amount (EUR);D/C\n"
JANUARY = HEADER + "1;15.01.2024;10,50;C\n1;30.01.2024;3,00;D\n2;31.01.2024;4,00;C\n"
FEBRUARY = HEADER + "2;31.01.2024;4,00;C\n2;20.02.2024;100,00;C\n"


def create_uploads(**contents):
    return [(name, BytesIO(text.encode())) for name, text in contents.items()]


def test_exports_are_recognised_and_the_written_mapping_reads_them(tmp_path):
    contents = {
        "export.csv": JANUARY,
        "crm.csv": "CustomerID,Joined,Churn,Churn date\n1,2020-01-01,Yes,2024-01-20\n",
        "graph.txt": "1 2 1705276800\n2 1 1705363200\n",
        "model.csv": "customer,date,churn probability\n1,2024-01-15,0.4\n",
        "notes.csv": "remark,author\nhello,me\n",
    }
    data = upload_dataset(tmp_path, "My bank", create_uploads(**contents))
    assert {mapping.file[0]: table for table, mapping in data.list_entries()} == {
        "export.csv": "transactions",
        "crm.csv": "clients",
        "graph.txt": "links",
        "model.csv": "scores",
        "notes.csv": None,
    }
    dataset = load(tmp_path / "datasets" / "my-bank")
    assert list(dataset.transactions["amount"]) == [10.5, -3, 4]
    assert (dataset.metadata.name, dataset.rule.kind, len(dataset.links)) == (
        "My bank",
        "closure",
        2,
    )


def test_the_templates_are_recognised_and_load_together(tmp_path):
    contents = {f"{name}.csv": template.csv for name, template in TEMPLATES.items()}
    data = upload_dataset(tmp_path, "t", create_uploads(**contents))
    assert all(mapping.file == [f"{table}.csv"] for table, mapping in data.list_entries())
    dataset = load(data.directory)
    assert (len(dataset.transactions), len(dataset.links), len(dataset.outside_scores)) == (3, 2, 2)


def test_new_files_reuse_the_corrected_mapping_and_are_deduplicated(tmp_path):
    data = upload_dataset(tmp_path, "bank", create_uploads(**{"export.csv": JANUARY}))
    [(table, mapping)] = data.list_entries()
    data.save_entries([(table, mapping.model_copy(update={"debits": ["C"]}))])
    old_version = data.compute_version()
    assert data.add_files(create_uploads(**{"export.csv": FEBRUARY}))
    assert data.compute_version() != old_version
    assert list(load(data.directory).transactions["amount"]) == [-10.5, 3, -4, -100]
    with pytest.raises(InputError, match="already in the data set"):
        data.add_files(create_uploads(**{"again.csv": FEBRUARY}))
    data.remove_files(["export (2).csv"])
    assert len(load(data.directory).transactions) == 3


def test_a_file_marked_as_unused_is_not_read_by_its_name(tmp_path):
    data = upload_dataset(
        tmp_path, "b", create_uploads(**{"a.csv": JANUARY, "clients.csv": "client_id\n9\n"})
    )
    data.save_entries(
        [(None if table == "clients" else table, m) for table, m in data.list_entries()]
    )
    assert list(load(data.directory).nodes["id"]) == ["1", "2"]


def test_names_from_the_browser_stay_in_the_workspace(tmp_path):
    contents = {"../../up.csv": JANUARY, "C:\\Users\\me\\.next.csv": FEBRUARY}
    upload_dataset(tmp_path / "workspace", "../../elsewhere", create_uploads(**contents))
    written = {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*.*")}
    directory = "workspace/datasets/elsewhere"
    written -= {f"workspace/{n}" for n in (DATABASE_NAME, f"{DATABASE_NAME}.lock", MARKER_NAME)}
    assert written == {f"{directory}/{name}" for name in ("up.csv", "next.csv", "churnviz.toml")}


@pytest.mark.parametrize("name", ["../../../private.csv", "{}/private.csv", "..\\x.csv", "C:x.csv"])
def test_an_uploaded_mapping_cannot_name_an_external_file(tmp_path, name):
    (tmp_path / "private.csv").write_text(TEMPLATES["transactions"].csv)
    toml = f"[transactions]\nfile = '{name.format(tmp_path)}'"
    with pytest.raises(InputError, match="outside the data set's folder"):
        upload_dataset(
            tmp_path / "workspace", "b", create_uploads(**{"churnviz.toml": toml, "a.csv": JANUARY})
        )
    assert list((tmp_path / "workspace" / "datasets").iterdir()) == []


def test_an_external_directory_is_read_only(tmp_path):
    directory = tmp_path / "exports"
    directory.mkdir()
    (directory / "january.csv").write_text(TEMPLATES["transactions"].csv)
    [data] = list_datasets(tmp_path / "workspace", [directory])
    data.save_entries([("transactions", FileMapping(file=["january.csv"]))])
    data.remove_files(["january.csv"])
    data.remove()
    assert [file.name for file in directory.iterdir()] == ["january.csv"]
    assert len(load(directory, settings=data.get_cli_arguments()[2]).transactions) == 3

    (tmp_path / "private.csv").write_text("client_id\n1\n")
    (directory / "clients.csv").symlink_to(tmp_path / "private.csv")
    with pytest.raises(InputError, match="leads out of the data folder"):
        data.get_cli_arguments()


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ("[transactions", "not valid TOML"),
        ("colour = 1", "'colour' is not a setting"),
        ("[transactions]\nfile = 'absent.csv'", "but the upload has no such file"),
        ("[transactions]\nfile = 'b.csv'\ncolumns = {time = 'Absent'}", "no column 'Absent'"),
    ],
)
def test_an_upload_with_bad_settings_stores_nothing(tmp_path, toml, expected_message):
    data = upload_dataset(tmp_path, "bank", create_uploads(**{"a.csv": JANUARY}))
    before = read_directory(data.directory)
    contents = {"b.csv": FEBRUARY, "churnviz.toml": toml}
    with pytest.raises(InputError, match=expected_message):
        data.add_files(create_uploads(**contents))
    assert read_directory(data.directory) == before
    with pytest.raises(InputError, match=expected_message):
        upload_dataset(tmp_path, "other", create_uploads(**contents))
    assert list_datasets(tmp_path) == [data]


def test_an_upload_that_fails_midway_stores_nothing(tmp_path):
    data = upload_dataset(tmp_path, "bank", create_uploads(**{"a.csv": JANUARY}))
    before, closed_stream = read_directory(data.directory), BytesIO()
    closed_stream.close()
    with pytest.raises(ValueError, match="closed file"):
        data.add_files([*create_uploads(**{"b.csv": FEBRUARY}), ("c.csv", closed_stream)])
    assert read_directory(data.directory) == before


CRM_COLUMNS = {"client_id": "Who", "do_not_contact": "Sperre", "closed_at": "Ende"}


@pytest.fixture
def crm_data(tmp_path):
    """A data set whose clients file has columns that only the user could map."""
    crm = "Who,Sperre,Ende,Ort\n1,no,,Bonn\n2,no,,Ulm\n"
    data = upload_dataset(
        tmp_path, "bank", create_uploads(**{"a.csv": JANUARY + FEBRUARY, "crm-01.csv": crm})
    )
    data.save_entries(
        [data.list_entries()[0], ("clients", FileMapping(file=["crm-01.csv"], columns=CRM_COLUMNS))]
    )
    return data


def get_entry(data, name):
    [entry] = [entry for entry in data.list_entries() if name in entry[1].file]
    return entry


@pytest.mark.parametrize("name", ["crm-02.csv", "february.csv"])
@pytest.mark.parametrize(
    "content",
    [
        "Who,Sperre,Ende,Ort,Tier\n1,yes,,Bonn,A\n2,no,2024-02-10,Ulm,B\n",
        "Tier,Who,Sperre,Ende,Ort\nA,1,yes,,Bonn\nB,2,no,2024-02-10,Ulm\n",
        "Ende,Ort,Sperre,Who\n,Bonn,yes,1\n2024-02-10,Ulm,no,2\n",
        "Who,Sperre,Ende\n1,yes,\n2,no,2024-02-10\n",
    ],
    ids=["appended", "prepended", "reordered", "removed"],
)
def test_changed_columns_keep_the_mapping_of_consent_and_closures(crm_data, name, content):
    is_reused = crm_data.add_files(create_uploads(**{name: content}))
    assert is_reused or name == "february.csv"
    table, mapping = get_entry(crm_data, name)
    assert (table, mapping.columns) == ("clients", CRM_COLUMNS)
    assert crm_data.find_lost_columns() == []
    dataset = load(crm_data.directory)
    assert list(dataset.nodes["do_not_contact"]) == [True, False]
    assert dataset.rule.kind == "closure"


@pytest.mark.parametrize(
    ("content", "lost_name", "expected_message"),
    [
        ("Who,Ende,Ort,Tier\n1,,Bonn,A\n", "do_not_contact", "No opt-outs are read from crm-02"),
        ("Who,Sperre,Ort,Tier\n1,no,Bonn,A\n", "closed_at", "No closures are read from crm-02"),
    ],
)
def test_a_lost_column_is_reported_and_mapped_again_when_it_returns(
    crm_data, content, lost_name, expected_message
):
    assert not crm_data.add_files(create_uploads(**{"crm-02.csv": content}))
    expected_columns = {name: header for name, header in CRM_COLUMNS.items() if name != lost_name}
    assert get_entry(crm_data, "crm-02.csv")[1].columns == expected_columns
    [message] = crm_data.find_lost_columns()
    assert expected_message in message
    assert CRM_COLUMNS[lost_name] in message

    crm_data.add_files(
        create_uploads(**{"crm-03.csv": "Who,Sperre,Ende,Ort,Tier\n1,yes,,Bonn,A\n"})
    )
    assert get_entry(crm_data, "crm-03.csv")[1].columns == CRM_COLUMNS
    assert crm_data.find_lost_columns() == []


def test_a_column_mapped_by_position_follows_its_header(tmp_path):
    crm = "client_id,Flag,Flag\n1,no,no\n"
    data = upload_dataset(tmp_path, "bank", create_uploads(**{"crm.csv": crm}))
    data.save_entries([("clients", FileMapping(file=["crm.csv"], columns={"do_not_contact": 3}))])
    data.add_files(create_uploads(**{"crm.csv": "Tier,client_id,Flag,Flag\nA,1,no,yes\n"}))
    assert get_entry(data, "crm (2).csv")[1].columns == {"do_not_contact": 4}


def test_a_new_column_keeps_the_reading_options_of_transactions(tmp_path):
    data = upload_dataset(tmp_path, "bank", create_uploads(**{"export.csv": JANUARY}))
    [(table, mapping)] = data.list_entries()
    data.save_entries([(table, mapping.model_copy(update={"debits": ["C"]}))])
    assert data.add_files(
        create_uploads(**{"export.csv": f"Note;{HEADER}x;2;20.02.2024;100,00;C\n"})
    )
    assert list(load(data.directory).transactions["amount"]) == [-10.5, 3, -4, -100]


def test_a_file_of_another_table_takes_no_saved_mapping(tmp_path):
    data = upload_dataset(
        tmp_path, "t", create_uploads(**{"transactions.csv": TEMPLATES["transactions"].csv})
    )
    for table, template in TEMPLATES.items():
        if table != "transactions":
            assert not data.add_files(create_uploads(**{f"{table}.csv": template.csv}))
            assert get_entry(data, f"{table}.csv")[0] == table


def test_uploaded_settings_keep_omitted_tables_and_cover_a_renamed_file(crm_data):
    crm = "Who,Sperre,Ende,Ort\n1,yes,,Bonn\n"
    crm_data.add_files(create_uploads(**{"crm-01.csv": crm, "churnviz.toml": "[churn]\ndays = 7"}))
    assert crm_data.read_settings().churn.days == 7
    assert get_entry(crm_data, "crm-01 (2).csv")[1].columns == CRM_COLUMNS
