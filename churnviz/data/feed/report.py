"""The result of the feed checks. A run stores it in its manifest."""

from typing import Literal

from pydantic import BaseModel

FindingKind = Literal[
    "gap",
    "stopped",
    "row_count",
    "duplicates",
    "scale",
    "sign",
    "new_signs",
    "blanks",
    "new_values",
    "missing_values",
    "new_ids",
    "missing_ids",
    "truncated",
    "restated",
    "unseen_values",
]


class FeedSeries(BaseModel):
    """One statistic of a table in consecutive windows, whose bounds are the ISO `dates`."""

    label: str
    dates: list[str]
    values: list[float | None]
    is_share: bool = False


class FeedFinding(BaseModel):
    table: str
    kind: FindingKind
    column: str = ""
    message: str
    """A sentence that names the table."""
    start: int | None = None
    stop: int | None = None
    """The affected time range. None if the finding concerns the whole table."""
    is_break: bool = True
    """A break quarantines the run."""
    series: FeedSeries | None = None
    """The statistic that changed, unless it is the row count."""


class FeedReport(BaseModel):
    findings: list[FeedFinding] = []
    histories: dict[str, FeedSeries] = {}
    """The row counts of each table."""

    @property
    def alerts(self) -> list[str]:
        """The messages, with those of breaks first."""
        return [item.message for item in sorted(self.findings, key=lambda f: not f.is_break)]

    @property
    def has_break(self) -> bool:
        return any(finding.is_break for finding in self.findings)
