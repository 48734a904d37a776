"""The expected flows of clients and value in the four quarters after a run's date."""

from pathlib import Path

import numpy as np
import pandas as pd

from churnviz.data.calendar import Calendar
from churnviz.workspace.caching import shared_cache
from churnviz.workspace.documents.forecast import QUARTER_MONTHS, ChurnForecast
from churnviz.workspace.queries.value import ValueMeasure
from churnviz.workspace.run import Run


@shared_cache(8)
def query_projected_flows(run_directory: Path, value: ValueMeasure) -> pd.DataFrame:
    """Return `month`, `stop`, and `opening`, `new`, `churned`, `ended` and `closing`, each with the
    suffixes `_count` and `_value`. Never mutate the shared result.

    The risks are the served model's. Margins stay as they are, and a new client has the mean margin
    of those who joined or returned in the last year.
    """
    run = Run(run_directory)
    entrants = ChurnForecast.read(run).entrants
    table = pd.DataFrame({"month": QUARTER_MONTHS})
    table["stop"] = [Calendar.from_months(n).shift(run.manifest.as_of) for n in QUARTER_MONTHS]
    shares = [f"{kind}_{months}m" for kind in ("churn", "exit") for months in QUARTER_MONTHS]
    for measure, weight in (("count", "1::DOUBLE"), ("value", value.sql)):
        sums = ", ".join(f"sum({share} * weight)" for share in shares)
        opening, entrant_weight, *totals = run.sql(f"""
            SELECT sum(weight), coalesce(avg(weight) FILTER (is_recent), avg(weight)), {sums}
            FROM (SELECT node, {weight} AS weight FROM scores) JOIN horizons USING (node)
            """).iloc[0]  # fmt: skip
        churned, exited = np.reshape(totals, (2, -1))
        running_totals = {
            "new": entrant_weight * np.array([total.arrived for total in entrants]),
            "churned": churned + entrant_weight * np.array([total.churned for total in entrants]),
            "ended": exited - churned + entrant_weight * np.array([t.ended for t in entrants]),
        }
        new, churned, ended = running_totals.values()
        closing = opening + new - churned - ended
        table[f"opening_{measure}"] = np.append(opening, closing[:-1])
        for flow, running_total in running_totals.items():
            table[f"{flow}_{measure}"] = np.diff(running_total, prepend=0)
        table[f"closing_{measure}"] = closing
    return table
