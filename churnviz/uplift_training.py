"""Uplift model training, the only step that needs both campaigns and the model libraries."""

import numpy as np
import pandas as pd

from churnviz.causal.uplift import UpliftFeatureBuilder, fit_uplift_model
from churnviz.errors import InputError
from churnviz.progress import ProgressCallback, ignore_progress
from churnviz.retention.campaigns import pooling, uplift_results
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.intervals import pool_arms
from churnviz.retention.campaigns.uplift_results import UpliftEvaluation
from churnviz.workspace.run import Run


def train_uplift_models(
    run: Run, seed: int = 0, progress: ProgressCallback = ignore_progress
) -> list[UpliftEvaluation]:
    """Train, evaluate and save an uplift model for each action with enough campaign data."""
    effects = pooling.get_pooled_effects(run)
    eligible = {key: pooled for key, pooled in effects.items() if pooled.can_learn_uplift}
    if not eligible:
        raise InputError(
            "No action has enough data to learn who responds. That takes finished campaigns with "
            f"about {pooling.MIN_UPLIFT_CHURNER_COUNT} leavers in each arm."
        )
    progress(0.05, "Reading the clients' histories")
    builder = UpliftFeatureBuilder(run.dataset())
    scores = run.sql("SELECT node, client_id, risk FROM scores ORDER BY node")
    current = builder.build_features(
        scores["node"].to_numpy(), np.full(len(scores), run.manifest.as_of)
    )
    evaluations = []
    for index, (key, pooled) in enumerate(eligible.items()):
        message = f"Learning who responds to {pooled.action_name}"
        progress(0.3 + 0.7 * index / len(eligible), message)
        # An erased member has a negative node, and no history to compute features from.
        tables = [table[table["node"] >= 0] for table in pooled.member_tables]
        rows = pd.concat(tables, ignore_index=True)
        members = rows["node"].to_numpy(np.int32)
        units = pool_arms([*map(build_arms, tables)]).unit
        # A client of several campaigns stays in one fold, with their first community.
        rows["group"] = pd.Series(units).groupby(members).transform("first")
        features = builder.build_features(members, rows["start"].to_numpy())
        model = fit_uplift_model(features.to_numpy(np.float32), rows, seed)
        predictions = model.held_out_reduction, model.risk, model.forecast
        evaluation = UpliftEvaluation(
            action=key,
            as_of=run.manifest.as_of,
            campaigns=pooled.campaign_names,
            drivers=model.list_drivers(list(features)),
            **uplift_results.evaluate_uplift(tables, *predictions),
        )
        reduction = model.predict_reduction(current.to_numpy(np.float32), scores["risk"].to_numpy())
        uplift_results.save_uplift(run, evaluation, scores[["client_id"]].assign(cut=reduction))
        evaluations.append(evaluation)
    return evaluations
