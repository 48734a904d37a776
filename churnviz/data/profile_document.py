"""The output of `churnviz check --json`. docs/data-format.md describes the keys."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from churnviz.data.feed.report import FeedReport
from churnviz.data.rule import RuleName


class ChurnPeriod(BaseModel):
    start: str
    at_risk: int
    left: int


class ChurnProfile(BaseModel):
    """A churn rule, its finished periods (oldest first), and what prevents a build."""

    rule: RuleName
    period: str
    days: int
    months: int | None
    delay_days: int
    meaning: str
    periods: list[ChurnPeriod]
    can_build: bool
    is_undated: bool = False
    """The data is a flat table: its one period holds every known outcome, and is assumed."""
    notes: list[str]


class ClosureReason(BaseModel):
    reason: str
    count: int
    is_churn: bool


class FileRows(BaseModel):
    table: str
    file: str
    rows: int


class SkippedFile(BaseModel):
    file: str
    reason: str


class ProposedMapping(BaseModel):
    """The role of a file that no setting describes, and the headers of its renamed columns."""

    file: str
    table: str
    columns: dict[str, str | int]
    is_applied: bool


class EventColumns(BaseModel):
    is_activity: bool
    measures: list[str]
    categories: list[str]
    dates: list[str]


class RejectedRows(BaseModel):
    table: str
    reason: str
    rows: int
    where: str


class Range[Bound](BaseModel):
    """Both bounds are inclusive."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    from_: Bound = Field(validation_alias="from", serialization_alias="from")
    to: Bound


class Gap(Range[str]):
    days: int


class DegreeBand(Range[int]):
    ids: int


class Hub(BaseModel):
    id: str
    contacts: int


class WeeklyActivity(BaseModel):
    week: list[str]
    events: list[int]


class ActivityProfile(BaseModel):
    gaps: list[Gap]
    unfinished_from: str | None
    activity: WeeklyActivity
    notes: list[str]


class ContactProfile(BaseModel):
    degrees: list[DegreeBand]
    false_hubs: list[Hub]
    busiest: list[Hub]
    notes: list[str]


class DataProfile(ActivityProfile, ContactProfile):
    name: str
    simulated: bool
    clients: int
    outsiders: int
    unknown_ids: int
    transactions: int
    links: int
    event_counts: dict[str, int]
    event_columns: dict[str, EventColumns] = {}
    snapshots: int = 0
    accounts: int = 0
    proposals: list[ProposedMapping] = []
    proposed_settings: str = ""
    """`proposals` as TOML."""
    products: int
    shocks: int
    scores: int
    closures: int
    closure_reasons: list[ClosureReason]
    do_not_contact: int
    first: str
    last: str
    as_of: str
    amount_total: float
    amounts_filled: int
    automatic: int
    link_kinds: list[str]
    attributes: dict[str, Literal["number", "text", "date"]]
    files: list[FileRows]
    skipped_files: list[SkippedFile] = []
    set_aside: list[RejectedRows]
    duplicates: dict[str, int]
    feed_alerts: list[str] = []
    feed: FeedReport = FeedReport()
    churn: ChurnProfile


class ProfileWithRules(DataProfile):
    """`--every-rule` adds the churn under each rule that a user may choose."""

    rules: list[ChurnProfile]
    default_periods: dict[RuleName, str]
