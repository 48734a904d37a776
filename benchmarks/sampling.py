"""What sampling costs on large data: models and rewiring, with and without it.

python -m benchmarks.sampling DATA, such as the telco of 200,000 that `benchmarks.scale` leaves.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import churnviz
from churnviz.causal.spread import checks
from churnviz.causal.spread.analysis import build_periods
from churnviz.causal.spread.contacts import ContactPairs
from churnviz.data.splits import get_first_step_start, split_cutoffs
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.features.spec import choose_feature_spec
from churnviz.learn import sampling
from churnviz.learn.evaluation.metrics import BootstrapEvaluator, to_interval
from churnviz.learn.models.registry import CONTACT_CHURN, TGN
from churnviz.learn.tasks import ModelJob, fit_candidate
from churnviz.progress import ignore_progress
from churnviz.workers import start_workers
from churnviz.workspace.spread_settings import SpreadSettings

NO_LIMIT = 10**12
REPLICATE_COUNT = 20


def compare_models(data, directory):
    periods, feature_spec = split_cutoffs(data, dense=False), choose_feature_spec(data)
    with start_workers() as workers:
        spec = FeatureMatrixSpec(
            feature_spec, get_first_step_start(data), [*periods.finished, data.end], seed=0
        )
        matrix = build_matrix(stage_dataset(directory, data), spec, workers.tabular)
        train, validation, test = map(
            matrix.get_rows, (periods.train, periods.validation, periods.evaluation_cutoffs)
        )
        sampled, validation = (
            sampling.draw_sample(matrix.rows, rows, 0) for rows in (train, validation)
        )
        with patch.multiple(
            sampling, CLIENT_LIMIT_BOUNDS=(NO_LIMIT, NO_LIMIT), MIN_NEGATIVE_COUNT=NO_LIMIT
        ):
            unsampled = sampling.draw_sample(matrix.rows, train, 0)
        print(f"Learning from {len(sampled.rows):,} of {len(unsampled.rows):,} examples")
        fits = {
            candidate.name: [
                ModelJob(matrix, candidate, 0, "cpu").submit(
                    workers, fit_candidate, rows, validation, test
                )
                for rows in (unsampled, sampled)
            ]
            for candidate in (TGN, CONTACT_CHURN)
        }
        evaluator = BootstrapEvaluator(matrix.rows.iloc[test])
        for name, futures in fits.items():
            full_metrics, sample_metrics = (
                evaluator.compute_metrics(future.result()) for future in futures
            )
            for metric in ("roc_auc", "pr_auc"):
                loss = "{value:+.4f} ({low:+.4f} to {high:+.4f})"
                loss = loss.format(
                    **to_interval(sample_metrics[metric] - full_metrics[metric]).model_dump()
                )
                print(
                    f"{name}, {metric}: {full_metrics[metric][0]:.4f} from all; the sample gives "
                    f"{loss}"
                )


def compare_rewiring(data):
    contacts = ContactPairs(build_periods(data, SpreadSettings()))
    for max_edges in (checks.MAX_REWIRED_EDGES, NO_LIMIT):
        with patch.object(checks, "MAX_REWIRED_EDGES", max_edges):
            result = checks.run_rewiring_check(contacts, REPLICATE_COUNT, 0, ignore_progress)
        line = "{edges:,} edges: lift {observed:.3f}, rewired {lift:.3f} ({low:.3f} to {high:.3f})"
        print(line.format(**dict(result)))


if __name__ == "__main__":
    data = churnviz.load(sys.argv[1])
    with tempfile.TemporaryDirectory() as temp_directory:
        compare_models(data, Path(temp_directory) / "drafts" / "matrix")
    compare_rewiring(data)
