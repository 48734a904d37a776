"""The last stage: scores and analyses the clients, and completes a run's staging directory."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import pandas as pd

from churnviz.build_context import BuildContext
from churnviz.data.feed.report import FeedReport
from churnviz.features.matrix import (
    FeatureMatrix,
    StagedDataset,
)
from churnviz.learn.bundle import ModelBundle
from churnviz.learn.client_tables import build_client_tables
from churnviz.learn.reuse.digests import InputDigests
from churnviz.learn.reuse.whole_run import copy_results
from churnviz.learn.scoring import score_matrix
from churnviz.learn.stability import measure_feature_stability
from churnviz.learn.training import RefitPlan
from churnviz.software import SoftwareVersions, get_software_versions
from churnviz.workers import gather_results
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.risk_sources import ScoredModel
from churnviz.workspace.run import Run, write_table
from churnviz.workspace.shock_risks import compute_shock_risks
lazy from churnviz.causal.spread import analyse_network


@dataclass(frozen=True)
class RunProvenance:
    """The manifest fields that record the origin of a run's models and the state of its feed."""

    made_by: Literal["build", "score", "federate"]
    trained_in: str
    seed: int
    notes: list[str]
    feed: FeedReport
    trained_with: SoftwareVersions | None = field(default_factory=get_software_versions)


def write_run(
    context: BuildContext,
    matrix: FeatureMatrix,
    provenance: RunProvenance,
    bundle: ModelBundle,
    refit: RefitPlan | None = None,
    parent: Run | None = None,
    past_rows: Sequence[pd.DataFrame] = (),
) -> None:
    """Score and analyse the clients, and complete the run in the matrix's staging directory."""
    directory, data, workers = matrix.staging_directory, matrix.data, context.workers
    staged, spec, seed = StagedDataset(directory, data), bundle.vocabulary, provenance.seed
    # The longest task starts first. The network analysis runs beside this process's last steps.
    analyses = context.get_method(data).submit_shock_analysis(directory, spec, seed)

    def submit_network_analysis() -> None:
        pattern = spec.referral_pattern
        analyses.append(workers.tabular.submit(analyse_network, directory, seed, pattern))

    with context.enter_stage("score") as report:
        arguments = refit, context.device, workers, report, past_rows, submit_network_analysis
        scored = score_matrix(matrix, bundle, *arguments)
    with context.enter_stage("finish") as report:
        tables, thresholds = build_client_tables(matrix, data, scored)
        if stability := measure_feature_stability(matrix, bundle, parent):
            stability.write(directory)
        InputDigests.compute(staged, spec, context.device).write(directory)
        gather_results(analyses, report)
        scores = tables["scores"]
        shock_columns = compute_shock_risks(
            directory, scores["node"].to_numpy(), scores["risk"].to_numpy()
        )
        tables["scores"] = scores.join(shock_columns)
        if forecast := scored.forecast:
            tables |= {
                "scores": tables["scores"].join(forecast.risks),
                "horizons": forecast.horizons,
            }
            forecast.document.write(directory)
        for name, table in (scored.tables | tables).items():
            write_table(directory, name, table)
        scored.bundle.save(directory)
        shutil.rmtree(matrix.scratch_directory)
    _write_manifest(context, staged, provenance, bundle.scored_models, asdict(thresholds))


def copy_run(
    context: BuildContext, parent: Run, staged: StagedDataset, provenance: RunProvenance
) -> None:
    """Complete the run with the results of `parent`, for which `has_same_inputs` holds."""
    with context.enter_stage("finish"):
        copy_results(parent, staged)
        shutil.rmtree(FeatureMatrix(staged.directory).scratch_directory)
    fields = parent.manifest.model_dump(
        include={"hub_contacts", "peripheral_limit", "peripheral_by"}
    )
    _write_manifest(context, staged, provenance, parent.manifest.models, fields)


def _write_manifest(
    context: BuildContext,
    staged: StagedDataset,
    provenance: RunProvenance,
    models: list[ScoredModel],
    thresholds: dict[str, Any],
) -> None:
    directory, data = staged.directory, staged.data
    Manifest(
        id=directory.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        as_of=data.end,
        rule=data.rule,
        about=data.metadata,
        models=models,
        scored_with=get_software_versions(),
        timings=context.stages.timings,
        **thresholds,
        **asdict(provenance),
    ).save(directory)
