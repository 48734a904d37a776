"""Query a run for each client's activity before and after that client's `start`."""

import pandas as pd

from churnviz.data.dataset import build_is_client_expression
from churnviz.data.timestamps import DAY
from churnviz.workspace.outcomes import read_churn_outcomes
from churnviz.workspace.run import Run

_OBSERVATIONS_SQL = f"""
WITH doings AS (
    SELECT row, max(time) FILTER (time < start) AS last,
           count(*) FILTER (time >= since AND time < start) AS events_before
    FROM activity JOIN people USING (node) GROUP BY row),
holdings AS (
    SELECT row, product, any_value(start) AS start, min(time) AS first,
           sum(amount) FILTER (amount > 0 AND time >= since AND time < start) AS before,
           sum(amount) FILTER (time >= start) AS net
    FROM transactions JOIN people USING (node)
    WHERE time < stop AND NOT automatic GROUP BY row, product),
money AS (
    SELECT row, sum(before) AS before, sum(net) AS net,
           count(*) FILTER (product >= 0 AND first < start) AS products,
           count(*) FILTER (product >= 0 AND first >= start) AS new_products
    FROM holdings GROUP BY row)
SELECT row, node, start, first_seen < start AS joined,
       coalesce(net, 0)::DOUBLE AS net_amount,
       coalesce(new_products, 0) > 0 AS new_product,
       ((start - last) / {DAY})::DOUBLE AS days_silent,
       coalesce(events_before, 0)::DOUBLE AS events_before,
       coalesce(before, 0)::DOUBLE AS spend_before,
       coalesce(products, 0)::DOUBLE AS products_before
FROM people LEFT JOIN doings USING (row) LEFT JOIN money USING (row)"""

_MEMBERSHIP_SQL = "SELECT row, node, start, first_seen < start AS joined FROM people"

_PAST_RISK_SQL = """
SELECT row, arg_max(risk, cutoff)::DOUBLE AS past_risk FROM people JOIN history USING (node)
WHERE cutoff <= start AND cutoff > since AND NOT in_sample GROUP BY row"""

_CONTACTS_SQL = """
WITH ties AS (SELECT source AS node, target AS contact, time, kind FROM links
              UNION ALL SELECT target, source, time, kind FROM links)
SELECT DISTINCT row, nodes.id AS client_id, start
FROM people JOIN ties USING (node) JOIN nodes ON nodes.node = contact
WHERE time < start AND (time >= start - $lasts OR list_contains($referrals::INT[], kind))
ORDER BY ALL"""

_FLAG_COLUMNS = ["finished", "joined", "present", "left", "new_product"]


def observe_clients(run: Run, clients: pd.DataFrame, has_activity: bool = True) -> pd.DataFrame:
    """Add to rows of `client_id` and `start` the outcomes in the churn window from `start`.

    `known` is false for an id that is not a client, and `finished` while the window is open.
    Without `has_activity`, no event is read, and the columns that derive from events are absent.
    """
    rule = run.manifest.rule
    observed = _query_clients(run, _OBSERVATIONS_SQL if has_activity else _MEMBERSHIP_SQL, clients)
    start = observed.pop("start").to_numpy()
    observed["finished"] = rule.get_label_time(start) <= run.manifest.as_of
    observed["present"], observed["left"] = read_churn_outcomes(
        run, observed["node"].to_numpy(), start
    )
    observed = observed.set_index("row").reindex(range(len(clients)))
    observed = observed.assign(
        known=observed["node"].notna(),
        **{name: observed[name].eq(True) for name in _FLAG_COLUMNS if name in observed},
    )
    return clients.reset_index(drop=True).join(observed)


def query_past_risk(run: Run, clients: pd.DataFrame) -> pd.Series:
    """Return each client's last out-of-sample risk in the period up to `start`."""
    risks = _query_clients(run, _PAST_RISK_SQL, clients)
    return risks.set_index("row")["past_risk"].reindex(range(len(clients))).set_axis(clients.index)


def query_contacts(run: Run, clients: pd.DataFrame) -> pd.DataFrame:
    """Return the `row` in `clients` and the `client_id` of each of its contacts at `start`."""
    from churnviz.graph.snapshot import CONTACT_DAYS, find_referral_kinds

    referrals = find_referral_kinds(run.manifest.about.link_kinds)
    return _query_clients(
        run, _CONTACTS_SQL, clients, lasts=CONTACT_DAYS * DAY, referrals=referrals
    )


def _query_clients(
    run: Run, query: str, clients: pd.DataFrame, **parameters: object
) -> pd.DataFrame:
    """Run `query`, in which `people` has the rows of `clients` that are clients of `run`."""
    client_table = clients[["client_id", "start"]].assign(row=range(len(clients)))
    calendar, start = run.manifest.rule.calendar, client_table["start"].to_numpy("int64")
    client_table = client_table.assign(since=calendar.shift(start, -1), stop=calendar.shift(start))
    is_client = build_is_client_expression(run.manifest.about.has_client_table)
    people = f"FROM listed JOIN nodes ON id = client_id WHERE {is_client}"
    return run.sql(f"WITH people AS ({people}) FROM ({query})", listed=client_table, **parameters)
