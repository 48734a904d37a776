"""A path with glob characters reads its own files only."""

import shutil

import pandas as pd
import pytest

import churnviz

NAMES = ["bank1", "bank[1]", "bank?", "bank*", "**"]


def test_workspace_reads_only_its_own_scores(small_run, tmp_path):
    scores = pd.read_parquet(small_run.directory / "scores.parquet")
    for index, name in enumerate(NAMES):
        directory = shutil.copytree(small_run.directory, tmp_path / name / "runs" / small_run.id)
        scores.assign(risk=index / 10).to_parquet(directory / "scores.parquet")
    for index, name in enumerate(NAMES):
        risks = churnviz.open_run(tmp_path / name).scores()["risk"].tolist()
        assert risks == [index / 10] * len(scores)


@pytest.mark.parametrize("pattern", ["transactions.parquet", "trans*.parquet"])
def test_data_directory_reads_only_its_own_tables(tmp_path, pattern):
    for name in NAMES:
        (tmp_path / name).mkdir()
        table = pd.DataFrame({"client_id": [name], "time": "2025-01-01"})
        table.to_parquet(tmp_path / name / "transactions.parquet")
    for name in NAMES:
        data = churnviz.load(tmp_path / name, settings={"transactions": {"file": pattern}})
        assert data.nodes["id"].tolist() == [name]
