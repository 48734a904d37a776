"""The sentences and tables of fairness, for pages, reports and the command line."""

from collections.abc import Callable, Mapping

import pandas as pd

from churnviz.data.timestamps import format_date
from churnviz.formatting import (
    MISSING_TEXT,
    Number,
    format_column_label,
    format_count,
    format_list,
    format_money,
    format_percent,
    format_range,
)
from churnviz.workspace.documents.base import ConfidenceInterval
from churnviz.workspace.fairness.groups import MIN_COMPARED_COUNT, MIN_REPORTED_COUNT
from churnviz.workspace.fairness.risks import GroupBacktest, RiskFairness
from churnviz.workspace.fairness.selection import (
    MIN_SELECTED_COUNT,
    ColumnSelection,
    GroupSelection,
    SelectionFairness,
)
from churnviz.workspace.run import Run

NO_COLUMNS_TEXT = (
    "Fairness was not assessed: the data has no column for age, sex, ethnicity, religion, health "
    "or a similar trait. Add one to the clients table. The models do not read it, except for age."
)
FLAG_NOTE = (
    "A group is flagged when its share selected is under four fifths of the highest group's. A "
    "flag calls for a review and does not prove unfair treatment: groups can differ in risk and "
    "in value. It is uncertain if the ratio's interval reaches four fifths. Groups of under "
    f"{MIN_COMPARED_COUNT} clients, and lists of under {MIN_SELECTED_COUNT}, are not compared. "
    f"Groups of under {MIN_REPORTED_COUNT} get no figures. Brackets hold 95% intervals."
)
BACKTEST_NOTE = (
    "Calibration is the leavers expected for each 100 who left. Recall is the share of a group's "
    "leavers who were in the riskiest tenth of all clients. A difference from the other groups is "
    "named only if it is beyond chance, allowing for the number of comparisons. Recall is higher "
    "where risk is higher, even if the risks are right."
)
_MAX_NAMED_COUNT = 4


def describe_selection(fairness: SelectionFairness, subject: str = "The plan") -> str:
    """Return the verdict of the four-fifths rule over all actions."""
    return _describe_rates({c.column: c.groups for c in fairness.columns}, subject, "selects")


def describe_risk_selection(fairness: RiskFairness) -> str:
    return _describe_rates(fairness.selections, "The riskiest tenth", "holds")


def describe_backtest(fairness: RiskFairness) -> str:
    """Return which groups' calibration or recall differs beyond chance."""
    if not fairness.backtests:
        return "The run stores no held-out outcomes, so calibration and recall are not compared."
    groups = [
        (f"{name.replace('_', ' ')} “{group.group}”", group)
        for name, backtests in fairness.backtests.items()
        for group in backtests
        if group.is_compared
    ]
    if not groups:
        return "The groups are too small to compare their calibration and recall."
    sentences = [
        f"{measure} differs from the other groups' for {format_list(names)}."
        if names
        else f"{measure} shows no difference between groups beyond chance."
        for measure, names in (
            ("Calibration", [name for name, group in groups if group.calibration_differs]),
            ("Recall", [name for name, group in groups if group.recall_differs]),
        )
    ]
    if (fewest := min(group.churner_count or 0 for _, group in groups)) < MIN_COMPARED_COUNT:
        sentences.append(
            f"One group has only {fewest} who left, so a large difference could go unseen."
        )
    return " ".join(sentences)


def describe_backtest_period(run: Run, fairness: RiskFairness) -> str:
    rule, cutoffs = run.manifest.rule, fairness.cutoffs
    text = "Held-out folds of the table"
    if not rule.is_undated:
        stop = rule.calendar.shift(cutoffs[-1])
        text = f"A back-test from {format_date(cutoffs[0])} to {format_date(stop)}"
    is_own = fairness.backtest_run_id == run.id
    return text if is_own else f"{text}, in the training run {fairness.backtest_run_id}"


def build_selection_table(
    name: str, groups: list[GroupSelection], currency: str | None = None
) -> pd.DataFrame:
    """Return one row for each group of the column `name`. With a `currency`, add the spend."""
    rows = []
    for group in groups:
        row = {
            format_column_label(name): group.group,
            "Share selected": format_estimate(group.share_selected, _format_share),
            "Four fifths": _describe_flag(group),
            "Against the highest": format_estimate(group.ratio_to_highest, _format_ratio),
            "Selected": format_count(group.selected_count),
            "Clients": format_count(group.client_count),
        }
        if currency is not None:
            row["Spend per client"] = _format_spend(group, currency)
        rows.append(row)
    return pd.DataFrame(rows)


def build_summary_table(fairness: SelectionFairness) -> pd.DataFrame:
    """Return one row for each compared column: its least and its most selected group."""
    rows = []
    for column in fairness.columns:
        if compared := _rank_compared_groups(column.groups):
            lowest, highest = (
                f"{group.group}: {_format_share(group.share_selected.value)}"
                for group in (compared[0], compared[-1])
            )
            rows.append(
                {
                    "By": format_column_label(column.column),
                    "Least selected": lowest,
                    "Most selected": highest,
                    "Ratio": format_estimate(compared[0].ratio_to_highest, _format_ratio),
                    "Four fifths": _describe_flag(compared[0]) if compared[0].is_flagged else "Met",
                }
            )
    return pd.DataFrame(rows)


