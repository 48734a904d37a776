"""Time `build` and `score` beside `benchmarks/notebook.py`, on the demo bank.

python -m benchmarks.build_speed [--clients 6000 45000]

Each is a new process, timed with its start-up. An untimed build as of 30 days before the data's
end comes first. It fills numba's cache, and is the parent of the `score` a month later.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pandas as pd

from benchmarks.timing import measure_command


def time_notebook(data_directory):
    script = Path(__file__).with_name("notebook.py")
    started_at = time.perf_counter()
    arguments = [sys.executable, script, data_directory, data_directory.parent / "scores.csv"]
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started_at


def compare_times(directory, client_count):
    data_directory, workspace = directory / "data", ("--workspace", directory / "workspace")
    measure_command("demo", data_directory, "--clients", client_count)
    end = pd.read_parquet(data_directory / "transactions.parquet")["time"].max().date()
    measure_command("build", data_directory, *workspace, "--as-of", end - timedelta(days=29))
    month_later, build, same_date = (
        measure_command(command, data_directory, *workspace)[0]
        for command in ("score", "build", "score")
    )
    notebook = time_notebook(data_directory)
    print(
        f"{client_count:,} clients: notebook {notebook:.1f} s",
        f"  build {build:.1f} s, {build / notebook:.2f} times the notebook",
        f"  score on the same date {same_date:.1f} s, {same_date / build:.0%} of the build",
        f"  score a month later {month_later:.1f} s, {month_later / build:.0%} of the build",
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[6_000, 45_000])
    for count in parser.parse_args().clients:
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_times(Path(temporary_directory), count)
