"""The study's document: the papers' comparisons on a run's data. docs/study.md has the method."""

from pathlib import Path

from pydantic import ConfigDict, Field

from churnviz.files import write_file
from churnviz.workspace.documents.base import OMIT_IF_NONE, ConfidenceInterval, DocumentRecord
from churnviz.workspace.documents.model_comparison import (
    ModelComparison,
    ModelEvaluation,
    ReportedPeriod,
)
from churnviz.workspace.integrity import report_damaged_result
from churnviz.workspace.run import Run
from churnviz.workspace.study import StudySettings


class BaselineRow(DocumentRecord):
    """A row of Sun's table 3. The model comparison's other metrics are extra fields."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ConfidenceInterval] = Field(init=False)

    name: str
    title: str
    roc_auc: ConfidenceInterval
    f1: ConfidenceInterval
    precision: ConfidenceInterval
    recall: ConfidenceInterval
    false_positive_change: ConfidenceInterval
    """Relative to the LSTM."""
    tgn_lead: ConfidenceInterval
    """The TGN's ROC AUC minus this model's."""


class BaselineTable(DocumentRecord):
    rows: int
    leavers: int
    models: list[BaselineRow]
    """The TGN is last."""


class RankingMetrics(DocumentRecord):
    """The two metrics that Mitrović reports."""

    roc_auc: ConfidenceInterval
    lift_05: ConfidenceInterval


class CellDefinition(DocumentRecord):
    grain: str
    augmented: bool
    dynamic: bool


class CellResult(CellDefinition, RankingMetrics):
    c: float
    """The inverse of the penalty that cross-validation chose."""


class StudyQuestion(DocumentRecord):
    name: str
    question: str
    paper: str
    """The paper's answer."""
    answer: str
    held: bool | None
    sentence: str
    gain: ConfidenceInterval | None = OMIT_IF_NONE
    halves: dict[str, ConfidenceInterval] | None = OMIT_IF_NONE
    means: dict[str, ConfidenceInterval] | None = OMIT_IF_NONE


class EmbeddingDecision(DocumentRecord):
    """The best cell's embedding's `gain` in validation PR AUC against the feature set `over`."""

    cell: CellDefinition
    over: str
    gain: float
    spread: float
    wins: bool
    used: bool
    sentence: str


class StudyResult(DocumentRecord):
    run: str
    settings: StudySettings
    slice_days: int
    details: list[str]
    has_links: bool
    period: ReportedPeriod
    training_cutoffs: list[int]
    models: list[ModelEvaluation]
    table: dict[str, BaselineTable]
    """By group of clients."""
    node2vec_alone: RankingMetrics
    cells: list[CellResult]
    questions: list[StudyQuestion]
    rung: EmbeddingDecision


def find_study(run: Run, settings: StudySettings | None = None) -> StudyResult | None:
    """Return the run's latest study, unless it has other `settings` than those given."""
    path = _get_study_path(run)
    if not path.exists():
        return None
    with report_damaged_result(path):
        study = StudyResult.model_validate_json(path.read_bytes())
    return study if settings in (None, study.settings) else None


def save_study(run: Run, study: StudyResult) -> None:
    write_file(_get_study_path(run), study.model_dump_json())


def read_comparison_with_study(run: Run) -> ModelComparison:
    """Return the `ladder` document, with the models that a study added."""
    comparison, study = ModelComparison.read(run), find_study(run)
    if study is None:
        return comparison
    added_models = [model for model in study.models if model.name not in comparison.models_by_name]
    return comparison.copy_with(models=[*comparison.models, *added_models])


def _get_study_path(run: Run) -> Path:
    """Return a path outside the run's directory, which is immutable."""
    return run.workspace / "analyses" / run.manifest.trained_in / "study.json"
