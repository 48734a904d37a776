"""Evaluates every model on the same holdout rows, and builds the `ladder` document."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from churnviz.data.splits import TemporalSplit
from churnviz.features.spec import FeatureSpec
from churnviz.learn.evaluation.calibration import CalibratedEnsemble
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, has_both_classes, to_interval
from churnviz.learn.evaluation.selection import AUC_LABELS, ModelSelection, SeedScores
from churnviz.learn.models.registry import CONTACT_CHURN, OWN_HISTORY, get_model_spec
from churnviz.workspace.documents import model_comparison as document
from churnviz.workspace.documents.model_comparison import RECENCY_BASELINE, ModelEvaluation
from churnviz.workspace.risk_sources import EXTERNAL

MIN_GROUP_CHURNER_COUNT = 5
MAX_EVALUATED_ROW_COUNT = 400_000

type GroupEvaluators = dict[str, tuple[np.ndarray, BootstrapEvaluator]]
"""The row mask and the evaluator of each client group."""


@dataclass(frozen=True, eq=False)
class ReferenceModel:
    """The one-column ranking that every model is shown against."""

    name: str
    label: str
    logits: np.ndarray

    @classmethod
    def from_recency(cls, rows: pd.DataFrame) -> ReferenceModel:
        inactive_days = rows["days_silent"].fillna(np.nan_to_num(rows["days_silent"].max()) + 1)
        return cls(RECENCY_BASELINE, "Recency alone", np.log1p(inactive_days.to_numpy()))


class HoldoutComparison:
    """Out-of-time predictions on the validation and test rows.

    `rows` also has `is_high_value` and `risk_current`; `logits` holds [seed, row] per candidate.
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        logits: dict[str, np.ndarray],
        split: TemporalSplit,
        reference: ReferenceModel | None = None,
    ) -> None:
        self.rows, self.split = rows.reset_index(drop=True), split
        self.is_validation = self.rows["cutoff"].isin(split.validation).to_numpy()
        self._seed_logits = logits
        self.mean_logits = {name: seed_logits.mean(axis=0) for name, seed_logits in logits.items()}
        self.reference = reference or ReferenceModel.from_recency(rows)
        self.mean_logits[self.reference.name] = self.reference.logits
        # Subsample by client: more rows would add time but little precision.
        stride = len(rows) // MAX_EVALUATED_ROW_COUNT + 1
        self.is_evaluated = rows["node"].to_numpy() % stride == 0
        is_in_period = rows["cutoff"].isin(split.evaluation_cutoffs).to_numpy()
        self.is_reported = self.is_evaluated & is_in_period

    def calibrate_ensemble(
        self, members: tuple[str, ...], mask: np.ndarray | None = None
    ) -> CalibratedEnsemble:
        """Calibrate on all evaluated rows, or on those in `mask`."""
        mask = self.is_evaluated if mask is None else self.is_evaluated & mask
        label, weight = (self.rows[name].to_numpy()[mask] for name in ("label", "weight"))
        logits = {name: self.mean_logits[name][mask] for name in members}
        return CalibratedEnsemble.from_members(*members).fit_platt_scaling(logits, label, weight)

    def compute_risk(self, members: tuple[str, ...]) -> np.ndarray:
        """Return risks calibrated on the validation rows only, so the test rows stay unseen."""
        return self.calibrate_ensemble(members, self.is_validation).compute_risk(self.mean_logits)

    def build_document(
        self,
        selection: ModelSelection,
        spec: FeatureSpec,
        excluded: list[document.ExcludedModel],
        verdict: str = "",
    ) -> document.ModelComparison:
        names = [self.reference.name, *selection.scores]
        risks = {name: self.compute_risk(selection.get_members(name)) for name in names}
        simplest = risks[names[0]][None, self.is_validation]
        scores = {names[0]: SeedScores.from_logits(simplest, self.rows[self.is_validation])}
        scores |= selection.scores
        evaluators = self.create_evaluators(self.is_reported)
        models, replicates = [], {}
        for previous, name in zip([None, *names], names, strict=False):
            label, set_id = (
                _get_label_and_feature_set(name, selection)
                if previous
                else (self.reference.label, "0")
            )
            entry, replicates[name] = self.evaluate_model(
                name, label, set_id, risks[name], evaluators
            )
            gain = None
            if previous:
                is_baseline = name not in selection.blends and get_model_spec(name).is_baseline
                reference = previous if is_baseline else selection.baseline
                difference, std = scores[name].compute_gain(scores[reference])
                if min(len(scores[n].pr_aucs) for n in (name, reference)) == 1:
                    std = max(std, scores[selection.baseline].std)
                test = to_interval(replicates[name] - replicates[reference])
                gain = document.ModelGain(over=reference, pr_auc=difference, spread=std, test=test)
            models.append(entry.copy_with(validation=scores[name].to_score(), gain=gain))
        graph_helps, graph_verdict = self._evaluate_graph_features()
        split = self.split
        return document.ModelComparison(
            served=selection.served,
            features=selection.baseline,
            roc_auc=models[names.index(selection.served)].roc_auc,
            verdict=verdict or _describe_selection(selection),
            graph_helps=graph_helps,
            graph_verdict=graph_verdict,
            seeds=len(scores[selection.baseline].pr_aucs),
            period="test" if split.test else "validation",
            cutoffs=document.SplitCutoffs(
                train=split.train, validation=split.validation, test=split.test
            ),
            models=[*models, *self._evaluate_external_model(risks[selection.served])],
            left_out=excluded,
            columns_used=spec.used_names,
            columns_left_out=[
                document.ExcludedColumn(column=column, reason=reason)
                for column, reason in spec.left_out.items()
            ],
        )

    def create_evaluators(self, row_mask: np.ndarray) -> GroupEvaluators:
        """Return the evaluators of the client groups with enough churners."""
        groups = {
            "all": row_mask,
            "high_value": row_mask & self.rows["is_high_value"].to_numpy(),
            "sparse": row_mask & self.rows["sparse"].to_numpy(),
        }
        return {
            group: (mask, BootstrapEvaluator(self.rows[mask]))
            for group, mask in groups.items()
            if group == "all" or has_both_classes(self.rows[mask], MIN_GROUP_CHURNER_COUNT)
        }

    def evaluate_model(
        self, name: str, label: str, set_id: str, risk: np.ndarray, evaluators: GroupEvaluators
    ) -> tuple[ModelEvaluation, np.ndarray]:
        """Return a model's document entry, and its PR AUC in each bootstrap replicate."""
        mask, evaluator = evaluators["all"]
        tuning_mask = self.is_evaluated & self.is_validation & ~np.isnan(risk)
        tuning_mask = tuning_mask if has_both_classes(self.rows[tuning_mask]) else mask
        tuning_evaluator = BootstrapEvaluator(self.rows[tuning_mask], replicate_count=0)
        threshold = tuning_evaluator.find_best_threshold(risk[tuning_mask])
        metrics, groups = {}, {}
        for group, (group_mask, group_evaluator) in evaluators.items():
            metrics[group] = group_evaluator.compute_metrics(risk[group_mask], threshold)
            groups[group] = document.GroupEvaluation(
                rows=int(group_mask.sum()),
                leavers=int(group_evaluator.label.sum()),
                metrics={key: to_interval(values) for key, values in metrics[group].items()},
            )
        entry = ModelEvaluation(
            name=name,
            title=label,
            rung=set_id,
            roc_auc=metrics["all"]["roc_auc"][0],
            pr_auc=metrics["all"]["pr_auc"][0],
            groups=groups,
            gains=evaluator.compute_gains_curve(risk[mask]),
            calibration=evaluator.compute_calibration_curve(risk[mask]),
        )
        return entry, metrics["all"]["pr_auc"]

    def _evaluate_external_model(self, served_risk: np.ndarray) -> list[ModelEvaluation]:
        risk = self.rows["risk_current"].to_numpy(np.float64)
        is_covered = self.is_reported & ~np.isnan(risk)
        if not has_both_classes(self.rows[is_covered]):
            return []
        evaluators = self.create_evaluators(is_covered)
        entry, _ = self.evaluate_model(EXTERNAL, "Your current model", "", risk, evaluators)
        served = evaluators["all"][1].compute_metrics(served_risk[is_covered])
        score = document.RankingScore(roc_auc=served["roc_auc"][0], pr_auc=served["pr_auc"][0])
        return [entry.copy_with(rows=int(is_covered.sum()), served_on_same_rows=score)]

    def _evaluate_graph_features(self) -> tuple[bool | None, str]:
        """Compare all graph features with history only, on the validation and test rows."""
        if CONTACT_CHURN.name not in self._seed_logits:
            return None, "The data has no links or products, so there is no graph to learn from."
        evaluator = BootstrapEvaluator(self.rows[self.is_evaluated])
        pair = [self._seed_logits[spec.name] for spec in (CONTACT_CHURN, OWN_HISTORY)]
        seed_count = min(map(len, pair))  # A mean over more seeds would have an advantage.
        graph, history = (
            evaluator.compute_metrics(expit(logits[:seed_count, self.is_evaluated].mean(axis=0)))
            for logits in pair
        )
        gains = [
            f"{graph[key][0] - history[key][0]:.3f} in {label}"
            for key, label in AUC_LABELS.items()
            if np.nanquantile(graph[key] - history[key], 0.01) > 0
        ]
        if gains:
            return True, f"The graph adds {' and '.join(gains)} to the clients' own history."
        return False, (
            "The graph adds nothing here: with it, LightGBM does no better than on the clients' "
            "own history, beyond chance."
        )


