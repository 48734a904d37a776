"""Read access to a run's live scores. The `streaming` package writes them."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
from filelock import FileLock, Timeout
from pyarrow import feather
from pydantic import BaseModel

from churnviz.data.timestamps import ALWAYS
from churnviz.errors import InputError
from churnviz.formatting import format_list, format_money, format_quantity
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.export import add_export_metadata
from churnviz.workspace.prerequisites import require_data
from churnviz.workspace.run import Run
from churnviz.workspace.suppression import SuppressionPolicy

DEFAULT_AMOUNT_THRESHOLD = 50_000
JOURNAL_FILE = "journal.sqlite"
NODES_FILE = "nodes.arrow"
MAX_RISER_COUNT = 500
IRREGULAR_EVENT_LABELS = {
    "late": "came after their day was refreshed, and were put in their place",
    "repeated": "had been seen before, and counted once",
    "before_run": "are dated before the run, which holds them already",
    "malformed": "could not be read, and were set aside",
    "held": "are dated far ahead of the others, and wait for the clock",
    "tombstones": "were Kafka tombstones, which hold no event",
    "lost": "were deleted by the broker before they were read",
}
"""The description of each `StreamStatus` counter of irregular events."""


class StreamStatus(BaseModel):
    clock: int
    """The timestamp up to which risks are computed."""
    newest: int
    """The timestamp that the events have reached: `clock`, unless the stream stops at a date."""
    refreshed: int
    """The timestamp at which all clients were last scored."""
    checkpoint: str
    parcel: int = 0
    lapsed_until: int = ALWAYS
    """The timestamp up to which inactivity exits have been reported."""
    source: str = ""
    replay: str | None = None
    """Identifies a replay's data and date, so that only the same replay is resumed."""
    threshold: float = DEFAULT_AMOUNT_THRESHOLD
    problem: str | None = None
    """Why the source cannot be read. The stream is not caught up, and keeps trying."""
    warning: str | None = None
    """A fault that does not affect events."""
    error: str | None = None
    """Why the source ended the stream."""
    data_losses: list[str] = []
    """Descriptions of the latest losses that the operator accepted."""
    backlog: int = 0
    """The number of messages known to be waiting at the source."""
    finished: bool = False
    beat: float = 0.0
    """The heartbeat: the wall-clock time of the last save."""
    events: int = 0
    urgent: int = 0
    scored: int = 0
    late: int = 0
    repeated: int = 0
    before_run: int = 0
    malformed: int = 0
    held: int = 0
    tombstones: int = 0
    lost: int = 0


@dataclass(frozen=True)
class RefreshSummary:
    """The aggregates of one full refresh. `risers` has (client id, risk, start risk) rows."""

    client_count: int
    expected_churners: float
    risers: list[tuple[str, float, float]]


def summarize_refresh(risks: pd.DataFrame) -> RefreshSummary:
    increase = risks["risk"] - risks["start_risk"]
    risers = risks.loc[increase[increase > 0].nlargest(MAX_RISER_COUNT).index]
    rows = risers[["client_id", "risk", "start_risk"]].itertuples(index=False, name=None)
    return RefreshSummary(int(risks["risk"].count()), float(risks["risk"].sum()), list(rows))


def describe_alert(alert: Mapping[Any, Any], currency: str) -> str:
    """Return the alert's cause as text, which contains unescaped user data."""
    if alert["cause"] == "transaction":
        amount = format_money(abs(alert["amount"]), currency)
        return f"{amount} went {'out' if alert['amount'] < 0 else 'in'}"
    if alert["cause"] == "link":
        return f"A link of {format_money(alert['amount'])} to {alert['about']}"
    if alert["cause"] == "exit":
        return "Left"
    return (
        f"Contact {alert['about']} left; {format_quantity(alert['contacts'], 'contact')} re-scored"
    )


