import shutil

import pandas as pd
import pytest

from churnviz.workspace.queries.search import find_matching_nodes, query_match_details
from churnviz.workspace.run import Run

CLIENTS = pd.DataFrame(
    {
        "first_name": ["Anna", "Jörg", "Anna", "Łukasz", None],
        "last_name": ["Müller", "Müller", "O'Neil-Weiß", "Sørensen", "Иванов"],
        "phone": ["+49 30 1234 5678", "(030) 999-0000", "0171234", None, None],
        "street": [None, None, None, "ΟΔΌΣ", None],
        "customer_number": [88001234.0, 880012345.0, 900719925474099.0, None, 77001.0],
        "height": [1.5, 1.75, 654321.25, 1.6, 1.7],
        "assets": [765432.0, 0.0, 0.0, 0.0, 0.0],
    }
)


@pytest.fixture(scope="module")
def run(small_run, tmp_path_factory):
    """The rows of `CLIENTS` describe the five riskiest clients, in ascending order of risk."""
    directory = shutil.copytree(small_run.directory, tmp_path_factory.mktemp("search") / "run")
    nodes = small_run.scores()["node"][4::-1].to_numpy()
    CLIENTS.assign(node=nodes).to_parquet(directory / "client_attributes.parquet")
    return Run(directory)


@pytest.mark.parametrize(
    ("phrase", "expected_rows"),
    [
        ("anna müller", [0]),
        ("Müller, Anna", [0]),
        ("MULLER", [1, 0]),
        ("Mu\u0308ller", [1, 0]),
        ("oneil weiss", [2]),
        ("lukasz sorensen", [3]),
        ("иванов", [4]),
        ("οδος", [3]),
        ("  ", []),
        ("+493012345678", [0]),
        ("030 12345678", [0]),
        ("030 999 0000", [1]),
        ("88001234", [0, 1]),
        ("900719925474099", [2]),
        ("765432", []),
        ("654321", []),
        ("annamüller", []),
        (".*", []),
        ("anna' OR 1=1 --", []),
    ],
)
def test_a_phrase_finds_exact_fields_first_and_then_the_riskiest(run, phrase, expected_rows):
    nodes = run.sql("FROM client_attributes")["node"]
    assert find_matching_nodes(run, phrase).tolist() == nodes[expected_rows].tolist()


def test_every_match_is_returned_with_its_details(run):
    ids = run.sql("FROM nodes")["id"]
    nodes = find_matching_nodes(run, "c")
    details = query_match_details(run, nodes)
    assert sorted(nodes) == ids.index.tolist()
    assert details["client_id"].tolist() == ids[nodes].tolist()
    assert details["risk"].dropna().is_monotonic_decreasing
    assert "Anna · Müller · +49 30 1234 5678 · 88001234" in details["details"].tolist()
