import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from churnviz.features.spec import choose_feature_spec
from churnviz.learn.sampling import draw_sample
from churnviz.study.convolution import write_convolution
from churnviz.study.runner import BASELINES
from tests.matrices import build_test_matrix, generate_dataset


@pytest.mark.parametrize("candidate", BASELINES[:2], ids=lambda each: each.name)
def test_a_baseline_learns_without_future_leakage(candidate, tmp_path):
    data = generate_dataset(0, client_count=150, event_count=2_000)
    full, periods = build_test_matrix(tmp_path / "whole", data)
    [cutoff] = periods.test
    feature_spec = choose_feature_spec(data)
    truncated, _ = build_test_matrix(tmp_path / "cut", data.before(cutoff), feature_spec)
    for matrix in (full, truncated):
        write_convolution(matrix.staging_directory, periods.train)
    model = candidate.create_model(seed=0)
    splits = (periods.train, periods.validation)
    model.fit(full, *(draw_sample(full.rows, full.get_rows(cutoffs), 0) for cutoffs in splits))
    model.save(tmp_path / "model")
    rows = full.get_rows([cutoff])
    # Read together with later rows, whose events are then in the same batch.
    logits = model.predict(full, full.get_rows([cutoff, data.end]))[: len(rows)]
    assert roc_auc_score(full.rows["label"].iloc[rows], logits) > 0.6
    model.load(truncated, tmp_path / "model")
    np.testing.assert_allclose(
        model.predict(truncated, truncated.get_rows([cutoff])), logits, atol=1e-4
    )
