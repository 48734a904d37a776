"""Casting a column of plain decimals gives the same table as inferring its type from text."""

import pandas as pd
import pytest

from churnviz import load


@pytest.mark.parametrize(
    ("name", "cells", "is_measure"),
    [
        ("wait", ["12.5", "-0.25", "", "7", "1500.10", "-0"], True),
        ("wait", ["1", "2", "1", "20250101", "3", "4"], True),
        ("wait", ["12", "007", "5", "6", "7", "8"], False),
        ("wait", ["12", "1234567890123456", "5", "6", "7", "8"], False),
        ("wait", ["12.5", "high", "low", "6", "7", "8"], False),
        ("zip", ["12", "13", "14", "15", "16", "17"], False),
    ],
)
def test_one_file_and_two_files_give_equal_tables(tmp_path, name, cells, is_measure):
    times = pd.date_range("2025-01-01", periods=len(cells))
    rows = pd.DataFrame({"client_id": list("aaabbb"), "time": times, name: cells})
    tables = []
    for parts in ([rows], [rows[:3], rows[3:]]):
        directory = tmp_path / str(len(parts)) / "tickets"
        directory.mkdir(parents=True)
        for index, part in enumerate(parts):
            part.to_csv(directory / f"part{index}.csv", index=False)
        events = load(directory.parent, settings={"events": {"tickets": {}}}).events
        tables += [table for schema, table in events.items() if schema.name == "tickets"]
    pd.testing.assert_frame_equal(*tables)
    assert (tables[0][name].dtype == float) == is_measure
