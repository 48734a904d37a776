"""Time the Trends page's queries on simulated tenures, and count its true and false findings.

python -m benchmarks.trends [--clients 2000000] [--seeds 100]
"""

import argparse
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.client_value import get_client_columns
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.rule import ChurnRule
from churnviz.data.schema import LINKS, TRANSACTIONS
from churnviz.data.timestamps import ALWAYS, DAY, NEVER
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.run import Run, write_table
from churnviz.workspace.runs import open_run, stage_run
from churnviz.workspace.trends import columns, flows, reasons, selection, survival
from churnviz.workspace.trends.attribution import attribute_change, explain_change
from churnviz.workspace.trends.history import TenureHistory, read_history
from churnviz.workspace.trends.periods import Period, get_month_start

FIRST_MONTH, MONTH_COUNT = 648, 24
"""2024 and 2025."""
BEFORE, AFTER = (Period(FIRST_MONTH + MONTH_COUNT - offset, "quarter") for offset in (6, 3))
GROUP_COUNTS = {"branch": 8, "plan": 3, "channel": 2, "region": 20, "age_band": 5}
RULE = ChurnRule("closure", 30, months=1)


def simulate_history(seed, client_count, change=None):
    """Return a history and its columns. Monthly churn is 2% to 6% by plan, and half the clients
    join within the data. In `AFTER`, `change` is one of:

    "rate": churn doubles in branch 3. "all": it rises by half for everyone.
    "mix": a tenth of the clients have just joined branch 3, whose churn is always five times more.
    """
    random = np.random.default_rng(seed)
    codes = {
        name: random.integers(0, n, client_count, np.int16) for name, n in GROUP_COUNTS.items()
    }
    as_of = get_month_start(FIRST_MONTH + MONTH_COUNT)
    start = as_of - random.integers(1, 2 * MONTH_COUNT * 30, client_count) * DAY
    if change == "mix":
        is_recent = random.random(client_count) < 0.1
        start[is_recent], codes["branch"][is_recent] = AFTER.start - DAY, 3
    is_planted, end = codes["branch"] == 3, np.full(client_count, NEVER)
    hazard = 0.02 * (1 + codes["plan"]) * np.where(is_planted & (change == "mix"), 5, 1)
    factor = {"rate": 1 + is_planted, "all": 1.5}.get(change, 1)
    for month in range(FIRST_MONTH, FIRST_MONTH + MONTH_COUNT):
        month_start = get_month_start(month)
        has_left = random.random(client_count) < hazard * (factor if month in AFTER.months else 1)
        has_left &= (start < month_start) & (end == NEVER)
        end[has_left] = month_start + random.integers(0, 28, has_left.sum()) * DAY
    history = TenureHistory(
        node=np.arange(client_count, dtype=np.int32),
        start=start,
        end=end,
        is_churn=end < NEVER,
        reason=pd.Categorical.from_codes(np.where(end < NEVER, end // DAY % 2, -1), ["a", "b"]),
        joined_at=start,
        observed_from=get_month_start(FIRST_MONTH),
        known_until=as_of,
        as_of=as_of,
        first_month=FIRST_MONTH,
        rule=RULE,
    )
    return history, [
        columns.GroupColumn(name, [str(i) for i in range(n)], columns.MonthlyValues(codes[name]))
        for name, n in GROUP_COUNTS.items()
    ]


def find_first_group(seed, change, client_count):
    """Return the column, group and kind that the attribution names first, or None."""
    outliers = attribute_change(
        *simulate_history(seed, client_count, change), BEFORE, AFTER
    ).outliers
    return tuple(outliers.iloc[0][["column", "group", "kind"]]) if len(outliers) else None


def store_dataset(data, workspace):
    """Store `data` as a run without models, whose `scores` have only the columns of value."""
    with stage_run(workspace) as directory:
        data.save(directory / "data")
        values = get_client_columns(data).reindex(columns=["annual_value", "assets"])
        is_paying = bool((data.transactions["amount"] > 0).any())
        write_table(directory, "scores", values.assign(spend_year=float(is_paying)))
        _save_manifest(directory, data.end, data.rule, data.metadata)
    return open_run(workspace, directory.name)


def _save_manifest(directory, as_of, rule, metadata):
    Manifest(
        id=directory.name,
        created="2026-01-01T00:00:00+00:00",
        made_by="build",
        trained_in=directory.name,
        as_of=as_of,
        rule=rule,
        about=metadata,
        seed=0,
    ).save(directory)


def write_simulated_run(directory, client_count):
    """Write the tables that the page reads, with twelve stored cutoffs of segments."""
    history, group_columns = simulate_history(0, client_count, "rate")
    random, node, start, end = np.random.default_rng(1), history.node, history.start, history.end
    attributes = pd.DataFrame(
        {"node": node, "valid_from": ALWAYS, "annual_value": random.gamma(2, 200, client_count)}
        | {c.name: pd.array(c.labels, "str").take(c.codes.initial) for c in group_columns}
    )
    ends = {"end": end, "reported_at": end, "known_at": end, "is_churn": history.is_churn}
    nodes = {"id": node.astype(str), "joined_at": start, "enrolled_at": start}
    event = {"node": [0], "source": 0, "time": history.observed_from, "automatic": False}
    tables = {
        "data/tenures": {"node": node, "start": start, "reason": history.reason, **ends},
        "data/nodes": {"node": node, **nodes},
        "data/attributes": attributes,
        **{f"data/{schema.view_name}": event for schema in (TRANSACTIONS, LINKS)},
        "scores": attributes[end == NEVER].assign(assets=np.nan, spend_year=0.0),
    }
    segments = []
    for month in range(history.months.stop - 11, history.months.stop + 1):
        rows = history.select_opening(month)
        code = (rows + (random.random(len(rows)) < 0.1)) % 3
        segment = pd.Categorical.from_codes(code, ["hub", "core", "peripheral"])
        cutoff = get_month_start(month)
        segments.append(pd.DataFrame({"node": node[rows], "cutoff": cutoff, "segment": segment}))
    tables["history"] = pd.concat(segments).sort_values("node", kind="stable")
    (directory / "data").mkdir()
    (directory / "data" / "dataset.json").write_text("{}")
    for name, table in tables.items():
        write_table(directory, name, pd.DataFrame(table))
    _save_manifest(directory, history.as_of, RULE, DatasetMetadata(has_client_table=True))


def time_queries(run):
    """Print each query's duration, in an order in which a user could cause them."""

    def list_clients(kind):
        chosen = selection.ClientSelection(kind=kind, month=AFTER.first_month, unit="quarter")
        return selection.describe_clients(run, chosen, selection.select_clients(run, chosen)[:200])

    def compute_curves(name):
        history = read_history(run)
        column = (
            columns.read_group_column(run, name) if name else columns.create_single_group(history)
        )
        return survival.compute_survival_curves(history, column)

    queries = {
        "First visit: the months": partial(flows.summarize_churn, run, "month"),
        "Quarters": partial(flows.summarize_churn, run, "quarter"),
        "Months by a column": partial(flows.summarize_churn, run, "month", "region"),
        "First comparison, over 8 columns": partial(explain_change, run, BEFORE, AFTER),
        "Another pair of quarters": partial(explain_change, run, BEFORE.shift(-1), AFTER),
        "Months by a changing column": partial(flows.summarize_churn, run, "month", "tenure"),
        "Cohorts": lambda: survival.compute_cohort_retention(read_history(run), "month"),
        "Survival curve": partial(compute_curves, None),
        "Survival curves by a column": partial(compute_curves, "branch"),
        "Exit reasons": lambda: reasons.count_exit_reasons(read_history(run), None),
        "List of a quarter's churners": partial(list_clients, "churned"),
        "List of all clients": partial(list_clients, "closing"),
    }
    for name, run_query in queries.items():
        started_at = time.perf_counter()
        run_query()
        print(f"{name:36}{time.perf_counter() - started_at:6.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=2_000_000, help="0 to skip the timings")
    parser.add_argument("--seeds", type=int, default=100)
    options = parser.parse_args()
    print(f"Of {options.seeds} seeds:")
    for size, change in product((6_000, 12_000, 45_000), ("rate", "mix", "all", None)):
        named = [find_first_group(seed, change, size) for seed in range(options.seeds)]
        planted_count, named_count = named.count(("branch", "3", change)), sum(map(bool, named))
        print(f"{size:6,}, {change}: {named_count} name a group, {planted_count} the planted one")
    if options.clients:
        with tempfile.TemporaryDirectory() as directory:
            write_simulated_run(Path(directory), options.clients)
            time_queries(Run(Path(directory)))
