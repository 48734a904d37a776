"""The settings and duration estimates of the papers' model comparisons."""

import math
from dataclasses import dataclass

lazy import loky

from churnviz.data.rule import ChurnRule
from churnviz.errors import InputError
from churnviz.workers import MAX_PROCESSES
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.run import Run
from churnviz.workspace.runs import list_run_ids, open_run

SLICE_COUNT = 4
TRAINING_CUTOFF_COUNT = 4
"""The number of cutoffs, one churn window apart, that train the logistic regressions."""
GRANULARITY_LABELS = {
    "summary": "Summary",
    "summary_churn": "Summary + churn",
    "detailed": "Detailed",
    "detailed_churn": "Detailed + churn",
}
_MAX_VALUES = {"walks": 100, "length": 200, "context": 50, "dimensions": 512, "passes": 50}


@dataclass(frozen=True)
class StudySettings:
    walks: int = 10
    """The number of random walks from each node."""
    length: int = 20
    context: int = 5
    dimensions: int = 32
    passes: int = 1
    slice_days: int | None = None
    """By default a week for a churn window of a month, and else a quarter of the window."""

    def __post_init__(self) -> None:
        for name, maximum in (_MAX_VALUES | {"slice_days": 365}).items():
            value, minimum = getattr(self, name), 2 if name in ("length", "dimensions") else 1
            if value is not None and not minimum <= value <= maximum:
                option = name.replace("_", "-")
                raise InputError(f"--{option} must be from {minimum} to {maximum}, not {value:,}.")

    def get_slice_days(self, rule: ChurnRule) -> int:
        return self.slice_days or (
            7 if 28 <= rule.days <= 31 else math.ceil(rule.days / SLICE_COUNT)
        )

    @property
    def description(self) -> str:
        passes = "1 pass" if self.passes == 1 else f"{self.passes} passes"
        return (
            f"{self.walks} walks of {self.length} from each node, context {self.context}, "
            f"{self.dimensions} dimensions, {passes}"
        )


LIGHT_SETTINGS = StudySettings()
PAPER_SETTINGS = StudySettings(walks=10, length=30, context=10, dimensions=128, passes=5)


def find_training_run(run: Run) -> Run:
    """Return the build that trained the models of `run`. A study needs its holdout periods."""
    if run.manifest.made_by == "build":
        return run
    if run.manifest.trained_in in list_run_ids(run.workspace):
        training_run = open_run(run.workspace, run.manifest.trained_in)
        if training_run.manifest.made_by == "build":
            return training_run
    raise InputError(
        f"The build that trained the models of run {run.id} is not in this workspace, so there "
        "is nothing to compare with. Make a new run with `churnviz build DATA --full`."
    )


def estimate_embedding_seconds(settings: StudySettings, node_count: float) -> float:
    """Estimate the CPU seconds to embed `node_count` nodes, at rates measured on one server."""
    pair_count = settings.walks * settings.length * settings.passes * (settings.context + 1)
    return node_count * (pair_count * (30 + 0.8 * settings.dimensions) * 1e-9 + 2e-5)


def estimate_grid_seconds(
    settings: StudySettings, client_count: float, cutoff_count: int, holdout_count: int
) -> float:
    """Estimate the CPU seconds for the 16 grid cells, and for the best cell at every cutoff."""
    graph_count = (
        len(GRANULARITY_LABELS) * (1 + SLICE_COUNT) * (TRAINING_CUTOFF_COUNT + holdout_count)
        + SLICE_COUNT * cutoff_count
    )
    return 30 + estimate_embedding_seconds(settings, graph_count * client_count)


def estimate_study_seconds(run: Run, settings: StudySettings) -> float:
    """Estimate the wall-clock time, assuming that the baselines cost as much as the build's
    training."""

    training_run = find_training_run(run)
    cutoffs, timings = ModelComparison.read(training_run).cutoffs, training_run.manifest.timings
    client_count = training_run.sql("SELECT count(*) / count(DISTINCT cutoff) FROM history").iloc[
        0, 0
    ]
    holdout_count = len(cutoffs.validation) + len(cutoffs.test)
    cutoff_count = len(cutoffs.train) + 3 * holdout_count
    cpu_seconds = estimate_grid_seconds(settings, float(client_count), cutoff_count, holdout_count)
    cpu_seconds += estimate_embedding_seconds(settings, float(client_count) * cutoff_count)
    return timings["inputs"] + timings["train"] + cpu_seconds / min(loky.cpu_count(), MAX_PROCESSES)


def format_approximate_duration(seconds: float) -> str:
    """Return text such as "about 3 minutes"."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * unit_seconds:
            return f"about {round(seconds / unit_seconds)} {unit}"
    return "about a minute"
