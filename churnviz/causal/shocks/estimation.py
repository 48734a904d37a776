"""Fits the shock models to past periods and scores the current clients."""

import numpy as np
import pandas as pd

from churnviz.causal.doubly_robust import CrossFit, cross_fit, predict_booster
from churnviz.causal.shocks.excess import (
    compute_period_rates,
    estimate_overall_excess,
    run_placebo_test,
)
from churnviz.causal.shocks.panel import (
    ShockFeatureBuilder,
    rank_features,
    sample_shock_panel,
)
from churnviz.causal.shocks.periods import ExitIndex, ShockPeriod, get_shock_duration
from churnviz.causal.shocks.sensitivity import ShockSensitivity, fit_sensitivity
from churnviz.data.dataset import Dataset
from churnviz.data.labels import get_at_risk_nodes
from churnviz.features.block import FeatureBlock
from churnviz.workspace.documents.policy import (
    PeriodCounts,
    PeriodEffect,
    SensitiveTrait,
    ShockEffects,
    ShockHistory,
)

_BATCH_SIZE = 100_000
_MAX_PEERS = 20_000
_MAX_TRAITS = 4


def estimate_shock_effects(
    history: ShockHistory,
    data: Dataset,
    counts: dict[ShockPeriod, PeriodCounts],
    exits: ExitIndex,
    builder: ShockFeatureBuilder,
    seed: int,
) -> tuple[ShockEffects, dict[str, pd.DataFrame]]:
    periods = list(counts)
    panel = sample_shock_panel(data, periods, exits, builder, seed)
    rows = panel.rows
    # A shock applies to all clients at once, so the propensity is constant.
    propensity = np.average(rows["treated"], weights=rows["weight"])
    fit = cross_fit(
        panel.features,
        rows["treated"],
        rows["left"],
        propensity=propensity,
        groups=rows["period"],
        weights=rows["weight"],
        fold_count=4,
        seed=seed,
    )
    sensitivity = fit_sensitivity(fit, rows)
    rates = compute_period_rates(fit, rows, sensitivity.row_scores)
    table, traits = _score_current_clients(data, builder, fit, sensitivity, seed)
    effects = ShockEffects(
        **dict(history.copy_with(estimable=True)),
        periods=[
            PeriodEffect(**dict(counts[period]), shocks=period.shocks, **rate)
            for period, rate in zip(periods, rates.to_dict("records"), strict=True)
        ],
        excess=estimate_overall_excess(fit, rows),
        placebo=run_placebo_test(rates, seed),
        found=sensitivity.has_effect,
        p_value=sensitivity.p_value,
        seasonal=sensitivity.seasonal,
        reference=sensitivity.reference,
        touched_products=builder.touched_products,
        traits=traits,
        sampled_rows=len(rows) if panel.is_sampled else None,
    )
    starts = np.array([period.start for period in periods])[rows["period"]]
    past = rows[["node", "treated", "left", "weight"]].assign(start=starts)
    return effects, {"policy": table, "policy_periods": past}


def _score_current_clients(
    data: Dataset,
    builder: ShockFeatureBuilder,
    fit: CrossFit,
    sensitivity: ShockSensitivity,
    seed: int,
) -> tuple[pd.DataFrame, list[SensitiveTrait]]:
    nodes = get_at_risk_nodes(data)
    table = pd.DataFrame({"node": nodes, "policy_impact": 0.0, "calm": 1.0, "excess": 0.0})
    if not (sensitivity.has_effect and len(nodes)):
        return table, []
    treated, weight = fit.treated, fit.weights
    baseline_model, overall_model = (
        fit.binned.fit_booster(mask, fit.outcome, weight, objective="binary")
        for mask in (~treated, np.ones_like(treated))
    )

    sample = np.sort(np.random.default_rng(seed).permutation(len(nodes))[:_MAX_PEERS])
    peers, batches = builder.build(data.end, nodes[sample]), []
    for start in range(0, len(nodes), _BATCH_SIZE):
        block = builder.build(data.end, nodes[start : start + _BATCH_SIZE])
        features = rank_features(block, peers)
        baseline, overall = (
            predict_booster(baseline_model, features),
            predict_booster(overall_model, features),
        )
        batches.append(
            (sensitivity.predict_leads(features, baseline), block["touched"] > 0, baseline, overall)
        )
    leads, touched, baseline, overall = map(np.concatenate, zip(*batches, strict=True))
    score = sensitivity.compute_scores(leads, touched, baseline)
    # Few sensitive clients churn in baseline periods, so their base rate comes from all periods.
    shocked = overall.clip(1e-6, 0.99) / (1 - score * np.average(~treated, weights=weight))
    after, before = (-np.log1p(-shocked.clip(max=0.99) * factor) for factor in (1, 1 - score))
    table["calm"] = before * data.rule.calendar.mean_length / get_shock_duration(data)
    table["excess"] = after - before
    table["policy_impact"] = table["excess"] / (table["calm"] + table["excess"])
    return table, _find_traits(sensitivity, peers, table["policy_impact"].to_numpy()[sample])


def _find_traits(
    sensitivity: ShockSensitivity, block: FeatureBlock, score: np.ndarray
) -> list[SensitiveTrait]:
    """Split each of the most important features at the threshold that best separates `score`."""
    gain = sensitivity.model.feature_importance("gain")[: len(block.features)]
    traits = []
    for column in np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > gain.sum() / 25)]:
        feature = block.features[column]
        values = block[feature.key]
        sorted_values = np.sort(values[~np.isnan(values)])
        thresholds = np.unique(sorted_values[:: len(sorted_values) // 40 + 1])
        thresholds = thresholds[thresholds < sorted_values.max(initial=-np.inf)]
        if not len(thresholds):
            continue
        above = values > thresholds[:, None]
        share = above.mean(axis=1)
        best = np.argmax((above @ (score - score.mean())) ** 2 / (share * (1 - share)))
        high, low = score[above[best]].mean(), score[~above[best]].mean()
        suffixes = (
            f": over {_format_number(thresholds[best])}",
            f": {_format_number(thresholds[best])} or less",
        )
        if np.isin(sorted_values, (0, 1)).all():
            suffixes = ("", ": no")
        elif thresholds[best] == sorted_values[0] == 0:
            suffixes = (": any", ": none")
        traits.append(
            SensitiveTrait(
                words=feature.title + suffixes[int(high < low)],
                share=float(share[best] if high >= low else 1 - share[best]),
                impact=float(max(high, low)),
                others=float(min(high, low)),
            )
        )
    distinctive = [trait for trait in traits if trait.impact - trait.others > score.max() / 5]
    return sorted(distinctive, key=lambda trait: trait.others - trait.impact)[:_MAX_TRAITS]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
