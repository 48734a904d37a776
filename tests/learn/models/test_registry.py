"""Models that are defined only in this module go through a full build, in worker processes."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from streamlit.testing.v1 import AppTest

import churnviz
from churnviz.features import topics
from churnviz.learn.models.base import BASE_VALUE_COLUMN, Model
from churnviz.learn.models.registry import MODELS, OWN_HISTORY, ModelSpec, register_model
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.export import build_scores_export
from tests.matrices import to_timestamp

pytestmark = pytest.mark.usefixtures("warm_workers")


class PrefixModel(Model):
    """Learns the churn rate of each first letter of the client id, which no feature holds."""

    def __init__(self, feature_groups, seed, device):
        self.logits = {}

    def fit(self, matrix, train, validation):
        labels = matrix.rows["label"].iloc[train.rows]
        rates = labels.groupby(self.get_prefixes(matrix, train.rows)).mean().clip(0.01, 0.99)
        self.logits = logit(rates.astype(float)).to_dict()

    def predict(self, matrix, rows):
        return pd.Series(self.get_prefixes(matrix, rows)).map(self.logits).to_numpy()

    def explain(self, matrix, rows):
        return pd.DataFrame({topics.TENURE: self.predict(matrix, rows), BASE_VALUE_COLUMN: 0.0})

    def save(self, stem):
        stem.with_suffix(".json").write_text(json.dumps(self.logits))

    def load(self, matrix, stem):
        self.logits = json.loads(stem.with_suffix(".json").read_text())

    def get_prefixes(self, matrix, rows):
        return matrix.data.nodes["id"].str[0].to_numpy()[matrix.rows["node"].iloc[rows]]


class InvertedModel(PrefixModel):
    def predict(self, matrix, rows):
        return -super().predict(matrix, rows)


WINNER = ModelSpec("prefix", "Prefix model", PrefixModel, uses_torch=False)
LOSER = ModelSpec(
    "inverted", "Inverted model", InvertedModel, uses_torch=False, is_always_scored=True
)
UNTRAINABLE = ModelSpec("peer", "Peer", PrefixModel, uses_torch=False, required_tables=("links",))


@pytest.fixture(scope="module")
def data():
    """Activity has the same distribution for all clients, and only ids with prefix `x` churn."""
    rng = np.random.default_rng(0)
    ids = np.array([f"{'xab'[index % 3]}{index}" for index in range(600)])
    exit_days = np.where(np.char.startswith(ids, "x"), rng.uniform(20, 150, 600), np.inf)
    clients = pd.DataFrame({"client_id": ids, "joined_at": to_timestamp(0)})
    clients["closed_at"] = to_timestamp(np.where(exit_days < 120, exit_days, np.nan))
    indices, days = rng.integers(0, 600, 12_000), rng.uniform(0, 120, 12_000)
    transactions = pd.DataFrame({"client_id": ids[indices], "time": to_timestamp(days).floor("s")})
    tables = {"clients": clients, "transactions": transactions[days < exit_days[indices]]}
    return churnviz.load(tables, churn={"rule": "closure", "days": 15})


@pytest.fixture(scope="module")
def toy_registry():
    """Without the built-in networks, which would take most of the time."""
    with patch.dict(MODELS, {OWN_HISTORY.name: OWN_HISTORY}, clear=True):
        for spec in (WINNER, LOSER, UNTRAINABLE):
            register_model(spec)
        yield


@pytest.fixture(scope="module")
def run(warm_workers, toy_registry, data, tmp_path_factory):
    return churnviz.build(data, tmp_path_factory.mktemp("workspace"), as_of=to_timestamp(100))


def is_prefix_x_riskiest(run):
    scores = run.scores()
    risks = scores["risk"].groupby(scores["client_id"].str.startswith("x"))
    return risks.min()[True] > risks.max()[False]


@pytest.mark.slow
def test_a_registered_model_that_wins_is_served(run):
    comparison = ModelComparison.read(run)
    assert comparison.served == "prefix"
    assert comparison.verdict.startswith("Prefix model adds")
    assert [(model.name, model.reason) for model in comparison.left_out] == [
        ("peer", "The data has no links.")
    ]
    assert is_prefix_x_riskiest(run)


@pytest.mark.parametrize("source", ["served", "inverted"])
def test_contributions_and_reasons_explain_a_registered_models_risk(run, source):
    scores = run.with_risk(source).sql("FROM scores ORDER BY node")
    query = "SELECT * EXCLUDE (node, model) FROM contributions WHERE model = $source ORDER BY node"
    contributions = run.sql(query, source=source)
    np.testing.assert_allclose(contributions.sum(axis=1), logit(scores["risk"]), atol=1e-4)
    assert scores["reasons"].str.startswith("Joined 3 months ago").all()


def test_a_run_names_its_models_and_has_their_columns(run):
    labels = {model.name: model.label for model in run.manifest.models}
    assert labels == {"inverted": "Inverted model", "lightgbm": "LightGBM"}
    columns = set(run.scores())
    assert {"risk_inverted", "previous_risk_inverted", "reasons_inverted"} <= columns
    assert not [column for column in columns if "tgn" in column]
    assert not is_prefix_x_riskiest(run.with_risk("inverted"))
    exported = build_scores_export(run.with_risk("inverted"))
    assert list(exported)[1:4] == ["risk", "risk_inverted", "risk_lightgbm"]
    assert exported["risk_means"].iloc[0].endswith("(from the Inverted model)")
    with pytest.raises(churnviz.InputError, match="It has: served, inverted, current"):
        run.with_risk("tgn")


def test_the_models_page_needs_no_registration(run):
    page = AppTest.from_file(str(Path(__file__).parents[3] / "pages/models.py"), default_timeout=60)
    page.session_state["current_run"] = run.with_risk("inverted")
    with patch.dict(MODELS, clear=True):
        page.run()
    assert not page.exception
    assert "by the Inverted model" in page.subheader[0].value
    assert any("Prefix model is the best model" in text.value for text in page.markdown)


def test_stored_models_score_later_data_while_they_are_registered(run, data):
    later = churnviz.score(data, run.workspace, run_id=run.id)
    assert later.manifest.as_of > run.manifest.as_of
    assert later.manifest.models == run.manifest.models
    assert is_prefix_x_riskiest(later)
    with patch.dict(MODELS), pytest.raises(churnviz.InputError, match="'prefix' is not registered"):
        del MODELS["prefix"]
        churnviz.score(data, run.workspace, run_id=run.id)


@pytest.mark.parametrize("name", ["own_history", "served", "lightgbm", "shock", "a b", "Toy", ""])
def test_a_name_that_is_used_or_is_no_identifier_is_rejected(name):
    with pytest.raises(ValueError, match="must be unused"):
        register_model(ModelSpec(name, "Toy", PrefixModel, uses_torch=False))
