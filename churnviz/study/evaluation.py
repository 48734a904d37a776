"""Evaluates a study's models on the model comparison's rows and bootstrap replicates."""

from dataclasses import asdict

import numpy as np

from churnviz.learn.evaluation.comparison import HoldoutComparison
from churnviz.learn.evaluation.metrics import to_interval
from churnviz.learn.evaluation.selection import SeedScores, get_seed_scores, select_served_model
from churnviz.learn.models.registry import BEST_BASELINE, EMBEDDING, TGN, ModelSpec
from churnviz.study.cells import StudyCell
from churnviz.study.context import NamedArrays
from churnviz.workspace.documents.model_comparison import (
    ModelComparison,
    ModelEvaluation,
    ModelGain,
)
from churnviz.workspace.documents.study import (
    BaselineRow,
    BaselineTable,
    CellDefinition,
    CellResult,
    EmbeddingDecision,
    RankingMetrics,
)

LSTM = "lstm"


class StudyEvaluator:
    def __init__(self, comparison: HoldoutComparison) -> None:
        self.comparison = comparison
        self.evaluators = comparison.create_evaluators(comparison.is_reported)

    def bootstrap_metrics(self, risk: np.ndarray, group: str = "all") -> dict[str, np.ndarray]:
        rows, evaluator = self.evaluators[group]
        return evaluator.compute_metrics(risk[rows])

    def evaluate_ranking(self, logits: np.ndarray) -> RankingMetrics:
        replicates = self.bootstrap_metrics(logits)
        return RankingMetrics(
            **{key: to_interval(replicates[key]) for key in ("roc_auc", "lift_05")}
        )

    def evaluate_candidate(
        self,
        candidate: ModelSpec,
        logits: np.ndarray,
        risks: dict[str, np.ndarray],
        document: ModelComparison,
    ) -> ModelEvaluation:
        """Return a model comparison entry, with its gain over the run's LightGBM."""
        comparison, validation = self.comparison, self.comparison.is_validation
        entry, pr_auc = self._evaluate_model(candidate, risks)
        score = SeedScores.from_logits(logits[:, validation], comparison.rows[validation])
        difference, spread = score.compute_gain(get_seed_scores(document)[document.features])
        test = to_interval(pr_auc - self.bootstrap_metrics(risks[BEST_BASELINE.name])["pr_auc"])
        gain = ModelGain(over=document.features, pr_auc=difference, spread=spread, test=test)
        return entry.copy_with(validation=score.to_score(), gain=gain)

    def _evaluate_model(
        self, spec: ModelSpec, risks: dict[str, np.ndarray]
    ) -> tuple[ModelEvaluation, np.ndarray]:
        return self.comparison.evaluate_model(
            spec.name, spec.label, spec.feature_set_id, risks[spec.name], self.evaluators
        )

    def build_baseline_tables(
        self, models: list[ModelSpec], risks: dict[str, np.ndarray]
    ) -> dict[str, BaselineTable]:
        """Build Sun's table 3 for each client group, with the paired differences it claims."""
        entries = [self._evaluate_model(model, risks)[0] for model in models]
        table = {}
        for group in self.evaluators:
            replicates = {m.name: self.bootstrap_metrics(risks[m.name], group) for m in models}
            rows = []
            for model, entry in zip(models, entries, strict=True):
                metrics = replicates[model.name]
                with np.errstate(invalid="ignore", divide="ignore"):
                    change = metrics["false_positives"] / replicates[LSTM]["false_positives"] - 1
                rows.append(
                    BaselineRow(
                        name=model.name,
                        title=model.label,
                        false_positive_change=to_interval(change),
                        tgn_lead=to_interval(replicates[TGN.name]["roc_auc"] - metrics["roc_auc"]),
                        **entry.groups[group].metrics,
                    )
                )
            sizes = entries[0].groups[group]
            table[group] = BaselineTable(rows=sizes.rows, leavers=sizes.leavers, models=rows)
        return table

    def evaluate_cell(self, cell: StudyCell, result: NamedArrays) -> CellResult:
        metrics = self.evaluate_ranking(result["logits"])
        return CellResult(**asdict(cell), **dict(metrics), c=float(result["looseness"]))

    def evaluate_embedding(
        self, cell: StudyCell, logits: dict[str, np.ndarray], document: ModelComparison
    ) -> EmbeddingDecision:
        """Report the decision rule's verdict on the embedding: the build's, or else a new one."""
        models = document.models_by_name
        incumbent = document.features
        wins = used = incumbent == EMBEDDING.name
        if EMBEDDING.name in models:
            if used and (embedding_gain := models[incumbent].gain):
                incumbent = embedding_gain.over
            scores = get_seed_scores(document)
        else:
            mask = self.comparison.is_validation
            candidates = {name: logits[name][:, mask] for name in (incumbent, EMBEDDING.name)}
            decision = select_served_model(candidates, self.comparison.rows[mask])
            scores, wins = decision.scores, decision.baseline == EMBEDDING.name
        gain, spread = scores[EMBEDDING.name].compute_gain(scores[incumbent])
        ending = "That is no clear gain, so it is not used"
        if used:
            # The rule compares with the best simpler feature set, which may precede `incumbent`.
            ending = "It clearly beats the simpler rung that would be used, so this run uses it"
        elif wins:
            ending = "A build with --full would use it"
        message = (
            f"Offered to LightGBM, the best embedding changes PR AUC on validation by {gain:+.3f} "
            f'against the rung "{models[incumbent].title}", with {spread:.3f} between seeds. '
            f"{ending}."
        )
        return EmbeddingDecision(
            cell=CellDefinition(**asdict(cell)),
            over=incumbent,
            gain=gain,
            spread=spread,
            wins=wins,
            used=used,
            sentence=message,
        )
