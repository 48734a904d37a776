import gzip

import pytest

from churnviz import InputError, load
from churnviz.data.ingest.standalone_file import read_standalone_file
from churnviz.data.settings import FileMapping

WESTERN = ["Zoë", "José", "Müller", "Søren", "Muñoz", "François", "Hélène Côté", "Åsa Öberg"]
SYMBOLS = ["£5", "5 €", "O’Brien", "1\xa0250", "a – b"]
CZECH = ["Dvořák", "Černý", "Růžička", "Šťastný"]
RUSSIAN = ["Иванов", "Петрова", "Сидоров"]
UNICODE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
CASES = [
    *((encoding, [*WESTERN, *CZECH, *RUSSIAN]) for encoding in UNICODE_ENCODINGS),
    *(("cp1252", [name]) for name in WESTERN + SYMBOLS),
    ("cp1252", WESTERN + SYMBOLS),
    ("cp1252", ["Inês"]),
    ("cp1250", ["Dvořák"]),
    ("cp1250", CZECH),
    ("cp1250", ["Wałęsa", "Wiśniewski", "Dąbrowski"]),
    ("cp1251", ["Иванов"]),
    ("cp1251", RUSSIAN),
    ("cp932", ["山田太郎", "佐藤花子"]),
    ("ascii", ["+AGE-", "~{NpJ)l6HK~}", "<meta charset=koi8-r>"]),
]


def build_csv(names):
    rows = (f"C{index},{name},2024-01-15,{index}.5\r\n" for index, name in enumerate(names))
    return "client_id,name,time,amount\r\n" + "".join(rows)


def read_names(content, mapping=None, file_name="clients.csv"):
    return read_standalone_file((file_name, content), {"name": "text"}, mapping=mapping)[
        "name"
    ].tolist()


@pytest.mark.parametrize(("encoding", "names"), CASES)
def test_short_long_and_late_accents_are_decoded(encoding, names):
    for expected in (names, [*names, "Smith", "Jones"] * 200, ["Smith"] * 12_000 + names):
        decoded = read_names(build_csv(expected).encode(encoding))
        assert decoded == [name.replace("\xa0", " ") for name in expected]


def test_compressed_file_is_decoded():
    content = gzip.compress(build_csv(CZECH).encode("cp1250"))
    assert read_names(content, file_name="clients.csv.gz") == CZECH


def test_configured_encoding_overrides_detection():
    assert read_names(build_csv(CZECH).encode("cp852"), FileMapping(encoding="cp852")) == CZECH


@pytest.mark.parametrize(("encoding", "is_noted"), [("cp1250", True), ("utf-8", False)])
def test_detected_code_page_is_noted(tmp_path, encoding, is_noted):
    (tmp_path / "transactions.csv").write_bytes(build_csv(CZECH).encode(encoding))
    assert any("read as Windows-1250" in note for note in load(tmp_path).metadata.notes) == is_noted


def test_binary_file_is_rejected():
    with pytest.raises(InputError, match="not a text file"):
        read_names(bytes(range(256)) * 4)
