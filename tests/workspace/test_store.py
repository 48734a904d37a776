import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from churnviz.cli import app
from churnviz.errors import InputError
from churnviz.retention.campaigns import records
from churnviz.workspace import migrations
from churnviz.workspace.opt_outs import get_opted_out_ids
from churnviz.workspace.paths import DATABASE_NAME, MARKER_NAME
from churnviz.workspace.runs import open_run
from churnviz.workspace.store import FORMAT, read_store, write_store

ARCHIVE = Path(__file__).parents[1] / "released" / "format-1.tar.xz"


def extract_workspace(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory)
    return directory / "models"


@pytest.fixture
def released_workspace(tmp_path):
    return extract_workspace(tmp_path)


def dump_database(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


def read_numbers(workspace):
    with read_store(workspace) as store:
        return [int(row["name"]) for row in store.execute("SELECT name FROM campaigns")]


def append_number(workspace):
    with write_store(workspace) as store:
        count = store.execute("SELECT count(*) FROM campaigns").fetchone()[0]
        store.execute("INSERT INTO campaigns VALUES (?, ?, '{}', '')", (count, count))


def assert_is_complete(workspace):
    """The archive's three campaigns and its opt-outs belong to the data set of the default run."""
    run = open_run(workspace)
    assert len(records.list_campaigns(workspace, dataset_id=run.dataset_id)) == 3
    expected = pd.read_parquet(workspace.parent / "expected" / "scores.parquet")
    assert (
        set(get_opted_out_ids(run)) >= set(expected.query("do_not_contact")["client_id"]) != set()
    )
    return run.dataset_id


def test_concurrent_writers_are_serialised(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append_number, [tmp_path] * 24))
    assert sorted(read_numbers(tmp_path)) == list(range(24))


def test_a_failed_transaction_changes_nothing(tmp_path):
    append_number(tmp_path)
    with pytest.raises(KeyError), write_store(tmp_path) as store:
        store.execute("DELETE FROM campaigns")
        raise KeyError
    assert read_numbers(tmp_path) == [0]


def test_reading_an_empty_workspace_creates_no_file(tmp_path):
    assert read_numbers(tmp_path) == []
    assert not list(tmp_path.iterdir())


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as store:
        store.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(InputError, match="Upgrade"):
        append_number(tmp_path)


def test_the_migration_keeps_a_backup_that_can_be_restored(released_workspace):
    path = released_workspace / DATABASE_NAME
    original = dump_database(path)
    dataset_id = assert_is_complete(released_workspace)
    assert dump_database(path)[0] == FORMAT
    backup = released_workspace / f"{DATABASE_NAME}.format-1.backup"
    assert dump_database(backup) == original
    shutil.copy(backup, path)
    assert assert_is_complete(released_workspace) == dataset_id


def test_a_format_2_store_is_migrated_with_all_of_its_rows(released_workspace, monkeypatch):
    path = released_workspace / DATABASE_NAME
    with closing(sqlite3.connect(path)) as store, store, monkeypatch.context() as patch:
        patch.setattr(migrations, "_FORMAT_3_STATEMENTS", ())
        patch.setattr(migrations, "_FORMAT_4_STATEMENTS", ())
        patch.setattr("churnviz.workspace.consent.append_event", lambda *_: None)
        migrations.migrate_schema(store, 1, released_workspace)
        store.execute("PRAGMA user_version = 2")
    original = dump_database(path)
    assert_is_complete(released_workspace)
    version, statements = dump_database(path)
    assert version == FORMAT
    assert any(statement.startswith("CREATE TABLE run_decisions") for statement in statements)
    assert {row for row in original[1] if row.startswith('INSERT INTO "consent"')} <= {*statements}
    assert dump_database(released_workspace / f"{DATABASE_NAME}.format-2.backup") == original


def test_a_process_killed_during_the_migration_leaves_format_1(released_workspace):
    path = released_workspace / DATABASE_NAME
    original = dump_database(path)
    script = """
import os, sys
import churnviz
from churnviz.workspace import consent

def exit_after_writing(store, *arguments):
    store.execute("PRAGMA cache_size = 1")  # Forces the uncommitted pages into the file.
    store.execute("CREATE TABLE filler AS SELECT zeroblob(1000000)")
    os._exit(9)

consent.append_consent = exit_after_writing
churnviz.open_run(sys.argv[1])
"""
    size = path.stat().st_size
    assert subprocess.run([sys.executable, "-c", script, released_workspace]).returncode == 9
    assert path.stat().st_size > size
    assert dump_database(path) == original
    assert_is_complete(released_workspace)


