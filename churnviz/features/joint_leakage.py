"""Finds the columns that together make a model nearly perfect, though none does alone."""

from collections.abc import Callable, Sequence

NEARLY_PERFECT_AUC = 0.998
MIN_ERROR_RATIO = 5
"""Without a leaking column, the share of misranked pairs (1 - ROC AUC) grows by this factor."""
MAX_SEARCHED_COLUMNS = 8
MAX_EXCLUDED_COLUMNS = 4

type ColumnEvaluator = Callable[[list[str]], tuple[float, list[str]]]
"""Fits a model on columns. Returns its holdout ROC AUC, and the columns by descending gain."""


def find_decisive_columns(
    evaluate: ColumnEvaluator, columns: Sequence[str], min_auc: float = NEARLY_PERFECT_AUC
) -> list[str]:
    """Return the columns to exclude so that the model is no longer nearly perfect.

    Each step removes the column whose absence costs most. Redundant leaks hide each other, so a
    step may cost nothing. If no sequence of steps causes a sharp drop, the signal is spread over
    many columns, and none is excluded.
    """
    remaining = list(columns)
    excluded: list[str] = []
    auc, ranking = evaluate(remaining)
    if auc < min_auc:
        return []
    min_error = max(MIN_ERROR_RATIO * (1 - auc), 1 - min_auc)
    while ranking and len(remaining) > 1 and len(excluded) < MAX_EXCLUDED_COLUMNS:
        results = {
            name: evaluate([other for other in remaining if other != name])
            for name in ranking[:MAX_SEARCHED_COLUMNS]
        }
        # The column with the highest gain goes first, unless removing another ends the search.
        costliest = min(results, key=lambda name: results[name][0])
        if 1 - results[costliest][0] > min_error:
            return [*excluded, costliest]
        excluded.append(ranking[0])
        remaining.remove(ranking[0])
        ranking = results[ranking[0]][1]
    return []
