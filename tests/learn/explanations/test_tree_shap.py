import lightgbm
import numpy as np
import pytest
import shap

from churnviz.learn.explanations.tree_shap import MAX_TABLE_DEPTH, compute_tree_shap
from churnviz.learn.models.base import BASE_VALUE_COLUMN, sum_by_topic
from churnviz.learn.models.tree_splits import parse_splits
from tests.matrices import build_test_matrix, fit_model, generate_dataset


def count_path_features(node, features=frozenset()):
    if "leaf_value" in node:
        return len(features)
    features |= {node["split_feature"]}
    return max(count_path_features(node[side], features) for side in ("left_child", "right_child"))


@pytest.mark.parametrize("depth", [0, 1, 5, 6, MAX_TABLE_DEPTH, MAX_TABLE_DEPTH + 1])
def test_bulk_scores_and_values_equal_the_libraries_at_any_depth(depth):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 12)).round(1).astype(np.float32)
    labels = features[:, 0] * features[:, 1] + features.sum(axis=1) + rng.normal(size=3000) > 1
    features[:, :2][rng.random((3000, 2)) < 0.1] = np.nan
    parameters = {"objective": "binary", "verbosity": -1, "num_leaves": 64, "min_data_in_leaf": 5}
    parameters |= {"max_depth": depth} if depth else {"min_gain_to_split": 1e9}
    booster = lightgbm.train(parameters, lightgbm.Dataset(features, labels), 15)
    trees = booster.dump_model()["tree_info"]
    assert max(count_path_features(tree["tree_structure"]) for tree in trees) == depth

    features = features[:600]
    features[::9, 2] = np.nan  # A feature without missing values in training.
    expected, actual = shap.TreeExplainer(booster)(features), compute_tree_shap(booster, features)
    np.testing.assert_allclose(actual[:, :-1], expected.values, atol=1e-5)
    np.testing.assert_allclose(actual[:, -1], expected.base_values, atol=1e-5)
    scores = parse_splits(booster.model_to_string()).predict(features)
    np.testing.assert_array_equal(scores, booster.predict(features, raw_score=True))


def test_the_inputs_table_and_the_contributions_agree(tmp_path):
    matrix, split = build_test_matrix(
        tmp_path, generate_dataset(2, client_count=200, event_count=3000)
    )
    model, rows = fit_model("own_history", matrix, split), matrix.get_rows(split.evaluation_cutoffs)
    topics = [matrix.features[index].topic for index in matrix.get_columns(model.groups)]
    expected = sum_by_topic(model.compute_shap_values(matrix, rows), topics)
    assert expected.abs().max().max() > 0.01
    np.testing.assert_allclose(
        model.explain(matrix, rows).drop(columns=BASE_VALUE_COLUMN), expected, atol=1e-5
    )
