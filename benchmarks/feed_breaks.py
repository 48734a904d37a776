"""Break real data sets in ten ways at each month-end, and count what the feed checks quarantine.

python benchmarks/feed_breaks.py DATA [--broken-months 6] [--verbose]

DATA has a directory for each of examples/. Every month-end with 6 months of history is checked as
it is, and evenly spaced ones also with each break. Breaks are made in memory in the table with the
most recent rows, and the previous month-end stands for the previous run.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import churnviz
from churnviz.data.calendar import Calendar
from churnviz.data.dataset import slice_events
from churnviz.data.feed.checks import check_feed
from churnviz.data.feed.row_counts import RowCounts
from churnviz.data.settings import DatasetSettings
from churnviz.data.timestamps import ALWAYS, DAY, NEVER, format_iso_date

EXAMPLES = Path(__file__).parents[1] / "examples"
MONTH = Calendar.from_months(1)
MIN_HISTORY_MONTHS = 6
MIN_ROW_COUNT = 200
"""A month with fewer rows, such as a university's summer, has no feed to break."""


def list_breaks(data, schema, rng):
    """Yield the name and the data set of each break that applies to the table `schema`."""
    rows, node_count = data.events[schema], len(data.nodes)
    is_last_month = rows["time"] >= MONTH.shift(data.end, -1)
    is_monthly = RowCounts.from_times(rows["time"].to_numpy(), data.end).is_monthly
    is_last_week = is_last_month if is_monthly else rows["time"] >= data.end - 7 * DAY
    node_draw = rng.random(node_count)[rows[schema.key]]

    def keep_rows(mask):
        return data.replace_events(schema, rows[mask].reset_index(drop=True))

    def change_column(name, values, mask=is_last_month):
        return data.replace_events(schema, rows.assign(**{name: rows[name].mask(mask, values)}))

    yield "a stopped table", keep_rows(~is_last_month)
    if is_last_week.sum() >= MIN_ROW_COUNT / 4:
        yield "thin last days", keep_rows(~is_last_week | (rng.random(len(rows)) < 0.2))
    yield "a missing region", keep_rows(~is_last_month | (node_draw > 0.4))
    repeated = rows.loc[rows.index.repeat(1 + is_last_month)].reset_index(drop=True)
    yield "a file loaded twice", data.replace_events(schema, repeated)

    new_nodes = data.nodes.assign(id="new-" + data.nodes["id"], joined_at=ALWAYS, enrolled_at=NEVER)
    rekeyed = change_column(
        schema.key, rows[schema.key] + node_count, is_last_month & (node_draw < 0.5)
    )
    yield (
        "re-keyed ids",
        replace(rekeyed, nodes=pd.concat([data.nodes, new_nodes], ignore_index=True)),
    )
    ids = data.nodes["id"]
    yield "a re-keyed history", replace(data, nodes=data.nodes.assign(id="new-" + ids))
    yield "an export cut off", keep_rows(ids.rank(pct=True).to_numpy()[rows[schema.key]] < 0.6)

    if measure := schema.amount or next(iter(schema.measures), None):
        values = rows[measure]
        if values[is_last_month].fillna(0).ne(0).mean() > 0.5:
            yield "cents", change_column(measure, values * 100)
            yield "a blank column", change_column(measure, 0 if schema.amount else np.nan)
            if schema.counterpart != "client":  # Link weights are read without their sign.
                yield "a flipped sign", change_column(measure, -values)


def count_last_month_rows(data, as_of):
    start = MONTH.shift(as_of, -1)
    return {schema: len(slice_events(rows, start, as_of)) for schema, rows in data.events.items()}


def check_month_end(data, as_of, previous, with_breaks):
    """Return the data as of `as_of`, its report, and whether each break was quarantined."""
    view = data.truncate_as_of(as_of)
    report, results = check_feed(view, previous), {}
    if with_breaks and not report.has_break:
        counts = count_last_month_rows(view, as_of)
        schema = max(counts, key=counts.get)
        for name, broken in list_breaks(view, schema, np.random.default_rng(as_of)):
            results[name] = check_feed(broken.truncate_as_of(as_of), previous).has_break
    return view, report, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--broken-months", type=int, default=6)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--verbose", action="store_true")
    options, sound, broken = parser.parse_args(), [], []
    for settings in sorted(EXAMPLES.glob("*/churnviz.toml")):
        name = settings.parent.name
        if name not in (options.only or [name]) or not (options.data / name).is_dir():
            continue
        data = churnviz.load(
            options.data / name,
            settings=DatasetSettings.open(settings).model_copy(update={"late_events": "keep"}),
        )
        last = int(np.datetime64(data.end, "s").astype("M8[M]").astype("M8[s]").astype(int))
        dates = MONTH.list_cutoffs(MONTH.shift(data.start, MIN_HISTORY_MONTHS), last, 1_000)
        if not dates:
            continue
        busy_dates = [
            d for d in dates if max(count_last_month_rows(data, d).values()) >= MIN_ROW_COUNT
        ]
        indices = np.linspace(0, len(busy_dates) - 1, options.broken_months).round()
        broken_dates = {busy_dates[int(index)] for index in indices}
        view = data.truncate_as_of(MONTH.shift(dates[0], -1))
        for as_of in dates:
            view, report, results = check_month_end(data, as_of, view, as_of in broken_dates)
            sound.append((name, report.has_break, bool(view.metadata.gaps)))
            broken += [(name, *result) for result in results.items()]
            missed = [kind for kind, is_caught in results.items() if not is_caught]
            if options.verbose and (report.alerts or missed):
                print(name, format_iso_date(as_of), report.has_break, report.alerts, missed)
    sound = pd.DataFrame(sound, columns=["data", "is_quarantined", "has_gap"])
    broken = pd.DataFrame(broken, columns=["data", "break", "is_caught"])
    print(sound.groupby("data").agg(["sum", "size"]).to_string())
    for key in ("data", "break"):
        print(broken.groupby(key)["is_caught"].agg(caught="sum", made="size").to_string())
    print(f"Breaks caught: {broken['is_caught'].sum()} of {len(broken)}")
    print(f"Sound month-ends quarantined: {sound['is_quarantined'].sum()} of {len(sound)}")


if __name__ == "__main__":
    main()
