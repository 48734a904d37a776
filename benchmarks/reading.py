"""Time and peak memory of `churnviz check`, beside a script that reads the same files with pandas.

python benchmarks/reading.py [--rows 2100000] [--clients 45000] [--layouts csv parquet ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

EVENTS_SQL = """
SELECT 'C' || hash(i) % $clients AS client_id,
       TIMESTAMP '2025-01-01' + to_seconds(hash(i, 1) % 31536000) AS time,
       'P' || hash(i, 2) % 12 AS product_id,
       CASE WHEN hash(i, 3) % 1000 >= 37 THEN (hash(i, 4) % 400000)::INT / 100 - 1500 END AS amount
FROM range($rows) AS numbers(i)
"""
SNAPSHOTS_SQL = """
SELECT 'C' || i % $clients AS client_id,
       strftime(DATE '2021-01-01' + to_months((i // $clients)::INT), '%Y-%m') AS time,
       'P' || hash(i, 2) % 12 AS plan, (hash(i, 4) % 40000)::INT / 100 AS usage
FROM range($rows) AS numbers(i) WHERE i // $clients < hash(i % $clients) % 200
"""
LAYOUTS = {
    "csv": {"transactions.csv": EVENTS_SQL},
    "parquet": {"transactions.parquet": EVENTS_SQL},
    "overlapping": {
        "transactions/a.csv": f"FROM ({EVENTS_SQL}) WHERE time < '2025-08-01'",
        "transactions/b.csv": f"FROM ({EVENTS_SQL}) WHERE time >= '2025-07-01'",
    },
    "events": {"usage.csv": EVENTS_SQL},
    "snapshots": {"snapshots.csv": SNAPSHOTS_SQL},
}
PANDAS_SCRIPT = """
import sys, pandas as pd
frames = [pd.read_parquet(f) if f.endswith("parquet") else pd.read_csv(f) for f in sys.argv[1:]]
"""


def measure_command(*arguments: str) -> tuple[float, float, float]:
    """Return the wall seconds, CPU seconds and peak GiB of Python with `arguments`."""
    started, silent = time.perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *arguments], stdout=silent, stderr=silent)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_100_000)
    parser.add_argument("--clients", type=int, default=45_000)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    options = parser.parse_args()
    for layout in options.layouts:
        with tempfile.TemporaryDirectory() as directory:
            files = [Path(directory, name) for name in LAYOUTS[layout]]
            for file, query in zip(files, LAYOUTS[layout].values(), strict=True):
                file.parent.mkdir(exist_ok=True)
                parameters = {"rows": options.rows, "clients": options.clients, "file": str(file)}
                duckdb.execute(f"COPY ({query}) TO $file", parameters)
            wall, cpu, peak = measure_command("-m", "churnviz", "check", directory, "--json")
            pandas_wall, pandas_cpu, _ = measure_command("-c", PANDAS_SCRIPT, *map(str, files))
            print(
                f"{layout}: check {wall:.1f} s ({cpu:.1f} s of CPU, peak {peak:.2f} GiB), pandas "
                f"{pandas_wall:.1f} s ({pandas_cpu:.1f} s of CPU), ratio {wall / pandas_wall:.1f} "
                f"({cpu / pandas_cpu:.1f} in CPU time)",
                flush=True,
            )


if __name__ == "__main__":
    main()
