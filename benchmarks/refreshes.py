"""Monthly refreshes with a broken feed and a simulated kill in each, against clean ones.

A kill copies the workspace and the output database just before a random file or SQLite operation,
and the copy then replaces them. So, as after SIGKILL, no clean-up has run.
"""

import argparse
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import closing, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from churnviz import pipeline
from churnviz.learn import training
from churnviz.refresh.cycle import RefreshOptions, refresh_workspace
from churnviz.workers import start_workers
from churnviz.workspace.run import Run
from churnviz.workspace.runs import list_runs

STEP_EVENTS = {"os.rename", "os.mkdir", "shutil.rmtree", "sqlite3.connect"}
FORCED_RETRAINING_DATE = "2025-05-01"


class StepCounter:
    """An audit hook that counts steps, and copies `root` before step `kill_step`."""

    root = None

    def __call__(self, event, arguments):
        if event in STEP_EVENTS and self.root and threading.current_thread().name == "MainThread":
            self.step_count += 1
            if self.step_count == self.kill_step:
                subprocess.run(["cp", "-a", self.root, f"{self.root}.killed"], check=False)

    def run_refresh(self, source, root, as_of, kill_step=None):
        root.mkdir(exist_ok=True)
        retrain = "always" if as_of == FORCED_RETRAINING_DATE else "auto"
        options = RefreshOptions(as_of, None, retrain, f"{root}/out.sqlite", "scores", keep_runs=4)
        self.root, self.step_count, self.kill_step = root, 0, kill_step
        try:
            result = refresh_workspace(source, root / "workspace", options)
        finally:
            self.root = None
        if kill_step:
            shutil.rmtree(root)
            Path(f"{root}.killed").rename(root)
        return result


def read_state(root):
    """Return the approved runs' dates and scores, the exported rows, and the quarantined count."""
    runs = [Run(directory) for directory in list_runs(root / "workspace").values()]
    for run in runs:
        run.verify()
    scores = [
        run.sql("FROM scores ORDER BY node").assign(as_of=run.manifest.as_of, position=index)
        for index, run in enumerate(runs)
        if not run.is_quarantined
    ]
    with closing(sqlite3.connect(root / "out.sqlite")) as database:
        exported = pd.read_sql("SELECT * FROM scores ORDER BY as_of, client_id", database)
    exported = exported.drop(columns=["run", "dataset_id"])
    return pd.concat(scores), exported, len(runs) - len(scores)


def write_history(directory, client_count):
    """Simulate 18 months. Activity fades before a closure, and from June 2025 amounts fall too."""
    rng, days = np.random.default_rng(1), pd.date_range("2024-07-01", "2025-12-31")
    joined = np.r_[np.zeros(client_count, int), rng.integers(len(days), size=client_count)]
    closed, ids = joined + rng.geometric(1 / 550, len(joined)), np.arange(len(joined))
    remaining = closed[:, None] - np.arange(len(days))
    rate = np.where(remaining < 45, 0.15, 0.25) * rng.lognormal(0, 0.3, (len(ids), 1))
    is_open = (remaining > 0) & (joined[:, None] <= np.arange(len(days)))
    client, day = np.nonzero(is_open & (rng.random(rate.shape) < rate))
    is_reduced = (remaining[client, day] < 60) & (days[day] >= "2025-06-01")
    amount = rng.lognormal(3 - 0.7 * is_reduced, 0.5).round(2)
    directory.mkdir()
    transactions = pd.DataFrame({"client_id": client, "time": days[day], "amount": amount})
    transactions.to_parquet(directory / "transactions.parquet")
    closed_at = pd.Series(days).reindex(closed).to_numpy()
    clients = pd.DataFrame({"client_id": ids, "joined_at": days[joined], "closed_at": closed_at})
    clients.to_parquet(directory / "clients.parquet")
    (directory / "churnviz.toml").write_text("simulated = true\n[churn]\nmonths = 1\n")
    return directory


def write_broken_feed(source, directory, as_of):
    """Copy `source` with only a fifth of the transactions of the three weeks before `as_of`."""
    file = shutil.copytree(source, directory) / "transactions.parquet"
    rows, end = pd.read_parquet(file), pd.Timestamp(as_of)
    is_lost = rows["time"].between(end - pd.Timedelta(days=21), end) & (rows.index % 5 > 0)
    rows[~is_lost].to_parquet(file)
    return directory


def compare_refreshes(directory, month_count, client_count):
    source = write_history(directory / "data", client_count)
    clean, killed, rng = directory / "clean", directory / "killed", random.Random(0)
    sys.addaudithook(counter := StepCounter())
    outcomes = Counter()
    months = pd.date_range(end="2026-01-01", periods=month_count, freq="MS").strftime("%F")
    for index, as_of in enumerate(months):
        result = counter.run_refresh(source, clean, as_of)
        outcomes[result.retraining.outcome if result.retraining else "build"] += 1
        step_count = counter.step_count
        if index == 1:
            broken = write_broken_feed(source, directory / "broken", as_of)
            assert counter.run_refresh(broken, killed, as_of).run.is_quarantined
        kill_step = rng.randint(1, step_count)
        counter.run_refresh(source, killed, as_of, kill_step)
        is_new = counter.run_refresh(source, killed, as_of).is_new
        print(as_of, f"killed at step {kill_step} of {step_count}, run redone: {is_new}.", end=" ")
        print(result.retraining.description if result.retraining else "Built.", flush=True)
        for expected, actual in zip(read_state(clean)[:2], read_state(killed)[:2], strict=True):
            pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    print(f"The same state after each of {month_count} months. {dict(outcomes)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=12)
    parser.add_argument("--clients", type=int, default=400)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        start_workers() as workers,
        patch.object(pipeline, "start_workers", lambda *_: nullcontext(workers)),
        patch.object(training, "SEED_COUNT", 1),
    ):
        compare_refreshes(Path(directory), arguments.months, arguments.clients)


if __name__ == "__main__":
    main()
