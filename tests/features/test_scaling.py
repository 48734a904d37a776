"""Standardization against numpy's own moments."""

import numpy as np

from churnviz.features.scaling import compute_log_moments, derive_mean_and_std


def test_mean_and_std_match_numpy_without_missing_values():
    features = np.random.default_rng(0).lognormal(3, 2, (500, 4)).astype(np.float32)
    features[::7, 1] = np.nan
    mean, std = derive_mean_and_std(compute_log_moments(features))
    np.testing.assert_allclose(mean, np.nanmean(np.log1p(features), axis=0), rtol=1e-5)
    np.testing.assert_allclose(std, np.nanstd(np.log1p(features), axis=0), rtol=1e-5)


def test_constant_and_empty_columns_have_no_effect():
    row = np.append(np.geomspace(1, 1e9, 50), np.nan).astype(np.float32)
    _, std = derive_mean_and_std(compute_log_moments(np.tile(row, (500, 1))))
    assert np.isinf(std).all()
