"""Evaluate and store uplift predictions. They are keyed by client id, so later runs use them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from churnviz.files import write_file
from churnviz.retention.campaigns.churn_effect import build_arms
from churnviz.retention.campaigns.intervals import IntervalEstimate, pool_arms
from churnviz.retention.campaigns.qini import compute_qini_curve, estimate_qini_gain
from churnviz.workspace.audit import record_event
from churnviz.workspace.integrity import report_damaged_result
from churnviz.workspace.run import Run

_CURVE_POINT_COUNT = 41


class UpliftEvaluation(BaseModel):
    action: str
    campaigns: list[str]
    clients: int
    advantage: IntervalEstimate
    """Extra saves per 1,000 listed clients from ranking by uplift, averaged over all budgets."""
    contacted: list[float]
    by_uplift: list[float]
    by_risk: list[float]
    """The Qini curves on held-out clients, at each fraction in `contacted`."""
    drivers: list[str]
    """The features that best predict the response."""
    as_of: int = 0
    """The date of the features behind the predictions. Format 1 did not store it."""

    @property
    def beats_risk(self) -> bool:
        return self.advantage.low > 0


def evaluate_uplift(
    member_tables: list[pd.DataFrame], reduction: np.ndarray, risk: np.ndarray, forecast: np.ndarray
) -> dict[str, Any]:
    """Return the metric fields of an `UpliftEvaluation`, from out-of-fold predictions."""
    arms = [build_arms(table) for table in member_tables]
    churned = np.concatenate([table["left"] for table in member_tables])
    pooled, weight = pool_arms(arms), np.concatenate([assignment.weight for assignment in arms])
    contacted = np.linspace(0, 1, _CURVE_POINT_COUNT)

    def compute_curve(score: np.ndarray) -> list[float]:
        reached, saves = compute_qini_curve(~churned, pooled.treated, score, weight)
        return np.interp(contacted, reached / len(churned), saves).tolist()

    return {
        "clients": len(churned),
        "advantage": estimate_qini_gain(pooled, churned - forecast, risk * reduction, risk).scale(
            1000
        ),
        "contacted": contacted.tolist(),
        "by_uplift": compute_curve(risk * reduction),
        "by_risk": compute_curve(risk),
    }


@dataclass(frozen=True)
class StoredUplift:
    evaluation: UpliftEvaluation
    path: Path

    def load_reductions(self, run: Run) -> pd.Series:
        """Return each predicted relative risk reduction, indexed by `client_id`."""
        with report_damaged_result(self.path):
            table = pd.read_parquet(self.path)
        if "node" in table:  # Format 1, in the directory of `run`.
            table = table.merge(run.sql("SELECT node, client_id FROM scores"), on="node")
        return table.set_index("client_id")["cut"]


def save_uplift(run: Run, evaluation: UpliftEvaluation, reductions: pd.DataFrame) -> None:
    """Write `reductions` (`client_id`, `cut`) and `evaluation` atomically to one file."""
    reductions = reductions.copy()
    reductions.attrs = {"lesson": evaluation.model_dump_json()}
    path = run.workspace / "uplift" / f"{_hash_action(evaluation.action)}-{run.id}.parquet"
    record_event(run.workspace, "built", f"uplift model {path.stem}")
    write_file(path, reductions.to_parquet(index=False))


def find_uplift(run: Run, action: str, campaign_names: list[str]) -> StoredUplift | None:
    """Return the latest result up to the run's date that used only `campaign_names`.

    Campaign names are unique in a workspace, so that also excludes other data sets' results.
    """
    directory, stem = run.workspace / "uplift", _hash_action(action)
    paths = [*directory.glob(f"{stem}-*.parquet"), *(directory / run.id).glob(f"{stem}.parquet")]
    matches = []
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
        with report_damaged_result(path):
            metadata = pd.read_parquet(path, columns=[]).attrs["lesson"]
            evaluation = UpliftEvaluation.model_validate_json(metadata)
        if evaluation.as_of <= run.manifest.as_of and {*evaluation.campaigns} <= {*campaign_names}:
            matches.append(StoredUplift(evaluation, path))
    return max(matches, key=lambda stored: stored.evaluation.as_of, default=None)


def rename_campaigns(path: Path, new_names: dict[str, str]) -> None:
    """Replace the campaign names by which `find_uplift` matches the result in `path`."""
    with report_damaged_result(path):
        table = pd.read_parquet(path)
        evaluation = UpliftEvaluation.model_validate_json(table.attrs["lesson"])
    names = [new_names.get(name, name) for name in evaluation.campaigns]
    if names != evaluation.campaigns:
        table.attrs["lesson"] = evaluation.model_copy(update={"campaigns": names}).model_dump_json()
        write_file(path, table.to_parquet(index=False))


def get_uplift_revision(run: Run) -> tuple[int, ...]:
    paths = (run.workspace / "uplift").rglob("*.parquet")
    return tuple(sorted(path.stat().st_mtime_ns for path in paths))


def _hash_action(action: str) -> str:
    """Hash `action`, which is user input and so not a safe file name."""
    return hashlib.sha256(action.encode()).hexdigest()[:16]
