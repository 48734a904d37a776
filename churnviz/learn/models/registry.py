"""The models that a build compares. To add one, implement `Model` and call `register_model`."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from churnviz.data.schema import LINKS, TRANSACTIONS
from churnviz.errors import InputError
from churnviz.features.matrix import FeatureMatrix
from churnviz.features.snapshot import FEATURE_GROUPS
from churnviz.features.spec import FeatureSpec
from churnviz.learn.models.base import Model
from churnviz.workspace.documents.model_comparison import (
    GRAPH_BASELINE,
    HISTORY_BASELINE,
    RECENCY_BASELINE,
    SINGLE_COLUMN_BASELINE,
    ExcludedModel,
)
from churnviz.workspace.risk_sources import EXTERNAL, NAME_PATTERN, SERVED, ScoredModel
lazy from churnviz.learn.models.fold_ensemble import FoldEnsemble
lazy from churnviz.learn.models.graphsage import GraphSage

# Only the worker that calls a factory imports its library: torch and LightGBM crash in one
# process on macOS.
lazy from churnviz.learn.models.neural import NeuralModel
lazy from churnviz.learn.models.tgn import Tgn
lazy from churnviz.learn.models.trees import LightGbmModel

BEST_BASELINE = ScoredModel(name="lightgbm", label="LightGBM", is_selectable=False)
"""How a run stores the risks of the best baseline, whichever that is."""
EMBEDDING_GROUP = "embedding"
"""The feature group that only a full build adds to the feature matrix."""

# `risk_calm` and `risk_shock` are columns of `scores`.
_RESERVED_NAMES = {SERVED, EXTERNAL, RECENCY_BASELINE, BEST_BASELINE.name, "calm", "shock"}
_RESERVED_NAMES.add(SINGLE_COLUMN_BASELINE)


@dataclass(frozen=True)
class ModelSpec:
    """A registry entry. Tasks receive it pickled, so workers need no registration."""

    name: str
    """The model's key in file names, column names and documents."""
    label: str
    factory: Callable[[tuple[str, ...], int, str], Model]
    """Called with `feature_groups`, the seed and the device."""
    _: KW_ONLY
    uses_torch: bool
    """Selects the pool of worker processes."""
    feature_groups: tuple[str, ...] = FEATURE_GROUPS
    required_tables: tuple[str, ...] = ()
    """The model is trained only if the data has rows in at least one of these."""
    is_undated: bool = False
    """It is trained on flat tables, by folds, and not on dated data."""
    is_baseline: bool = False
    """A LightGBM feature set. Any other model is served only if it beats the best of these."""
    is_always_scored: bool = False
    """Runs store its risks and reasons even if it is not served, and users can select them."""
    blend_name: str | None = None
    """If set, its mean with the best baseline also competes, under this name."""
    provides_embeddings: bool = False
    """It writes the run's `embeddings` table."""
    feature_set_id: str = ""
    subject: str | None = None
    """Replaces `label` at the start of a sentence."""

    def create_model(self, seed: int, device: str = "cpu") -> Model:
        return self.factory(self.feature_groups, seed, device)


MODELS: dict[str, ModelSpec] = {}


def register_model(spec: ModelSpec) -> ModelSpec:
    """Add a model to every later build of this process. Register simpler models first."""
    used_names = {*_RESERVED_NAMES, *MODELS, *(other.blend_name for other in MODELS.values())}
    for name in [spec.name, *filter(None, [spec.blend_name])]:
        if name in used_names or not re.fullmatch(NAME_PATTERN, name):
            raise ValueError(f"The model name {name!r} must be unused and match {NAME_PATTERN}.")
        used_names.add(name)
    if spec.provides_embeddings and any(other.provides_embeddings for other in MODELS.values()):
        raise ValueError(f"{spec.name!r} sets provides_embeddings, which another model has set.")
    MODELS[spec.name] = spec
    return spec


def get_model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise InputError(
            f"The model '{name}' is not registered. Call `register_model` for it before scoring, "
            "or retrain with `churnviz build`."
        )
    return MODELS[name]


def select_models(
    matrix: FeatureMatrix, feature_spec: FeatureSpec
) -> tuple[list[ModelSpec], list[ExcludedModel]]:
    """Return the models to train, baselines first, and those whose tables the data lacks."""
    table_names, selected, excluded = _get_table_names(feature_spec), [], []
    is_undated = matrix.data.rule.is_undated
    for spec in sorted(MODELS.values(), key=lambda spec: not spec.is_baseline):
        if spec.is_undated != is_undated:
            if is_undated and not spec.is_baseline:
                reason = "A flat table has no dated events and no links."
                excluded.append(ExcludedModel(name=spec.name, title=spec.label, reason=reason))
        elif spec.required_tables and table_names.isdisjoint(spec.required_tables):
            reason = f"The data has no {' and no '.join(spec.required_tables)}."
            excluded.append(ExcludedModel(name=spec.name, title=spec.label, reason=reason))
        elif matrix.groups.keys() >= set(spec.feature_groups):
            selected.append(spec)
    return selected, excluded


