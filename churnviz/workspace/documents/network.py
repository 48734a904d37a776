"""The `network` document: whether churn spreads. docs/methods-network.md explains the tests."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from churnviz.files import write_file
from churnviz.workspace.documents.base import OMIT_IF_NONE, Document, DocumentRecord
from churnviz.workspace.integrity import report_damaged_result
from churnviz.workspace.run import Run
from churnviz.workspace.spread_settings import SpreadSettings

SIGNIFICANCE_LEVEL = 0.01
MIN_SPREADING_LIFT = 1.2
DETECTABLE_LIFT = 2.0
"""A failed check is evidence against spread only if it rules out this lift."""
METHOD_VERSION = 2
"""Part of a rerun's cache key. Increment it when the same settings give another result."""


class ChurnRate(DocumentRecord):
    """`left` divided by `clients`, with its 95% interval. None if `clients` is 0."""

    clients: int
    left: int
    rate: float | None = None
    low: float | None = None
    high: float | None = None


class ChurnLift(ChurnRate):
    """`rate` over `base_rate`. `low` and `high` are the bounds of `lift`."""

    name: str | None = OMIT_IF_NONE
    expected: float
    base_rate: float | None
    lift: float | None


class LiftTest(DocumentRecord):
    """A lift with its 95% interval, and the one-sided p-value of its test."""

    lift: float | None
    low: float | None
    high: float | None
    p: float | None
    passed: bool | None = OMIT_IF_NONE

    @property
    def is_significant(self) -> bool:
        return self.p is not None and self.p <= SIGNIFICANCE_LEVEL

    @property
    def outcome(self) -> Literal["passed", "not passed", "too little data"]:
        if self.passed:
            return "passed"
        return "not passed" if self._rules_out(DETECTABLE_LIFT) else "too little data"

    def _rules_out(self, lift: float) -> bool:
        if self.high is None:  # A ratio of 0 has no interval, so use the opposite one-sided test.
            return self.p is not None and self.p >= 1 - SIGNIFICANCE_LEVEL
        return self.high < lift


class RewiringTest(LiftTest):
    """`lift` is the mean of `lifts`, which has one value for each rewired graph."""

    observed: float | None
    lifts: list[float]
    moved: float
    edges: int
    sample: float

    def _rules_out(self, lift: float) -> bool:
        return (self.observed or 0) < lift * (self.low or 0)


class StratifiedTest(LiftTest):
    clients: int
    left: int
    resolution: float | None = OMIT_IF_NONE
    communities: int | None = OMIT_IF_NONE
    resolutions: list[StratifiedTest] | None = OMIT_IF_NONE


class Homophily(DocumentRecord):
    edge: float | None
    adjusted: float | None
    chance: float
    churn_rate: float

    def describe_scale(self) -> str:
        """Adjusted homophily is `(q - p) / (1 - p)`, where `p` is the churn rate and `q` that of
        a churner's contact."""
        doubled = min(self.churn_rate / max(1 - self.churn_rate, 1e-9), 1)
        is_reversed = (self.edge or 0) < self.chance and (self.adjusted or 0) > 0
        reversal = (
            " The raw figure is below chance because leavers have more contacts than others, "
            "which the adjusted one allows for."
        )
        return (
            "Homophily does not decide the verdict. It counts only exits in the same period, and "
            "cannot tell spread from a shared risk. It is also small wherever leaving is rare: if "
            "a leaver's contacts left twice as often as usual, the adjusted figure here would be "
            f"about {doubled:.3f}.{reversal * is_reversed}"
        )


class ConditionalRates(DocumentRecord):
    """A segment's churn rate in 30 days `after` an event, and `without` one."""

    after: ChurnRate
    without: ChurnRate
    close: str | None = OMIT_IF_NONE
    """For hubs: what makes a contact close."""
    shocks: int | None = OMIT_IF_NONE
    """For peripheral clients: the number of large shocks."""


class PaperRates(DocumentRecord):
    hubs: ConditionalRates | None
    peripheral: ConditionalRates | None


class SpreadAnalysis(Document):
    document_name = "network"

    verdict: Literal["spreading", "clustered", "none", "too_little_data"] = "too_little_data"
    lacking: Literal["links", "periods", "exits", "contacts", "room", "power"] | None = None
    sentence: str = ""
    notes: tuple[str, ...] = ()
    lift: float | None = None
    rewired_lift: float | None = None
    adjusted_lift: float | None = None
    adjusted_low: float | None = None
    adjusted_high: float | None = None
    lagged: ChurnLift | None = None
    same_period: ChurnLift | None = None
    homophily: Homophily | None = None
    by: dict[str, list[ChurnLift]] | None = None
    rewired: RewiringTest | None = None
    like_with_like: StratifiedTest | None = None
    within_communities: StratifiedTest | None = None
    lasting_links: bool = False
    settings: SpreadSettings
    periods: int
    start: int
    stop: int
    exits: int
    paper_rates: PaperRates | None = OMIT_IF_NONE
    """Only in the build's analysis."""


def get_analysis_path(run: Run, settings: SpreadSettings) -> Path:
    """Return a path for `settings` outside the run's directory, which is immutable."""
    key = json.dumps([METHOD_VERSION, asdict(settings)])
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    return run.workspace / "analyses" / run.id / f"network-{digest}.json"


def find_analysis(run: Run, settings: SpreadSettings) -> SpreadAnalysis | None:
    """Return the stored analysis with `settings`, from the build or from a later test."""
    build_analysis = SpreadAnalysis.read(run)
    if settings in (SpreadSettings(seed=run.manifest.seed), build_analysis.settings):
        return build_analysis
    path = get_analysis_path(run, settings)
    with report_damaged_result(path):
        return SpreadAnalysis.model_validate_json(path.read_bytes()) if path.exists() else None


def save_analysis(run: Run, settings: SpreadSettings, analysis: SpreadAnalysis) -> None:
    write_file(get_analysis_path(run, settings), analysis.model_dump_json())
