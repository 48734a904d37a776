"""A stream's scores and alerts for a scoped run."""

from typing import Literal, override

import pandas as pd

from churnviz.workspace.client_ids import is_member
from churnviz.workspace.live_scores import MAX_RISER_COUNT, LiveScores, StreamStatus
from churnviz.workspace.run import Run
from churnviz.workspace.scopes.run_copy import PLACEHOLDER_ID
from churnviz.workspace.suppression import read_node_ids


class ScopedLiveScores(LiveScores):
    """Filters the source run's stream. An inherited method finds no journal, and so no rows."""

    def __init__(self, run: Run, name: Literal["feed", "replay"]) -> None:
        super().__init__(run, name)
        self._source = LiveScores(run.open_unscoped(), name)
        self._visible_ids = read_node_ids(run)

    @override
    def read_status(self) -> StreamStatus | None:
        """Return the times and the state, without the counters or the details of failures."""
        if (status := self._source.read_status()) is None:
            return None
        fields = {"clock", "newest", "refreshed", "checkpoint", "finished"}
        return StreamStatus(
            **status.model_dump(include=fields),
            problem=status.problem and "The stream cannot read its source.",
            error=status.error and "The stream has failed, so these risks are out of date.",
            data_losses=["The source lost unread messages."] if status.data_losses else [],
        )

    @override
    def is_running(self) -> bool:
        return self._source.is_running()

    @override
    def read_risks(self) -> pd.DataFrame:
        return self._filter_rows(self._source.read_risks())

    @override
    def read_alerts(self, limit: int | None) -> pd.DataFrame:
        alerts = self._filter_rows(self._source.read_alerts(None))[:limit]
        if alerts.empty:
            return alerts
        other_ids = alerts["about"].astype("str")
        is_hidden = other_ids.notna() & ~is_member(other_ids, self._visible_ids)
        return alerts.assign(about=other_ids.mask(is_hidden, PLACEHOLDER_ID))

    @override
    def count_alerts(self) -> int:
        return len(self.read_alerts(None))

    @override
    def read_risers(self, limit: int | None) -> pd.DataFrame:
        risers = self._filter_rows(self._source.read_risers(MAX_RISER_COUNT))
        if limit is None or len(risers) < limit:  # Slower, because it reads every live risk.
            risers = super().read_risers(None)
        return risers[:limit]

    def _filter_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        if rows.empty:
            return rows
        return rows[is_member(rows["client_id"], self._visible_ids)].reset_index(drop=True)


def open_live_scores(run: Run, name: Literal["feed", "replay"]) -> LiveScores:
    return (ScopedLiveScores if run.is_scoped else LiveScores)(run, name)
