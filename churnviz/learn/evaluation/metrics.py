"""Ranking and calibration metrics, with intervals from a bootstrap that all models share."""

import numpy as np
import pandas as pd
from scipy import sparse

from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.documents.model_comparison import CalibrationCurve, GainsCurve

REPLICATE_COUNT = 200
REFERENCE_RECALL = 0.5
MIN_CLASS_COUNT = 3


def has_both_classes(rows: pd.DataFrame, min_count: int = MIN_CLASS_COUNT) -> bool:
    label = rows.loc[rows["weight"] > 0, "label"]
    return min((label == 1).sum(), (label == 0).sum()) >= min_count


class BootstrapEvaluator:
    """Evaluates risks on fixed `rows` (`node`, `label`, `weight`).

    Each metric is an array: the point estimate, then one value per Poisson bootstrap replicate over
    clients. All models share the replicates, so differences between arrays are paired.
    """

    def __init__(self, rows: pd.DataFrame, replicate_count: int = REPLICATE_COUNT) -> None:
        self.label, self.weight = (rows[name].to_numpy(np.float64) for name in ("label", "weight"))
        clients, self._client_index = np.unique(rows["node"], return_inverse=True)
        counts = np.random.default_rng(0).poisson(size=(len(clients), replicate_count))
        self._replicate_weights = np.ones((len(clients), 1 + replicate_count), np.float32)
        self._replicate_weights[:, 1:] = counts

    def compute_metrics(self, risk: np.ndarray, threshold: float = 0.5) -> dict[str, np.ndarray]:
        tp, fp = self._compute_cumulative_counts(risk)
        positives, negatives = tp[-1], fp[-1]
        ranked, tp_steps = tp + fp, np.diff(tp, axis=0)
        is_flagged = risk >= threshold
        flagged_tp, flagged_total, risk_sum, squared_error = self._sum_by_replicate(
            is_flagged * self.label, is_flagged, risk, (risk - self.label) ** 2
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            mean_tp = (tp[1:] + tp[:-1]) / 2
            return {
                "roc_auc": (np.diff(fp, axis=0) * mean_tp).sum(axis=0) / (positives * negatives),
                "pr_auc": np.nansum(tp_steps * tp[1:] / ranked[1:], axis=0) / positives,
                "lift_10": _interpolate_at(0.1 * ranked[-1], ranked, tp) / (0.1 * positives),
                "lift_05": _interpolate_at(0.005 * ranked[-1], ranked, tp) / (0.005 * positives),
                "precision": flagged_tp / flagged_total,
                "recall": flagged_tp / positives,
                "f1": 2 * flagged_tp / (flagged_total + positives),
                "false_positives": _interpolate_at(
                    REFERENCE_RECALL * positives * (1 - 1e-9), tp, fp
                ),
                "brier": squared_error / ranked[-1],
                "calibration": risk_sum / positives,
            }

    def find_best_threshold(self, risk: np.ndarray) -> float:
        """Return the risk threshold that maximizes F1."""
        order = np.argsort(-risk, kind="stable")
        tp, flagged = np.cumsum((self.weight * self.label)[order]), np.cumsum(self.weight[order])
        is_last_of_tie = np.append(np.diff(risk[order]) != 0, True)
        return float(risk[order][np.argmax(is_last_of_tie * tp / (flagged + tp[-1]))])

    def compute_gains_curve(self, risk: np.ndarray) -> GainsCurve:
        """Return the recall for each fraction of clients contacted, highest risk first."""
        tp, fp = (counts[:, 0] for counts in self._compute_cumulative_counts(risk))
        contacted = np.unique(np.r_[np.linspace(0, 0.1, 21), np.linspace(0.1, 1, 46)].round(3))
        ranked_fraction = (tp + fp) / (tp[-1] + fp[-1])
        recall = np.interp(contacted, ranked_fraction, tp / tp[-1])
        return GainsCurve(contacted=contacted.tolist(), caught=recall.tolist())

    def compute_calibration_curve(self, risk: np.ndarray) -> CalibrationCurve:
        """Return predicted and observed rates in quantile bins that narrow at high risk."""
        edges = np.quantile(risk, [0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])
        bin_index = np.searchsorted(edges, risk)
        bin_weight, risk_sum, label_sum = (
            np.bincount(bin_index, self.weight * x) for x in (1, risk, self.label)
        )
        is_nonempty = bin_weight > 0
        return CalibrationCurve(
            predicted=(risk_sum[is_nonempty] / bin_weight[is_nonempty]).tolist(),
            observed=(label_sum[is_nonempty] / bin_weight[is_nonempty]).tolist(),
            rows=np.bincount(bin_index)[is_nonempty].tolist(),
        )

    def _compute_cumulative_counts(self, risk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return cumulative true and false positives, [point, replicate], by descending risk."""
        # The curve has vertices only at positives, so the negatives between two share a point.
        thresholds = np.unique(-risk[self.label == 1])
        point = 1 + thresholds.searchsorted(-risk) + thresholds.searchsorted(-risk, side="right")
        shape = 2 * len(thresholds) + 2, len(self._replicate_weights)

        def accumulate_counts(indicator: np.ndarray) -> np.ndarray:
            weight = (self.weight * indicator).astype(np.float32)
            by_client = sparse.csr_array((weight, (point, self._client_index)), shape)
            return (by_client @ self._replicate_weights).cumsum(axis=0, dtype=np.float64)

        return accumulate_counts(self.label), accumulate_counts(1 - self.label)

    def _sum_by_replicate(self, *columns: np.ndarray) -> np.ndarray:
        by_client = [np.bincount(self._client_index, self.weight * column) for column in columns]
        return (np.array(by_client, np.float32) @ self._replicate_weights).astype(np.float64)


def to_interval(values: np.ndarray) -> ConfidenceInterval:
    """Convert a metric's array to its point estimate and 95% interval."""
    if not np.isfinite(values[0]):
        return ConfidenceInterval()
    low, high = np.quantile(values[np.isfinite(values)], [0.025, 0.975])
    return ConfidenceInterval(value=values[0], low=low, high=high)


def _interpolate_at(targets: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.array([np.interp(t, x, y) for t, x, y in zip(targets, xs.T, ys.T, strict=True)])
