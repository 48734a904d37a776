"""Portfolio-level queries: current totals, risk changes and the latest backtest."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churnviz.workspace.documents.model_comparison import ModelComparison
from churnviz.workspace.queries.value import ValueMeasure, select_value_measure
from churnviz.workspace.risk_sources import EXTERNAL
from churnviz.workspace.run import Run

TOP_FRACTION = 0.1


@dataclass(frozen=True)
class PortfolioTotals:
    client_count: int
    expected_churners: float
    """The sum of the risks."""
    top_client_count: int
    top_expected_churners: float
    probably_gone_count: int
    value: ValueMeasure | None
    value_at_risk: float | None


@dataclass(frozen=True)
class RankingBacktest:
    """The churn rate, from `start` to `stop`, of the top 10% by risk and by recency, and of all.

    The risks were computed afterwards. `monitoring` evaluates the risks that stored runs gave.
    """

    start: int
    stop: int
    selected_count: int
    by_risk: float
    by_recency: float
    base_rate: float


def compute_totals(run: Run) -> PortfolioTotals:
    value = select_value_measure(run)
    value_sql = value.sql if value else "0"
    clients = run.sql(
        f"SELECT risk::DOUBLE AS risk, probably_gone, {value_sql} AS value FROM scores"
    )
    risk = clients["risk"].to_numpy(copy=True)
    risk.sort()
    top_count = _compute_top_count(len(risk))
    return PortfolioTotals(
        client_count=len(risk),
        expected_churners=risk.sum(),
        top_client_count=top_count,
        top_expected_churners=risk[-top_count:].sum(),
        probably_gone_count=int(clients["probably_gone"].sum()),
        value=value,
        value_at_risk=(clients["risk"] * clients["value"]).sum() if value else None,
    )


def compute_backtest(run: Run) -> RankingBacktest | None:
    """Evaluate the latest completed period that the model was not trained on."""
    test_rows = "history WHERE label IS NOT NULL AND NOT in_sample"
    cutoff = run.sql(f"SELECT max(cutoff) FROM {test_rows}").iloc[0, 0]
    if pd.isna(cutoff):
        return None if run.is_scoped else _read_stored_backtest(run)
    period = run.sql(
        f"SELECT risk, days_silent, label FROM {test_rows} AND cutoff = $cutoff", cutoff=int(cutoff)
    )
    selected_count = _compute_top_count(len(period))
    return RankingBacktest(
        start=int(cutoff),
        stop=run.manifest.rule.calendar.shift(int(cutoff)),
        selected_count=selected_count,
        by_risk=compute_top_decile_rate(period["risk"], period["label"]),
        by_recency=compute_top_decile_rate(period["days_silent"], period["label"]),
        base_rate=period["label"].mean(),
    )


def compute_top_decile_rate(score: pd.Series, churned: pd.Series) -> float:
    """Return the churn rate of the top 10% by `score`, averaging over ties at the threshold."""
    top_count = _compute_top_count(len(score))
    scores, labels = score.to_numpy(float, na_value=-np.inf), churned.to_numpy(float)
    threshold = np.partition(scores, -top_count)[-top_count]
    above = labels[scores > threshold]
    return (above.sum() + (top_count - len(above)) * labels[scores == threshold].mean()) / top_count


def query_risk_changes(run: Run, rising: bool, limit: int | None = None) -> pd.DataFrame:
    """Return the clients whose risk rose, or fell, since the previous cutoff, largest first."""
    return run.sql(
        f"""SELECT node, client_id, risk, risk - previous_risk AS change, segment, reasons
            FROM {_filter_changed(rising)} ORDER BY abs(change) DESC, node LIMIT $rows""",
        rows=limit,
    )


def query_changed_nodes(run: Run, rising: bool) -> np.ndarray:
    """Return the nodes of `query_risk_changes` without a limit, in any order."""
    return run.sql(f"SELECT node FROM {_filter_changed(rising)}")["node"].to_numpy()


def _filter_changed(rising: bool) -> str:
    return f"scores WHERE risk {'>' if rising else '<'} previous_risk"


def _read_stored_backtest(run: Run) -> RankingBacktest | None:
    """Use the models' stored test results, for a re-scored run without an out-of-sample period."""
    comparison = ModelComparison.read(run)
    model = comparison.find_model(run.risk_source)
    if comparison.period == "validation" or run.risk_source == EXTERNAL or model is None:
        return None
    selected, recency = (item.groups["all"] for item in (model, comparison.reference))
    rate = selected.leavers / selected.rows
    by_risk, by_recency = (
        rate * (group.metrics["lift_10"].value or 0) for group in (selected, recency)
    )
    cutoffs = comparison.cutoffs.test or comparison.cutoffs.validation
    start, stop = min(cutoffs), run.manifest.rule.calendar.shift(max(cutoffs))
    return RankingBacktest(
        start, stop, _compute_top_count(selected.rows), by_risk, by_recency, rate
    )


def _compute_top_count(client_count: int) -> int:
    return max(round(client_count * TOP_FRACTION), 1)
