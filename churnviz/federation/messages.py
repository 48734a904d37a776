"""JSON messages between a branch and the server. Weights and moments are sent as arrays."""

from pydantic import BaseModel, Field

from churnviz.data.rule import ChurnRule
from churnviz.features.spec import FeatureSpec

MIN_CLIENTS = 20
"""The minimum number of clients behind any name or sum that leaves a branch."""
REFIT_ROUNDS = 2


class FederationMessage(BaseModel):
    pass


class Handshake(FederationMessage):
    name: str = Field(max_length=100)
    secret: str
    version: str
    rule: ChurnRule
    end: int


class Timeframe(FederationMessage):
    rule: ChurnRule
    end: int


class EventTableOffer(FederationMessage):
    """The usable columns of one of the user's tables, with a count for each category value."""

    is_activity: bool = False
    is_snapshot: bool = False
    measures: list[str]
    levels: dict[str, dict[str, int]]
    dates: dict[str, bool] = {}


class FeatureOffer(FederationMessage):
    """The features that a branch's data supports, with a count for each name."""

    start: int
    validation: list[int]
    test: list[int]
    has_transactions: bool
    has_shocks: bool
    link_kinds: dict[str, int]
    products: dict[str, int]
    numbers: list[str]
    dated: list[str]
    levels: dict[str, dict[str, int]]
    dates: dict[str, bool] = {}
    events: dict[str, EventTableOffer] = {}
    accounts: EventTableOffer | None = None


class TrainingTerms(FederationMessage):
    vocabulary: FeatureSpec
    validation: list[int]
    test: list[int]
    seed: int
    rounds: int


class ExampleCount(FederationMessage):
    """The number of examples behind the accompanying arrays."""

    examples: int = Field(gt=0)


class Rejection(FederationMessage):
    reason: str
