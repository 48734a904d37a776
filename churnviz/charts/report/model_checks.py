"""The findings on the first page of the model's validation document."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import pandas as pd

from churnviz.formatting import format_percent, format_quantity
from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.fairness import text
from churnviz.workspace.fairness.risks import RiskFairness
from churnviz.workspace.fairness.selection import SelectionFairness
from churnviz.workspace.queries.model_inputs import count_age_reasons
from churnviz.workspace.queries.monitoring import HIGH_DRIFT_PSI
from churnviz.workspace.queries.stability import InputShifts
from churnviz.workspace.run import Run


class Check(NamedTuple):
    subject: str
    is_met: bool | None
    """None if it could not be assessed."""
    finding: str

    @property
    def status(self) -> Literal["Met", "Review", "Not assessed"]:
        return "Not assessed" if self.is_met is None else "Met" if self.is_met else "Review"


def list_checks(
    run: Run,
    comparison: ModelComparison,
    periods: pd.DataFrame,
    shifts: InputShifts | None,
    risks: RiskFairness,
    selection: SelectionFairness,
) -> list[Check]:
    """`periods` is the result of `summarize_periods`."""
    finding_count = len(run.manifest.feed.findings)
    checks = [
        *_iter_performance_checks(run, comparison),
        _check_risk_stability(periods, run.manifest.rule.is_undated),
        _check_input_stability(shifts),
        *_iter_fairness_checks(risks, selection),
    ]
    if finding_count:
        finding = f"The feed checks made {format_quantity(finding_count, 'finding')}."
        checks.append(Check("Data feed", False, finding))
    if age_count := count_age_reasons(run, comparison.columns_used):
        finding = (
            f"Age is among the stored reasons of {format_quantity(age_count, 'client')}. Score "
            "the data again: new runs never give it as a reason."
        )
        checks.append(Check("Reasons", False, finding))
    return checks


def _iter_performance_checks(run: Run, comparison: ModelComparison) -> Iterator[Check]:
    findings = {
        "test": "The figures come from a period after those of training and selection.",
        "validation": "There is no test period. The figures come from the period of selection.",
        "folds": "The table has no dates. The figures come from the folds of selection.",
    }
    yield Check("Out-of-time test", comparison.period == "test", findings[comparison.period])
    metrics = comparison.models_by_name[comparison.served].groups["all"].metrics
    auc, reference = metrics["roc_auc"], comparison.find_reference(run)
    minimum_auc, baseline_text = 0.5, "chance"
    if reference:
        minimum_auc = max(minimum_auc, reference.roc_auc)
        baseline_text += f" and the {reference.roc_auc:.3f} of the baseline, “{reference.title}”"
    is_better = auc.low is not None and auc.low > minimum_auc
    yield Check(
        "Ranking",
        is_better,
        f"ROC AUC is {auc.value:.3f}. Its interval is {'' if is_better else 'not '}wholly above "
        f"{baseline_text}.",
    )
    level = metrics["calibration"]
    if level.value is not None and level.low is not None and level.high is not None:
        is_calibrated = level.low <= 1 <= level.high
        finding = (
            f"The risks add up to {100 * level.value:.0f} for each 100 who left. The interval, "
            f"{100 * level.low:.0f} to {100 * level.high:.0f}, "
            f"{'includes' if is_calibrated else 'excludes'} 100."
        )
        if comparison.period == "test":
            yield Check("Calibration", is_calibrated, finding)
        else:
            yield Check("Calibration", None, f"{finding} The level was fitted on the same cases.")


def _check_risk_stability(periods: pd.DataFrame, is_undated: bool) -> Check:
    index = periods["stability"].iloc[-1]
    if is_undated or pd.isna(index):
        return Check("Stability of risks", None, "There is no earlier period to compare with.")
    before, now = map(format_percent, (periods["expected_count"] / periods["client_count"]).tail(2))
    finding = (
        f"Since the previous period, the mean risk went from {before} to {now}, with a population "
        f"stability index of {index:.3f}. From {HIGH_DRIFT_PSI} on, a shift is large."
    )
    return Check("Stability of risks", bool(index < HIGH_DRIFT_PSI), finding)


def _check_input_stability(shifts: InputShifts | None) -> Check:
    if shifts is None:
        return Check("Stability of inputs", None, "The run has no earlier inputs to compare with.")
    count = int((shifts.table["stability"] >= HIGH_DRIFT_PSI).sum())
    finding = f"{count:,} of {format_quantity(len(shifts.table), 'input')} shifted a lot."
    return Check("Stability of inputs", not count, finding)


def _iter_fairness_checks(risks: RiskFairness, selection: SelectionFairness) -> Iterator[Check]:
    if not selection.columns:
        yield Check("Fairness", None, text.NO_COLUMNS_TEXT)
        return
    tested = [g for groups in risks.backtests.values() for g in groups if g.is_compared]
    has_difference = any(group.calibration_differs or group.recall_differs for group in tested)
    finding = text.describe_backtest(risks)
    yield Check("Accuracy by group", not has_difference if tested else None, finding)
    for subject, columns, finding in (
        ("High risk by group", risks.selections.values(), text.describe_risk_selection(risks)),
        (
            "Plan by group",
            [c.groups for c in selection.columns],
            text.describe_selection(selection),
        ),
    ):
        compared = [g for groups in columns for g in groups if g.ratio_to_highest.value is not None]
        yield Check(subject, not any(g.is_flagged for g in compared) if compared else None, finding)
