"""A small random business with every type of table, and the same files as exported earlier."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
MONTHS = pd.period_range(START, periods=10, freq="M")
DAY_COUNT = (MONTHS[-1].end_time - START).days + 1


def to_dates(days):
    return START + pd.to_timedelta(np.asarray(days, float), unit="D")


def create_tables(seed, client_count=60):
    rng = np.random.default_rng(seed)
    ids = np.array([f"c{number}" for number in range(client_count)])
    joined = rng.integers(-300, DAY_COUNT - 30, client_count)
    closed = np.maximum(joined, 0) + rng.integers(5, 2 * DAY_COUNT // 3, client_count)
    closed = np.where(rng.random(client_count) < 0.4, np.nan, closed)

    def draw_events(count):
        client, day = rng.integers(client_count, size=count), rng.integers(DAY_COUNT, size=count)
        rows = pd.DataFrame({"client_id": ids[client], "time": to_dates(day)})
        return rows[(day >= joined[client]) & ~(day >= closed[client])].reset_index(drop=True)

    tickets = draw_events(500)
    tickets["wait"] = rng.choice(["1", "2.5", "40", ""], len(tickets))
    tickets["topic"] = rng.choice(["outage", "billing", ""], len(tickets))
    tickets["solved_on"] = tickets["time"] + pd.to_timedelta(
        rng.integers(60, size=len(tickets)), "D"
    )
    # Late values that must not decide the type of the earlier ones.
    tickets.loc[tickets["time"] > to_dates([DAY_COUNT - 20])[0], "wait"] = "unknown"
    snapshots = []
    for month in MONTHS:
        first_day, last_day = ((time - START).days for time in (month.start_time, month.end_time))
        is_listed = (joined <= last_day) & ~(closed < first_day) & (rng.random(client_count) > 0.05)
        columns = {
            "client_id": ids,
            "time": str(month),
            "churned": closed <= last_day,
            "balance": rng.integers(100, size=client_count),
            "tier": rng.choice(["gold", "basic"], client_count),
            "contract_end": to_dates(joined + 365),
        }
        snapshots.append(pd.DataFrame(columns)[is_listed])
    subscriptions = {
        "client_id": ids,
        "product_id": rng.choice(["fibre", "mobile"], client_count),
        "opened_at": to_dates(joined),
        "closed_at": to_dates(closed),
        "ends_at": to_dates(joined + 365),
        "reason": np.where(closed > 0, rng.choice(["price", "price", "died"], client_count), None),
        "monthly_value": rng.integers(5, 50, client_count),
        "upgraded_on": to_dates(joined + 100),
    }
    clients = {"client_id": ids, "joined_at": to_dates(joined), "moved_on": to_dates(joined + 200)}
    transactions = draw_events(900)
    return {
        "transactions": transactions.assign(amount=rng.integers(1, 99, len(transactions))),
        "tickets": tickets,
        "snapshots": pd.concat(snapshots, ignore_index=True),
        "subscriptions": pd.DataFrame(subscriptions),
        "clients": pd.DataFrame(clients),
    }


def cut_tables(tables, cutoff):
    """Return `tables` as an export at `cutoff` would have them."""
    exported = {}
    for name, rows in tables.items():
        if name == "snapshots":
            rows = rows[pd.PeriodIndex(rows["time"], freq="M").end_time < cutoff]
        else:
            rows = rows[rows.filter(["time", "opened_at", "joined_at"]).iloc[:, 0] < cutoff]
        past = rows.filter(["solved_on", "closed_at", "upgraded_on", "moved_on"])
        rows = rows.assign(**past.mask(past >= cutoff))
        if "reason" in rows:
            rows["reason"] = rows["reason"].where(rows["closed_at"].notna())
        exported[name] = rows.sample(frac=1, random_state=0)
    return exported
