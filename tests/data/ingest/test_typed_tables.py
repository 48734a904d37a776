"""Reading the files of a directory into typed tables."""

import gzip
import hashlib

from churnviz import load


def test_a_consent_statement_has_the_hash_of_its_own_file(tmp_path):
    (tmp_path / "transactions.csv").write_text("client_id,time\nA,2024-01-01\nB,2024-01-02\n")
    (tmp_path / "clients").mkdir()
    files = {"A": tmp_path / "clients/a.csv", "B": tmp_path / "clients/a.csv.gz"}
    files["A"].write_text("client_id,do_not_contact\nA,yes\n")
    files["B"].write_bytes(gzip.compress(b"client_id,do_not_contact\nB,yes\n"))
    hashes = load(tmp_path).consent.set_index("client_id")["file_hash"].to_dict()
    assert hashes == {name: hashlib.sha256(f.read_bytes()).hexdigest() for name, f in files.items()}