def _get_label_and_feature_set(name: str, selection: ModelSelection) -> tuple[str, str]:
    spec = get_model_spec(selection.blends.get(name, name))
    if name in selection.blends:
        return f"{spec.label} with LightGBM", name
    return spec.label, spec.feature_set_id


def _describe_selection(selection: ModelSelection) -> str:
    """Compare the baseline with the winner, or else with the best model that users can select."""
    scores, beats_baseline = selection.scores, selection.served != selection.baseline
    specs = {name: get_model_spec(selection.blends.get(name, name)) for name in scores}
    selectable = [name for name, spec in specs.items() if spec.is_always_scored]
    best = selection.served if beats_baseline else max(selectable, key=lambda n: scores[n].mean)
    subject = specs[best].subject or specs[best].label
    gain, std = scores[best].compute_gain(scores[selection.baseline])
    if not beats_baseline and gain <= 0:
        difference = f"{gain:+.3f} in PR AUC"
        return f"{subject} does no better than LightGBM ({difference}), so LightGBM is used."
    if best in selection.blends:
        subject += ", blended with LightGBM,"
    digits = 4 if f"{std:.3f}" in (f"{gain:.3f}", "0.000") else 3
    gain_text = f"{subject} adds {gain:.{digits}f} in PR AUC"
    std_text = f"the {std:.{digits}f} between seeds"
    if beats_baseline:
        return f"{gain_text}, more than {std_text}, so it is used."
    return f"{gain_text}, no more than {std_text}, so LightGBM is used."
