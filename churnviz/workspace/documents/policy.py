"""The `policy` document: the effect of shocks on churn. docs/methods-policy.md has the method."""

from typing import Literal

from churnviz.workspace.documents.base import Document, DocumentRecord
from churnviz.workspace.run import Run


class ShockRecord(DocumentRecord):
    time: int
    name: str


class PeriodCounts(DocumentRecord):
    start: int
    stop: int
    clients: int
    leavers: int


class PeriodEffect(PeriodCounts):
    shocks: tuple[int, ...]
    """Indices into the document's `shocks`; empty for a baseline period."""
    rate: float
    excess: float
    """`rate` minus the expected baseline rate. `low` and `high` are its 95% interval."""
    low: float
    high: float
    caused: float
    """The fraction of `leavers` attributed to the shock."""


class ExcessChurn(DocumentRecord):
    value: float
    low: float
    high: float


class PlaceboTest(DocumentRecord):
    """The excess on the `real` dates against the `excesses` on randomly chosen dates."""

    real: float
    excesses: list[float]
    as_large: int
    p_value: float


class SensitiveTrait(DocumentRecord):
    """A `share` of the clients whose mean score is `impact`, against `others` for the rest."""

    words: str
    share: float
    impact: float
    others: float


class ShockHistory(Document):
    """The part of the document that is present even if no effect is `estimable`."""

    document_name = "policy"

    estimable: bool = False
    reason: str | None
    reach_days: int
    shock_now: bool
    shock_left: float
    shocks: list[ShockRecord]
    trend: tuple[PeriodCounts, ...] = ()


class ShockEffects(ShockHistory):
    periods: list[PeriodEffect]
    excess: ExcessChurn
    placebo: PlaceboTest
    found: bool
    """Whether any group of clients is sensitive to shocks."""
    p_value: float | None
    seasonal: bool
    reference: Literal["untouched", "least_affected"]
    touched_products: list[str]
    traits: list[SensitiveTrait]
    sampled_rows: int | None


def read_policy(run: Run) -> ShockHistory | None:
    """Return `ShockEffects` if the effect is estimable, and None if `run` has no such document."""
    if not run.has(ShockHistory.document_name):
        return None
    history = ShockHistory.read(run)
    return ShockEffects.read(run) if history.estimable else history
