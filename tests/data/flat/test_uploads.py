"""Uploading a flat table, and then a newer one."""

import io

import pytest

import churnviz
from churnviz.data.flat.uploads import is_flat_mapping
from churnviz.workspace.datasets import upload_dataset
from tests.flat_tables import simulate_flat_table


def create_upload(name, table):
    return [(name, io.BytesIO(table.to_csv(index=False).encode()))]


@pytest.mark.parametrize("dropped", [[], ["CustomerID"]])
def test_an_upload_needs_no_review_and_a_newer_one_replaces_it(tmp_path, dropped):
    table = simulate_flat_table(60)[0].drop(columns=dropped)
    data = upload_dataset(tmp_path, "Flat", create_upload("january.csv", table))
    assert is_flat_mapping(data.list_entries())
    assert len(churnviz.load(data.directory).nodes) == 60

    assert data.add_files(create_upload("february.csv", table[20:]))
    assert len(churnviz.load(data.directory).nodes) == 40