class LiveScores:
    """The scores of one stream. The feed and the replay have separate directories."""

    def __init__(self, run: Run, name: Literal["feed", "replay"]) -> None:
        self.run, self.name = run, name
        self.directory = run.workspace / "live" / run.id / name
        self.lock_file = self.directory.with_suffix(".lock")

    def read_status(self) -> StreamStatus | None:
        rows = self._query_journal("SELECT status FROM status")
        return StreamStatus.model_validate_json(rows["status"][0]) if len(rows) else None

    def is_running(self) -> bool:
        if not self.lock_file.exists():
            return False
        try:
            with FileLock(self.lock_file, timeout=0):
                return False
        except Timeout:
            return True

    def read_risks(self) -> pd.DataFrame:
        """Return every scored client in descending order of risk."""
        rows = self._query_journal(
            """SELECT json_extract(status, '$.checkpoint') AS checkpoint,
                      json_extract(status, '$.refreshed') AS refreshed, client_id, risk, time
               FROM status LEFT JOIN updates"""
        )
        columns = ["id", "risk", "start_risk"]
        nodes = feather.read_feather(self.directory / rows["checkpoint"][0] / NODES_FILE, columns)
        table = nodes.set_index("id").assign(time=rows["refreshed"][0])
        updates = rows.dropna(subset="client_id").set_index("client_id")[["risk", "time"]]
        if len(updates):
            table = table.reindex(table.index.union(updates.index, sort=False))
            table.loc[updates.index, ["risk", "time"]] = updates.astype(float)
        table = table.dropna(subset="risk").rename_axis("client_id").reset_index()
        return pd.DataFrame(
            {
                "client_id": table["client_id"].astype("str"),
                "risk_tgn": table["risk"],
                "risk_tgn_in_run": table["start_risk"],
                "scored_at": pd.to_datetime(table["time"].astype("int64"), unit="s"),
            }
        ).sort_values(["risk_tgn", "client_id"], ascending=[False, True], ignore_index=True)

    def build_export(self) -> pd.DataFrame:
        """Return the risks with export metadata. Each row's `scored_at` replaces `as_of`."""
        table = add_export_metadata(self.run, self.read_risks().assign(do_not_contact=None)).drop(
            columns="as_of"
        )
        return self.mark_clients(table, "risk_tgn")

    def mark_clients(self, table: pd.DataFrame, risk_column: str = "risk") -> pd.DataFrame:
        """Add `suppression_reason` by `client_id`. `risk_column` is null for a churned client."""
        policy = SuppressionPolicy.from_run(self.run)
        return policy.mark_clients(table, is_active=table[risk_column].notna())

    def read_alerts(self, limit: int | None) -> pd.DataFrame:
        return self._query_journal("SELECT * FROM alerts ORDER BY rowid DESC LIMIT ?", limit or -1)

    def count_alerts(self) -> int:
        return int(self._query_journal("SELECT count(*) FROM alerts").to_numpy().sum())

    def read_risers(self, limit: int | None) -> pd.DataFrame:
        """Return the `limit` clients with the largest increase in risk since the run, or all."""
        if limit is None or limit > MAX_RISER_COUNT:
            names = {"client_id": "client_id", "risk_tgn": "risk", "risk_tgn_in_run": "start_risk"}
            risks = self.read_risks()[list(names)].rename(columns=names)
            increase = risks["risk"] - risks["start_risk"]
            return risks.loc[increase[increase > 0].sort_values(ascending=False).index[:limit]]
        return self._query_journal(
            """SELECT * FROM (
                   SELECT client_id, risk, start_risk FROM updates WHERE risk > start_risk
                   UNION ALL
                   SELECT * FROM risers WHERE client_id NOT IN (SELECT client_id FROM updates)
               ) ORDER BY risk - start_risk DESC LIMIT ?""",
            limit,
        )

    def read_refreshes(self) -> pd.DataFrame:
        return self._query_journal("SELECT * FROM refreshes ORDER BY time")

    def read_throughput(self, seconds: int) -> pd.DataFrame:
        """Return the event count and maximum lag for each of the stream's last `seconds`."""
        last = "(SELECT max(second) FROM pulse)"
        return self._query_journal(
            f"SELECT * FROM pulse WHERE second > {last} - ? ORDER BY second", seconds
        )

    def read_malformed_events(self, limit: int = -1) -> pd.DataFrame:
        return self._query_journal("SELECT * FROM malformed ORDER BY rowid DESC LIMIT ?", limit)

    def _query_journal(self, query: str, *parameters: Any) -> pd.DataFrame:
        """Run `query`. The result is empty while a stream creates or replaces the journal."""
        uri = f"{(self.directory / JOURNAL_FILE).as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as database:
                cursor = database.execute(query, parameters)
                return pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description])
        except sqlite3.OperationalError as error:
            if "unable to open" not in str(error) and "no such table" not in str(error):
                raise
            return pd.DataFrame()


def require_streamable(run: Run) -> None:
    """Raise InputError if the run depends on a table that no source can deliver."""
    require_data(run, "history", "score a stream of events")
    names = [schema.name for schema in run.event_schemas if schema.is_declared]
    if run.has("ladder"):
        used = set(ModelComparison.read(run).columns_used)
        columns = run.sql("FROM attributes LIMIT 0")
        names += ["accounts"] * ("accounts" in used - {*columns})
    if names:
        raise InputError(
            f"Run {run.id} was made with {format_list(names)}, and a stream carries no events of "
            "such tables, so its risks would be wrong. Score the new files instead."
        )
