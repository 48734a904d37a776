"""Small data sets, and feature matrices built from them without a full build."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import churnviz
from churnviz.data.splits import split_cutoffs
from churnviz.features.matrix import FeatureMatrixSpec, build_matrix, stage_dataset
from churnviz.features.spec import choose_feature_spec
from churnviz.learn.models.registry import MODELS
from churnviz.learn.sampling import draw_sample

START = pd.Timestamp("2024-01-01")
NO_TREATMENTS = pd.DataFrame(columns=["node", "start", "stop", "weight"])


def to_timestamp(day_offset):
    return START + pd.to_timedelta(day_offset, unit="D")


def generate_dataset(seed, client_count=30, event_count=500, day_count=120, churn=None):
    """Generate purchases, returns and two link kinds, at whole hours so that times often tie."""
    rng = np.random.default_rng(seed)

    def draw_ids(size):
        return np.char.add("c", (rng.zipf(1.3, size) % client_count).astype(str))

    def draw_times(size):
        return START + pd.to_timedelta(rng.integers(0, day_count * 24, size), unit="h")

    transactions = {
        "client_id": draw_ids(event_count),
        "time": draw_times(event_count),
        "product_id": rng.choice(list("pqrst"), event_count),
        "amount": rng.integers(-50, 200, event_count),
    }
    link_count = event_count // 2
    links = {
        "source": draw_ids(link_count),
        "target": draw_ids(link_count),
        "time": draw_times(link_count),
        "kind": rng.choice(["call", "referral"], link_count, p=[0.9, 0.1]),
    }
    tables = {"transactions": pd.DataFrame(transactions), "links": pd.DataFrame(links)}
    return churnviz.load(tables, churn=churn or {"rule": "inactivity", "days": 15})


def build_test_matrix(directory, data, feature_spec=None, treatments=NO_TREATMENTS):
    """Return the feature matrix and its split."""
    feature_spec, cutoff_split = (
        feature_spec or choose_feature_spec(data),
        split_cutoffs(data, dense=False),
    )
    spec = FeatureMatrixSpec.from_split(data, feature_spec, cutoff_split, seed=0)
    with ThreadPoolExecutor(1) as executor:
        matrix = build_matrix(stage_dataset(directory, data), spec, executor, treatments=treatments)
    return matrix, cutoff_split


def fit_model(name, matrix, cutoff_split):
    model = MODELS[name].create_model(seed=0)
    cutoff_lists = (cutoff_split.train, cutoff_split.validation)
    model.fit(
        matrix, *(draw_sample(matrix.rows, matrix.get_rows(cutoffs), 0) for cutoffs in cutoff_lists)
    )
    return model


def compute_holdout_auc(name, matrix, cutoff_split):
    rows = matrix.get_rows(cutoff_split.evaluation_cutoffs)
    logits = fit_model(name, matrix, cutoff_split).predict(matrix, rows)
    return roc_auc_score(matrix.rows["label"].iloc[rows], logits)
