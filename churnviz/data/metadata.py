"""What a `Dataset` and a run's manifest record about the data's source and how it was read."""

from dataclasses import dataclass, field

from churnviz.data.feed.gaps import FeedGap
from churnviz.data.spending import NegativeAmounts


@dataclass(frozen=True)
class DatasetMetadata:
    """Properties of a data set that do not depend on the cutoff."""

    name: str = "data"
    source: str | None = None
    """The directory that the data was read from."""
    simulated: bool = False
    currency: str = ""
    """The symbol or code of every amount. Empty if unknown."""
    negative_amounts: NegativeAmounts | None = None
    """None to infer it from the transactions."""
    has_client_table: bool = False
    link_kinds: list[str] = field(default_factory=list)
    """The names that `links.kind` indexes, in order of first appearance."""
    allowed_features: list[str] = field(default_factory=list)
    """Sensitive client columns that the user enabled as features."""
    input_hashes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Messages about rejected rows and assumptions, from `IngestReport.notes`."""
    advance_dates: list[str] = field(default_factory=list)
    """Date columns that the user declared known in advance: see `is_known_in_advance`."""
    is_dated_by_tenures: bool = False
    """No event table sets the span of the data, so the joining and closing dates do."""
    gaps: list[FeedGap] = field(default_factory=list)
    """The time ranges in which a table's rows are missing."""
    batch_only_settings: list[str] = field(default_factory=list)
    """The settings that changed how the data was read, and that a stream cannot apply."""
    guest_ids: list[str] = field(default_factory=list)
    """The ids, configured or detected, whose rows were rejected because many people share them."""
    is_undated: bool = False
    """The data is a flat table. The fields below describe it: see `data.flat`."""
    churn_column: str = ""
    churned_values: list[str] = field(default_factory=list)
    has_row_ids: bool = False
    """The ids are row numbers, which identify nobody in another file."""
    charge_column: str = ""
    """The attribute that holds a monthly charge."""

    @property
    def display_currency(self) -> str:
        """`currency`, or else euros for simulated data, like the presets."""
        return self.currency or "€" * self.simulated