def test_a_read_only_format_1_workspace_opens():
    with tempfile.TemporaryDirectory() as name:  # Unlike tmp_path, any user can reach it.
        directory, user_id = Path(name), os.geteuid()
        writable_id = assert_is_complete(extract_workspace(directory / "writable"))
        workspace = extract_workspace(directory / "read-only")
        paths = sorted(directory.rglob("*"))
        for path in [directory, *paths]:
            path.chmod(0o555)
        os.seteuid(user_id or 65534)  # Permissions do not restrict root.
        try:
            assert assert_is_complete(workspace) == writable_id
            with pytest.raises((InputError, PermissionError)):
                append_number(workspace)
        finally:
            os.seteuid(user_id)
        assert sorted(directory.rglob("*")) == paths
        assert dump_database(workspace / DATABASE_NAME)[0] == 1


def test_campaigns_whose_runs_were_deleted_find_their_data_set(released_workspace):
    with closing(sqlite3.connect(released_workspace / DATABASE_NAME)) as store, store:
        store.execute("UPDATE campaigns SET facts = json_set(facts, '$.run_id', id)")
    assert_is_complete(released_workspace)


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "one byte": lambda path: os.truncate(path, 1),
    "half": lambda path: os.truncate(path, path.stat().st_size // 8192 * 4096),
    "last bytes": lambda path: os.truncate(path, path.stat().st_size - 10),
    "overwritten": lambda path: path.write_text("not a database" * 99),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize(
    ("damage", "is_migrated"),
    [*((name, True) for name in DAMAGE), ("empty", False), ("half", False)],
)
def test_a_damaged_store_is_an_error_with_a_working_remedy(released_workspace, damage, is_migrated):
    def invoke(*arguments):
        return CliRunner().invoke(app, [*arguments, "--workspace", str(released_workspace)])

    if is_migrated:
        open_run(released_workspace)
    DAMAGE[damage](released_workspace / DATABASE_NAME)
    for arguments in (["campaign", "list"], ["plan"]):
        assert isinstance(invoke(*arguments).exception, InputError)
    with pytest.raises(InputError, match=f"{DATABASE_NAME} is .* backup.* {MARKER_NAME}"):
        append_number(released_workspace)
    for name in (DATABASE_NAME, MARKER_NAME):
        (released_workspace / name).unlink(missing_ok=True)
    assert json.loads(invoke("campaign", "list", "--json").stdout)["campaigns"] == []
    assert len(get_opted_out_ids(open_run(released_workspace)))


@pytest.mark.parametrize("name", ["manifest.json", "data/dataset.json", "data/links.parquet"])
def test_a_damaged_format_1_run_keeps_its_opt_outs(released_workspace, name):
    earlier, later = sorted((released_workspace / "runs").iterdir())
    nodes = pd.read_parquet(later / "data" / "nodes.parquet")
    nodes.assign(do_not_contact=True).to_parquet(later / "data" / "nodes.parquet")
    (later / name).write_text("damaged")
    assert set(get_opted_out_ids(open_run(released_workspace, earlier.name))) == set(nodes["id"])


def test_unreadable_format_1_consent_is_an_error_until_it_is_restored(released_workspace):
    earlier, later = sorted((released_workspace / "runs").iterdir())
    path = later / "data" / "nodes.parquet"
    content = path.read_bytes()
    path.write_text("damaged")
    run = open_run(released_workspace, earlier.name)
    assert len(records.list_campaigns(released_workspace, dataset_id=run.dataset_id)) == 3
    with write_store(released_workspace), pytest.raises(InputError, match=later.name):
        get_opted_out_ids(run)
    path.write_bytes(content)
    assert_is_complete(released_workspace)


def test_the_migration_takes_the_opt_outs_of_a_format_1_feed(released_workspace):
    run_id = min((released_workspace / "runs").iterdir()).name
    checkpoint = released_workspace / "live" / run_id / "feed" / "checkpoint-0"
    checkpoint.mkdir(parents=True)
    nodes = pd.DataFrame({"id": ["opted out", "not stated"], "do_not_contact": [True, False]})
    nodes.to_feather(checkpoint / "nodes.arrow")
    opted_out_ids = set(get_opted_out_ids(open_run(released_workspace)))
    assert opted_out_ids & set(nodes["id"]) == {"opted out"}
