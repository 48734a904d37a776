import csv
import io

import openpyxl
import pandas as pd
import pytest

import churnviz
from churnviz.workspace import table_files
from churnviz.workspace.export_files import save_export

IDS = ["007", "7", "-5", "+5", "NA", "1e5", "1234567890123456789", "a,b", 'say "x"', "Žofie"]
IDS += ["<r><t>x</t></r>"]
FORMULAS = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "  =1+1", "\t=1", '=HYPERLINK("x")', "{=1+1}"]


def round_trip_csv(table):
    return list(
        csv.reader(io.StringIO(table_files.serialize_tables(table, "csv").decode("utf-8-sig")))
    )


def round_trip_workbook(tables):
    return openpyxl.load_workbook(io.BytesIO(table_files.serialize_tables(tables, "xlsx")))


def test_ids_survive_every_format():
    table = pd.DataFrame({"client_id": IDS, "risk": 0.25})
    assert [row[0] for row in round_trip_csv(table)[1:]] == IDS
    assert [cell.value for cell in round_trip_workbook(table).active["A"][1:]] == IDS
    parquet = io.BytesIO(table_files.serialize_tables(table, "parquet"))
    assert pd.read_parquet(parquet)["client_id"].tolist() == IDS


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_no_cell_or_heading_is_a_formula(dtype):
    table = pd.DataFrame({"=name": pd.Series(FORMULAS, dtype=dtype), "change": -1.5})
    rows = round_trip_csv(table)
    assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in rows)
    assert {row[1] for row in rows[1:]} == {"-1.5"}
    column = round_trip_workbook(table).active["A"]
    assert [cell.value for cell in column] == ["=name", *FORMULAS]
    assert {cell.data_type for cell in column} == {"s"}


def test_a_workbook_keeps_sheets_blanks_and_types():
    table = pd.DataFrame({"risk": [0.5, None], "note": [None, "x"], "barred": [True, False]})
    workbook = round_trip_workbook({"Plan": table, "In/out": table.head(0)})
    assert workbook.sheetnames == ["Plan", "In out"]
    assert list(workbook["Plan"].values)[1:] == [(0.5, None, True), (None, "x", False)]


def test_a_failed_save_leaves_the_existing_file_unchanged(tmp_path, monkeypatch):
    path = tmp_path / "list.xlsx"
    path.write_text("last month")
    monkeypatch.setattr(table_files, "MAX_SHEET_ROWS", 1)
    with pytest.raises(churnviz.InputError, match=r"\.csv or \.parquet"):
        save_export(tmp_path, pd.DataFrame({"a": [1, 2]}), path, "run 1", "list")
    with pytest.raises(churnviz.InputError, match=r"list\.txt"):
        save_export(tmp_path, pd.DataFrame({"a": [1]}), tmp_path / "list.txt", "run 1", "list")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["last month"]


def test_csv_starts_with_the_byte_order_mark_that_excel_needs():
    content = table_files.serialize_tables(pd.DataFrame({"name": ["Dvořák"]}), "csv")
    assert content == b'\xef\xbb\xbf"name"\n"Dvo\xc5\x99\xc3\xa1k"\n'


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 20_000], ids=["ascii", "surrogate_pairs"])
def test_oversized_cell_is_marked_as_truncated_and_keeps_its_row(text):
    table = pd.DataFrame({"note": [text, "x" * 32_767], "phone": ["555", "556"]})
    _, (note, phone), longest_row = round_trip_workbook(table).active.values
    assert phone == "555"
    assert note.startswith(text[:16_000])
    assert "truncated" in note
    assert len(note.encode("utf-16-le")) <= 2 * 32_767
    assert longest_row == ("x" * 32_767, "556")