def _get_table_names(feature_spec: FeatureSpec) -> set[str]:
    """Return the tables that models can read. A federation may agree on fewer than a branch has."""
    has_rows = {
        TRANSACTIONS.name: feature_spec.has_transactions,
        LINKS.name: feature_spec.link_kinds,
        "products": feature_spec.products,
        "shocks": feature_spec.has_shocks,
    }
    declared = {spec.name for spec in feature_spec.events}
    return {name for name in has_rows if has_rows[name]} | declared


def _create_trees(feature_groups: tuple[str, ...], seed: int, device: str) -> Model:
    return LightGbmModel(feature_groups, seed)


def _create_fold_ensemble(
    feature_groups: tuple[str, ...], seed: int, device: str, parameters: dict[str, Any]
) -> Model:
    return FoldEnsemble(feature_groups, seed, parameters)


def _create_graphsage(feature_groups: tuple[str, ...], seed: int, device: str) -> Model:
    return NeuralModel(GraphSage, feature_groups, seed, device)


def _create_tgn(feature_groups: tuple[str, ...], seed: int, device: str) -> Model:
    return NeuralModel(Tgn, feature_groups, seed, device)


def _register_baseline(
    name: str, label: str, set_id: str, groups: tuple[str, ...], tables: tuple[str, ...] = ()
) -> ModelSpec:
    spec = ModelSpec(name, label, _create_trees, uses_torch=False, is_baseline=True)
    spec = replace(spec, feature_groups=groups, required_tables=tables, feature_set_id=set_id)
    return register_model(spec)


_GRAPH_TABLES = (LINKS.name, "products")

OWN_HISTORY = _register_baseline(HISTORY_BASELINE, "Own history", "a", FEATURE_GROUPS[:1])
_register_baseline("structure", "Place in the network", "b", FEATURE_GROUPS[:2], _GRAPH_TABLES)
_register_baseline("neighbours", "Neighbours' activity", "c", FEATURE_GROUPS[:3], _GRAPH_TABLES)
CONTACT_CHURN = _register_baseline(
    GRAPH_BASELINE, "Neighbours' exits", "d", FEATURE_GROUPS, _GRAPH_TABLES
)
EMBEDDING = _register_baseline(
    "embedding", "Best graph embedding", "f", (*FEATURE_GROUPS, EMBEDDING_GROUP)
)
register_model(
    ModelSpec(
        "graphsage",
        "GraphSAGE",
        _create_graphsage,
        uses_torch=True,
        required_tables=_GRAPH_TABLES,
        feature_set_id="e",
    )
)
TGN = register_model(
    ModelSpec(
        "tgn",
        "TGN",
        _create_tgn,
        uses_torch=True,
        feature_groups=("own", "contact_exits"),
        is_always_scored=True,
        blend_name="blend",
        provides_embeddings=True,
        feature_set_id="TGN",
        subject="The TGN",
    )
)

# A flat table has few columns and no drift to guard against, so its trees are less regularized.
_DEEP_TREES = {"learning_rate": 0.1, "num_leaves": 20, "max_depth": 6, "min_data_in_leaf": 10}
_DEEP_TREES |= {"lambda_l2": 1, "feature_fraction": 0.5, "bagging_fraction": 0.8, "max_bin": 255}
_SHALLOW_TREES = {"learning_rate": 0.15, "num_leaves": 3, "max_bin": 127}
register_model(
    ModelSpec(
        "flat_trees",
        "LightGBM",
        partial(_create_fold_ensemble, parameters=_DEEP_TREES),
        uses_torch=False,
        feature_groups=FEATURE_GROUPS[:1],
        is_undated=True,
        is_baseline=True,
        feature_set_id="a",
    )
)
register_model(
    ModelSpec(
        "near_linear",
        "Near-linear model",
        partial(_create_fold_ensemble, parameters=_SHALLOW_TREES),
        uses_torch=False,
        feature_groups=FEATURE_GROUPS[:1],
        is_undated=True,
        blend_name="flat_blend",
        feature_set_id="b",
        subject="The near-linear model",
    )
)
