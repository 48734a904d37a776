"""Scores the stored cutoffs with the selected models, and explains the latest risks."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import expit

from churnviz.data.dataset import Dataset
from churnviz.data.labels import is_period_finished
from churnviz.data.splits import list_stored_cutoffs
from churnviz.features.matrix import FeatureMatrix
from churnviz.learn import tasks
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.evaluation.calibration import CalibratedEnsemble
from churnviz.learn.explanations.facts import ScoredClients
from churnviz.learn.explanations.reasons import format_reasons, list_facts
from churnviz.learn.external_scores import get_external_risk
from churnviz.learn.forecast.base_rate import BaseRateModel
from churnviz.learn.forecast.build_stage import ForecastResult, build_forecast
from churnviz.learn.forecast.levels import compute_logit_shifts
from churnviz.learn.models.base import BASE_VALUE_COLUMN
from churnviz.learn.models.registry import BEST_BASELINE, get_model_spec
from churnviz.learn.tasks import ModelJob, ModelOutput, ScoringRows
from churnviz.learn.training import RefitPlan
from churnviz.progress import ProgressCallback, scale_progress
from churnviz.workers import WorkerPools, gather_results
from churnviz.workspace.documents.forecast import PeriodForecast
from churnviz.workspace.risk_sources import EXTERNAL, SERVED, get_source_column
from churnviz.workspace.treatments import load_treatments

SHAP_SAMPLE_SIZE, FLAT_SHAP_SAMPLE_SIZE = 2_000, 1_000
LOGITS_TABLE, REFIT_RISKS_TABLE = "logits", "refit_risks"
_REUSED_COLUMNS = ["cutoff", "node", "contacts", "products", "community", "days_silent"]


@dataclass(frozen=True, eq=False)
class ScoringResult:
    bundle: ModelBundle
    """Its ensembles have the intercepts that give the latest risks the forecast base rate."""
    history: pd.DataFrame
    """The rows at the stored cutoffs, with their risks and `in_sample`. The index is the row's in
    the matrix, or negative for a reused row."""
    reasons: pd.DataFrame
    """For the rows at the latest cutoff."""
    tables: dict[str, pd.DataFrame]
    """The run's `contributions`, `inputs`, `logits` and, after a refit, `refit_risks`."""
    forecast: ForecastResult | None = None
    """None if the data has too few past churners. The risks then keep the level of `bundle`."""


def score_matrix(
    matrix: FeatureMatrix,
    bundle: ModelBundle,
    refit: RefitPlan | None,
    device: str,
    workers: WorkerPools,
    progress: ProgressCallback,
    past_rows: Sequence[pd.DataFrame],
    on_submitted: Callable[[], None],
) -> ScoringResult:
    """Score with the stored models or, given `refit`, first refit the newly trained ones.

    `past_rows` are those of the stored cutoffs that `matrix` lacks: see `load_past_rows`.
    `on_submitted` can queue other tasks behind the models', to run beside the serial steps here.
    """
    data = matrix.data
    row_sets = _select_rows(matrix, data)
    jobs, futures = _submit_models(matrix, bundle, refit, row_sets, device, workers)
    treatments = load_treatments(matrix.staging_directory.parent.parent, data)
    base_rates = BaseRateModel.from_dataset(data, treatments)
    forecasts = base_rates.forecast_periods(list_stored_cutoffs(data))
    gather_results(futures[bundle.features], scale_progress(progress, 0, 0.3))
    # One task for all seeds imports shap once.
    pool = tasks.select_pool(workers, get_model_spec(bundle.features))
    shap_future = pool.submit(tasks.compute_shap_values, jobs, row_sets.shap_sample)
    on_submitted()
    gather_results([*chain(*futures.values())], scale_progress(progress, 0.3, 1))
    outputs = {name: _average_outputs(futures.pop(name)) for name in [*futures]}

    logits = {f"logit_{name}": output.logits for name, output in outputs.items()}
    rows = _prepend_rows(past_rows, matrix.rows.iloc[row_sets.scored].assign(**logits))
    bundle, risks = _calibrate_levels(bundle, rows, forecasts)
    served_risks = rows[["cutoff", "node"]].assign(risk=risks[SERVED])
    forecast = build_forecast(data, base_rates, forecasts, served_risks)
    risks["in_sample"] = rows["cutoff"] < bundle.trained_until
    names = {name: get_source_column("risk", name) for name in bundle.mixes}
    tables = {LOGITS_TABLE: rows[[*_REUSED_COLUMNS, *logits]]}
    if refit:
        replaced = risks.loc[refit.holdout_risks.index].rename(columns=names)
        tables[REFIT_RISKS_TABLE] = rows[["cutoff", "node"]].join(replaced, how="inner")
        risks.loc[refit.holdout_risks.index] = refit.holdout_risks
    history = rows.join(risks.rename(columns=names))
    history[get_source_column("risk", EXTERNAL)] = get_external_risk(data, history)

    progress(1, "Writing the reasons")
    reasons, contributions = _explain_risks(matrix, bundle, row_sets.explained, outputs)
    inputs = _build_feature_table(matrix, bundle, row_sets.shap_sample, shap_future.result())
    tables |= {"contributions": contributions, "inputs": inputs}
    return ScoringResult(bundle, history, reasons, tables, forecast)


