"""The share of each group that a list selects, its spend, and the four-fifths rule."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from churnviz.intervals import Z, compute_wilson_interval
from churnviz.workspace.documents.base import ConfidenceInterval, DocumentRecord
from churnviz.workspace.fairness.groups import MIN_REPORTED_COUNT, SensitiveColumn

MIN_SELECTION_RATIO = 0.8
MIN_SELECTED_COUNT = 10
"""With fewer selected clients in all groups together, some group is always under the ratio."""


class GroupSelection(DocumentRecord):
    """The figures are None for a group of fewer than `MIN_REPORTED_COUNT` clients."""

    group: str
    client_count: int
    selected_count: int | None = None
    share_selected: ConfidenceInterval = ConfidenceInterval()
    ratio_to_highest: ConfidenceInterval = ConfidenceInterval()
    """Undefined for a group that is not compared, and without bounds for the highest itself."""
    is_flagged: bool = False
    """`ratio_to_highest` is under four fifths."""
    is_conclusive: bool = False
    """Its whole interval is too."""
    spend: float | None = None
    spend_per_client: ConfidenceInterval = ConfidenceInterval()
    """Over all clients of the group, selected or not."""


class ColumnSelection(DocumentRecord):
    column: str
    groups: list[GroupSelection]
    """For all actions together."""
    actions: dict[str, list[GroupSelection]]
    """The same groups for each action that is used, by its key."""


class SelectionFairness(DocumentRecord):
    is_flagged: bool
    """A group is selected at under four fifths of the highest rate, over all actions."""
    columns: list[ColumnSelection]
    """Empty if the data has no sensitive column."""
    action_names: dict[str, str]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each column, action and group. `action` is null for all together."""
        return pd.json_normalize(
            [
                {"column": column.column, "action": action, **group.model_dump()}
                for column in self.columns
                for action, groups in [(None, column.groups), *column.actions.items()]
                for group in groups
            ],
            sep="_",
        ).rename(columns=lambda name: name.removesuffix("_value"))


def assess_selection(
    columns: Sequence[SensitiveColumn],
    nodes: np.ndarray,
    selected: pd.DataFrame,
    action_names: Mapping[str, str],
) -> SelectionFairness:
    """Compare `selected` (`node`, `action`, `cost`; one row a client) with all scored `nodes`."""
    by_action = dict(iter(selected.groupby("action", observed=True)))
    names = {key: name for key, name in action_names.items() if key in by_action}

    def assess_column(column: SensitiveColumn) -> ColumnSelection:
        counts = column.sum_by_group(nodes)

        def compare_rows(rows: pd.DataFrame) -> list[GroupSelection]:
            return compare_groups(column, counts, rows["node"].to_numpy(), rows["cost"].to_numpy())

        actions = {key: compare_rows(by_action[key]) for key in names}
        return ColumnSelection(column=column.name, groups=compare_rows(selected), actions=actions)

    results = list(map(assess_column, columns))
    is_flagged = any(group.is_flagged for result in results for group in result.groups)
    return SelectionFairness(is_flagged=is_flagged, columns=results, action_names=names)


def compare_groups(
    column: SensitiveColumn,
    client_counts: np.ndarray,
    selected_nodes: np.ndarray,
    costs: np.ndarray | None = None,
) -> list[GroupSelection]:
    """Return the non-empty groups. `costs` is aligned with `selected_nodes`."""
    selected_counts = column.sum_by_group(selected_nodes)
    shares = selected_counts / np.maximum(client_counts, 1)
    is_compared = column.get_compared_mask(client_counts)
    highest = int(np.argmax(np.where(is_compared, shares, -1)))
    is_compared &= (is_compared.sum() > 1) & (
        selected_counts[is_compared].sum() >= MIN_SELECTED_COUNT
    )
    weights = np.zeros(len(selected_nodes)) if costs is None else costs
    spends, squares = (column.sum_by_group(selected_nodes, weights**power) for power in (1, 2))
    groups = []
    for index in np.flatnonzero(client_counts):
        count, selected_count = int(client_counts[index]), int(selected_counts[index])
        group = GroupSelection(group=column.labels[index], client_count=count)
        if count >= MIN_REPORTED_COUNT:
            share = estimate_share(selected_count, count)
            group = group.copy_with(selected_count=selected_count, share_selected=share)
        if count >= MIN_REPORTED_COUNT and costs is not None:
            source = index if spends[index] else slice(None)
            scale = squares[source].sum() / spends[source].sum() if spends.any() else 0
            mean = _estimate_mean_spend(spends[index], count, scale)
            group = group.copy_with(spend=spends[index], spend_per_client=mean)
        if is_compared[index] and index == highest:
            group = group.copy_with(ratio_to_highest=ConfidenceInterval(value=1))
        elif is_compared[index]:
            reference = int(selected_counts[highest]), int(client_counts[highest])
            ratio, low, high = _estimate_ratio(selected_count, count, *reference)
            group = group.copy_with(
                ratio_to_highest=ConfidenceInterval(value=ratio, low=low, high=high),
                is_flagged=round(ratio, 12) < MIN_SELECTION_RATIO,
                is_conclusive=high < MIN_SELECTION_RATIO,
            )
        groups.append(group)
    return groups


def estimate_share(count: float, total: float) -> ConfidenceInterval:
    """Return `count / total` with its Wilson interval. It is undefined if `total` is 0."""
    if not total:
        return ConfidenceInterval()
    low, high = compute_wilson_interval(count / total, total)
    return ConfidenceInterval(value=count / total, low=low, high=high)


def _estimate_ratio(
    count: int, total: int, reference_count: int, reference_total: int
) -> tuple[float, float, float]:
    """Return the ratio of two shares, and its log interval with 0.5 added to every count."""
    pairs = (count + 0.5, total + 0.5), (reference_count + 0.5, reference_total + 0.5)
    centre = pairs[0][0] / pairs[0][1] / (pairs[1][0] / pairs[1][1])
    factor = math.exp(Z * math.sqrt(sum(1 / part - 1 / whole for part, whole in pairs)))
    ratio = count / total / (reference_count / reference_total)
    return ratio, min(centre / factor, ratio), max(centre * factor, ratio)


def _estimate_mean_spend(spend: float, client_count: int, scale: float) -> ConfidenceInterval:
    """Return a Wilson interval on the range from 0 to `scale`.

    With `scale` = sum(cost²) / sum(cost), that two-point distribution has the mean and the variance
    of the spend for each client. Unlike a normal interval, it is not empty when nobody is selected.
    """
    if not scale:
        return ConfidenceInterval(value=0, low=0, high=0)
    mean = spend / client_count
    low, high = compute_wilson_interval(min(mean / scale, 1), client_count)
    return ConfidenceInterval(value=mean, low=min(low * scale, mean), high=max(high * scale, mean))
