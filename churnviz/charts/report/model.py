"""The model's validation document. Its facts come from the run's documents and tables."""

from pathlib import Path

import pandas as pd

from churnviz import DEFAULT_WORKSPACE, formatting
from churnviz.charts.axes import format_percent_tick
from churnviz.charts.report.model_checks import list_checks
from churnviz.charts.report.render import create_environment, create_plot
from churnviz.data.timestamps import format_date
from churnviz.retention.planning import planner
from churnviz.retention.planning.result import Plan
from churnviz.workspace.documents.base import ConfidenceInterval, Document
from churnviz.workspace.documents.federation import FederationReport
from churnviz.workspace.documents.model_comparison import CalibrationCurve, ModelComparison
from churnviz.workspace.fairness.risks import assess_risks
from churnviz.workspace.fairness.selection import estimate_share
from churnviz.workspace.fairness.text import format_estimate
from churnviz.workspace.queries import model_inputs, monitoring, stability, track_record
from churnviz.workspace.risk_sources import EXTERNAL, SERVED
from churnviz.workspace.run import Run
from churnviz.workspace.runs import open_run, open_runs

MAX_TOPIC_COUNT, MAX_INPUT_COUNT = 10, 15


class _ModelRecipe(Document):
    """The part of `ModelBundle` that the reading half needs."""

    document_name = "models/recipe"

    trained_until: int


def render_model_report(run: Run | str | Path = DEFAULT_WORKSPACE, plan: Plan | None = None) -> str:
    """Return the HTML for the served model of a run, or of a workspace's default run.

    It identifies no client. The fairness section covers `plan`, by default `churnviz.plan(run)`.
    """
    run = (run if isinstance(run, Run) else open_run(run)).with_risk(SERVED)
    run.require_approved()
    plan, comparison = plan or planner.plan(run), ModelComparison.read(run)
    runs, model = open_runs(run.workspace, run.dataset_id), comparison.find_model(SERVED)
    assert model is not None
    risk_fairness, shifts = assess_risks(run), stability.read_input_shifts(run, runs)
    periods = stability.summarize_periods(run)
    bins = _list_calibration_bins(model.calibration)
    rates = [*model.calibration.predicted, *(rate.high or 0 for _, _, rate in bins)]
    is_undated = run.manifest.rule.is_undated
    outcomes = [] if is_undated else track_record.list_run_outcomes(run, runs)
    has_federation = run.has(FederationReport.document_name)
    return (
        create_environment()
        .get_template("model.html")
        .render(
            run=run,
            plan=plan,
            comparison=comparison,
            model=model,
            external=comparison.models_by_name.get(EXTERNAL),
            federation=FederationReport.read(run) if has_federation else None,
            training_run=next((r for r in runs if r.id == run.manifest.trained_in), None),
            trained_until=_ModelRecipe.read(run).trained_until,
            checks=list_checks(run, comparison, periods, shifts, risk_fairness, plan.fairness),
            tables=model_inputs.summarize_event_tables(run),
            imputed_count=model_inputs.count_imputed_amounts(run),
            topics=model_inputs.compute_topic_shares(run).head(MAX_TOPIC_COUNT),
            bins=bins,
            calibration_plot=create_plot(rates, rates, format_percent_tick),
            gains_plot=create_plot([0, 1], [0, 1], format_percent_tick),
            periods=periods,
            shifts=shifts,
            outcomes=[o for o in outcomes if o.churner_count is not None and not o.is_backtest],
            backtests=track_record.list_backtests(run),
            describe_errors=track_record.describe_errors,
            risk_fairness=risk_fairness,
            monitoring=monitoring,
            MAX_INPUT_COUNT=MAX_INPUT_COUNT,
            format_date=format_date,
            format_list=formatting.format_list,
            format_number=_format_number,
            format_metric=_format_metric,
        )
    )


def _list_calibration_bins(curve: CalibrationCurve) -> list[tuple[int, float, ConfidenceInterval]]:
    """Return each bin's case count, mean risk and observed rate."""
    return [
        (count, predicted, estimate_share(observed * count, count))
        for count, predicted, observed in zip(
            curve.rows, curve.predicted, curve.observed, strict=True
        )
    ]


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    if value is None or pd.isna(value):
        return formatting.MISSING_TEXT
    return format(value, format_spec).replace("-", formatting.MINUS)


def _format_metric(estimate: ConfidenceInterval, format_spec: str = ".3f") -> str:
    return format_estimate(estimate, lambda value: _format_number(value, format_spec))