def build_action_table(
    column: ColumnSelection, action_names: Mapping[str, str], currency: str
) -> pd.DataFrame:
    """Return the share selected and the spend of each action in each group."""
    return pd.DataFrame(
        {
            "Action": "" if index else action_names[key],
            format_column_label(column.column): group.group,
            "Share selected": format_estimate(group.share_selected, _format_share),
            "Spend": format_money(group.spend, currency),
            "Spend per client": _format_spend(group, currency),
            "Four fifths": _describe_flag(group),
        }
        for key, groups in column.actions.items()
        for index, group in enumerate(groups)
    )


def build_backtest_table(name: str, fairness: RiskFairness) -> pd.DataFrame:
    return pd.DataFrame(
        {
            format_column_label(name): group.group,
            "Calibration": format_estimate(group.calibration, lambda x: f"{100 * (x or 0):,.0f}"),
            "Recall": format_estimate(group.recall, format_percent),
            "Differs in": "" if group is fairness.overall else _describe_difference(group),
            "Expected": format_count(group.expected_count),
            "Left": format_count(group.churner_count),
            "Cases": format_count(group.case_count),
        }
        for group in filter(None, [*fairness.backtests[name], fairness.overall])
    )


def format_estimate(estimate: ConfidenceInterval, format_value: Callable[[Number], str]) -> str:
    """Format as "12% (9% to 15%)". Lines break only before the bracket."""
    if estimate.value is None:
        return MISSING_TEXT
    bounds = format_range((estimate.low, estimate.high), format_value).replace(" ", "\u00a0")
    return format_value(estimate.value) + f" ({bounds})" * (estimate.low is not None)


def _describe_rates(columns: Mapping[str, list[GroupSelection]], subject: str, verb: str) -> str:
    if not columns:
        return NO_COLUMNS_TEXT
    if not any(group.selected_count for groups in columns.values() for group in groups):
        return f"{subject} {verb} nobody in any group, so there are no shares to compare."
    sentences: list[str] = []
    passed: list[str] = []
    skipped: list[str] = []
    for name, groups in columns.items():
        label = name.replace("_", " ")
        compared = _rank_compared_groups(groups)
        if not (flagged := [group for group in compared if group.is_flagged]):
            (passed if compared else skipped).append(label)
            continue
        shares = [
            f"{_format_share(group.share_selected.value)} of “{group.group}”"
            for group in [*flagged[:_MAX_NAMED_COUNT], compared[-1]]
        ]
        if len(flagged) > _MAX_NAMED_COUNT:
            shares.insert(-1, f"a low share of {len(flagged) - _MAX_NAMED_COUNT} more")
        is_conclusive = any(group.is_conclusive for group in flagged)
        caveat = "" if is_conclusive else ", though the intervals are too wide to be sure"
        sentences.append(
            f"By {label}, {subject.lower()} {verb} {format_list(shares[:-1])}, under four fifths "
            f"of the {shares[-1]}{caveat}."
        )
    if passed:
        sentences.append(
            f"By {format_list(passed)}, {subject.lower()} {verb} every compared group at four "
            "fifths of the highest rate or more."
        )
    if skipped:
        sentences.append(f"By {format_list(skipped)}, there are too few clients to compare.")
    return " ".join(sentences)


def _rank_compared_groups(groups: list[GroupSelection]) -> list[GroupSelection]:
    """Return the compared groups in ascending order of the share selected."""
    compared = [group for group in groups if group.ratio_to_highest.value is not None]
    return sorted(compared, key=lambda group: group.ratio_to_highest.value or 0)


def _describe_flag(group: GroupSelection) -> str:
    if group.is_flagged:
        return "Flagged" if group.is_conclusive else "Flagged, uncertain"
    if group.ratio_to_highest.value is None:
        return "Too few clients" if group.client_count < MIN_COMPARED_COUNT else "Not compared"
    return "Highest" if group.ratio_to_highest.low is None else "Met"


def _describe_difference(group: GroupBacktest) -> str:
    names = ["calibration"] * group.calibration_differs + ["recall"] * group.recall_differs
    return format_list(names).capitalize() or ("Neither" if group.is_compared else "Not compared")


def _format_share(share: Number) -> str:
    return format_percent(share, None if share and share < 0.0005 else 1)


def _format_ratio(ratio: Number) -> str:
    """A flagged ratio is never rounded up to 0.80."""
    return f"{0.79 if 0.79 < round(ratio or 0, 12) < 0.8 else ratio:.2f}"


def _format_spend(group: GroupSelection, currency: str) -> str:
    return format_estimate(group.spend_per_client, lambda value: format_money(value, currency))
