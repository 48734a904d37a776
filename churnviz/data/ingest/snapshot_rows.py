"""The rows of the snapshots table: when each becomes known, and one for each client and period."""

import numpy as np
import pandas as pd

from churnviz.data.ingest.report import IngestReport
from churnviz.data.timestamps import DAY, NEVER
from churnviz.formatting import format_quantity

_MAX_REPEAT_SHARE = 0.05


def move_to_period_ends(rows: pd.DataFrame, as_of: int | None) -> pd.DataFrame:
    """Return `rows` with `time` as the last second of each row's period.

    Where clients have one date a month or fewer, the period ends with the month. Dates that are all
    the 1st name the period that starts there, which may be a quarter. In more frequent snapshots,
    and in those that are all taken on one day in mid-month, the period ends with its day.
    """
    days = (rows["time"].to_numpy() // DAY).astype("M8[D]")
    months = days.astype("M8[M]")
    is_past = rows["time"].to_numpy() < (as_of or NEVER)
    distinct_days = np.unique(days[is_past])
    distinct_months = np.unique(distinct_days.astype("M8[M]"))
    day_numbers = set((distinct_days - distinct_days.astype("M8[M]")).astype(int) + 1)
    is_monthly = len(distinct_days) == len(distinct_months)
    if not is_monthly:
        keys = {name: rows[name].cat.codes for name in ("client_id", "account_id") if name in rows}
        dates = pd.DataFrame(keys | {"month": months, "day": days})[is_past].drop_duplicates()
        is_monthly = dates.duplicated([*keys, "month"]).mean() < _MAX_REPEAT_SHARE
    if is_monthly and not (len(day_numbers) == 1 and 1 < min(day_numbers) < 25):
        steps = np.diff(distinct_months).astype(int)
        length = int(steps.min()) if day_numbers == {1} and len(steps) else 1
        stop = months + np.timedelta64(length, "M")
    else:
        stop = days + np.timedelta64(1, "D")
    return rows.assign(time=stop.astype("M8[s]").astype(np.int64) - 1)


def merge_period_rows(rows: pd.DataFrame, report: IngestReport) -> pd.DataFrame:
    """Return one row for each `node` and `time` of the sorted `rows`, such as a client's accounts.

    Numbers are added up, a client has churned if every row says so, and another column takes its
    first value.
    """
    keys = ["time", "node"]
    repeat_count = ((rows["time"].diff() == 0) & (rows["node"].diff() == 0)).sum()
    if not repeat_count:
        return rows
    report.add_warning(
        f"{format_quantity(repeat_count, 'row')} of snapshots with the client and period of "
        "another: their numbers are added up."
    )
    groups = rows.groupby(keys, sort=False)
    merged = groups.first()
    numbers = list(rows.select_dtypes("float"))
    merged[numbers] = groups[numbers].sum(min_count=1)
    if "churned" in rows:
        merged["churned"] = groups["churned"].all()
    return merged.reset_index()
