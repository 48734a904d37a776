"""The papers' published claims, evaluated against a study's results."""

from typing import NamedTuple

from churnviz.formatting import format_list, format_percent
from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.documents.study import BaselineRow, BaselineTable, StudyResult

QUOTED_METRICS = {
    "lstm": {"roc_auc": 0.781, "f1": 0.682, "precision": 0.714, "recall": 0.653},
    "gcn": {"roc_auc": 0.796, "f1": 0.703, "precision": 0.726, "recall": 0.681},
    "node2vec": {"roc_auc": 0.723, "f1": 0.641, "precision": 0.669, "recall": 0.615},
    "tgn": {"roc_auc": 0.854, "f1": 0.761, "precision": 0.792, "recall": 0.732},
}
"""Table 3 of Sun 2025, for clients with over €100,000 at one bank."""
QUOTED_FALSE_POSITIVE_CHANGE = -0.23
SUN_CLAIMS = (
    "the TGN beats all three baselines",
    f"it raises {-QUOTED_FALSE_POSITIVE_CHANGE:.0%} fewer false positives than the LSTM",
)

GROUP_LABELS = {
    "high_value": "High-value clients",
    "all": "All clients",
    "sparse": "Sparse clients",
}
VARIANT_LABELS = {
    (False, False): "Plain, static",
    (False, True): "Plain, dynamic",
    (True, False): "Augmented, static",
    (True, True): "Augmented, dynamic",
}
"""Keyed by a grid cell's (is augmented, is dynamic)."""


class ClaimVerdict(NamedTuple):
    held: bool | None
    """None if the result is inconclusive."""
    sentence: str


def select_sun_group(study: StudyResult) -> str:
    """Return the client group of Sun 2025 if `study` has it, and otherwise `all`."""
    return "high_value" if "high_value" in study.table else "all"


def evaluate_sun_claims(table: BaselineTable) -> tuple[ClaimVerdict, ClaimVerdict]:
    """Return one verdict for each of `SUN_CLAIMS`."""
    *baselines, tgn = table.models
    return _evaluate_auc_claim(baselines), _evaluate_false_positive_claim(tgn.false_positive_change)


def _evaluate_auc_claim(baselines: list[BaselineRow]) -> ClaimVerdict:
    worse = [row.title for row in baselines if (row.tgn_lead.low or 0) > 0]
    better = [row.title for row in baselines if (row.tgn_lead.high or 0) < 0]
    tied = [row.title for row in baselines if row.title not in (*worse, *better)]
    relations = (("ahead of", worse), ("behind", better), ("not clearly different from", tied))
    clauses = [f"{relation} {format_list(labels)}" for relation, labels in relations if labels]
    is_supported = False if better else None if tied else True
    return ClaimVerdict(is_supported, f"In ROC AUC the TGN is {', and '.join(clauses)}.")


def _evaluate_false_positive_claim(change: ConfidenceInterval) -> ClaimVerdict:
    value, low, high = change.value, change.low, change.high
    if value is None or low is None or high is None:
        return ClaimVerdict(
            None, "The LSTM finds half of the leavers with no false positive to cut."
        )
    message = (
        f"To find half of the leavers, the TGN raises {format_percent(abs(value), 0)} "
        f"{'more' if value > 0 else 'fewer'} false positives than the LSTM "
        f"(95% interval of the change: {low:+.0%} to {high:+.0%})."
    )
    if low > QUOTED_FALSE_POSITIVE_CHANGE:
        return ClaimVerdict(False, message)
    return ClaimVerdict(True if high < 0 else None, message)
