import numpy as np
import pandas as pd
import pytest

import churnviz
from churnviz.data import memory_map, spill
from churnviz.data.ingest import sorting


@pytest.mark.parametrize("max_lexsort_row_count", [0, 999])
@pytest.mark.parametrize(("max_memory_row_count", "step"), [(0, 1), (999, 1), (999, 2**50)])
def test_sort_equals_pandas_in_memory_and_on_disk(
    tmp_path, monkeypatch, max_memory_row_count, max_lexsort_row_count, step
):
    monkeypatch.setattr(sorting, "MAX_LEXSORT_ROW_COUNT", max_lexsort_row_count)
    monkeypatch.setattr(sorting, "MAX_MEMORY_ROW_COUNT", max_memory_row_count)
    monkeypatch.setattr(memory_map, "CHUNK_ROW_COUNT", 70)
    monkeypatch.setattr(spill, "MAX_MEMORY_BYTES", 0)
    time, node, value, flag = np.random.default_rng(0).integers(12, size=(4, 300))
    columns = {
        "time": time * step,
        "node": node,
        'a "b"': np.where(value, value, np.nan),
        "c": flag > 5,
    }
    expected = pd.DataFrame(columns).sort_values(list(columns), ignore_index=True)
    with spill.spill_to(tmp_path):
        pd.testing.assert_frame_equal(sorting.sort_rows(**columns), expected)
    assert not list(tmp_path.iterdir())


def test_a_spilled_csv_file_gives_the_same_data(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 150, 400), "D")
    rows = pd.DataFrame({"client_id": rng.integers(1, 40, 400), "time": days, "amount": 1.5})
    rows.assign(client_id=rows["client_id"].astype(str).mask(rows.index % 9 == 0)).to_csv(
        tmp_path / "transactions.csv", index=False
    )
    expected = churnviz.load(tmp_path, "2024-05-01")
    monkeypatch.setattr(memory_map, "CHUNK_ROW_COUNT", 70)
    monkeypatch.setattr(spill, "MAX_MEMORY_BYTES", 0)
    actual = churnviz.load(tmp_path, "2024-05-01")
    assert len(actual.transactions) == ((days < "2024-05-01") & (rows.index % 9 > 0)).sum()
    pd.testing.assert_frame_equal(actual.transactions, expected.transactions)
    assert actual.metadata == expected.metadata