def _submit_models(
    matrix: FeatureMatrix,
    bundle: ModelBundle,
    refit: RefitPlan | None,
    row_sets: ScoringRows,
    device: str,
    workers: WorkerPools,
) -> tuple[list[ModelJob], dict[str, list[Future[ModelOutput]]]]:
    """Return the best baseline's jobs, and each model's pending outputs by seed."""
    # Embeddings of different seeds do not share a space, so only the first seed writes them.
    without_embeddings = replace(row_sets, embedded=row_sets.embedded[:0])
    jobs, futures = {}, {}
    for name in dict.fromkeys([bundle.features, *bundle.models]):
        sample = refit.sample if refit and name not in refit.final_models else None
        jobs[name] = [ModelJob(matrix, get_model_spec(name), seed, device) for seed in bundle.seeds]
        futures[name] = [
            job.submit(workers, tasks.score_rows, without_embeddings if index else row_sets, sample)
            for index, job in enumerate(jobs[name])
        ]
    return jobs[bundle.features], futures


def list_embedded_cutoffs(data: Dataset) -> list[int]:
    """Return the last finished cutoff and the latest, whose embeddings a run stores."""
    finished = [cutoff for cutoff in list_stored_cutoffs(data) if is_period_finished(data, cutoff)]
    return [*finished[-1:], data.end]


def _prepend_rows(past_rows: Sequence[pd.DataFrame], rows: pd.DataFrame) -> pd.DataFrame:
    if not past_rows:
        return rows
    past = pd.concat(past_rows).assign(sparse=False)  # Only the latest cutoff's is stored.
    past.index = pd.RangeIndex(-len(past), 0)
    return pd.concat([past, rows], join="inner").sort_values("cutoff", kind="stable")


def _select_rows(matrix: FeatureMatrix, data: Dataset) -> ScoringRows:
    cutoffs, latest_rows = list_stored_cutoffs(data), matrix.get_rows([data.end])
    sample_size = FLAT_SHAP_SAMPLE_SIZE if data.rule.is_undated else SHAP_SAMPLE_SIZE
    shap_rows = np.random.default_rng(0).permutation(latest_rows)[:sample_size]
    return ScoringRows(
        scored=matrix.get_rows(cutoffs),
        explained=latest_rows,
        shap_sample=np.sort(shap_rows),
        embedded=matrix.get_rows(list_embedded_cutoffs(data)),
    )


def _calibrate_levels(
    bundle: ModelBundle, rows: pd.DataFrame, forecasts: list[PeriodForecast]
) -> tuple[ModelBundle, pd.DataFrame]:
    """Return the bundle with the latest cutoff's intercepts, and each source's risks of `rows`."""
    logits = {name: rows[f"logit_{name}"].to_numpy() for name in bundle.models}
    ensembles, risks = {}, {}
    for source, ensemble in bundle.mixes.items():
        logit = ensemble.compute_logit(logits)
        shifts = compute_logit_shifts(logit, rows, forecasts, bundle.trained_until)
        risks[source] = expit(logit + rows["cutoff"].map(shifts))
        ensembles[source] = ensemble.shift_intercept(shifts.iloc[-1])
    return bundle.model_copy(update={"mixes": ensembles}), pd.DataFrame(risks)


def _average_outputs(futures: list[Future[ModelOutput]]) -> ModelOutput:
    outputs = [future.result() for future in futures]
    first, *others = (output.contributions for output in outputs)
    logits = np.mean([output.logits for output in outputs], axis=0)
    return ModelOutput(logits, sum(others, first) / len(outputs))


def _combine_contributions(
    ensemble: CalibratedEnsemble, outputs: dict[str, ModelOutput]
) -> pd.DataFrame:
    """Return the weighted sum of the models' contributions, which are additive in logits."""
    contributions, *others = (
        outputs[name].contributions * weight for name, weight in ensemble.weights.items()
    )
    for other in others:
        contributions = contributions.add(other, fill_value=0)
    contributions[BASE_VALUE_COLUMN] += ensemble.intercept
    # Drop the topics whose contribution is zero for every client.
    is_used = contributions.any() | (contributions.columns == BASE_VALUE_COLUMN)
    return contributions.loc[:, is_used].astype(np.float32)


def _explain_risks(
    matrix: FeatureMatrix, bundle: ModelBundle, rows: np.ndarray, outputs: dict[str, ModelOutput]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the reasons' columns and the `contributions` table."""
    data, clients = matrix.data, matrix.rows.iloc[rows]
    values = matrix.values[rows[0] : rows[-1] + 1]
    facts = list_facts(ScoredClients(data, clients, matrix.features, values))
    nodes, texts, tables = clients["node"].to_numpy(), {}, []
    for source in bundle.explained_sources:
        contributions = _combine_contributions(bundle.mixes[source], outputs)
        reasons = format_reasons(contributions, facts, data.metadata.display_currency)
        texts[get_source_column("reasons", source)] = reasons.array
        tables.append(contributions.assign(node=nodes, model=source))
    return pd.DataFrame(texts, index=rows), pd.concat(tables)


def _build_feature_table(
    matrix: FeatureMatrix, bundle: ModelBundle, rows: np.ndarray, shap_values: np.ndarray
) -> pd.DataFrame:
    columns = matrix.get_columns(get_model_spec(bundle.features).feature_groups)
    features = [matrix.features[k] for k in columns]
    slope = bundle.mixes[BEST_BASELINE.name].weights[bundle.features]
    table = {
        "node": np.tile(matrix.rows["node"].to_numpy()[rows], len(columns)),
        "feature": pd.Series([feature.title for feature in features]).repeat(len(rows)).array,
        "topic": pd.Series([feature.topic for feature in features]).repeat(len(rows)).array,
        "value": matrix.get_values(rows, columns).T.ravel(),
        "shap": slope * shap_values.T.ravel(),
    }
    return pd.DataFrame(table)
