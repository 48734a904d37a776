"""Selects the served model: a more complex model must win by more than the variation over seeds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.learn.evaluation.metrics import BootstrapEvaluator
from churnviz.learn.models.registry import get_model_spec
from churnviz.workspace.documents.model_comparison import ModelComparison, ValidationScore

AUC_LABELS = {"pr_auc": "PR AUC", "roc_auc": "ROC AUC"}
MIN_Z_SCORE = 2
"""The standard errors by which a feature set must beat a simpler one."""


@dataclass(frozen=True)
class SeedScores:
    """A model's validation PR AUC for each seed."""

    pr_aucs: list[float]

    @classmethod
    def from_logits(cls, logits: np.ndarray, validation: pd.DataFrame) -> SeedScores:
        evaluator = BootstrapEvaluator(validation, replicate_count=0)
        return cls([float(evaluator.compute_metrics(row)["pr_auc"][0]) for row in logits])

    @property
    def mean(self) -> float:
        return float(np.mean(self.pr_aucs))

    @property
    def std(self) -> float:
        return float(np.std(self.pr_aucs, ddof=1)) if len(self.pr_aucs) > 1 else 0.0

    def to_score(self) -> ValidationScore:
        return ValidationScore(pr_auc=self.mean, spread=self.std, seeds=self.pr_aucs)

    def compute_gain(self, other: SeedScores) -> tuple[float, float]:
        """Return the difference of the means, and the larger of the two standard deviations."""
        return self.mean - other.mean, max(self.std, other.std)

    def is_better_than(self, other: SeedScores) -> bool:
        gain, std = self.compute_gain(other)
        return gain > std


@dataclass(frozen=True)
class ModelSelection:
    scores: dict[str, SeedScores]
    baseline: str
    """The name of the best LightGBM feature set."""
    served: str
    blends: dict[str, str]
    """For the name of each blend, the model that it averages with `baseline`."""

    def get_members(self, name: str) -> tuple[str, ...]:
        return (self.baseline, self.blends[name]) if name in self.blends else (name,)


def select_served_model(logits: dict[str, np.ndarray], validation: pd.DataFrame) -> ModelSelection:
    """Select from `logits`: [seed, row of `validation`] per candidate, baselines first.

    A candidate that was stopped has fewer seeds than the others. It is scored, but not selected.
    """
    scores = {name: SeedScores.from_logits(values, validation) for name, values in logits.items()}
    seed_count = max(map(len, logits.values()))
    logits = {name: values for name, values in logits.items() if len(values) == seed_count}
    evaluator = BootstrapEvaluator(validation)
    replicates = _bootstrap_baselines(logits, evaluator)
    baseline = _select_baseline(replicates, scores, MIN_Z_SCORE)
    blends = {blend: name for name in logits if (blend := get_model_spec(name).blend_name)}
    logits = logits | {b: (logits[baseline] + logits[name]) / 2 for b, name in blends.items()}
    scores |= {blend: SeedScores.from_logits(logits[blend], validation) for blend in blends}
    challengers = (name for name in logits if name not in replicates)
    winners = [name for name in challengers if scores[name].is_better_than(scores[baseline])]
    winners.sort(key=lambda name: -scores[name].mean)
    served = winners[0] if winners else baseline
    if blend := next((name for name in winners if name in blends), None):
        # A blend is more robust to drift, so prefer it unless it is significantly worse.
        best, blended = (evaluator.compute_metrics(logits[n].mean(axis=0)) for n in (served, blend))
        if _compute_z_score(best["pr_auc"] - blended["pr_auc"]) <= MIN_Z_SCORE:
            served = blend
    return ModelSelection(scores, baseline, served, blends)


def find_contenders(logits: dict[str, np.ndarray], validation: pd.DataFrame) -> set[str]:
    """Return the candidates that further seeds could make the winner. Arguments are as above.

    Those are the feature sets that would win with a z-score threshold within 1 of the real one, and
    any other model that has the highest PR AUC so far, alone or in its blend.
    """
    scores = {name: SeedScores.from_logits(values, validation) for name, values in logits.items()}
    replicates = _bootstrap_baselines(logits, BootstrapEvaluator(validation))
    baselines = [_select_baseline(replicates, scores, MIN_Z_SCORE + step) for step in (0, -1, 1)]
    best = {name: scores[name].mean for name in logits if name not in replicates}
    for name in best:
        if get_model_spec(name).blend_name:
            blend = SeedScores.from_logits(logits[baselines[0]] + logits[name], validation)
            best[name] = max(best[name], blend.mean)
    top_score = max([scores[baselines[0]].mean, *best.values()])
    return {*baselines, *(name for name, score in best.items() if score == top_score)}


def _bootstrap_baselines(
    logits: dict[str, np.ndarray], evaluator: BootstrapEvaluator
) -> dict[str, dict[str, np.ndarray]]:
    return {
        name: evaluator.compute_metrics(values.mean(axis=0))
        for name, values in logits.items()
        if get_model_spec(name).is_baseline
    }


def _select_baseline(
    replicates: dict[str, dict[str, np.ndarray]], scores: dict[str, SeedScores], min_z_score: float
) -> str:
    baseline, *richer_sets = replicates
    for name in richer_sets:
        # LightGBM varies little over seeds, so also require a gain above the sampling error.
        gains = (replicates[name][key] - replicates[baseline][key] for key in AUC_LABELS)
        pr_z, roc_z = map(_compute_z_score, gains)
        has_better_pr_auc = scores[name].is_better_than(scores[baseline]) and pr_z > min_z_score
        if has_better_pr_auc or (roc_z > min_z_score and pr_z > -1):
            baseline = name
    return baseline


def get_seed_scores(comparison: ModelComparison) -> dict[str, SeedScores]:
    return {m.name: SeedScores(m.validation.seeds) for m in comparison.models if m.validation}


def _compute_z_score(gains: np.ndarray) -> float:
    """Return the gain divided by its bootstrap standard error."""
    return gains[0] / max(np.nanstd(gains), 1e-9)
