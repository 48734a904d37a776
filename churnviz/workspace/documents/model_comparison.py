"""The model comparison, stored as `ladder`: every model evaluated on the same holdout rows."""

from typing import Literal

from churnviz.data.calendar import Calendar
from churnviz.data.timestamps import format_date
from churnviz.workspace.documents.base import (
    OMIT_IF_NONE,
    ConfidenceInterval,
    Document,
    DocumentRecord,
)
from churnviz.workspace.prerequisites import has_data
from churnviz.workspace.risk_sources import SERVED
from churnviz.workspace.run import Run

type ReportedPeriod = Literal["test", "validation", "folds"]

RECENCY_BASELINE = "recency"
"""The name of the baseline that ranks clients by the days since their last activity."""

SINGLE_COLUMN_BASELINE = "single_column"
"""Its counterpart for a flat table: the column that ranks best alone."""

HISTORY_BASELINE, GRAPH_BASELINE = "own_history", "contact_churn"
"""The names of the LightGBM models with no graph features and with all of them."""


class ValidationScore(DocumentRecord):
    """PR AUC on the validation period: the mean, the standard deviation and each seed's value."""

    pr_auc: float
    spread: float
    seeds: list[float]


class ModelGain(DocumentRecord):
    """The difference in PR AUC from the model named by `over`."""

    over: str
    pr_auc: float
    """On the validation period."""
    spread: float
    test: ConfidenceInterval
    """On the reported period, from paired bootstrap replicates."""


class GroupEvaluation(DocumentRecord):
    rows: int
    leavers: int
    metrics: dict[str, ConfidenceInterval]


class GainsCurve(DocumentRecord):
    """The fraction of churners `caught` when the riskiest fraction of clients is `contacted`."""

    contacted: list[float]
    caught: list[float]


class CalibrationCurve(DocumentRecord):
    """The predicted and observed churn rates, and the row count, in each bin of risk."""

    predicted: list[float]
    observed: list[float]
    rows: list[int]


class RankingScore(DocumentRecord):
    roc_auc: float
    pr_auc: float


class ModelEvaluation(DocumentRecord):
    name: str
    title: str
    rung: str
    roc_auc: float
    pr_auc: float
    validation: ValidationScore | None = None
    gain: ModelGain | None = None
    groups: dict[str, GroupEvaluation]
    """`all`, and those of `high_value` and `sparse` that have enough churners."""
    gains: GainsCurve
    calibration: CalibrationCurve
    rows: int | None = OMIT_IF_NONE
    """Only for the team's own model: the number of rows that it scored."""
    served_on_same_rows: RankingScore | None = OMIT_IF_NONE


class ExcludedModel(DocumentRecord):
    name: str
    title: str
    reason: str


class ExcludedColumn(DocumentRecord):
    column: str
    reason: str


class SplitCutoffs(DocumentRecord):
    train: list[int]
    validation: list[int]
    test: list[int]


class ModelComparison(Document):
    document_name = "ladder"

    served: str
    features: str
    """The name of the best LightGBM feature set."""
    roc_auc: float
    verdict: str
    """On the validation period. `describe_choice` says so."""
    graph_helps: bool | None
    graph_verdict: str
    """On the validation and test periods together. `describe_graph_gain` says so."""
    seeds: int
    period: ReportedPeriod
    """The period that the metrics are reported on. A flat table has held-out folds instead."""
    cutoffs: SplitCutoffs
    models: list[ModelEvaluation]
    left_out: list[ExcludedModel]
    columns_used: list[str]
    columns_left_out: list[ExcludedColumn]
    high_value_definition: str = "clients with over 100,000 in assets afterwards, a biased sample"
    """The default describes format 1, which selected past rows by the latest assets."""

    @property
    def models_by_name(self) -> dict[str, ModelEvaluation]:
        return {model.name: model for model in self.models}

    @property
    def stopped_titles(self) -> list[str]:
        """The models that lost with their first seed, and were given no others."""
        return [
            model.title
            for model in self.models[1:]
            if model.validation and len(model.validation.seeds) < self.seeds
        ]

    @property
    def reference(self) -> ModelEvaluation:
        """The one-column ranking that the others are shown against."""
        return self.models[0]

    def find_reference(self, run: Run) -> ModelEvaluation | None:
        """Return `reference`, or None if it ranks by recency and `run` has no activity."""
        is_meaningful = self.reference.name != RECENCY_BASELINE or has_data(run, "activity")
        return self.reference if is_meaningful else None

    def list_displayed_models(self, run: Run) -> list[ModelEvaluation]:
        """Return `models`, without a reference that is meaningless for `run`."""
        return self.models if self.find_reference(run) else self.models[1:]

    @property
    def test_label(self) -> str:
        """The kind of evaluation, as a noun."""
        return "cross-validation" if self.period == "folds" else "back-test"

    def name_period(self, name: str | None = None) -> str:
        """Return "the test period" or the like for `name`, by default the reported period."""
        return "held-out folds" if self.period == "folds" else f"the {name or self.period} period"

    def find_model(self, risk_source: str) -> ModelEvaluation | None:
        """Return the evaluation of the model behind a run's `risk_source`, if it was evaluated."""
        return self.models_by_name.get(self.served if risk_source == SERVED else risk_source)

    def describe_period(self, calendar: Calendar, *names: str) -> str:
        """Return the name and dates of the periods `names`, by default the reported one."""
        if self.period == "folds":
            return "held-out folds of the same table"
        names = names or (self.period,)
        label = f"the {' and '.join(names)} period" + "s together" * (len(names) > 1)
        if not (cutoffs := [cutoff for name in names for cutoff in getattr(self.cutoffs, name)]):
            return label
        start, stop = min(cutoffs), calendar.shift(max(cutoffs))
        return f"{label} ({format_date(start)} to {format_date(stop)})"

    def describe_choice(self, calendar: Calendar) -> str:
        """Return `verdict` with its period, and the same gain on the test period."""
        text = f"On {self.describe_period(calendar, 'validation')}: {self.verdict}"
        gain = self.models_by_name[self.served].gain
        if self.period != "test" or self.served == self.features or gain is None:
            return text
        text += f" On the test period it adds {gain.test.value:z.3f}"
        if gain.test.low is not None:
            text += f" (95% interval {gain.test.low:z.3f} to {gain.test.high:z.3f})"
            text += ", which does not confirm the gain" * (gain.test.low <= 0)
        return f"{text}."

    def describe_graph_gain(self, calendar: Calendar) -> str:
        """Return `graph_verdict` with its period, and the same gain on the test period."""
        if self.graph_helps is None:
            return self.graph_verdict
        if self.period != "test":
            return f"On {self.describe_period(calendar)}: {self.graph_verdict}"
        graph, history = (self.models_by_name[name] for name in (GRAPH_BASELINE, HISTORY_BASELINE))
        return (
            f"On {self.describe_period(calendar, 'validation', 'test')}: {self.graph_verdict} On "
            f"the test period alone it adds {graph.roc_auc - history.roc_auc:z.3f} in ROC AUC and "
            f"{graph.pr_auc - history.pr_auc:z.3f} in PR AUC."
        )
