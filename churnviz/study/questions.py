"""Mitrović's three questions, answered from paired bootstrap replicates of each cell's ROC AUC."""

from itertools import combinations

import numpy as np
from scipy.special import ndtri

from churnviz.formatting import format_list
from churnviz.learn.evaluation.metrics import to_interval
from churnviz.study.cells import CELLS, StudyCell
from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.documents.study import StudyQuestion
from churnviz.workspace.study import GRANULARITY_LABELS

NO_DIFFERENCE = "no clear difference"
_OPPOSITES = {"dynamic": "static", "augmented": "plain"}

CellReplicates = dict[StudyCell, np.ndarray]
"""For each cell, the point estimate followed by the bootstrap replicates."""


def compute_answers(auc: CellReplicates) -> list[StudyQuestion]:
    return [
        _compare_factor(auc, "dynamic", "Dynamic or static?", "augmented"),
        _compare_factor(auc, "augmented", "Augmented graph or plain RFM?", "dynamic"),
        _compare_grains(auc),
    ]


def _average_cells(auc: CellReplicates, **filters: object) -> np.ndarray:
    cells = [c for c in CELLS if all(getattr(c, key) == value for key, value in filters.items())]
    return np.mean([auc[cell] for cell in cells], axis=0)


def _compare_factor(auc: CellReplicates, yes: str, question: str, stratum: str) -> StudyQuestion:
    """Compute the mean difference over the eight pairs of cells, and over each half of them."""

    def compute_gain(**half: bool) -> ConfidenceInterval:
        treated, control = (_average_cells(auc, **half, **{yes: value}) for value in (True, False))
        return to_interval(treated - control)

    gain, no = compute_gain(), _OPPOSITES[yes]
    answer = yes if (gain.low or 0) > 0 else no if (gain.high or 0) < 0 else NO_DIFFERENCE
    halves = {
        stratum: compute_gain(**{stratum: True}),
        _OPPOSITES[stratum]: compute_gain(**{stratum: False}),
    }
    texts = [f"{estimate.value:+.3f} in the {half} cells" for half, estimate in halves.items()]
    message = (
        f"{yes.capitalize()} minus {no} is {gain.value:+.3f} in ROC AUC ({gain.low:+.3f} to "
        f"{gain.high:+.3f}): {format_list(texts)}."
    )
    held = None if answer == NO_DIFFERENCE else answer == yes
    return StudyQuestion(
        name=yes,
        question=question,
        paper=yes,
        answer=answer,
        held=held,
        sentence=message,
        gain=gain,
        halves=halves,
    )


def _compare_grains(auc: CellReplicates) -> StudyQuestion:
    """Answer with every grain that no other beats, at 5% Bonferroni-corrected over six pairs."""
    means = {grain: _average_cells(auc, grain=grain) for grain in GRANULARITY_LABELS}
    pairs = list(combinations(GRANULARITY_LABELS, 2))
    critical_z, dominated = ndtri(1 - 0.025 / len(pairs)), set()
    for first, second in pairs:
        gain = means[first] - means[second]
        if abs(gain[0]) > critical_z * np.nanstd(gain[1:]):
            dominated.add(second if gain[0] > 0 else first)
    ranked = sorted(GRANULARITY_LABELS, key=lambda grain: -means[grain][0])
    labels = {grain: label.lower() for grain, label in GRANULARITY_LABELS.items()}
    best = [labels[grain] for grain in ranked if grain not in dominated]
    answer, paper = " or ".join(best) if dominated else NO_DIFFERENCE, labels["summary_churn"]
    summary = format_list([f"{labels[grain]} {means[grain][0]:.3f}" for grain in ranked])
    return StudyQuestion(
        name="grain",
        question="Which grain?",
        paper=paper,
        answer=answer,
        held=None if paper in best and len(best) > 1 else answer == paper,
        sentence=f"Mean ROC AUC: {summary}.",
        means={grain: to_interval(values) for grain, values in means.items()},
    )
